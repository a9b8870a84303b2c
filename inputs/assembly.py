"""From a config to the arithmetic that it describes."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator, Sequence

import numpy as np
from pydantic_core import PydanticCustomError

from dasgd.errors import InputError
from dasgd.optim import custom, schedules
from dasgd.optim.compress import Compressor
from dasgd.optim.jobs import OwnJob
from dasgd.optim.kernels.jit import Array
from dasgd.optim.kernels.noise import Stream, make_key, uniforms
from dasgd.optim.local import Local, LocalSteps
from dasgd.optim.methods import transforms
from dasgd.optim.methods.base import Parts
from dasgd.optim.methods.chain import Chain
from dasgd.optim.methods.own import OwnRule
from dasgd.optim.model import Model
from dasgd.optim.problems.objective import Objective, Problem, Uniform
from dasgd.optim.program import Program
from dasgd.optim.sets import Region
from dasgd.optim.table import spread, wrong

from .config import Config, Step
from .mixes import given_order
from .own_methods import OwnLocal

DEFAULT_OFFSET = 1000.0


def settle(config: Config, exponent: float | None = None) -> Config:
    """Fill in the constraint, schedule, offset and dtype where the config leaves them open.

    `exponent` is the growth of the delays, where that is not the configured one.
    """
    step = config.step
    name, offset = step.schedule, step.offset
    method = config.method
    if name == "auto" and (method.optimizer or method.local or method.name == "fedasync"):
        name, offset = "constant", offset or 0.0  # Assumption 2 says nothing about these
    elif name == "auto":
        name = schedules.paired(config.exponent if exponent is None else exponent)
    if offset is None:
        defined = name == "custom" or schedules.SCHEDULES[name].above < 1
        flat = name in ("constant", "custom", *schedules.ANNEALED)
        literal = step.schedule != "auto" and (step.scale != "auto" or flat)
        offset = 0.0 if defined and literal else DEFAULT_OFFSET
    config = config.with_step(schedule=name, offset=offset)
    with _section("problem"):
        problem = config.problem.settled(config.seed)
    return config.changed(problem=problem, constraint=config.constraint or problem.domain())


@contextlib.contextmanager
def _section(name: str) -> Iterator[None]:
    try:
        yield
    except PydanticCustomError as error:
        raise InputError(f"{name}.{(error.context or {})['key']}: {error}") from None
    except InputError as error:
        raise InputError(f"{name}: {error}") from None


def build_objective(problem: Problem, workers: int, seed: int = 0) -> Objective:
    with _section("problem"):
        return problem.objective_for(workers, seed)


def assemble(
    config: Config, start: Array | None = None, objective: Objective | None = None
) -> Model:
    """`start` replaces the configured one. A scale of "auto" counts as 1 until it is chosen."""
    config = settle(config)
    assert config.constraint is not None
    objective = objective or build_objective(config.problem, config.worker_count, config.seed)
    with _section("constraint"):
        region = config.constraint.region(objective.dim)
    with _section("problem"):
        starts = _starts(config, objective, start)
    with _section("method"):
        parts = _parts(config)
        program = _tried_program(config, objective, starts)
    return Model(
        program=program,
        region=region,
        method=config.method,
        policy=parts.policy,
        transforms=list(parts.transforms),
        steps=step_sizes(config.step),
        start=starts,
        optimum=_optimum(config, objective, region),
        seed=config.seed,
        member=config.member,
        workers=config.worker_count,
    )


def _parts(config: Config) -> Parts:
    """The method's own, after what every gradient goes through first."""
    method, first = config.method, []
    if method.clip:
        first.append(transforms.clip(method.clip))
    if config.step.schedule in schedules.ANNEALED:
        budgets = config.updates, config.seconds, config.gradients
        first.append(transforms.anneal(config.step.schedule == "cosine", *budgets))
    key, dtype = make_key(config.seed, config.member), np.dtype(config.problem.dtype)
    own = method.parts(config.worker_count, config.gradient_seconds, key, dtype)
    if own.policy and (key_ := given_order(config)):
        raise InputError(f"has a policy, but `{key_}` needs one that applies every gradient")
    for transform in own.transforms:
        if isinstance(transform.kernel, OwnRule):
            transform.kernel.may_steer = config.delays is None
    return Parts([*first, *own.transforms], own.policy)


def build_program(
    problem: Problem,
    objective: Objective,
    local: Local | None,
    compress: Compressor | None,
    steps: Sequence[int],
) -> Program:
    """`steps` are the gradients in each worker's job. The last is for all further workers."""
    dtype, feedback = np.dtype(problem.dtype), bool(compress and compress.feedback)
    step, optimizer = (
        (local.step, local.optimizer) if isinstance(local, LocalSteps) else (None, None)
    )
    return Program(
        objective,
        problem.noise,
        dtype,
        steps=np.array(steps, np.int64),
        step=step,
        chain=Chain([optimizer.transform(1)] if optimizer else [], reserved=int(feedback)),
        own=OwnJob(local.make()) if isinstance(local, OwnLocal) else None,
        codec=compress.codec(objective.dim, dtype) if compress else None,
        feedback=feedback,
    )


def _tried_program(config: Config, objective: Objective, start: Callable[[int], Array]) -> Program:
    """A user's job is run once, which also counts its gradients if the config does not."""
    local = config.method.local
    program = build_program(config.problem, objective, local, config.method.compress, [1])
    usual = local.steps if local else 1
    if isinstance(program.own, OwnJob):
        counted = program.own.try_out(program, start(config.member).astype(program.dtype), usual)
        usual = usual or counted
    steps = np.array([usual])
    if any(group.local_steps for group in config.workers):
        counts = [group.count for group in config.workers]
        steps = np.repeat([*(g.local_steps or usual for g in config.workers), usual], [*counts, 1])
    return dataclasses.replace(program, steps=steps)


def step_sizes(step: Step) -> Callable[[int, int], Array]:
    """(a, b) -> α[n+1] for a ≤ n < b, of a settled step."""
    if step.schedule == "custom":
        with _section("step"):
            formula = custom.own_schedule(step.make())
    else:
        formula = schedules.SCHEDULES[step.schedule].formula
    scale = 1.0 if step.scale == "auto" else step.scale

    def steps(first: int, stop: int) -> Array:
        m = np.arange(first + 1, stop + 1) + (step.offset or 0.0)
        pieces = np.split(m, range(8192, m.size, 8192))  # each fits the processor's cache
        sizes = np.concatenate([formula(piece, step.power or 0.0) for piece in pieces])
        if step.warmup and first < step.warmup:
            sizes *= np.minimum(np.arange(first + 1, stop + 1) / step.warmup, 1)
        return scale * sizes

    return steps


def _optimum(config: Config, objective: Objective, region: Region) -> Array | None:
    """The problem's optimum, unless the constraint excludes it or admits something better."""
    optimum = objective.optimum
    if optimum is None or not np.allclose(region.nearest(optimum), optimum, 1e-12, 1e-12):
        return None
    assert config.constraint is not None
    return optimum if config.problem.optimal_on(config.constraint) else None


def _starts(config: Config, objective: Objective, given: Array | None) -> Callable[[int], Array]:
    start, dim = config.problem.start, objective.dim
    if isinstance(start, Uniform) and (given is None or "start" in config.ensemble.redraw):
        low, high = start.uniform

        def draw(member: int) -> Array:
            key = make_key(config.seed, config.drawn_as("start", member))
            return low + (high - low) * uniforms(key, Stream.START, 0, (dim + 1) // 2).ravel()[:dim]

        return draw
    if "start" in config.ensemble.redraw:
        raise wrong("start", "cannot be redrawn unless it is random, as in { uniform = [0, 1] }")
    if given is not None:
        point = spread(given.tolist(), dim, "start") if given.size != dim else given
    elif isinstance(start, str):
        point = _read_start(start, dim)
    elif isinstance(start, float | list):
        point = spread(start, dim, "start")
    else:
        point = np.zeros(dim) if objective.start is None else objective.start
    if not max(-point.min(), point.max()) <= np.finfo(config.problem.dtype).max:
        raise wrong("start", f"has a coordinate that is not a finite {config.problem.dtype}")
    if point is objective.start:  # a network's may be large, so no float64 copy is kept
        return lambda member: point.astype(float)
    return lambda member: point


def _read_start(path: str, dim: int) -> Array:
    try:
        point = np.lib.format.open_memmap(path, "r")
    except (OSError, ValueError) as error:
        raise wrong("start", f"{path} cannot be read as a .npy file of numbers: {error}") from None
    if point.dtype.kind not in "fiu" or point.size != dim or dim not in (*point.shape, 1):
        found = f"{point.dtype} of shape {point.shape}"
        raise wrong("start", f"{path} holds {found}, but the problem needs {dim} real numbers")
    return np.array(point, np.float64).ravel()
