"""Ordinary slips get a message that names the cause, and cost nothing."""

import types
from pathlib import Path

import numpy as np
import pytest
from helpers import cli, small

import dasgd


def own(**parts):
    return small(problem=types.SimpleNamespace(dim=2, gradient=lambda x, rng: x, **parts))


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        (small(step={"scale": "1/100"}), "must be a number such as"),
        (small(step={"schedule": "1/n^0.5", "power": 1}), "contradicts the schedule"),
        (own(value=lambda x: None), r"value\(x\) must be one number"),
        (own(held_out=lambda x: 0.5), "must return {name: number}"),
        (object(), "a config must be"),
    ],
)
def test_a_slip_is_refused_before_the_run(config, cause):
    with pytest.raises(dasgd.InputError, match=cause):
        dasgd.run(config, "out")
    assert not Path("out").exists()


@pytest.mark.parametrize(
    ("rule", "cause"),
    [
        (lambda update: update.apply(step=-update.step), "must not be negative"),
        (lambda update: update.discard(), "applied none of 100,000 gradients"),
    ],
)
def test_a_rule_that_cannot_work_is_stopped(rule, cause):
    with pytest.raises(dasgd.InputError, match=cause):
        dasgd.run(small(method=rule))


def test_an_own_rules_bad_ending_is_not_blamed_on_the_schedule():
    run = dasgd.run(small(method=lambda update: update.apply(step=1e4 * update.step)))
    assert run.summary["ending"]["cause"] == "own-method"


def test_the_wrong_kind_of_argument_is_named():
    run = dasgd.run(small(), "first", runs=np.int64(2))
    for call, cause in [
        (lambda: dasgd.run("first"), "is a run folder"),
        (lambda: dasgd.run(small(), ""), "is empty"),
        (lambda: dasgd.replay("first/manifest.json"), "replay its folder"),
        (lambda: dasgd.replay(np.zeros(9, int), small()), "numpy.savetxt"),
        (lambda: dasgd.replay(run, member=1, runs=3), "one member alone"),
        (lambda: dasgd.export(run, "first/trace.bin", force=True), "must end in .csv"),
    ]:
        with pytest.raises(dasgd.InputError, match=cause):
            call()


def test_a_run_folder_does_not_hide_the_built_in_config_of_its_name():
    dasgd.run(small(), "quickstart")
    assert dasgd.load_config("quickstart").updates == 50_000


def test_options_of_ssh_need_hosts():
    assert "need --hosts" in cli("run", "quickstart", "--remote-dir", "x", status=2).stderr


def test_a_sweep_rewrites_its_own_figures_and_no_others():
    def sweep(out, *scales):
        vary = {"step.scale": list(scales)}
        dasgd.sweep(small(updates=50), out, vary=vary, runs=1, jobs=1, figures="figures")
        return Path("figures/tuning.csv").read_text()

    assert sweep("one", 0.01, 0.02) != sweep("one", 0.01, 0.02, 0.04)
    with pytest.raises(dasgd.InputError, match="figures already exists"):
        sweep("other", 0.01, 0.02)
