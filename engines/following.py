"""Moving a state along rows of a trace, for replay and for the virtual engine alike."""

import time
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numba.extending import is_jitted

from dasgd.optim.kernels import loops
from dasgd.optim.kernels.jit import Array, Kernel, kernel
from dasgd.optim.kernels.loops import CURRENT, FRESH, Course
from dasgd.optim.kernels.rows import APPLIED, DISCARDED, NON_FINITE, READING, ROW
from dasgd.optim.kernels.vectors import aligned
from dasgd.optim.model import Model, State

from .ahead import Ahead

NO_NOISE, NO_MARKS = np.empty(0, np.float32), np.empty(0, np.int64)
NO_COURSE = Course(
    np.empty(0, ROW), np.empty((0, 3), np.uint32), np.empty(0), NO_MARKS, NO_NOISE, NO_MARKS
)


@kernel
def _select(rows: Array, worst: int, spent: int, places: Array, before: Array) -> tuple[int, int]:
    count = 0
    for i in range(rows.size):
        outcome = rows[i]["outcome"]
        if outcome <= worst or outcome == NON_FINITE:
            places[count], before[count] = i, spent
            count += 1
        if outcome <= DISCARDED or outcome == NON_FINITE:
            spent += max(rows[i]["gradients"], 1)
    return count, spent


class Selection(NamedTuple):
    """The rows whose gradients must be computed."""

    rows: Array
    places: Array  # among the rows that were given
    spent: Array  # the gradients that arrived before each
    total: int  # and before whatever follows


def select(model: Model, rows: Array, spent: int) -> Selection:
    """A discarded gradient matters only to a user's rule, or to its worker's state."""
    worst = DISCARDED if model.own_rule or model.program.stateful else DISCARDED - 1
    places, before = np.empty((2, len(rows)), np.int64)
    count, total = _select(rows, worst, spent, places, before)
    kept = rows if count == len(rows) else rows.take(places[:count])
    return Selection(kept, places[:count], before[:count], total)


def steps_of(model: Model, rows: Array) -> Array:
    if not len(rows):
        return np.empty(0)
    n = rows["n"]
    steps = model.steps(int(n[0]), int(n[-1]) + 1)
    return steps if len(steps) == len(rows) else steps[n - n[0]]


class Followed(NamedTuple):
    count: int  # type: ignore[assignment]  # of the rows that went as recorded
    outcome: int  # of the next one, or APPLIED if there is none
    readings: Array
    seen: Array


class Follower:
    def __init__(
        self,
        model: Model,
        state: State,
        iterates: Iterable[Array],
        slots: int,
        workers: int | None = None,
        watch: Kernel = loops.unwatched,
        watched: int = 0,
    ) -> None:
        """`iterates` go into the first slots. `watch` writes `watched` numbers for each row."""
        self._model, self._state, self._watched = model, state, watched
        self.work = model.work(state, slots, workers)
        for slot, iterate in enumerate(iterates):
            self.work.pool[slot, : model.dim] = iterate
        self._advance = model.advance(watch)
        self._ahead = Ahead(model)
        self._advance_ahead = model.advance(
            watch, program=self._ahead.program, update=self._ahead.update
        )
        self.follow(NO_COURSE)  # load the kernel now, so that a rate is the run's own

    @property
    def compiled(self) -> bool:
        return is_jitted(self._advance) and not self._ahead.active

    @property
    def reached(self) -> int:
        """The row of the latest course at which it stopped, diverged or failed."""
        return int(self.work.reached[0])

    def patience(self, seconds: float) -> float:
        """For how long it should be given work at once, where a driver would like `seconds`."""
        if self._ahead.active:  # the pool idles at the end of each course
            return max(0.1, 4 * self._ahead.row_seconds)
        return seconds

    def make_room(self, slots: int) -> None:
        old = self.work.pool
        if slots > len(old):
            pool = aligned(max(slots, len(old) * 5 // 4), self._model.dim, old.dtype)
            pool[: len(old)] = old
            self.work = self.work._replace(pool=pool)

    def course(self, rows: Array, slots: Array, spent: int) -> tuple[Course, Array]:
        """Of rows that have their slots already; with the places of those that it keeps."""
        chosen = select(self._model, rows, spent)
        slots = slots if chosen.rows is rows else slots[chosen.places]
        steps = steps_of(self._model, chosen.rows)
        return Course(chosen.rows, slots, steps, chosen.spent, NO_NOISE, NO_MARKS), chosen.places

    def follow(self, course: Course) -> Followed:
        """However this ends, the state is that after the rows that went as recorded."""
        readings = np.full((len(course.marks), len(READING)), np.nan)
        seen = np.full((len(course.rows), self._watched), np.nan)
        self.work.reached[0] = 0
        advance, began = self._advance, time.perf_counter()
        if self._ahead.active:
            advance = self._advance_ahead
            self._ahead.begin(course, self.work)
        try:
            count, outcome = advance(self._model.fixed, course, self.work, readings, seen)
        finally:
            self._catch_up(course)
        self._ahead.note(count, time.perf_counter() - began)
        return Followed(count, outcome, readings[~np.isnan(readings[:, 0])], seen[:count])

    def _catch_up(self, course: Course) -> None:
        rows, state, reached = course.rows, self._state, self.reached
        if reached < len(rows):
            state.n, slot = int(rows[reached]["n"]), course.slots[reached, CURRENT]
        elif len(rows):
            moved = rows[-1]["outcome"] in (APPLIED, NON_FINITE)
            state.n, slot = int(rows[-1]["n"]) + moved, course.slots[-1, FRESH]
        else:
            return
        state.x[:] = self.work.pool[slot, : state.x.size]

    def close(self) -> None:
        self._ahead.close()
