"""The master: it hands out iterates, applies gradients and measures their delays."""
