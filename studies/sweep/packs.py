"""Up to eight cells that differ only in their step's scale, computed as one in vector lanes.

The loop and its parts are those of a single run, compiled for `lanes.Lanes`.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numba.core.errors import NumbaError

from dasgd.engines.following import NO_COURSE
from dasgd.optim.kernels import loops
from dasgd.optim.kernels.jit import Array, Kernel, bind, inlined, unbound
from dasgd.optim.kernels.loops import Course, Fixed, Work, Y
from dasgd.optim.kernels.rows import READING
from dasgd.optim.kernels.vectors import vector
from dasgd.optim.model import Model, State
from dasgd.optim.program import Buffers

from .lanes import WIDTH, as_lanes, lane

advance: Kernel = unbound
update: Kernel = unbound
measure: Kernel = unbound

# Beyond `_SHORT` dimensions a pack outgrows the first cache, and one cell fills the lanes. It still
# pays where `_MANY` workers' iterates must come from memory, since its cells share each noise.
_SHORT, _LONGEST, _MANY = 128, 4096, 100
_FEWEST_SHORT, _FEWEST_LONG = 3, 7  # cells in a pack, whose empty lanes cost as much as full ones
_TINY = 4  # up to this dimension, the loop is compiled for it alone
_unfit: set[Kernel] = set()  # the loops that do not compile for lanes


@inlined
def _unchecked(source: Array, factor: float, target: Array, limit: float) -> bool:
    """A lane that overflows must not stop the others. Its Y stays infinite or NaN, and so tells."""
    return True


def _scaled(
    bounds: Array, options: Any, vectors: Array, numbers: Array, total: Array,
    x: Array, fresh: Array, stale: Array, g: Array, outcome: int, step: float, *arrival: Any,
) -> int:  # fmt: skip
    chain, scales = options
    own = scales * step
    return update(
        bounds, chain, vectors, numbers, total, x, fresh, stale, g, outcome, own, *arrival
    )


def _measure_each(
    params: Any, optimum: Array, n: int, total: Array, x: Array, spare: Any, readings: Array
) -> None:
    scratch, y = spare
    own_x, own_total = scratch[2, : x.size], scratch[3, : total.size]
    for k in range(WIDTH):
        finite = True
        for i in range(x.size):
            own_x[i] = lane(x[i], k)
            finite &= math.isfinite(lane(y[i], k))
        for i in range(total.size):
            own_total[i] = lane(total[i], k)
        if finite:
            measure(params, optimum, n, own_total, own_x, scratch, readings[k])


def _pack_loop(
    fixed: Fixed, course: Course, work: Work, scales: Array, readings: Array, seen: Array
) -> None:
    key, positions, noise, spare, packed = work.buffers
    vectors = as_lanes(work.vectors)
    for_measure: Any = work.scratch, vectors[Y]
    wide = Work(
        Buffers(key, positions, noise, as_lanes(spare), packed), vectors, work.numbers,
        as_lanes(work.total), as_lanes(work.pool), as_lanes(work.g), for_measure,
        work.positions, work.noise, as_lanes(work.worker_vectors), work.worker_numbers,
        work.reached,
    )  # fmt: skip
    options: Any = fixed.options, as_lanes(scales)[0]
    advance(Fixed(fixed.inputs, fixed.optimum, fixed.bounds, options), course, wide, readings, seen)


def _loop_of(model: Model) -> Kernel:
    objective = model.objective
    one = bind(loops.measure_loop, value=objective.value, gradient=objective.gradient)
    inner = bind(
        loops.advance_loop,
        program=model.program.kernel,
        update=bind(_scaled, update=model.bound_update(can_add=_unchecked)),
        measure=bind(_measure_each, measure=one),
        watch=loops.unwatched,
        DIM=model.dim if model.dim <= _TINY else 0,
        STATEFUL=int(model.program.stateful),
    )
    return bind(_pack_loop, advance=inner)


def _zeros(*shape: int) -> Array:
    return vector(math.prod(shape) * WIDTH).reshape(*shape, WIDTH)


def _in_each_lane(array: Array, length: int) -> Array:
    """Of the first `length` along the array's last axis."""
    wide = _zeros(*array.shape[:-1], length)
    wide[...] = array[..., :length, None]
    return wide


class Pack:
    def __init__(self, model: Model, state: State, scales: Sequence[float]) -> None:
        """Cells that begin at `state`. Lanes that are left over repeat the last."""
        dim, work = model.dim, model.work(state, 1)
        work.pool[0, :dim] = state.x
        self._model, self._loop, self._count = model, _loop_of(model), len(scales)
        self._scales = _zeros(1)
        self._scales[0] = [*scales, *[scales[-1]] * (WIDTH - len(scales))]
        vectors = ("vectors", "pool", "g", "worker_vectors")
        self._work = work._replace(
            **{name: _in_each_lane(getattr(work, name), dim) for name in vectors},
            total=_in_each_lane(work.total, dim + 2),
            numbers=work.numbers.copy(),
            buffers=work.buffers._replace(spare=_zeros(2, dim)),
            scratch=np.zeros((4, dim + 2)),
        )

    def make_room(self, slots: int) -> None:
        old = self._work.pool
        if slots > len(old):
            pool = _zeros(max(slots, len(old) * 5 // 4), self._model.dim)
            pool[: len(old)] = old
            self._work = self._work._replace(pool=pool)

    def follow(self, course: Course) -> list[Array]:
        """Each cell's readings at the course's marks, as far as it has not diverged."""
        readings = np.full((len(course.marks), WIDTH, len(READING)), np.nan)
        self._loop(self._model.fixed, course, self._work, self._scales, readings, np.empty((0, 0)))
        return [own[~np.isnan(own[:, 0])] for own in readings.swapaxes(0, 1)[: self._count]]

    def diverged(self) -> list[bool]:
        return (~np.isfinite(self._work.vectors[Y]).all(axis=0))[: self._count].tolist()

    def reading(self, k: int, n: int, slot: int) -> Array:
        """Of the k-th cell, whose iterate of counter n is in `slot`."""
        total, x = self._work.total[:, k].copy(), self._work.pool[slot, :, k].copy()
        return self._model.reading(n, total, x)


def fewest_cells(model: Model) -> int:
    return _FEWEST_SHORT if model.dim <= _SHORT else _FEWEST_LONG


def fits_lanes(model: Model) -> bool:
    """It does not if a kernel branches on a value, as clipping and compression do."""
    hidden = model.method.projection == "eager" and model.region.compact is not False  # overflow
    most = _LONGEST if model.workers >= _MANY else _SHORT
    if model.dim > most or model.dtype != np.float64 or model.program.compressed or hidden:
        return False
    loop = _loop_of(model)
    if loop not in _unfit and not loop.signatures:  # type: ignore[attr-defined]
        try:
            Pack(model, model.initial(), [1.0]).follow(NO_COURSE)
        except NumbaError:
            _unfit.add(loop)
    return loop not in _unfit
