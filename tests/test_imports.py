import json
from pathlib import Path

import numpy as np
import pytest
from helpers import cli, cli_json, small
from hypothesis import given
from hypothesis import strategies as st

import dasgd
from dasgd import errors
from dasgd.records.foreign.imports import ImportOptions, import_trace

STEP = {"schedule": "constant", "scale": 1e-5}
BARE = {
    "problem": {"name": "rosenbrock", "dim": 10, "start": 0.5},
    "step": STEP,
    "constraint": "none",
}


def imported(*texts, **options):
    paths = [Path(f"rank{index}.csv") for index in range(len(texts))]
    for path, text in zip(paths, texts, strict=True):
        path.write_text(text)
    return import_trace(paths, ImportOptions(**options))


@pytest.mark.parametrize(
    ("texts", "options", "note"),
    [
        (["0\n1\n0\n3\n"], {}, None),
        (["Staleness\n0\n1\n0\n3\n"], {}, None),
        (["s\n0\n0\n2\n0\n"], {}, None),
        (["0\n0\n2\n0\n"], {"holds": "s"}, None),
        (["9 0\n9 1\n9 0\n9 3\n"], {"column": 2}, None),
        (["n,lag\n0,0\n1,1\n2,0\n3,3\n"], {"column": "Lag"}, None),
        (["n,s\n3,0\n0,0\n2,2\n1,0\n"], {}, None),
        (["n,s\n0,0\n2,2\n", "n,s\n", "delay;n\n1;1\n3;3\n"], {}, "renumbered"),
        (["n,s\n1,1\n2,1\n3,3\n4,1\n"], {"from_one": "n,s"}, "n and s in all 4 rows"),
        (["1\n2\n1\n4\n"], {"from_one": "delay"}, "delay in all 4 rows"),
        (["5\n1\n0\n9\n"], {"mid_run": True}, "delays of 2 rows"),
        (["n,s\n70,60\n71,70\n72,72\n73,70\n"], {"mid_run": True}, "took 70.*delays of 1 rows"),
        ([",0\n0,0\n1,1\n2,0\n3,3\n"], {"column": 2}, None),
        ([",0\n0,0\n1,1\n2,0\n3,3\n"], {}, "'0' was taken for the header"),
        (["time,delay\n10:00,0\n10:01,1\n10:02,0\n10:03,3\n"], {}, "`time`.*left out"),
    ],
)
def test_logs_of_one_run_give_one_trace(texts, options, note):
    found = imported(*texts, **options)
    assert found.trace["delay"].tolist() == [0, 1, 0, 3]
    assert found.trace["n"].tolist() == found.trace["request"].tolist() == [0, 1, 2, 3]
    assert "4 rows, 4 updates" in found.notes[0] and bool(found.notes[1:]) == bool(note)
    assert all(part in " ".join(found.notes) for part in (note or "").split(".*"))


def test_arrays_and_json_lines_are_logs():
    np.save("delays.npy", [0, 1, 0, 3])
    np.save("pairs.npy", [[0, 0], [1, 1], [2, 0], [3, 3]])
    lines = [
        json.dumps({"step": n, "client_id": "aba,"[n], "Staleness": delay})
        for n, delay in enumerate([0, 1, 0, 3])
    ]
    Path("log.jsonl").write_text("\n\n".join(lines))
    Path("log.json").write_text(f"[{', '.join(lines)}]")
    for name, column in (("delays.npy", None), ("pairs.npy", 2), ("log.json", None)):
        found = import_trace([Path(name)], ImportOptions(column))
        assert found.trace["delay"].tolist() == [0, 1, 0, 3]
    found = import_trace([Path("log.jsonl")], ImportOptions())
    assert found.trace["worker"].tolist() == [0, 1, 0, 2]
    assert "3 workers" in found.notes[0] and "not read: 'step'" in found.notes[0]
    Path("log.jsonl").write_text("\n".join([*lines, "", '{"step": 4, "client_id": "a"}']))
    with pytest.raises(dasgd.InputError, match=r"row 6, column 3 \(staleness\).*missing"):
        import_trace([Path("log.jsonl")], ImportOptions())


def test_rows_that_share_a_counter_are_one_buffered_update():
    Path("log.csv").write_text("n,client_id,staleness\n0,1,0\n0,2,0\n1,3,1\n1,1,1\n2,2,2\n2,3,1\n")
    config = {
        "problem": {"name": "quadratic", "spectrum": [1.0], "start": 1.0},
        "step": {"schedule": "constant", "scale": 0.1},
    }
    x = [1.0]
    for n, delays in enumerate([(0, 0), (1, 1), (2, 1)]):
        x.append(x[n] - 0.1 * sum(x[n - delay] / np.sqrt(1 + delay) for delay in delays) / 2)
    run = dasgd.replay("log.csv", config | {"method": {"name": "buffered", "batch": 2}})
    assert (run.summary["updates"], run.x[0]) == (3, pytest.approx(x[3]))
    with pytest.raises(dasgd.InputError, match='name = "buffered", batch = 2'):
        dasgd.replay("log.csv", config)


def test_a_client_is_a_worker_with_its_own_shard():
    Path("log.csv").write_text("client_id,staleness\n0,0\n0,0\n0,0\n1,3\n0,1\n0,0\n")
    Path("d.csv").write_text("a,y\n1,0\n1,4\n")
    problem = {"name": "least-squares", "data": "d.csv", "shards": True}
    summary = dasgd.replay("log.csv", {"problem": problem, "step": STEP, "workers": 2}).summary
    assert summary["shard_shares"] == pytest.approx([5 / 6, 1 / 6])


def test_workers_and_times_are_kept():
    found = imported("worker,time,delay\ngpu-b,1700000000.5,0\ngpu-a,1700000002,1\ngpu-b,,1\n")
    assert (found.workers, found.trace["worker"].tolist()) == (2, [0, 1, 0])
    assert np.array_equal(found.trace["time"], [0, 1.5, np.nan], equal_nan=True)


@pytest.mark.parametrize(
    ("texts", "options", "message"),
    [
        (["delay\n0\n\n-1\n"], {}, "row 4.*-1 is negative"),
        (["0\n0.5\n"], {}, "row 2.*0.5 is not a whole number"),
        (["# log\n0\n1\n5\n"], {}, "row 4: the delay 5 is greater than this row's n = 2.*mid-run"),
        (["0,0\n1,1\n"], {}, "ambiguous.*--column"),
        (["step,lag\n0,0\n"], {}, "'step', 'lag'.*--column"),
        (["time\n0\n1\n"], {}, "no column named `delay`"),
        (["n,s\n1,1\n2,1\n"], {}, "row 2.*--from-one n,s"),
        (["s\n1\n1\n"], {}, "row 2.*--from-one s"),
        (["s\n50\n51\n"], {"mid_run": True}, "nothing tells"),
        (["n,s,delay\n0,0,0\n1,0,0\n"], {}, "row 3.*n - s is 1"),
        (["n,s\n0,0\n", "n,s\n2,0\n"], {}, "rank1.csv: row 2.*no row has n = 1"),
        (["n,s\n0,0\n", "n,s\n0,0\n"], {}, "rank1.csv: row 2.*that n too"),
        (["n,s\n0,0\n1,0\n1,1\n2,1\n"], {}, "row 4.*equally many rows"),
        (["delay,bytes\n0,5e9\n"], {}, "row 2.*above the limit"),
        (["0\n", "0\n"], {}, "no column `n`"),
        (["0\n1\n"], {"from_one": "delay"}, "row 1.*counts from 1"),
        ([""], {}, "no rows"),
        (["n,delay\n"], {}, "no rows"),
    ],
)
def test_bad_logs(texts, options, message):
    with errors.command_line(), pytest.raises(dasgd.InputError, match=message):
        imported(*texts, **options)


@given(st.lists(st.tuples(st.floats(0, 1), st.integers(0, 2)), min_size=1))
def test_files_by_rank_merge_into_their_run(draws):
    delays = [int(share * n) for n, (share, _) in enumerate(draws)]
    lines = [(rank, f"{n} {delays[n]}\n") for n, (_, rank) in enumerate(draws)]
    texts = ["n delay\n" + "".join(line for r, line in lines if r == rank) for rank in range(3)]
    found = imported(*texts)
    assert found.trace["delay"].tolist() == delays
    assert found.workers == len({rank for _, rank in draws})


def test_foreign_delays_drive_the_update():
    delays = np.random.default_rng(0).integers(0, np.arange(300) // 2 + 1)
    np.savetxt("delays.txt", delays)
    xs = [np.full(10, 0.5)]
    for n, delay in enumerate(delays):
        x, g = xs[n - delay], np.zeros(10)
        g[1:] = 2000 * (x[1:] - x[:-1] ** 2)
        g[:-1] -= 2 * x[:-1] * g[1:] + 2 * (1 - x[:-1])
        xs.append(xs[-1] - 1e-5 * g)
    assert dasgd.replay("delays.txt", BARE).x == pytest.approx(xs[-1], rel=1e-12)
    with pytest.raises(dasgd.InputError, match="updates is 301.*row 300"):
        dasgd.replay("delays.txt", BARE | {"updates": 301})


def test_the_command_line_reads_a_log():
    Path("log.txt").write_text("7 4\n8 2\n9 1\n")
    arguments = ["replay", "log.txt", "--config", "quickstart", "--set", "updates=3"]
    assert "--column" in cli(*arguments, status=2).stderr
    summary = cli_json(*arguments, "--column", 2, "--from-one", "delay", "--mid-run")
    assert (summary["delay_max"], len(summary["notes"])) == (1, 3)


def test_a_what_if_equals_a_run_with_that_change():
    config = small(workers=[{"count": 3}, {"lag": {"scale": 0.1, "power": 1}}])
    first = dasgd.run(config, "first")
    for changes in ({"step.scale": 0.02}, {"seed": 9}, {"problem.dim": 6}, {"updates": 500}):
        other = dasgd.replay("first", changes=changes)
        assert other.summary["sha256"] == dasgd.run(config, changes=changes).summary["sha256"]
        assert other.summary["sha256"] != first.summary["sha256"]
        assert other.summary["changed"] == list(changes)
    by_config = dasgd.replay("first", {"problem": config["problem"], "step": STEP})
    assert np.array_equal(by_config.x, dasgd.run(config | {"step": STEP}).x)


@pytest.mark.parametrize(
    "changes", [{"workers": 5}, {"gradient_seconds": 1}, {"method.name": "rennala"}]
)
def test_a_what_if_that_would_reorder_arrivals_is_refused(changes):
    dasgd.run(small(), "first")
    with pytest.raises(dasgd.InputError, match="order of arrivals.*profile"):
        dasgd.replay("first", changes=changes)


def test_an_automatic_scale_is_chosen_again_only_for_another_schedule():
    first = dasgd.run(small(step={}), "first").summary
    assert dasgd.replay("first", changes={"seed": 1}).summary["scale"] == first["scale"]
    other = dasgd.replay("first", changes={"step.schedule": "constant"}).summary
    assert other["scale"] < first["scale"] / 100 and "step.scale" in other["changed"]


def test_an_export_under_another_config_gets_steps_for_its_own_delays():
    run = dasgd.run(small(backlog={"scale": 0.1, "power": 1}, updates=20_000))
    config = {"problem": small()["problem"], "updates": 20_000}
    again = dasgd.replay(dasgd.export(run, "trace.csv"), config)
    assert again.summary["schedule"] == "1/(n log n)"
    assert dasgd.replay(again.folder, config).summary["verified"]


def methods():
    from dasgd.optim.methods.base import Method
    from dasgd.optim.table import kinds

    return [name for name in kinds(Method, "name") if name != "custom"]


@pytest.mark.parametrize("method", methods())
def test_an_export_reads_back_to_the_same_hash(method):
    slow = {"slowdown": {"seconds": 0.01, "law": "exponential"}}
    groups = [{"count": 3}, {"count": 2, **slow}, {"leave": 0.0555, **slow}]
    config = small(method=method, workers=groups, updates=300)
    run = dasgd.run(config)
    again = dasgd.replay(dasgd.export(run, "trace.csv"), config)
    assert again.summary["sha256"] == run.summary["sha256"]
    assert again.manifest.trace == run.manifest.trace
    if method == "dasgd":
        assert run.summary["lost"] and run.summary["pending"]


@pytest.mark.parametrize(
    "keys",
    [
        {"delays": {"scale": 0.5, "power": 1}, "step": {}},
        {"constraint": "none", "step": {"schedule": "constant", "scale": 1.0}},
        {"backlog": {"scale": 0.1, "power": 1}, "step": {}},
    ],
    ids=["synthetic", "diverged", "automatic steps"],
)
def test_unusual_exports_read_back(keys):
    run = dasgd.run(small(**keys))
    again = dasgd.replay(dasgd.export(run, "trace.csv"), small(**keys))
    assert all(again.summary[key] == run.summary[key] for key in ("status", "updates", "sha256"))
    assert dasgd.replay(again.folder).summary["verified"]
