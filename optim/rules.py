"""A user's own method: what their rule sees, and the adapter that runs it."""

from collections.abc import Callable
from typing import Any

from ..errors import InputError
from .custom import call, store
from .jit import Array
from .method import WORKERS, Controls, Policy
from .rows import APPLIED, BUFFERED, DISCARDED, Arrival


class Update:
    """One arriving gradient, as a user's rule sees it.

    The rule calls exactly one of `apply`, `buffer` and `discard`. The arrays are its own to keep.
    """

    def __init__(
        self, rule: "OwnRule", workers: int, g: Array, x: Array, stale: Array, arrival: Arrival
    ) -> None:
        self.gradient = g.copy()
        self.x = x.copy()
        self.stale = stale.copy()
        self.delay = int(arrival.delay)
        self.worker = int(arrival.worker)
        self.n = int(arrival.n)
        self.time = float(arrival.time)
        self.step = float(arrival.step)
        self.workers = workers
        self.state = rule.state
        self._steering = rule.steering
        self._decisions: list[tuple[int, float, Any]] = []

    def apply(self, direction: Array | None = None, step: float | None = None) -> None:
        """Y -= step·direction. They default to the scheduled step and the gradient."""
        step = self.step if step is None else float(step)
        self._decisions.append((APPLIED, step, self.gradient if direction is None else direction))

    def buffer(self) -> None:
        """Take no step: the rule has kept what it needs of the gradient in `state`."""
        self._decisions.append((BUFFERED, 0.0, self.gradient))

    def discard(self) -> None:
        self._decisions.append((DISCARDED, 0.0, self.gradient))

    def hold(self) -> None:
        """Give this worker no new request until it is released."""
        self._steering.append(("hold", self.worker))

    def release(self, worker: int | None = None) -> None:
        """Let a held worker, or all of them, go on from the new iterate."""
        self._steering.append(("release", None if worker is None else int(worker)))

    def restart(self, worker: int) -> None:
        """Cancel the worker's request, and ask again at the new iterate."""
        self._steering.append(("restart", int(worker)))

    def restart_older(self, age: int) -> None:
        """Restart every request whose delay has reached `age`, which is at least 1."""
        self._steering.append(("restart_older", max(1, age)))


class OwnRule(Policy):
    """A user's method. As a kernel it makes the decision; as a policy it passes on the steering."""

    def __init__(self, build: Callable[[], Any]) -> None:
        self.build = build
        self.may_steer = True  # not along a trace that another method recorded
        self.begin()

    def begin(self) -> None:
        rule = self.build()
        self.function = getattr(rule, "update", rule)
        if not callable(self.function):
            raise InputError("the method must be a function of one update, or have `update`")
        self.state: dict[str, Any] = {}
        self.steering: list[tuple[str, int | None]] = []

    def __call__(
        self, options: Array, memory: Array, g: Array, x: Array, stale: Array, arrival: Arrival
    ) -> tuple[int, float]:
        self.steering.clear()
        update = Update(self, int(options[WORKERS]), g, x, stale, arrival)
        call("the method", self.function, update)
        if len(update._decisions) != 1:
            raise InputError(
                "the method must call one of apply(), buffer() and discard() for each gradient, "
                f"but made {len(update._decisions)} such calls at n = {update.n}"
            )
        if self.steering and not self.may_steer:
            raise InputError(
                "the method holds or restarts workers, which would have changed the order of "
                "arrivals: run it on the virtual engine with a timing profile (docs/replay.md)"
            )
        outcome, step, direction = update._decisions[0]
        store("the method's direction", direction, g)
        return outcome, step

    def steer(self, controls: Controls, worker: int, outcome: int) -> None:
        for action, argument in self.steering:
            getattr(controls, action)(argument)
