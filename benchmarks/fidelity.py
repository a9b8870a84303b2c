"""What only real timings can show: a real slowdown's exponent, and how well `virtual` predicts."""

import contextlib
import tempfile

import numpy as np

import dasgd

GENTLE = {"step.scale": 1e-4}


def exponents(seconds=10):
    print("| Power | `slowdown`, fixed law | `lag` | `[backlog]` |\n| --- | --- | --- | --- |")
    for power, scale in {0.5: 3, 1: 0.1, 1.5: 0.005, 2: 0.0001}.items():
        law = {"scale": scale, "power": power}
        slowdown = {"seconds": 0.3 * seconds ** (1 - power) * min(power, 1) ** 3, "power": power}
        mechanisms = [
            {
                "workers.1.lag": None,
                "workers.1.slowdown": slowdown,
                "updates": None,
                "seconds": seconds,
            },
            {"workers.1.lag": law},
            {"workers": 8, "backlog": law},
        ]
        cells = []
        for changes in mechanisms:
            runs = [dasgd.run("quickstart", changes=GENTLE | changes) for _ in range(3)]
            fitted = [run.summary["delay_exponent"] for run in runs]
            cells.append(f"{min(fitted):.2f} to {max(fitted):.2f}")
        print(f"| {power} | {' | '.join(cells)} |", flush=True)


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


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        exponents()
        prediction()
