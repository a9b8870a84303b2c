"""Phase retrieval: recover a vector from the squares of random measurements. It is not convex."""

import numpy as np


class PhaseRetrieval:
    def __init__(self, dim, measurements, batch):
        rng = np.random.default_rng(0)  # every process builds this, so it needs a seed
        self.dim, self.batch = dim, batch
        self.optimum = np.full(dim, dim**-0.5)
        self.start = self.optimum + rng.normal(size=dim) / (2 * dim**0.5)
        self.A = rng.normal(size=(measurements, dim))
        self.b = (self.A @ self.optimum) ** 2

    def value(self, x):
        return np.mean(((self.A @ x) ** 2 - self.b) ** 2) / 4

    def gradient(self, x, rng):
        return self._gradient(x, rng.integers(len(self.b), size=self.batch))

    def full_gradient(self, x):
        return self._gradient(x, slice(None))

    def _gradient(self, x, rows):
        A, b = self.A[rows], self.b[rows]
        z = A @ x
        return (z * (z**2 - b)) @ A / len(b)


def build(dim=20, measurements=400, batch=16):
    return PhaseRetrieval(dim, measurements, batch)


def nonnegative():
    """A projection: the nearest point with no negative coordinate."""
    return lambda y: np.maximum(y, 0)


def warm_up(updates=100):
    """A schedule that rises for some updates, and then falls as 1/√n."""
    return lambda n: min(n / updates, (updates / n) ** 0.5)
