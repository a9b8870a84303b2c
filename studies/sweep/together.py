"""Many cells in one pass over their common arrivals, where no part of them is Python.

Each cell follows a stretch of the arrivals in the loop that a single run uses, so it gets that
run's bits. One that diverges is dropped. Where there is enough to compute, cells are packed into
vector lanes, and the pass is spread over threads.
"""

import dataclasses
import functools
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor
from typing import Any, NamedTuple, Protocol

import numpy as np

from dasgd.engines.following import Follower
from dasgd.engines.marks import gap
from dasgd.errors import InputError, RunError
from dasgd.inputs.assembly import assemble
from dasgd.inputs.config import Config
from dasgd.optim.kernels.jit import Array
from dasgd.optim.kernels.rows import NON_FINITE, READING
from dasgd.optim.problems.objective import Objective

from .curves import failed, make_cell
from .lanes import WIDTH
from .ledger import Cell
from .packs import Pack, fewest_cells, fits_lanes
from .stream import Stream, Stretch

LANES_FROM = 10**7  # rows over all the cells that a sweep lacks: lanes must repay their compiling
THREADS_FROM = 3 * 10**8  # coordinates over the cells of one pass, counting at least 100 to a row
_assembling = threading.Lock()  # it may run a user's build(), which can rely on global state


class Pause(Protocol):
    """Is called often, perhaps with the share of a pass that is done. It may raise to stop."""

    def __call__(self, share: float = 0.0, /) -> None: ...


class Member(NamedTuple):
    """A cell to be computed. Those of one `family` differ only in the step's scale."""

    key: str
    family: str
    config: Config


@dataclasses.dataclass
class _Run:
    key: str
    scale: float
    readings: list[Array]
    diverged: bool = False


class _Family:
    def __init__(self, config: Config, objective: Objective) -> None:
        config = config.with_step(scale=1.0)
        with _assembling:
            self.model = assemble(config, objective=objective)
        self.schedule, self.start = repr(config.step), self.model.initial()
        self.first = self.model.reading(0, self.start.total, self.start.x)[None]
        self.runs: list[_Run] = []

    def units(self, lanes: bool) -> Iterator["_Single | _Packed"]:
        """Neighbouring scales share a pack, as they tend to diverge together."""
        runs = sorted(self.runs, key=lambda run: run.scale)
        for first in range(0, len(runs), WIDTH):
            some = runs[first : first + WIDTH]
            if lanes and len(some) >= fewest_cells(self.model) and fits_lanes(self.model):
                yield _Packed(self, some)
            else:
                yield from (_Single(self, run) for run in some)


class _Single:
    def __init__(self, family: _Family, run: _Run) -> None:
        self.runs, self._family, self._state = [run], family, family.model.initial()
        self._follower = Follower(family.model, self._state, [self._state.x], 1)

    def follow(self, stretch: Stretch) -> None:
        (run,) = self.runs
        self._follower.make_room(stretch.slots)
        steps = run.scale * stretch.steps[self._family.schedule]
        followed = self._follower.follow(stretch.course._replace(steps=steps))
        run.readings.append(followed.readings)
        run.diverged = followed.outcome == NON_FINITE

    def last(self, k: int, n: int, slot: int) -> Array:
        return self._family.model.reading(n, self._state.total, self._state.x)


class _Packed:
    def __init__(self, family: _Family, runs: list[_Run]) -> None:
        self.runs, self._family = runs, family
        self._pack = Pack(family.model, family.start, [run.scale for run in runs])
        self.last = self._pack.reading

    def follow(self, stretch: Stretch) -> None:
        self._pack.make_room(stretch.slots)
        course = stretch.course._replace(steps=stretch.steps[self._family.schedule])
        readings = self._pack.follow(course)
        for run, own, diverged in zip(self.runs, readings, self._pack.diverged(), strict=True):
            run.readings.append(own)
            run.diverged = diverged


def compute_together(
    members: Sequence[Member],
    objective: Objective,
    among: int,
    pause: Pause,
    helpers: Executor | None,
) -> list[tuple[str, Cell]]:
    """The members have one problem, seed and trace, and are `among` so many cells to compute."""
    config = members[0].config
    try:
        families = _families(members, objective)
        stream = Stream(config, {one.schedule: one.model for one in families})
        lanes = stream.length * among > LANES_FROM
        units = [unit for family in families for unit in family.units(lanes)]
        if stream.length * len(members) * max(objective.dim, 100) < THREADS_FROM:
            helpers = None
        for unit in _follow(stream, units, pause, helpers):
            for k, run in enumerate(unit.runs):
                if not run.diverged:
                    run.readings.append(unit.last(k, stream.n, stream.slot)[None])
    except (InputError, RunError) as error:
        return [(member.key, failed(error)) for member in members]
    costs, least = stream.costs(), families[0].model.least_value()
    runs = (run for family in families for run in family.runs)
    return [(run.key, _cell(run, config, costs, stream.total, least)) for run in runs]


def _families(members: Sequence[Member], objective: Objective) -> list[_Family]:
    families: dict[str, _Family] = {}
    for key, name, config in members:
        if name not in families:
            families[name] = _Family(config, objective)
        families[name].runs.append(_Run(key, float(config.step.scale), [families[name].first]))
    return list(families.values())


def _follow(
    stream: Stream,
    units: list[_Single | _Packed],
    pause: Pause,
    helpers: Executor | None,
) -> list[_Single | _Packed]:
    """Returns the units that are left at the end.

    Each round simulates one part, prepares the part before, and follows the one before that.
    """

    def perform(task: Callable[[], Any]) -> Any:
        pause(stream.share)
        with np.errstate(all="ignore"):
            return task()

    simulate = functools.partial(next, stream.parts, None)
    part, stretch = simulate(), None
    while units and (part or stretch):
        tasks = [simulate, functools.partial(stream.prepare, part) if part else lambda: None]
        if stretch:
            tasks += [functools.partial(unit.follow, stretch) for unit in units]
        part, stretch, *_ = (helpers.map if helpers else map)(perform, tasks)
        units = [unit for unit in units if not all(run.diverged for run in unit.runs)]
    return units


def _cell(
    run: _Run, config: Config, costs: dict[str, Array], end: dict[str, float], least: float | None
) -> Cell:
    """A diverged cell ends at its last mark. The others have a last reading, which may be one."""
    readings = np.concatenate(run.readings)
    n = readings[:, 0]
    kept = np.append(n[:-1] % gap(config, int(n[-1])) == 0, True)
    kept[:-1] &= n[:-1] < n[-1]
    metrics = {"n": n, **{name: column[: len(n)] for name, column in costs.items()}}
    metrics |= dict(zip(READING[1:-1], readings.T[1:-1], strict=True))
    metrics = {name: column[kept] for name, column in metrics.items()}
    return make_cell(metrics, end, least, run.diverged)
