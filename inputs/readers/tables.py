"""The one reader of users' tables: traces, timing profiles and data.

pandas reads the body, a passage at a time. This adds what it lacks: it finds the header, refuses
a row that is too short or too long, and names the row and the column of a fault.
"""

import csv
import io
import re
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from dasgd.errors import InputError
from dasgd.optim.kernels.jit import Array

from . import files, structured
from .layout import SPACES, Layout, find_layout, is_skipped, split
from .values import is_missing, is_number, shows_decimal_comma, to_number

_INDEX = ("", "unnamed: 0")  # what pandas and R call a column of row numbers
_TOTALS = re.compile(r"(grand |sub)?totals?|sum|mean|average", re.I)
_FOOT = 3  # rows
_EMPTY_LINE = re.compile(r'\n[ \t,;|"]*\n')
_COMMENT = re.compile(r'\s+#\s[^"]*$')


class Block(NamedTuple):
    rows: Array  # in the file, from 1
    numbers: Array  # a column for each that was asked for
    texts: list[list[str]]


class TableFile:
    def __init__(self, path: Path, known: Collection[str] = ()) -> None:
        """`known` are the names, in lower case, that the caller looks for."""
        self.path, self._converted = path, structured.convert(path)
        self.layout = self._find_layout(known)
        self.names = self.layout.names
        self.columns = [  # those with a name or a value
            index
            for index in range(self.layout.width)
            if (self.names and self.names[index]) or any(self.sample(index))
        ]
        if not self.columns:
            raise InputError(f"{path} has no rows with a name or a value in them")
        self.indexed = bool(self.names and self.names[0] in _INDEX)  # by row numbers, in column 0
        self._mark: str | None = None  # the decimal mark, once a cell has shown it

    def _find_layout(self, known: Collection[str]) -> Layout:
        head = files.head(self._converted.passages() if self._converted else self._passages())
        try:
            if not self._converted:
                return find_layout(head, known)
            sample = [split(line.text, ",") for line in head if not is_skipped(line.text)]
        except (ValueError, csv.Error) as error:
            raise InputError(f"{self.path}: {error}") from None
        names = self._converted.names and [name.casefold() for name in self._converted.names]
        return Layout(",", max(map(len, sample), default=0), names, 1, sample)

    def _passages(self, width: int = 0) -> Iterator[files.Passage]:
        if self._converted:
            return self._converted.passages()
        return files.passages(self.path, 1 + min(width // 200, 32))  # pandas pays for each column

    def sample(self, column: int) -> list[str]:
        return [cells[column] for cells in self.layout.sample if column < len(cells)]

    def is_numeric(self, column: int) -> bool:
        return any(map(is_number, self.sample(column)))

    def name(self, column: int) -> str:
        return self.names[column] if self.names else ""

    def listing(self, columns: Sequence[int] | None = None) -> str:
        names = [repr(self.name(index)[:30]) for index in columns or self.columns]
        return ", ".join(names if len(names) <= 12 else [*names[:12], "..."])

    def named(self, *names: str) -> int | None:
        """The column with the first of these names that the header has."""
        for name in names:
            if self.names and name in self.names:
                if self.names.count(name) > 1:
                    raise InputError(f"{self.path} has several columns named '{name}'")
                return self.names.index(name)
        return None

    def pick(self, column: int | str, option: str) -> int:
        """The column that a user chose with `option`, by its name or its number from 1."""
        text = str(column).strip().casefold()
        if isinstance(column, str) and (found := self.named(text)) is not None:
            return found
        if text.isdecimal() and int(text) - 1 in self.columns:
            return int(text) - 1
        has = f"the columns {self.listing()}" if self.names else "no header"
        raise InputError(
            f"{option}: {self.path} has no column {column!r}; it has {has}, and columns are "
            f"numbered from 1 to {self.layout.width}"
        )

    def title(self, column: int) -> str:
        name = self.name(column)[:30]
        return f"column {column + 1} ({name})" if name else f"column {column + 1}"

    def fault(self, row: int, column: int, what: object) -> InputError:
        return InputError(f"{self.path}: row {row}, {self.title(column)}: {what}")

    def blocks(
        self, numbers: Sequence[int], texts: Sequence[int] = (), optional: Collection[int] = ()
    ) -> Iterator[Block]:
        """Every number is finite, except that a missing one in an `optional` column is NaN."""
        foot: list[tuple[int, str]] = []
        for first, text in self._passages(self.layout.width):
            rows, lines = self._body(first, text)
            if not lines:
                continue
            self._check_widths(rows, lines)
            foot = [*foot, *zip(rows[-_FOOT:].tolist(), lines[-_FOOT:], strict=True)][-_FOOT:]
            yield self._block(rows, "\n".join(lines), numbers, texts, optional)
        for row, line in foot:
            self._refuse_total(row, split(line, self.layout.separator))

    def _body(self, first: int, text: str) -> tuple[Array, list[str]]:
        """The lines that hold data, and their rows."""
        above = max(0, self.layout.first - first)
        lines = text.split("\n")[above:]
        rows = first + above + np.arange(len(lines))
        if "#" in text or "`" in text or _EMPTY_LINE.search(f"\n{text}\n"):
            kept = [index for index, line in enumerate(lines) if not is_skipped(line)]
            return rows[kept], [_COMMENT.sub("", lines[index]) for index in kept]
        return rows, lines

    def _check_widths(self, rows: Array, lines: list[str]) -> None:
        """pandas would pad a short row and cut a long one, though their cells may have shifted."""
        separator, needed = self.layout.separator, self.columns[-1] + 1
        if separator == SPACES:
            counts = [len(line.split()) for line in lines]
        else:
            counts = [line.count(separator) + 1 for line in lines]
        for index, line in enumerate(lines):
            if counts[index] == needed and '"' not in line:
                continue
            try:
                cells = split(line, separator)
            except csv.Error as error:
                raise InputError(f"{self.path}: row {rows[index]}: {error}") from None
            if len(cells) < needed or any(cells[needed:]):
                raise InputError(
                    f"{self.path}: row {rows[index]} has {len(cells)} cells, but the table has "
                    f"{needed} columns: {line.strip()!r:.80}"
                )

    def _block(
        self,
        rows: Array,
        text: str,
        numbers: Sequence[int],
        texts: Sequence[int],
        optional: Collection[int],
    ) -> Block:
        kinds = dict.fromkeys(numbers, float) | dict.fromkeys(texts, object)
        frame: Any = None
        if not (self._mark == "," and "." in text):  # pandas would accept both marks
            frame = self._parse(rows, text, kinds, optional)
        values = None if frame is None else frame[list(numbers)].to_numpy(float)
        may_lack = np.isin(numbers, list(optional))
        if values is None or not (np.isfinite(values) | (np.isnan(values) & may_lack)).all():
            frame = self._parse(rows, text, dict.fromkeys(kinds, object))
            values = self._numbers(rows, frame[list(numbers)].to_numpy(), numbers, optional)
        elif self._mark is None and (values > np.floor(values)).any():
            self._mark = "."
        return Block(rows, values, [list(map(str.strip, frame[c].tolist())) for c in texts])

    def _parse(
        self, rows: Array, text: str, kinds: dict[int, Any], optional: Collection[int] = ()
    ) -> Any:
        """The columns as these kinds, or None if a cell is not of its kind."""
        import pandas

        separator = self.layout.separator
        try:
            frame = pandas.read_csv(
                io.StringIO(text),
                sep=r"\s+" if separator == SPACES else separator,
                names=range(self.columns[-1] + 1),
                index_col=False,
                usecols=list(kinds),
                dtype=kinds,
                decimal=self._mark or ".",
                keep_default_na=False,
                na_values={column: [""] for column in optional if kinds.get(column) is float},
                skipinitialspace=True,
                skip_blank_lines=False,
                low_memory=False,
            )
        except pandas.errors.ParserError:
            frame = ()
        except ValueError:
            return None
        if len(frame) != len(rows):
            row = rows[np.argmax([line.count('"') % 2 for line in text.split("\n")])]
            raise InputError(f"{self.path}: row {row} has a quote that is not closed on that line")
        return frame

    def _numbers(
        self, rows: Array, cells: Array, columns: Sequence[int], optional: Collection[int]
    ) -> Array:
        """From cells that pandas refused: the first decimal commas, a missing value, or a fault."""
        table = [[cell.strip() for cell in row] for row in cells.tolist()]
        if self._mark is None and any(shows_decimal_comma(cell) for row in table for cell in row):
            self._mark = ","
        values = np.full(cells.shape, np.nan)
        for index, place in np.ndindex(values.shape):
            cell, column = table[index][place], columns[place]
            try:
                if not (column in optional and is_missing(cell)):
                    values[index, place] = to_number(cell, self._mark)
            except ValueError as error:
                raise self.fault(int(rows[index]), column, error) from None
        return values

    def _refuse_total(self, row: int, cells: list[str]) -> None:
        """A table's last rows may sum up the others. A class of that name would recur."""
        for column, cell in enumerate(cells):
            if _TOTALS.fullmatch(cell) and self.sample(column)[:-_FOOT].count(cell) == 0:
                raise self.fault(row, column, f"{cell!r} sums up the other rows; remove this row")
