"""A resume loses nothing, needs the run's own inputs, and changes nothing if it is refused."""

import errno
import fcntl
import os
import shlex
import shutil
import signal
import socket
import time
from pathlib import Path

import numpy as np
import pytest
from helpers import ROOT, assert_sound, cli, small, start, until, write_config

import dasgd
from dasgd.engines.snapshots import Snapshots

MODEL = """
import numpy as np
from helper import CENTER

class Bowl:
    dim = 3
    def __init__(self, shift):
        self.center = CENTER + shift + np.load(__file__.replace("model.py", "shift.npy"))
    def gradient(self, x, rng):
        return x - self.center + rng.normal(size=3)
    def value(self, x):
        return float(np.square(x - self.center).sum())
    def held_out(self, x):
        return {"first": x[0]}

def build(shift=0.0):
    return Bowl(shift)
"""


@pytest.fixture
def own():
    Path("model.py").write_text(MODEL)
    Path("helper.py").write_text("CENTER = 1.0")
    np.save("shift.npy", np.zeros(3))
    return write_config(small(problem={"file": "model.py:build"}, updates=1000), "c.toml")


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


class Interrupting(dasgd.Observer):
    """Presses Ctrl-C once. It goes by progress, since a reading may be evaluated after the run."""

    pressed = False

    def show(self, progress):
        if progress.done >= 10 and not self.pressed:
            self.pressed = True
            signal.raise_signal(signal.SIGINT)


@pytest.mark.parametrize(
    "saved", ["metrics.bin", pytest.param("checkpoint.npz", marks=pytest.mark.long)]
)
def test_the_curves_of_a_data_problem_are_whole_after_a_kill(saved):
    """A resume from a checkpoint does not pass the earlier readings. The first takes 10 s."""
    shutil.copytree(ROOT / "tests/format1/inputs", ".", dirs_exist_ok=True)
    master = start("run", "killed.toml", "-o", "out", "--set", "evaluation.live=false")
    until(lambda: Path("out", saved).exists() and dasgd.load("out").metrics["n"][-1] > 20)
    assert dasgd.load("out").summary["status"] == "running"
    master.kill(), master.wait()
    killed = dasgd.load("out")
    assert killed.summary["status"] == "interrupted" and np.isnan(killed.metrics["value"][1])
    shutil.copytree("out", "bare", ignore=shutil.ignore_patterns("snapshots"))
    for folder in ("out", "bare"):
        run = dasgd.resume(folder, changes={"updates": killed.summary["updates"] + 5})
        again = dasgd.replay(folder)
        assert len(run.metrics["n"]) > 15 and not Path(folder, "snapshots").exists()
        for name in ("value", "average_value", "held_out_loss", "held_out_accuracy"):
            assert np.isfinite(run.metrics[name]).all()
            assert np.array_equal(run.metrics[name], again.metrics[name])


@pytest.mark.parametrize("unit", ["updates", "members"])
@pytest.mark.parametrize("killed", [True, False])
def test_a_stopped_ensemble_resumes_with_its_members(unit, killed):
    class Stopping(dasgd.Observer):
        def reading(self, values):
            if unit == "updates" and values["n"] == 10:
                time.sleep(0.06)  # so that the run looks up from its work before it ends

        def show(self, progress):
            if progress.unit == unit and killed:
                raise SystemExit  # as a kill does, this leaves the folder with no clean end
            if progress.unit == unit:
                signal.raise_signal(signal.SIGINT)

    with pytest.raises((SystemExit, KeyboardInterrupt)):
        dasgd.run(small(updates=300), "out", runs=40, jobs=1, observer=Stopping())
    assert (dasgd.load("out").summary["updates"] == 300) == (unit == "members")
    run = dasgd.resume("out")
    assert run.summary["ensemble"]["runs"] == 40 and run.summary["updates"] == 300
    assert run.members.tobytes() == dasgd.replay(run, runs=40).members.tobytes()


def test_a_schedule_that_ends_with_its_budget_is_not_extended():
    dasgd.run(small(updates=20, step={"schedule": "cosine", "scale": 1e-5}), "out")
    with pytest.raises(dasgd.InputError, match="falls to 0 at the end of its budget"):
        dasgd.resume("out", changes={"updates": 30})


def test_a_local_job_of_ones_own_comes_from_the_passed_config():
    Path("job.py").write_text("def build():\n    return lambda job: 2 * job.gradient(job.x)")
    config = write_config(small(updates=20, method={"local": {"file": "job.py:build"}}))
    dasgd.run(config, "out", changes={"method.clip": 5})
    with pytest.raises(dasgd.InputError, match="never run"):
        dasgd.resume("out", changes={"updates": 30})
    dasgd.resume("out", config, changes={"updates": 30})
    assert dasgd.replay("out", config, verify=True).summary["verified_to"] == 30


def test_a_passed_config_supplies_code_and_data_only(own):
    changes = {"updates": 300, "step.scale": 0.02, "problem.noise": 0.5, "engine": "cluster"}
    changes["workers"] = {"count": 2, "slowdown": {"seconds": 0.004}}
    with pytest.raises(KeyboardInterrupt):
        dasgd.run(own, "out", changes=changes, observer=Interrupting())
    run = dasgd.resume("out", own)
    assert (run.summary["updates"], run.summary["scale"]) == (300, 0.02)
    assert dasgd.replay("out", own, verify=True).summary["verified"]


def test_printed_commands_work_when_pasted(own, monkeypatch):
    Path("it's here").mkdir()
    for name in ("model.py", "helper.py", "shift.npy"):
        shutil.move(name, "it's here")
    changes = "problem.file=it's here/model.py", "problem.params.shift=2", "step.scale=0.02"
    options = [word for change in changes for word in ("--set", change)]
    printed = cli("run", own, "-o", Path("out").absolute(), *options).stdout.partition("Next:")[2]
    commands = {words[1]: words[1:] for words in map(shlex.split, printed.strip().splitlines())}
    monkeypatch.chdir("it's here")
    assert "Verified" in cli(*commands["replay"]).stdout
    again = ["resume", *(word for word in commands["replay"][1:] if word != "--verify")]
    assert "1,010 updates" in cli(*again, "--set", "updates=1010").stdout


@pytest.mark.parametrize("file", ["helper.py", "shift.npy", "model.py"])
def test_a_changed_input_is_named_and_the_folder_left_alone(own, file):
    dasgd.run(own, "out", changes={"updates": 20})
    before = contents("out")
    if file == "shift.npy":
        np.save(file, np.ones(3))
    else:
        Path(file).write_text(Path(file).read_text() + "\nCENTER = 2.0")
    with pytest.raises(dasgd.InputError, match=file):
        dasgd.resume("out", own, changes={"updates": 30})
    with pytest.raises(dasgd.InputError, match=file):
        dasgd.replay("out", own, verify=True)
    assert contents("out") == before
    (changed,) = dasgd.replay("out", own, changes={"updates": 20}).summary["changed"]
    assert file in changed or changed == "problem.file" and file == "model.py"


def test_a_changed_start_is_not_used_and_a_changed_profile_is_refused():
    np.save("start.npy", np.full(10, 0.5))
    Path("times.csv").write_text("worker,service\n0,0.1\n0,0.2\n")
    config = small(updates=20, workers={"count": 2, "profile": {"file": "times.csv"}})
    dasgd.run(config, "out", changes={"problem.start": "start.npy"})
    np.save("start.npy", np.full(10, 0.7))
    dasgd.resume("out", changes={"updates": 30})
    assert assert_sound("out").start[0] == 0.5
    Path("times.csv").write_text("worker,service\n0,0.1\n0,9\n")
    with pytest.raises(dasgd.InputError, match="times.csv is no longer"):
        dasgd.resume("out", changes={"updates": 40})
    assert_sound("out")


def test_a_resume_that_cannot_begin_changes_nothing(own):
    dasgd.run(own, "out", changes={"engine": "cluster", "updates": 20, "workers": 1})
    before, longer = contents("out"), {"updates": 30, "workers": 1, "cluster.patience": 0.2}
    with (
        socket.create_server(("127.0.0.1", 0)) as busy,
        pytest.raises(dasgd.InputError, match="in use"),
    ):
        dasgd.resume("out", own, changes=longer, bind=f"127.0.0.1:{busy.getsockname()[1]}")
    with pytest.raises(dasgd.RunError, match="no worker came back"):
        dasgd.resume("out", own, changes=longer, bind="127.0.0.1:0")
    assert contents("out") == before and "held_out" in dasgd.load("out").summary


def test_no_room_for_a_snapshot_leaves_a_run_that_resumes(own, monkeypatch):
    add = Snapshots.add

    def filling(self, point):
        if point.n == 10:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        add(self, point)

    with monkeypatch.context() as patch, pytest.raises(dasgd.RunError, match="No space left"):
        patch.setattr(Snapshots, "add", filling)
        dasgd.run(own, "out", changes={"engine": "cluster", "workers": 1})
    run = dasgd.resume("out", own, changes={"updates": dasgd.load("out").summary["updates"] + 5})
    assert 10 in run.metrics["n"] and np.isfinite(run.metrics["held_out_first"]).all()
    assert dasgd.replay("out", own, verify=True).summary["verified"]


def test_a_checkpoint_ahead_of_its_trace_is_set_aside():
    dasgd.run(small(updates=20, workers=1), "out")
    arrays = dict(np.load("out/checkpoint.npz"))
    arrays["place"][0] -= 1
    np.savez("out/checkpoint.npz", **arrays)
    whole = dasgd.run(small(updates=30, workers=1))
    assert dasgd.resume("out", changes={"updates": 30}).summary["sha256"] == whole.summary["sha256"]


def test_a_file_system_without_flock_still_has_one_writer(monkeypatch):
    class Second(dasgd.Observer):
        def begin(self, config):
            self.status = dasgd.load("out").summary["status"]
            with pytest.raises(dasgd.InputError, match="still running"):
                dasgd.resume("out")

    def missing(file, operation):
        raise OSError(errno.ENOSYS, os.strerror(errno.ENOSYS))

    dasgd.run(small(updates=20))  # the kernels are cached by now
    monkeypatch.setattr(fcntl, "flock", missing)
    dasgd.run(small(updates=20), "out", observer=(second := Second()))
    assert second.status == "running" and not Path("out/.lease").exists()
    Path("out/.lease").write_text("another-node 123")
    with pytest.raises(dasgd.InputError, match="try again in 60 s"):
        dasgd.resume("out", changes={"updates": 30})
    os.utime("out/.lease", (0, 0))
    assert dasgd.resume("out", changes={"updates": 30}).summary["updates"] == 30


def test_verify_fails_unless_it_has_verified():
    run = dasgd.run(small(updates=20), "out")
    with pytest.raises(dasgd.InputError, match="step.scale: differs"):
        dasgd.replay(run, changes={"step.scale": 1}, verify=True)
    with pytest.raises(dasgd.RunError, match="no result"):
        dasgd.replay(run, member=1, verify=True)
    with pytest.raises(dasgd.InputError, match="needs a run"):
        dasgd.replay(dasgd.export(run, "trace.csv"), small(), verify=True)


def test_a_default_that_is_spelled_out_is_no_change():
    run = dasgd.run(small(method="rennala", updates=20))
    assert dasgd.replay(run, changes={"method.batch": 4}).summary["verified"]
    with pytest.raises(dasgd.InputError, match="method.batch"):
        dasgd.replay(run, changes={"method.batch": 3})


@pytest.mark.parametrize("where", ["out", "config", "start"])
def test_a_latin_1_path_gets_a_message_and_leaves_no_folder(where):
    odd = os.fsdecode(b"caf\xe9")
    np.save(f"{odd}.npy", np.zeros(10))
    config = write_config(small(), f"{odd}.toml" if where == "config" else "c.toml")
    changes = {"problem.start": f"{odd}.npy"} if where == "start" else None
    before = os.listdir()
    with pytest.raises(dasgd.InputError, match="UTF-8"):
        dasgd.run(config, odd if where == "out" else "out", changes=changes)
    assert os.listdir() == before


def test_a_budget_that_allows_no_update_is_a_failure():
    with pytest.raises(dasgd.RunError, match="no gradient arrived") as caught:
        dasgd.run(small(updates=None, seconds=1e-6))
    assert caught.value.run.summary["status"] == "failed"
