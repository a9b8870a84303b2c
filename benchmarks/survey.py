"""Every engine, problem, set, method, command and call, at shapes large, small and odd."""

import shutil
from pathlib import Path

import numpy as np
from measuring import Case, call, dasgd, mpi, peer, workload
from targets import HALF, HERE, ensemble_peer, live, over_tcp, own, virtual, whole

METHODS = """dasgd synchronous stale-synchronous delay-adaptive staleness-scaled delay-compensated
rennala ringmaster buffered""".split()  # noqa: SIM905


def length(dim, rate=20_000):
    """A number of updates that takes the slower side about a second."""
    return int(min(rate, 6e7 // dim))


def shapes():
    """The cluster by K and d, which also shows where one master saturates."""
    grid = [(dim, k) for dim in (2, 1001) for k in (1, 8, 64, 256)]
    for dim, k in [*grid, (37, 3), (5003, 11), (20_011, 7), (300_007, 5), (10**6, 1), (10**6, 16)]:
        rivals = {"pyzmq script": (1, live("pyzmq", dim, k, length(dim)))}
        yield Case(f"cluster, d = {dim:,}, K = {k}", workload(dim, k, 2 * length(dim)), rivals)
    for dim, k in (2, 64), (20_011, 7), (10**6, 4):
        rivals = {"pyzmq script, unencrypted": (1, live("pyzmq", dim, k, length(dim)))}
        yield Case(
            f"encrypted TCP, d = {dim:,}, K = {k}", over_tcp(dim, k, 2 * length(dim)), rivals
        )
    for dim, k in (2, 1), (2, 16), (20_011, 7), (10**6, 4):
        ours = workload(dim, k, 10 * length(dim), engine="shared")
        yield Case(f"shared, d = {dim:,}, K = {k}", ours, {"mpi4py": (1, mpi(dim, k, length(dim)))})
    for dim, k in (2, 1), (2, 256), (20_011, 7), (10**6, 16):
        updates = length(dim, 100_000)
        rivals = {"SimPy": (1, peer("virtual_simpy", dim=dim, workers=k, updates=updates))}
        yield Case(f"virtual, d = {dim:,}, K = {k}", virtual(dim, k, updates), rivals)
    for dim, runs, width in (13, 10_000, 500), (20_011, 16, 1):
        rivals = {"NumPy, float32": (1, ensemble_peer("numpy", dim, runs, width, "float32"))}
        yield Case(
            f"ensemble, d = {dim:,}, S = {runs:,}",
            workload(dim, 1, 1000, "--runs", runs, **HALF),
            rivals,
        )


def against_plain(title, dim, plain, aim=1, **changes):
    count = length(dim, 40_000)
    ours = virtual(dim, 16, "", gradients=count, **changes)
    baseline = peer("plain", dim=dim, gradients=count, **plain)
    return Case(title, ours, {"NumPy loop": (aim, baseline)})


def make_data():
    from scipy import sparse
    from sklearn.datasets import dump_svmlight_file

    rng = np.random.default_rng(0)
    for name, classes in ("least-squares", 50), ("logistic", 2), ("softmax", 7):
        np.savez(f"{name}.npz", X=rng.normal(size=(5000, 123)), y=rng.integers(classes, size=5000))
    for rows in (2000, 200_000):
        table = sparse.random_array((rows, 5000), density=0.004, rng=rng, format="csr")
        dump_svmlight_file(table, rng.integers(2, size=rows), f"{rows}.svm", zero_based=False)


def parts():
    """Each problem, set and method on the virtual clock, with 16 unequal workers."""
    for problem, domain in ("beale", "box"), ("polar", "ball"):
        table = f'{{name = "{problem}", noise = 1}}'
        yield against_plain(problem, 2, {"problem": problem, "set": domain}, problem=table)
    make_data()
    data = [(name, f"{name}.npz", "dense") for name in ("least-squares", "logistic", "softmax")]
    data += [("logistic", f"{rows}.svm", f"sparse, {rows:,} rows") for rows in (2000, 200_000)]
    for name, file, kind in data:
        table = f'{{name = "{name}", data = "{Path(file).absolute()}", l2 = 0.01}}'
        plain = {"problem": name, "data": file, "set": "none"}
        dim = 123 if kind == "dense" else 5000
        yield against_plain(f"{name}, {kind}", dim, plain, 3, problem=table)
    for dim in (2, 1001, 10**6):
        quadratic = f'{{name = "quadratic", dim = {dim}, noise = 1, start = {{uniform = [0, 2]}}}}'
        for name in ("none", "box", "ball", "simplex", "l1-ball"):
            table = f'{{set = "{name}"{", low = 0, high = 2" * (name == "box")}}}'
            plain = {"problem": "quadratic", "set": name}
            title = f"quadratic, {name}, d = {dim:,}"
            yield against_plain(title, dim, plain, problem=quadratic, constraint=table)
        for name in METHODS:
            yield against_plain(f"{name}, d = {dim:,}", dim, {"method": name}, method__name=name)
        plain, rule = {"method": "staleness-scaled"}, own("rule")
        yield against_plain(
            f"a rule in Python, d = {dim:,}", dim, plain, 2 if dim == 2 else 3, method=rule
        )


def record(name, side):
    side.run()
    shutil.move("out", name)
    return name


def commands():
    """Whole commands on a small run: what a user waits for."""
    small = {"updates": 5000}
    record("small", dasgd("run", "quickstart", "-o", "out", **small))
    dasgd("export", "small", "-o", "small.csv", key=None).run()
    ours, script = workload(1001, 4, 5000), live("pyzmq", 1001, 4, 5000)
    yield Case("run, 5,000 updates", whole(ours), {"pyzmq script": (1, whole(script))})
    sweep = "--vary", "step.scale=0.01,0.02,0.04", "--set", "engine=virtual"
    for title, arguments in {
        "run, shared": ("run", "quickstart", "-o", "out", "--set", "engine=shared"),
        "run, virtual": ("run", "quickstart", "-o", "out", "--set", "engine=virtual"),
        "run, choosing the scale": ("run", "quickstart", "-o", "out", "--set", "step.scale=auto"),
        "replay": ("replay", "small"),
        "replay, 20 members": ("replay", "small", "--runs", 20, "-o", "out"),
        "replay, on real workers": ("replay", "small", "--engine", "cluster", "-o", "out"),
        "replay, a CSV file": ("replay", "small.csv", "--config", "quickstart", "-o", "out"),
        "check": ("check", "quickstart"),
        "sweep, 3 scales": ("sweep", "quickstart", "-o", "out", *sweep),
    }.items():
        yield Case(title, dasgd(*arguments, key=None, **small), limit=3)
    yield Case("master and worker", whole(over_tcp(1001, 4, 5000)), limit=3)
    yield Case(
        "resume",
        dasgd("resume", "again", key=None, updates=10_000),
        limit=3,
        fresh=lambda: (shutil.rmtree("again", True), shutil.copytree("small", "again")),
    )
    yield Case("export", dasgd("export", "small", "-o", "out/t.csv", key=None), limit=3)
    yield Case("report", dasgd("report", "small", "-o", "out/r.html", key=None))


def calls():
    """Python calls after their first use, on runs a factor of ten apart."""
    for dim, updates in (2, 10**6), (2, 10**7), (1001, 10**5), (10**6, 100):
        delays = {"delays": "{scale = 16}"}
        folder = record(f"{dim}-{updates}", workload(dim, 1, updates, **delays))
        size = f"{updates:,} updates, d = {dim:,}"
        short = min(updates, length(dim, 100_000))
        np.savetxt("delays.txt", np.minimum(np.arange(short), 8), "%d")
        loop = {"NumPy loop": (1, peer("plain", dim=dim, delays="delays.txt"))}
        yield Case(f"`replay`, {size}", call("replay", folder), loop)
        if dim > 2:
            continue
        for name, title, baseline, rival in [
            ("export", "`export`", "to_csv", "pandas `to_csv`"),
            ("load", "`load`, then `to_frame`", "read_csv", "pandas `read_csv`"),
            ("replay_table", "`replay` of a CSV", "read_and_loop", "`read_csv`, then a NumPy loop"),
        ]:
            yield Case(f"{title}, {size}", call(name, folder), {rival: (1, call(baseline, folder))})
    grid = {"NumPy loop": (1, peer("plain", dim=101, gradients=5000, repeat=10))}
    yield Case("`sweep`, 40 runs, d = 101", call("sweep", HERE / "workload.toml"), grid)


def long():
    """The jobs that have a stated time."""
    for updates in (10**6, 10**7):
        yield Case(
            f"cluster, d = 2, K = 64, 2 processes, {updates:,} updates",
            workload(2, 64, updates, processes=2),
        )
    shutil.move("out", "long")
    yield Case("replay of that run", dasgd("replay", "long", key=None), limit=5)
    yield Case(
        "report of that run", dasgd("report", "long", "-o", "out/r.html", key=None), limit=15
    )
    for name in ("figure2", "figure3", "assumption2"):
        yield Case(f"`reproduce {name}`", dasgd("reproduce", name, "-o", "out", key=None), limit=60)
    full = dasgd(
        "reproduce", "figure3", "--runs", 100_000, "--updates", 1000, "-o", "out", key=None
    )
    yield Case("`reproduce figure3`, S = 100,000, 1,000 updates", full, limit=300)
