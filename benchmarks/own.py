"""The peers' own code, as a user would hand it to dasgd."""

import sys
import types
from pathlib import Path

import dasgd

sys.path.append(str(Path(__file__).with_name("peers")))


def rosenbrock(dim):
    from workload import gradient, start

    return types.SimpleNamespace(dim=dim, gradient=gradient, start=start(dim))


def network():
    import torch
    from network import IMAGES, LABELS, NETWORK

    return dasgd.TorchProblem(NETWORK, torch.nn.CrossEntropyLoss(), (IMAGES, LABELS), batch=32)


def rule():
    return lambda update: update.apply(step=update.step / max(1, update.delay))
