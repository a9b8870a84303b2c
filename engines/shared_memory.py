"""The shared engine's memory, and what each of its worker processes does there.

The state has two banks. An update copies the current one to the other, changes that, and commits
with one store of the counter, whose parity names the current bank. The lock is `flock`, which the
kernel frees when its holder dies. So a kill at any instruction leaves a whole state and no lock.
"""

import dataclasses
import fcntl
import math
import mmap
import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import threadpoolctl
from numba import types

from dasgd.errors import InputError
from dasgd.inputs.assembly import assemble
from dasgd.inputs.config import Config
from dasgd.inputs.fingerprint import Fingerprint, check, fingerprint
from dasgd.master.coordinator import Origin
from dasgd.optim.kernels import loops
from dasgd.optim.kernels.jit import Array, Kernel, bind, kernel, unbound
from dasgd.optim.kernels.rows import APPLIED, ROW
from dasgd.optim.kernels.vectors import copy, vector
from dasgd.optim.model import State
from dasgd.optim.program import Buffers
from dasgd.worker import pace as pacing
from dasgd.worker.lag import due_at, may_arrive

RING = 2**18  # updates that the workers may be ahead of the trace on disk
COUNTER, LIMIT, HALT, MOST_GRADIENTS = range(4)  # the places in `control`
WORKING, DEAD = -1.0, math.inf  # in `due`, beside the counters that lagging workers wait for
# A worker's present request, and its constants.
_JOB = np.dtype(
    [(name, "i8") for name in ["request", "s", "reset", "worker", "steps", "first_request", "lock"]]
)  # noqa: SIM905

_flock: Any = types.ExternalFunction("flock", types.intc(types.intc, types.intc))
_clock_gettime: Any = types.ExternalFunction("clock_gettime", types.intc(types.intc, types.uintp))
_MONOTONIC, _EXCLUSIVE, _UNLOCK = time.CLOCK_MONOTONIC, fcntl.LOCK_EX, fcntl.LOCK_UN

draw: Kernel = unbound
update: Kernel = unbound
commit: Kernel = unbound


class Board(NamedTuple):
    control: Array
    zero: Array  # the start of the run on the monotonic clock
    ready: Array
    due: Array
    early: Array  # how often each worker gave up its lag
    x: Array
    vectors: Array
    total: Array
    numbers: Array
    spent: Array  # gradients
    ring: Array  # the trace row of update n is at n % RING, as are the next two
    steps: Array
    snapshot: Array  # where the state after that update is to be kept, or -1
    marked_x: Array
    marked_total: Array


def open_board(fd: int, like: State, workers: int, marks: int) -> Board:
    dtype, (rows, width) = like.x.dtype, like.vectors.shape
    longer = -(-like.total.size // 8) * 8
    layout: list[tuple[Any, tuple[int, ...]]] = [
        *((kind, (4,)) for kind in (np.int64, np.float64)),
        *((kind, (workers,)) for kind in (np.bool_, np.float64, np.int64)),
        *((dtype, (2, width)), (dtype, (2, rows, width)), (np.float64, (2, longer))),
        *((np.float64, (2, like.numbers.size)), (np.int64, (2,))),
        *((kind, (RING,)) for kind in (ROW, np.float64, np.int32)),
        *((dtype, (marks, width)), (np.float64, (marks, longer))),
    ]
    sizes = [-(-np.dtype(kind).itemsize * math.prod(shape) // 128) * 128 for kind, shape in layout]
    offsets = np.cumsum([0, *sizes]).tolist()
    if os.fstat(fd).st_size < offsets[-1]:
        disk = os.fstatvfs(fd)
        if disk.f_bavail * disk.f_frsize < offsets[-1]:  # running out later would be a SIGBUS
            raise InputError(f"the shared engine needs {offsets[-1] / 1e6:,.0f} MB in /dev/shm")
        os.ftruncate(fd, offsets[-1])
    memory = mmap.mmap(fd, offsets[-1])
    places = zip(layout, offsets, strict=False)
    return Board(*(np.ndarray(shape, kind, memory, offset) for (kind, shape), offset in places))


def clock() -> float:
    return time.clock_gettime(_MONOTONIC)


@kernel
def _elapsed(zero: Array, timespec: Array) -> float:
    _clock_gettime(_MONOTONIC, timespec.ctypes.data)
    return timespec[0] + 1e-9 * timespec[1] - zero[0]


@kernel
def _lock(fd: int, operation: int) -> None:
    while _flock(fd, operation):  # a signal interrupted it
        pass


class Private(NamedTuple):
    """What one worker keeps to itself."""

    job: Array  # one record
    x: Array  # the iterate that it read
    g: Array
    timespec: Array
    buffers: Buffers
    vectors: Array  # with `numbers`, its program's state
    numbers: Array


def _commit_loop(
    fixed: loops.Fixed, board: Board, own: Private, service: float, deadline: float
) -> bool:
    """Apply the gradient and read the new iterate, atomically. False means: not now."""
    job, control, dim = own.job[0], board.control, own.g.size
    _lock(job["lock"], _EXCLUSIVE)
    n, now = control[COUNTER], _elapsed(board.zero, own.timespec)
    old, new, place = n % 2, 1 - n % 2, n % RING
    spent = board.spent[old]
    allowed = n < control[LIMIT] and spent < control[MOST_GRADIENTS] and now < deadline
    allowed = allowed and not control[HALT]
    if allowed:
        vectors, total, fresh = board.vectors[new], board.total[new, : dim + 2], board.x[new, :dim]
        for index in range(vectors.shape[0]):
            copy(board.vectors[old, index], vectors[index])
        copy(board.total[old, : dim + 2], total)
        copy(board.numbers[old], board.numbers[new])
        outcome = update(
            fixed.bounds, fixed.options, vectors, board.numbers[new], total, board.x[old, :dim],
            fresh, own.x, own.g, APPLIED, board.steps[place],
            job["request"], n, n - job["s"], job["worker"], now, service, spent,
        )  # fmt: skip
        row = board.ring[place]
        row["request"], row["n"], row["s"] = job["request"], n, job["s"]
        row["time"], row["service"] = now, service
        row["gradients"], row["reset"] = job["steps"], job["reset"]
        row["worker"], row["outcome"] = job["worker"], outcome
        if outcome == APPLIED:
            if board.snapshot[place] >= 0:
                copy(fresh, board.marked_x[board.snapshot[place]])
                copy(total, board.marked_total[board.snapshot[place]])
            copy(fresh, own.x)
            job["request"], job["s"], job["reset"] = job["first_request"] + n, n + 1, 0
            board.spent[new] = spent + job["steps"]
            control[COUNTER] = n + 1
        else:
            control[HALT] = 1
    _lock(job["lock"], _UNLOCK)
    return allowed


def _jobs_loop(
    fixed: loops.Fixed, board: Board, own: Private, commits: int, deadline: float
) -> float:
    """Compute and apply up to `commits` gradients, then compute one more and return its seconds."""
    while True:
        began, job = _elapsed(board.zero, own.timespec), own.job[0]
        request, worker = int(job["request"]), int(job["worker"])
        draw(fixed.inputs, own.buffers, own.vectors, own.numbers, own.x, own.g, request, worker)
        service = _elapsed(board.zero, own.timespec) - began
        if commits == 0 or not commit(fixed, board, own, service, deadline):
            return service
        commits -= 1


@dataclasses.dataclass
class SharingWorkers:
    """Called once in the launcher. The result runs the worker of a given number."""

    config: Config
    inputs: Fingerprint
    timings: list[tuple[pacing.WorkerTiming, int]]
    origin: Origin
    fd: int
    marks: int
    lock: Path

    def __call__(self) -> Callable[[int], None]:
        config = self.config
        threadpoolctl.threadpool_limits(config.problem.threads)
        model = self._model = assemble(config)
        check(self.inputs, fingerprint(config, model.objective), config, "the master's")
        board = self._board = open_board(self.fd, model.initial(), model.workers, self.marks)
        self._commit = bind(_commit_loop, update=model.update)
        self._jobs = bind(_jobs_loop, draw=model.program.draw, commit=self._commit)
        # Load the kernels before the clock starts. The limit is still 0, so nothing is committed.
        own = self._private(0)
        self._commit(model.fixed, board, own, 0.0, 0.0)
        model.program.warm()
        model.warm_update()
        pacing.load_kernels()
        if model.compiled:
            self._jobs(model.fixed, board, own, 0, 0.0)
        return self._work

    def _private(self, worker: int) -> Private:
        model, origin = self._model, self.origin
        first_request = origin.request + model.workers - origin.n
        lock = os.open(self.lock, os.O_RDONLY)  # `flock` belongs to an opening, not to a process
        steps = model.program.steps_of(worker)
        job = [(origin.request + worker, origin.n, 1, worker, steps, first_request, lock)]
        x, g = vector(model.dim, model.dtype), vector(model.dim, model.dtype)
        x[:] = self._board.x[origin.n % 2, : model.dim]
        buffers, (vectors, numbers) = model.program.buffers(model.key), model.program.state(1)
        timespec = np.zeros(2, np.int64)
        return Private(np.array(job, _JOB), x, g, timespec, buffers, vectors[0], numbers[0])

    def _work(self, worker: int) -> None:
        board, own, fixed = self._board, self._private(worker), self._model.fixed
        timing, index = self.timings[worker]
        pace, lag = pacing.Pace.of(self.config.seed, timing), self.config.workers[index].lag
        deadline, job = self.config.seconds or math.inf, self.origin.jobs.get(worker, 0)
        board.due[worker], board.ready[worker] = WORKING, True
        while not board.control[LIMIT]:
            time.sleep(0.0005)
        while True:
            began, s = clock(), int(own.job["s"][0])
            service = self._jobs(fixed, board, own, 0 if pace or lag else 2**62, deadline)
            if pace:
                seconds = pace.duration(job, s, began - board.zero[0], service)
                time.sleep(min(max(0.0, began + seconds - clock()), 1e9))
                service, job = clock() - began, job + 1
            if lag:
                self._wait_for(due_at(s, lag.scale, lag.power), worker)
            while not self._commit(fixed, board, own, service, deadline):
                time.sleep(0.001)
            board.due[worker] = WORKING

    def _wait_for(self, due: float, worker: int) -> None:
        board = self._board
        board.due[worker] = due
        while not may_arrive(due, board.control[COUNTER], stalled=board.due.argmin() == worker):
            time.sleep(0.00005)
        board.early[worker] += board.control[COUNTER] < due
