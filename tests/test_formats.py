"""Folders as a release wrote them. They are never regenerated: a new format gets new ones."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import ROOT, assert_sound

import dasgd


@pytest.fixture(autouse=True)
def copies(workspace):
    shutil.copytree(ROOT / "tests" / "format1", ".", dirs_exist_ok=True)


@pytest.mark.parametrize("name", ["cluster", "ensemble"])
def test_format_1_opens_whole_and_replays_to_its_hash(name):
    run, stored = assert_sound(name), json.loads(Path(name, "manifest.json").read_text())
    assert run.summary == stored["summary"] and run.trace.rows == stored["trace"]["rows"]
    assert np.array_equal(run.x, np.load(f"{name}/x.npy"))
    assert run.metrics["n"][-1] == stored["summary"]["updates"]


def test_a_format_1_member_reruns_to_its_hash():
    assert dasgd.load("ensemble").ensemble["count"][-1] == 3
    assert dasgd.replay("ensemble", member=2).summary["verified"]


def test_a_format_1_run_is_extended_from_its_checkpoint():
    dasgd.resume("cluster", changes={"updates": 400})
    assert assert_sound("cluster").summary["updates"] == 400
