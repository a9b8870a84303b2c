import importlib.util
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import PROGRAM, ROOT, cli, cli_json, small, start, until

import dasgd

MODEL = """
import numpy as np

class Bowl:
    dim = 3
    optimum = np.array([1.0, 2.0, 3.0])

    def __init__(self, noise):
        self.noise = noise

    def value(self, x):
        return np.sum((x - self.optimum) ** 2) / 2

    def gradient(self, x, rng):
        return x - self.optimum + self.noise * rng.standard_normal(3)

def build(noise=0.1):
    return Bowl(noise)

def cap(high):
    return lambda y: np.minimum(y, high)

def decay():
    return lambda n: 1 / (n + 5)
"""
GRADIENT = "return x - self.optimum + self.noise * rng.standard_normal(3)"
TOML = """
updates = 200
workers = 2
problem = { file = "model.py:build" }
step = { schedule = "constant", scale = 0.1 }
"""


def own(code=MODEL, **keys):
    Path("model.py").write_text(code)
    Path("own.toml").write_text(TOML)
    step = {"schedule": "constant", "scale": 0.1}
    return {"updates": 200, "workers": 2, "problem": {"file": "model.py"}, "step": step} | keys


PARTS = {
    "constraint": {"file": "model.py:cap", "params": {"high": 2.5}},
    "step": {"file": "model.py:decay", "scale": 2},
}


@pytest.mark.parametrize("engine", ["cluster", "shared", "virtual"])
def test_own_problem_projection_and_schedule_on_every_engine(engine):
    config = own(engine=engine, problem={"file": "model.py", "params": {"noise": 0}}, **PARTS)
    run = dasgd.run(config)
    y, xs = np.zeros(3), [np.zeros(3)]
    for n, s in enumerate(run.trace["s"][:200]):
        y = y - 2 / (n + 6) * (xs[s] - [1, 2, 3])
        xs.append(np.minimum(y, 2.5))
    assert run.x == pytest.approx(xs[-1], rel=1e-12)
    assert dasgd.replay(run.folder, config).summary["verified"]


def test_an_ensemble_of_own_code_has_members_that_rerun_alone():
    config = own(**PARTS)
    run = dasgd.run(config, runs=4, jobs=1)
    assert len({member.tobytes() for member in run.members["sha256"]}) == 4
    assert run.members["sha256"][0].tobytes().hex() == run.summary["sha256"]
    assert dasgd.replay(run.folder, config, member=3).summary["verified"]


def test_a_script_with_no_guard_and_its_own_classes():
    Path("script.py").write_text(
        MODEL
        + """
import dasgd
print("began")
config = {"updates": 200, "workers": 2, "problem": Bowl(0.1), "constraint": cap(2.5),
          "step": {"schedule": decay(), "scale": 2}}
run = dasgd.run(config, runs=2, jobs=1)
print(run.x.round(1), dasgd.replay(run, config).summary["verified"])
"""
    )
    done = subprocess.run([sys.executable, "script.py"], capture_output=True, text=True)
    assert done.stdout == "began\n[1.  2.  2.5] True\n", done.stderr


@pytest.mark.parametrize("engine", ["cluster", "shared", "virtual"])
def test_an_exception_is_shown_once_with_the_users_line_and_the_worker(engine):
    own(MODEL.replace(GRADIENT, "return x * (1 // int(x[0] < 0.5)) - 1"))
    done = cli("run", "own.toml", "--set", f"engine={engine}", status=1)
    shown = done.stdout + done.stderr
    assert shown.count("ZeroDivisionError") == shown.count("Traceback") == 1
    assert 'model.py", line 15, in gradient' in shown and "custom.py" not in shown
    assert shown.count("worker 0") + shown.count("worker 1") == 1


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("def build", "def built", "no function 'build'; did you mean 'built'"),
        (GRADIENT, "return x[:2]", r"shape \(2,\), but must have shape \(3,\)"),
        (GRADIENT, "return 1.0", r"shape \(\)"),
        (GRADIENT, "pass", "real numbers, not None"),
        (GRADIENT, "x -= 1; return x", "changed its argument"),
        (GRADIENT, "raise SystemExit(3)", "SystemExit"),
        ("dim = 3", "", "needs `dim`"),
        ("import numpy as np", "import numpy as", "SyntaxError"),
        ("noise=0.1", "noise", "params do not fit"),
        ("return lambda y: np.minimum(y, high)", "return 3", "must return the projection"),
        ("np.minimum(y, high)", "y[1:]", "projection's result has shape"),
        ("1 / (n + 5)", "3 - n", "schedule gives -1"),
    ],
)
def test_faults_in_own_code_are_named(old, new, message):
    with pytest.raises((dasgd.InputError, dasgd.RunError), match=message):
        dasgd.run(own(MODEL.replace(old, new), engine="virtual", **PARTS))


def test_a_missing_file_is_named():
    with pytest.raises(dasgd.InputError, match="no file .*nowhere.py"):
        dasgd.run(own(problem={"file": "nowhere.py:build"}))


def test_a_folder_never_runs_the_code_that_it_names():
    config = own(MODEL + "\nopen('ran', 'w').close()\n", engine="virtual", **PARTS)
    folder = dasgd.run(config).folder
    os.remove("ran")
    dasgd.export(dasgd.load(folder), "trace.csv")
    for changes in (None, {"seed": 2}, {"problem.params.noise": 2}, {"problem.name": "beale"}):
        for action in (dasgd.replay, dasgd.resume):
            with pytest.raises(dasgd.InputError, match="config"):
                action(folder, changes=changes)
    with pytest.raises(dasgd.InputError, match="config"):
        dasgd.replay(folder, changes={"problem.file": "other.py"})
    assert not Path("ran").exists()


def test_a_build_that_draws_from_numpys_global_generator_is_the_same_everywhere():
    config = own(MODEL.replace("np.array([1.0, 2.0, 3.0])", "np.random.rand(3)"))
    run = dasgd.run(config)
    assert run.summary["distance"] < 0.15
    assert dasgd.replay(run.folder, config).summary["verified"]


@pytest.mark.parametrize("engine", ["cluster", "shared"])
def test_a_build_that_differs_between_processes_is_refused(engine):
    config = own(
        MODEL.replace("np.array([1.0, 2.0, 3.0])", "1e3 ** np.random.default_rng().random(3)")
    )
    with pytest.raises(dasgd.InputError, match="differently each time it is built"):
        dasgd.run(config | {"engine": engine})


def test_replay_names_randomness_from_outside_rng():
    config = own(MODEL.replace("rng.standard_normal", "np.random.randn"), engine="virtual")
    run = dasgd.run(config)
    assert "cannot be replayed" in run.summary["notes"][0]
    with pytest.raises(dasgd.RunError, match="randomness from outside `rng`"):
        dasgd.replay(run.folder, config)


def test_forked_workers_do_not_share_the_draws_of_a_global_generator():
    draws = "x.any() or open('draws', 'a').write(f'{np.random.rand()} '); return x"
    dasgd.run(own(MODEL.replace(GRADIENT, draws), engine="cluster"))
    drawn = Path("draws").read_text().split()
    assert len(set(drawn)) == len(drawn) >= 200


def test_replay_names_a_changed_blas():
    product = "A = rng.normal(size=(64, 64)); return x + (A @ A @ A[0])[:3]"
    own(MODEL.replace(GRADIENT, product))
    cli_json("run", "own.toml", "--set", "engine=virtual", "--set", "updates=30", "-o", "run")
    blas = dasgd.load("run").manifest.platform.get("BLAS of numpy", "")
    if "openblas" not in blas or not any(
        core in blas for core in ("Haswell", "Sky", "Zen", "Sapph", "Cooper")
    ):
        pytest.skip("it needs OpenBLAS on a processor with fused multiply-add")
    command = [*PROGRAM, "replay", "run", "--config", "own.toml", "--set", "updates=30"]
    environment = os.environ | {"OPENBLAS_CORETYPE": "Nehalem"}
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 1 and "BLAS of numpy was" in done.stderr and "Nehalem" in done.stderr
    assert "outside" not in done.stderr


def test_the_example_recovers_its_vector():
    assert dasgd.run(ROOT / "examples/own_problem/config.toml").summary["distance"] < 0.01


@pytest.mark.parametrize("section", ["problem", "method", "constraint", "step", "local"])
def test_the_config_of_a_loaded_run_never_runs_its_code(section):
    rule = "\ndef rule():\n    return lambda update: update.apply()\nopen('ran', 'w').close()\n"
    tables = PARTS | {"problem": {"file": "model.py"}, "method": {"file": "model.py:rule"}}
    if section == "local":
        rule += "def job():\n    return lambda job: job.gradient(job.x)\n"
        section, tables["method"] = "method", {"local": {"file": "model.py:job"}}
    own(MODEL + rule)
    config = dasgd.run(small(updates=20) | {section: tables[section]}).folder
    config = dasgd.load(config).config
    os.remove("ran")
    copied = small() | {section: dict(getattr(config, section))}
    for action in (
        lambda: dasgd.run(config),
        lambda: dasgd.run(copied),
        lambda: dasgd.sweep(config, vary={"step.scale": [0.01, 0.1]}),
    ):
        with pytest.raises(dasgd.InputError, match="config"):
            action()
    assert not Path("ran").exists()


OPEN_FILE = """
import time
from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np

@numba.njit(parallel=True)
def total(values):
    return values.sum()

class Rows:
    dim = 1

    def __init__(self):
        self.file = open("rows.bin", "rb", buffering=0)
        self.mean = total(np.fromfile("rows.bin")) / 1000
        self.pool = ThreadPoolExecutor(1)  # as JAX has: after a fork, no thread would answer
        self.pool.submit(int).result()

    def gradient(self, x, rng):
        self.file.seek(8 * int(rng.integers(1000)))
        total(np.ones(5000))
        self.pool.submit(time.sleep, 0.001).result()  # time for another worker to seek
        return x - np.frombuffer(self.file.read(8))

def build():
    return Rows()
"""


def test_a_build_may_open_files_and_start_threads():
    np.arange(1000.0).tofile("rows.bin")
    config = own(OPEN_FILE)
    run = dasgd.run(config)
    assert set(run.trace["worker"]) == {0, 1}
    assert dasgd.replay(run.folder, config).summary["verified"]


@pytest.mark.skipif(not importlib.util.find_spec("jax"), reason="needs JAX")
def test_a_jax_problem_runs_on_worker_processes():
    model = """
import jax
import numpy as np

class Bowl:
    dim = 300

    def __init__(self):
        self.matrix = jax.numpy.eye(300) @ jax.numpy.eye(300)
        self.slope = jax.jit(jax.grad(lambda x: ((self.matrix @ x - 1) ** 2).sum() / 2))

    def gradient(self, x, rng):
        return np.asarray(self.slope(x))

build = Bowl
"""
    own(model)
    cli("run", "own.toml", "-o", "out")
    assert dasgd.load("out").x == pytest.approx(1, abs=1e-4)


def test_a_run_killed_while_its_workers_build_leaves_no_process():
    """The fixture of conftest.py fails a test that leaves one."""
    slow = """
import os, subprocess, sys
if os.path.basename(sys.argv[0]) == "launcher.py":
    subprocess.run("touch building; sleep 100", shell=True)
"""
    own(MODEL + slow)
    process = start("run", "own.toml")
    until(Path("building").exists)
    process.kill()
    assert process.wait() == -9
