"""Writing a run folder as the run goes, so that it can be read after a crash at any moment."""

import contextlib
import datetime
import itertools
import os
import re
import secrets
import zipfile
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import IO, Any

import numpy as np

from dasgd.errors import InputError, argument
from dasgd.optim.kernels.jit import Array
from dasgd.optim.kernels.rows import ROW

from .locking import locked
from .manifest import MANIFEST, Manifest, StoredSummary
from .run import CHECKPOINT, METRICS, PENDING_ROWS, SCORES, SCORES_BY_COUNTER, TRACE, Run, Scores
from .trace import STORED, Trace, as_stored

Place = str | os.PathLike[str] | None


def new_manifest(**fields: Any) -> Manifest:
    check_storable(fields)
    now = datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds")
    return Manifest(id=secrets.token_hex(16), created=now, **fields)


def check_storable(value: Any) -> None:
    """A folder's records are UTF-8, which cannot hold a path whose bytes are another encoding."""
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            check_storable(item)
    elif isinstance(value, str):
        try:
            value.encode()
        except UnicodeEncodeError:
            shown = os.fsencode(value).decode(errors="backslashreplace")
            raise InputError(f"{shown} is not UTF-8, so no run can record it; rename it") from None


def check_unused(out: Place) -> None:
    if out == "":
        raise InputError("the name of the output folder is empty")
    check_storable(str(out))
    if out is not None and Path(out).exists() and (not Path(out).is_dir() or os.listdir(out)):
        raise InputError(f"{out} already exists, and is never overwritten; choose another folder")


def new_folder(out: Place, name: str) -> Path:
    """Make `out`, or a folder under `runs` that no other run has."""
    check_unused(out)
    try:
        if out is not None:
            Path(out).mkdir(parents=True, exist_ok=True)
            return Path(out)
        stem = re.sub(r"[^\w.-]+", "-", name).strip("-.")[:60] or "run"
        stem += datetime.datetime.now().strftime("-%Y%m%d-%H%M%S")
        Path("runs").mkdir(exist_ok=True)
        for copy in itertools.count(1):
            folder = Path("runs", f"{stem}-{copy}" if copy > 1 else stem)
            with contextlib.suppress(FileExistsError):
                folder.mkdir()
                break
        return folder
    except OSError as error:
        raise InputError(f"cannot make the folder {out or 'runs'}: {error.strerror}") from None


@contextlib.contextmanager
def replacing(path: Path, durable: bool = True) -> Iterator[IO[bytes]]:
    """Write a file whole or not at all."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        with open(partial, "wb") as file:
            yield file
            if durable:
                file.flush()
                os.fsync(file.fileno())
        os.replace(partial, path)
    finally:
        partial.unlink(missing_ok=True)


def _write_npz(file: IO[bytes], arrays: Mapping[str, Array | list[Array]]) -> None:
    """A list of vectors is stored as their matrix, which is never built in memory."""
    with zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                if not isinstance(array, list):
                    np.lib.format.write_array(member, array, allow_pickle=False)
                    continue
                header = np.lib.format.header_data_from_array_1_0(array[0])
                header["shape"] = len(array), len(array[0])
                np.lib.format.write_array_header_1_0(member, header)
                for vector in array:
                    member.write(vector.view(np.uint8).data)


def check_output(path: Path, force: bool) -> None:
    if path.exists() and not path.is_file():
        raise InputError(f"{path} is a folder or a device; name a file")
    if path.exists() and not force:
        raise InputError(
            f"{path} already exists; choose another name, or pass {argument('force', True)}"
        )


@contextlib.contextmanager
def output_file(path: Path, force: bool) -> Iterator[IO[bytes]]:
    """A file that a user asked for. It replaces another only with `force`."""
    check_output(path, force)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path, durable=False) as file:
            yield file
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None


@contextlib.contextmanager
def locked_trace(folder: Path, mode: str) -> Iterator[IO[bytes]]:
    """The trace file, opened by the one process that may write the folder. It stays open."""
    try:
        file = open(folder / TRACE, mode, buffering=0)  # noqa: SIM115 (its trace closes it)
    except FileExistsError:
        raise InputError(f"{folder} was taken by another run; choose another folder") from None
    except OSError as error:
        raise InputError(f"cannot write {folder / TRACE}: {error.strerror}") from None
    with locked(file, "a master"):
        yield file


class Writer:
    """Writes the folder whose locked trace file it is given."""

    saves = True

    def __init__(self, folder: Path, manifest: Manifest, file: IO[bytes], trace: Trace) -> None:
        self.folder, self.manifest, self.trace, self._file = folder, manifest, trace, file
        self._disk = ThreadPoolExecutor(1)  # a master must not wait for the disk
        self._syncing: Future[None] | None = None
        trace.load_kernel()

    @property
    def untouched(self) -> bool:
        """Whether nothing has been recorded, so that a failure should leave no mark."""
        return not self.trace.rows

    def take_up(self) -> None:
        """Called before anything is recorded."""

    def save(self, name: str, write: Callable[[IO[bytes]], Any], durable: bool = True) -> None:
        with replacing(self.folder / name, durable) as file:
            write(file)

    def save_array(self, name: str, array: Array) -> None:
        self.save(name, lambda file: np.save(file, array, allow_pickle=False))

    def save_arrays(self, name: str, arrays: Mapping[str, Array | list[Array]]) -> None:
        self.save(name, lambda file: _write_npz(file, arrays))

    def save_manifest(self) -> None:
        text = self.manifest.model_dump_json(indent=1)
        self.save(MANIFEST, lambda file: file.write(text.encode() + b"\n"))

    def save_readings(self, readings: Array, scores: dict[int, Scores]) -> None:
        """The scores go last, because they say which readings have been evaluated."""
        self.save(METRICS, lambda file: file.write(readings.tobytes()), durable=False)
        if scores:
            text = SCORES_BY_COUNTER.dump_json(scores)
            self.save(SCORES, lambda file: file.write(text), durable=False)

    def save_pending(self, rows: bytes) -> None:
        stored = as_stored(np.frombuffer(rows, ROW), self.manifest.format)
        self.save(PENDING_ROWS, lambda file: file.write(stored.tobytes()), durable=False)

    def sync(self, wait: bool = False) -> None:
        """Have the trace reach the disk. An error in doing so is raised by the next call."""
        if self._syncing and not (wait or self._syncing.done()):
            return
        if self._syncing:
            self._syncing.result()
        self._syncing = self._disk.submit(os.fsync, self._file.fileno())
        if wait:
            self._syncing.result()

    def finish(self, run: Run) -> None:
        """The manifest goes last: until it has a summary, the run has not ended cleanly."""
        self.sync(wait=True)
        self.save_readings(run.readings, run.scores)
        for name in ("x", "average"):
            self.save_array(f"{name}.npy", run.points[name])
        self.manifest.trace = self.trace.seal
        self.manifest.summary = StoredSummary.model_validate(run.summary)
        self.save_manifest()
        (self.folder / PENDING_ROWS).unlink(missing_ok=True)

    def close(self) -> None:
        self._disk.shutdown()


class Scratch(Writer):
    """Keeps the trace of a run that has no folder, and nothing else."""

    saves = False

    def __init__(self, manifest: Manifest) -> None:
        self.manifest, self.trace = manifest, Trace.of([])


class Reopened(Writer):
    """Goes on with a stopped run. Nothing in its folder changes until `take_up`.

    Then the trace is cut back to `rows`, and the `lost` rows follow. A checkpoint that was not
    `sound` goes: it may describe rows that the trace has lost, and is about to get others for.
    """

    def __init__(
        self, run: Run, manifest: Manifest, file: IO[bytes], rows: int, lost: Array, sound: bool
    ) -> None:
        assert run.folder is not None
        manifest = manifest.model_copy(update={"trace": None, "summary": None})
        super().__init__(run.folder, manifest, file, run.trace)
        self._rows, self._lost, self._sound, self._untouched = rows, lost, sound, True

    @property
    def untouched(self) -> bool:
        return self._untouched

    def take_up(self) -> None:
        if not self._untouched:
            return
        if not self._sound:
            (self.folder / CHECKPOINT).unlink(missing_ok=True)
        self.save_pending(self._lost.tobytes())
        self.save_manifest()
        self._untouched, version = False, self.manifest.format
        self._file.truncate(self._rows * STORED[version].itemsize)
        self.trace = Trace.open(self._file, str(self.folder / TRACE), None, version)
        self.trace.append(self._lost)
        for name in ("x.npy", "average.npy"):
            (self.folder / name).unlink(missing_ok=True)


@contextlib.contextmanager
def created(out: Place, manifest: Manifest, start: Array) -> Iterator[Writer]:
    """A new folder's writer. If the run fails before it has recorded anything, the folder goes."""
    folder, writer = new_folder(out, manifest.name), None
    try:
        with locked_trace(folder, "xb+") as file:
            writer = Writer(folder, manifest, file, Trace(file))
            with contextlib.closing(writer):
                writer.save_array("start.npy", start)
                writer.save_manifest()
                yield writer
    except BaseException:
        if writer and writer.untouched and writer.manifest.summary is None:
            for name in (MANIFEST, "start.npy", TRACE, CHECKPOINT, METRICS, SCORES, PENDING_ROWS):
                (folder / name).unlink(missing_ok=True)
            with contextlib.suppress(OSError):
                folder.rmdir()
        raise
