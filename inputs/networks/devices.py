"""Where a network computes, and the process-wide settings that make it repeat itself there."""

import contextlib
import os
import random
from collections.abc import Iterator

import numpy as np
import torch

from dasgd.inputs.modules import BUILDING
from dasgd.optim.table import wrong

_GENERATOR = torch.default_generator


def choose(name: str) -> torch.device:
    """For "cuda", the GPUs are dealt to this machine's processes in turn."""
    if name == "cpu":
        return torch.device("cpu")
    count = torch.cuda.device_count()
    if not count:
        cause = "sees no GPU" if torch.backends.cuda.is_built() else "was built without CUDA"
        raise wrong("device", f"is {name!r}, but PyTorch {torch.__version__} here {cause}")
    _, _, number = name.partition(":")
    if number and int(number) >= count:
        raise wrong("device", f"is {name!r}, but the GPUs here are cuda:0 to cuda:{count - 1}")
    return torch.device("cuda", int(number or os.environ.get("DASGD_PROCESS", "0")) % count)


class Repeatable:
    """Within its block, PyTorch's generator and threads are one request's.

    Afterwards they are as they were. They belong to the process, so other threads wait.
    """

    def __init__(self, seed: int, threads: int) -> None:
        self._seed, self._threads = seed, threads

    def __enter__(self) -> None:
        BUILDING.acquire()
        try:
            self._state, self._before = _GENERATOR.get_state(), torch.get_num_threads()
            _GENERATOR.manual_seed(self._seed)
            if self._before != self._threads:
                torch.set_num_threads(self._threads)
        except BaseException:
            BUILDING.release()
            raise

    def __exit__(self, *_: object) -> None:
        try:
            _GENERATOR.set_state(self._state)
            if self._before != self._threads:
                torch.set_num_threads(self._before)
        finally:
            BUILDING.release()


@contextlib.contextmanager
def deterministic_gpu(device: torch.device, seed: int) -> Iterator[None]:
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")  # or cuBLAS may not repeat itself
    mode, benchmark = torch.get_deterministic_debug_mode(), torch.backends.cudnn.benchmark
    torch.set_deterministic_debug_mode("error")
    torch.backends.cudnn.benchmark = False
    try:
        with torch.cuda.device(device), torch.random.fork_rng([device]):
            torch.cuda.manual_seed(seed)
            yield
    finally:
        torch.set_deterministic_debug_mode(mode)
        torch.backends.cudnn.benchmark = benchmark


@contextlib.contextmanager
def other_generators(seed: int) -> Iterator[None]:
    """The global generators of NumPy and `random`, from which a `Dataset` often draws."""
    python, numpy = random.getstate(), np.random.get_state()
    random.seed(seed)
    np.random.seed(seed % 2**32)
    try:
        yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)
