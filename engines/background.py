"""Costly readings of a simulated run, evaluated by other threads while it goes on.

This suits compiled problems, which release the GIL. What a kill loses, `resume` recomputes.
"""

import collections
import math
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor

from .evaluating import Point, Reading

# The run waits once more than this is queued. Ctrl-C has to wait for it too.
_MOST_SECONDS, _MOST_BYTES = 0.25, 2**28


class Background:
    failure = None

    def __init__(self, evaluate: Callable[[Point], Reading], threads: int) -> None:
        self._evaluate, self._threads = evaluate, threads
        self._pool = ThreadPoolExecutor(threads)
        self._waiting: dict[int, Future[Reading]] = {}
        self._queue = collections.deque[Future[Reading]]()
        self._seconds = math.inf  # that the latest one took

    def add(self, point: Point) -> None:
        quick = self._threads * max(1, _MOST_SECONDS / self._seconds)
        while len(self._queue) >= min(quick, max(1, _MOST_BYTES / (2 * point.x.nbytes))):
            self._queue.popleft().result()
        future = self._pool.submit(self._timed, point._replace(x=point.x.copy()))
        self._queue.append(future)
        self._waiting[point.n] = future

    def _timed(self, point: Point) -> Reading:
        began = time.perf_counter()
        reading = self._evaluate(point)
        self._seconds = time.perf_counter() - began
        return reading

    def drop(self, n: int) -> None:
        self._waiting.pop(n, None)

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
