"""What many tests need: the real program, small configs, and waiting for a condition."""

import json
import subprocess
import sys
import time
from pathlib import Path

ROOT = Path(__file__).parent.parent
PROGRAM = [sys.executable, "-P", "-m", "dasgd"]


def cli(*arguments, status=0):
    """Run the program to its end, which must have this exit status and no traceback of ours."""
    done = subprocess.run([*PROGRAM, *map(str, arguments)], capture_output=True, text=True)
    assert done.returncode == status, done.stdout + done.stderr
    assert "cli.py" not in done.stderr and "/click/" not in done.stderr, done.stderr
    return done


def cli_json(*arguments, status=0):
    return json.loads(cli(*arguments, "--json", status=status).stdout)


def small(**keys):
    """A quick config. Tests that keep its problem, set and method share one compiled loop."""
    return {
        "seed": 3,
        "engine": "virtual",
        "updates": 2000,
        "problem": {"name": "rosenbrock", "dim": 10, "noise": 1.0},
        "step": {"schedule": "1/(n log n)", "scale": 0.01, "offset": 1000},
        "workers": 4,
        **keys,
    }


def until(condition, seconds=120):
    """Wait for `condition()` to be true, and return it. The limit only ends a hang."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"still waiting for {condition}"
        time.sleep(0.02)
    return result
