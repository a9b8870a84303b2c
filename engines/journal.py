"""What every engine records as it goes: the trace, readings, checkpoints and progress."""

import contextlib
import dataclasses
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any, Protocol

import numpy as np

from dasgd.inputs.config import Config
from dasgd.master.coordinator import Coordinator, Origin
from dasgd.master.learner import Learner
from dasgd.master.reenactor import InTurn, Reenactor
from dasgd.optim.kernels.jit import Array
from dasgd.optim.kernels.rows import ROW
from dasgd.optim.model import Model, State
from dasgd.records.checkpoint import save_checkpoint
from dasgd.records.writer import Writer

from .observer import Observer, Progress
from .readings import Readings
from .snapshots import Snapshots

_FLUSH = 0.25  # seconds
_CHECKPOINT = 10.0  # seconds, or longer where that would take over 1% of the time


class Log(Protocol):
    """The rows of whatever orders the arrivals."""

    @property
    def rows(self) -> bytearray: ...

    @property
    def now(self) -> float: ...

    def unresolved(self) -> bytes: ...


@dataclasses.dataclass
class Journal:
    """One run, as an engine receives it. The engine moves `state` on."""

    config: Config
    model: Model
    state: State
    origin: Origin
    writer: Writer
    readings: Readings
    observer: Observer
    stop: threading.Event  # set by Ctrl-C
    pause: Callable[[], None] = lambda: None  # called at each tick; it may raise to end the run
    facts: dict[str, Any] = dataclasses.field(default_factory=dict)  # for the summary
    diverged: bool = False
    interrupted: bool = False
    _log: Log | None = None
    _stale: Callable[[], dict[int, Array]] | None = None
    _next_flush: float = 0.0
    _next_checkpoint: float = 0.0
    _saved_readings: int = 0
    _unshown: list[Array] = dataclasses.field(default_factory=list)  # rows
    _saved_admissions: int = 0

    def begin(self, log: Log, stale: Callable[[], dict[int, Array]] | None = None) -> None:
        """`stale()` gives the iterates of pending requests. Without it there are no checkpoints."""
        self._log, self._stale = log, stale
        if self.observer.listening:
            self.model.glance(self.state.x)  # load its kernels before the clock starts
        if isinstance(self.readings.deferred, Snapshots):
            self.readings.deferred.await_start(self.stop)
        self._next_flush = time.monotonic()
        self._next_checkpoint = self._next_flush + self._checkpoint_interval()

    @contextlib.contextmanager
    def coordinated(self, coordinator: Coordinator | None = None) -> Iterator[Learner]:
        """Begin with a coordinator, by default the config's, and keep its facts at the end."""
        config, model = self.config, self.model
        coordinator = coordinator or Coordinator(config, model, self.origin)
        learner = (InTurn if isinstance(coordinator, Reenactor) else Learner)(
            model, self.state, coordinator, config.updates, self.marks(), self.readings.take
        )
        self.begin(coordinator, learner.needed)
        try:
            yield learner
        finally:
            self.keep_facts(coordinator)

    def keep_facts(self, coordinator: Coordinator) -> None:
        self.diverged = coordinator.diverged
        self.facts["early_releases"] = coordinator.early_releases
        self.writer.manifest.steered |= coordinator.steered
        if coordinator.steering and coordinator.steering.missed:
            self.note(
                f"{coordinator.steering.missed:,} of the method's calls named a worker that had "
                "left, and did nothing. Such an assigned request went to the arriving worker."
            )

    @property
    def began(self) -> bool:
        """Whether the run has ever made a request, also before it was resumed."""
        return bool(self.writer.trace.rows) or self.has_news

    @property
    def has_news(self) -> bool:
        """Whether there is anything to record that the folder did not hold at first."""
        log = self._log
        return not self.writer.untouched or bool(log and (log.rows or log.unresolved()))

    def note(self, text: str) -> None:
        self.facts.setdefault("notes", []).append(text)

    def marks(self) -> Iterator[int]:
        return self.readings.marks(self.state.n)

    def tick(self) -> bool:
        """Save and show what is due. False means that the run must stop."""
        self.pause()
        if not self.writer.saves:
            self._flush()
        elif self._log and self.has_news:
            self._save_what_is_due(self._log)
        self.interrupted = self.stop.is_set()
        return not (self.interrupted or self.readings.enough)

    def end(self) -> None:
        """Write the rest of the trace, and the state from which the run can be resumed."""
        self._flush()
        if self._log is None:
            return
        if self.writer.saves and not self.diverged and self.writer.trace.updates == self.state.n:
            save_checkpoint(self.writer, self.model, self.state, {})
        self.writer.trace.append(np.frombuffer(self._log.unresolved(), ROW))

    def save_readings(self) -> None:
        if self._saved_readings != self.readings.changes:
            self.writer.save_readings(self.readings.array(), self.readings.scores())
            self._saved_readings = self.readings.changes

    def show(self, total: int | None, now: float | None = None, rows: Array | None = None) -> None:
        if self.observer.listening:
            value, distance = self.model.glance(self.state.x)
            n, latest = self.state.n, self.readings.latest
            self.observer.show(Progress(n, total, "updates", now, value, distance, rows, latest))

    def _checkpoint_interval(self) -> float:
        return max(_CHECKPOINT, self.config.worker_count * self.state.x.nbytes / 5e6)

    def record(self, rows: Array) -> None:
        """Write rows, which must not change afterwards. Another thread may, between two ticks."""
        self.writer.take_up()
        self.writer.trace.append(rows)
        if self.observer.listening and self.writer.saves:
            self._unshown.append(rows)

    def _flush(self) -> None:
        self.record(np.frombuffer(bytes(self._log.rows) if self._log else b"", ROW))
        if self._log:
            self._log.rows.clear()

    def _save_what_is_due(self, log: Log) -> None:
        began = time.monotonic()
        if began >= self._next_flush:
            self.writer.take_up()
            self.writer.save_pending(log.unresolved())
            # Listing a million pending requests must not take over the run.
            self._next_flush = began + max(_FLUSH, 20 * (time.monotonic() - began))
            self._save(log)
        elif len(log.rows) + sum(rows.nbytes for rows in self._unshown) > 2**22:
            self._save(log)
        if began >= self._next_checkpoint and self._stale:
            self._save(log)
            save_checkpoint(self.writer, self.model, self.state, self._stale())
            spent = time.monotonic() - began
            self._next_checkpoint = began + max(self._checkpoint_interval(), 100 * spent)

    def _save(self, log: Log) -> None:
        if self._saved_admissions != len(self.writer.manifest.workers):
            self._saved_admissions = len(self.writer.manifest.workers)
            self.writer.save_manifest()
        self._flush()
        self.readings.collect()
        self.save_readings()
        self.writer.sync()
        for rows in self._unshown:
            self.show(self.config.updates, log.now, rows)
        self._unshown.clear()
