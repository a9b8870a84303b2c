"""One suite for every method, optimiser and compressor. Being registered is what puts one in it."""

import os
import subprocess
import sys

import numpy as np
import pytest
from helpers import assert_sound, small
from test_methods import config, workers

import dasgd
from dasgd.inputs.assembly import assemble
from dasgd.optim.compress import Compressor
from dasgd.optim.methods.base import Method
from dasgd.optim.methods.optimizer import Optimizer
from dasgd.optim.table import kinds

METHODS = [{"name": name} for name in kinds(Method, "name") if name != "custom"]
OPTIMIZERS = [{"optimizer": name} for name in kinds(Optimizer, "name")]
COMPRESSORS = [{"compress": {"name": name, "feedback": True}} for name in kinds(Compressor, "name")]
LOCAL = [{"local": {"steps": 3, "step": 0.1, "optimizer": "adam"}}]
NARROW = [
    {"name": "rennala", "batch": 2},
    {"name": "ringmaster", "threshold": 3},
    {"active": 3, "dispatch": "same"},
]
each_part = pytest.mark.parametrize("method", METHODS + OPTIMIZERS + COMPRESSORS + LOCAL, ids=str)


@each_part
def test_a_run_that_loses_workers_and_resumes_equals_its_replay(method):
    groups = workers([2, 3, 5, 11, 37])
    groups[0] |= {"join": [0, 0.1], "leave": 0.05}
    groups[2] |= {"join": 0.03}
    groups[4] |= {"leave": 0.08}
    dasgd.run(config(method, noise=0.5, workers=groups, gradients=61), "run")
    before = dasgd.load("run").summary["updates"]
    dasgd.resume("run", changes={"gradients": 400})
    assert assert_sound("run").summary["updates"] > before + 5


@each_part
def test_resuming_equals_no_interruption(method):
    """With one worker nothing is pending at the break, so only the state has to come back."""
    whole = dasgd.run(config(method, noise=0.5, workers=1, gradients=90))
    dasgd.run(config(method, noise=0.5, workers=1, gradients=33), "run")
    resumed = dasgd.resume("run", changes={"gradients": 90})
    assert resumed.x.tobytes() == whole.x.tobytes()
    assert resumed.trace.seal == whole.trace.seal


@pytest.mark.parametrize("method", METHODS + OPTIMIZERS + NARROW, ids=str)
def test_the_declared_damping_is_the_step_really_taken(method):
    """Far from the optimum, short steps leave the gradient at 1, and so each update is its step."""
    problem = {"name": "quadratic", "spectrum": [1e-9], "center": -1e9, "start": 0.0}
    step = {"schedule": "constant", "scale": 1e-5}
    keys = {"problem": problem, "step": step, "workers": 6, "gradients": None}
    early, late = (dasgd.run(config(method, updates=n, **keys)) for n in (1200, 1800))
    model, trace = assemble(late.config), late.trace
    used = (trace["n"] >= 1200) & np.isin(trace["outcome"], ("applied", "buffered"))
    declared = model.chain.damping(trace["delay"][used]).mean() / (1 - model.method.inertia)
    assert (early.x[0] - late.x[0]) / 600 / 1e-5 == pytest.approx(declared, rel=1e-3)
    # What the automatic scale expects of workers that take turns covers what they really do.
    applied = trace["delay"][trace["outcome"] == "applied"]
    expected = max(model.method.in_flight(6) / model.method.batch_size(6) - 1, 0)
    assert applied[-600:].max() <= expected + 1
    if not model.method.balances:  # a table's entries age further after they arrive
        assert applied[-600:].max() >= expected


def test_a_second_process_compiles_nothing():
    code = (
        "import dasgd; from numba.core import event\n"
        "with event.install_recorder('numba:compile') as compiled:\n"
        f"    dasgd.replay(dasgd.run({small(method='ringmaster')!r}))\n"
        "print(len(compiled.buffer))"
    )
    dasgd.replay(dasgd.run(small(method="ringmaster")))
    assert subprocess.check_output([sys.executable, "-P", "-c", code], text=True) == "0\n"


def test_each_processor_has_cache_files_of_its_own(tmp_path):
    code = "import numpy, dasgd.optim.kernels.vectors as v; v.squares(numpy.ones(2), 1.0)"
    for more in {}, {"NUMBA_CPU_NAME": "generic"}:
        environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)} | more
        subprocess.run([sys.executable, "-P", "-c", code], env=environment, check=True)
    assert len(list(tmp_path.rglob("squares*.nbi"))) == 2


def test_a_config_cannot_skip_validation():
    with pytest.raises(dasgd.InputError, match="step: scale: must be greater than 0"):
        dasgd.load_config(small()).with_step(scale=-1e-6)


NO_LATE_KERNELS = """
import sys, numpy as np, dasgd
from numba.core.dispatcher import Dispatcher
from dasgd.commands.output.progress import Display
from dasgd.master.server import Server

serving, compile, serve = [], Dispatcher.compile, Server.serve

def checked(self, signature):
    known = len(self.overloads)
    result = compile(self, signature)
    assert not serving or len(self.overloads) == known, f"{self} was loaded in mid-run"
    return result

def noted(*arguments):
    serving.append(True)
    serve(*arguments)
    serving.clear()

def rule(update):
    update.apply() if update.worker else update.buffer()

Dispatcher.compile, Server.serve = checked, noted
dasgd.run("quickstart", changes={"updates": None, "seconds": 0.6, **%s}, observer=Display())
"""


@pytest.mark.parametrize(
    "changes",
    [
        "{'method': rule, 'method.clip': 1.0, 'method.optimizer': 'adam'}",
        "{'constraint': lambda y: y.clip(0, 2), 'method.name': 'buffered'}",
    ],
    ids=["rule", "projection"],
)
def test_a_master_loads_no_kernel_once_its_clock_has_started(changes):
    """Compiling one at first use would be a stall in the delays."""
    subprocess.run([sys.executable, "-c", NO_LATE_KERNELS % changes], check=True)
