"""The master's arithmetic: it applies each gradient, and keeps the iterates still being used."""

import functools
from collections.abc import Callable, Iterator

from dasgd.optim.kernels.jit import Array, unchecked
from dasgd.optim.kernels.rows import APPLIED, DISCARDED, OUTCOME_BITS, Request
from dasgd.optim.kernels.vectors import vector
from dasgd.optim.model import Model, State

from .coordinator import Coordinator

_STEP_BLOCK = 4096


class Learner:
    def __init__(
        self,
        model: Model,
        state: State,
        coordinator: Coordinator,
        updates: int | None,
        marks: Iterator[int],
        take_reading: Callable[[State], bool | None],
    ) -> None:
        """`take_reading` is called at each of `marks`, and says whether the run ends there."""
        self.state, self.coordinator = state, coordinator
        self.iterates: dict[int, Array] = {state.n: state.x}
        self._model, self._updates = model, updates
        self._marks, self._take_reading = marks, take_reading
        self._mark = next(marks)
        self._first, self._steps = state.n, model.steps(state.n, state.n + 1).tolist()
        self._spare: list[Array] = []
        self._slack = min(256, 2**17 // state.x.nbytes)
        self._crowded = 2
        self._spent = coordinator.run["gradients"].item()
        self._costs = model.program.steps.tolist()
        fixed = model.fixed.bounds, model.fixed.options, state.vectors, state.numbers, state.total
        like = *fixed, *[state.x] * 4, APPLIED, 0.0, 0, 0, 0, 0, 0.0, 0.0, 0
        self._update = functools.partial(unchecked(model.update, *like), *fixed)
        # A user's rule decides for itself, so it sees even what a trace says was discarded.
        self._skipped = None if model.own_rule else DISCARDED
        model.warm_update()
        coordinator.load_kernels()

    def receive(
        self, request: Request, g: Array, now: float, service: float, transit: float = 0.0
    ) -> None:
        """Deal with a request's result, which is overwritten. It must be contiguous."""
        coordinator, state, worker = self.coordinator, self.state, request.worker
        decision = coordinator.decide(request) if coordinator.decides else APPLIED
        outcome = decision & OUTCOME_BITS
        if outcome != self._skipped:
            n, s = state.n, request.s
            if n - self._first == len(self._steps):
                stop = min(n + _STEP_BLOCK, self._updates or n + _STEP_BLOCK)
                self._first, self._steps = n, self._model.steps(n, max(stop, n + 1)).tolist()
            fresh = self._spare.pop() if self._spare else self._room()
            outcome = self._update(
                state.x, fresh, self.iterates[s], g, outcome, self._steps[n - self._first],
                request.number, n, n - s, worker, now, service + transit, self._spent,
            )  # fmt: skip
            if outcome == APPLIED:
                state.n = n = n + 1
                state.x = self.iterates[n] = fresh
                if n == self._mark:
                    if self._take_reading(state):
                        coordinator.end_at(n)
                    self._mark = next(self._marks)
            else:
                self._spare.append(fresh)
        self._spent += self._costs[worker if worker < len(self._costs) else -1]
        coordinator.arrive(request, decision & ~OUTCOME_BITS | outcome, now, service, transit)

    def needed(self) -> dict[int, Array]:
        """The current iterate, and those of pending requests."""
        return {s: self.iterates[s] for s in self.coordinator.counters() | {self.state.n}}

    def _room(self) -> Array:
        """A buffer for the next iterate. Looking for unused ones costs O(1) an update."""
        if len(self.iterates) >= self._crowded:
            needed = self.needed()
            self._spare = [self.iterates[s] for s in self.iterates.keys() - needed.keys()]
            self.iterates = needed
            slack = int(self.coordinator.run["pending"]) // 4 + self._slack
            self._crowded = len(needed) + slack + 1
        return self._spare.pop() if self._spare else vector(self._model.dim, self._model.dtype)
