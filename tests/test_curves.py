"""Held-out curves, what they cost, and stopping a run at one of their readings."""

import os
import types
from pathlib import Path

import numpy as np
import pytest
from helpers import advances, assert_sound, cli_json, ends, small, start, until, write_config
from hypothesis import given
from hypothesis import strategies as st

import dasgd
from dasgd.engines.marks import gap, marks, marks_until

UNEQUAL = {"count": 3, "slowdown": {"seconds": 0.01, "law": "exponential"}}


def bowl(**keys):
    """Its held-out score is the first coordinate, which falls from 1."""
    problem = types.SimpleNamespace(
        dim=2,
        start=np.ones(2),
        gradient=lambda x, rng: x + rng.normal(size=2) / 10,
        value=lambda x: float(x @ x),
        held_out=lambda x: {"first": x[0], "χ²": 1, "absent": None, "undefined": np.nan},
    )
    step = {"schedule": "constant", "scale": 0.01}
    return small(**{"problem": problem, "step": step, "updates": 200, "workers": UNEQUAL} | keys)


@pytest.fixture
def network():
    """A classifier on 800 rows, with 200 held out. `rows` counts what goes through it."""
    torch = pytest.importorskip("torch")
    rows = {True: 0, False: 0}

    class Counting(torch.nn.Linear):
        def forward(self, inputs):
            rows[self.training] += len(inputs)
            return super().forward(inputs)

    torch.manual_seed(0)
    inputs = np.random.default_rng(0).normal(size=(1000, 5)).astype(np.float32)
    targets = inputs[:, :3].argmax(1)
    train, test = (inputs[:800], targets[:800]), (inputs[800:], targets[800:])
    problem = dasgd.TorchProblem(
        Counting(5, 3), torch.nn.CrossEntropyLoss(), train, batch=16, test=test
    )
    config = bowl(problem=problem, step={"schedule": "constant", "scale": 0.1})
    return types.SimpleNamespace(config=config, problem=problem, rows=rows, test=test, torch=torch)


def test_each_held_out_point_is_the_score_of_the_module_at_that_iterate(network):
    run = dasgd.run(network.config)
    n, (inputs, targets) = run.metrics["n"], map(network.torch.tensor, network.test)
    assert len(n) > 8 and len(set(np.diff(n[:-1]))) == 1
    for index in (1, 4, len(n) - 1):
        x = dasgd.replay(run, network.config, changes={"updates": int(n[index])}).x
        outputs = network.problem.module_at(x)(inputs).detach()
        loss = float(network.torch.nn.functional.cross_entropy(outputs, targets))
        assert run.metrics["held_out_loss"][index] == pytest.approx(loss, rel=1e-5)
        accuracy = float((outputs.argmax(1) == targets).double().mean())
        assert run.metrics["held_out_accuracy"][index] == pytest.approx(accuracy)
    assert run.summary["held_out"]["loss"] == run.metrics["held_out_loss"][-1]
    assert dasgd.load(run.folder).to_frame().equals(run.to_frame())


@pytest.mark.parametrize(
    "keys",
    [{"updates": 20}, {"updates": 300}, {"updates": None, "seconds": 1, "method": "buffered"}],
)
def test_evaluation_pushes_no_more_rows_than_training(network, keys):
    run = dasgd.run(network.config | keys)
    assert 0 < network.rows[False] - 2 * 200 <= 16 * run.metrics["gradients"][-1]
    assert np.isnan(run.metrics["gradient_norm2"]).all() and len(run.metrics["n"]) >= 6
    assert any("fixed sample" in note for note in run.summary["notes"])


@pytest.mark.parametrize("updates", [30, 600])
def test_the_rows_for_batch_norms_statistics_count_too(network, updates):
    nn, rows = network.torch.nn, []
    module = nn.Sequential(nn.BatchNorm1d(5), nn.Linear(5, 3))
    module[1].register_forward_hook(
        lambda part, inputs, out: rows.append(0 if part.training else len(out))
    )
    problem = dasgd.TorchProblem(
        module, nn.CrossEntropyLoss(), network.test, batch=16, test=network.test
    )
    dasgd.run(network.config | {"problem": problem, "updates": updates})
    assert 0 < sum(rows) - 2 * (200 + 200) <= 16 * updates


def test_evaluation_can_be_exact_or_off(network):
    asked = {"every": 50, "rows": 1000, "gradient_norm": True}
    run = dasgd.run(network.config | {"evaluation": asked})
    assert run.metrics["n"].tolist() == [0, 50, 100, 150, 200]
    assert run.summary["value"] == pytest.approx(network.problem.value(run.x))
    assert np.isfinite(run.metrics["gradient_norm2"]).all()
    assert not any("sample" in note for note in run.summary["notes"])
    off = dasgd.run(network.config | {"evaluation": {"readings": 0}})
    assert off.metrics["n"].tolist() == [0, 200] and off.summary["sha256"] == run.summary["sha256"]


def test_exported_weights_load_into_the_module(network):
    safetensors = pytest.importorskip("safetensors.torch")
    run = dasgd.run(network.config)
    with pytest.raises(dasgd.InputError, match="never run"):
        dasgd.export(run.folder, "model.safetensors")
    module = network.torch.nn.Linear(5, 3)
    path = dasgd.export(run.folder, "model.safetensors", config=network.config)
    module.load_state_dict(safetensors.load_file(path))
    flat = network.torch.nn.utils.parameters_to_vector(module.parameters())
    assert np.array_equal(flat.detach().numpy(), run.x)
    with pytest.raises(dasgd.InputError, match="did not train a TorchProblem"):
        dasgd.export(dasgd.run(small(updates=5)), "other.safetensors")


@given(st.integers(1, 50), st.integers(1, 30), st.integers(1, 10**7))
def test_even_readings_stay_even_and_few_however_long_the_run(every, readings, last):
    config = dasgd.load_config(small(evaluation={"every": every, "readings": readings}))
    kept = marks_until(config, 1, last)
    assert np.array_equal(kept[:-1], np.arange(gap(config, last), last, gap(config, last)))
    assert min(readings, last // every) <= len(kept) <= 2 * readings
    assert next(marks(config, 1, last)) > last


@pytest.mark.parametrize("engine", ["virtual", "cluster"])
def test_a_run_that_outgrows_its_readings_keeps_every_other(engine, capfd):
    run = dasgd.run(bowl(engine=engine, evaluation={"every": 5, "readings": 4}), "out")
    assert run.metrics["n"].tolist() == list(range(0, 201, 40))
    assert dasgd.load("out").to_frame().equals(run.to_frame())
    assert "Traceback" not in capfd.readouterr().err


@pytest.mark.parametrize("redraw", [[], ["timings"]])
def test_an_ensemble_has_held_out_curves_and_their_costs(redraw):
    config = bowl(updates=30, ensemble={"redraw": redraw})
    run = dasgd.run(config, runs=3, jobs=1)
    alone = [dasgd.run(config | {"member": member}).metrics for member in range(3)]
    for name, column in {"held_out_first": "held_out_first_mean", "time": "time"}.items():
        np.testing.assert_allclose(run.ensemble[column], np.mean([one[name] for one in alone], 0))
    assert np.array_equal(run.ensemble["bytes"], run.metrics["bytes"])
    assert run.members["held_out_first"].tolist() == [one["held_out_first"][-1] for one in alone]
    assert "held_out_absent" not in run.metrics


@pytest.mark.parametrize(
    "keys",
    [
        {},
        {"method": lambda update: update.apply()},
        {"workers": 1, "delays": {"scale": 2, "power": 0}},
    ],
)
def test_a_simulated_run_stops_at_the_first_reading_that_reaches_its_target(keys):
    whole = dasgd.run(bowl(**keys)).metrics
    config = bowl(stop={"measure": "held_out_first", "below": 0.5}, **keys)
    run = dasgd.run(config)
    assert run.summary["updates"] == whole["n"][np.argmax(whole["held_out_first"] <= 0.5)] < 200
    assert run.summary["status"] == "finished" and "target" in run.summary["message"]
    assert run.summary["held_out"]["first"] == run.x[0] <= 0.5
    assert dasgd.replay(run, config, verify=True).summary["sha256"] == run.summary["sha256"]


@pytest.mark.parametrize("redraw", [[], ["timings"]])
def test_members_of_a_stopped_run_end_with_it_under_the_same_schedule(redraw):
    step, stop = {"schedule": "cosine", "scale": 0.02}, {"measure": "value", "below": 0.5}
    run = dasgd.run(bowl(step=step, stop=stop, ensemble={"redraw": redraw}), runs=2, jobs=1)
    assert run.members["updates"].tolist() == [run.summary["updates"]] * 2 < [200]
    assert run.members["sha256"][0].tobytes().hex() == run.summary["sha256"]


def test_a_target_that_the_run_cannot_have_is_refused_at_once():
    with pytest.raises(dasgd.InputError, match="held_out_first"):
        dasgd.run(bowl(stop={"measure": "held_out_frist", "below": 0.5}), "out")
    assert not Path("out").exists()


def test_a_real_run_is_evaluated_and_stopped_from_outside_the_masters_loop():
    config = bowl(engine="cluster", updates=10**9, stop={"measure": "value", "below": 0.5})
    config["problem"].held_out = lambda x: {"process": os.getpid(), "nice": os.nice(0)}
    run = dasgd.run(config)
    reached = np.argmax(run.metrics["value"] <= 0.5)
    assert os.getpid() not in run.metrics["held_out_process"][1 : reached + 1]
    assert run.metrics["held_out_nice"][reached] == 19 and run.summary["status"] == "finished"
    assert dasgd.replay(run, config, verify=True).summary["verified"]


@pytest.mark.parametrize("engine", ["virtual", "cluster", "shared"])
def test_an_observer_stops_a_run_well(engine):
    class Enough(dasgd.Observer):
        def reading(self, values):
            if values["n"] >= 100:
                self.stop()

    run = dasgd.run(small(engine=engine, updates=10**9, workers=2), "out", observer=Enough())
    assert run.summary["status"] == "finished" and "observer" in run.summary["message"]
    assert assert_sound("out").summary["updates"] >= 100


@pytest.mark.parametrize("evaluation", [{}, {"every": 1, "readings": 3}])
def test_readings_that_other_threads_evaluate_are_those_of_one_core(evaluation):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(300, 6)), rng.normal(size=300)
    np.savez("d.npz", X=X, y=y)
    problem = {"name": "least-squares", "data": "d.npz", "test": "d.npz", "intercept": False}
    config = bowl(problem=problem, evaluation=evaluation)
    alone, together = (dasgd.run(config, jobs=jobs).metrics for jobs in (1, 3))
    for name in alone:
        assert np.array_equal(alone[name], together[name], equal_nan=True)
    x = dasgd.run(config, changes={"updates": int(together["n"][2])}).x
    assert together["value"][2] == pytest.approx(np.mean((X @ x - y) ** 2) / 2)


def test_tensorboard_gets_the_curves():
    events = pytest.importorskip("tensorboardX.proto.event_pb2")
    run = dasgd.run(bowl(), tensorboard="board")
    data, curve = next(Path("board").iterdir()).read_bytes(), {}
    while data:  # each record is a length, its checksum, an event and its checksum
        size = int.from_bytes(data[:8], "little")
        event, data = events.Event.FromString(data[12 : 12 + size]), data[16 + size :]
        for value in event.summary.value:
            if value.tag == "held_out_first":
                curve[event.step] = value.simple_value
    assert list(curve) == run.metrics["n"].tolist()
    np.testing.assert_allclose(list(curve.values()), run.metrics["held_out_first"], rtol=1e-6)


def test_watch_follows_a_run_from_another_process():
    stuck = {"name": "stuck", "slowdown": {"seconds": 1000}}
    workers = [{"slowdown": {"seconds": 0.005}}, stuck]
    master = start(
        "run", write_config(small(engine="cluster", updates=10**9, workers=workers)), "-o", "out"
    )
    advances("out")
    watcher = start("watch", "out", "--every", 0.1)
    seen = cli_json("watch", "out", "--once")
    oldest = seen["workers"][0]
    assert seen["status"] == "running" and seen["rate"] > 0 and len(seen["curves"]["value"]) > 5
    assert (oldest["group"], oldest["state"], oldest["age"]) == ("stuck", "busy", seen["updates"])
    until(lambda: "Running" in watcher.log.read_text())
    master.terminate()
    ends(master, 130)
    assert f"Interrupted: {dasgd.load('out').summary['updates']:,} of" in ends(watcher, 130)
