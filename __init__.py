"""A laboratory for asynchronous SGD under large delays.

The names below are imported when they are first used, so that `dasgd --help` starts at once.
"""

import importlib
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

if TYPE_CHECKING:
    from dasgd.api.checking import check as check
    from dasgd.api.diagnosing import diagnose as diagnose
    from dasgd.api.diagnosing import mean_field as mean_field
    from dasgd.api.opening import export as export
    from dasgd.api.opening import load as load
    from dasgd.api.replaying import replay as replay
    from dasgd.api.reporting import figures as figures
    from dasgd.api.reporting import report as report
    from dasgd.api.reproducing import reproduce as reproduce
    from dasgd.api.running import resume as resume
    from dasgd.api.running import run as run
    from dasgd.api.sweeping import Sweep as Sweep
    from dasgd.api.sweeping import sweep as sweep
    from dasgd.engines.ssh import Hosts as Hosts
    from dasgd.errors import InputError as InputError
    from dasgd.errors import RunError as RunError
    from dasgd.optim.rules import Update as Update
    from dasgd.records.logs import ImportOptions as ImportOptions
    from dasgd.records.run import Run as Run
    from dasgd.spec.config import Config as Config
    from dasgd.spec.loading import load_config as load_config
    from dasgd.spec.networks import TorchProblem as TorchProblem

_HOMES = {
    "Config": "spec.config",
    "Hosts": "engines.ssh",
    "ImportOptions": "records.logs",
    "InputError": "errors",
    "Run": "records.run",
    "RunError": "errors",
    "Sweep": "api.sweeping",
    "TorchProblem": "spec.networks",
    "Update": "optim.rules",
    "diagnose": "api.diagnosing",
    "check": "api.checking",
    "export": "api.opening",
    "figures": "api.reporting",
    "load": "api.opening",
    "load_config": "spec.loading",
    "mean_field": "api.diagnosing",
    "replay": "api.replaying",
    "report": "api.reporting",
    "reproduce": "api.reproducing",
    "resume": "api.running",
    "run": "api.running",
    "sweep": "api.sweeping",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'dasgd' has no attribute '{name}'")
    return getattr(importlib.import_module(f"dasgd.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
