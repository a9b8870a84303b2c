"""The exponent q in delay = O(s^q), from a trace that is fed a chunk at a time.

Against n it could never exceed 1, so it is fitted against s. Workers with a known law are fitted
by their typical delay, and a trace with no known law by its upper envelope.
"""

from typing import Any, NamedTuple

import numpy as np

from dasgd.optim.kernels.jit import Array
from dasgd.optim.kernels.rows import PENDING
from dasgd.records.trace import ARRIVED

from .powerlaw import LEAST_POINTS, Points, fit_power_law

FLOOR = 4  # a fit starts where delays pass this many times K
_DECADES = 12  # no trace has 10¹² rows
# A stall of the machine should spoil one point, and no more. Where the scatter is as large as the
# delays themselves, wider points average it out.
_FINE, _COARSE = 512, 32  # points in a decade
_BINS_PER_DECADE, _PER_BIN = 8, 5
_PROBES = _DECADES * _BINS_PER_DECADE * _PER_BIN
_RANGE = 50  # an envelope is fitted over this last factor of s
_SETTLED = 10  # a run must last this many times its delays to show that they are bounded
_WIDEST = 0.2  # an envelope's exponent that is less sure than ± this cannot tell regimes apart


class Window(NamedTuple):
    """Where a configured law can be measured, and how it shows."""

    first: float  # the range of s
    last: float
    highest_floor: float
    additive: bool  # whether chance adds some updates to a delay, and does not multiply it
    shift: float = 0.0  # the law is a power of s less this


class Typical:
    """The geometric mean of the delays at each of some log-spaced counters s."""

    def __init__(self, window: Window) -> None:
        self._window = window
        self._per_decade = _FINE if window.additive else _COARSE
        size = int(np.log10(max(1, window.last - window.shift)) * self._per_decade) + 2
        self._count, self._log_s, self._log_delay = np.zeros((3, size))
        self._first, self._last = np.inf, 0

    def add(self, s: Array, delay: Array, outcome: Array) -> None:
        """Discarded gradients count, and pending ones at their age: both are the late ones."""
        inside = (s >= self._window.first) & (s <= self._window.last)
        inside &= ARRIVED[outcome] | (outcome == PENDING)
        if not inside.any():
            return
        s, delay = s[inside], np.maximum(delay[inside], 1)
        self._first, self._last = min(self._first, s.min()), max(self._last, s.max())
        s = np.maximum(s - self._window.shift, 1)
        point, size = (np.log10(s) * self._per_decade).astype(np.int64), len(self._count)
        self._count += np.bincount(point, minlength=size)
        self._log_s += np.bincount(point, np.log(s), size)
        self._log_delay += np.bincount(point, np.log(delay), size)

    def fit(self, method: str) -> dict[str, Any] | None:
        seen = self._count > 0
        count = self._count[seen]
        s, delay = np.exp(self._log_s[seen] / count), np.exp(self._log_delay[seen] / count)
        window = self._window
        law = fit_power_law(Points(s, delay, count), window.highest_floor, window.additive)
        if law is None:
            return None
        found = law.describe(method, int(count.sum()), int(self._first), int(self._last))
        return found | {"shift": window.shift}


class Envelope:
    """The longest delay in flight at each of some log-spaced counters, fed a chunk at a time.

    The largest delay of a whole bin would rise with the bin's width alone, as more draws reach
    further into a tail. Every bin has the same number of probes, so steady delays fit 0.
    """

    def __init__(self) -> None:
        # By the first probe that a request spans, and the first that it does not.
        self._delay, self._s = np.zeros((2, _PROBES, _PROBES), np.int64)
        self._at_start = 0

    def add(self, s: Array, delay: Array) -> None:
        self._at_start += int(np.count_nonzero(s == 0))
        first, stop = _probe_from(np.maximum(s, 1)), _probe_from(s + delay + 1)
        spans = stop > first
        s, delay, cells = s[spans], delay[spans], (first * _PROBES + stop)[spans]
        np.maximum.at(self._delay.ravel(), cells, delay + 1)  # 0 marks an empty cell
        top = delay + 1 == self._delay.ravel()[cells]
        self._s.ravel()[cells[top]] = s[top]

    def _bins(self) -> Array:
        """The s and the delay of each bin's middling probe."""
        first, stop = np.nonzero(self._delay)
        delay, s = self._delay[first, stop] - 1, self._s[first, stop]
        probes = np.arange(stop.max(initial=0) // _PER_BIN * _PER_BIN)[:, None]
        if not len(probes):
            return np.empty((2, 0))
        longest = np.where((first <= probes) & (probes < stop), delay, -1).argmax(axis=1)
        longest = longest.reshape(-1, _PER_BIN)
        bins = np.arange(len(longest))
        middle = longest[bins, np.argsort(delay[longest], kind="stable")[:, _PER_BIN // 2]]
        found = np.array([s[middle], delay[middle]], float)
        return np.unique(found[:, found[0] > 0], axis=1)  # a straggler may span several bins

    def fit(self, updates: int, workers: int) -> dict[str, Any] | None:
        """The law over the last part of the run that is not cut short, or None if it is unsure.

        A bin is cut short if a request from its s, as late as the envelope says, would have
        arrived after the run: a log does not show the stragglers that were still away.
        """
        s, delay = self._bins()
        bins = Points(s, delay, np.ones(len(s)))
        floor, record = FLOOR * (workers or min(self._at_start, 64)), np.maximum.accumulate(delay)
        whole = s + record <= updates
        for _ in range(4):
            recent = whole & (s >= s[whole].max(initial=0) / _RANGE)
            if np.count_nonzero(delay[recent] > 2 * floor) < LEAST_POINTS:
                return _near_floor(bins.where(recent), 2 * floor)
            kept = recent & (delay > floor)
            whole &= (delay == record) | (s + _trend(s[kept], delay[kept], s) <= updates)
        return _sure_fit(bins.where(kept), floor)


def _sure_fit(bins: Points, highest_floor: float) -> dict[str, Any] | None:
    law = fit_power_law(bins, highest_floor)
    if law is None or law.error > _WIDEST:
        return None
    return law.describe("envelope", len(bins.s), int(bins.s[0]), int(bins.s[-1]))


def _near_floor(bins: Points, level: float) -> dict[str, Any] | None:
    """Delays that stay below `level` are bounded, and it is their envelope.

    It is too early to say if the run is short, or they climb steadily, or have just passed it.
    """
    law = fit_power_law(bins, 0.0)
    if law is None or bins.s[-1] < _SETTLED * level:
        return None
    if law.exponent > max(0.15, law.error) or bins.delay[-2:].max() > level:
        return None
    return _sure_fit(bins._replace(delay=np.maximum(bins.delay, level)), 0.0)


def _probe_from(counter: Array) -> Array:
    return np.ceil(np.log10(counter) * (_BINS_PER_DECADE * _PER_BIN)).astype(np.int64)


def _trend(s: Array, delay: Array, at: Array) -> Array:
    """Theil and Sen's line in log-log, which a few bins that were cut short do not bend."""
    x, y = np.log(s), np.log(delay)
    run, rise = x - x[:, None], y - y[:, None]
    slope = np.median(rise[run > 0] / run[run > 0]) if run.any() else 0.0
    return np.exp(np.median(y - slope * x) + slope * np.log(at))
