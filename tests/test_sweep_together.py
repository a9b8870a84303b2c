"""Cells that are computed in one pass have the bits of the same runs made alone."""

import os
import signal

import numpy as np
import pytest
from sweeps import SCALES, config, no_report, sweep  # noqa: F401

import dasgd
from dasgd.engines import simulation
from dasgd.studies.sweep import stream, together

long = pytest.mark.long
GRID = [0.001, 0.003, 0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.6, 1.0, 1e30, 1e307]
FREE = {"constraint": {"set": "none"}}
WIDE = {"problem": {"name": "quadratic", "dim": 37, "noise": 0.1}}
LOCAL = {"steps": 3, "step": 0.1, "optimizer": "nesterov"}


def mix(keys, in_lanes=True, marks=long):
    return pytest.param(keys, in_lanes, marks=marks, id=str(keys))


@pytest.mark.parametrize(
    ("keys", "in_lanes"),
    [
        mix({}, marks=()),
        mix(FREE | WIDE | {"step": {"schedule": "1/n^0.6", "warmup": 20}}),
        mix(FREE | {"method": {"name": "rennala", "batch": 3, "projection": "eager"}}),
        mix({"method": {"name": "ringmaster", "threshold": 2, "restart": True}}),
        mix({"method": {"name": "ringleader", "optimizer": "adam"}}),
        mix({"method": {"name": "delay-compensated"}, "step": {"schedule": "cosine"}}),
        mix(FREE | WIDE | {"method": {"name": "fedasync", "local": LOCAL}}),
        mix({"problem": {"name": "tridiagonal", "dim": 9, "noise": 0.1, "heterogeneity": 1}}),
        mix({"problem": {"name": "rosenbrock", "dim": 6, "noise": 1}, "constraint": None}),
        mix({"workers": [{"count": 2}, {"join": 0.02, "leave": 0.06, "lag": {"scale": 5}}]}),
        mix({"updates": 300, "backlog": {"scale": 0.3, "power": 1}, "workers": 3}),
        mix({"problem": WIDE["problem"] | {"dim": 301}, "workers": 100}),
        mix({"evaluation": {"every": 3, "readings": 10}}),
        mix({"method": {"name": "dasgd", "clip": 1}}, False),
        mix({"method": {"compress": {"name": "top-k", "keep": 0.5, "feedback": True}}}, False),
        mix({"problem": WIDE["problem"] | {"dtype": "float32"}}, False),
    ],
)
def test_every_reading_is_that_of_the_run_alone(keys, in_lanes, monkeypatch):
    made, pack = [], together.Pack
    monkeypatch.setattr(together, "Pack", lambda *given: made.append(len(given[2])) or pack(*given))
    monkeypatch.setattr(stream, "_NOISE", 100)
    table, vary = config(**keys), {"step.scale": GRID}
    one_by_one = sweep(table, vary=vary, runs=1)
    assert not made
    monkeypatch.setattr(together, "LANES_FROM", 0)
    monkeypatch.setattr(together, "THREADS_FROM", 0)
    found = sweep(table, vary=vary, runs=1, jobs=2)
    assert (8 in made) == in_lanes
    (contender,), (seed,) = found.comparison.findings.contenders, found.summary["seeds"]["tuning"]
    for scale, trial in zip(GRID, contender.trials, strict=True):
        cell, same = (one.comparison.cells[trial.cells[0]] for one in (found, one_by_one))
        assert cell.status == same.status
        np.testing.assert_equal(cell.curve, same.curve)
        run = dasgd.run(
            found.winners[contender.method], changes={"seed": seed, "step.scale": scale}
        )
        readings = len(run.metrics["n"]) - (run.summary["status"] == "diverged")
        for name, column in run.metrics.items():
            own = cell.curve[{"n": "updates", "time": "seconds"}.get(name, name)]
            np.testing.assert_equal(own[:readings], column[:readings], err_msg=name)


def test_settings_with_the_same_arrivals_simulate_them_once(monkeypatch):
    budgets, arrivals = [], simulation.arrivals

    def counted(config, *given):
        budgets.append(config.gradients)
        return arrivals(config, *given)

    monkeypatch.setattr(simulation, "arrivals", counted)
    sweep(config(), vary=SCALES | {"method.name": ["dasgd", "buffered"]}, reruns=3)
    assert budgets.count(300) == 2 * (2 + 3)


def test_a_pass_ends_once_all_its_cells_have_diverged():
    table = config(gradients=10**12, constraint={"set": "box", "low": -1e308, "high": 1e308})
    assert sweep(table, vary={"step.scale": [50, 60]}).summary["diverged"] == 6


def test_a_long_pass_shows_its_progress_and_stops_at_ctrl_c():
    class Impatient(dasgd.Observer):
        def show(self, progress):
            if progress.done:
                os.kill(os.getpid(), signal.SIGINT)

    vary = {"step.scale": {"low": 0.001, "high": 0.1, "count": 50}}
    with pytest.raises(KeyboardInterrupt, match=r"0 cells are saved.*`out='a b'`"):
        sweep(config(gradients=190_000), "a b", vary=vary, runs=1, observer=Impatient())
