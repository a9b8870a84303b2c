"""The loops that every engine shares, written once over parts that `jit.bind` supplies."""

import math
from typing import Any, NamedTuple

from dasgd.optim.methods.chain import Arrival

from .jit import Array, Kernel, assume, inlined, unbound
from .noise import blocks_for, normals, place
from .rows import APPLIED, BUFFERED, DISCARDED, NON_FINITE, took
from .vectors import add, can_add, copy, distance, fill, fingerprint, scale, squares

value: Kernel = unbound
gradient: Kernel = unbound
program: Kernel = unbound
project: Kernel = unbound
nearest: Kernel = unbound
direct: Kernel = unbound
verdict: Kernel = unbound
optimize: Kernel = unbound
move: Kernel = unbound
reset: Kernel = unbound
update: Kernel = unbound
measure: Kernel = unbound
watch: Kernel = unbound
advance: Kernel = unbound
DIM = 0  # where a loop is compiled for one tiny dimension, so that its vector loops unroll
EAGER = 0  # whether Y is replaced by its projection
SEPARABLE = 0  # whether the projection is `nearest`, of each coordinate alone
SINGLE = 0  # whether the iterate is float32
OWN_RULE = 0  # whether a user's rule decides the outcome, and so sees every gradient
STATEFUL = 0  # whether workers keep state

_LIMITS = 1.7976931348623157e308, 3.4028234663852886e38  # the largest float64 and float32
Y = 0  # the first row of `vectors`; the others are the transforms'
# `total` is Σ α[k]·X[k], followed by these.
MASS, TAKEN = -2, -1  # Σ α[k], and the latest step as really taken
# The columns of `Course.slots`: where in the pool X[s] and X[n] are, and where X[n+1] goes.
STALE, CURRENT, FRESH = range(3)


class Fixed(NamedTuple):
    """What stays the same through a run."""

    inputs: Any  # the program's
    optimum: Array  # empty when it is not known
    bounds: Array
    options: Array  # the chain's


class Course(NamedTuple):
    """A stretch of trace, prepared for replay."""

    rows: Array
    slots: Array
    steps: Array  # α[n+1] for each row
    spent: Array  # the gradients that arrived before each row
    noise: Array  # as `draw_rows` gives it, or empty to have it drawn on the way
    marks: Array  # the counters at which to take a reading, rising


class Work(NamedTuple):
    """The buffers of one replay."""

    buffers: Any  # the program's
    vectors: Array
    numbers: Array
    total: Array
    pool: Array  # the iterates that later rows need
    g: Array
    scratch: Array  # two vectors
    positions: Array
    noise: Array
    worker_vectors: Array
    worker_numbers: Array
    reached: Array  # the row that is being replayed, for a caller that meets an exception


def reset_loop(
    bounds: Array, vectors: Array, numbers: Array, total: Array, start: Array, x: Array
) -> None:
    """Y[0] is the start, and X[0] its projection."""
    for row in range(vectors.shape[0]):
        fill(vectors[row], 0.0)
    fill(numbers, 0.0)
    fill(total, 0.0)
    y = vectors[Y, : x.size]
    copy(start, y)
    project(bounds, y, x)


@inlined
def as_decided(outcome: int) -> int:
    return outcome


def update_loop(
    bounds: Array, options: Array, vectors: Array, numbers: Array, total: Array,
    x: Array, fresh: Array, stale: Array, g: Array, outcome: int, step: float,
    request: int, n: int, delay: int, worker: int, time: float, seconds: float, spent: int,
) -> int:  # fmt: skip
    """The master's job: deal with one gradient, which is overwritten, and return its outcome.

    Y and `total` change, and `fresh` receives X[n+1], only if that is APPLIED.
    """
    if outcome == DISCARDED and not OWN_RULE:
        return DISCARDED
    arrival = Arrival(outcome == APPLIED, request, n, delay, worker, time, seconds, spent, x, stale)
    step = direct(options, vectors, numbers, g, arrival, step)
    outcome = verdict(outcome)
    if outcome == BUFFERED and not can_add(g, 0.0, vectors[Y, : x.size], _LIMITS[SINGLE]):
        return NON_FINITE
    if outcome != APPLIED:
        return outcome
    step = optimize(options, vectors, numbers, g, arrival, step)
    return move(bounds, vectors, total, fresh, g, step)


def move_loop(
    bounds: Array, vectors: Array, total: Array, fresh: Array, g: Array, step: float
) -> int:
    y = vectors[Y, : g.size]
    if not can_add(g, -step, y, _LIMITS[SINGLE]):
        return NON_FINITE
    if SEPARABLE:  # one pass over the vectors, in place of three
        for i in range(g.size):
            y[i] += -step * g[i]
            fresh[i] = nearest(bounds, i, y[i])
            total[i] += step * fresh[i]
    else:
        add(g, -step, y)
        project(bounds, y, fresh)
        add(fresh, step, total[: g.size])
    if EAGER:
        copy(fresh, y)
    total[MASS] += step
    total[TAKEN] = step
    return APPLIED


@inlined
def ergodic(total: Array, x: Array, out: Array) -> None:
    """Equation 21. Before any step it is the current iterate."""
    if total[MASS] > 0:
        scale(total, 1 / total[MASS], out)
    else:
        copy(x, out)


def measure_loop(
    params: Any, optimum: Array, n: int, total: Array, x: Array, scratch: Array, reading: Array
) -> None:
    """Fill a reading, in the order of `rows.READING`."""
    average, spare = scratch[0, : x.size], scratch[1, : x.size]
    ergodic(total, x, average)
    gradient(params, x, spare)
    reading[0] = n
    reading[3] = squares(spare, 1.0)
    reading[1] = value(params, x)
    reading[4] = value(params, average)
    reading[2] = distance(x, optimum, spare) if optimum.size else math.nan
    reading[5] = distance(average, optimum, spare) if optimum.size else math.nan
    reading[6] = fingerprint(x)


@inlined
def unwatched(
    params: Any, total: Array, x: Array, stale: Array, scratch: Array, seen: Array, i: int
) -> None:
    pass


@inlined
def draw_rows(key: Array, rows: Array, blocks: int, positions: Array, noise: Array) -> None:
    """The first normals of each row's request, 4·blocks to a row."""
    for k in range(rows.size):
        place(positions, k, rows[k]["request"], blocks)
    normals(key, positions, rows.size * blocks, noise)


@inlined
def forget(vectors: Array, numbers: Array) -> None:
    for row in range(vectors.shape[0]):
        fill(vectors[row], 0.0)
    fill(numbers, 0.0)


def advance_loop(
    fixed: Fixed, course: Course, work: Work, readings: Array, seen: Array
) -> tuple[int, int]:
    """Replay the rows until one diverges or its outcome is not the recorded one.

    Returns that row's index and outcome, or the number of rows and APPLIED. After each row i,
    `watch` may write to `seen`.
    """
    rows, slots, marks, pool, g = course.rows, course.slots, course.marks, work.pool, work.g
    inputs, buffers, vectors, total = fixed.inputs, work.buffers, work.vectors, work.total
    dim = g.size
    if DIM:
        assume(dim == DIM), assume(len(g) == DIM), assume(len(total) == DIM + 2)
        assume(pool.shape[1] == DIM), assume(vectors.shape[1] == DIM)
    blocks = blocks_for(dim)
    together = work.positions.size // blocks  # short vectors share one vectorised draw
    own_vectors, own_numbers = work.worker_vectors[0], work.worker_numbers[0]
    mark = 0
    for first in range(0, rows.size, together):
        count, noise = min(together, rows.size - first), work.noise
        if course.noise.size:
            noise = course.noise[4 * blocks * first :]
        elif inputs.sigma > 0:
            draw_rows(buffers.key, rows[first : first + count], blocks, work.positions, noise)
        for k in range(count):
            i = first + k
            row, work.reached[0] = rows[i], i
            request, n, worker = int(row["request"]), int(row["n"]), int(row["worker"])
            recorded = APPLIED if row["outcome"] == NON_FINITE else int(row["outcome"])
            stale = pool[slots[i, STALE], :dim]
            x, fresh = pool[slots[i, CURRENT], :dim], pool[slots[i, FRESH], :dim]
            if STATEFUL:
                own_vectors, own_numbers = work.worker_vectors[worker], work.worker_numbers[worker]
                if row["reset"]:
                    forget(own_vectors, own_numbers)
            drawn = noise[4 * blocks * k :]
            program(inputs, buffers, drawn, own_vectors, own_numbers, stale, g, request, worker)
            outcome = update(
                fixed.bounds, fixed.options, vectors, work.numbers, total, x, fresh, stale, g,
                recorded, course.steps[i], request, n, n - row["s"], worker, row["time"],
                took(row["service"], row["transit"]), course.spent[i],
            )  # fmt: skip
            if outcome != recorded:
                return i, outcome
            watch(inputs.params, total, x, stale, work.scratch, seen, i)
            if outcome == APPLIED and mark < marks.size and marks[mark] == n + 1:
                out = readings[mark]
                measure(inputs.params, fixed.optimum, n + 1, total, fresh, work.scratch, out)
                mark += 1
    work.reached[0] = rows.size
    return rows.size, APPLIED


def members_loop(
    fixed: Fixed,
    course: Course,
    work: Work,
    first: int,
    starts: Array,
    readings: Array,
    endings: Array,
    finals: Array,
) -> None:
    """Replay one course for members `first`, `first + 1` and so on, from one start or one each.

    A member's first reading is at n = 0. Its ending is what `advance` returned, and its final
    iterate is the last good one.
    """
    dim, last = work.g.size, course.rows.size - 1
    for m in range(finals.shape[0]):
        work.buffers.key[1] = first + m
        for worker in range(work.worker_numbers.shape[0]):
            forget(work.worker_vectors[worker], work.worker_numbers[worker])
        x, out = work.pool[0, :dim], readings[m]
        reset(fixed.bounds, work.vectors, work.numbers, work.total, starts[m % starts.shape[0]], x)
        measure(fixed.inputs.params, fixed.optimum, 0, work.total, x, work.scratch, out[0])
        row, outcome = advance(fixed, course, work, out[1:], out)
        endings[m, 0], endings[m, 1] = row, outcome
        slot = course.slots[last, FRESH] if row > last else course.slots[row, CURRENT]
        copy(work.pool[slot, :dim], finals[m])
