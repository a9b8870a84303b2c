import numpy as np
import pytest
from helpers import small

import dasgd
from dasgd.execution.summary.growth import Envelope, Typical, Window

N = np.arange(20_000)


def exponent(delays, chunk=7000):
    envelope, n = Envelope(), np.arange(len(delays))
    delays = np.minimum(delays, n)
    for first in range(0, len(n), chunk):
        envelope.add((n - delays)[first:][:chunk], delays[first:][:chunk])
    fit = envelope.fit(len(n), 0)
    return fit and fit["exponent"]


@pytest.mark.parametrize(
    ("law", "expected"),
    [
        (lambda rng: rng.integers(0, N // 2 + 1), 1),
        (lambda rng: np.where(rng.random(N.size) < 0.05, N // 2, 3), 1),
        (lambda rng: rng.integers(0, np.sqrt(N).astype(int) + 1), 0.5),
        (lambda rng: rng.integers(0, 11, N.size), 0),
        (lambda rng: rng.integers(0, 501, N.size), 0),
        (lambda rng: rng.geometric(1 / 30, N.size), 0),
        (lambda rng: np.where(rng.random(N.size) < 0.0005, 200, 7), 0),
        (lambda rng: 0 * N, 0),
    ],
    ids=["uniform", "rare", "root", "small", "large", "long tail", "hiccups", "none"],
)
def test_the_envelope_finds_the_law_of_bare_delays(law, expected):
    fits = [exponent(law(np.random.default_rng(seed))) for seed in range(8)]
    assert fits == pytest.approx([expected] * 8, abs=0.15)


@pytest.mark.parametrize("delays", [N[:3], np.sqrt(N[:200]).astype(int), N[:1000] * 0 + 600])
def test_too_little_gives_no_exponent(delays):
    assert exponent(delays) is None


def straggler(rng, scale, power, updates):
    """The s and the delay of a worker that is late by a law, a floor of about 6 and rare stalls."""
    s, rows = 1, []
    while True:
        delay = int(scale * s**power + rng.gamma(6) + (rng.random() < 0.03) * rng.exponential(100))
        if s + delay >= updates:
            return np.array(rows).T
        rows.append((s, delay))
        s += delay + 1


def test_the_interval_covers_the_true_exponent():
    rng, covered = np.random.default_rng(0), 0
    for power, scale in [(0.5, 3), (1, 0.1), (1.5, 0.01), (2, 1e-4)] * 10:
        s, delay = straggler(rng, scale, power, 50_000)
        typical = Typical(Window((32 / scale) ** (1 / power), 50_000, 32, additive=True))
        typical.add(s, delay, np.zeros(len(s), int))
        fit = typical.fit("law")
        assert fit["exponent"] == pytest.approx(power, abs=0.02)
        covered += abs(fit["exponent"] - power) <= fit["error"] < 0.05
    assert covered >= 34


def test_the_quickstarts_interval_covers_its_exponent():
    fit = dasgd.run("quickstart", changes={"engine": "virtual"}).summary["groups"][1]["fit"]
    assert abs(fit["exponent"] - 1.5) <= fit["error"] < 0.02


def test_a_short_trace_gets_the_right_exponent_or_none():
    workers = [{"count": 6}, {"count": 2, "lag": {"scale": 0.01, "power": 1.5}}]
    delays = dasgd.run(small(updates=10_000, workers=workers)).trace["delay"]
    found = [exponent(delays[:updates]) for updates in (300, 500, 1000, 1500, 2000, 3000, 10_000)]
    assert found[0] is None and found[-1] is not None
    assert all(q is None or abs(q - 1.5) < 0.1 for q in found), found


@pytest.mark.parametrize(
    ("engine", "power"),
    [("virtual", 1), ("virtual", 2), pytest.param("cluster", 1.5, marks=pytest.mark.long)],
)
def test_stragglers_show_in_a_runs_bare_delays(engine, power):
    lag = {"scale": {1: 0.2, 1.5: 0.01, 2: 0.0002}[power], "power": power}
    config = small(engine=engine, updates=50_000, workers=[{"count": 6}, {"count": 2, "lag": lag}])
    trace = dasgd.run(config).trace
    np.savetxt("delays.txt", trace["delay"][trace["outcome"] == "applied"])
    summary = dasgd.replay("delays.txt", {"problem": config["problem"]}).summary
    assert summary["delay_exponent"] == pytest.approx(power, abs=0.15)
    assert summary["schedule"] == ("1/(n log n)" if power == 1 else "1/(n log n log log n)")
