import os
import pickle
import runpy
import shutil
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse
from helpers import ROOT
from scipy.special import logsumexp, softmax
from sklearn.datasets import dump_svmlight_file, load_breast_cancer
from sklearn.linear_model import LogisticRegression

import dasgd
from dasgd.inputs import data
from dasgd.inputs.assembly import build_objective
from dasgd.optim.kernels.noise import make_key
from dasgd.optim.program import Program

RNG = np.random.default_rng(0)
X = RNG.normal(size=(41, 6)) * (RNG.random((41, 6)) < 0.6)
WEIGHTS = RNG.uniform(0, 3, 41)
LABELS = {
    "least-squares": RNG.normal(size=41),
    "logistic": RNG.choice([2, 7], 41),
    "softmax": RNG.choice([-1, 3, 4], 41),
}


def objective(workers=1, **problem):
    return build_objective(dasgd.load_config({"problem": problem}).problem, workers)


def drawn(found, x, request, worker=0, member=0):
    g = np.empty_like(x)
    Program(found, 0.0, x.dtype).sampler(make_key(5, member))(x, g, request, worker)
    return g


def reference(name, x, l2, features=X):
    """The value and the gradient with an intercept, by matrix products."""
    rows, y = np.column_stack([features, np.ones(len(X))]), LABELS[name]
    w = x.reshape(-1, rows.shape[1])
    z, hot = rows @ w.T, y[:, None] == np.unique(y)
    if name == "least-squares":
        slope = z - y[:, None]
        loss = slope[:, 0] ** 2 / 2
    elif name == "logistic":
        loss, slope = (
            np.logaddexp(0, z[:, 0]) - z[:, 0] * hot[:, 1],
            1 / (1 + np.exp(-z)) - hot[:, 1:],
        )
    else:
        loss, slope = logsumexp(z, axis=1) - z[hot], softmax(z, axis=1) - hot
    share, penalised = WEIGHTS / WEIGHTS.sum(), w * (np.arange(rows.shape[1]) < rows.shape[1] - 1)
    gradient = (slope.T * share) @ rows + l2 * penalised
    return share @ loss + l2 / 2 * np.sum(penalised**2), gradient.ravel()


def save(form, y):
    if form == "csv":
        header = "w,a,b,c,d,e,f,Target"
        np.savetxt("d.csv", np.column_stack([WEIGHTS, X, y]), delimiter=",", header=header)
        return {"data": "d.csv", "weights": "W"}
    if form == "npz":
        np.savez_compressed("d.npz", X=X, y=y, w=WEIGHTS)
    elif form == "sparse npz":
        scipy.sparse.save_npz("d.npz", scipy.sparse.csr_array(X))
        np.savez("d.npz", **dict(np.load("d.npz")), y=y, w=WEIGHTS)
    else:
        dump_svmlight_file(X, y, "d.svm", zero_based=form == "libsvm from 0", comment="a test")
        np.savetxt("w.txt", WEIGHTS)
        return {"data": "d.svm", "weights_file": "w.txt"}
    return {"data": "d.npz", "weights": "w"}


@pytest.mark.parametrize("name", LABELS)
@pytest.mark.parametrize("form", ["csv", "npz", "sparse npz", "libsvm", "libsvm from 0"])
def test_values_and_gradients_are_the_formulas(name, form):
    found = objective(name=name, l2=0.3, intercept=True, batch="all", **save(form, LABELS[name]))
    x = np.random.default_rng(1).normal(size=found.dim)
    value, gradient = reference(name, x, 0.3)
    assert found.value_at(x) == pytest.approx(value, rel=1e-12)
    assert found.gradient_at(x) == pytest.approx(gradient, abs=1e-12)
    assert drawn(found, x, 3) == pytest.approx(gradient, abs=1e-12)
    assert found.params.examples.values.size == (
        X.size if form in ("csv", "npz") else (X != 0).sum()
    )
    assert np.isfinite([found.value_at(1e5 * x), *found.gradient_at(1e5 * x)]).all()


@pytest.mark.parametrize("shards", [False, True, "blocks", "by-label"])
def test_minibatches_are_unbiased_over_equal_shares(shards):
    keys = {
        "name": "softmax",
        "intercept": True,
        "shards": shards,
        **save("npz", LABELS["softmax"]),
    }
    whole, found = objective(4, batch="all", **keys), objective(4, batch=3, **keys)
    x = np.linspace(-1, 1, found.dim)
    gradient = reference("softmax", x, 0)[1]
    assert np.mean([drawn(whole, x, 0, k) for k in range(4)], 0) == pytest.approx(gradient)
    draws = np.array([drawn(found, x, request, request % 4) for request in range(4000)])
    assert np.all(np.abs(draws.mean(0) - gradient) < 4.5 * draws.std(0) / 4000**0.5)
    assert np.array_equal(drawn(found, x, 8, 4), draws[8])
    assert np.array_equal(drawn(found, x, 8, 1), draws[8]) == (not shards)
    assert not np.array_equal(drawn(found, x, 8, member=1), draws[8])


def test_logistic_regression_on_a_cluster_reaches_scikit_learns_optimum():
    features, y = load_breast_cancer(return_X_y=True)
    features = (features - features.mean(0)) / features.std(0)
    names = np.where(y, "benign", "malignant")
    np.savez("train.npz", X=features[::2], y=names[::2])
    np.savez("test.npz", X=features[1::2], y=names[1::2])
    best = LogisticRegression(C=1 / (0.05 * 285), tol=1e-10).fit(features[::2], names[::2])
    problem = {"name": "logistic", "data": "train.npz", "test": "test.npz", "l2": 0.05}
    config = {
        "updates": 6000,
        "problem": problem | {"intercept": True},
        "step": {"schedule": "1/n", "scale": 60, "offset": 500},
        "workers": [{"count": 2}, {"lag": {"scale": 0.1, "power": 1}}],
    }
    run = dasgd.run(config)
    assert run.x == pytest.approx(np.append(best.coef_, best.intercept_), abs=0.03)
    z = np.where(y[1::2], -1, 1) * (features[1::2] @ run.x[:-1] + run.x[-1])
    expected = {"loss": np.logaddexp(0, -z).mean(), "accuracy": np.mean(z > 0)}
    assert run.summary["held_out"] == pytest.approx(expected)
    assert dasgd.replay(run.folder).summary["verified"]
    np.savez("train.npz", X=features[1::2], y=names[1::2])
    with pytest.raises(dasgd.InputError, match="problem.data: .*train.npz differs"):
        dasgd.replay(run.folder)


def test_the_documented_c_gives_scikit_learns_optimum_under_weights():
    assert "`C = 1 / (l2 · Σw)`" in (ROOT / "docs/data.md").read_text()
    y = LABELS["logistic"]
    best = LogisticRegression(C=1 / (0.3 * WEIGHTS.sum()), tol=1e-10).fit(X, y, WEIGHTS)
    found = objective(name="logistic", l2=0.3, intercept=True, **save("npz", y))
    assert found.gradient_at(np.append(best.coef_, best.intercept_)) == pytest.approx(0, abs=1e-6)


def test_unequal_shares_move_the_optimum_and_the_summary_says_so():
    Path("d.csv").write_text("a,y\n1,0\n1,0\n1,4\n1,4\n")
    config = {
        "engine": "virtual",
        "updates": 4000,
        "problem": {"name": "least-squares", "data": "d.csv", "shards": "blocks"},
        "step": {"schedule": "1/n", "scale": 1, "offset": 10},
        "workers": [{}, {"slowdown": {"factor": 3}}],
    }
    run = dasgd.run(config)
    assert run.summary["shard_shares"] == pytest.approx([0.75, 0.25], abs=0.001)
    assert run.x == pytest.approx([1.0], abs=0.01)
    assert "25.0% to 75.0%" in " ".join(run.summary["notes"])
    assert dasgd.replay(run.folder).summary["verified"]


@pytest.mark.parametrize(
    ("train", "test", "keys"),
    [
        ("a,b,y\n1,0,no\n0,2,yes\n", "Y;B;A\nyes;2,0;0\n", {}),
        (",0,1,id,y\n0,1,0,p,0\n1,0,2,q,1\n", "0,1,y\n0,2,1\n", {"ignore": "id"}),
        ("-1 1 0\n1 0 2\n", "1 0 2\n", {"label": "first"}),
        ("\ufeff-1 1:1\r\n\r\n+1 2:2 # two\r\n", "1 0:5 2:2 9:1\n", {}),
    ],
)
def test_a_test_file_is_matched_to_the_training_data(train, test, keys):
    Path("train").write_bytes(train.encode())
    Path("test").write_text(test)
    found = objective(name="logistic", data="train", test="test", **keys)
    x = np.array([3.0, 0.5])
    assert found.value_at(x) == pytest.approx(np.logaddexp(0, [3, -1]).mean())
    assert found.held_out(x) == pytest.approx({"loss": np.logaddexp(0, -1), "accuracy": 1})


@pytest.mark.parametrize(
    ("text", "keys", "message"),
    [
        ("a,b,y\n1,2,0\n\n3,,1\n", {}, r"row 4, column 2 \(b\): the value is missing"),
        ("a,b,y\n1,2,0\n3,x,1\n", {}, r"row 3, column 2 \(b\): 'x' is not a number"),
        ("a,b,y\n1,red,0\n3,blue,1\n", {}, "row 2, column 2.*`ignore`"),
        ("a,y\n1,p\n2,\n3,q\n", {}, r"row 3, column 2 \(y\): the value is missing"),
        ("1,2,0\n3,4,1\n", {}, "ambiguous which column to predict"),
        ("a,y\n1,0\n2,1\n3,2\n4,1\n5,0\n", {}, "two classes.*row 4.*softmax"),
        ("a,y\n1,p\n2,P\n", {}, "letter case"),
        ("a,y\n1,0\n2,0\n", {}, "nothing to learn"),
        ("a,y\n1,.1\n2,.2\n3,.3\n", {"name": "softmax"}, "least-squares"),
        ("a,y\n1,p\n2,q\n", {"name": "least-squares"}, "row 2: the label 'p' is no number"),
        ("a,w,y\n1,1,0\n2,-1,1\n", {"weights": "w"}, "row 3: the weight -1"),
        ("a,y\n1,0\n2,1\n", {"shards": True}, "2 rows cannot be split among 3"),
        ("a,y\n1,0\n2,1\n", {"test": "nowhere"}, "no file .*nowhere"),
        ("a,y\n", {}, "no rows"),
        ("0,1,2\n1,0,5\n0,1,7\n", {"name": "least-squares", "label": "last"}, "data or the header"),
        ("1 1:1\n\n0 1:1 2:x\n1 2:1\n", {}, "row 3, at '2:x'"),
        ("1 1:1\n0 2:1 1:1\n", {}, "row 2.*indices that rise"),
        ("1 1:1\n0 1:1 3:nan\n", {}, "row 2, column 3: the value is nan"),
        ("1 1:1\n0 999999999:1\n", {}, "the limit is"),
    ],
)
def test_bad_data_is_named(text, keys, message):
    Path("data.txt").write_text(text)
    with pytest.raises(dasgd.InputError, match=message):
        objective(3, **{"name": "logistic", "data": "data.txt"} | keys)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"X": np.eye(2), "y": np.array([0, 1], object)}, "plain arrays"),
        ({"X": np.eye(2)}, "no array 'y'"),
        ({"X": np.eye(2), "y": [0, 1, 1]}, "y must have 2 values"),
        ({"X": [[1, 2], [np.nan, 3]], "y": [0, 1]}, r"row 1 \(from 0\), column 0"),
        (
            {"format": "csr", "shape": (1, 2), "data": [1], "indices": [9], "indptr": [0, 1]},
            "indices",
        ),
    ],
)
def test_bad_archives_are_named(arrays, message):
    np.savez("d.npz", **arrays)
    with pytest.raises(dasgd.InputError, match=message):
        objective(name="logistic", data="d.npz")


@pytest.mark.skipif(not hasattr(os, "memfd_create"), reason="it needs files with no name")
def test_a_problem_that_is_sent_maps_the_data_instead_of_reading_it(monkeypatch):
    config = dasgd.load_config({"problem": {"name": "logistic", **save("npz", LABELS["logistic"])}})
    first, sent = config.problem.objective(1), pickle.dumps(config.problem)
    monkeypatch.setattr(data, "_loans", {})
    monkeypatch.setattr(data, "read_data", None)
    second = pickle.loads(sent).objective(1)
    assert second.value_at(np.ones(6)) == first.value_at(np.ones(6))


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_a_dense_gradient_sums_in_the_order_that_recorded_runs_depend_on(dtype):
    rows, y = RNG.normal(size=(23, 11)).astype(dtype), RNG.normal(size=23)
    np.savez("d.npz", X=rows, y=y)
    x, g = RNG.normal(size=12).astype(dtype), np.zeros(12, dtype)
    for row, target in zip(rows.astype(float), y, strict=True):
        sums = [float(x[-1]), 0.0, 0.0, 0.0]
        for j in range(11):
            sums[j % 4 if j < 8 else 0] += row[j] * float(x[j])
        residual = (sums[0] + sums[1]) + (sums[2] + sums[3]) - target
        g[:] = g + 1 / 23 * residual * np.append(row, 1)
    found = objective(name="least-squares", data="d.npz", intercept=True, dtype=dtype)
    assert np.array_equal(found.gradient_at(x), g)


def test_the_example_diagnoses_held_out_cases():
    shutil.copytree(ROOT / "examples/logistic", "example")
    runpy.run_path("example/make_data.py")
    run = dasgd.run("example/config.toml", changes={"engine": "virtual"})
    assert run.summary["held_out"]["accuracy"] > 0.95
