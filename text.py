"""Numbers and tables as plain text."""

import itertools
import shutil
import textwrap
from collections.abc import Sequence


def clean(text: object) -> str:
    """Text from a user's file, without the characters that a terminal would obey."""
    return "".join(c if c.isprintable() or c == "\n" else "?" for c in str(text))


def number(value: float | None, digits: int = 4) -> str:
    if value is None:
        return "-"
    if isinstance(value, int) or 10**digits <= abs(value) < 1e7:
        return f"{value:,.0f}"
    return f"{value:.{digits}g}"


def fill(text: str) -> str:
    width = min(100, shutil.get_terminal_size((100, 0)).columns)
    return textwrap.fill(text, width, break_long_words=False, break_on_hyphens=False)


def table(rows: Sequence[Sequence[str]], left: int = 1) -> list[str]:
    """Aligned lines. The first `left` columns are aligned left, and the others right.

    Columns that a terminal has no room for go below, beside the first one again.
    """
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    room = shutil.get_terminal_size((10**6, 0)).columns + 2
    fitting = max(2, sum(end <= room for end in itertools.accumulate(w + 2 for w in widths)))
    if fitting < len(widths):
        rest = table([[row[0], *row[fitting:]] for row in rows], max(1, left - fitting + 1))
        return [*table([row[:fitting] for row in rows], left), "", *rest]
    return [
        "  ".join(
            cell.ljust(width) if index < left else cell.rjust(width)
            for index, (cell, width) in enumerate(zip(row, widths, strict=True))
        ).rstrip()
        for row in rows
    ]
