"""How well real runs recover the exponent that they were configured with. About four minutes.

The exit status is 1 unless every `lag` fits within 0.02, at least 34 of its 40 intervals cover the
truth, and every `slowdown` and `[backlog]` fits within 0.1.
"""

import contextlib
import sys
import tempfile

import dasgd

SCALES = {0.5: 3, 1: 0.1, 1.5: 0.01, 2: 0.0001}  # by power
SECONDS = 8
RUNS = {"lag": 10, "slowdown": 4, "paced": 1, "backlog": 3}  # at each power
WITHIN = {"lag": 0.02, "slowdown": 0.1, "paced": 0.1, "backlog": 0.1}
LEAST_COVERED = 34


def changes(mechanism, power):
    """The quickstart's eight workers, two of which are late. A backlog makes all of them late.

    `paced` is a slowdown beside workers that take a millisecond, which its own outrun at first.
    """
    law = {"scale": SCALES[power], "power": power}
    if mechanism == "lag":
        return {"workers.1.lag": law}
    if mechanism == "backlog":
        return {"workers.1.lag": None, "backlog": law}
    slowdown = {"seconds": 0.3 * SECONDS ** (1 - power) * min(power, 1) ** 3, "power": power}
    budget = {"updates": None, "seconds": SECONDS}
    pace = {"workers.0.slowdown": {"seconds": 0.001}} if mechanism == "paced" else {}
    return {"workers.1.lag": None, "workers.1.slowdown": slowdown, **budget, **pace}


def fit(mechanism, power):
    run = dasgd.run("quickstart", changes={"step.scale": 1e-4, **changes(mechanism, power)})
    found = run.summary["groups"][1]["fit"]
    if found is None:
        sys.exit(f"a run with {mechanism} at power {power} gave no exponent")
    return found


def main():
    print("| Mechanism | Power | Fitted | Widest interval | Intervals that cover it |")
    print("| --- | --- | --- | --- | --- |")
    misses, covered_lags = [], 0
    for mechanism, runs in RUNS.items():
        for power in SCALES:
            fits = [fit(mechanism, power) for _ in range(runs)]
            exponents = [one["exponent"] for one in fits]
            covered = sum(abs(one["exponent"] - power) <= one["error"] for one in fits)
            print(
                f"| `{mechanism}` | {power} | {min(exponents):.3f} to {max(exponents):.3f} "
                f"| ± {max(one['error'] for one in fits):.3f} | {covered} of {runs} |",
                flush=True,
            )
            if max(abs(exponent - power) for exponent in exponents) > WITHIN[mechanism]:
                misses.append(f"{mechanism} at power {power} is off by over {WITHIN[mechanism]}")
            if mechanism == "lag":
                covered_lags += covered
    if covered_lags < LEAST_COVERED:
        misses.append(f"only {covered_lags} of the intervals of lag cover the truth")
    return misses


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        found = main()
    sys.exit("\n".join(found) or 0)
