"""Turning a `Compilable` function, and all that it calls, into machine code.

Only `along`, `summed` and LAPACK's two routines need another form. numba cannot call SciPy's wrappers.
"""

from functools import cache
from types import FunctionType
from typing import Any

import llvmlite.binding
import numpy as np
from numba import types
from numba.extending import get_cython_function_address

from simstudy.kernels.jit import helper, inline, kernel, leaf_kernel

_LOWER, _VECTORS = b"LV"


def _lapack(name: str, arguments: int) -> Any:
    """One of SciPy's routines. It is linked by name, since code that holds an address cannot be cached."""
    address = get_cython_function_address("scipy.linalg.cython_lapack", name)
    llvmlite.binding.add_symbol(f"simstudy_{name}", address)
    return types.ExternalFunction(f"simstudy_{name}", types.void(*[types.voidptr] * arguments))


_dsyevd, _dposv = _lapack("dsyevd", 11), _lapack("dposv", 8)


@helper
def _scalar(value: int) -> np.ndarray:
    """Fortran takes numbers and letters by address."""
    held = np.empty(1, np.int32)
    held[0] = value
    return held


@helper
def dsyevd(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray, int]:
    n = len(matrix)
    values, vectors, size, failure = np.empty(n), matrix.copy(), _scalar(n).ctypes, _scalar(0)
    work, whole = np.empty(1 + 6 * n + 2 * n * n), np.empty(3 + 5 * n, np.int32)
    job = _scalar(_VECTORS).ctypes, _scalar(_LOWER).ctypes
    space = work.ctypes, _scalar(len(work)).ctypes, whole.ctypes, _scalar(len(whole)).ctypes
    _dsyevd(*job, size, vectors.ctypes, size, values.ctypes, *space, failure.ctypes)
    return values, vectors.T, failure[0]


@helper
def dposv(matrix: np.ndarray, vector: np.ndarray) -> tuple[np.ndarray, np.ndarray, int]:
    factor, solution, size, failure = matrix.copy(), vector.copy(), _scalar(len(vector)).ctypes, _scalar(0)
    shape = _scalar(_LOWER).ctypes, size, _scalar(vector.size // len(vector)).ctypes
    _dposv(*shape, factor.ctypes, size, solution.ctypes, size, failure.ctypes)
    return factor, solution, failure[0]


@inline
def summed(term: float) -> float:
    return term


_REPLACEMENTS = {"dsyevd": dsyevd, "dposv": dposv, "along": range, "summed": summed}


def machine_code(function: Any, creates_arrays: bool) -> Any:
    """The function as a kernel."""
    if creates_arrays:
        return kernel(_calling_helpers(function, helper))
    return leaf_kernel(_calling_helpers(function, inline))


@cache
def _as_helper(function: Any, compile_helper: Any) -> Any:
    return compile_helper(_calling_helpers(function, compile_helper))


def _calling_helpers(function: Any, compile_helper: Any) -> Any:
    """A copy of the function in which each function that it names is compiled."""
    namespace = function.__globals__ | _REPLACEMENTS
    for name in function.__code__.co_names:
        if isinstance(namespace.get(name), FunctionType):
            namespace[name] = _as_helper(namespace[name], compile_helper)
    return FunctionType(function.__code__, namespace)
