"""The worker: it computes gradients, and is late with them on purpose."""
