"""What only real timings can show: how well `virtual` predicts, and that compression pays.

Name some of `CHECKS` to run only those. `live` needs PyTorch. The last two shape links between
network namespaces, so they need root and iproute2.
"""

import contextlib
import sys
import tempfile
from pathlib import Path

import numpy as np

import dasgd

sys.path.append(str(Path(__file__).parent.parent / "tests"))
from helpers import ends, start, write_config  # noqa: E402
from namespaces import MASTER, bridged  # noqa: E402

GENTLE = {"step.scale": 1e-4}


def prediction():
    """Eight workers that take 5 to 40 ms. The virtual gradient is free, so nothing is fitted."""
    for law in ("fixed", "exponential"):
        workers = {"count": 8, "slowdown": {"seconds": {"scale": 0.005}, "law": law}}
        means = []
        for engine in ("cluster", "virtual"):
            changes = {
                "workers": workers,
                "updates": 3000,
                "engine": engine,
                "gradient_seconds": 1e-9,
            }
            trace = dasgd.run("quickstart", changes=GENTLE | changes).trace.to_frame()
            means.append(trace[trace.outcome == "applied"].groupby("worker").delay.mean())
        print(f"{law}: mean delays differ by at most {np.abs(means[1] / means[0] - 1).max():.1%}")


def real(config, folder, links):
    """Run worker k on a host of its own, whose link is `links[k]`: (up, down) in bits a second."""
    with bridged(1 + len(links)) as hosts:
        path = write_config(config, f"{folder}.toml")
        processes = [start("master", path, "--bind", MASTER, "-o", folder, prefix=hosts.prefix(0))]
        try:
            for k, (up, down) in enumerate(links):
                hosts.shape(k + 1, up, down)
                options = f"{folder}/join.json", "--group", k
                processes.append(start("worker", *options, prefix=hosts.prefix(k + 1)))
            for process in processes:
                ends(process)
        finally:
            for process in processes:
                process.kill()
    return dasgd.load(folder)


def by_worker(run):
    trace = run.trace.to_frame()
    used = trace[trace.outcome == "applied"].groupby("worker").delay
    return used.size().to_numpy(), used.mean().to_numpy()


def time_to(run, target):
    metrics = run.metrics
    return np.asarray(metrics["time"])[np.asarray(metrics["value"]) <= target][0]


def recording_predicts():
    """All that the virtual engine is told of the workers is a recording of plain SGD."""
    links = [(40e6, 80e6), (10e6, 40e6), (4e6, 20e6), (20e6, 8e6)]
    slowdowns = [0.01, 0.02, 0.015, 0.04]
    shared = {
        "seed": 1,
        "readings_per_decade": 1000,
        "problem": {"name": "quadratic", "dim": 20_000, "noise": 0.01, "start": 1.0},
        "constraint": "none",
        "workers": [{"slowdown": {"seconds": seconds}} for seconds in slowdowns],
    }
    real(shared | {"seconds": 15, "step": {"schedule": "constant", "scale": 1e-3}}, "first", links)
    method = {
        "name": "delay-adaptive",
        "local": {"steps": 8, "step": 0.002},
        "compress": {"name": "top-k", "keep": 0.1, "feedback": True},
    }
    other = shared | {"seconds": 30, "method": method, "step": {"schedule": "constant", "scale": 1}}
    recorded = {"count": len(links), "profile": "first"}
    predicted = dasgd.run(other | {"engine": "virtual", "workers": recorded}, "predicted")
    measured = real(other, "measured", links)

    values = np.asarray(predicted.metrics["value"])
    target = values[: 2 * len(values) // 3].min()
    rows = [(f"seconds to f = {target:.4g}", time_to(predicted, target), time_to(measured, target))]
    for name, ours, theirs in zip(
        ("updates", "mean delay"), by_worker(predicted), by_worker(measured), strict=True
    ):
        rows += [(f"{name} of worker {k}", ours[k], theirs[k]) for k in range(len(links))]
    print("| | Predicted | Real | Error |\n| --- | --- | --- | --- |")
    for name, ours, theirs in rows:
        print(f"| {name} | {ours:.4g} | {theirs:.4g} | {ours / theirs - 1:+.1%} |")
    return all(abs(ours / theirs - 1) <= 0.1 for _, ours, theirs in rows)


def compression_pays():
    """One worker at d = 100,000, behind an uplink of 20 Mbit/s and a fast downlink."""
    config = {
        "seconds": 10,
        "workers": 1,
        "problem": {"name": "quadratic", "dim": 100_000, "noise": 0.01, "start": 1.0},
        "step": {"schedule": "constant", "scale": 1e-3},
    }
    rates = []
    for name, compress in {
        "dense": {},
        "top-k": {"compress": {"name": "top-k", "keep": 0.01}},
    }.items():
        run = real(config | {"method": {"name": "dasgd", **compress}}, name, [(20e6, None)])
        rates.append(run.summary["updates_per_s"])
    print(
        f"dense: {rates[0]:.1f} updates/s; top-k at 1%: {rates[1]:.1f} ({rates[1] / rates[0]:.1f}×)"
    )
    return rates[1] >= 10 * rates[0]


class Watching(dasgd.Observer):
    def show(self, progress):
        pass


def live_view():
    """Jobs of 5 and 15 ms on a network, with readings and progress as it goes and without."""
    config = Path(__file__).parent.parent / "examples/digits/config.toml"
    workers = [{"count": 2, "slowdown": {"seconds": 0.005}}, {"slowdown": {"seconds": 0.015}}]
    means = []
    for live in (False, True):
        changes = {"workers": workers, "updates": 2000, "evaluation.live": live}
        run = dasgd.run(config, changes=changes, observer=Watching() if live else None)
        means.append(by_worker(run)[1])
    change = np.abs(means[1] / means[0] - 1).max()
    print(f"the live view changes a worker's mean delay by at most {change:.1%}")
    return change < 0.05


CHECKS = {
    "prediction": prediction,
    "live": live_view,
    "recording": recording_predicts,
    "compression": compression_pays,
}

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        missed = [name for name in sys.argv[1:] or CHECKS if CHECKS[name]() is False]
    if missed:
        sys.exit(f"missed the target: {', '.join(missed)}")
