"""The examples that train networks."""

import contextlib
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil
import pytest
from helpers import ROOT, cli, ends, rows, start

import dasgd

pytest.importorskip("torch")
EXAMPLES = ROOT / "examples"
METHODS = {"FedBuff", "FedAsync", "Ringleader"}


def test_a_network_reads_digits():
    changes = {"engine": "virtual", "updates": 1500, "evaluation.readings": 0}
    run = dasgd.run(EXAMPLES / "digits/config.toml", changes=changes, jobs=1)
    assert run.summary["held_out"]["accuracy"] > 0.85


def test_the_federated_methods_all_learn_from_skewed_digits():
    changes = {"seconds": 0.8, "sweep.target": 0.2, "evaluation.readings": 2, "step.scale": 0.3}
    config = EXAMPLES / "digits/federated.toml"
    ranking = dasgd.sweep(config, changes=changes, runs=1, reruns=1, jobs=1).summary["ranking"]
    assert {row["label"] for row in ranking if row["final"]["median"] > 0.15} == METHODS


@pytest.mark.long
@pytest.mark.timeout(900)
def test_the_tuned_federated_methods_reach_their_target():
    ranking = dasgd.sweep(EXAMPLES / "digits/federated.toml").summary["ranking"]
    assert {row["label"] for row in ranking if row["reached"]} == METHODS


def test_the_transformer_learns_which_characters_are_common():
    changes = {"engine": "virtual", "updates": 8, "evaluation.readings": 0}
    changes |= {"problem.params.layers": 1, "problem.params.width": 16}
    run = dasgd.run(EXAMPLES / "transformer/config.toml", changes=changes, jobs=1)
    assert run.summary["held_out"]["perplexity"] < 40  # a guess among 128 characters has 128


@pytest.mark.long
def test_the_transformer_learns_on_a_cluster_and_replays():
    config = EXAMPLES / "transformer/config.toml"
    run = dasgd.run(config)
    assert run.summary["held_out"]["perplexity"] < 13  # the characters' frequencies give about 20
    assert dasgd.replay(run.folder, config).summary["verified"]


@pytest.mark.long
@pytest.mark.timeout(900)
def test_the_script_compares_three_methods_in_under_25_lines_that_the_docs_show():
    added = (EXAMPLES / "digits/script.py").read_text().partition("training loop.\n")[2]
    assert len(added.splitlines()) < 25 and added in (ROOT / "docs/networks.md").read_text()
    subprocess.run([sys.executable, EXAMPLES / "digits/script.py"], check=True)
    assert list(Path("figures").glob("*.png"))


def private_memory(master):
    """The bytes of the master, of its launcher and of each worker, in the order of their ids."""
    others = [one for one in master.children(recursive=True) if "launcher" in str(one.cmdline())]
    readings = [one.memory_info() for one in [master, *others]]
    return [memory.rss - memory.shared for memory in readings]


@pytest.mark.long
@pytest.mark.timeout(1800)
def test_distilgpt2_is_fine_tuned_in_flat_memory_of_three_times_its_size_and_replays():
    pytest.importorskip("transformers")
    config, updates = EXAMPLES / "distilgpt2/config.toml", 60
    changes = "--set", f"updates={updates}", "--set", "evaluation.readings=0"
    process, samples = start("run", config, "-o", "out", *changes), []
    while process.poll() is None:
        with contextlib.suppress(psutil.Error):
            samples.append((rows("out"), private_memory(psutil.Process(process.pid))))
        time.sleep(0.02)
    ends(process)

    run = dasgd.load("out")
    size = run.x.nbytes
    early = np.array([memory for n, memory in samples if 4 <= n < 20])
    late = np.array([memory for n, memory in samples if 40 <= n < updates - 2])
    print("MB:", *(bound(part, 0) // 10**6 for part in (early, late) for bound in (np.min, np.max)))
    # The master's peak depends on whether both workers' gradients happen to wait at once.
    assert late[:, 0].min() < early[:, 0].min() + size / 4
    assert late[:, 0].max() < early[:, 0].min() + 3 * size
    assert (late[:, 1:].max(0) < early[:, 1:].max(0) + size / 4).all()
    _, libraries, *workers = np.concatenate([early, late]).max(0)
    assert len(workers) == 2 and 2 * size < max(workers) - libraries < 3 * size
    assert run.summary["held_out"]["perplexity"] < run.metrics["held_out_perplexity"][0]
    cli("replay", "out", "--config", config, *changes, "--verify")
    shutil.rmtree("out")
