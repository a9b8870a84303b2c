import numpy as np
import pytest
from helpers import small

import dasgd

# Each law passes the floor early, and still lets many gradients return within the run.
SCALES = {0.5: 3.0, 1: 0.2, 1.5: 0.01, 2: 0.0004}
GENTLE = {"schedule": "1/n", "scale": 1e-5, "offset": 1000}


def late_pair(**law):
    return [{"count": 4}, {"count": 2, **law}]


@pytest.mark.parametrize(
    "power", [1.5, *(pytest.param(power, marks=pytest.mark.long) for power in (0.5, 1, 2))]
)
@pytest.mark.parametrize("mechanism", ["lag", "backlog"])
def test_a_real_cluster_measures_the_configured_exponent(mechanism, power):
    law = {"scale": SCALES[power], "power": power}
    keys = {"workers": late_pair(lag=law)} if mechanism == "lag" else {"backlog": law}
    # In one process, a busy machine cannot make one worker later than the others.
    updates = 100_000 if power == 2 else 20_000  # at 2, delays leave their floor late
    run = dasgd.run(small(engine="cluster", processes=1, updates=updates, step=GENTLE, **keys))
    within = 0.02 if mechanism == "lag" else 0.1
    assert run.summary["delay_exponent"] == pytest.approx(power, abs=within)
    if mechanism == "lag":
        late = (run.trace["worker"] >= 4) & (run.trace["outcome"] == "applied")
        assert np.all(run.trace["delay"][late] >= law["scale"] * run.trace["s"][late] ** power)


@pytest.mark.parametrize("power", SCALES)
@pytest.mark.parametrize("clock", ["seconds", "counter"])
def test_a_slowdown_gives_its_exponent(clock, power):
    unit = 4000 if clock == "seconds" else 1  # four workers make 4,000 updates a second
    slowdown = {"seconds": SCALES[power] * unit**power / 4000, "power": power, "clock": clock}
    run = dasgd.run(small(updates=30_000, step=GENTLE, workers=late_pair(slowdown=slowdown)))
    assert run.summary["delay_exponent"] == pytest.approx(power, abs=0.1)


@pytest.mark.parametrize("power", [1.5, 2])
def test_stragglers_that_outrun_the_others_at_first_still_fit_their_power(power):
    slowdown = {"seconds": 0.3 * 8 ** (1 - power), "power": power}
    workers = [{"count": 6, "slowdown": {"seconds": 0.001}}, {"count": 2, "slowdown": slowdown}]
    budget = {"updates": None, "seconds": 8, "gradient_seconds": 1e-4}
    run = dasgd.run(small(step=GENTLE, workers=workers), changes=budget)
    fit, late = run.summary["groups"][1]["fit"], run.trace.to_frame().query("worker >= 6")
    assert fit["exponent"] == pytest.approx(power, abs=0.03)
    used = late[late.s.between(fit["s_from"], fit["s_to"]) & (late.outcome == "applied")]
    law = fit["floor"] + fit["scale"] * (used.s - fit["shift"]) ** fit["exponent"]
    assert np.allclose(law, used.delay, rtol=0.05, atol=6)  # the six others arrive together


def test_many_sublinear_stragglers_beside_one_prompt_worker_fit_their_power():
    workers = [{"count": 1}, {"count": 31, "slowdown": {"seconds": 0.05, "power": 0.5}}]
    run = dasgd.run(small(updates=100_000, step=GENTLE, workers=workers))
    assert run.summary["delay_exponent"] == pytest.approx(0.5, abs=0.02)


def test_stragglers_with_nobody_to_overtake_them_have_bounded_delays():
    workers = {"count": 8, "slowdown": {"seconds": 0.01, "power": 0.5, "law": "exponential"}}
    fit = dasgd.run(small(updates=30_000, step=GENTLE, workers=workers)).summary["groups"][0]["fit"]
    assert fit is None or (fit["shift"] == 0 and abs(fit["exponent"]) < 0.1)


@pytest.mark.long
def test_a_real_slowdown_is_not_fitted_where_the_scheduler_outweighs_it():
    slowdown = {"seconds": 0.04, "power": 1}  # 10 ms at 0.25 s
    config = small(engine="cluster", updates=None, seconds=3, workers=late_pair(slowdown=slowdown))
    run = dasgd.run(config, changes={"step": GENTLE})
    first = run.summary["groups"][1]["fit"]["s_from"]
    assert run.trace["time"][run.trace["n"] == first].max() > 0.24


def test_the_fit_is_scipys_over_the_stated_range():
    from scipy.optimize import curve_fit

    workers = [{"count": 6}, {"count": 2, "slowdown": {"seconds": 2e-6, "power": 1.5}}]
    workers[1]["slowdown"]["clock"] = "counter"
    run = dasgd.run(small(updates=50_000, workers=workers))
    fit, trace = run.summary["groups"][1]["fit"], run.trace.to_frame()
    late = trace.query("worker >= 6 and outcome == 'applied'")
    used = late[late.s.between(fit["s_from"], fit["s_to"])]
    (floor, scale, q), _ = curve_fit(
        lambda s, floor, scale, q: np.log(floor + scale * s**q),
        used.s,
        np.log(used.delay),
        (5, 0.01, 1.5),
    )
    assert fit["exponent"] == pytest.approx(q, abs=0.005)
    assert (fit["floor"], fit["scale"]) == pytest.approx((floor, scale), rel=0.1)
    assert fit["points"] == len(used) and used.delay.min() > 4 * 8
    group = run.summary["groups"][1]
    assert group["delay_mean"] == pytest.approx(late.delay.mean())
    assert group["delay_q90"] == np.quantile(late.delay, 0.9, method="inverted_cdf")


@pytest.mark.parametrize("power", [0.5, 1.3, 2])
def test_a_backlog_is_fitted_once_over_unequal_groups(power):
    workers = [{"count": 6}, {"count": 2, "slowdown": {"factor": 5}}]
    law = {"scale": SCALES.get(power, 0.02), "power": power}
    summary = dasgd.run(small(updates=30_000, step=GENTLE, workers=workers, backlog=law)).summary
    assert summary["groups"][0]["fit"] == summary["groups"][1]["fit"]
    assert summary["delay_exponent"] == pytest.approx(power, rel=0.04)


def test_too_few_points_give_no_exponent():
    run = dasgd.run(small(updates=300, workers=late_pair(lag={"scale": 0.01, "power": 1.5})))
    assert run.summary["delay_exponent"] is None


def test_a_schedule_that_the_assumption_does_not_cover_is_named():
    run = dasgd.run(small(step=GENTLE, backlog={"scale": 0.1, "power": 1}))
    assert run.summary["assumption2"]["consistent"] is False
    assert "1/(n log n)" in run.summary["assumption2"]["text"]


@pytest.mark.parametrize("engine", ["cluster", "virtual", "shared"])
def test_delays_and_pending_ages_sum_to_k_minus_one_times_n(engine):
    run = dasgd.run(small(engine=engine, workers=late_pair(lag={"scale": 0.01, "power": 1.5})))
    assert run.trace["delay"].sum() == 5 * 2000
    assert run.summary["pending"] == 5


@pytest.mark.parametrize("engine", ["cluster", "virtual", "shared"])
def test_when_every_worker_lags_one_is_released_and_the_summary_says_so(engine):
    run = dasgd.run(small(engine=engine, updates=100, workers={"count": 2, "lag": {"scale": 50}}))
    assert run.summary["updates"] == 100
    assert any("released early" in note for note in run.summary["notes"])


@pytest.mark.parametrize(
    ("slowdown", "mean"),
    [
        ({"seconds": 0.004}, 0.005),
        ({"seconds": 0.004, "law": "exponential"}, 0.005),
        ({"factor": 3}, 0.003),
        ({"on": 0.01, "off": 0.03}, 0.004),
    ],
)
def test_mean_service_time(slowdown, mean):
    run = dasgd.run(small(updates=20_000, workers={"count": 4, "slowdown": slowdown}))
    assert np.nanmean(run.trace["service"]) == pytest.approx(mean, rel=0.06)


def test_seconds_by_worker_number_are_i_plus_a_half_normal():
    from scipy import stats

    workers = {"count": 300, "slowdown": {"seconds": {"scale": 1, "variance": 1}}}
    frame = dasgd.run(small(updates=4000, step=GENTLE, workers=workers)).trace.to_frame()
    service, i = frame.groupby("worker").service.mean().to_numpy(), np.arange(1, 301)
    assert stats.kstest((service - 0.001 - i) / np.sqrt(i), "halfnorm").pvalue > 0.01


def test_a_real_worker_is_at_least_as_slow_as_its_virtual_twin():
    slowdown = {"seconds": 0.002, "law": "lognormal"}
    frames = [
        dasgd.run(small(updates=100, workers={"count": 1, "slowdown": slowdown}, **keys)).trace
        for keys in ({"engine": "cluster"}, {"gradient_seconds": 1e-9})
    ]
    assert np.all(frames[0]["service"] >= frames[1]["service"])


def test_a_sleeping_worker_blocks_no_other_in_its_process():
    workers = late_pair(slowdown={"seconds": 1e6})
    run = dasgd.run(small(engine="cluster", processes=1, workers=workers))
    assert [group["applied"] for group in run.summary["groups"]] == [2000, 0]


def test_scripted_workers_work_only_between_joining_and_leaving():
    workers = [{"count": 1}, {"count": 1, "join": [0.1, 0.5], "leave": [0.2005]}]
    frame = dasgd.run(small(workers=workers)).trace.to_frame().query("worker == 1")
    times = frame.time[frame.outcome == "applied"]
    assert (times.between(0.1, 0.2005) | (times > 0.5)).all() and (times < 0.3).sum() == 100
    assert frame.time[frame.outcome == "lost"].tolist() == [0.2005]


def test_synthetic_delays_follow_their_law_and_are_labelled():
    run = dasgd.run(small(updates=20_000, step=GENTLE, delays={"scale": 0.5, "power": 1}))
    share = run.trace["delay"][100:] / run.trace["n"][100:]
    assert run.summary["engine"] == "synthetic"
    assert share.max() <= 0.5 and share.mean() == pytest.approx(0.25, abs=0.005)
