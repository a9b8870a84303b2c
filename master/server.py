"""The master's socket loop: it gives the session its messages and the time."""

import math
import os
import time
from collections.abc import Callable
from typing import Any

import zmq

from dasgd.protocol.messages import Malformed
from dasgd.protocol.wire import Wire

from .session import BEAT, MasterSession

TICK = 0.05  # seconds between looks at everything but the socket
_SPINS = 30
_EVENTS, _READABLE = int(zmq.EVENTS), int(zmq.POLLIN)


def _spin(socket: Any) -> None:
    """Wait some microseconds for a message without sleeping, since waking an idle core is slow."""
    for _ in range(_SPINS):
        if socket.get(_EVENTS) & _READABLE:
            return
        os.sched_yield()


class Server:
    def __init__(self, wire: Wire, session: MasterSession, few: int) -> None:
        """While it has at most `few` worker processes, it spins before it sleeps."""
        self._wire, self._session, self._few = wire, session, few
        self._next_beat = 0.0

    def gather(self, enough: Callable[[], bool]) -> None:
        """Admit workers, with the run's clock stopped, until `enough()`."""
        while not enough():
            self._listen(0.0)
            self._beat()

    def serve(self, seconds: float, tick: Callable[[], bool]) -> None:
        """Run until the coordinator is done, `seconds` have passed, or `tick()` is false."""
        session, coordinator = self._session, self._session.coordinator
        session.begin(time.perf_counter())
        while not coordinator.done:
            self._beat()
            if not tick():
                return
            clock, end = time.perf_counter(), session.origin + seconds
            if not self._listen(clock + TICK, session.tick(clock), end):
                coordinator.now = seconds
                return

    def dismiss(self, give_up: Callable[[], bool]) -> bool:
        """Tell the workers to stop, until all have gone or `give_up()`. True if all have."""
        self._session.dismiss()
        next_time = time.perf_counter() + BEAT / 4
        while self._session.roster.peers and not give_up():
            self._listen(0.0)
            if time.perf_counter() > next_time:
                self._session.dismiss()
                next_time = time.perf_counter() + BEAT / 4
        return not self._session.roster.peers

    def _beat(self) -> None:
        clock = time.perf_counter()
        if clock >= self._next_beat:
            self._next_beat = clock + BEAT
            self._session.beat(clock)

    def _listen(self, until: float, event: float = math.inf, end: float = math.inf) -> bool:
        """Take a message, and more until the clock reads `until`. False once it reads `end`.

        `event` is when the coordinator next acts by itself, as it does at a timeout.
        """
        session, socket, read = self._session, self._wire.socket, self._wire.receive
        coordinator, peers, receive = session.coordinator, session.roster.peers, session.receive
        soon, until = min(event, end) < until + TICK, min(until, event, end)
        socket.rcvtimeo, spins = int(1000 * TICK), len(peers) <= self._few
        while True:
            if soon:
                socket.rcvtimeo = max(0, math.ceil(1000 * (until - time.perf_counter())))
            try:
                if spins:
                    _spin(socket)
                sender = socket.recv()
                # Asking whether more frames follow is slow, so a known sender is spared it.
                if sender not in peers and not socket.rcvmore:
                    raise Malformed("a frame follows a whole message")
                message, arrays = read()
            except zmq.Again:
                return time.perf_counter() < end
            except Malformed:
                session.dropped["malformed"] += 1
                return time.perf_counter() < end
            clock = time.perf_counter()
            if clock >= until:
                break
            receive(sender, message, arrays, clock)
            if coordinator.done:
                return True
        if clock >= end:
            return False
        if clock > event:
            session.tick(clock)
        receive(sender, message, arrays, clock)
        return True
