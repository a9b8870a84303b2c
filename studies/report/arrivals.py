"""The charts of the delays: each against its counter, and their distribution."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from .charts import Chart
from .labels import name_coinciding
from .panels import Axis, Band, Layer, Line, Math, Panel, Points
from .reported import ReportedTrace
from .survey import DROPPED, GONE, USED, WAITING

_DELAY = Math("delay $n - s$")
_BARS_PER_DECADE = 6
_GROUP_MARKERS = "osDv*p<>hP"
_FIT_DASHES: tuple[Any, ...] = ("solid", "dashed", "dotted", "dashdot")
_PENDING = "pending at the end"
_FEW = 150  # points


def fitted(fit: dict[str, Any]) -> str:
    digits = 2 if fit["error"] >= 0.01 else 3
    return f"{fit['exponent']:z.{digits}f} ± {fit['error']:.{digits}f}".replace("-", "−")


def _size(count: int) -> float:
    return 4.0 if count < _FEW else 2.8 if count < 1000 else 1.8


def _fits(trace: ReportedTrace) -> dict[int, dict[str, Any]]:
    """By group, for those that the survey did not merge."""
    groups, names = trace.delays["groups"], trace.survey.names
    own = groups if len(groups) == len(names) else groups[: len(names) - 1]
    fits = {index: group["fit"] for index, group in enumerate(own) if group["fit"]}
    if any(fit["method"] == "backlog" for fit in fits.values()):  # every group has the same one
        return dict(list(fits.items())[:1])
    return fits


def _requests(trace: ReportedTrace, markers: dict[str, str], several: bool) -> list[Layer]:
    """Among several runs, colour tells the run and only the marker tells the group."""
    found, layers = trace.survey, list[Layer]()
    for index in range(len(found.names)):
        if not (own := (found.kind == USED) & (found.group == index)).any():
            continue
        label = trace.group_label(index)
        marker = markers[label]
        points = Points(found.s[own], found.delay[own], marker, _size(int(own.sum())))
        if several:
            points.series, points.color = label, trace.place
            layers.append(Points([], [], marker, label=label, color="0.3"))
        else:
            points.label, points.color = label, index
        layers.append(points)
    for kind, marker, label, color in (
        (DROPPED, "+", "discarded", "0.55"),
        (GONE, "x", "lost", "k"),
        (WAITING, "^", _PENDING, "k"),
    ):
        if (own := found.kind == kind).any():
            s, delay, size = found.s[own], found.delay[own], 1.2 * _size(int(own.sum()))
            layers.append(Points(s, delay, marker, size, True, label=label, color=color))
    return sorted(layers, key=lambda layer: np.size(layer.x) < _FEW)  # the few go on top


def _scatter(trace: ReportedTrace, markers: dict[str, str], several: bool) -> Panel:
    layers, fits = _requests(trace, markers, several), _fits(trace)
    for rank, (index, fit) in enumerate(fits.items()):
        s = np.geomspace(max(1, fit["s_from"]), fit["s_to"], 50)
        name = f"fit of {trace.group_label(index)}" if len(fits) > 1 else "fit"
        series = f"{name}: q = {fitted(fit)}"
        delay = fit["floor"] + fit["scale"] * (s - fit.get("shift", 0)) ** fit["exponent"]
        dash, label = _FIT_DASHES[rank % len(_FIT_DASHES)], name if several else series
        layers.append(Line(s, delay, dash, 0.9, label=label, series=series, color="k"))
    title = trace.name if several else ""
    if several and fits:
        title += ": q = " + ", ".join(f"{fit['exponent']:z.2f}" for fit in fits.values())
    x = Axis(Math("counter at the request, $s$"), "count", tie="s")
    return Panel(x, Axis(_DELAY, "count", tie="delay"), layers, title)


def delays(traces: Sequence[ReportedTrace], several: bool) -> Iterator[Chart]:
    shown = [trace for trace in traces if len(trace.survey.s)]
    caption = (
        "A delay is the number of updates made while a gradient was away. Each is drawn against "
        "the counter s at which the gradient was asked for."
    )
    if any(map(_fits, shown)):
        caption += " The fit is floor + a·s^q, and is drawn over the range that was fitted."
        if any(fit.get("shift") for trace in shown for fit in _fits(trace).values()):
            caption += " For a slowdown by the clock, its s is counted from a shifted origin s₀."
    if any((trace.survey.kind == WAITING).any() for trace in shown):
        caption += " A pending request never arrived, so its age is shown."
    caption += " Where points would overlap, the longest delay is drawn."
    labels = (t.group_label(index) for t in shown for index in range(len(t.survey.names)))
    markers = dict(zip(dict.fromkeys(labels), itertools.cycle(_GROUP_MARKERS)))
    if panels := [_scatter(trace, markers, several) for trace in shown]:
        columns, height = (3, 2.0) if len(panels) > 4 else (2, 2.8)
        yield from Chart("delays", "Delays", panels, caption, columns, height).in_parts()


def distribution(traces: Sequence[ReportedTrace], several: bool) -> Iterator[Chart]:
    if several:
        series = [(t.name, t.place, t.survey.edges, t.survey.counts.sum(axis=0)) for t in traces]
    else:
        (trace,) = traces
        groups = enumerate(trace.survey.counts)
        series = [(trace.group_label(i), i, trace.survey.edges, counts) for i, counts in groups]
    shares, tails, marked = list[Layer](), list[Layer](), len(series) > 1
    for label, color, edges, counts in series:
        if not (total := counts.sum()):
            continue
        held = np.flatnonzero(counts)
        tail = counts[::-1].cumsum()[::-1] / total
        x = np.union1d(held, held[:-1] + 1)
        tails.append(Line(edges[x], tail[x], marked=marked, label=label, color=color))
        tails.append(Points(edges[x[-1:]], tail[x[-1:]], size=3, series=label, color=color))
        bars = np.log10(edges.clip(0.5)) * _BARS_PER_DECADE // 1
        firsts = np.flatnonzero(np.diff(bars[:-1], prepend=-np.inf))
        ends, share = np.append(edges[firsts], edges[-1]), np.add.reduceat(counts, firsts) / total
        low, high = np.flatnonzero(share)[[0, -1]]
        x, y = ends[low : high + 2], share[low : high + 1]
        outline = np.concatenate([[0], y.repeat(2), [0]])
        floor = np.zeros(len(outline))
        shares.append(Band(x.repeat(2), floor, outline, series=label, color=color, opacity=0.12))
        shares.append(
            Line(x.repeat(2), outline, width=1.1, marked=marked, series=label, color=color)
        )
    caption = (
        "The delays of the gradients that were used: the share in each log-spaced bin, and the "
        "share with at least a given delay."
    )
    whole = "run" if several else "group"
    if marked:
        caption += f" Shares are within each {whole}, however few gradients it gave."
    panels = [
        Panel(
            Axis(_DELAY, "count"),
            Axis(f"share of the {whole}’s gradients" if marked else "share"),
            shares,
        ),
        Panel(Axis(_DELAY, "count"), Axis("share at least this late", "log"), tails),
    ]
    if tails:
        caption += name_coinciding(panels[1:])
        yield Chart("delay-distribution", "The delay distribution", panels, caption, height=2.4)
