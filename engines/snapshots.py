"""Costly readings of a real run wait on disk, and a spare process evaluates them.

That process has the lowest priority, so it uses only what the workers leave. What it has not
reached by the end of the run is evaluated then, and what a kill leaves is evaluated by `resume`.
"""

import concurrent.futures
import contextlib
import os
import shutil
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from dasgd.inputs.config import Config
from dasgd.optim.kernels.jit import Array
from dasgd.records.run import SNAPSHOTS
from dasgd.records.writer import replacing

from . import spare
from .evaluating import Point, Reading


def snapshot_path(folder: Path, n: int) -> Path:
    return folder / SNAPSHOTS / f"{n}.npy"


class Snapshots:
    def __init__(self, folder: Path, evaluate: Callable[[Point], Reading]) -> None:
        """`evaluate` is for the snapshots that are left at the end."""
        self.failure: str | None = None  # why the spare process gave up
        self._folder, self._evaluate = folder, evaluate
        self._pool: Any = None
        self._waiting: dict[int, concurrent.futures.Future[Reading] | None] = {}
        self._starting: concurrent.futures.Future[Any] | None = None

    def start(self, config: Config, start: Array, urgent: bool) -> None:
        """Start the spare process. If `urgent`, it builds the problem before it steps back."""
        import cloudpickle
        import loky

        try:
            arguments = os.getpid(), urgent, cloudpickle.dumps((config, start))
        except Exception as error:  # pickling runs a user's code
            self.failure = str(error)
            return
        # An initializer, because loky replaces a process whose memory has grown much.
        self._pool = loky.ProcessPoolExecutor(1, initializer=spare.start, initargs=arguments)
        started = self._pool.submit(os.getpid)
        self._starting = started if urgent else None

    def await_start(self, stop: threading.Event) -> None:
        """So that an urgent start does not compete with the first updates."""
        while self._starting and not self._starting.done() and not stop.wait(0.01):
            pass

    def add(self, point: Point) -> None:
        path = snapshot_path(self._folder, point.n)
        path.parent.mkdir(exist_ok=True)
        vectors = point.x[None] if point.average is None else np.stack([point.x, point.average])
        with replacing(path, durable=False) as file:
            np.save(file, vectors)
        self._waiting[point.n] = None

    def drop(self, n: int) -> None:
        """Its task is left to fail at once: loky cannot shut down with a cancelled one."""
        self._waiting.pop(n, None)
        snapshot_path(self._folder, n).unlink(missing_ok=True)

    def evaluated(self) -> Iterator[Reading]:
        """Hand new snapshots to the spare process, and yield what it has finished. Never waits."""
        if self._pool is None:
            return
        for n, future in list(self._waiting.items()):
            try:
                if future is None:
                    self._waiting[n] = self._pool.submit(
                        spare.evaluate_file, snapshot_path(self._folder, n)
                    )
                if future is None or not future.done():
                    continue
                reading = future.result()
            except Exception as error:  # the end of the run evaluates it again, and reports a fault
                self.failure = str(error) or type(error).__name__
                return
            yield reading
            self.drop(n)

    def remaining(self) -> Iterator[Reading]:
        """End the spare process, and evaluate the snapshots that it has not."""
        self.close()
        for n in list(self._waiting):
            yield self._evaluate(Point.read(snapshot_path(self._folder, n)))
            self.drop(n)
        shutil.rmtree(self._folder / SNAPSHOTS, ignore_errors=True)

    def close(self) -> None:
        pool, self._pool = self._pool, None
        if pool is not None:
            with contextlib.suppress(concurrent.futures.BrokenExecutor):
                pool.shutdown(kill_workers=True)
