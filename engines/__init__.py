"""The ways to decide the order of arrivals, and the processes that they need."""
