"""Gradients computed on several cores give the bits of one core."""

import os
import time
from pathlib import Path

import numpy as np
import pytest

import dasgd
from dasgd.engines import ahead

# It dawdles until a second process has joined in, and each process notes its requests.
MODEL = """
import os, time
from pathlib import Path

class Bowl:
    dim = 5

    def __init__(self, main, fault):
        self.main, self.fault, self.count = main, fault, 0

    def gradient(self, x, rng, worker):
        if os.getpid() != self.main:
            self.count += 1
            with open("helped", "a") as file:  # a kill must not leave it empty
                file.write(".")
            if self.count == 30 and self.fault:
                os._exit(1) if self.fault == "dies" else 1 / 0
        elif time.time() < float(os.environ.get("UNTIL", 0)) and not Path("helped").exists():
            time.sleep(0.04)
        else:
            time.sleep(0.0002)
        return x - worker + rng.standard_normal(5)

def build(main, fault=None):
    return Bowl(main, fault)
"""
STATEFUL = {
    "local": {"steps": 2, "step": 0.1, "optimizer": "adam"},
    "compress": {"name": "top-k", "keep": 0.4, "feedback": True},
}


@pytest.mark.parametrize(
    ("method", "fault"),
    [
        (STATEFUL, None),
        pytest.param({}, "dies", marks=pytest.mark.long),
        pytest.param({}, "raises", marks=pytest.mark.long),
        pytest.param({"name": "synchronous"}, None, marks=pytest.mark.long),
    ],
)
def test_a_pool_changes_nothing_even_if_its_process_fails(method, fault, monkeypatch):
    Path("model.py").write_text(MODEL)
    config = {
        "engine": "virtual",
        "gradients": 3000,
        "problem": {
            "file": "model.py",
            "params": {"main": os.getpid(), "fault": fault},
            "noise": 1,
        },
        "method": method,
        "step": {"schedule": "constant", "scale": 0.05},
        "workers": [{"count": 5}, {"count": 3, "slowdown": {"seconds": 0.003}}],
        "evaluation": {"readings": 0},
    }
    monkeypatch.setattr(ahead, "LEAST_RUN", 0)
    alone = dasgd.run(config, jobs=1)
    assert not Path("helped").exists()
    monkeypatch.setenv("UNTIL", str(time.time() + 40))
    together = dasgd.run(config, jobs=2)
    assert len(Path("helped").read_text()) >= 30
    assert np.array_equal(together.x, alone.x)
