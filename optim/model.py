"""A run's arithmetic as one object: the parts, and the shared loops bound to them."""

import dataclasses
import functools
import hashlib
from collections.abc import Callable

import numpy as np
from numba.extending import is_jitted

from .kernels import loops
from .kernels.jit import Array, Kernel, bind, unchecked
from .kernels.noise import make_key, noise_buffers
from .kernels.rows import APPLIED, BUFFERED, READING
from .kernels.vectors import aligned, distance, vector
from .methods.base import Method
from .methods.chain import Chain, Transform
from .methods.own import OwnRule
from .methods.policy import Policy
from .problems.objective import Objective
from .program import Program, Sampler
from .sets import Region

_TINY = 4  # up to this dimension, an ensemble's loop is compiled for it alone


def sha256(x: Array) -> str:
    return hashlib.sha256(np.ascontiguousarray(x).data).hexdigest()


@dataclasses.dataclass
class State:
    """All that the master needs to go on from counter `n`."""

    n: int
    x: Array
    vectors: Array
    total: Array
    numbers: Array = dataclasses.field(default_factory=lambda: np.zeros(0))  # the transforms'
    # The workers' vectors and numbers, where this process computes for them.
    workers: tuple[Array, Array] | None = None

    @property
    def y(self) -> Array:
        return self.vectors[loops.Y, : self.x.size]

    @property
    def average(self) -> Array:
        out = np.empty_like(self.x)
        loops.ergodic(self.total, self.x, out)
        return out


@dataclasses.dataclass(frozen=True)
class Model:
    program: Program
    region: Region
    method: Method
    policy: Policy | None
    transforms: list[Transform]  # that every gradient goes through, before any optimiser
    steps: Callable[[int, int], Array]  # (a, b) -> α[n+1] for a ≤ n < b
    start: Callable[[int], Array]  # member -> Y[0]
    optimum: Array | None  # a minimiser over `region`
    seed: int
    member: int
    workers: int

    @property
    def objective(self) -> Objective:
        return self.program.objective

    @property
    def sigma(self) -> float:
        return self.program.sigma

    @property
    def dtype(self) -> np.dtype:
        return self.program.dtype

    @property
    def dim(self) -> int:
        return self.objective.dim

    @property
    def key(self) -> Array:
        return make_key(self.seed, self.member)

    @functools.cached_property
    def own_rule(self) -> OwnRule | None:
        rules = (one.kernel for one in self.transforms if isinstance(one.kernel, OwnRule))
        return next(rules, None)

    @functools.cached_property
    def chain(self) -> Chain:
        """The transforms and the optimiser, whose vectors follow Y."""
        optimizer = self.method.chosen_optimizer
        last = [optimizer.transform(self.workers)] if optimizer else []
        return Chain([*self.transforms, *last], reserved=1)

    @property
    def compiled(self) -> bool:
        """Whether no part is a user's Python."""
        return is_jitted(self.advance())

    @functools.cached_property
    def fixed(self) -> loops.Fixed:
        optimum = np.zeros(0) if self.optimum is None else self.optimum
        return loops.Fixed(self.program.inputs, optimum, self.region.bounds, self.chain.options)

    @functools.cached_property
    def update(self) -> Kernel:
        return self.bound_update()

    def bound_update(self, **parts: Kernel) -> Kernel:
        """`parts` replace kernels that the update calls, such as `can_add`."""
        rule, count = self.own_rule, len(self.transforms)
        parts["SINGLE"] = int(self.dtype == np.float32)  # type: ignore[assignment]
        eager = int(self.method.projection == "eager")
        each = self.region.each
        projection = {"nearest": each, "SEPARABLE": 1} if each else {"project": self.region.project}
        move = bind(loops.move_loop, EAGER=eager, **projection, **parts)
        direct, optimize = self.chain.kernel(0, count), self.chain.kernel(count)
        if rule:  # the loop is interpreted, so each compiled call counts
            direct = rule.__call__ if direct is rule else direct
            move = self._unchecked_move(move)
            optimize = optimize if self.method.chosen_optimizer else optimize.py_func  # type: ignore[attr-defined]
        return bind(
            loops.update_loop,
            direct=direct,
            verdict=rule.verdict if rule else loops.as_decided,
            optimize=optimize,
            move=move,
            OWN_RULE=int(rule is not None),
            **parts,
        )

    def warm_update(self) -> None:
        """Load the kernels that an interpreted update calls, and run none of a user's code."""
        if is_jitted(self.update):
            return
        region = self.region
        if not is_jitted(region.project):
            region = region._replace(project=lambda *_: None)
        transforms = [
            one if is_jitted(one.kernel) else dataclasses.replace(one, kernel=lambda *_: 0.0)
            for one in self.transforms
        ]
        silent = dataclasses.replace(self, region=region, transforms=transforms)
        state, (fresh, g) = silent.initial(), np.zeros((2, self.dim), self.dtype)
        fixed = region.bounds, self.chain.options, state.vectors, state.numbers, state.total
        for outcome in BUFFERED, APPLIED:
            silent.update(*fixed, state.x, fresh, state.x, g, outcome, 0.0, 0, 0, 0, 0, 0.0, 0.0, 0)

    def _unchecked_move(self, move: Kernel) -> Kernel:
        vectors, total = np.empty((2, 2), self.dtype), np.empty(2)
        return unchecked(move, self.region.bounds, vectors, total, vectors[0], vectors[0], 0.0)

    @functools.cached_property
    def _measure(self) -> Kernel:
        objective = self.objective
        return bind(loops.measure_loop, value=objective.value, gradient=objective.gradient)

    @functools.cached_property
    def _reset(self) -> Kernel:
        return bind(loops.reset_loop, project=self.region.project)

    def advance(self, watch: Kernel = loops.unwatched, dim: int = 0, **stand_ins: Kernel) -> Kernel:
        """`stand_ins` may replace the `program` and the `update`."""
        parts = {"program": self.program.kernel, "update": self.update} | stand_ins
        flags = {"DIM": dim, "STATEFUL": int(self.program.stateful)}
        return bind(loops.advance_loop, watch=watch, measure=self._measure, **parts, **flags)

    def members(self) -> Kernel:
        advance = self.advance(dim=self.dim if self.dim <= _TINY and self.compiled else 0)
        return bind(loops.members_loop, reset=self._reset, measure=self._measure, advance=advance)

    def sampler(self) -> Sampler:
        """Of one stochastic gradient, whatever else the workers do."""
        return Program(self.objective, self.sigma, self.dtype).sampler(self.key)

    def initial(self) -> State:
        """The state at n = 0. A user's rule starts afresh with it."""
        x, total = vector(self.dim, self.dtype), vector(self.dim + 2)
        vectors = aligned(self.chain.vectors, self.dim, self.dtype)
        state = State(0, x, vectors, total, np.zeros(self.chain.numbers))
        state.workers = self.program.state(self.workers if self.program.stateful else 1)
        self._reset(self.region.bounds, vectors, state.numbers, total, self.start(self.member), x)
        if self.own_rule:
            self.own_rule.begin(self.key)
        return state

    def work(self, state: State, slots: int, workers: int | None = None) -> loops.Work:
        """`workers` is how many a trace has, where that may be more than the config's."""
        pool, scratch = aligned(slots, self.dim, self.dtype), aligned(2, self.dim, self.dtype)
        g, noise = vector(self.dim, self.dtype), noise_buffers(self.dim, least=256)
        kept = state.workers
        if kept is None or (workers or 0) > self.workers:
            kept = self.program.state(workers or self.workers)
        return loops.Work(
            self.program.buffers(self.key), state.vectors, state.numbers, state.total, pool, g,
            scratch, *noise, *kept, np.zeros(1, np.int64),
        )  # fmt: skip

    @functools.cached_property
    def _scratch(self) -> Array:
        return aligned(2, self.dim, self.dtype)

    def reading(self, n: int, total: Array, x: Array) -> Array:
        out = np.empty(len(READING))
        self._measure(self.objective.params, self.fixed.optimum, n, total, x, self._scratch, out)
        return out

    def least_value(self) -> float | None:
        """f*, if it is known."""
        if self.optimum is None:
            return None
        value = self.objective.value_at(self.optimum.astype(self.dtype))
        return value if np.isfinite(value) else None

    def glance(self, x: Array) -> tuple[float | None, float | None]:
        """The value and the distance to the optimum, each if it is known and quick to find."""
        value = self.objective.value_at(x) if self.objective.cheap else None
        if self.optimum is None:
            return value, None
        return value, distance(x, self.optimum, np.empty_like(x))
