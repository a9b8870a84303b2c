"""What the spare process that evaluates snapshots runs.

Its imports are inside its functions, so that it can step back before it spends time on them.
"""

import os
import pickle
import signal
from pathlib import Path
from typing import Any

_LOWEST_PRIORITY = 19
_built: Any = None  # the config and its model, or the exception that building them raised


def start(parent: int, urgent: bool, parcel: bytes) -> None:
    """Build the problem: if `urgent`, at full priority. `parcel` is the config and a start."""
    global _built
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if not urgent:
        _step_back()
    import threadpoolctl

    from dasgd.inputs.assembly import assemble

    from .evaluating import unevaluated
    from .launch.pools import follow_parent

    follow_parent(parent)
    try:
        config, point = pickle.loads(parcel)
        _built = config, assemble(config, point)
        threadpoolctl.threadpool_limits(config.problem.threads)
        unevaluated(0, point)  # Numba is slow to load its first kernel
    except Exception as error:
        _built = error
    _step_back()


def evaluate_file(path: Path) -> Any:
    from .evaluating import Point, evaluate

    if isinstance(_built, Exception):
        raise _built
    config, model = _built
    return evaluate(config, model, Point.read(path))


def _step_back() -> None:
    """Under Linux's idle policy, a worker that wakes takes the processor from this at once."""
    os.nice(_LOWEST_PRIORITY)
    if hasattr(os, "SCHED_IDLE"):
        os.sched_setscheduler(0, os.SCHED_IDLE, os.sched_param(0))
