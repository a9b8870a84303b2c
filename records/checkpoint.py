"""`checkpoint.npz`: the state at one row of the trace, from which the rest is replayed."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from dasgd.errors import InputError
from dasgd.optim.kernels.jit import Array
from dasgd.optim.model import Model, State

from .run import CHECKPOINT, read_arrays
from .trace import Trace
from .writer import Writer

_RULE = "rule."


class Checkpoint(NamedTuple):
    rows: int
    state: State
    iterates: dict[int, Array]  # the current one, and those of pending requests


def save_checkpoint(writer: Writer, model: Model, state: State, stale: dict[int, Array]) -> None:
    """The trace must be written up to `state`."""
    own = model.own_rule.saved() if model.own_rule else {}
    if own is None or model.program.stateful:  # the workers' state is not the master's to save
        (writer.folder / CHECKPOINT).unlink(missing_ok=True)
        return
    iterates = stale | {state.n: state.x}
    arrays: dict[str, Array | list[Array]] = {
        "place": np.array([writer.trace.rows, state.n]),
        "vectors": state.vectors,
        "total": state.total,
        "numbers": state.numbers,
        "counters": np.array(list(iterates)),
        "iterates": list(iterates.values()),
    }
    arrays |= {_RULE + name: array for name, array in own.items()}
    writer.sync(wait=True)
    writer.save_arrays(CHECKPOINT, arrays)


def beginning(state: State) -> Checkpoint:
    return Checkpoint(0, state, {0: state.x})


def load_checkpoint(folder: Path, model: Model, trace: Trace, rows: int) -> Checkpoint | None:
    """The stored checkpoint, if it is whole and of a place in the first `rows` of the trace."""
    try:
        arrays = read_arrays(folder / CHECKPOINT)
        (row, n), counters = arrays["place"].tolist(), arrays["counters"].tolist()
        iterates = dict(zip(counters, arrays["iterates"], strict=True))
        stored = State(
            n, iterates[n], arrays["vectors"], arrays["total"], arrays.get("numbers", np.zeros(0))
        )
    except (InputError, KeyError, ValueError, TypeError):
        return None
    state = model.initial()
    pairs = [
        (getattr(state, name), getattr(stored, name))
        for name in ("x", "vectors", "total", "numbers")
    ]
    if not 0 <= row <= rows or any((a.shape, a.dtype) != (b.shape, b.dtype) for a, b in pairs):
        return None
    following = next(trace.chunks(row, 1), None)
    if n != (trace.updates if following is None else following["n"][0]):
        return None
    for fresh, saved in pairs:
        fresh[...] = saved
    state.n = n
    if model.own_rule:
        own = {name: array for name, array in arrays.items() if name.startswith(_RULE)}
        if not model.own_rule.restore({name.removeprefix(_RULE): own[name] for name in own}):
            return None
    return Checkpoint(row, state, iterates)
