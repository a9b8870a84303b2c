"""A table on a page, and how it is split where a screen or a sheet of paper is too narrow."""

import dataclasses
import math
import re
from collections.abc import Sequence
from typing import NamedTuple

# The digits that fit across each medium of page.html, in the widest of the common system fonts.
_ROOM = {"phone": 44, "paper": 93, "desk": 129}
_WIDE = re.compile(r"[A-Zmw<>=+@%#&~^±−…]")  # letters that are wider than a digit
_BOLD = 1.1  # the width of a header's letters, over that of others
_PADDING = 1.5  # of a cell, in digits
_LONGEST_NUMBER, _LONGEST_WORD, _PROSE = 30, 18, 12


@dataclasses.dataclass
class Tabular:
    """The first `left` columns are text, aligned left. The others are numbers, aligned right.

    Columns that have no room go in a table below, which repeats the first `keys` columns.
    """

    head: Sequence[str]
    rows: Sequence[Sequence[str]]
    caption: str = ""
    left: int = 1
    keys: int = 1


class Column(NamedTuple):
    index: int  # type: ignore[assignment]
    left: bool
    whole: bool  # whether each cell stays on one line
    width: int  # the least that it needs, in digits


def layouts(table: Tabular) -> list[tuple[tuple[Column, ...], list[str]]]:
    """Each part of the table, in order, with the media that show it."""
    columns = [_column(table, index) for index in range(len(table.head))]
    splits: dict[tuple[tuple[Column, ...], ...], list[str]] = {}
    for medium, room in _ROOM.items():
        splits.setdefault(_split(columns, table.keys, room), []).append(medium)
    return [(part, media) for parts, media in splits.items() for part in parts]


def pieces(cell: str) -> list[str]:
    """A line may end after a long key or at a dot in it, rather than inside a word or a value."""
    return re.split(r"(?<=\S{12}=)|(?<=[a-z]{6}\.)(?=[a-z_]{8})", cell)


def _column(table: Tabular, index: int) -> Column:
    cells, left = [row[index] for row in table.rows], index < table.left
    longest = max(map(_width, cells), default=0)
    whole = not left and longest <= _LONGEST_NUMBER
    body = longest if whole else max(min(longest, _PROSE), _longest_word(cells))
    head = math.ceil(_BOLD * _longest_word([table.head[index]]))
    return Column(index, left, whole, max(body, head))


def _width(text: str) -> int:
    return math.ceil(len(text) + 0.5 * len(_WIDE.findall(text)))


def _longest_word(cells: list[str]) -> int:
    """A long word may be broken, but one with a number in it only if it is very long."""
    words = (word for cell in cells for part in pieces(cell) for word in part.split(" "))
    return max(
        (min(_width(w), _LONGEST_NUMBER if re.search(r"\d", w) else _LONGEST_WORD) for w in words),
        default=0,
    )


def _split(columns: list[Column], keys: int, room: int) -> tuple[tuple[Column, ...], ...]:
    def fits(part: list[Column]) -> bool:
        return sum(column.width + _PADDING for column in part) <= room

    parts = [columns[:keys]]
    for column in columns[keys:]:
        if len(parts[-1]) > keys and not fits([*parts[-1], column]):
            parts.append(columns[:keys])
        parts[-1].append(column)
    # Where even one column has no room beside the keys, its cells wrap.
    return tuple(tuple(part) if fits(part) else tuple(_squeezed(part, room)) for part in parts)


def _squeezed(part: list[Column], room: int) -> list[Column]:
    share = int(room / len(part) - _PADDING)
    return [
        column if column.width <= share else column._replace(whole=False, width=share)
        for column in part
    ]
