"""Traces from other systems, and our own exports, read from tables."""

from pathlib import Path
from typing import NamedTuple

from ..errors import InputError
from ..optim.rows import NON_FINITE
from ..spec.config import Config
from .trace import ARRIVED, OUTCOMES, Trace


class ImportOptions(NamedTuple):
    pass


class Imported(NamedTuple):
    trace: Trace
    workers: int  # 0 if the table does not say
    has_outcomes: bool  # whether it is one of our exports
    diverged: bool  # whether it ends with a gradient that was not finite
    notes: list[str]  # the rows that options changed


def import_trace(paths: list[Path], options: ImportOptions) -> Imported:
    raise InputError("tables of delays cannot be read yet")


def check_outcomes(trace: Trace, config: Config, has_outcomes: bool = True) -> None:
    """Refuse a built-in method that would not have made the trace's decisions."""
    policy = config.method.policy(config.worker_count)
    advice = 'run it with engine = "virtual" and a timing profile (docs/replay.md)'
    if policy and not has_outcomes:
        raise InputError(f"method: {config.method.name} changes the order of arrivals; {advice}")
    for rows in trace.chunks():
        rows = rows[ARRIVED[rows["outcome"]] & (rows["outcome"] != NON_FINITE)]
        delays = (rows["n"] - rows["s"]).tolist()
        wanted = [policy.decide(delay) for delay in delays] if policy else 0
        for row in rows[rows["outcome"] != wanted][:1]:
            raise InputError(
                f"method: request {row['request']} was {OUTCOMES[row['outcome']]}, which "
                f"{config.method.name} would not have done; name the trace's method, or {advice}"
            )
