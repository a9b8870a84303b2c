"""The run folder, and traces going in and out of it."""
