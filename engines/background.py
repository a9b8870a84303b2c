"""Costly readings of a simulated run, evaluated by other threads while it goes on.

This suits compiled problems, which release the GIL. What a kill loses, `resume` recomputes.
"""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor

from .evaluating import Point, Reading

_MOST_POINTS, _MOST_BYTES = 32, 2**28  # that may wait before the run does


class Background:
    failure = None

    def __init__(self, evaluate: Callable[[Point], Reading], threads: int, nbytes: int) -> None:
        """`nbytes` is the size of a point."""
        self._evaluate, self._pool = evaluate, ThreadPoolExecutor(threads)
        self._room = threading.Semaphore(max(1, min(_MOST_POINTS, _MOST_BYTES // nbytes)))
        self._waiting: dict[int, Future[Reading]] = {}

    def add(self, point: Point) -> None:
        self._room.acquire()
        future = self._pool.submit(self._evaluate, point._replace(x=point.x.copy()))
        future.add_done_callback(lambda _: self._room.release())
        self._waiting[point.n] = future

    def drop(self, n: int) -> None:
        if future := self._waiting.pop(n, None):
            future.cancel()

    def evaluated(self) -> Iterator[Reading]:
        """Those that are ready, in order. Never waits."""
        for n, future in list(self._waiting.items()):
            if not future.done():
                return
            yield self._waiting.pop(n).result()

    def remaining(self) -> Iterator[Reading]:
        for n in list(self._waiting):
            yield self._waiting.pop(n).result()

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)
