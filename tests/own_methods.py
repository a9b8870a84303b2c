"""Every built-in method, written as a user would write it. `build(name, ...)` picks one."""

import math

import numpy as np


def build(name, batch=None, bound=None, threshold=None, restart=False, strength=None):
    def collect(update):
        state = update.state
        if update.delay > 0 and name != "buffered":
            return update.discard()
        state["sum"] = state.get("sum", 0.0) + 1 / math.sqrt(1 + update.delay) * update.gradient
        state["count"] = state.get("count", 0) + 1
        if state["count"] < (batch or update.workers):
            update.buffer()
            if name == "synchronous":
                update.hold()
        else:
            state["sum"] *= 1 / state["count"]
            update.apply(state["sum"])
            state["sum"][:], state["count"] = 0, 0
            if name == "synchronous":
                update.release()

    def stale_synchronous(update):
        jobs = update.state.setdefault("jobs", np.zeros(update.workers, int))
        slowest = jobs.min()
        jobs[update.worker] += 1
        update.apply()
        if jobs.min() > slowest:
            update.release()
        if jobs[update.worker] > jobs.min() + bound:
            update.hold()

    def ringmaster(update):
        update.apply() if update.delay < threshold else update.discard()
        if restart:
            update.restart_older(threshold)

    def compensated(update):
        g = update.gradient
        update.apply(g + strength * g * g * (update.x - update.stale))

    return {
        "dasgd": lambda u: u.apply(),
        "delay-adaptive": lambda u: u.apply(step=u.step * u.workers / max(u.workers, u.delay)),
        "staleness-scaled": lambda u: u.apply(step=u.step / max(1, u.delay)),
        "delay-compensated": compensated,
        "stale-synchronous": stale_synchronous,
        "ringmaster": ringmaster,
    }.get(name, collect)
