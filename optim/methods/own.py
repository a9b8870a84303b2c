"""A user's own method in Python: what their rule sees, and the adapter that runs it."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from dasgd.errors import InputError
from dasgd.optim.custom import blamed, store
from dasgd.optim.generators import GlobalGenerators, request_rng
from dasgd.optim.kernels.jit import Array
from dasgd.optim.kernels.noise import Stream
from dasgd.optim.kernels.rows import APPLIED, BUFFERED, DISCARDED
from dasgd.optim.reach import reach

from .chain import Arrival

_KINDS = {np.ndarray: "array", **dict.fromkeys((bool, int, float), "number")}
_WHOLE = "number.all of the rule"  # marks a checkpoint whose rule was seen to keep nothing else


class Update:
    """One arriving gradient, as a user's rule sees it.

    The rule calls exactly one of `apply`, `buffer` and `discard`. The arrays are its own to keep.

    Attributes:
        gradient: What the worker sent, after any clipping.
        x: The current iterate.
        stale: The iterate at which the gradient was computed.
        delay: The updates made since then.
        n: The counter.
        worker: The worker's number.
        workers: How many the config has.
        time: Seconds since the run began, real or virtual.
        step: The scheduled step.
        state: A dict that lasts through the run.
    """

    def __init__(self, rule: "OwnRule", g: Array, arrival: Arrival, step: float) -> None:
        self.gradient = self._sent = g.copy()
        self.x, self.stale = arrival.x.copy(), arrival.stale.copy()
        self.delay, self.n, self.worker = int(arrival.delay), arrival.n, arrival.worker
        self.time, self.step = float(arrival.time), float(step)
        self.workers, self.state = rule.workers, rule.state
        self._rule, self._g, self._request = rule, g, arrival.request
        self._decisions: list[tuple[int, float]] = []

    @functools.cached_property
    def rng(self) -> np.random.Generator:
        """Random numbers that depend on the run's seed, its member and this request alone."""
        return request_rng(self._rule.key, Stream.RULE, self._request)

    def apply(self, direction: Array | None = None, step: float | None = None) -> None:
        """Y -= step·direction. They default to the scheduled step and the gradient."""
        if step is not None and step < 0:
            raise InputError(f"the method's step is {step:g}, and must not be negative")
        # Copied now, so that the rule may go on to clear the array that it passed.
        direction = self.gradient if direction is None else direction
        if direction is self._sent:  # it needs no checks
            self._g[...] = direction
        else:
            store("the method's direction", direction, self._g)
        self._decisions.append((APPLIED, self.step if step is None else float(step)))

    def buffer(self, move: bool = True) -> None:
        """Take no step: the rule has kept what it needs of the gradient in `state`.

        With `move=False`, the worker's next request is at its old point.
        """
        self._decisions.append((BUFFERED, 0.0))
        if not move:
            self._rule.steering.append(("stay", 0))

    def discard(self) -> None:
        """Take no step, and count the gradient as wasted."""
        self._decisions.append((DISCARDED, 0.0))

    def hold(self) -> None:
        """Give this worker no new request until it is released."""
        self._rule.steering.append(("hold", 0))

    def release(self, worker: int | None = None) -> None:
        """Let a held worker, or all of them, go on from the new iterate."""
        self._rule.steering.append(
            ("release_all", 0) if worker is None else ("release", int(worker))
        )

    def assign(self, worker: int) -> None:
        """Give the next request to that worker in place of this one. It queues if that is busy."""
        self._rule.steering.append(("assign", int(worker)))

    def restart(self, worker: int) -> None:
        """Cancel the worker's request, and ask again at the new iterate."""
        self._rule.steering.append(("restart", int(worker)))

    def restart_older(self, age: int) -> None:
        """Restart every request whose delay has reached `age`, which is at least 1."""
        self._rule.steering.append(("restart_older", max(1, int(np.ceil(min(age, 2**62))))))


class OwnRule:
    """A stage of the chain that also decides the outcome, which `verdict` then gives."""

    def __init__(self, build: Callable[[], Any], workers: int, key: Array) -> None:
        self.build, self.workers = build, workers
        self.may_steer = True  # not along a trace that another method recorded
        self.steering: list[tuple[str, int]] = []
        self.begin(key)

    def begin(self, key: Array) -> None:
        """Start afresh, for the seed and the member in `key`."""
        self.key, self._generators = key, GlobalGenerators(key)
        with self._generators:
            rule = self.build()
        self.function = getattr(rule, "update", rule)
        if not callable(self.function):
            raise InputError("the method must be a function of one update, or have `update`")
        self.state: dict[str, Any] = {}
        self.steering.clear()
        self._outcome, self._midway = APPLIED, False
        self._at_first = reach(self.function, self._generators.digest())

    def saved(self) -> dict[str, Array] | None:
        """`state` as arrays, or None if they would not bring the rule back exactly.

        That is so once it has changed a variable, an object or a module of its own, or has drawn
        from a global generator. Resuming then replays the run from its beginning.
        """
        now = reach(self.function, self._generators.digest()).digest
        if self._midway or now is None or now != self._at_first.digest:
            return None
        arrays = {_WHOLE: np.ones(())}
        for name, value in self.state.items():
            kind = "scalar" if isinstance(value, np.generic) else _KINDS.get(type(value))
            if not (kind and isinstance(name, str) and np.asarray(value).dtype.kind in "biufc"):
                return None
            arrays[f"{kind}.{name}"] = np.asarray(value)
        return arrays

    def restore(self, arrays: dict[str, Array]) -> bool:
        """False if the arrays may not be all that the rule kept."""
        if arrays.pop(_WHOLE, None) is None:
            return False
        for key, array in arrays.items():
            kind, _, name = key.partition(".")
            scalar = array.item() if kind == "number" and not array.ndim else array[()]
            self.state[name] = array if kind == "array" else scalar
        return True

    def __call__(
        self,
        options: Array,
        vectors: Array,
        numbers: Array,
        g: Array,
        arrival: Arrival,
        step: float,
    ) -> float:
        self.steering.clear()
        update, self._midway = Update(self, g, arrival, step), True
        try:
            if self._at_first.may_draw:  # changing the global generators costs more than most rules
                with self._generators:
                    self.function(update)
            else:
                self.function(update)
        except (Exception, SystemExit) as error:
            raise blamed("the method", error) from None
        decisions = update._decisions
        if len(decisions) != 1:
            raise InputError(
                "the method must call one of apply(), buffer() and discard() for each gradient, "
                f"but made {len(decisions)} such calls at n = {arrival.n}"
            )
        if self.steering and not self.may_steer:
            raise InputError(
                "the method holds or restarts workers, which would have changed the order of "
                "arrivals: run it on the virtual engine with a timing profile (docs/traces.md)"
            )
        self._midway = False
        self._outcome, step = decisions[0]
        return step

    def verdict(self, outcome: int) -> int:
        return self._outcome
