"""Constraint sets. Each gives a kernel `project(bounds, y, x)` that writes the nearest point."""

from typing import Any, NamedTuple, Self

import numpy as np
from pydantic import model_validator

from dasgd.optim.kernels.jit import Array, Kernel, bind, inlined, kernel, unbound
from dasgd.optim.kernels.vectors import copy, distance, select

from .table import Numbers, Positive, Table, spread, wrong


class Region(NamedTuple):
    project: Kernel
    bounds: Array
    compact: bool | None = True  # None: a user's set, about which nothing is known
    each: Kernel | None = None  # `(bounds, i, y[i]) -> x[i]`, if coordinates are independent

    def nearest(self, y: Array) -> Array:
        x = np.empty_like(y)
        self.project(self.bounds, y, x)
        return x


class Constraint(Table):
    set: str

    def region(self, dim: int) -> Region:
        raise NotImplementedError


each: Kernel = unbound


def _by_coordinate(bounds: Array, y: Array, x: Array) -> None:
    for i in range(x.size):
        x[i] = each(bounds, i, y[i])


def _separable(each: Kernel, bounds: Array, compact: bool = True) -> Region:
    return Region(bind(_by_coordinate, each=each), bounds, compact, each)


@inlined
def _same(bounds: Array, i: int, value: Any) -> Any:
    return value


class Unconstrained(Constraint):
    """All of ℝᵈ (Algorithm 3)."""

    set: str = "none"

    def region(self, dim: int) -> Region:
        return _separable(_same, np.zeros(0), compact=False)


@inlined
def _clamp(value: Any, low: float, high: float) -> Any:
    value = select(value < low, low, value)
    return select(value > high, high, value)


@inlined
def _cube(bounds: Array, i: int, value: Any) -> Any:
    return _clamp(value, bounds[0], bounds[1])


@inlined
def _box(bounds: Array, i: int, value: Any) -> Any:
    return _clamp(value, bounds[i], bounds[bounds.size // 2 + i])


class Box(Constraint):
    """low ≤ x[i] ≤ high, with one bound for all coordinates or a list with one for each."""

    set: str = "box"
    low: Numbers
    high: Numbers

    @model_validator(mode="after")
    def _not_empty(self) -> Self:
        low, high = np.atleast_1d(self.low), np.atleast_1d(self.high)
        if 1 not in (low.size, high.size) and low.size != high.size:
            raise wrong("high", f"has {high.size} numbers, but low has {low.size}")
        if np.any(low > high):
            raise wrong("low", "is above high, so the box is empty")
        return self

    def region(self, dim: int) -> Region:
        if isinstance(self.low, list) or isinstance(self.high, list):
            sides = spread(self.low, dim, "low"), spread(self.high, dim, "high")
            return _separable(_box, np.concatenate(sides))
        return _separable(_cube, np.array([self.low, self.high]))


@kernel
def _ball(bounds: Array, y: Array, x: Array) -> None:
    radius, center = bounds[0], bounds[1:]
    length = distance(y, center, x)
    if length <= radius:
        copy(y, x)
    else:
        shrink = radius / length
        for i in range(x.size):
            x[i] = center[i] + shrink * x[i]


class Ball(Constraint):
    """‖x - center‖₂ ≤ radius."""

    set: str = "ball"
    radius: Positive = 1.0
    center: Numbers = 0.0

    def region(self, dim: int) -> Region:
        return Region(_ball, np.append(self.radius, spread(self.center, dim, "center")))


@kernel
def _water_level(total: float, x: Array) -> tuple[float, float]:
    """The projection onto the simplex is max(x - top - level, 0), by Michelot's algorithm (1986).

    x is used up. Coordinates are measured from the largest, `top`, so that a far-away x loses no
    digits of the answer.
    """
    top = x[0]
    for value in x:
        top = max(top, value)
    level, count = -total, x.size  # nothing further below the top can be positive in the end
    while True:
        candidates, above, count = x[:count], 0.0, 0
        for value in candidates:  # those above the level move to the front, with no branch
            height = np.float64(value) - top
            x[np.uint64(count)] = value
            above += height if height > level else 0.0
            count += height > level
        raised = (above - total) / count
        if not raised > level:
            return top, level
        level = raised


@kernel
def _simplex(bounds: Array, y: Array, x: Array) -> None:
    copy(y, x)
    top, level = _water_level(bounds[0], x)
    for i in range(x.size):
        x[i] = max((np.float64(y[i]) - top) - level, 0.0)


class Simplex(Constraint):
    """x ≥ 0 and Σ x[i] = total."""

    set: str = "simplex"
    total: Positive = 1.0

    def region(self, dim: int) -> Region:
        return Region(_simplex, np.array([self.total]))


@kernel
def _l1_ball(bounds: Array, y: Array, x: Array) -> None:
    length = 0.0
    for i in range(x.size):
        x[i] = abs(y[i])
        length += x[i]
    top, level = _water_level(bounds[0], x) if length > bounds[0] else (0.0, 0.0)
    for i in range(x.size):
        size = max((np.float64(abs(y[i])) - top) - level, 0.0)
        x[i] = -size if y[i] < 0 else size


class L1Ball(Constraint):
    """‖x‖₁ ≤ radius."""

    set: str = "l1-ball"
    radius: Positive = 1.0

    def region(self, dim: int) -> Region:
        return Region(_l1_ball, np.array([self.radius]))
