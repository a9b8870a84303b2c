"""The virtual engine and sweeps, beside the scripts that a researcher would write for speed."""

import numpy as np
from measuring import HERE, Case, Side, dasgd, peer
from targets import own, whole

JOB = HERE / "quadratic.toml"
LENGTHS = {2: 5_000_000, 13: 5_000_000, 100: 3_000_000, 1001: 500_000, 20_011: 20_000}
METHODS = """delay-adaptive staleness-scaled delay-compensated synchronous stale-synchronous rennala
ringmaster buffered fedasync rescaled malenia ia2sgd ringleader""".split()  # noqa: SIM905


def simulated(dim, gradients, **changes):
    """Its rate is gradients a second, so that methods which buffer can be compared."""
    side = dasgd(
        "run", JOB, "-o", "out", problem__dim=dim, updates="", gradients=gradients, **changes
    )
    return Side(
        side.command, lambda summary: summary["updates_per_s"] * gradients / summary["updates"]
    )


def script(dim, updates, **more):
    return peer("virtual_numba", dim=dim, updates=updates, **more)


def virtual():
    for dim, aim in (2, 1), (100, 1.5), (1001, 2), (13, 1), (20_011, 1):
        rivals = {"Numba script": (aim, script(dim, LENGTHS[dim]))}
        yield Case(f"virtual, K = 1,000, d = {dim:,}", simulated(dim, LENGTHS[dim]), rivals)
    for batch, updates, aim in (4, 30_000, 1.3), (128, 10_000, 1.15):
        loops = [
            peer("virtual_torch", batch=batch, updates=updates // 5, threads=t) for t in (1, 2)
        ]
        ours = dasgd(
            "run", JOB, "-o", "out", problem=own("perceptron", batch=batch), workers=100,
            gradient_seconds=1, updates=updates, step__scale=0.002,
        )  # fmt: skip
        yield Case(f"virtual, a network, batch {batch}", ours, {"PyTorch loop": (aim, *loops)})


def methods():
    plain = {"`dasgd`": (0.5, simulated(100, 2_000_000))}
    for name in METHODS:
        yield Case(f"{name}, d = 100", simulated(100, 2_000_000, method=name), plain)
    twin = {"its built-in twin": (1 / 1.5, simulated(100, 2_000_000, method="staleness-scaled"))}
    yield Case(
        "a user's compiled method, d = 100", simulated(100, 2_000_000, method=own("parts")), twin
    )


def sweeps():
    """The whole command. Tuning runs on one seed, and the winner once more."""
    scales = ",".join(f"{scale:.4g}" for scale in np.geomspace(0.5, 0.005, 32) / 1000)
    for dim, updates, aim in (2, 55_000_000, 1), (100, 7_500_000, 2), (1001, 360_000, 2):
        ours = dasgd(
            "sweep", JOB, "-o", "out", "--vary", f"step.scale={scales}", "--runs", 1, "--reruns", 1,
            key=None, problem__dim=dim, updates=updates,
        )  # fmt: skip
        rivals = {"Numba script": (aim, whole(script(dim, updates, scales=32)))}
        yield Case(f"sweep of 32 scales, d = {dim:,}", ours, rivals)
    yield Case("`dasgd sweep comparison`", dasgd("sweep", "comparison", "-o", "out", key=None))


FEATURES = {
    "local steps": {"method__local": "{steps = 8, step = 0.001}"},
    "local Adam": {"method__local": '{steps = 8, step = 0.001, optimizer = "adam"}'},
    "top-k": {"method__compress": '{name = "top-k", keep = 0.05, feedback = true}'},
    "rand-k": {"method__compress": '{name = "rand-k", keep = 0.05}'},
    "quantize": {"method__compress": '{name = "quantize", bits = 4}'},
    "adam": {"method__optimizer": "adam"},
    "nesterov": {"method__optimizer": "nesterov"},
    "cosine": {"step__schedule": "cosine"},
    "link": {"workers__link": "{latency = 0.1, up = 1e6, down = 1e7}"},
    "dispatch": {"method__dispatch": "random"},
    "heterogeneity": {"problem__heterogeneity": 0.5},
    **{
        name: {"method": name}
        for name in ("fedasync", "rescaled", "malenia", "ia2sgd", "ringleader")
    },
}


def features():
    """Each feature for unequal workers beside its plain NumPy loop, with 16 workers."""
    for dim, gradients in (10, 40_000), (100_000, 1600):
        for name, changes in FEATURES.items():
            ours = simulated(dim, gradients, workers__count=16, **changes)
            loop = peer("features", name, dim=dim, gradients=gradients)
            yield Case(f"{name}, d = {dim:,}", ours, {"NumPy loop": (1, loop)})
