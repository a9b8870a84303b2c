"""The package as users get it, away from the checkout."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from helpers import ROOT


def test_a_wheel_runs_beside_the_users_own_worker_and_protocol_modules():
    skipped = shutil.ignore_patterns(".*", "runs", "build", "*.egg-info", "__pycache__")
    shutil.copytree(ROOT, "source", ignore=skipped)
    install = ["install", "--quiet", "--no-deps", "--no-build-isolation", "--target", "site"]
    subprocess.run([sys.executable, "-m", "pip", *install, "./source"], check=True)
    for name in ("worker", "protocol", "master", "cli"):
        Path(f"{name}.py").write_text("raise SystemExit('the wrong module was imported')")
    Path("script.py").write_text(
        "import dasgd\n"
        "assert '/site/' in dasgd.__file__\n"
        "run = dasgd.run('quickstart', changes={'updates': 500})\n"
        "assert dasgd.replay(run.folder).summary['verified']\n"
        "dasgd.report([run.folder], 'report.html')\n"
    )
    environment = os.environ | {"PYTHONPATH": str(Path("site").absolute())}
    subprocess.run([sys.executable, "script.py"], env=environment, check=True)
    assert Path("report.html").stat().st_size > 10_000
