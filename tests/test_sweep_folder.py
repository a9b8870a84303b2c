"""A sweep's folder: it never gives a stale cell, survives a kill, and opens again."""

import errno
import fcntl
import functools
import json
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
from helpers import ROOT, cli_json, ends, start, until, write_config
from sweeps import OWN, SCALES, config, no_report, sweep  # noqa: F401

import dasgd
from dasgd.engines.launch import pools
from dasgd.engines.observer import Observer
from dasgd.studies.sweep import scheduler
from dasgd.studies.sweep.result import load_sweep

TWO = {"step.scale": [0.01, 0.1]}
MODEL = """
import numpy as np
from shift import SHIFT

def build():
    center = np.load("center.npy") + SHIFT

    class Problem:
        dim = 3
        value = staticmethod(lambda x: float(np.sum((x - center) ** 2)))
        gradient = staticmethod(lambda x, rng: 2 * (x - center))

    return Problem()
"""


def test_a_folder_gives_back_only_the_cells_that_are_still_true():
    def of(rule, scales, **keys):
        table = config(method={"object": rule}, **keys)
        return sweep(table, "out", vary={"step.scale": scales}).summary

    def rule(update):
        update.apply()

    first, again = of(rule, [0.001, 0.03]), of(rule, [0.001, 0.03])
    assert (first["computed"], again["computed"]) == (6, 0) and first["ranking"] == again["ranking"]
    with open("out/cells.jsonl", "rb+") as file:
        file.truncate(Path("out/cells.jsonl").stat().st_size - 20)
    assert of(rule, [0.001, 0.03, 50])["computed"] == 1 + 2
    assert of(rule, [0.001, 0.03, 50])["computed"] == 0
    Path("out/curves.bin").write_bytes(Path("out/curves.bin").read_bytes()[:-1])
    assert [of(rule, [0.001, 0.03, 50])["computed"] for _ in range(2)] == [1, 0]

    def rule(update):
        update.apply(step=update.step / 2)

    assert of(rule, [0.001, 0.03])["computed"] == 6
    with pytest.raises(dasgd.InputError, match="differs in gradients"):
        of(rule, [0.001, 0.03], gradients=10)


@pytest.mark.long
def test_interrupted_and_killed_it_resumes_to_the_same_report():
    path = write_config(config(gradients=20_000))
    command = ["sweep", path, "--vary", "step.scale=0.001,0.03", "--runs", "12", "-o", "out"]
    saved = Path("out/cells.jsonl")
    for number, status in ((signal.SIGINT, 130), (signal.SIGKILL, -9)):
        size = saved.stat().st_size if saved.exists() else 0
        process = start(*command, "--jobs", "1")
        until(lambda size=size: saved.exists() and saved.stat().st_size > size)
        process.send_signal(number)
        assert ("-o out" in ends(process, status)) == (status == 130)
    resumed = cli_json(*command, "--jobs", "1")
    whole = sweep(path, vary="step.scale=0.001,0.03", runs=12)
    assert 0 < resumed["computed"] < resumed["cells"] == 36
    assert resumed["ranking"] == whole.summary["ranking"]
    assert json.loads(Path("out/sweep.json").read_text())["summary"] == resumed
    assert "data:image/svg+xml" in Path("out/report.html").read_text()


def record(seconds):
    shutil.rmtree("recorded", ignore_errors=True)
    dasgd.run(config(gradients=10, workers={"slowdown": {"seconds": seconds}}), "recorded")


@pytest.mark.parametrize(
    ("change", "named"),
    [
        (lambda: np.save("start.npy", np.full(3, 9.0)), "problem.start"),
        (lambda: np.save("center.npy", np.full(3, 5.0)), "center.npy"),
        (lambda: Path("shift.py").write_text("SHIFT = 7"), "shift.py"),
        (lambda: Path("times.csv").write_text("worker,service\n0,3\n1,5\n"), "profile"),
        (lambda: record(0.5), "workers.1.profile"),
    ],
)
def test_a_changed_input_is_named_and_its_cells_are_computed_again(change, named):
    np.save("start.npy", np.ones(3))
    np.save("center.npy", np.zeros(3))
    Path("shift.py").write_text("SHIFT = 0")
    Path("model.py").write_text(MODEL)
    Path("times.csv").write_text("worker,service\n0,1\n1,9\n")
    problem = {"file": "model.py", "start": "start.npy"}
    record(4)
    groups = [{"count": 2, "profile": "times.csv"}, {"profile": "recorded"}]
    table = config(gradients=10, problem=problem, workers=groups)
    first, same = (sweep(table, "out", vary=TWO, runs=1).summary for _ in range(2))
    assert (same["computed"], same["changed"]) == (0, [])
    change()
    again = sweep(table, "out", vary=TWO, runs=1).summary
    assert again["computed"] == 3 and named in again["changed"][0]
    assert again["ranking"] == sweep(table, vary=TWO, runs=1).summary["ranking"] != first["ranking"]


def test_each_rule_of_a_sweep_gets_the_helper_beside_it():
    rule = "import gain\nbuild = lambda: lambda u: u.apply(step=gain.GAIN * u.step)"
    for folder, gain in ("a", 0), ("b", 1):
        Path(folder).mkdir()
        Path(folder, "rule.py").write_text(rule)
        Path(folder, "gain.py").write_text(f"GAIN = {gain}")
    methods = [{"file": f"{folder}/rule.py", "label": folder} for folder in "ab"]
    found = sweep(config(gradients=10, sweep={"methods": [*methods, "dasgd"]}), runs=1)
    final = {row["label"]: row["final"]["median"] for row in found.summary["ranking"]}
    assert final["a"] > final["b"] == pytest.approx(final["dasgd"])


def test_no_folders_code_is_run():
    Path("rule.py").write_text("open('ran', 'w').close()\nbuild = lambda: lambda u: u.apply()")
    table = config(gradients=10, method={"file": "rule.py"})
    of_run = dasgd.load(dasgd.run(table).folder).config
    of_sweep = load_sweep(sweep(table, vary=TWO).folder).winners["rule"]
    Path("ran").unlink()
    for loaded in (of_run, of_sweep):
        for vary in (TWO, {"method.clip": [1, 2]}, {"problem.noise": [0, 1]}):
            with pytest.raises(dasgd.InputError, match="own code"):
                sweep(loaded, vary=vary)
    assert not Path("ran").exists()


@pytest.mark.parametrize("flock", [True, False])
def test_one_sweep_at_a_time_writes_a_folder(flock, monkeypatch):
    def unsupported(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    class Rival(Observer):
        refusals = 0

        def show(self, progress):
            if not self.refusals:
                with pytest.raises(dasgd.InputError, match="still running"):
                    sweep(config(gradients=10), "out", vary=TWO)
                self.refusals += 1

    if not flock:
        monkeypatch.setattr(fcntl, "flock", unsupported)
    rival = Rival()
    sweep(config(gradients=10), "out", vary=TWO, observer=rival)
    assert rival.refusals and sweep(config(gradients=10), "out", vary=TWO).summary["computed"] == 0


def test_a_folder_opens_as_the_sweep_that_wrote_it():
    found = sweep(config(sweep={"methods": ["dasgd", "buffered"]}), "out", vary=SCALES)
    opened = load_sweep("out")
    assert opened.summary == found.summary and opened.to_frame().equals(found.to_frame())
    assert [one.as_data() for one in opened.winners.values()] == [
        one.as_data() for one in found.winners.values()
    ]
    Path("out/curves.bin").unlink()
    with pytest.raises(dasgd.InputError, match="lost cells"):
        load_sweep("out")
    Path("out/sweep.json").write_text("[]")
    with pytest.raises(dasgd.InputError, match="damaged"):
        load_sweep("out")


def test_a_folder_of_format_1_opens_and_is_taken_up_again():
    def same_rows(summary):
        for old, new in zip(stored["ranking"], summary["ranking"], strict=True):
            assert old == {key: new[key] for key in old}

    shutil.copytree(ROOT / "tests/sweep_format1", "out")
    stored = json.loads(Path("out/sweep.json").read_text())["summary"]
    opened = load_sweep("out")
    same_rows(opened.summary)
    medians = opened.to_frame().groupby("method").final.median()
    drawn = set(opened.charts["comparison"].to_frame().series)
    for row in stored["ranking"]:
        assert medians[row["label"]] == row["final"]["median"]
        assert f"#{row['rank']} {row['label']}" in drawn
    same_rows(sweep("out/config.toml", "out").summary)


def test_a_worker_whose_data_differ_is_refused_and_not_believed(monkeypatch):
    np.save("center.npy", np.zeros(3))
    Path("shift.py").write_text("SHIFT = 0")
    Path("model.py").write_text(MODEL)

    class Meddler(Observer):
        def show(self, progress):
            np.save("center.npy", np.ones(3))

    table = config(gradients=10, problem={"file": "model.py"})
    monkeypatch.setattr(scheduler, "_ALONE", 0)
    monkeypatch.setattr(pools, "opened", functools.partial(pools.opened, threads=True))
    with pytest.raises(dasgd.InputError, match=r"not the sweep's: .*center\.npy differs"):
        sweep(table, "out", vary=TWO, jobs=2, observer=Meddler())
    assert not Path("out/cells.jsonl").read_text()


def test_a_file_that_only_some_seeds_read_counts_too():
    Path("shift.py").write_text("SHIFT = 0")
    folds = MODEL.replace("build()", "build(seed)").replace('"center.npy"', 'f"{seed % 5}.npy"')
    Path("model.py").write_text(folds)
    for fold in range(5):
        np.save(f"{fold}.npy", np.ones(3))
    table = config(gradients=10, problem={"file": "model.py"})
    assert [sweep(table, "out", vary=TWO).summary["computed"] for _ in range(2)] == [6, 0]
    np.save("1.npy", np.full(3, 2.0))  # the config's own seed is 3
    again = sweep(table, "out", vary=TWO).summary
    assert again["computed"] == 6 and "1.npy" in again["changed"][0]
