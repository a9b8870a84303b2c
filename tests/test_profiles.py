import json
from pathlib import Path

import numpy as np
import pytest
from helpers import small

import dasgd
from dasgd.inputs.timing import Link, Profile
from dasgd.records.foreign.profiles import describe_profile, worker_profiles


def times(text, count, name="profile.csv", **keys):
    Path(name).write_text(text)
    return [one.times.tolist() for one in worker_profiles(Profile(file=name, **keys), count, "p")]


NESTED = json.dumps(
    {"1": {"computation": 20, "communication": 900}, "2": {"computation": 80, "communication": 300}}
)


@pytest.mark.parametrize(
    ("text", "keys", "expected"),
    [
        ("0.5\n2\n", {"kind": "seconds"}, [[0.5], [2]]),
        ("Seconds\n0,5\n2,0\n", {}, [[0.5], [2]]),
        ("Device;Speed\nPixel 4;2\nMate 30 Pro;0,5\n", {"work": 2}, [[1], [4]]),
        ("Pixel 4,2\nMate 30 Pro,4\n", {"kind": "speed"}, [[0.5], [0.25]]),
        ("worker,seconds\n1,3\n0,1\n1,4\n0,2\n", {}, [[1, 2], [3, 4]]),
        ("7 1 5\n8 2 6\n", {"column": 3, "kind": "seconds", "work": 0.5}, [[2.5], [3]]),
        ("rank,delay,time\n1,0,11\n2,1,12\n1,1,14\n2,1,17\n1,1,18\n", {}, [[3, 4], [5]]),
        ("client_id,duration\n7,1\n9,10\n7,3\n9,30\n", {}, [[1, 3], [10, 30]]),
        (
            "worker,time\na,1700000001\nb,1700000002.5\na,1700000002\nb,1700000005\n",
            {},
            [[1], [2.5]],
        ),
        ("worker,arrival\na,0\nb,2.5\na,1\nb,5\n", {}, [[1], [2.5]]),
        ("worker,time\na,1\nb,2.5\na,2\nb,5\n", {"kind": "seconds"}, [[1, 2], [2.5, 5]]),
        ("worker,time\na,1\nb,2.5\na,2\nb,5\n", {"kind": "arrivals"}, [[1], [2.5]]),
        ("worker,time\na,2\nb,2.5\na,1\nb,5\n", {}, [[2, 1], [2.5, 5]]),
        ("worker,delay,time,service\na,0,1,\na,0,2,\nb,2,4,4\na,1,3,\n", {}, [[1, 1], [4]]),
        ("worker,delay,time,service\na,0,0.5,0\na,0,1,1\nb,2,2,2\n", {}, [[0.5], [2]]),
        (
            "JobID|NodeList|ElapsedRaw|State\n11|a|40|OK\n13|c|61|CANCELLED by 5000\n",
            {"kind": "seconds"},
            [[40], [61]],
        ),
        ("JobID|NodeList|ElapsedRaw|State\n11|a|40|OK\n12|b|55|OK\n", {}, [[40], [55]]),
        ("NodeList|Elapsed|\na|00:00:40|\nb|1-02:01:01|\n", {}, [[40], [93661]]),
        (
            " JobID NodeList ElapsedRaw\n------ -------- ----\n 11 a 40\n 12 b 55\n",
            {},
            [[40], [55]],
        ),
        (NESTED, {"name": "p.json", "column": "computation"}, [[20], [80]]),
        ('{"a": 2, "a": [4, "8"]}', {"name": "p.JSON", "kind": "speed"}, [[0.5], [0.25, 0.125]]),
    ],
)
def test_tables_of_times_and_speeds(text, keys, expected):
    assert times(text, 2, **keys) == expected


def test_a_sorted_table_is_sampled_from_end_to_end():
    text = "seconds\n" + "\n".join(map(str, range(1, 101)))
    assert times(text, 4) == [[13], [38], [63], [88]]
    assert times(text, 102)[98:] == [[99], [100], [26], [76]]


@pytest.mark.parametrize(
    ("text", "keys", "message"),
    [
        ("1\n2\n", {}, "times or speeds; add kind"),
        ("1 2\n3 4\n", {"kind": "speed"}, "ambiguous.*column = "),
        ("seconds,speed\n1,2\n", {}, "ambiguous"),
        ("speed\n1\n\n0\n", {}, "row 4.*above 0"),
        ("worker,time\na,1\nb,2.5\na,2\nb,5\n", {}, 'only rises.*kind = "arrivals"'),
        ("worker,time\na,1700000001\nb,1700000002\n", {}, "gap between two"),
        ("worker,delay,service\na,0,0\na,0,0\nb,2,2\n", {}, "worker 0.*no service time"),
        ("device,seconds\na,1\nb,2\nTotal,3\n", {}, "row 4.*'Total' sums up"),
        ("JobID|Elapsed\n11|00:00:40\n11.batch|00:00:40\n", {}, "11.batch.*sacct -X"),
        ("node|Elapsed\na|00:00:40\nb|INVALID\n", {}, "row 3.*'INVALID' is not a duration"),
        (NESTED, {"name": "p.json"}, "'computation', 'communication', so it is ambiguous"),
        ("speed\n", {}, "holds no times"),
        ("speed\n1\n", {"column": "sped"}, "no column 'sped'"),
        ("delay\n0\n1\n", {}, "which worker took how long"),
        ('{"a": 1, "b": null}', {"name": "p.json", "kind": "speed"}, "entry 'b' is null"),
        ('{"a": 1,}', {"name": "p.json", "kind": "speed"}, "JSON.*line 1"),
    ],
)
def test_bad_profiles(text, keys, message):
    with pytest.raises(dasgd.InputError, match=message):
        times(text, 2, **keys)


def test_an_array_of_times():
    np.save("times.npy", [0.5, 2])
    profile = Profile(file="times.npy", kind="seconds")
    assert [one.times.tolist() for one in worker_profiles(profile, 2, "p")] == [[0.5], [2]]
    assert "2 workers, who take 0.5 to 2 s" in describe_profile(profile)


def test_fedscales_communication_is_a_link_in_kilobits_a_second():
    Path("p.json").write_text(NESTED)
    slow = worker_profiles(Profile(file="p.json", bandwidth="communication", work=0.5), 2, "p")[1]
    assert (slow.times, slow.link) == ([40], Link(up=37_500, down=37_500))


def test_workers_answer_in_proportion_to_their_speeds():
    Path("speeds.json").write_text(json.dumps({"slow": 100, "middling": 300, "fast": 600}))
    group = {"count": 3, "profile": {"file": "speeds.json", "kind": "speed"}}
    trace = dasgd.run(small(workers=[group])).trace
    counts = np.bincount(trace["worker"][trace["outcome"] == "applied"])
    assert counts == pytest.approx([200, 600, 1200], abs=2)


@pytest.mark.parametrize("source", ["first", "first.csv"])
def test_a_run_as_a_profile_gives_that_run_again(source):
    slow = {"count": 4, "slowdown": {"seconds": {"scale": 0.01}, "law": "exponential"}}
    first = dasgd.run(small(workers=[slow]), "first")
    dasgd.export(first, "first.csv")
    again = dasgd.run(small(workers=[{"count": 4, "profile": source}], updates=1900))
    for name in ("worker", "delay"):
        assert np.array_equal(again.trace[name][:1900], first.trace[name][:1900])


@pytest.mark.parametrize("engine", ["virtual", "cluster"])
def test_a_runs_profile_keeps_its_network_time(engine):
    workers = [{"slowdown": {"seconds": 0.01}}, {"link": {"latency": 0.05}}]
    real = dasgd.run(small(engine=engine, workers=workers, updates=100), "real").trace
    again = dasgd.run(small(workers={"count": 2, "profile": "real"}, updates=100)).trace
    far = [np.count_nonzero(trace["worker"] == 1) for trace in (real, again)]
    assert far[1] == pytest.approx(far[0], abs=2)


def test_a_recording_predicts_other_local_steps_and_compression():
    link = {"latency": 0.002, "up": 2e4, "down": 1e5}
    workers = [{"link": link}, {"link": link | {"up": 4e3}, "slowdown": {"factor": 3}}]
    local = {"steps": 2, "step": 1e-5}
    dasgd.run(small(workers=workers, method={"local": local}, updates=50), "recorded")
    method = {"local": local | {"steps": 8}, "compress": {"name": "top-k", "keep": 0.1}}
    truth, predicted = (
        dasgd.run(small(workers=one, method=method, updates=200)).trace
        for one in (workers, {"count": 2, "profile": "recorded"})
    )
    assert predicted["time"] == pytest.approx(truth["time"])
