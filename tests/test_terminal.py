import json
import os
import pty
import subprocess

import pytest
from click.testing import CliRunner
from helpers import PROGRAM, cli, small, write_config

from dasgd.cli import main

KEYS = "status updates value distance updates_per_s delay_mean delay_max delay_exponent sha256"
SLOW = small(engine="cluster", updates=600, workers={"count": 1, "slowdown": {"seconds": 0.002}})


@pytest.mark.parametrize("command", sorted(main.commands))
def test_help_has_an_example(command):
    assert f"  dasgd {command} " in CliRunner().invoke(main, [command, "--help"]).output


def test_json_is_one_object_and_piped_progress_is_plain_lines():
    done = cli("run", write_config(SLOW), "--json")
    assert set(KEYS.split()) <= json.loads(done.stdout).keys()
    assert "of 600 updates" in done.stderr and "delay 0" in done.stderr
    assert "\x1b" not in done.stderr


def test_bad_input_and_divergence_are_json_too():
    assert json.loads(cli("run", "quikstart", "--json", status=2).stdout)["status"] == "failed"
    config = write_config(small(constraint="none", step={"schedule": "constant", "scale": 9}))
    assert json.loads(cli("run", config, "--json", status=1).stdout)["status"] == "diverged"


def test_a_terminal_gets_a_live_display_in_which_names_stay_text():
    config = write_config(SLOW | {"workers": SLOW["workers"] | {"name": "[red]\x1b]0;x"}})
    screen, terminal = pty.openpty()
    environment = os.environ | {"TERM": "xterm"}
    with subprocess.Popen(
        [*PROGRAM, "run", config], stdout=terminal, stderr=terminal, env=environment
    ):
        os.close(terminal)
        shown = subprocess.run(["cat"], stdin=screen, capture_output=True).stdout.decode()
    os.close(screen)
    assert "\x1b[2K" in shown and "group [red]?]0;x: delay" in shown
    assert "dasgd replay runs/config-" in shown


def test_a_summary_fits_a_narrow_terminal(monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    changes = "--set", "engine=virtual", "--set", "updates=5000", "--runs", 3
    shown = cli("run", "quickstart", *changes, "-o", "out").stdout
    assert max(map(len, shown.splitlines())) <= 80 and "q95" in shown and "with q = 1." in shown
