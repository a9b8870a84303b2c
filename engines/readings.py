"""A run's readings so far, and whether one of them has reached the run's target."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator

import numpy as np

from dasgd.errors import InputError
from dasgd.inputs.config import Config
from dasgd.optim.kernels.jit import Array
from dasgd.optim.kernels.rows import READING
from dasgd.optim.model import Model, State
from dasgd.optim.table import suggest
from dasgd.records.run import Scores

from .background import Background
from .evaluating import Point, Reading, evaluate, unevaluated
from .marks import NEVER, gap, marks, marks_until
from .observer import Observer
from .snapshots import Snapshots


class Readings:
    """Each is evaluated when it is taken, unless `deferred` is set.

    `fixed` replaces the config's marks with those of a recording or an ensemble.
    """

    def __init__(
        self, config: Config, model: Model, observer: Observer, fixed: Array | None = None
    ) -> None:
        self.taken: dict[int, Reading] = {}
        self.deferred: Snapshots | Background | None = None
        self.listeners: list[Callable[[dict[str, float]], None]] = [observer.reading]
        self.latest: dict[str, float] = {}  # the newest that has been evaluated
        self.stopped: str | None = None  # why the run was ended on purpose, once it has ended
        self.error: Exception | None = None  # of `take`, which may not raise it
        self.changes = 0
        self._config, self._model, self._observer, self._fixed = config, model, observer, fixed
        self._gap, self._reached = 1, ""

    def marks(self, after: int) -> Iterator[int]:
        if self._fixed is None:
            return marks(self._config, self._model.dim, after)
        return itertools.chain(self._fixed[self._fixed > after].tolist(), [NEVER])

    def marks_until(self, last: int) -> Array:
        if self._fixed is None:
            return marks_until(self._config, self._model.dim, last)
        return self._fixed[self._fixed <= last]

    def begin(self, state: State, earlier: Iterable[Reading] = ()) -> None:
        """The first reading also shows a slip in a user's code, before it can cost a run."""
        for reading in earlier:
            self.add(reading)
        self._reached = ""
        if not self.taken:
            self.add(self.evaluated(state, whole=True, average=False))
        if stop := self._config.stop:
            known = [name for name, value in self.latest.items() if not math.isnan(value)]
            if stop.measure not in known:
                hint = suggest(stop.measure, known)
                raise InputError(f"stop.measure: this run has no {stop.measure}; {hint}")

    def take(self, state: State) -> bool:
        """Returns whether the run must end here.

        It is called in the middle of an arrival, so an error is kept for later: raising it would
        leave the state ahead of the trace.
        """
        if state.n in self.taken or state.n == self._config.updates:  # `finish` takes the last
            return False
        try:
            self._thin(state.n)
            if self.deferred:
                self.deferred.add(self._point(state, average=False))
                self.add(unevaluated(state.n, state.x))
            else:
                self.add(self.evaluated(state, whole=False, average=False))
        except Exception as error:
            self.error = self.error or error
        return self.enough

    @property
    def enough(self) -> bool:
        return bool(self.error or self._reached or self._observer.stopping)

    def collect(self) -> None:
        """Take in the deferred readings that have been evaluated."""
        if self.deferred is None or self.deferred.failure:
            return
        for reading in self.deferred.evaluated():
            self.add(reading)
        if self.deferred.failure:
            self._observer.say(f"readings now wait for the end of the run: {self.deferred.failure}")

    def finish(self, state: State) -> None:
        """Evaluate all that waits, and the last state."""
        if self._reached:
            self.stopped = f"stopped at its target: {self._reached}"
        elif self._observer.stopping:
            self.stopped = "stopped by its observer"
        last = self.taken.get(state.n)
        self._thin(state.n)
        self.taken.setdefault(state.n, unevaluated(state.n, state.x))
        self.collect()
        if self.deferred:
            self.deferred.drop(state.n)
            for reading in self.deferred.remaining():
                self.add(reading)
        if last is None or last.scores is None or self._model.objective.sampling:
            self.add(self.evaluated(state, whole=True, average=True))

    def add(self, reading: Reading) -> None:
        self.taken[reading.n] = reading
        self.changes += 1
        if reading.scores is None:
            return
        self.latest = values = reading.named()
        for listener in self.listeners:
            listener(values)
        stop = self._config.stop
        if stop and not self._reached and stop.measure in values and stop.reached(values):
            self._reached = (
                f"{stop.measure} reached {values[stop.measure]:.6g} at n = {reading.n:,}"
            )

    def array(self) -> Array:
        return np.array([self.taken[n].row for n in sorted(self.taken)]).reshape(-1, len(READING))

    def scores(self) -> dict[int, Scores]:
        """The held-out scores of each costly reading that has been evaluated."""
        if self._model.objective.cheap:
            return {}
        return {n: one.scores for n, one in sorted(self.taken.items()) if one.scores is not None}

    def _point(self, state: State, average: bool) -> Point:
        wanted = average or not self._model.objective.sampling
        return Point(state.n, state.x, state.average if wanted else None)

    def evaluated(self, state: State, whole: bool, average: bool) -> Reading:
        if self._model.objective.cheap:
            return Reading(self._model.reading(state.n, state.total, state.x), {})
        return evaluate(self._config, self._model, self._point(state, average), whole)

    def _thin(self, now: int) -> None:
        size = gap(self._config, now)
        if self._fixed is not None or size == self._gap:
            return
        self._gap = size
        for n in [n for n in self.taken if n % size and n != now]:
            del self.taken[n]
            if self.deferred:
                self.deferred.drop(n)
