"""A working copy of a module, whose trained parameters are views of one vector."""

import copy
import ctypes
import functools
import itertools
from typing import Any, NamedTuple, Self

import numpy as np
import torch

from dasgd.errors import InputError
from dasgd.optim.kernels.jit import Array
from dasgd.optim.kernels.vectors import fingerprint

# From this many parameters, memory counts for more than a few microseconds: x is used where it
# lies, and each part of the gradient is added to the result and freed as soon as it is known.
LARGE = 2**22


def trained(module: torch.nn.Module) -> list[torch.nn.Parameter]:
    return [parameter for parameter in module.parameters() if parameter.requires_grad]


class Skeleton(NamedTuple):
    """A copy of a module, without the values of its trained parameters."""

    module: torch.nn.Module
    shapes: list[torch.Size]

    @classmethod
    def of(cls, module: torch.nn.Module) -> "Skeleton":
        parameters = trained(module)
        hollow = {id(p): torch.nn.Parameter(torch.empty(0, dtype=p.dtype)) for p in parameters}
        return cls(copy.deepcopy(module, hollow).cpu(), [p.shape for p in parameters])

    def filled(self, state: dict[str, Any]) -> torch.nn.Module:
        module = copy.deepcopy(self.module)
        for parameter, shape in zip(trained(module), self.shapes, strict=True):
            parameter.data = torch.empty(shape, dtype=parameter.dtype)
        module.load_state_dict(state)
        return module


class _Piece(NamedTuple):
    parameter: torch.nn.Parameter
    place: slice  # in x
    shape: torch.Size


class Network:
    def __init__(self, skeleton: Skeleton, device: torch.device) -> None:
        self.device, self._on_cpu = device, device.type == "cpu"
        frozen = [p for p in skeleton.module.parameters() if not p.requires_grad]
        shared = {id(p): p for p in frozen if device.type == "cpu"}
        self.module = copy.deepcopy(skeleton.module, shared).to(device)
        self._parameters = trained(self.module)
        edges = list(itertools.accumulate((shape.numel() for shape in skeleton.shapes), initial=0))
        places = [slice(first, stop) for first, stop in itertools.pairwise(edges)]
        self._dim, self._pieces = (
            edges[-1],
            list(map(_Piece, self._parameters, places, skeleton.shapes)),
        )
        if self._dim >= LARGE:
            self._pieces += _untied(self.module, self._pieces)
        self._dtype = self._parameters[0].dtype
        self._viewed: torch.Tensor | None = None  # the vector that the parameters are views of
        self._lent: tuple[Array, float] | None = None  # the caller's x, and its checksum
        self.norms: list[Any] = [
            part
            for part in self.module.modules()
            if getattr(part, "track_running_stats", False) and part.training
        ]
        # In training mode a norm never reads its buffers. Any other could carry state from one
        # request to the next, so it is put back before each.
        unread = {id(buffer) for norm in self.norms for buffer in norm.buffers()}
        self._buffers = [
            (part, name, buffer.clone())
            for part in self.module.modules()
            for name, buffer in part.named_buffers(recurse=False)
            if id(buffer) not in unread
        ]

    @functools.cached_property
    def _own(self) -> torch.Tensor:
        return torch.empty(self._dim, dtype=self._dtype, device=self.device)

    @functools.cached_property
    def _own_array(self) -> Array:
        return self._own.numpy()

    def at(self, x: Array) -> Self:
        """For a `with` block, in which the module has the parameters x and its first buffers."""
        if not self._on_cpu:
            self._view(self._own.copy_(torch.from_numpy(np.array(x))))
        elif self._can_borrow(x):
            self._lent = x, fingerprint(x)
            self._view(torch.from_numpy(x))
        else:
            self._own_array[:] = x
            self._view(self._own)
        for part, name, buffer in self._buffers:
            setattr(part, name, buffer.clone())
        return self

    def __enter__(self) -> Self:
        return self

    def _can_borrow(self, x: Array) -> bool:
        """BLAS may round by where an array begins, so x must be aligned as PyTorch's own are."""
        if self._dim < LARGE or not (x.flags.writeable and x.flags.c_contiguous):
            return False
        return x.ctypes.data % 64 == 0 and x.dtype == str(self._dtype).removeprefix("torch.")

    def _view(self, vector: torch.Tensor) -> None:
        if vector is not self._viewed:
            self._viewed = vector
            for piece in self._pieces:
                piece.parameter.data = vector[piece.place].view(piece.shape)

    def __exit__(self, *_: object) -> None:
        """Let go of a borrowed x."""
        if self._lent is None:
            return
        (x, checksum), self._lent, self._viewed = self._lent, None, None
        for piece in self._pieces:
            piece.parameter.data = torch.empty(0, dtype=self._dtype)
        if fingerprint(x) != checksum:
            raise InputError(
                "the module changed its own parameters while it computed, as an embedding with "
                f"max_norm does; one with {LARGE:,} parameters or more must not"
            )

    def gradient(self, loss: torch.Tensor, out: Array) -> None:
        """`out` has the module's precision."""
        if self._dim < LARGE:
            parts = torch.autograd.grad(loss, self._parameters, allow_unused=True)
            for piece, part in zip(self._pieces, parts, strict=True):
                out[piece.place] = 0 if part is None else _flat(part)
            return
        _return_freed_memory()
        out[:] = 0
        total = torch.from_numpy(out) if self._on_cpu else torch.zeros_like(self._own)
        for piece in self._pieces:
            piece.parameter.grad = total[piece.place].view(piece.shape)
        try:
            loss.backward()
        finally:
            for piece in self._pieces:
                piece.parameter.grad = None
        if not self._on_cpu:
            torch.from_numpy(out).copy_(total)


def _return_freed_memory() -> None:
    """glibc would keep what earlier requests freed, in pieces too small for the largest layer."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)


def _untied(module: torch.nn.Module, pieces: list[_Piece]) -> list[_Piece]:
    """A parameter for each further use of a tied one, so that no buffer holds their sum."""
    by_identity, seen, more = {id(piece.parameter): piece for piece in pieces}, set(), []
    for part in module.modules():
        for name, parameter in list(part.named_parameters(recurse=False)):
            if id(parameter) in seen and parameter.requires_grad:
                setattr(part, name, twin := torch.nn.Parameter(parameter.data))
                more.append(by_identity[id(parameter)]._replace(parameter=twin))
            seen.add(id(parameter))
    return more


def _flat(part: torch.Tensor) -> Array:
    if part.is_sparse or not part.is_cpu:
        part = part.to_dense().cpu()
    return part.numpy().ravel()
