"""Adapters that give a user's plain NumPy code the shape of a kernel, and check what it returns."""

import math
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import InputError, RunError
from .jit import Array
from .method import WORKERS, Controls, Policy
from .noise import Stream
from .objective import MAX_DIM, Objective
from .rows import APPLIED, BUFFERED, DISCARDED, Arrival
from .sets import Region

_OURS = [Path(__file__).parent.with_name(folder) for folder in ("optim", "spec")]


def call(what: str, function: Callable[..., Any], /, *arguments: Any, **named: Any) -> Any:
    """Call a user's function. Its exception becomes a message with the user's own frames."""
    try:
        return function(*arguments, **named)
    except (InputError, RunError):
        raise
    except Exception as error:
        report = traceback.TracebackException.from_exception(error)
        report.stack[:] = [
            frame
            for frame in report.stack
            if Path(frame.filename).parent not in _OURS and not frame.filename.startswith("<frozen")
        ]
        changed = isinstance(error, ValueError) and "read-only" in str(error)
        cause = "changed its argument, which it must copy first" if changed else "raised an error"
        raise RunError(f"{what} {cause}:\n{''.join(report.format()).rstrip()}") from None


def _frozen(x: Array) -> Array:
    view = x.view()
    view.flags.writeable = False
    return view


def _store(what: str, result: Any, out: Array) -> None:
    result = np.asarray(result)
    if result.dtype.kind not in "fiu":
        raise InputError(f"{what} must be an array of real numbers, not {result.tolist()!r:.60}")
    if result.shape != out.shape:
        raise InputError(f"{what} has shape {result.shape}, but must have shape {out.shape}")
    out[:] = result


class _OwnProblem:
    def __init__(self, problem: Any) -> None:
        self.problem = problem
        self.bits = np.random.Philox(key=0)
        self.rng = np.random.Generator(self.bits)
        self.unused = self.bits.state

    def sample(self, _: None, x: Array, g: Array, key: Array, request: int, worker: int) -> None:
        # Drawing advances the counter's low words, so the request's number goes in a high one.
        self.unused["state"]["counter"][2:] = request, key[1]
        self.unused["state"]["key"][:] = key[0], Stream.USER
        self.bits.state = self.unused
        result = call("gradient(x, rng)", self.problem.gradient, _frozen(x), self.rng)
        _store("the result of gradient(x, rng)", result, g)

    def value(self, _: None, x: Array) -> float:
        if not hasattr(self.problem, "value"):
            return math.nan
        return call("value(x)", lambda: float(self.problem.value(_frozen(x))))

    def gradient(self, _: None, x: Array, g: Array) -> None:
        if hasattr(self.problem, "full_gradient"):
            result = call("full_gradient(x)", self.problem.full_gradient, _frozen(x))
            _store("the result of full_gradient(x)", result, g)
        else:
            g[:] = math.nan


def own_objective(problem: Any) -> Objective:
    dim = getattr(problem, "dim", None)
    if not isinstance(dim, int | np.integer) or not 1 <= dim <= MAX_DIM:
        raise InputError(f"the problem needs `dim`, a whole number from 1 to {MAX_DIM:,}")
    if not callable(getattr(problem, "gradient", None)):
        raise InputError("the problem needs a method gradient(x, rng)")
    points: dict[str, Any] = {}
    for name in ("optimum", "start"):
        if getattr(problem, name, None) is not None:
            points[name] = np.empty(dim)
            _store(f"the problem's `{name}`", getattr(problem, name), points[name])
    own = _OwnProblem(problem)
    return Objective(int(dim), None, own.value, own.gradient, own.sample, cheap=False, **points)


def own_region(function: Callable[[Array], Array]) -> Region:
    def project(bounds: Array, y: Array, x: Array) -> None:
        _store("the projection's result", call("the projection", function, _frozen(y)), x)
        if not np.isfinite(x).all():
            raise RunError("the projection returned a point that is not finite")

    return Region(project, np.zeros(0), compact=None)


def own_schedule(function: Callable[[float], float]) -> Callable[[Array, float], Array]:
    def formula(n: Array, power: float) -> Array:
        steps = call("the schedule", lambda: np.array([float(function(k)) for k in n.tolist()]))
        for bad in np.flatnonzero(~((steps >= 0) & np.isfinite(steps)))[:1]:
            raise InputError(f"the schedule gives {steps[bad]} at n = {n[bad]:g}; it must be ≥ 0")
        return steps

    return formula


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
        _store("the method's direction", direction, g)
        return outcome, step

    def steer(self, controls: Controls, worker: int, outcome: int) -> None:
        for action, argument in self.steering:
            getattr(controls, action)(argument)
