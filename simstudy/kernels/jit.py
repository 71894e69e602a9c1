"""Compiling with numba, behind a disk cache that is safe to share between processes and machines.

`kernel`, `leaf_kernel` and `plain_kernel` mark functions that Python calls. The other decorators mark those
that only kernels call. Prefer those that create no arrays: they compile in under half the time.
"""

import logging
import os
import sys
import tempfile
import threading
from collections.abc import Callable, Hashable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from functools import cache, update_wrapper
from pathlib import Path
from types import FunctionType
from typing import Any

import llvmlite.binding
import numba
import numpy as np
from numba._dispatcher import compute_fingerprint

from simstudy.errors import MachineError
from simstudy.kernels.fingerprint import fingerprint
from simstudy.kernels.linking import Helper, KernelCache, Pipeline, PlainPipeline

if numba.config.DISABLE_JIT:  # type: ignore[attr-defined]
    raise MachineError("simstudy's kernels must be compiled. Unset the variable NUMBA_DISABLE_JIT.")

# Division by zero gives inf, as in NumPy. Products may fuse, but sums keep their order and NaN its meaning.
_OPTIONS: dict[str, Any] = {
    "nogil": True,
    "error_model": "numpy",
    "fastmath": {"contract"},
    "no_cfunc_wrapper": True,
    "debug": False,  # NUMBA_DEBUGINFO cannot describe the types of `lanes`
}
_COMPILING = threading.Lock()
_COMPILER = "lanes.py", "linking.py", "lowering.py", "passes.py"
_LONGEST_WAIT = 120  # seconds, in case the process that is compiling has been suspended
loaded: list[tuple[Any, tuple[Any, ...]]] = []
"""Each kernel that this process has loaded, and the arguments with which its `load` does that elsewhere."""


def helper(function: Callable[..., Any], **options: Any) -> Any:
    """Compile a function for use inside kernels."""
    options = _OPTIONS | {"nopython": True, "no_cpython_wrapper": True} | options
    return Helper(function, targetoptions=options, pipeline_class=Pipeline)


def leaf(function: Callable[..., Any], **options: Any) -> Any:
    """Compile a helper that creates no arrays, and so need not count references to them."""
    return helper(function, _nrt=False, **options)


def inline(function: Callable[..., Any]) -> Any:
    """Compile a `leaf` that is always inlined, so that its caller's loop can unroll and vectorise."""
    return leaf(function, forceinline=True)


def summing(function: Callable[..., Any]) -> Any:
    """Compile a `leaf` whose sums may be taken in any order, hence by vector instructions."""
    return leaf(function, fastmath={"contract", "reassoc", "nsz"})


def kernel(function: Callable[..., Any], **options: Any) -> Any:
    """Compile a function on first call, once for each combination of argument types, and cache it on disk.

    A tuple's length is part of its type, so passing one makes a size known at compile time.
    """
    entry_points: dict[Hashable, Callable[..., Any]] = {}

    def load(key: Hashable, signature: tuple[Any, ...]) -> None:
        with _COMPILING:
            if key not in entry_points:
                entry_points[key] = _variant(function, options, key, signature).entry_point
                loaded.append((call, (key, signature)))

    def call(*arguments: Any) -> Any:
        key = _type_key(arguments)
        if key not in entry_points:
            load(key, tuple(map(numba.typeof, arguments)))
        return entry_points[key](*arguments)

    vars(call).update(load=load)
    return update_wrapper(call, function)


def leaf_kernel(function: Callable[..., Any]) -> Any:
    """Compile a `kernel` that creates no arrays. It compiles sooner, and its loops count no references."""
    return kernel(function, _nrt=False)


def plain_kernel(function: Callable[..., Any]) -> Any:
    """Compile a `leaf_kernel` whose loops stay as written. That suits short loops over lanes or masks.

    Unrolling and vectorising those gains nothing, and takes LLVM three times as long.
    """
    return kernel(function, _nrt=False, pipeline_class=PlainPipeline)


def _type_key(value: Any) -> Hashable:
    """What numba would compile separately for. This is much quicker than asking it for the type."""
    try:
        return compute_fingerprint(value)
    except NotImplementedError:  # it is a random generator, or holds one
        return tuple(map(_type_key, value)) if isinstance(value, tuple) else type(value).__name__


def _variant(function: Any, options: dict[str, Any], key: Hashable, signature: tuple[Any, ...]) -> Any:
    """Load or compile the function for arguments with this `_type_key` and these types of numba's.

    Each variant has a name, hence a cache index, of its own, since racing writers mix up a shared index.
    """
    options = _OPTIONS | {"pipeline_class": Pipeline} | options
    copy = FunctionType(function.__code__, function.__globals__, function.__name__, function.__defaults__)
    copy.__qualname__ = f"{function.__name__}_{fingerprint(function, options, key)}"
    compiled: Any = numba.njit(copy, **options)
    if folder := _cache_folder():
        compiled._cache = KernelCache(copy, folder)
    with _turn_to_compile(folder / copy.__qualname__) if folder else nullcontext():
        compiled.compile(signature)
    return compiled.overloads[signature]


@contextmanager
def _turn_to_compile(entry: Path) -> Iterator[None]:
    """Wait while another process compiles this entry of the cache, and keep others waiting meanwhile.

    The lock only saves work, so a process that cannot get it goes ahead.
    """
    with ExitStack() as stack:
        if not entry.with_suffix(".nbi").exists():
            from filelock import FileLock

            _explain_the_wait()
            with suppress(OSError, NotImplementedError):
                stack.enter_context(FileLock(entry.with_suffix(".lock"), timeout=_LONGEST_WAIT))
        yield


@cache
def _explain_the_wait() -> None:
    logging.getLogger(__name__).info(
        "Compiling for this machine. That takes some seconds, the first time only."
    )


@cache
def _cache_folder() -> Path | None:
    """A folder named after what all kernels depend on: the libraries, the processor and the compiler."""
    root = _cache_root()
    if root is None:
        return None
    versions = sys.version, numba.__version__, np.__version__
    processor = llvmlite.binding.get_host_cpu_name(), llvmlite.binding.get_host_cpu_features().flatten()
    compiler = [Path(__file__).with_name(name).read_bytes() for name in _COMPILER]
    debugging = numba.config.BOUNDSCHECK, str(numba.config.OPT)  # type: ignore[attr-defined]
    folder = root / fingerprint(versions, processor, compiler, debugging)
    folder.mkdir(exist_ok=True)
    return folder


def _cache_root() -> Path | None:
    """Find a writable folder. In the temporary folder it must be the user's own, since it holds code."""
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111 (never raises)
    user = os.getuid() if hasattr(os, "getuid") else 0
    usual = Path(os.environ.get("NUMBA_CACHE_DIR") or home, "simstudy")
    for root in (usual, Path(tempfile.gettempdir(), f"simstudy-{user}")):
        try:
            root.mkdir(mode=0o700, parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=root).close()
        except OSError:
            continue
        if root == usual or root.lstat().st_uid == user:
            return root
    return None
