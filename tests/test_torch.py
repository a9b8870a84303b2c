import concurrent.futures
import functools
import math
import random
from pathlib import Path

import numpy as np
import pytest

import dasgd
from dasgd.optim.kernels.noise import make_key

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


@pytest.mark.long
def test_a_file_may_start_pytorchs_threads(request):
    """They would not survive a fork, and a worker would wait for them for ever."""
    request.addfinalizer(functools.partial(torch.set_num_threads, torch.get_num_threads()))
    threaded = "import torch\ntorch.set_num_threads(2)\ntorch.ones(10**6).sum()\n"
    Path("model.py").write_text(threaded + MODEL)
    keys = {"problem": {"file": "model.py", "threads": 2}, "updates": 5, "workers": 1}
    assert dasgd.run(CONFIG | keys).summary["updates"] == 5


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
    data, test = (10 + 4 * X[:1000], X[:1000]), (10 + 4 * X[:2], X[:2])
    problem = dasgd.TorchProblem(nn.BatchNorm1d(3), nn.MSELoss(), data, test=test)
    norm = problem.module_at(problem.start)
    assert norm.running_mean.numpy() == pytest.approx(10 + 4 * X[:1000].mean(0), rel=1e-4)
    assert problem.held_out(problem.start)["loss"] < 0.01


def test_with_batch_norm_the_full_gradient_is_that_of_the_value():
    module = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Dropout(), nn.Linear(4, 1))
    problem = dasgd.TorchProblem(module.double(), nn.MSELoss(), (X[:90], Y[:90]))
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


def objective(problem, workers=1, seed=0, **keys):
    table = dasgd.load_config({"problem": {"object": problem, **keys}}).problem
    return table.objective_for(workers, seed)


def sampled(found, x, request=0, worker=0, seed=1):
    g = np.empty_like(x)
    found.sample(found.params, x, g, make_key(seed, 0), request, worker)
    return g


def flat_gradient(module, loss):
    return torch.cat([g.ravel() for g in torch.autograd.grad(loss, module.parameters())]).numpy()


CLASSES = np.where(np.arange(len(X)) % 7, X.argmax(1), -100)


@pytest.mark.parametrize("form", ["module", "function"])
def test_class_weights_and_ignored_labels_give_pytorchs_loss_on_the_whole_set(form):
    module, whole = (
        nn.Linear(3, 3).double(),
        nn.CrossEntropyLoss(torch.tensor([1, 9, 0.2]).double()),
    )
    loss = whole if form == "module" else lambda outputs, targets: whole(outputs, targets)
    data = X, CLASSES
    problem = dasgd.TorchProblem(module, loss, data, test=data, batch=7)
    expected = whole(module(torch.tensor(data[0])), torch.tensor(data[1]))
    assert problem.value(problem.start) == pytest.approx(expected.item(), rel=1e-12)
    assert problem.full_gradient(problem.start) == pytest.approx(flat_gradient(module, expected))
    assert problem.held_out(np.append(np.eye(3), np.zeros(3)))["accuracy"] == 1


def test_threads_do_not_mix_their_dropout():
    module = nn.Sequential(nn.Linear(3, 300), nn.Dropout(), nn.Linear(300, 1))
    problem = dasgd.TorchProblem(module, nn.MSELoss(), (X, Y), batch=200)

    def gradients(_):
        found = objective(problem)
        return [sampled(found, problem.start, request) for request in range(30)]

    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        assert all(
            np.array_equal(found, gradients(0)) for found in list(pool.map(gradients, range(4)))
        )


class NextToken(nn.Module):
    """Takes a dict, and returns its loss on shifted labels, as a Hugging Face model does."""

    def __init__(self):
        super().__init__()
        self.table, self.head = nn.Embedding(5, 5), nn.Linear(5, 5, bias=False)
        self.head.weight = self.table.weight
        self.table.weight.data = torch.tensor(X[:25, 0]).float().view(5, 5)

    def forward(self, input_ids, labels):
        logits = self.head(self.table(input_ids))
        loss = nn.functional.cross_entropy(logits[:, :-1].transpose(1, 2), labels[:, 1:])
        return {"loss": loss, "logits": logits}


TEXTS = [[(row + place) % 5 for place in range(2 + row % 6)] for row in range(40)]


def padded(texts):
    labels = nn.utils.rnn.pad_sequence([torch.tensor(text) for text in texts], True, -100)
    return {"input_ids": labels.clamp(min=0), "labels": labels}


@pytest.mark.parametrize("form", ["dict", "rows", "collate"])
def test_a_module_that_returns_its_loss_is_scored_by_token(form):
    module, whole = NextToken(), padded(TEXTS)
    rows = [{key: whole[key][row] for key in whole} for row in range(40)]
    data = {"dict": whole, "rows": rows, "collate": TEXTS}[form]
    metrics = {
        "perplexity": lambda loss: math.exp(loss),
        "errors": lambda predictions, targets: (predictions != targets).sum(),
    }
    collate = padded if form == "collate" else None
    problem = dasgd.TorchProblem(
        module, None, data, test=data, batch=3, collate=collate, metrics=metrics
    )
    outputs, labels = module(**whole), whole["labels"][:, 1:]
    hits = (outputs["logits"][:, :-1].argmax(2) == labels)[labels >= 0].double()
    loss, errors = outputs["loss"].item(), (1 - hits).sum().item()
    found = objective(problem)
    expected = {
        "loss": loss,
        "accuracy": hits.mean().item(),
        "perplexity": math.exp(loss),
        "errors": errors,
    }
    assert found.held_out(problem.start) == pytest.approx(expected, rel=1e-5)
    weights = found.weights(problem.start - sampled(found, problem.start))
    assert np.array_equal(weights["head.weight"], weights["table.weight"])
    assert not np.array_equal(weights["head.weight"], module.head.weight.detach())


class Jittered(torch.utils.data.Dataset):
    def __len__(self):
        return 50

    def __getitem__(self, row):
        return X[row] + np.random.normal(size=3) + random.random(), Y[row]


def test_a_dataset_that_draws_from_global_generators_repeats_itself():
    problem = dasgd.TorchProblem(nn.Linear(3, 1), nn.MSELoss(), Jittered())
    found, before = objective(problem), random.getstate()
    assert np.array_equal(sampled(found, problem.start), sampled(found, problem.start))
    assert random.getstate() == before


def test_an_evaluation_takes_the_rows_asked_for_a_batch_at_a_time():
    sizes, module = [], nn.Linear(3, 1)
    module.register_forward_hook(lambda module, inputs, outputs: sizes.append(len(outputs)))
    problem = dasgd.TorchProblem(module, nn.MSELoss(), (X, Y), test=(X, Y), batch=8)
    sampling = objective(problem).sampling
    assert sampling.held_out(problem.start, 20)["loss"] == sampling.value(problem.start, 20)
    assert sizes == [7, 7, 6] * 2


def test_each_worker_draws_from_its_own_shard():
    """With one-hot inputs, a gradient shows which rows were drawn."""
    data, sites = (np.eye(6), np.ones((6, 1))), list("abbcbb")
    module = nn.Linear(6, 1, bias=False)
    problem = dasgd.TorchProblem(module, nn.MSELoss(), data, batch=4000, columns={"site": sites})
    found, x = objective(problem, 3, shards={"column": "site"}), np.zeros(6, np.float32)
    gradients = np.array([sampled(found, x, worker=worker) for worker in range(3)])
    assert [np.flatnonzero(g).tolist() for g in gradients] == [[0], [1, 2, 4, 5], [3]]
    assert gradients.mean(0) == pytest.approx(found.gradient_at(x), rel=0.1)


def test_dirichlet_shards_of_a_dataset_go_by_its_labels():
    rows = list(zip(X[:200], X[:200].argmax(1), strict=True))
    problem = dasgd.TorchProblem(nn.Linear(3, 3), nn.CrossEntropyLoss(), rows)
    skews = [
        objective(problem, 4, shards={"dirichlet": a}).facts["shards"]["skew"] for a in (0.01, 100)
    ]
    assert skews[0] > 0.3 > 0.1 > skews[1]


def test_a_large_network_borrows_x_and_has_the_same_gradient(monkeypatch):
    problem = dasgd.TorchProblem(NextToken(), data=padded(TEXTS))
    usual, before = sampled(objective(problem), problem.start), problem.start.copy()
    monkeypatch.setattr("dasgd.inputs.networks.network.LARGE", 1)
    assert np.array_equal(sampled(objective(problem), problem.start), usual)
    assert np.array_equal(problem.start, before)
    module = NextToken()
    module.table.max_norm = 0.1
    problem = dasgd.TorchProblem(module, data=padded(TEXTS))
    with pytest.raises(dasgd.InputError, match="changed its own parameters"):
        sampled(objective(problem), problem.start)


def test_bf16_gives_nearly_the_gradient_of_float32():
    problem = dasgd.TorchProblem(nn.Linear(3, 3), nn.CrossEntropyLoss(), (X, CLASSES))
    exact, rough = (sampled(objective(problem, autocast=a), problem.start) for a in (None, "bf16"))
    assert rough == pytest.approx(exact, abs=0.01) and rough != pytest.approx(exact, abs=1e-6)


def test_gpus_are_dealt_to_processes_and_a_missing_one_is_named(monkeypatch):
    from dasgd.inputs.networks.devices import choose

    problem = {"object": dasgd.TorchProblem(nn.Linear(3, 1), nn.MSELoss(), (X, Y))}
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    with pytest.raises(dasgd.InputError, match="problem.device: is 'cuda', but PyTorch"):
        dasgd.run(CONFIG | {"problem": problem | {"device": "cuda"}})
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 3)
    with pytest.raises(dasgd.InputError, match="cuda:0 to cuda:2"):
        dasgd.run(CONFIG | {"problem": problem | {"device": "cuda:3"}})
    monkeypatch.setenv("DASGD_PROCESS", "4")
    assert (choose("cuda").index, choose("cuda:2").index) == (1, 2)


def test_a_build_that_declares_seed_draws_its_start_from_the_runs():
    def seeded(seed):
        return dasgd.TorchProblem(nn.Linear(3, 1), nn.MSELoss(), (X, Y))

    def start(build, seed):
        config = {"problem": {"build": build}, "seed": seed, "engine": "virtual", "updates": 1}
        return dasgd.run(CONFIG | config).start.tolist()

    assert start(seeded, 1) == start(seeded, 1) != start(seeded, 2)
    assert start(lambda: seeded(1), 1) == start(lambda: seeded(2), 2)


def test_one_worker_with_adamw_warm_up_and_cosine_is_a_plain_pytorch_loop():
    batches, updates, warmup = [], 40, 5

    def collate(rows):
        batches.append(rows)
        return torch.tensor(X[rows]), torch.tensor(Y[rows])

    module = nn.Sequential(nn.Linear(3, 8), nn.Tanh(), nn.Linear(8, 1)).double()
    problem = dasgd.TorchProblem(module, nn.MSELoss(), range(len(X)), collate=collate)
    run = dasgd.run(
        {
            "engine": "virtual",
            "updates": updates,
            "workers": 1,
            "problem": problem,
            "method": {"optimizer": {"name": "adam", "weight_decay": 0.1}},
            "step": {"schedule": "cosine", "scale": 0.05, "warmup": warmup},
        }
    )
    found = objective(problem)
    batches.clear()
    for request in range(updates):
        sampled(found, problem.start, request, seed=0)
    optimizer = torch.optim.AdamW(module.parameters(), lr=0.05, weight_decay=0.1)
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda n: min(1, (n + 1) / warmup) * (1 + math.cos(math.pi * n / updates)) / 2
    )
    for rows in list(batches):
        optimizer.zero_grad()
        nn.functional.mse_loss(module(torch.tensor(X[rows])), torch.tensor(Y[rows])).backward()
        optimizer.step()
        schedule.step()
    weights = nn.utils.parameters_to_vector(module.parameters()).detach().numpy()
    assert run.x == pytest.approx(weights, rel=1e-10, abs=1e-12)
    assert np.abs(run.x - problem.start).max() > 0.5
