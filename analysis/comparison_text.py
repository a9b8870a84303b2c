"""A sweep's summary in words and tables, for both the terminal and the report."""

import itertools
from collections.abc import Iterator
from typing import Any

from ..text import number
from .comparison import spelled
from .page import Table
from .ranking import LEVEL

Summary = dict[str, Any]


def tables(summary: Summary) -> Iterator[Table]:
    for stage, key, where in (("rerun", "ranking", ""), ("confirm", "confirmed", "a real cluster")):
        for contest, group in itertools.groupby(summary[key], lambda row: row["contest"]):
            rows = list(group)
            clocks = [what for what in ("seconds", "gradients") if rows[0][what]]
            head = ["#", "", f"final {summary['measure']}", *(f"{c} to target" for c in clocks)]
            head += ["reached"] * bool(clocks) + ["failed"] + ["beats next"] * (len(rows) > 1)
            caption = (
                f"{contest}{contest and ': '}Medians of {rows[0]['runs']} fresh seeds"
                f"{where and ' on '}{where}, with {summary['coverage'][stage]:.0%} intervals."
            )
            if clocks:
                caption += f" The target is {summary['measure']} ≤ {number(rows[0]['target'])}."
            yield Table(head, [_line(row, clocks)[: len(head)] for row in rows], caption, left=2)


def _line(row: Summary, clocks: list[str]) -> list[str]:
    counts = [row["reached"]] * bool(clocks) + [row["failures"], row["beats_next"]]
    return [
        str(row["rank"]),
        row["label"] + " *" * bool(row["edges"]),
        _interval(row["final"], "failed"),
        *(_interval(row[what], "never") for what in clocks),
        *("" if count is None else f"{count}/{row['runs']}" for count in counts),
    ]


def _interval(estimate: dict[str, float | None], infinite: str) -> str:
    """With as many digits as tell its ends apart, and three at least."""
    for digits in range(3, 9):
        median, low, high = (
            infinite if v is None else number(v, digits) for v in estimate.values()
        )
        if low != high or estimate["low"] == estimate["high"]:
            break
    return median if low == high else f"{median} [{low}, {high}]"


def winners(summary: Summary) -> Table | None:
    rows = [
        [_name(row), spelled(row["winner"] | {"step.scale": row["scale"]})]
        for row in summary["ranking"]
    ]
    seeds = len(summary["seeds"]["tuning"])
    caption = f"The winners, chosen on {seeds} other seed{'s' * (seeds != 1)}."
    return Table(["", "setting"], rows, caption, left=2) if seeds else None


def _name(row: Summary) -> str:
    return ", ".join(filter(None, (row["label"], row["contest"])))


def warnings(summary: Summary) -> Iterator[str]:
    for row in summary["ranking"]:
        if row["edges"]:
            edges = spelled({key: row["winner"][key] for key in row["edges"]})
            yield f"* {_name(row)}: the winner is on its grid's edge ({edges}); widen the grid."
    if min(summary["coverage"].values()) < LEVEL:
        yield f"An interval needs at least 6 seeds to reach {LEVEL:.0%}."
    if summary["errors"]:
        yield (
            f"{summary['errors']:,} cells raised an error, and count as failures. The first: "
            + summary["message"]
        )


def remarks(summary: Summary) -> Iterator[str]:
    if any(row["target"] is not None for row in summary["ranking"]):
        gap = 10 ** (1 / summary["readings_per_decade"]) - 1
        yield (
            f"Readings are {gap:.1%} of the counter apart, and a time to target is that of the "
            'first one to meet it. "never" means not within the budget.'
        )
        if not summary["target_given"]:
            yield "No target was given, so it is the worst end of any seed that made progress."
    reused = summary["cells"] - summary["computed"]
    yield f"{summary['cells']:,} cells, of which {summary['diverged']:,} diverged" + (
        f" and {reused:,} were already computed." if reused else "."
    )
