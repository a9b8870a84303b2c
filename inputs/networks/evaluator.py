"""Running a problem's module: on one batch for a gradient, and on many for a score."""

import contextlib
import copy
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from dasgd.optim.kernels.jit import Array

from . import devices
from .network import Network
from .rows import Rows
from .scores import Classification, assess, forward, mean_loss

NORM_ROWS = 1024  # of the training data, over which batch norm's running statistics are measured
_PLAIN = contextlib.nullcontext()


class Evaluator:
    def __init__(self, problem: Any) -> None:
        """`problem` is a `TorchProblem`."""
        self._device, self._threads = devices.choose(problem.device), problem.threads
        self._on_gpu = self._device.type == "cuda"
        self._network = Network(problem.skeleton, self._device)
        self._data, self._test = problem.training_rows, problem.test_rows
        self._batch, self._metrics, self._bf16 = (
            problem.eval_batch,
            problem.metrics,
            problem.autocast,
        )
        self._loss, self._dtype = problem.loss, problem.dtype
        if isinstance(self._loss, torch.nn.Module):  # it may hold class weights
            self._loss = copy.deepcopy(self._loss).to(self._device)
        self._draws = any(rows and rows.runs_user_code for rows in (self._data, self._test))

    @property
    def norm_rows(self) -> int:
        return min(NORM_ROWS, len(self._data)) if self._network.norms else 0

    def _repeatable(self, seed: int) -> contextlib.AbstractContextManager[Any]:
        basic = devices.Repeatable(seed, self._threads)
        return self._fully_repeatable(basic, seed) if self._on_gpu or self._draws else basic

    @contextlib.contextmanager
    def _fully_repeatable(self, basic: devices.Repeatable, seed: int) -> Iterator[None]:
        with (
            basic,
            devices.deterministic_gpu(self._device, seed) if self._on_gpu else _PLAIN,
            devices.other_generators(seed) if self._draws else _PLAIN,
        ):
            yield

    def _precision(self) -> contextlib.AbstractContextManager[Any]:
        return torch.autocast(self._device.type, torch.bfloat16) if self._bf16 else _PLAIN

    def gradient(self, x: Array, rows: Array, seed: int, share: float, out: Array) -> None:
        if not torch.is_grad_enabled():
            with torch.enable_grad():
                return self.gradient(x, rows, seed, share, out)
        with self._repeatable(seed), self._network.at(x) as network:
            with self._precision():
                loss = forward(network.module, self._loss, self._data.take(rows, self._device)).loss
            network.gradient(loss if share == 1 else share * loss, out)

    def _batches(self, data: Rows, rows: int) -> Iterator[tuple[int, Any]]:
        for piece in data.pieces(rows, self._batch):
            yield len(piece), data.take(piece, self._device)

    def training_loss(self, x: Array, rows: int) -> float:
        with self.evaluating(x, predicting=False) as module, torch.no_grad(), self._precision():
            return mean_loss(module, self._loss, self._batches(self._data, rows))

    def held_out(self, x: Array, rows: int) -> dict[str, Any]:
        with self.evaluating(x, predicting=True) as module, torch.no_grad(), self._precision():
            return assess(module, self._loss, self._batches(self._test, rows), self._metrics)

    def full_gradient(self, x: Array) -> Array:
        total, part, mass = np.zeros(len(x)), np.empty(len(x), self._dtype), 0.0
        with self.evaluating(x, predicting=False) as module, torch.enable_grad():
            for rows, batch in self._batches(self._data, len(self._data)):
                with self._precision(), Classification() as seen:
                    loss = forward(module, self._loss, batch).loss
                if weight := seen.weight(rows):
                    self._network.gradient(weight * loss, part)
                    total += part
                    mass += weight
        return total / mass

    @contextlib.contextmanager
    def evaluating(self, x: Array, predicting: bool) -> Iterator[torch.nn.Module]:
        """With dropout off. Batch norm takes each batch's own statistics, as in training.

        To predict, it needs running ones. They are no part of x, so they are measured at x.
        """
        module, norms = self._network.module, self._network.norms
        with self._repeatable(0), self._network.at(x):
            modes = [(part, part.training) for part in module.modules()]
            try:
                module.eval()
                for norm in norms:
                    norm.train().reset_running_stats()
                if predicting and norms:
                    self._measure_norms()
                    module.eval()
                yield module
            finally:
                for part, mode in modes:
                    part.training = mode

    def _measure_norms(self) -> None:
        seen = 0
        for rows, batch in self._batches(self._data, self.norm_rows):
            seen += rows
            for norm in self._network.norms:
                norm.momentum = rows / seen  # which gives the plain mean over the pass
            with torch.no_grad(), self._precision():
                forward(self._network.module, self._loss, batch)
