from pathlib import Path

import numpy as np
import pytest
from helpers import ROOT

import dasgd

torch = pytest.importorskip("torch")
nn = torch.nn

MODEL = """
import numpy as np
from torch import nn

import dasgd

def build():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 4))
    y = (X[:, 0] * X[:, 1] > 0).astype(int)
    layers = nn.Linear(4, 32), nn.BatchNorm1d(32), nn.ReLU(), nn.Dropout(0.1), nn.Linear(32, 2)
    layers[0].bias.requires_grad = False
    train, test = (X[:200], y[:200]), (X[200:], y[200:])
    return dasgd.TorchProblem(nn.Sequential(*layers), nn.CrossEntropyLoss(), train, test=test)
"""
CONFIG = {"updates": 400, "workers": 2, "step": {"schedule": "constant", "scale": 0.1}}
X = np.random.default_rng(0).normal(size=(1500, 3))
Y = X @ [[1.0], [2.0], [3.0]]


def test_a_network_from_a_file_learns_in_float32_and_replays():
    Path("model.py").write_text(MODEL)
    config = CONFIG | {"problem": {"file": "model.py:build"}}
    state = torch.get_rng_state()
    run = dasgd.run(config)
    assert (run.x.dtype, run.x.size) == (np.float32, 4 * 32 + 2 * 32 + 33 * 2)
    assert run.summary["held_out"]["accuracy"] > 0.85
    assert dasgd.replay(run.folder, config).summary["verified"]
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize("form", ["arrays", "dataset"])
def test_a_linear_module_has_the_gradient_of_least_squares(form):
    pairs = [(torch.tensor(a), torch.tensor(b)) for a, b in zip(X, Y, strict=True)]
    data = (X, Y) if form == "arrays" else pairs
    module = nn.Linear(3, 1, bias=False).double()
    problem = dasgd.TorchProblem(module, nn.MSELoss(), data, batch=5000, l2=0.5)
    x = np.array([0.5, -1.0, 2.0])
    residual = X @ x - Y[:, 0]
    gradient = 2 * X.T @ residual / len(X) + 0.5 * x
    assert problem.value(x) == pytest.approx(np.mean(residual**2) + 0.25 * x @ x)
    assert problem.full_gradient(x) == pytest.approx(gradient)
    assert problem.gradient(x, np.random.default_rng(1)) == pytest.approx(gradient, abs=0.5)
    assert problem.module_at(x).weight.tolist() == [x.tolist()] != module.weight.tolist()


def test_a_gradient_depends_on_its_request_alone():
    normed = nn.utils.parametrizations.spectral_norm(nn.Linear(3, 8))
    module = nn.Sequential(normed, nn.BatchNorm1d(8), nn.Dropout(0.5), nn.Linear(8, 1))
    problem = dasgd.TorchProblem(module, nn.MSELoss(), (X, Y))
    x = problem.start + 0.3
    first, value = problem.gradient(x, np.random.default_rng(1)), problem.value(x)
    assert not np.array_equal(problem.gradient(x, np.random.default_rng(2)), first)
    problem.gradient(5 * x, np.random.default_rng(3))
    assert np.array_equal(problem.gradient(x, np.random.default_rng(1)), first)
    assert problem.value(x) == value


def test_batch_norm_is_evaluated_with_the_statistics_of_the_data():
    data, test = (10 + 4 * X, X), (10 + 4 * X[:2], X[:2])
    problem = dasgd.TorchProblem(nn.BatchNorm1d(3), nn.MSELoss(), data, test=test)
    norm = problem.module_at(problem.start)
    assert norm.running_mean.numpy() == pytest.approx(10 + 4 * X.mean(0), rel=1e-4)
    assert problem.held_out(problem.start)["loss"] < 0.01


def test_with_batch_norm_the_full_gradient_is_that_of_the_value():
    module = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Dropout(), nn.Linear(4, 1))
    problem = dasgd.TorchProblem(module.double(), nn.MSELoss(), (X, Y))
    x = problem.start
    slopes = [(problem.value(x + h) - problem.value(x - h)) / 2e-6 for h in 1e-6 * np.eye(x.size)]
    assert problem.full_gradient(x) == pytest.approx(slopes, abs=1e-6)


def test_a_network_passed_from_python_runs_on_shared_memory():
    problem = dasgd.TorchProblem(nn.Linear(3, 1), nn.MSELoss(), (X, Y))
    config = CONFIG | {"problem": problem, "engine": "shared", "workers": 1}
    run = dasgd.run(config)
    assert run.x == pytest.approx([1, 2, 3, 0], abs=1e-3)
    assert dasgd.replay(run.folder, config).summary["verified"]


@pytest.mark.parametrize(
    ("loss", "data", "message"),
    [
        (nn.MSELoss(reduction="sum"), (X, Y), "mean over a batch"),
        (nn.MSELoss(), (X, Y[1:]), "as many rows"),
        (nn.MSELoss(), torch.utils.data.DataLoader([(1, 2)]), "DataLoader"),
    ],
)
def test_bad_parts_are_refused(loss, data, message):
    with pytest.raises(dasgd.InputError, match=message):
        dasgd.TorchProblem(nn.Linear(3, 1), loss, data)


def test_the_example_reads_digits():
    changes = {"engine": "virtual", "updates": 1500}
    run = dasgd.run(ROOT / "examples/digits/config.toml", changes=changes)
    assert run.summary["held_out"]["accuracy"] > 0.87
