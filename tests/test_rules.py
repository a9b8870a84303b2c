"""A user's rule: its randomness, its steering, its hidden state, and its compiled form."""

import copy
import random
from pathlib import Path

import numpy as np
import pytest
from helpers import small
from test_methods import config

import dasgd
from dasgd import Parts, Policy, Transform, policy

DRAWS = {
    "rng": lambda u: u.apply(step=u.step * u.rng.uniform()),
    "numpy": lambda u: u.apply(step=u.step * np.random.rand()),
    "random": lambda u: u.apply(step=u.step * random.random()),
}


@pytest.mark.parametrize("name", DRAWS)
def test_a_randomised_rule_follows_the_seed_and_the_member(name):
    np.random.seed(5)
    own = config(DRAWS[name])
    ends = [dasgd.run(own | keys).x.tobytes() for keys in ({}, {}, {"seed": 1}, {"member": 1})]
    assert ends[0] == ends[1] and len(set(ends)) == 3
    assert np.random.rand() == np.random.RandomState(5).rand()  # the caller's is left alone
    dasgd.run(own | {"gradients": 50}, "run")
    dasgd.resume("run", own, changes={"gradients": 120})
    assert dasgd.replay("run", own).summary["verified"]


def test_each_member_of_an_ensemble_draws_for_itself():
    own = config(DRAWS["numpy"], workers=1, delays={"scale": 2}, updates=50, gradients=None)
    for name, keys in {"drawn": {}, "followed": {"delays": None, "engine": "cluster"}}.items():
        run = dasgd.run(own | keys, name, runs=3, jobs=1)
        assert len(set(run.members["value"])) == 3
        assert dasgd.replay(name, own | keys, member=2).summary["verified"]


HIDDEN = {
    "seeded": "import numpy as np\ndef build():\n    np.random.seed(0)\n"
    "    return lambda u: u.apply(step=u.step * np.random.rand())\n",
    "module": "import helper\ndef build():\n    def rule(u):\n        helper.seen += 1\n"
    "        u.apply(step=u.step / helper.seen)\n    return rule\n",
    "class": "class Rule:\n    seen = 0\n    def update(self, u):\n        Rule.seen += 1\n"
    "        u.apply(step=u.step / Rule.seen)\nbuild = Rule\n",
    "default": "def build():\n    return lambda u, seen=[]: seen.append(1) or "
    "u.apply(step=u.step / len(seen))\n",
}


@pytest.mark.parametrize("name", HIDDEN)
def test_state_that_a_checkpoint_cannot_hold_is_replayed(name):
    Path("rule.py").write_text(HIDDEN[name])
    Path("helper.py").write_text("seen = 0\n")
    own = config({"file": "rule.py"}, workers=1)
    dasgd.run(own | {"gradients": 50}, "run")
    assert not Path("run/checkpoint.npz").exists()
    resumed = dasgd.resume("run", own, changes={"gradients": 120})
    assert resumed.x.tobytes() == dasgd.run(own).x.tobytes()


def test_real_workers_reenact_a_rule_with_its_recorded_times():
    own = config(lambda u: u.apply(step=u.step / (1 + 100 * u.time)), processes=2)
    dasgd.run(own, "run")
    assert dasgd.replay("run", own, engine="cluster").summary["verified"]


def assigning(update):
    update.apply()
    update.assign(update.rng.integers(update.workers))


@pytest.mark.parametrize("engine", ["virtual", "cluster"])
def test_random_assignment_keeps_every_request_in_flight(engine):
    own = config(assigning, engine=engine, workers=5, processes=2, gradients=1000)
    run = dasgd.run(own, "run")
    assert run.summary["pending"] == 4 and np.bincount(run.trace["worker"]).min() > 150
    assert dasgd.replay("run", own).summary["verified"]


def test_a_buffered_worker_can_stay_at_its_old_point():
    own = config(lambda u: u.buffer(move=False) if u.worker else u.apply())
    trace = dasgd.run(own, "run").trace
    assert set(trace["s"][trace["worker"] > 0]) == {0} and trace["n"].max() > 20
    assert dasgd.replay("run", own).summary["verified"]


@pytest.mark.parametrize(
    "rule, words",
    [
        (lambda u: (u.apply(), u.hold(), u.release((u.worker + 1) % 5)), "is not held"),
        (lambda u: (u.apply(), u.assign(5)), "numbered from 0 to 4"),
        (lambda u: (u.apply(), u.hold(), u.restart(0)), "has no request"),
        (lambda u: (u.buffer(move=False), u.hold()), "cannot stand beside hold"),
        (lambda u: (u.apply(), u.assign(0), u.assign(0), u.assign(0), u.assign(0)), "the limit"),
    ],
)
def test_a_call_that_can_do_nothing_is_refused(rule, words):
    with pytest.raises(dasgd.InputError, match=words):
        dasgd.run(config(rule, gradients=10**5))


def test_a_call_about_a_worker_that_left_is_counted():
    groups = [{"count": 4}, {"leave": 0.01}]
    run = dasgd.run(config(assigning, workers=groups, gradients=300))
    assert any("named a worker that had left" in note for note in run.summary["notes"])


def shrink(memory, g, arrival, step):
    return step * memory.keys[0] / max(memory.keys[0], arrival.delay)


def fresh_only(numbers, table, event):
    return policy.APPLIED if event.delay < numbers[0] else policy.DISCARDED


@pytest.mark.parametrize(
    "parts, twin",
    [
        (Parts([Transform(shrink, [5], 0, 0, lambda d: 5 / np.maximum(5, d))]), "delay-adaptive"),
        (Parts(policy=Policy(fresh_only, [5], 0)), "ringmaster"),
    ],
    ids=["transform", "policy"],
)
def test_a_compiled_method_gives_the_run_of_its_built_in_twin(parts, twin):
    own = config({"object": parts}, noise=0.5)
    run, expected = dasgd.run(own, "run"), dasgd.run(config(twin, noise=0.5))
    assert run.trace.seal == expected.trace.seal and run.x.tobytes() == expected.x.tobytes()
    dasgd.resume("run", own, changes={"gradients": 200})
    assert dasgd.replay("run", own | {"gradients": 200}).summary["verified"]


@pytest.mark.parametrize(
    "kernel, words",
    [(lambda m, g, a, step: a.age, "Numba cannot compile"), (lambda m, g, a, s: None, "return")],
)
def test_a_kernel_that_does_not_compile_is_named(kernel, words):
    with pytest.raises(dasgd.InputError, match=words):
        dasgd.run(config({"object": Parts([Transform(kernel, [], 0, 0, np.ones_like)])}))


@pytest.mark.parametrize("how", ["raises", "diverges"])
def test_a_virtual_run_that_stops_short_lists_what_was_pending_then(how):
    class Problem:
        dim = 1

        def gradient(self, x, rng):
            if x[0] < -300.5 and how == "raises":
                raise ValueError("too far")
            return np.array([np.nan if x[0] < -300.5 else 1.0])

    step = {"schedule": "constant", "scale": 1.0}
    keys = {"engine": "virtual", "updates": 1000, "workers": 3, "step": step}
    try:
        run = dasgd.run({"problem": Problem(), **keys})
    except dasgd.RunError as error:
        run = error.run
    assert run.summary["updates"] == run.trace.updates == 303 and run.x[0] == -303
    assert sorted(run.trace["request"]) == list(range(306))


def test_an_update_that_a_rule_keeps_still_has_its_own_iterates():
    kept, seen = [], []

    def keeping(update):
        kept.append(copy.copy(update))
        update.apply()

    def looking(update):
        seen.append((update.x, update.stale))
        update.apply()

    for rule in keeping, looking:
        dasgd.run(small(updates=1000, method=rule))
    late = [(update.x, update.stale) for update in kept[-1000:]]
    assert np.array_equal(late, seen[-1000:]) and len({x.tobytes() for x, _ in late}) == 1000
