"""Adapters that give a user's plain NumPy code the shape of a kernel, and check what it returns."""

import inspect
import math
import traceback
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from dasgd.errors import InputError, RunError
from dasgd.optim.kernels.jit import Array
from dasgd.optim.kernels.noise import Stream
from dasgd.optim.problems.objective import MAX_DIM, Objective

from .sets import Region

_OURS = {Path(__file__).parent.with_name(folder) for folder in ("optim", "inputs")}
_USER = int(Stream.USER)


def call(what: str, function: Callable[..., Any], /, *arguments: Any, **named: Any) -> Any:
    """Call a user's function. Its exception becomes a message with the user's own frames."""
    try:
        return function(*arguments, **named)
    except (Exception, SystemExit) as error:
        raise blamed(what, error) from None


def blamed(what: str, error: BaseException) -> Exception:
    if isinstance(error, InputError | RunError):
        return error
    report = traceback.TracebackException.from_exception(error)
    report.stack[:] = [
        frame
        for frame in report.stack
        if _OURS.isdisjoint(Path(frame.filename).parents)
        and not frame.filename.startswith("<frozen")
    ]
    changed = isinstance(error, ValueError) and "read-only" in str(error)
    cause = "changed its argument, which it must copy first" if changed else "raised an error"
    return RunError(f"{what} {cause}:\n{''.join(report.format()).rstrip()}")


def _frozen(x: Array) -> Array:
    view = x.view()
    view.flags.writeable = False
    return view


def store(what: str, result: Any, out: Array) -> None:
    if type(result) is not np.ndarray:
        result = call(what, np.asarray, result)
    if result.dtype.kind not in "fiu":
        raise InputError(f"{what} must be an array of real numbers, not {result.tolist()!r:.60}")
    if result.shape != out.shape:
        raise InputError(f"{what} has shape {result.shape}, but must have shape {out.shape}")
    out[:] = result


Fill = Callable[[Array, np.random.Generator, int, Array], None]  # (x, rng, worker, out)


class _OwnProblem:
    def __init__(self, problem: Any, workers: int, fill: Fill | None) -> None:
        self.problem, self.workers, self.fill = problem, workers, fill
        self.by_worker = _takes_worker(problem.gradient)
        self.bits = np.random.Philox(key=0)
        self.rng = np.random.Generator(self.bits)
        self.unused = self.bits.state

    def sample(self, _: None, x: Array, g: Array, key: Array, request: int, worker: int) -> None:
        # Drawing advances the counter's low words, so the request's number goes in a high one.
        counter, seed = self.unused["state"]["counter"], self.unused["state"]["key"]
        counter[2], counter[3], seed[0], seed[1] = request, key[1], key[0], _USER
        self.bits.state = self.unused
        index = int(worker if worker >= 0 else request) % self.workers
        try:
            if self.fill:
                call("the network", self.fill, x, self.rng, index, g)
            else:
                named = {"worker": index} if self.by_worker else {}
                result = call(
                    "gradient(x, rng)", self.problem.gradient, _frozen(x), self.rng, **named
                )
                store("the result of gradient(x, rng)", result, g)
        except (InputError, RunError) as error:
            who = f"worker {worker}" if worker >= 0 else f"request {request}"
            raise type(error)(f"{who}: {error}") from None

    def value(self, _: None, x: Array) -> float:
        if not hasattr(self.problem, "value"):
            return math.nan
        return _number("the result of value(x)", call("value(x)", self.problem.value, _frozen(x)))

    def gradient(self, _: None, x: Array, g: Array) -> None:
        if hasattr(self.problem, "full_gradient"):
            result = call("full_gradient(x)", self.problem.full_gradient, _frozen(x))
            store("the result of full_gradient(x)", result, g)
        else:
            g[:] = math.nan

    def held_out(self, x: Array) -> dict[str, float | None]:
        return scores(call("held_out(x)", self.problem.held_out, _frozen(x)))


def _takes_worker(gradient: Callable[..., Any]) -> bool:
    try:
        return "worker" in inspect.signature(gradient).parameters
    except ValueError:  # a compiled function may not say what it takes
        return False


def scores(result: Any) -> dict[str, float | None]:
    """What a user's `held_out` returned, as plain numbers."""
    if not isinstance(result, Mapping | None):
        raise InputError(f"held_out(x) must return {{name: number}}, not {result!r:.60}")
    return {
        str(name): None if score is None else _number(f"held_out's {name}", score)
        for name, score in (result or {}).items()
    }


def _number(what: str, result: Any) -> float:
    try:
        return float(result)
    except (TypeError, ValueError, RuntimeError):
        raise InputError(f"{what} must be one number, not {result!r:.60}") from None


def own_objective(problem: Any, workers: int, fill: Fill | None = None) -> Objective:
    """`fill`, which we trust not to change x, takes the place of the problem's `gradient`."""
    dim = getattr(problem, "dim", None)
    if not isinstance(dim, int | np.integer) or not 1 <= dim <= MAX_DIM:
        raise InputError(f"the problem needs `dim`, a whole number from 1 to {MAX_DIM:,}")
    if not callable(getattr(problem, "gradient", None)):
        raise InputError("the problem needs a method gradient(x, rng)")
    points: dict[str, Any] = {}
    for name in ("optimum", "start"):
        if fill and name == "start":  # a network's may be large, so it is not copied or widened
            points[name] = problem.start
        elif getattr(problem, name, None) is not None:
            points[name] = np.empty(dim)
            store(f"the problem's `{name}`", getattr(problem, name), points[name])
    own = _OwnProblem(problem, workers, fill)
    return Objective(
        int(dim),
        None,
        own.value,
        own.gradient,
        own.sample,
        cheap=False,
        shards=workers if own.by_worker else 1,
        held_out=own.held_out if hasattr(problem, "held_out") else None,
        **points,
    )


def own_region(function: Callable[[Array], Array]) -> Region:
    if not callable(function):
        raise InputError("the function that you name must return the projection, a function of y")

    def project(bounds: Array, y: Array, x: Array) -> None:
        store("the projection's result", call("the projection", function, _frozen(y)), x)
        if not np.isfinite(x).all():
            raise RunError("the projection returned a point that is not finite")

    return Region(project, np.zeros(0), compact=None)


def own_schedule(function: Callable[[float], float]) -> Callable[[Array, float], Array]:
    if not callable(function):
        raise InputError("the function that you name must return the schedule, a function of n")

    def formula(n: Array, power: float) -> Array:
        steps = call("the schedule", lambda: np.array([float(function(k)) for k in n.tolist()]))
        valid = (steps >= 0) & np.isfinite(steps)
        if not valid.all():
            bad = valid.argmin()
            raise InputError(f"the schedule gives {steps[bad]} at n = {n[bad]:g}; it must be ≥ 0")
        return steps

    return formula
