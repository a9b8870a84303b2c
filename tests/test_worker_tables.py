"""The methods for workers with different data, against separate NumPy versions."""

import numpy as np
import pytest
from helpers import assert_sound
from hypothesis import given
from hypothesis import strategies as st
from test_methods import CENTER, SPECTRUM, START, config, schedule, workers

import dasgd

METHODS = [
    {"name": "malenia"},
    {"name": "ia2sgd"},
    {"name": "ringleader"},
    {"name": "ringleader", "move": True},
    {"name": "rescaled"},
    {"name": "fedasync"},
    {"name": "fedasync", "power": 0.8},
]


def by_hand(method, trace, count):
    """The last iterate. Only the order of the workers, and their times, are read from the trace."""
    name, y = method["name"], START.copy()
    xs, at = [np.clip(y, -1, 1)], [0] * count
    table, following, unserved = {}, {}, set()
    for row in trace.to_frame().dropna(subset="service").itertuples():
        n, w = len(xs) - 1, row.worker
        assert row.s == at[w]
        g, step = SPECTRUM * (xs[at[w]] - CENTER), 2 / (n + 31)
        if name == "fedasync":
            step *= (1 + n - at[w]) ** -method.get("power", 0.5)
            g = xs[n] - (xs[at[w]] - g)
        elif name == "rescaled":
            table.setdefault(w, []).append(row.service + row.transit)
            t = {worker: np.mean(times) for worker, times in table.items()}
            step *= t[w] / np.mean([1 / one for one in t.values()]) / (count * max(t.values()))
        else:
            if name == "ia2sgd":
                table[w] = []
            served = unserved and w not in unserved
            (following if served else table).setdefault(w, []).append(g)
            if served or len(table) < count:
                at[w] = n if method.get("move") else at[w]
                continue
            g = np.mean([np.mean(own, axis=0) for own in table.values()], axis=0)
            if name == "malenia":
                table, at = {}, [n + 1] * count
            if name == "ringleader":
                unserved = (unserved or set(table)) - {w}
                if not unserved:
                    table, following = following, {}
        y = y - step * g
        xs.append(np.clip(y, -1, 1))
        at[w] = n + 1
    return xs[-1]


@pytest.mark.parametrize("method", METHODS, ids=str)
@pytest.mark.parametrize("engine", ["virtual", "cluster"])
def test_it_equals_numpy(method, engine):
    slow = workers([1, 1, 2, 3, 6], 0.0005)
    run = dasgd.run(config(method, engine=engine, workers=slow, processes=2, gradients=300), "run")
    assert assert_sound("run").summary["updates"] > 3
    np.testing.assert_allclose(run.x, by_hand(method, run.trace, 5), rtol=1e-10)


class TwoWorkers:
    """f₁ = (x - 4)² and f₂ = 2(x + 3)²."""

    dim = 1

    def gradient(self, x, rng, worker):
        return 4 * (x + 3) if worker else 2 * (x - 4)


@pytest.mark.parametrize(
    "name, limit",
    [("dasgd", 0.5), *((name, -2 / 3) for name in ("malenia", "ia2sgd", "ringleader", "rescaled"))],
)
def test_only_the_corrected_methods_find_the_optimum_of_the_mean(name, limit):
    groups = [{"slowdown": {"seconds": 1.0}}, {"slowdown": {"seconds": 2.0}}]
    keys = {"engine": "virtual", "seconds": 2000, "gradient_seconds": 0, "workers": groups}
    step = {"schedule": "constant", "scale": 0.002}
    run = dasgd.run({"problem": TwoWorkers(), "method": name, "step": step, **keys})
    assert run.x[0] == pytest.approx(limit, abs=0.02)


@given(st.lists(st.integers(1, 30), min_size=1, max_size=7))
def test_ringleaders_delays_stay_within_two_rounds(ticks):
    trace = schedule(dasgd.load_config(config("ringleader", workers=workers(ticks), gradients=400)))
    assert trace["delay"].max() <= 2 * len(ticks) - 2


@given(
    st.sampled_from(["malenia", "ia2sgd", "ringleader"]),
    st.lists(st.lists(st.integers(1, 200), max_size=4, unique=True), min_size=1, max_size=4),
)
def test_a_table_never_waits_for_a_worker_that_has_left(name, scripts):
    groups = [{}]
    for script in scripts:
        times = [0.0, *(tick / 1000 for tick in sorted(script))]
        groups.append({"join": times[::2], "leave": times[1::2], "slowdown": {"seconds": 0.004}})
    trace = schedule(dasgd.load_config(config(name, workers=groups, gradients=None, seconds=0.4)))
    assert (trace["time"][trace["outcome"] == "applied"] > 0.3).sum() >= 10
