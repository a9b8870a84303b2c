"""The virtual clock: simulated workers obey the coordinator's orders, in one compiled loop.

A request travels down its worker's link, waits its turn, is computed, is kept until any lag lets it
go, and travels up. It skips the stages that take no time. Of two that arrive at the same instant,
the earlier request is first, after any that a lag has just let go.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from dasgd.master import events
from dasgd.master.books import ASK, CANCEL, ROOM, Books
from dasgd.optim.kernels import agenda
from dasgd.optim.kernels.jit import Array, allocating, inlined, kernel
from dasgd.optim.kernels.lists import NEXT
from dasgd.optim.kernels.rows import NON_FINITE
from dasgd.worker.pace import duration

DOWN, QUEUED, COMPUTING, KEPT, UP, GONE = range(6)
# Why the clock stopped, if not for an arrival.
PAUSED, SCRIPT, OVER = 0, -1, -2

_FIRST_RELEASE = -(2**62)  # keys from here on come before every request's number

STATE = np.dtype(
    # The place whose entry is over, the count of releases, and the request known to diverge.
    [(name, "i8") for name in ("over", "releases", "diverge")]
    # The budget of seconds, the next scripted event, and the time of one gradient.
    + [(name, "f8") for name in ("deadline", "script", "gradient")]
)
# `service` is a job's start until it has been computed.
JOB = np.dtype([("number", "i8"), ("stage", "i8"), ("service", "f8")])


class Clock(NamedTuple):
    state: Array  # one record
    jobs: Array  # for each place in the coordinator's requests
    agenda: Array  # when each job's stage ends
    busy: Array  # the place that each worker is computing, or 0
    paces: Array
    times: Array  # of the profiles
    key: Array


def new_clock(books: Books, paces: Array, times: Array, gradient: float, deadline: float) -> Clock:
    state, places = np.zeros(1, STATE), len(books.requests)
    state["diverge"], state["gradient"], state["deadline"] = -1, gradient, deadline
    jobs, entries = np.zeros(places, JOB), agenda.new_agenda(places)
    return Clock(state, jobs, entries, np.zeros(len(paces), np.int64), paces, times, books.key)


@inlined
def _expect(clock: Clock, place: int, stage: int, time: float, key: int) -> None:
    state = clock.state[0]
    clock.jobs[place].stage = stage
    agenda.put(clock.agenda, place, time, key)
    if state.over == place:
        state.over = 0


@inlined
def _start(requests: Array, clock: Clock, place: int, now: float) -> None:
    request = requests[place]
    worker = request.worker
    compute = clock.state[0].gradient * clock.paces[worker].steps
    seconds = duration(
        clock.paces, worker, clock.times, clock.key, request.job, request.s, now, compute
    )
    clock.busy[worker], clock.jobs[place].service = place, now
    _expect(clock, place, COMPUTING, now + seconds, request.number)


@kernel
def _serve(requests: Array, queues: Array, clock: Clock, node: int, now: float) -> None:
    """Start the first request that waits in a worker's list, from this node on."""
    while node % 2:
        job = clock.jobs[node // 2]
        if job.number == requests[node // 2].number and job.stage == QUEUED:
            _start(requests, clock, node // 2, now)
            return
        node = queues[node, NEXT]


@inlined
def _mark_over(clock: Clock, place: int) -> None:
    """A place is usually given its next entry at once, so clearing this one is put off."""
    state = clock.state[0]
    if state.over:
        agenda.clear(clock.agenda, state.over)
    state.over = place


@inlined
def obey(books: Books, clock: Clock) -> None:
    run, state = books.run[0], clock.state[0]
    for i in range(run.orders):
        kind, place, number, worker = books.orders[i, :4]
        job = clock.jobs[place]
        if kind == CANCEL:
            job.stage = GONE
            _mark_over(clock, place)
            if clock.busy[worker] == place:
                clock.busy[worker] = 0
                _serve(books.requests, books.queues, clock, books.queues[2 * worker, NEXT], run.now)
        elif books.requests[place].number != number:
            continue  # a later order cancels it
        elif kind == ASK:
            job.number, job.stage = number, QUEUED
            if clock.paces[worker].down:
                _expect(clock, place, DOWN, run.now + clock.paces[worker].down, number)
            elif not clock.busy[worker]:
                _start(books.requests, clock, place, run.now)
        elif job.stage == KEPT:
            state.releases += 1
            _expect(
                clock, place, UP, run.now + clock.paces[worker].up, _FIRST_RELEASE + state.releases
            )
    run.orders = 0


@inlined
def next_arrival(books: Books, clock: Clock) -> int:
    """Move `run.now` on to the next arrival and return its place, or stop for another reason."""
    run, state = books.run[0], clock.state[0]
    obey(books, clock)
    while True:
        _mark_over(clock, 0)
        due, place = agenda.first(clock.agenda)
        timeout = events.next_timeout(books) if run.timeout < math.inf else math.inf
        now = min(due, state.script, timeout)
        if now > state.deadline or now == math.inf:
            return OVER
        if now == state.script:
            return SCRIPT
        if timeout < due:
            events.time_out(books, now)
            return PAUSED
        job, request, state.over = clock.jobs[place], books.requests[place], place
        worker = request.worker
        if job.stage == DOWN:
            job.stage = QUEUED
            if not clock.busy[worker]:
                _serve(books.requests, books.queues, clock, 2 * place + 1, now)
            continue
        if job.stage == COMPUTING:
            job.service, job.stage, clock.busy[worker] = now - job.service, KEPT, 0
            following = books.queues[2 * place + 1, NEXT]
            if following % 2:
                _serve(books.requests, books.queues, clock, following, now)
            if request.lagging:
                continue
            if clock.paces[worker].up:
                _expect(clock, place, UP, now + clock.paces[worker].up, request.number)
                continue
        run.now = now
        return place


@inlined
def _transit(clock: Clock, worker: int) -> float:
    return clock.paces[worker].down + clock.paces[worker].up


@kernel
def run_until(books: Books, clock: Clock, rows: int, n: int) -> int:
    """Let gradients arrive until the books hold so many rows, or the counter is n."""
    run, state = books.run[0], clock.state[0]
    while run.rows < rows and run.n != n and not (run.done or run.fault):
        place: int = next_arrival(books, clock)
        if place < 0:
            return place
        if place:
            request = books.requests[place]
            decision = (
                NON_FINITE if request.number == state.diverge else events.decide(books, place)
            )
            transit = _transit(clock, request.worker)
            events.arrive(books, place, decision, run.now, clock.jobs[place].service, transit)
    return PAUSED


@allocating
def one_by_one(
    books: Books, clock: Clock, decision: Array
) -> Iterator[tuple[int, tuple[int, int, int, int, bool, int], float, float, float]]:
    """Each result of `next_arrival`, with the fields of its `Request`, and its three times.

    The caller leaves each arrival's outcome in `decision`, unless it sees to the arrival itself.
    As a generator, this unpacks its many arrays only once.
    """
    while True:
        run = books.run[0]
        place: int = PAUSED
        if run.rows < ROOM and not (run.done or run.fault):
            place = next_arrival(books, clock)
        request, service = books.requests[max(place, 0)], clock.jobs[max(place, 0)].service
        now, transit, decision[0] = run.now, _transit(clock, request.worker), -1
        yield place, (request.number, request.worker, 0, request.s, False, 0), now, service, transit
        if decision[0] >= 0:
            events.arrive(books, place, decision[0], now, service, transit)
