"""Live progress on standard error: a display on a terminal, and plain lines anywhere else."""

import contextlib
import math
import sys
import time
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numba.core import event

from dasgd.engines.observer import Observer, Progress
from dasgd.inputs.config import Config
from dasgd.optim.kernels.jit import Array, kernel
from dasgd.optim.kernels.rows import BUFFERED, ROW
from dasgd.records.run import HELD_OUT
from dasgd.text import clean, number

_LINE_EVERY = 2.0  # seconds; the gap then grows, so that a long run leaves a short log
_REDRAW_EVERY = 0.2
_MOST_GROUPS = 8


def losses(reading: Mapping[str, float]) -> list[str]:
    """A costly problem's latest reading, in a few words."""
    parts = []
    if not math.isnan(reading["value"]):
        parts.append(f"loss {number(reading['value'])}")
    for name, score in reading.items():
        if name.startswith(HELD_OUT):
            parts.append(f"held-out {clean(name.removeprefix(HELD_OUT))} {number(score)}")
    return parts


@kernel
def _note_delays(rows: Array, edges: Array, delays: Array) -> None:
    """Keep each group's latest and largest delay. Group k's workers begin at `edges[k]`."""
    for row in rows:
        for k in range(len(delays)):
            if row["outcome"] <= BUFFERED and edges[k] <= row["worker"] < edges[k + 1]:
                delays[k, 0] = row["n"] - row["s"]
                delays[k, 1] = max(delays[k, 0], delays[k, 1])


class Display(Observer):
    def __init__(self) -> None:
        self._live: Any = None
        self._names: list[str] = []
        self._edges, self._delays = np.zeros(1, np.int64), np.zeros((0, 2), np.int64)
        self._first: tuple[Progress, float] | None = None
        self._next = 0.0

    def begin(self, config: Config) -> None:
        self._names, self._first = list(config.group_names[:_MOST_GROUPS]), None
        self._edges = np.array([0, *(numbers.stop for numbers in config.numbers)], np.int64)
        self._delays = np.full((len(self._names), 2), -1)
        _note_delays(np.empty(0, ROW), self._edges, self._delays)  # load it before the clock starts

    def say(self, text: str) -> None:
        print(clean(text), file=sys.stderr, flush=True)

    def show(self, progress: Progress) -> None:
        now = time.monotonic()
        if self._first is None or self._first[0].unit != progress.unit:
            self._first, self._next = (progress, now), now + _REDRAW_EVERY
        self._note_delays(progress)
        if now < self._next:
            return
        (first, began), unit = self._first, progress.unit
        done = f"{progress.done:,}" + (f" of {progress.total:,}" if progress.total else "")
        rate = (progress.done - first.done) / (now - began)
        parts = [f"{done} {unit}", f"{rate:,.0f}/s" if rate >= 10 else f"{rate:.2g}/s"]
        for name in ("seconds", "value", "distance"):
            if (amount := getattr(progress, name)) is not None:
                parts.append(f"{name} {number(amount)}")
        if progress.value is None and progress.reading:
            parts += losses(progress.reading)
        delays = [
            f"group {clean(name)}: delay {latest:,}, largest {largest:,}"
            for name, (latest, largest) in zip(self._names, self._delays, strict=True)
            if progress.rows is not None and latest >= 0
        ]
        if sys.stderr.isatty():
            self._draw(progress, ["  ".join(parts), *delays])
            self._next = now + _REDRAW_EVERY
        else:
            self.say("; ".join([", ".join(parts), *delays]))
            self._next = now + max(_LINE_EVERY, min(60.0, (now - began) / 10))

    def _note_delays(self, progress: Progress) -> None:
        if progress.rows is not None and len(self._delays):
            _note_delays(np.require(progress.rows, None, ["C", "W"]), self._edges, self._delays)

    def _draw(self, progress: Progress, lines: list[str]) -> None:
        from rich.console import Console, Group
        from rich.live import Live
        from rich.progress_bar import ProgressBar
        from rich.text import Text

        if self._live is None:
            console = Console(stderr=True)
            self._live = Live(
                console=console, auto_refresh=False, transient=True, redirect_stdout=False
            )
            self._live.start()
        bar = ProgressBar(progress.total, progress.done, width=60)
        self._live.update(Group(bar, Text(), *map(Text, lines)), refresh=True)

    def close(self) -> None:
        if self._live is not None:
            self._live.stop()


class _Compiling(event.Listener):
    def __init__(self, display: Display) -> None:
        self._display: Display | None = display

    def on_start(self, _: event.Event) -> None:
        if self._display:
            self._display.say("Compiling kernels that this job needs. They are kept for next time.")
        self._display = None

    def on_end(self, _: event.Event) -> None:
        pass


@contextlib.contextmanager
def display() -> Iterator[Display]:
    with (
        contextlib.closing(Display()) as shown,
        event.install_listener("numba:compile", _Compiling(shown)),
    ):
        yield shown
