"""The baseline where there is no peer: the NumPy event loop that a researcher would write.

It has every problem, constraint set and method of the survey, and records only the delays. Worker k
takes an exponential time of mean k + 1. With --delays it follows a saved column of delays instead.
"""

import argparse
import heapq
import json
import time

import numpy as np
from workload import gradient as rosenbrock
from workload import start, step_size


def beale(x, rng):
    u, v = x
    a, b, c = 1.5 - u + u * v, 2.25 - u + u * v**2, 2.625 - u + u * v**3
    exact = [a * (v - 1) + b * (v**2 - 1) + c * (v**3 - 1), u * (a + 2 * b * v + 3 * c * v**2)]
    return 2 * np.array(exact) + rng.standard_normal(2)


def polar(x, rng):
    r, t = np.hypot(*x), np.arctan2(x[1], x[0])
    outward = (3 + np.sin(5 * t) + np.cos(3 * t)) * (10 / 3 - 3 * r)
    around = (5 * np.cos(5 * t) - 3 * np.sin(3 * t)) * (5 / 3 - r)
    return outward * x + around * np.array([-x[1], x[0]]) + rng.standard_normal(2)


def regression(name, path, batch=32):
    """Dense rows from an .npz file, or sparse ones from a LIBSVM file."""
    if path.endswith(".npz"):
        rows, y = (np.load(path)[key] for key in ("X", "y"))
    else:
        from sklearn.datasets import load_svmlight_file

        rows, y = load_svmlight_file(path)
    labels = np.unique(y, return_inverse=True)[1]
    classes = labels.max() + 1 if name == "softmax" else 1

    def gradient(x, rng):
        drawn = rng.integers(len(y), size=batch)
        picked = rows[drawn]
        z = picked @ x.reshape(-1, classes)
        if name == "softmax":
            z = np.exp(z - z.max(1, keepdims=True))
            z /= z.sum(1, keepdims=True)
            z[np.arange(batch), labels[drawn]] -= 1
        else:
            z = (
                z - y[drawn, None]
                if name == "least-squares"
                else 1 / (1 + np.exp(-z)) - labels[drawn, None]
            )
        return (picked.T @ z).ravel() / batch + 0.01 * x

    return gradient, rows.shape[1] * classes


def simplex(y):
    falling = np.sort(y)[::-1]
    return np.maximum(y - np.max((np.cumsum(falling) - 1) / np.arange(1, y.size + 1)), 0)


PROBLEMS = {
    "rosenbrock": rosenbrock,
    "beale": beale,
    "polar": polar,
    "quadratic": lambda x, rng: x + rng.standard_normal(x.size),
}
SETS = {
    "none": np.copy,
    "box": lambda y: y.clip(0, 2),
    "ball": lambda y: y / max(1, np.linalg.norm(y)),
    "simplex": simplex,
    "l1-ball": lambda y: y.copy() if np.abs(y).sum() <= 1 else np.sign(y) * simplex(np.abs(y)),
}


def simulate(gradient, project, method, dim, workers, gradients, rng):
    y, total = start(dim), np.zeros(dim)
    x, n, collected, delays = project(y), 0, 0, []
    jobs, held, queue = (
        [0] * workers,
        [],
        [(rng.exponential(k + 1), k, 0, x) for k in range(workers)],
    )
    heapq.heapify(queue)
    for _ in range(gradients):
        now, k, s, stale = heapq.heappop(queue)
        delay, step, g = n - s, step_size(n + 1), None
        delays.append(delay)
        if delay <= {"rennala": 0, "ringmaster": workers - 1}.get(method, delay):
            g = gradient(stale, rng)
        if g is not None and method in ("synchronous", "rennala", "buffered"):
            total += g / np.sqrt(1 + delay)
            collected, g = collected + 1, None
            if collected == workers:
                g, total, collected = total / workers, np.zeros(dim), 0
        elif method == "delay-adaptive":
            step *= workers / max(workers, delay)
        elif method == "staleness-scaled":
            step /= max(1, delay)
        elif method == "delay-compensated":
            g = g + 0.04 * g * g * (x - stale)
        if g is not None:
            y -= step * g
            x, n = project(y), n + 1
        jobs[k] += 1
        held.append(k)
        if method == "synchronous" and collected:
            continue
        limit = min(jobs) + 4 if method == "stale-synchronous" else jobs[k] + gradients
        for k in held:
            if jobs[k] <= limit:
                heapq.heappush(queue, (now + rng.exponential(k + 1), k, n, x))
        held = [k for k in held if jobs[k] > limit]
    return n


def follow(gradient, project, dim, delays, rng):
    y = start(dim)
    kept = [project(y)] * (max(delays) + 1)
    for n, delay in enumerate(delays):
        y -= step_size(n + 1) * gradient(kept[(n - delay) % len(kept)], rng)
        kept[(n + 1) % len(kept)] = project(y)
    return len(delays)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    for option, default in {"problem": "rosenbrock", "set": "box", "method": "dasgd"}.items():
        parser.add_argument(f"--{option}", default=default)
    for option, default in {"dim": 1001, "workers": 16, "gradients": 5000, "repeat": 1}.items():
        parser.add_argument(f"--{option}", type=int, default=default)
    parser.add_argument("--data")
    parser.add_argument("--delays")
    args, rng = parser.parse_args(), np.random.default_rng(0)
    gradient, dim = (
        regression(args.problem, args.data) if args.data else (PROBLEMS[args.problem], args.dim)
    )
    delays = args.delays and np.loadtxt(args.delays, int).tolist()
    began, updates = time.perf_counter(), 0
    for _ in range(args.repeat):
        if delays:
            updates += follow(gradient, SETS[args.set], dim, delays, rng)
        else:
            updates += simulate(
                gradient, SETS[args.set], args.method, dim, args.workers, args.gradients, rng
            )
    print(json.dumps({"updates_per_s": updates / (time.perf_counter() - began)}))
