"""The PyTorch job: a 64-128-10 network on scikit-learn's digits, in float32, 32 images a batch.

With NETWORK=1 in the environment, the live peers run this in place of Rosenbrock.
"""

import numpy as np
import torch
from sklearn.datasets import load_digits

DIGITS = load_digits()
IMAGES, LABELS = torch.tensor(DIGITS.data / 16, dtype=torch.float32), torch.tensor(DIGITS.target)
torch.manual_seed(0)
NETWORK = torch.nn.Sequential(torch.nn.Linear(64, 128), torch.nn.ReLU(), torch.nn.Linear(128, 10))
PARAMETERS = list(NETWORK.parameters())


def start(dim):
    return torch.nn.utils.parameters_to_vector(PARAMETERS).detach().numpy()


def gradient(x, rng):
    torch.nn.utils.vector_to_parameters(torch.tensor(x), PARAMETERS)
    rows = torch.from_numpy(rng.integers(len(LABELS), size=32))
    loss = torch.nn.functional.cross_entropy(NETWORK(IMAGES[rows]), LABELS[rows])
    return torch.cat([part.ravel() for part in torch.autograd.grad(loss, PARAMETERS)]).numpy()


class State:
    def __init__(self, dim):
        self.x, self.n, self.delays = start(dim), 0, []

    def apply(self, g, s):
        self.delays.append(self.n - s)
        self.x, self.n = self.x - np.float32(0.05) * g, self.n + 1
        return self.x, self.n
