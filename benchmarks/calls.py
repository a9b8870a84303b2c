"""Python calls and their plain baselines. Each sets up, and returns work that gives its size."""

import json
import sys
import time
from pathlib import Path

import numpy as np
import pandas

import dasgd

WORKLOAD = Path(__file__).with_name("workload.toml")


def _table(folder):
    path = Path(f"{folder}.csv")
    return path if path.exists() else dasgd.export(folder, path)


def replay(folder):
    dasgd.replay(dasgd.run(WORKLOAD, changes={"engine": "virtual"}))
    return lambda: dasgd.replay(folder).summary["updates"]


def export(folder):
    run = dasgd.load(folder)
    return lambda: dasgd.export(run, "copy.csv", force=True) and run.trace.rows


def to_csv(folder):
    frame = dasgd.load(folder).trace.to_frame()
    return lambda: frame.to_csv("copy.csv", index=False) or len(frame)


def load(folder):
    dasgd.load(folder)
    return lambda: len(dasgd.load(folder).trace.to_frame())


def read_csv(folder):
    path = _table(folder)
    return lambda: len(pandas.read_csv(path))


def replay_table(folder):
    path, changes = _table(folder), {"problem.dim": 2, "updates": None}
    replay(folder)
    return lambda: dasgd.replay(path, WORKLOAD, "out", changes=changes).summary["updates"]


def read_and_loop(folder):
    """The loop covers the first 100,000 rows, as does the reading."""
    sys.path.append(str(WORKLOAD.with_name("peers")))
    from plain import SETS, follow, rosenbrock

    path, rng = _table(folder), np.random.default_rng(0)
    return lambda: follow(
        rosenbrock, SETS["box"], 2, pandas.read_csv(path, nrows=100_000).delay.tolist(), rng
    )


def sweep(config):
    changes = {"engine": "virtual", "problem.dim": 101, "workers": 16}
    replay(None)
    vary = {"step.scale": np.geomspace(0.001, 0.1, 10).tolist()}
    return lambda: (
        dasgd.sweep(config, "out", vary=vary, changes=changes, runs=3, reruns=10) and 40 * 5000
    )


if __name__ == "__main__":
    work = globals()[sys.argv[1]](*sys.argv[2:])
    began = time.perf_counter()
    print(json.dumps({"rate": work() / (time.perf_counter() - began)}))
