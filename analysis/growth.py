"""The exponent q in delay = O(s^q), fitted as log delay against log s.

Against n it could never exceed 1. A fit through all points is wrong too: the floor of about K - 1
flattens it. So a group with a known law is fitted only where that law is well above the floor, and
a trace with no known law by its upper envelope.
"""

import math
from typing import Any

import numpy as np

from ..optim.jit import Array

FLOOR = 4  # a fit starts where delays pass this many times K
_LEAST_POINTS, _LEAST_SPAN = 5, 3.0
_BINS_PER_DECADE = 8


class Line:
    """A least-squares line in log-log, fed a chunk at a time."""

    def __init__(self) -> None:
        self._count, self._mean, self._moments = 0, np.zeros(2), np.zeros((2, 2))
        self._low, self._high = math.inf, 0.0

    def add(self, s: Array, delay: Array) -> "Line":
        if len(s):
            points = np.log(np.maximum(np.array([s, delay], float), 1))
            mean, count = points.mean(axis=1), self._count + len(s)
            points -= mean[:, None]
            shift = mean - self._mean
            self._moments += (
                points @ points.T + np.outer(shift, shift) * self._count * len(s) / count
            )
            self._count, self._mean = count, self._mean + shift * len(s) / count
            self._low, self._high = min(self._low, s.min()), max(self._high, s.max())
        return self

    def fit(self, method: str) -> dict[str, Any] | None:
        """delay ≈ scale·s^exponent, or None with too few points or too narrow a range of s."""
        if self._count < _LEAST_POINTS or self._high < _LEAST_SPAN * max(self._low, 1):
            return None
        (xx, xy), (_, yy) = self._moments
        slope = xy / xx
        return {
            "exponent": float(slope),
            "error": math.sqrt(max(0.0, yy - slope * xy) / (self._count - 2) / xx),
            "scale": math.exp(min(700, self._mean[1] - slope * self._mean[0])),
            "points": self._count,
            "s_from": int(self._low),
            "s_to": int(self._high),
            "method": method,
        }


class Envelope:
    """The largest delay in each log-spaced bin of s, fed a chunk at a time."""

    def __init__(self) -> None:
        self._delay, self._s = np.full((2, 19 * _BINS_PER_DECADE), -1, np.int64)
        self._at_start = 0

    def add(self, s: Array, delay: Array) -> None:
        self._at_start += int(np.count_nonzero(s == 0))
        s, delay = s[s > 0], delay[s > 0]
        bins = (np.log10(s) * _BINS_PER_DECADE).astype(np.int64)
        np.maximum.at(self._delay, bins, delay)
        top = delay == self._delay[bins]
        self._s[bins[top]] = s[top]

    def fit(self, updates: int, workers: int) -> dict[str, Any] | None:
        """The slope of the running maximum, over the last part of the run that is not cut short.

        A bin is cut short if a request from its end, as late as the envelope says, would have
        arrived after the run.
        """
        bins = np.flatnonzero(self._delay >= 0)
        delay = np.maximum.accumulate(self._delay[bins])
        ends = 10 ** ((bins + 1) / _BINS_PER_DECADE)
        s, whole = self._s[bins], ends + delay <= updates
        floor = FLOOR * (workers or min(self._at_start, 64))
        fit = None
        for _ in range(4):
            if not whole.any():
                return None
            recent = whole & (ends >= ends[whole].max() / 50)
            # Delays that never leave the floor are bounded, and the floor is their envelope.
            above = recent & (delay > floor) if delay[whole].max() > 2 * floor else recent
            fit = Line().add(s[above], delay[above]).fit("envelope")
            if fit is None:
                return None
            whole &= ends + fit["scale"] * ends ** fit["exponent"] <= updates
        return fit
