"""Fitting delay = floor + scale·s^exponent to the delays at some counters s, with a 95% interval.

The floor is the delay that every gradient has because other workers go on while it travels. A
straight line on log axes leaves it out, and so reads too flat.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from dasgd.optim.kernels.jit import Array

LEAST_POINTS = 5
_LEAST_SPAN = 3.0  # the largest s over the smallest
_STRETCHES = 5
_STUDENT = 2.776  # the 97.5% point of Student's t with _STRETCHES - 1 degrees of freedom
_RESOLUTION = 0.002  # no interval is narrower: delays are whole numbers, and points are means


class Points(NamedTuple):
    """In rising order of s. Each stands for `counts` measurements."""

    s: Array
    delay: Array
    counts: Array

    def where(self, kept: Array) -> "Points":
        return Points(self.s[kept], self.delay[kept], self.counts[kept])


class PowerLaw(NamedTuple):
    floor: float
    scale: float
    exponent: float
    error: float  # half the width of the exponent's 95% interval

    def describe(self, method: str, points: int, s_from: int, s_to: int) -> dict[str, Any]:
        """A group's `fit` in the summary."""
        where = {"shift": 0.0, "points": points, "s_from": s_from, "s_to": s_to}
        return self._asdict() | where | {"method": method}


def fit_power_law(points: Points, highest_floor: float, additive: bool = False) -> PowerLaw | None:
    """None with too few points, or too narrow a range of s.

    The scatter is taken to grow with the delay, unless it is `additive`. Neighbouring points err
    together, as when a machine is busy for a while, so the interval is a jackknife's that leaves
    out whole stretches of s.
    """
    if len(points.s) < LEAST_POINTS or points.s[-1] < _LEAST_SPAN * points.s[0]:
        return None
    highest_floor = min(highest_floor, points.delay.min() / 2)
    floor, scale, exponent = _fit(points, highest_floor, additive)
    stretch = np.arange(len(points.s)) * _STRETCHES // len(points.s)
    others = [
        _fit(points.where(stretch != left_out), highest_floor, additive)[2]
        for left_out in range(_STRETCHES)
    ]
    spread = math.sqrt((_STRETCHES - 1) * np.mean((np.array(others) - exponent) ** 2))
    return PowerLaw(floor, scale, exponent, max(_STUDENT * spread, _RESOLUTION))


def _fit(points: Points, highest_floor: float, additive: bool) -> tuple[float, float, float]:
    """Least squares, and then again with a loss that a stall of the machine does not bend."""
    from scipy.optimize import least_squares

    centre = np.log(points.s).mean()
    x, delay = np.log(points.s) - centre, np.maximum(points.delay, 1)
    weights = np.sqrt(points.counts)
    if additive:
        weights = weights * delay

    def misfit(values: Array) -> Array:
        share, level, exponent = values
        return weights * np.log((share * highest_floor + np.exp(level + exponent * x)) / delay)

    exponent, level = np.polyfit(x, np.log(delay), 1)
    bounds = [0, -np.inf, -np.inf], [1, np.inf, np.inf]
    with np.errstate(all="ignore"):
        found = least_squares(misfit, [0.25, level, exponent], bounds=bounds, x_scale="jac")
        for _ in range(2):
            usual = max(float(np.median(np.abs(found.fun))), 1e-9)
            found = least_squares(
                misfit, found.x, bounds=bounds, x_scale="jac", loss="soft_l1", f_scale=2 * usual
            )
    share, level, exponent = found.x.tolist()
    return share * highest_floor, math.exp(min(700, level - exponent * centre)), exponent
