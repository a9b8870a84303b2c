"""The largest scale at which a run is stable, from its curvature and its delays.

What decides it is the step mass in flight: the sum of the steps of the gradients that have been
asked for and not yet applied. It is all spent on what the run knew before now. A rare straggler
adds one step to it, however late it is, and a backlog adds one for each request in the queue.
"""

import math
from typing import NamedTuple

import numpy as np

from ..optim import methods
from ..optim.jit import Array
from ..optim.model import Model
from ..optim.rows import BUFFERED
from ..records.trace import Trace
from ..spec.config import Config
from .curvature import Probe, curvature, length

MARGIN = 0.6  # the share of the estimated limit that "auto" takes
_MOST_REQUESTS = 8
_FASTEST = 1e5  # updates a second, where a real run's budget is in seconds


class Stability(NamedTuple):
    curvature: float
    in_flight: float  # the step mass, at scale 1, where the limit is tightest
    counter: int  # where that is
    limit: float  # the largest stable scale
    auto: float


class _Flight(NamedTuple):
    """By counter: the step of one update, and the mass in flight, which includes it."""

    n: Array
    step: Array
    mass: Array


def auto_scale(config: Config, model: Model, trace: Trace | None) -> float:
    """The scale of a config that gives none. `model.steps` must be for scale 1."""
    return stability(config, model, trace).auto


def stability(config: Config, model: Model, trace: Trace | None = None) -> Stability:
    """`model.steps` must be for scale 1. Without a trace, the delays are the configured ones."""
    flight = _recorded(model, trace) if trace and trace.updates else _expected(config, model)
    step = np.maximum(flight.step, 1e-300)
    delay, momentum = np.maximum(flight.mass / step - 1, 0), model.method.momentum
    # On ½Lx², a constant step α and delay τ are stable exactly when αL < 2·sin(π/(4τ + 2)).
    strain = step * (0.5 / np.sin(np.pi / (4 * delay + 2)) + delay * momentum / (1 - momentum))
    worst = int(strain.argmax())
    # The gradients in flight act as one large minibatch, which is flatter than a small one.
    together = round((delay[worst] + 1) * _batch(model))
    probe = Probe(model, max(1, min(together, _MOST_REQUESTS, 2_000_000 // model.dim)))
    bend = curvature(probe)
    limit = 1 / (bend * strain[worst])
    scale = min(MARGIN * limit, _noise_limit(probe, bend, step[-1]))
    # Two digits are all that the estimate has, and they are the same on every processor.
    auto = float(f"{scale:.2g}") if flight.step.any() else 1.0
    return Stability(bend, float(flight.mass[worst]), int(flight.n[worst]), float(limit), auto)


def _noise_limit(probe: Probe, bend: float, last_step: float) -> float:
    """The scale above which noise would leave the last iterate about as far out as the start."""
    model = probe.model
    variance = model.dim * model.sigma**2 / _batch(model) / (1 - model.method.momentum)
    away = 0.0 if model.optimum is None else length(probe.start - model.optimum)
    reach = max(away, length(probe.start), 1.0)
    return bend * reach**2 / 4 / variance / float(last_step) if variance else math.inf


def _batch(model: Model) -> int:
    method = model.method
    return method.constant(model.workers) if isinstance(method, methods.Buffered) else 1


def _damping(model: Model, delay: Array) -> Array:
    """The share of the scheduled step that the method gives to gradients this late."""
    if isinstance(model.method, methods.DelayAdaptive):
        return model.workers / np.maximum(model.workers, delay)
    if isinstance(model.method, methods.StalenessScaled):
        return 1 / np.maximum(1, delay)
    if isinstance(model.method, methods.Buffered):
        return 1 / np.sqrt(1 + delay)
    return np.ones(len(delay))


def _counters(updates: int) -> Array:
    return np.unique(np.geomspace(1, updates, 2 + int(16 * math.log10(updates))).round()) - 1


def _steps_at(model: Model, n: Array) -> Array:
    return np.concatenate([model.steps(int(k), int(k) + 1) for k in n])


def _recorded(model: Model, trace: Trace) -> _Flight:
    n = _counters(trace.updates)
    steps, change = _steps_at(model, n), np.zeros(len(n) + 1)
    for rows in trace.chunks():
        used = rows["outcome"] <= BUFFERED
        asked, applied = rows["s"][used], rows["n"][used]
        weights = np.interp(applied, n, steps) * _damping(model, applied - asked) / _batch(model)
        change += np.bincount(np.searchsorted(n, asked), weights, len(change))
        change -= np.bincount(np.searchsorted(n, applied, "right"), weights, len(change))
    mass = np.cumsum(change)[:-1]
    return _Flight(n, np.minimum(steps, mass), mass)


def _expected(config: Config, model: Model) -> _Flight:
    updates = _horizon(config)
    n = _counters(updates)
    steps = _steps_at(model, n)
    edges = np.append(n, updates)
    means = np.append((steps[1:] + steps[:-1]) / 2, steps[-1])
    total = np.append(0, np.cumsum(steps + means * (np.diff(edges) - 1)))
    masses = [
        (np.interp(n + count, edges, total) - total[:-1]) * _damping(model, count - 1)
        for count in _counts(config, model, n, updates)
    ]
    mass = np.mean(masses, axis=0)
    return _Flight(n, np.minimum(steps, mass), mass)


def _horizon(config: Config) -> int:
    rate = config.worker_count / config.gradient_seconds if config.simulated else _FASTEST
    budgets = config.updates, config.gradients, config.seconds and min(config.seconds * rate, 1e15)
    return math.ceil(min((budget for budget in budgets if budget), default=1e6))


def _counts(config: Config, model: Model, n: Array, updates: int) -> list[Array]:
    """How many updates are in flight at each counter, in each of some equally likely cases."""
    if law := config.delays:
        later = np.unique(np.geomspace(1, updates, 4096).round()) - 1
        counts = []
        for share in np.linspace(1 / 32, 31 / 32, 16) if law.law == "uniform" else [1.0]:
            bound = np.minimum(law.scale * later**law.power, later)
            whole = np.ceil(bound) if law.law == "fixed" else (share * (bound // 1 + 1)) // 1
            asked = np.maximum.accumulate(later - whole)
            following = np.minimum(np.searchsorted(asked, n, "right"), len(later) - 1)
            delay = np.where(asked[following] > n, whole[following - 1], updates - 1 - n)
            counts.append(1 + delay)
        return counts
    method, count = model.method, np.full(len(n), float(model.workers))
    if config.backlog:
        count += config.backlog.scale * n**config.backlog.power
    if isinstance(method, methods.Rennala | methods.Synchronous):
        count[:] = 1
    elif isinstance(method, methods.Ringmaster):
        count = np.minimum(count, method.threshold or model.workers)
    return [np.clip(count / _batch(model), 1, updates - n)]
