"""Drawing a chart with matplotlib, at the width of a journal's page.

No pyplot is used, and the caller's matplotlib settings are neither read nor left changed.
"""

import contextlib
import functools
import io
import warnings
from collections.abc import Iterator
from typing import Any

import matplotlib.style
import numpy as np
from matplotlib import font_manager, ticker
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.colors import BoundaryNorm, LinearSegmentedColormap
from matplotlib.figure import Figure
from matplotlib.legend import Legend
from matplotlib.text import Text

from ..text import clean
from .charts import Axis, Band, Chart, Contours, Layer, Line, Math, Panel, Points, Spans

# Okabe and Ito's colours, which colour-blind readers can tell apart. Past them, the dashes change.
PALETTE = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
_DASHES = ("solid", "dashed", "dotted", "dashdot")
_WIDTH, _NARROW = 7.0, 4.6  # inches
_MOST_VECTORS = 1500  # a layer with more marks is a bitmap, inside a vector file too
_LONGEST_LABEL = 60
_EDGE = 1e120  # axes end here, because matplotlib's ticks overflow near the largest float
_WIDE_FONTS = ("Noto Sans CJK JP", "Noto Sans CJK SC", "Arial Unicode MS")
_STYLE = {
    "font.size": 8.5,
    "axes.titlesize": 9,
    "axes.titlelocation": "left",
    "axes.linewidth": 0.6,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "axes.formatter.limits": (-3, 5),
    "axes.formatter.use_mathtext": True,
    "axes.xmargin": 0.03,
    "figure.constrained_layout.wspace": 0.06,
    "figure.constrained_layout.hspace": 0.06,
    "grid.color": "#e6e6e6",
    "grid.linewidth": 0.5,
    "legend.fontsize": 8,
    "legend.frameon": False,
    "legend.columnspacing": 1.4,
    "legend.handletextpad": 0.5,
    "savefig.dpi": 300,
    "pdf.fonttype": 42,  # publishers refuse the default, Type 3
    "svg.hashsalt": "dasgd",  # the same chart gives the same bytes
    **{f"{a}tick.{key}": v for a in "xy" for key, v in (("labelsize", 8), ("major.width", 0.6))},
    **{f"{a}tick.minor.width": 0.4 for a in "xy"},
}
_UNDATED = {"pdf": {"CreationDate": None}, "svg": {"Date": None}, "png": {}}


@contextlib.contextmanager
def _styled() -> Iterator[None]:
    fonts = ["DejaVu Sans", *sorted(set(_WIDE_FONTS) & set(font_manager.get_font_names()))]
    style: Any = ["default", _STYLE, {"font.family": fonts}]
    with matplotlib.style.context(style), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


def render(chart: Chart, format: str, dpi: int = 300) -> bytes:
    figure, out = draw(chart), io.BytesIO()
    with _styled():
        figure.savefig(out, format=format, dpi=dpi, metadata=_UNDATED[format])
    return out.getvalue()


def draw(chart: Chart) -> Figure:
    columns = min(chart.columns, len(chart.panels))
    rows = -(-len(chart.panels) // columns)
    width = _NARROW if columns == 1 < chart.columns else _WIDTH
    labels = (layer.label for p in chart.panels for layer in p.layers if layer.color is None)
    places = {label: place for place, label in enumerate(dict.fromkeys(labels))}
    with _styled():
        figure = Figure((width, rows * chart.height), layout="constrained")
        shared: dict[str, list[Any]] = {}
        for index, panel in enumerate(chart.panels):
            axes = figure.add_subplot(rows, columns, index + 1)
            keys = _panel(axes, panel, places)
            if panel.legend and keys:
                _legend(axes, keys, loc=panel.legend)
            else:
                shared |= {label: marks for label, marks in keys.items() if label not in shared}
        if shared:
            longest = min(_LONGEST_LABEL, max(len(label) for label in shared))
            across = max(1, min(len(shared), int(width / (0.5 + 0.062 * longest))))
            lines = -(-len(shared) // across)
            _legend(figure, shared, loc="outside lower center", ncols=-(-len(shared) // lines))
            figure.set_figheight(rows * chart.height + 0.1 + 0.17 * lines)
    return figure


def _write(text: Text, label: str) -> None:
    if not isinstance(label, Math):
        label, half = clean(label).replace("\n", " "), _LONGEST_LABEL // 2
        label = label if len(label) <= _LONGEST_LABEL else f"{label[: half - 1]}…{label[-half:]}"
    text.set(text=label, parse_math=isinstance(label, Math))


def _legend(owner: Axes | Figure, keys: dict[str, list[Any]], **where: Any) -> Legend:
    # The labels are set afterwards: matplotlib drops those that start with an underscore.
    handles: Any = [tuple(marks) for marks in keys.values()]
    legend = owner.legend(handles, ["-"] * len(keys), **where)
    for text, label in zip(legend.get_texts(), keys, strict=True):
        _write(text, label)
    return legend


def _panel(axes: Axes, panel: Panel, places: dict[str, int]) -> dict[str, list[Any]]:
    """Draw it, and return the legend's marks by label."""
    tables = [layer.numbers() for layer in panel.layers]
    logs = {}
    for name, axis in (("x", panel.x), ("y", panel.y)):
        values = [
            column.ravel()
            for layer, table in zip(panel.layers, tables, strict=True)
            for key, column in table.items()
            if _axis_of(layer, key) == name
        ]
        logs[name] = _axis(axes, name, axis, np.concatenate([[], *values]))
    keys: dict[str, list[Any]] = {}
    for layer, table in zip(panel.layers, tables, strict=True):
        color = places[layer.label] if layer.color is None else layer.color
        turn, place = (0, 0) if isinstance(color, str) else divmod(color, len(PALETTE))
        look = {
            "color": color if isinstance(color, str) else PALETTE[place],
            "alpha": layer.opacity,
        }
        for key, column in table.items():
            column = np.clip(column, -(_EDGE**2), _EDGE**2)
            if logs.get(_axis_of(layer, key)):  # a bar that reaches 0 runs off the axis
                column = np.where(column <= 0, _EDGE**-2 if key == "low" else np.nan, column)
            table[key] = column
        mark = _layer(layer, axes, table, look, _DASHES[turn % len(_DASHES)])
        if layer.label and mark is not None:
            keys.setdefault(layer.label, []).append(mark)
    _write(axes.set_title("-"), panel.title)
    axes.grid(not panel.equal)
    if panel.equal:
        axes.set_aspect("equal")
    return keys


def _axis_of(layer: Layer, key: str) -> str:
    return ("x" if isinstance(layer, Spans) else "y") if key in ("low", "high") else key


def _axis(axes: Axes, name: str, axis: Axis, values: np.ndarray) -> bool:
    """Set its scale, limits and ticks, and return whether it is logarithmic."""
    line = axes.xaxis if name == "x" else axes.yaxis
    values = values[np.isfinite(values)]
    log = axis.scale == "log" and bool((values > 0).any())
    values = np.clip(values[values > 0], 1 / _EDGE, _EDGE) if log else values.clip(-_EDGE, _EDGE)
    if log:
        axes.set(**{f"{name}scale": "log"})
    elif axis.scale == "count":
        getattr(axes, f"set_{name}scale")("symlog", linthresh=1, linscale=0.45)
    elif axis.scale == "whole":
        line.set_major_locator(ticker.MaxNLocator("auto", integer=True, min_n_ticks=1))
    else:
        line.set_major_locator(ticker.MaxNLocator(6, steps=[1, 2, 2.5, 5, 10]))
    ends = np.array([values.min(), values.max()] if len(values) else [0.0, 1.0])
    if axis.scale == "count":
        ends[1] = max(ends[1], 10)
    scale = line.get_transform()
    low, high = scale.transform(ends)
    margin = 0.04 * (high - low) if high - low > 1e-9 * abs(high) else 0.5 * (log or abs(high) or 1)
    margin = 0.5 if axis.names else margin
    ends = scale.inverted().transform(np.array([low - margin, high + margin]))
    limits = [end if given is None else given for end, given in zip(ends, axis.limits, strict=True)]
    axes.set(**{f"{name}lim": limits if limits[0] != limits[1] else ends})
    if log or axis.scale == "count":
        _decades(line, np.ptp(scale.transform(np.array(limits, float))) if log else high - low, log)
    if axis.names:  # tick labels are made afresh at each drawing, so they are escaped instead
        names = [n if isinstance(n, Math) else clean(n).replace("$", r"\$") for n in axis.names]
        slanted = name == "x" and sum(map(len, names)) > 36
        look: Any = {"rotation": 30, "ha": "right", "rotation_mode": "anchor"} if slanted else {}
        line.set_ticks(range(len(names)), names, **look)
    _write(line.label, axis.label)
    return log


def _decades(line: Any, span: float, log: bool) -> None:
    """Few ticks, since they take most of the time of drawing, but never a lone one."""
    line.set_minor_locator(ticker.NullLocator())
    if not log:
        line.set_major_formatter(_power_of_ten)
    elif span < 2:
        line.set_major_locator(ticker.LogLocator(subs=(1, 2, 5)))
        line.set_major_formatter(_short_number)


def _power_of_ten(value: float, _: int) -> str:
    return f"{value:g}" if abs(value) <= 10 else _short_number(value, 0, plain=False)


def _short_number(value: float, _: int, plain: bool = True) -> str:
    if plain and 1e-3 <= value < 1e4:
        return f"{value:g}"
    digits, power = f"{value:.5e}".split("e")
    return f"${float(digits):g}{{\\times}}10^{{{int(power)}}}$".replace("$1{\\times}", "$")


@functools.singledispatch
def _layer(layer: Layer, axes: Axes, at: dict[str, Any], look: dict[str, Any], dash: str) -> Any:
    """Draw the numbers `at`, and return what stands for them in a legend."""
    raise TypeError(f"{type(layer).__name__} cannot be drawn")


@_layer.register
def _line(layer: Line, axes: Axes, at: dict[str, Any], look: dict[str, Any], dash: str) -> Any:
    alone = np.count_nonzero(np.isfinite(at["x"] + at["y"])) == 1
    style: Any = {"ls": layer.dash or dash, "lw": layer.width, "marker": "." if alone else ""}
    drawstyle = "steps-post" if layer.steps else "default"
    return axes.plot(at["x"], at["y"], drawstyle=drawstyle, **style, **look)[0]


@_layer.register
def _band(layer: Band, axes: Axes, at: dict[str, Any], look: dict[str, Any], dash: str) -> Any:
    return axes.fill_between(at["x"], at["low"], at["high"], lw=0, **look)


@_layer.register
def _points(layer: Points, axes: Axes, at: dict[str, Any], look: dict[str, Any], dash: str) -> Any:
    if "low" in at:
        axes.vlines(at["x"], at["low"], at["high"], lw=1, **look)
    outlined = layer.hollow or layer.marker in "x+|_"
    style = {
        "marker": layer.marker,
        "ls": "",
        "mew": 0.9 * outlined,
        "snap": False,
        "color": look["color"],
    }
    style |= {"mfc": "none"} if layer.hollow else {}
    many = at["x"].size > _MOST_VECTORS
    axes.plot(at["x"], at["y"], ms=layer.size, alpha=look["alpha"], rasterized=many, **style)
    return axes.plot([], [], ms=max(4, layer.size), **style)[0]


@_layer.register
def _spans(layer: Spans, axes: Axes, at: dict[str, Any], look: dict[str, Any], dash: str) -> Any:
    x = np.column_stack([at["low"], at["high"], at["high"], at["low"]])
    y = at["y"][:, None] + layer.height / 2 * np.array([-1, -1, 1, 1])
    bars = PolyCollection(np.dstack([x, y]), lw=0, rasterized=len(x) > _MOST_VECTORS, **look)  # type: ignore[arg-type]
    return axes.add_collection(bars, autolim=False)


@_layer.register
def _contours(
    layer: Contours, axes: Axes, at: dict[str, Any], look: dict[str, Any], dash: str
) -> None:
    """Levels crowd towards the lowest ground, where the iterates are."""
    z = np.ma.masked_invalid(at["z"])
    shares = np.linspace(0, 1, 15) ** 2
    levels = np.unique(np.quantile(z.compressed(), shares)) if z.count() else np.zeros(0)
    if len(levels) > 2:
        greys = LinearSegmentedColormap.from_list("ground", ["#ffffff", "#b4bcc6"])
        norm = BoundaryNorm(levels, greys.N)
        filled = axes.contourf(at["x"], at["y"], z, levels, cmap=greys, norm=norm)
        axes.contour(at["x"], at["y"], z, levels[1:-1], colors="#7d8794", linewidths=0.35)
        key = axes.figure.colorbar(filled, axes.inset_axes((1.04, 0, 0.04, 1)), format="%.2g")
        key.outline.set_linewidth(0.4)
        _write(key.ax.yaxis.label, layer.label)
