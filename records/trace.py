"""The trace: one fixed-size row for each request, in order of arrival, read a chunk at a time."""

import hashlib
import os
import tempfile
import weakref
from collections.abc import Iterable, Iterator, Mapping
from typing import IO, TYPE_CHECKING, Any

import numpy as np

from dasgd.errors import InputError
from dasgd.inputs.timing import MAX_WORKERS
from dasgd.optim.kernels.jit import Array, inlined, kernel
from dasgd.optim.kernels.rows import APPLIED, BUFFERED, DISCARDED, NON_FINITE, PENDING, ROW

from .manifest import FORMAT, Seal

if TYPE_CHECKING:
    import pandas

CHUNK = 2**15
_PIECE = 2**13  # rows that stay in the processor's cache while they are written and hashed
COLUMNS = (
    "request",
    "n",
    "s",
    "delay",
    "worker",
    "time",
    "service",
    "transit",
    "bytes",
    "gradients",
    "reset",
    "outcome",
    "reason",
)
# By outcome code.
OUTCOMES = np.array(["applied", "buffered", "discarded", "lost", "pending"] + ["discarded"] * 2)
REASONS = np.array([""] * 5 + ["cancelled", "non-finite"])
ARRIVED = np.isin(np.arange(len(OUTCOMES)), (APPLIED, BUFFERED, DISCARDED, NON_FINITE))

# A row on disk, by the folder's format.
_SINCE_2 = ("transit", "bytes", "gradients", "reset")
STORED = {1: np.dtype([field for field in ROW.descr if field[0] not in _SINCE_2]), 2: ROW}

_MIX = np.uint64(0x9E3779B97F4A7C15)


def as_stored(rows: Array, version: int) -> Array:
    if rows.dtype == STORED[version]:
        return rows
    return rows[list(STORED[version].names or ())].astype(STORED[version])


def as_current(stored: Array) -> Array:
    if stored.dtype == ROW:
        return stored
    rows = np.zeros(len(stored), ROW)
    rows["transit"] = np.nan
    rows[list(stored.dtype.names or ())] = stored
    return rows


@kernel
def _stamp(words: Array, first: int, out: Array) -> int:
    """Copy rows with their checks: sixteen bits that depend on all of a row, and on its place.

    The check ends a row, and follows its outcome. The result is how many rows are updates.
    """
    last, updates = words.shape[1] - 1, 0
    for i in range(len(words)):
        mixed = np.uint64(first + 1 + i) * _MIX
        for j in range(last):
            out[i, j] = word = words[i, j]
            mixed = _mixed(mixed, word)
        rest = words[i, last] << np.uint64(16)
        check = (_mixed(mixed, rest) * _MIX) >> np.uint64(48)
        out[i, last] = (rest >> np.uint64(16)) | (check << np.uint64(48))
        updates += (rest >> np.uint64(48)) == APPLIED
    return updates


@inlined
def _mixed(mixed: np.uint64, word: np.uint64) -> np.uint64:
    mixed = (mixed ^ word) * _MIX
    return mixed ^ (mixed >> np.uint64(29))


def _words(stored: Array) -> Array:
    words = stored.view("<u8").reshape(len(stored), stored.itemsize // 8)
    words.flags.writeable = False  # so that one compiled version serves all
    return words


def column(rows: Array, name: str) -> Array:
    if name == "delay":
        return rows["n"] - rows["s"]
    if name == "gradients":
        return ARRIVED[rows["outcome"]] * np.maximum(rows[name], 1).astype(np.int64)
    if name in ("bytes", "reset"):
        return rows[name].astype(np.int64)
    if name in ("outcome", "reason"):
        return (OUTCOMES if name == "outcome" else REASONS)[rows["outcome"]]
    return rows[name]


class Trace(Mapping[str, Array]):
    """Columns by name, as NumPy arrays. A worker of -1 and a time of NaN are not known."""

    def __init__(self, file: IO[bytes], version: int = FORMAT) -> None:
        """An empty trace, to be appended to through `file`, which it owns and must not buffer."""
        self.rows = self.updates = 0
        self._version, self._stored = version, STORED[version]
        self._file, self._hash = file, hashlib.sha256()
        weakref.finalize(self, file.close)

    @classmethod
    def of(cls, chunks: Iterable[Array]) -> "Trace":
        """A trace in a temporary file."""
        trace = cls(tempfile.TemporaryFile(buffering=0))  # noqa: SIM115 (the trace closes it)
        for rows in chunks:
            trace.append(rows)
        return trace

    @classmethod
    def open(cls, file: IO[bytes], name: str, seal: Seal | None, version: int) -> "Trace":
        """Check a stored trace, up to its last whole row."""
        trace = cls(file, version)
        stored = os.fstat(file.fileno()).st_size // STORED[version].itemsize
        for first in range(0, stored, CHUNK):
            rows = trace._read(first, min(CHUNK, stored - first))
            stamped, updates = trace._stamped(rows)
            changed, impossible = rows["check"] != stamped["check"], ~_possible(rows, trace.updates)
            if changed.any():
                row = first + changed.argmax()
                raise InputError(f"{name}: row {row} was changed: its checksum is wrong")
            if impossible.any():
                row = first + impossible.argmax()
                raise InputError(f"{name}: row {row} cannot follow the rows before it")
            trace._count(rows, updates)
        if seal and stored >= seal.rows and trace.seal != seal:
            raise InputError(f"{name} was changed: its checksum is not the one in the manifest")
        return trace

    def load_kernel(self) -> None:
        """Loading it at the first append would stall a master whose clock has started."""
        self._stamped(np.empty(0, self._stored))

    def append(self, rows: Array) -> None:
        for first in range(0, len(rows), _PIECE):
            piece = np.ascontiguousarray(rows[first : first + _PIECE], ROW)
            stamped, updates = self._stamped(as_stored(piece, self._version))
            data, offset = stamped.view(np.uint8).data, self.rows * stamped.itemsize
            while data:
                written = os.pwrite(self._file.fileno(), data, offset)
                data, offset = data[written:], offset + written
            self._count(stamped, updates)

    def _stamped(self, stored: Array) -> tuple[Array, int]:
        """These rows as the next ones of the trace, and the updates among them."""
        words = _words(stored)
        out = np.empty_like(words)
        updates = _stamp(words, self.rows, out)
        return out.reshape(-1).view(self._stored), updates

    def _count(self, rows: Array, updates: int) -> None:
        self._hash.update(rows.view(np.uint8).data)
        self.rows += len(rows)
        self.updates += updates

    def _read(self, first: int, count: int) -> Array:
        rows = np.empty(count, self._stored)
        room, offset = rows.view(np.uint8).data, first * rows.itemsize
        while room:
            if not (size := os.preadv(self._file.fileno(), [room[: 2**30]], offset)):
                raise InputError("the trace became shorter while it was being read")
            room, offset = room[size:], offset + size
        return rows

    @property
    def seal(self) -> Seal:
        return Seal(rows=self.rows, sha256=self._hash.hexdigest())

    def chunks(self, first: int = 0, size: int = CHUNK) -> Iterator[Array]:
        for start in range(first, self.rows, size):
            yield as_current(self._read(start, min(size, self.rows - start)))

    def array(self) -> Array:
        return as_current(self._read(0, self.rows))

    def last(self) -> Any:
        return as_current(self._read(self.rows - 1, 1))[0] if self.rows else None

    def cut(self, updates: int, diverged_row: int | None = None) -> Iterator[Array]:
        """The rows as they would be had the run ended after `updates`, or diverged at a row."""
        first, time = 0, 0.0
        for rows in self.chunks():
            if diverged_row is None:
                kept = int(np.searchsorted(rows["n"], updates))
            else:
                kept = min(len(rows), max(0, diverged_row + 1 - first))
                if first <= diverged_row < first + len(rows):
                    rows["outcome"][diverged_row - first] = NON_FINITE
            time = rows["time"][kept - 1] if kept else time
            later = rows[kept:][rows["s"][kept:] < updates]
            later["n"], later["time"], later["service"] = updates, time, np.nan
            later["transit"], later["bytes"], later["outcome"] = np.nan, 0, PENDING
            first += len(rows)
            yield np.concatenate([rows[:kept], later])

    def __getitem__(self, name: str) -> Array:
        if name not in COLUMNS:
            raise KeyError(name)
        out = np.empty(self.rows, column(np.empty(0, ROW), name).dtype)
        for index, rows in enumerate(self.chunks()):
            out[index * CHUNK :][: len(rows)] = column(rows, name)
        return out

    def __iter__(self) -> Iterator[str]:
        return iter(COLUMNS)

    def __len__(self) -> int:
        return len(COLUMNS)

    def __repr__(self) -> str:
        return f"<Trace of {self.rows:,} requests and {self.updates:,} updates>"

    def to_frame(self) -> "pandas.DataFrame":
        import pandas

        rows = self.array()
        columns: dict[str, Any] = {name: column(rows, name) for name in COLUMNS[:-2]}
        for name, words in ("outcome", OUTCOMES), ("reason", REASONS):
            kinds, codes = np.unique(words, return_inverse=True)
            columns[name] = pandas.Categorical.from_codes(
                codes.astype("i1")[rows["outcome"]], kinds
            )
        return pandas.DataFrame(columns, copy=False)

    def write_csv(self, file: IO[bytes]) -> None:
        """Times that are not known are left empty."""
        file.write(",".join(COLUMNS).encode() + b"\n")
        line = "%d,%d,%d,%d,%d,%r,%r,%r,%d,%d,%d,%s,%s\n"
        for rows in self.chunks():
            table = zip(*(column(rows, name).tolist() for name in COLUMNS), strict=True)
            file.write("".join([line % row for row in table]).replace("nan", "").encode())


def _possible(rows: Array, updates: int) -> Array:
    """Kernels index by these fields without checking them."""
    applied = rows["outcome"] == APPLIED
    return (
        (rows["n"] == updates + np.cumsum(applied) - applied)
        & (rows["s"] >= 0)
        & (rows["s"] <= rows["n"])
        & (rows["request"] >= 0)
        & (rows["outcome"] < len(OUTCOMES))
        & (rows["worker"] >= -1)
        & (rows["worker"] < 2 * MAX_WORKERS)
    )
