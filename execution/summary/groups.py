"""A run's groups of workers, and where in the run each one's configured law can be measured."""

import functools
from typing import NamedTuple

import numpy as np

from dasgd.inputs.config import Config
from dasgd.inputs.timing import Group, Slowdown
from dasgd.optim.kernels.jit import Array
from dasgd.optim.kernels.noise import make_key
from dasgd.records.manifest import Manifest
from dasgd.records.trace import Trace
from dasgd.worker.pace import own_seconds

from .growth import FLOOR, Window

# Real time has a floor of its own, in seconds: the scheduler adds to every sleep, and processes
# take a moment to reach their pace.
_OVERSLEEP, _SHORTEST_SLEEP, _WARM_UP = 0.001, 0.01, 0.1
_PACE_SPAN = 4  # a window's first pace is measured until so many times the time at which it opens


class Grouping(NamedTuple):
    """The groups of a run's workers. A trace from a file or a law has one, with no known law."""

    names: list[str]
    groups: list[Group]
    lookup: Array  # by worker number; its last item serves unknown workers
    known: bool

    def of(self, workers: Array) -> Array:
        return self.lookup[np.minimum(workers, len(self.lookup) - 1)]

    def members(self, index: int) -> Array:
        return np.flatnonzero(self.lookup[:-1] == index)


ONE_GROUP = Grouping(["all"], [Group()], np.zeros(1, int), known=False)


def grouping(config: Config, manifest: Manifest) -> Grouping:
    if manifest.source == "import" or config.delays:
        return ONE_GROUP
    names, groups = config.group_names, list(config.workers)
    extra: dict[int, int] = {}
    for entry in manifest.workers:
        index = entry.group
        if index is None:
            own = Group(slowdown=entry.slowdown)
            if own not in groups[len(config.workers) :]:
                groups.append(own)
                names.append(f"own slowdown {len(groups) - len(config.workers)}")
            index = groups.index(own, len(config.workers))
        extra |= dict.fromkeys(entry.workers, index)
    lookup = np.zeros(max([config.worker_count - 1, *extra]) + 2, int)
    lookup[: config.worker_count] = np.repeat(
        range(len(config.workers)), [g.count for g in config.workers]
    )
    lookup[list(extra)] = list(extra.values())
    return Grouping(names, groups, lookup, known=True)


class Windows:
    """The counters s at which a law is above the floor, and still ends within the run.

    They follow from the config and the clock. Choosing points by their measured delay would bias
    the exponent.
    """

    def __init__(self, config: Config, trace: Trace) -> None:
        self._config, self._trace = config, trace
        self._s = np.geomspace(1, max(trace.updates, 1), 4096)

    def of(self, group: Group, members: Array) -> Window | None:
        config, s, workers = self._config, self._s, self._config.worker_count
        law, floor = np.zeros_like(s), float(FLOOR * workers)
        for growth in (group.lag, config.backlog):
            if growth:
                law += growth.scale * s**growth.power
        if group.slowdown and self._times[-1] > 0:
            rate = self._trace.updates / self._times[-1]
            law += self._sleeps(group.slowdown, members) * rate
            if config.engine != "virtual":
                floor += _OVERSLEEP * rate
        inside = s[(law > FLOOR * workers) & (s + law + workers <= self._trace.updates)]
        if not len(inside):
            return None
        additive = not (group.slowdown or config.backlog)
        return Window(inside[0], inside[-1], floor, additive, self._shift(group, inside[0]))

    def _shift(self, group: Group, first: float) -> float:
        """The counter at time 0, had the run always had the pace that it has from `first` on.

        A slowdown by the clock is a power of the time, and so of s less this. It is not 0, because
        real workers start slowly, and because stragglers make many updates before they straggle.
        Below a power of 1 their share of the pace fades too slowly for it to be measured.
        """
        config, slowdown = self._config, group.slowdown
        by_clock = slowdown and slowdown.power >= 1 and slowdown.clock != "counter"
        if not by_clock or group.lag or config.backlog or all(g.exponent for g in config.workers):
            return 0.0
        began, end = float(np.interp(first, self._s, self._times)), self._times[-1]
        if not 0 < 2 * began < end:
            return 0.0
        until = min(_PACE_SPAN * began, end)
        early, whole = (
            (np.interp(time, self._times, self._s) - first) / (time - began)
            for time in (until, end)
        )
        steady = whole / 2 < early < 2 * whole
        return float(first - early * began) if steady else 0.0

    def _sleeps(self, slowdown: Slowdown, members: Array) -> Array:
        """A typical member's sleep at each counter, or 0 where the scheduler outweighs it."""
        key = make_key(self._config.seed, self._config.drawn_as("timings"))
        some = members[:: max(1, len(members) // 32)].tolist() or [0]
        seconds = np.median([own_seconds(slowdown, key, range(w, w + 1)) for w in some])
        clock = self._s if slowdown.clock == "counter" else self._times
        sleeps = seconds * clock**slowdown.power
        if slowdown.power and self._config.engine != "virtual":
            sleeps[(sleeps < _SHORTEST_SLEEP) | (self._times < _WARM_UP)] = 0
        return sleeps

    @functools.cached_property
    def _times(self) -> Array:
        """The seconds at each counter, from a thinned trace."""
        n, time = [np.zeros(1)], [np.zeros(1)]
        for rows in self._trace.chunks():
            some = rows[:: 1 if rows["n"][0] == 0 else 64]
            n.append(some["n"] + 1.0)
            time.append(np.array(some["time"]))
        return np.interp(self._s, np.concatenate(n), np.concatenate(time))
