"""A module's loss on a batch, and its scores on many."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import torch
from torch.nn import functional

from dasgd.errors import InputError

from .rows import LABEL_KEYS, targets_of

Loss = Callable[[Any, Any], Any] | None
Metrics = Mapping[str, Callable[..., Any]]
_OFFERED = ("loss", "outputs", "predictions", "targets", "module")


class Forward(NamedTuple):
    outputs: Any
    loss: Any


def forward(module: torch.nn.Module, loss: Loss, batch: Any) -> Forward:
    """The module's outputs and the loss. With no `loss` function, the module returns its own."""
    if loss is None:
        if isinstance(batch, dict):
            outputs = module(**batch)
        else:
            outputs = module(*batch) if isinstance(batch, list) else module(batch)
        return Forward(outputs, _own_loss(outputs))
    if isinstance(batch, list) and len(batch) == 2:
        inputs, targets = batch
        outputs = module(**inputs) if _takes_names(module, inputs) else module(inputs)
    elif isinstance(batch, dict):
        outputs = module(**{key: batch[key] for key in batch if key not in LABEL_KEYS})
        targets = targets_of(batch)
    else:
        raise InputError("a batch must be a pair (inputs, targets) or a dict, to compute `loss`")
    is_pytorchs = getattr(loss, "__module__", "").startswith("torch.")
    value = loss(
        _logits(outputs) if is_pytorchs else outputs, batch if targets is None else targets
    )
    if getattr(value, "shape", None) != ():
        raise InputError("the loss must return one number as a tensor, the mean over a batch")
    return Forward(outputs, value)


def _defaults(function: Callable[..., Any]) -> dict[str, Any]:
    return {name: one.default for name, one in inspect.signature(function).parameters.items()}


_WEIGHING = {one: _defaults(one) for one in (functional.cross_entropy, functional.nll_loss)}


def _takes_names(module: torch.nn.Module, inputs: Any) -> bool:
    """Whether a dict of inputs is the module's keyword arguments, and not its one argument."""
    if not isinstance(inputs, dict):
        return False
    return not inputs.keys().isdisjoint(inspect.signature(module.forward).parameters)


def _own_loss(outputs: Any) -> Any:
    if isinstance(outputs, Mapping):
        candidates = [outputs.get("loss")]
    elif hasattr(outputs, "loss"):
        candidates = [outputs.loss]
    else:
        candidates = list(outputs) if isinstance(outputs, tuple | list) else [outputs]
    numbers = [part for part in candidates if torch.is_tensor(part) and part.shape == ()]
    if len(numbers) != 1:
        raise InputError(
            "with no `loss`, the module must return its own: one number as a tensor, alone, in a "
            'tuple or as "loss". A Hugging Face model does so when the batch has "labels"'
        )
    return numbers[0]


def _logits(outputs: Any) -> Any:
    return outputs["logits"] if isinstance(outputs, dict) and "logits" in outputs else outputs


class Classification(torch.overrides.TorchFunctionMode):
    """Watches a batch for PyTorch's cross-entropy, wherever a loss or a module calls it.

    Its mean is over the labels that are not ignored, weighted by class, so batches of one size may
    count unequally. Its arguments also show the scores and labels, after any shift or reshaping.
    """

    def __init__(self) -> None:
        super().__init__()
        self.calls: list[dict[str, Any]] = []

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if defaults := _WEIGHING.get(function):
            call = defaults | dict(zip(defaults, args, strict=False)) | (kwargs or {})
            if not call["target"].is_floating_point():
                self.calls.append(call)
        return function(*args, **(kwargs or {}))

    def weight(self, rows: int) -> float:
        """What the batch's mean was divided by."""
        if len(self.calls) != 1 or self.calls[0]["reduction"] != "mean":
            return rows
        call = self.calls[0]
        counted = call["target"] != call["ignore_index"]
        if call["weight"] is None:
            return int(counted.count_nonzero())
        return float(call["weight"][call["target"][counted].long()].sum())

    def labelled(self, outputs: Any, targets: Any) -> tuple[Any, Any] | None:
        """A row of scores for each label that counts, and those labels. None without classes."""
        if len(self.calls) == 1:
            call = self.calls[0]
            scores, targets = call["input"], call["target"]
            counted = targets != call["ignore_index"]
        elif torch.is_tensor(outputs) and torch.is_tensor(targets):
            if outputs.ndim != 2 or outputs.shape[1] < 2:
                return None
            if targets.ndim != 1 or targets.is_floating_point():
                return None
            scores, counted = outputs, targets >= 0
        else:
            return None
        if scores.ndim == 2 and counted.all():  # choosing rows is slow
            return scores, targets
        return scores.movedim(1, -1)[counted], targets[counted]


def wanted_by(metrics: Metrics) -> dict[str, list[str]]:
    """What each metric asks for, by the names of its parameters."""
    if not isinstance(metrics, Mapping) or not all(map(callable, metrics.values())):
        raise InputError('metrics must be functions by name, as in {"perplexity": function}')
    wanted = {}
    for name, function in metrics.items():
        parameters = inspect.signature(function).parameters.values()
        wanted[name] = [one.name for one in parameters if one.name in _OFFERED]
        needed = [one.name for one in parameters if one.default is one.empty]
        if not wanted[name] or set(needed) - set(_OFFERED):
            raise InputError(
                f"the metric {name!r} must name its parameters from {', '.join(_OFFERED)}, as in "
                "lambda loss: math.exp(loss)"
            )
    return wanted


class _MeanLoss:
    """Of batches, as if they were one."""

    def __init__(self, module: torch.nn.Module, loss: Loss) -> None:
        self._module, self._loss = module, loss
        self._total = self._mass = 0.0

    def add(self, rows: int, batch: Any) -> tuple[Any, Classification]:
        """Returns the module's outputs, and what was seen of the loss."""
        with Classification() as seen:
            outputs, value = forward(self._module, self._loss, batch)
        if weight := seen.weight(rows):
            self._total, self._mass = self._total + weight * float(value), self._mass + weight
        return outputs, seen

    @property
    def value(self) -> float:
        return self._total / self._mass if self._mass else float("nan")


def mean_loss(module: torch.nn.Module, loss: Loss, batches: Iterable[tuple[int, Any]]) -> float:
    mean = _MeanLoss(module, loss)
    for rows, batch in batches:
        mean.add(rows, batch)
    return mean.value


def assess(
    module: torch.nn.Module, loss: Loss, batches: Iterable[tuple[int, Any]], metrics: Metrics
) -> dict[str, Any]:
    """The mean loss, the accuracy if there are classes, and the metrics."""
    wanted = wanted_by(metrics)
    asked = {name for names in wanted.values() for name in names} - {"loss", "module"}
    kept: dict[str, list[Any]] = {name: [] for name in asked}
    mean, hits, count = _MeanLoss(module, loss), 0, 0
    for rows, batch in batches:
        outputs, seen = mean.add(rows, batch)
        outputs, targets = _logits(outputs), targets_of(batch)
        predictions = outputs
        if labelled := seen.labelled(outputs, targets):
            outputs, targets = labelled
            predictions = outputs.argmax(-1)
            hits, count = hits + int((predictions == targets).sum()), count + len(targets)
        parts = {"outputs": outputs, "predictions": predictions, "targets": targets}
        for name, pieces in kept.items():
            if not torch.is_tensor(parts[name]):
                raise InputError(f"a metric asks for `{name}`, which is not one tensor here")
            pieces.append(parts[name].cpu())
    scores = {"loss": mean.value, "accuracy": None}
    if count:
        scores["accuracy"] = hits / count
    offered = {name: torch.cat(pieces) for name, pieces in kept.items()}
    offered |= {"loss": scores["loss"], "module": module}  # type: ignore[dict-item]
    for name, function in metrics.items():
        try:
            scores[name] = function(**{key: offered[key] for key in wanted[name]})
        except OverflowError:  # as the perplexity of a network that has diverged
            scores[name] = float("inf")
    return scores
