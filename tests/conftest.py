import os
import signal
import time

import psutil
import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=50,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
# A shell's background job ignores Ctrl-C, and so would every program that the tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)


def _marked(mark):
    for process in psutil.process_iter():
        try:
            ours = process.pid != os.getpid() and process.environ().get("DASGD_TEST") == mark
            # The standard library and loky each keep one helper for the life of their parent.
            if ours and "resource_tracker" not in " ".join(process.cmdline()):
                yield process
        except psutil.Error:
            continue


@pytest.fixture(autouse=True)
def workspace(tmp_path, monkeypatch):
    """Each test has a folder of its own, and fails if a process that it started is left."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("COLUMNS", raising=False)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    monkeypatch.setenv("DASGD_TEST", str(tmp_path))
    yield
    deadline = time.monotonic() + 10
    while (left := list(_marked(str(tmp_path)))) and time.monotonic() < deadline:
        time.sleep(0.05)
    names = [process.cmdline() for process in left]
    for process in left:
        process.kill()
    assert not names
