"""Computing costly gradients on several cores, with the bits that one core would give.

A row's gradient needs only the iterate that its worker was sent, which is older than the row. So
while this process deals with one row, a pool computes later ones whose iterates already exist.
"""

import contextlib
import contextvars
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import psutil

from dasgd.errors import InputError, RunError
from dasgd.inputs.config import Config
from dasgd.optim.kernels.jit import Array
from dasgd.optim.kernels.loops import STALE, Course, Work
from dasgd.optim.model import Model
from dasgd.optim.program import Program

from .launch.gradients import DEPTH, Cell, GradientPool, Lost
from .resources import cores

# A pool takes seconds to start and microseconds for each request, so it pays only past these.
LEAST_RUN = 1.0  # seconds of computing so far
_LEAST_FORESEEN = 3.0  # or seconds that the whole budget will take
LEAST_COST = 1e-4  # seconds for each row
_SAMPLE = 0.05  # seconds that show what a row costs
_TRIAL = 0.5  # seconds that a pool may lose before it is given up


class _Grant(NamedTuple):
    config: Config
    program: Program
    jobs: int


_grant = contextvars.ContextVar[_Grant | None]("grant", default=None)


@contextlib.contextmanager
def using_cores(config: Config, model: Model, jobs: int | None) -> Iterator[None]:
    """Within the block, this thread's replay or virtual run of `model` may take `jobs` cores."""
    token = _grant.set(_Grant(config, model.program, jobs or cores()))
    try:
        yield
    finally:
        _grant.reset(token)


class Ahead:
    """Times a follower's courses, starts a pool if one would pay, and then feeds it."""

    def __init__(self, model: Model) -> None:
        self._model, self._grant = model, _grant.get()
        self._pool: GradientPool | None = None
        self._seconds, self._rows, self._helpers = 0.0, 0, 0
        program = model.program
        if self._grant and self._grant.program is program:
            processes = min(self._grant.jobs // self._grant.config.problem.threads, model.workers)
            # A user's job keeps its state in Python objects, which cannot be sent.
            self._helpers = 0 if model.objective.cheap or program.own else max(0, processes - 1)

    @property
    def active(self) -> bool:
        return self._pool is not None

    @property
    def row_seconds(self) -> float:
        """What a row took on one core."""
        return self._seconds / max(1, self._rows)

    @property
    def _is_long(self) -> bool:
        assert self._grant is not None
        config = self._grant.config
        budget = 0 if config.seconds else config.gradients or config.updates or 0
        foreseen = budget * self.row_seconds if self._seconds > _SAMPLE else 0.0
        return self._seconds > LEAST_RUN or foreseen > _LEAST_FORESEEN

    def note(self, rows: int, seconds: float) -> None:
        """A course took this long. A pool that proves slower, as on a busy machine, is closed."""
        if rows and self._helpers:
            self._seconds, self._rows = self._seconds + seconds, self._rows + rows
            if self._is_long and self.row_seconds > LEAST_COST:
                self._start()
        elif self._pool and not self._unchecked:
            self._pooled_seconds += seconds
            self._pooled_rows += rows
            if self._pooled_seconds > _TRIAL + self._pooled_rows * self.row_seconds:
                self.close()

    def _start(self) -> None:
        """Each process is reckoned to need the memory that this one has."""
        assert self._grant is not None
        room = psutil.virtual_memory().available // (2 * psutil.Process().memory_info().rss)
        count, self._helpers = min(self._helpers, room), 0
        self._first_own = count * DEPTH
        self._own = list(range(self._first_own, self._first_own + DEPTH))
        self._unchecked = set(range(count))
        self._pooled_seconds, self._pooled_rows = 0.0, 0
        self._buffers = self._model.program.buffers(self._model.key)
        if count:
            with contextlib.suppress(
                InputError, RunError, OSError
            ):  # then this process does it all
                self._pool = GradientPool(self._grant.config, self._model, count)

    def begin(self, course: Course, work: Work) -> None:
        self._course, self._work = course, work
        self._waiting = list(range(len(course.rows)))
        self._placed: dict[int, int] = {}  # the cell of each row that has begun
        self._n, self._s = course.rows["n"].tolist(), course.rows["s"].tolist()
        self._workers = course.rows["worker"].tolist()

    def close(self) -> None:
        if self._pool:
            self._pool.close()
            self._pool = None

    def program(
        self, inputs: Any, buffers: Any, noise: Array, vectors: Array, numbers: Array,
        x: Array, g: Array, request: int, worker: int,
    ) -> None:  # fmt: skip
        """Stands in for the workers' program in the loop."""
        cell, trusted = self._result()
        self._g = g
        if cell and trusted:
            self._g = cell.g
            if numbers.size:
                vectors[:], numbers[:] = cell.vectors, cell.numbers
            return
        self._model.program.kernel(inputs, buffers, noise, vectors, numbers, x, g, request, worker)
        if cell and not np.array_equal(g, cell.g, equal_nan=True):
            self.close()

    def update(
        self, bounds: Array, options: Array, vectors: Array, numbers: Array, total: Array,
        x: Array, fresh: Array, stale: Array, g: Array, *arrival: Any,
    ) -> int:  # fmt: skip
        """Stands in for the update that follows, and uses the gradient where it lies."""
        state = bounds, options, vectors, numbers, total
        return self._model.update(*state, x, fresh, stale, self._g, *arrival)

    def _result(self) -> tuple[Cell | None, bool]:
        """The cell of the loop's row, if any, and whether its process has matched this one yet."""
        try:
            number = self._fetch(self._pool, int(self._work.reached[0])) if self._pool else None
        except Lost:
            self.close()
        if self._pool is None or number is None:
            return None, False
        (self._own if number >= self._first_own else self._pool.free).append(number)
        trusted = number // DEPTH not in self._unchecked
        self._unchecked.discard(number // DEPTH)
        return self._pool.cells[number], trusted

    def _fetch(self, pool: GradientPool, row: int) -> int | None:
        """The cell with the row's result, or None if nobody has begun it."""
        if row not in self._placed:
            self._waiting.remove(row)
        pool.collect(wait=False)
        while pool.free and self._load(pool, pool.free[-1], row):
            pool.submit(pool.free.pop())
        number = self._placed.pop(row, None)
        while number is not None and number not in pool.finished:
            # This process is one of the cores, so it takes a later row rather than wait.
            helping = bool(self._own) and self._load(pool, self._own[-1], row)
            if helping:
                pool.finished.add(own := self._own.pop())
                try:
                    pool.cells[own].compute(self._model.program, self._buffers)
                except (InputError, RunError):  # it belongs to a later row, and will recur there
                    raise Lost from None
            pool.collect(wait=not helping)
        pool.finished -= {number}
        return number

    def _load(self, pool: GradientPool, number: int, now: int) -> bool:
        """Put into a cell the first waiting row that can begin, if one of the next few can."""
        stateful, work = self._model.program.stateful, self._work
        for row in self._waiting[: len(pool.cells)]:
            worker = self._workers[row]
            if self._s[row] > self._n[now] or (stateful and worker in self._workers[now:row]):
                continue
            cell, record = pool.cells[number], self._course.rows[row]
            x = work.pool[self._course.slots[row, STALE], : cell.x.size]
            if number >= self._first_own:
                pool.cells[number] = cell._replace(x=x)
            else:
                cell.x[:] = x
            cell.names[:] = record["request"], worker
            if stateful and record["reset"]:
                cell.vectors[:], cell.numbers[:] = 0, 0
            elif stateful:
                cell.vectors[:] = work.worker_vectors[worker]
                cell.numbers[:] = work.worker_numbers[worker]
            self._waiting.remove(row)
            self._placed[row] = number
            return True
        return False
