"""Compiling kernels, caching them safely, and composing loops from them.

A kernel fills its caller's buffers. None uses BLAS, `fastmath` or the C maths library on the way
to an iterate, so each gives the same bits on any processor.
"""

import contextlib
import functools
import hashlib
import re
import sys
import types
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numba
from numba.core import cgutils
from numba.core.caching import FunctionCache, IndexDataCacheFile
from numba.core.registry import CPUDispatcher
from numba.extending import intrinsic, is_jitted
from numpy.typing import NDArray

Array = NDArray[Any]
Kernel = Callable[..., Any]

_ROOT = Path(__file__).parents[2]
_IMPORT = re.compile(r"^from (\.|dasgd\.)([\w.]*) import (\([^)]*\)|.*)", re.M)
_OPTIONS = {"nopython": True, "nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}


def _digest(paths: Iterable[Path]) -> str:
    return hashlib.sha256(b"".join(path.read_bytes() for path in sorted(paths))).hexdigest()


# Masters and workers must have the same arithmetic.
EDITION = _digest((_ROOT / "optim").rglob("*.py"))


@functools.cache
def _imported(path: Path) -> list[Path]:
    """The modules of this package that a file imports."""
    found = []
    for start, module, names in _IMPORT.findall(path.read_text("utf-8")):
        base = (path.parent if start == "." else _ROOT).joinpath(*module.split("."))
        found += [base, *(base / name for name in re.findall(r"\w+", names))]
    return [file for stem in found if (file := stem.with_suffix(".py")).is_file()]


@functools.cache
def _edition_of(path: Path) -> str:
    """Numba notices edits to a kernel's own file only, so this covers all that the file imports."""
    reached, waiting = {path}, [path]
    while waiting:
        new = set(_imported(waiting.pop())) - reached
        reached |= new
        waiting += new
    return _digest(reached)


class _FilePerKey:
    """Stands in for the index of Numba's cache, with files of its own for each entry.

    In a shared index, two writers can give one file name to two signatures or processors, and a
    later process then runs the wrong machine code. No lock can prevent that across NFS nodes.
    """

    def __init__(self, folder: str, name: str) -> None:
        self._folder, self._name = folder, name

    def _files(self, key: tuple[Any, ...]) -> IndexDataCacheFile:
        digest = hashlib.sha256(repr(key).encode()).hexdigest()[:16]
        return IndexDataCacheFile(self._folder, f"{self._name}-{digest}", source_stamp=None)

    def load(self, key: tuple[Any, ...]) -> Any:
        return self._files(key).load(key)

    def save(self, key: tuple[Any, ...], data: Any) -> None:
        self._files(key).save(key, data)


class _Cache(FunctionCache):
    def __init__(self, function: Any) -> None:
        super().__init__(function)
        name = f"{function.__qualname__}-{sys.implementation.cache_tag}"
        self._cache_file = _FilePerKey(self.cache_path, name)

    def save_overload(self, sig: Any, data: Any) -> None:
        with contextlib.suppress(OSError):  # a full disk only costs the next process a compilation
            super().save_overload(sig, data)


class _Inner(CPUDispatcher):
    """A kernel as other kernels call it, with no entry from Python, which is slow to compile."""

    def get_call_template(self, args: Any, kws: Any) -> Any:
        """One version serves every constant."""
        return super().get_call_template(tuple(map(numba.types.unliteral, args)), kws)


class _Outer(CPUDispatcher):
    """A kernel as Python calls it."""

    ours = False  # whether it is made of this package's code alone, and so is cached

    @functools.cached_property
    def _numba_type_(self) -> Any:
        twin = _rebound(self.py_func, {})
        twin.__qualname__ = f"{self.py_func.__qualname__}_inner"
        self._inner = _Inner(twin, targetoptions=self.targetoptions | {"no_cpython_wrapper": True})
        if self.ours:
            _keep(self._inner)
        return numba.types.Dispatcher(self._inner)  # which holds only a weak reference


def _keep(compiled: Any) -> None:
    with contextlib.suppress(RuntimeError):  # no folder is writable: compile in every process
        compiled._cache = _Cache(compiled.py_func)


def _compile(function: Any, parts: str = "", cached: bool = True, **options: Any) -> Kernel:
    compiled: Any = _Outer(function, targetoptions=_OPTIONS | options)
    if cached:
        edition = _edition_of(Path(function.__code__.co_filename))
        digest = hashlib.sha256((edition + parts).encode()).hexdigest()[:16]
        function.__qualname__ = compiled.__qualname__ = f"{function.__name__}_{digest}"
        compiled.ours = True
        _keep(compiled)
    return compiled


def adopted(function: Any) -> Kernel:
    """A user's function as a kernel. Nothing tells when it has changed, so it is never cached."""
    if getattr(function, "ours", False):
        return function
    plain = getattr(function, "py_func", function)
    return _compile(plain, cached=False, _nrt=True, forceinline=True)


def kernel(function: Kernel) -> Kernel:
    """Compile a function that allocates nothing, and so needs no reference counts."""
    return _compile(function, _nrt=False)


def inlined(function: Kernel) -> Kernel:
    """A kernel that is merged into its callers, so that their loops vectorise."""
    return _compile(function, _nrt=False, forceinline=True)


def allocating(function: Kernel) -> Kernel:
    """A kernel that may make temporary arrays."""
    return _compile(function, _nrt=True)  # or it would inherit a caller's setting


def _assume(typing: Any, fact: Any) -> Any:
    """Let the compiler rely on a fact."""

    def generate(context: Any, builder: Any, signature: Any, given: Any) -> None:
        builder.assume(*given)

    return numba.void(fact), generate


assume: Any = intrinsic(_assume)


def _call_at(typing: Any, address: Any, arguments: Any) -> Any:
    """Call the kernel that `address_of` found, with a tuple of exactly its argument types."""

    def generate(context: Any, builder: Any, signature: Any, given: Any) -> Any:
        convention, kinds = context.call_conv, tuple(arguments)
        pointer = convention.get_function_type(numba.int64, kinds).as_pointer()
        values = cgutils.unpack_tuple(builder, given[1])
        function = builder.inttoptr(given[0], pointer)
        status, result = convention.call_function(builder, function, numba.int64, kinds, values)
        with cgutils.if_unlikely(builder, status.is_error):
            convention.return_status_propagate(builder, status)
        return result

    return numba.int64(address, arguments), generate


call_at: Any = intrinsic(_call_at)


def address_of(function: Any, *kinds: Any) -> int:
    """Where the machine code is, of a kernel that takes these types and returns an int64."""
    function.compile(numba.int64(*kinds))
    compiled = function.overloads[kinds]
    return compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name)


def unchecked(function: Any, *like: Any) -> Kernel:
    """A kernel for arguments of exactly these types, which saves a microsecond on each call."""
    if not is_jitted(function):
        return function
    return function.compile(tuple(map(numba.typeof, like)))


def unbound(*arguments: Any) -> Any:
    """The value of a global name that `bind` replaces."""
    raise TypeError("this loop must be given its parts with bind()")


def bind(template: Any, **parts: Any) -> Kernel:
    """A copy of `template` in which the global names `parts` have these values.

    It is compiled when every part is, or is a whole number. With a user's Python function among
    them, the same loop runs in the interpreter and calls the built-in parts one by one.
    """
    if all(is_jitted(part) or isinstance(part, int) for part in parts.values()):
        return _bind_compiled(template, **parts)
    return _rebound(template, parts)


@functools.cache
def _bind_compiled(template: Any, **parts: Any) -> Kernel:
    names = " ".join(
        f"{key}={part if isinstance(part, int) else (part.__module__, part.__qualname__)}"
        for key, part in sorted(parts.items())
    )
    cached = all(isinstance(part, int) or getattr(part, "ours", False) for part in parts.values())
    return _compile(_rebound(template, parts), names, cached, _nrt=False, forceinline=True)


def _rebound(template: Any, parts: dict[str, Any]) -> Kernel:
    names = template.__globals__ | parts if parts else template.__globals__
    return types.FunctionType(
        template.__code__, names, template.__name__, template.__defaults__, template.__closure__
    )
