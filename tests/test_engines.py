import hashlib

import numpy as np
import pytest
from helpers import cli, cli_json, small

import dasgd

MECHANISMS = {
    "none": {},
    "slowdown": {"workers": [{"count": 2}, {"slowdown": {"seconds": 0.001, "law": "pareto"}}]},
    "lag": {"workers": [{"count": 2}, {"lag": {"scale": 0.05, "power": 1.5}}]},
    "backlog": {"backlog": {"scale": 0.1, "power": 1}},
}
ENGINES = {
    "cluster": {"engine": "cluster"},
    "hosted": {"engine": "cluster", "processes": 2},
    "shared": {"engine": "shared"},
    "virtual": {},
}
BOTH = [(e, m) for e in ENGINES for m in MECHANISMS if (e, m) != ("shared", "backlog")]


def assert_replays(run):
    again = dasgd.replay(run.folder)
    assert again.summary["verified"]
    assert hashlib.sha256(again.x.tobytes()).hexdigest() == run.summary["sha256"]
    assert np.array_equal(again.average, run.average)


@pytest.mark.parametrize(("engine", "mechanism"), BOTH)
def test_a_run_equals_the_replay_of_its_trace(engine, mechanism):
    problem = {"name": "rosenbrock", "dim": 2, "noise": 1.0}
    run = dasgd.run(small(problem=problem, **ENGINES[engine], **MECHANISMS[mechanism]))
    assert run.summary["updates"] == 2000
    assert sorted(run.trace["request"]) == list(range(run.trace.rows))
    assert_replays(run)


@pytest.mark.parametrize("mechanism", ["slowdown", "lag", "backlog"])
def test_a_million_dimensions_replay(mechanism):
    problem = {"name": "rosenbrock", "dim": 10**6, "noise": 1.0}
    assert_replays(
        dasgd.run(small(engine="cluster", updates=30, problem=problem, **MECHANISMS[mechanism]))
    )


@pytest.mark.parametrize("engine", ["cluster", "shared"])
@pytest.mark.parametrize("constraint", ["none", "box"])
def test_plain_numpy_fed_the_s_column_ends_at_the_same_iterate(engine, constraint):
    start = np.linspace(0.2, 1.4, 10)
    low, high = (0.5, 0.9) if constraint == "box" else (-np.inf, np.inf)
    table = {"set": "box", "low": low, "high": high} if constraint == "box" else "none"
    problem = {"name": "rosenbrock", "dim": 10, "start": start}
    run = dasgd.run(small(engine=engine, problem=problem, constraint=table, **MECHANISMS["lag"]))

    y, xs, steps = start.copy(), [start.clip(low, high)], []
    for n, s in enumerate(run.trace["s"][run.trace["outcome"] == "applied"]):
        x, g = xs[s], np.zeros(10)
        gap = x[1:] - x[:-1] ** 2
        g[:-1] -= 4000 * x[:-1] * gap + 2 * (1 - x[:-1])
        g[1:] += 2000 * gap
        steps.append(0.01 / ((n + 1001) * np.log(n + 1001)))
        y -= steps[-1] * g
        xs.append(y.clip(low, high))
    np.testing.assert_allclose(run.x, xs[-1], rtol=1e-10)
    np.testing.assert_allclose(run.average, np.average(xs[1:], 0, steps), rtol=1e-10)


def test_the_quickstart_from_the_command_line():
    summary = cli_json("run", "quickstart", "-o", "first", "--set", "processes=1")
    assert summary["status"] == "finished" and summary["value"] < 1
    assert summary["delay_exponent"] == pytest.approx(1.5, abs=0.1)
    assert "bit for bit" in cli("replay", "first").stdout


@pytest.mark.parametrize(
    "name", ["bounded", "sublinear", "linear", "polynomial", "backlog", "slowdown"]
)
def test_each_packaged_regime_shows_its_exponent_and_converges(name):
    run = dasgd.run(name, changes={"engine": "virtual"})
    assert run.summary["delay_exponent"] == pytest.approx(run.config.exponent, abs=0.1)
    assert run.summary["value"] < 1 and run.summary["assumption2"]["consistent"]


@pytest.mark.parametrize("engine", ["cluster", "shared", "virtual"])
def test_too_large_a_step_diverges_and_keeps_the_last_good_state(engine):
    run = dasgd.run(small(engine=engine, constraint="none"), changes={"step.scale": 50})
    assert run.summary["status"] == "diverged" and run.summary["updates"] < 2000
    assert np.isfinite(run.x).all() and "non-finite" in run.trace["reason"]
    again = dasgd.replay(run.folder)
    assert again.summary["verified"] and again.summary["status"] == "diverged"


@pytest.mark.parametrize("mechanism", ["lag", "backlog"])
def test_real_workers_reenact_a_trace_to_the_same_hash(mechanism):
    run = dasgd.run(small(updates=500, **MECHANISMS[mechanism]))
    live = dasgd.replay(run.folder, engine="cluster")
    assert live.summary["sha256"] == run.summary["sha256"]
    assert np.array_equal(live.trace["s"], run.trace["s"])


def test_the_same_seed_gives_the_same_virtual_trace():
    seals = [dasgd.run(small(seed=seed, **MECHANISMS["slowdown"])).trace.seal for seed in (1, 1, 2)]
    assert seals[0] == seals[1] != seals[2]


def test_a_budget_of_seconds_does_not_wait_for_stragglers():
    workers = [{"count": 2}, {"slowdown": {"seconds": 1e6}}]
    for engine in ("virtual", "cluster", "shared"):
        run = dasgd.run(small(engine=engine, updates=None, seconds=0.2005, workers=workers))
        assert run.summary["status"] == "finished" and run.summary["groups"][1]["pending"] == 1
        assert run.trace["time"].max() <= 0.2005
        assert engine != "virtual" or run.summary["updates"] == 400


def test_float32_stays_float32_and_replays():
    run = dasgd.run(small(engine="cluster"), changes={"problem.dtype": "float32"})
    assert run.x.dtype == np.float32
    assert_replays(run)
    wide = dasgd.replay(run.folder, changes={"problem.dtype": "float64"})
    np.testing.assert_allclose(run.x, wide.x, atol=1e-3)
