"""The coordinator with the virtual clock as its driver: arrivals, and no arithmetic."""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from dasgd.errors import RunError
from dasgd.inputs.config import Config
from dasgd.master.books import ROOM
from dasgd.master.coordinator import Coordinator, Origin
from dasgd.optim.kernels.jit import Array
from dasgd.optim.kernels.rows import ROW, Request
from dasgd.optim.model import Model
from dasgd.records.trace import Trace

from . import clock
from .synthetic import synthetic
from .timings import all_paces


class Arrivals(NamedTuple):
    """Rows of the trace, with the slots of their iterates. The first iterate is in slot 0."""

    rows: Array
    slots: Array
    spent: int  # the gradients that arrived before them
    pool: int  # how many slots have been used so far


class Simulation(Coordinator):
    """Its orders stay in the books, for the clock. So `pending` and `requests` stay empty."""

    def __init__(self, config: Config, model: Model, origin: Origin) -> None:
        super().__init__(config, model, origin)
        paces, times = all_paces(config, model.program)
        self._deadline, self._place = config.seconds or math.inf, 0
        self.clock = clock.new_clock(
            self.books, paces, times, config.gradient_seconds, self._deadline
        )
        self._why = clock.PAUSED
        for group, workers in zip(config.workers, config.numbers, strict=True):
            self.join_all(workers, group, previous=0 if origin.request else -1)
        self._follow_script(origin.time)

    def _pass_on(self, orders: int) -> None:
        if orders > len(self.books.requests):  # else they can wait for the clock's next move
            clock.obey(self.books, self.clock)

    def _forget(self, request: Request) -> int:
        return self._place

    def _follow_script(self, now: float) -> None:
        self.tick(now)
        self.clock.state["script"] = self.next_script

    def _stopped(self, why: int) -> None:
        self.n, self.now = int(self.run["n"]), float(self.run["now"])
        self.done = self.done or bool(self.run["done"]) or why == clock.OVER
        self.refuse_endless()
        if why == clock.SCRIPT:
            self._follow_script(self.next_script)
        elif why == clock.OVER:
            if self.deserted or self._deadline == math.inf:
                raise RunError("no worker is left: all have left, or will never finish")
            self.now = self._deadline

    def advance(self, rows: int = ROOM, n: int = -1) -> Arrivals:
        """The next rows: about so many, or up to the counter n. Then come `check` and `done`.

        The arrays are the caller's own. It releases the GIL.
        """
        spent = int(self.run["gradients"])
        self._why = clock.run_until(self.books, self.clock, min(rows, ROOM), n)
        count, self.run["rows"] = self.run["rows"], 0
        found = self.books.rows[:count].view(np.uint8).copy().view(ROW)
        return Arrivals(found, self.books.slots[:count].copy(), spent, int(self.run["slots"]))

    @property
    def paused(self) -> bool:
        """Whether `advance` could go straight on, with no `check` before it."""
        return self._why == clock.PAUSED and not (self.run["done"] or self.run["fault"])

    def check(self) -> None:
        """Deal with whatever stopped `advance`. That may add `rows` of requests that were lost."""
        self._stopped(self._why)

    def load_kernels(self) -> None:
        """Those of `next_arrival`."""
        decision = np.full(1, -1)
        self._decision = decision.data
        self._arrivals = clock.one_by_one(self.books, self.clock, decision)

    def next_arrival(self) -> tuple[Request, float, float, float] | None:
        """With its time, service and transit, for a driver that decides its outcome and then calls
        `arrive`. None is any other event. This also completes the arrival before.
        """
        self._place, fields, now, service, transit = next(self._arrivals)
        if self._place > 0:  # `Request(*fields)` takes twice as long
            return tuple.__new__(Request, fields), now, service, transit
        self.make_room()
        self._stopped(self._place)
        return None

    def arrive(
        self, request: Request, decision: int, now: float, service: float, transit: float
    ) -> None:
        if self.steering and self.steering.wanted:
            super().arrive(request, decision, now, service, transit)
        else:
            self._decision[0], self.now = decision, now

    def pending_slots(self) -> dict[int, int]:
        """By counter, the slots of the pending requests' iterates."""
        places = self.books.requests[1 : self.run["places"] + 1]
        pending = places["number"] >= 0
        return dict(
            zip(places["s"][pending].tolist(), places["slot"][pending].tolist(), strict=True)
        )

    def counters(self) -> set[int]:
        return set(self.pending_slots())


def arrivals(config: Config, model: Model, size: int = ROOM) -> Iterator[Arrivals]:
    """A whole virtual run of a method whose policy is compiled, about `size` rows at a time.

    Rows that are not computed may have no slots.
    """
    simulation = Simulation(config, model, Origin())
    while not simulation.done:
        yield (part := simulation.advance(size))
        simulation.check()
        if other := bytes(simulation.rows) + (simulation.unresolved() if simulation.done else b""):
            simulation.rows.clear()
            rows = np.frombuffer(other, ROW).copy()
            slots = np.zeros((len(rows), 3), np.uint32)
            yield Arrivals(rows, slots, int(simulation.run["gradients"]), part.pool)


def schedule(config: Config, model: Model, pause: Callable[[], None] = lambda: None) -> Trace:
    """The trace of a simulated run, with no arithmetic done. `pause` may raise to stop."""
    if config.delays:
        return synthetic(config)
    trace = Trace.of([])
    for part in arrivals(config, model):
        trace.append(part.rows)
        pause()
    return trace
