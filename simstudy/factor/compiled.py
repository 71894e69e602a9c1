"""The fitting loops as machine code.

The loops are plain Python over the few operations of `algebra.py`, so a single fit need not wait for numba.
For many fits, the same functions are compiled here, over these forms of those operations.
"""

from types import FunctionType, ModuleType
from typing import Any

import llvmlite.binding
import numpy as np
from numba import types
from numba.extending import get_cython_function_address

from simstudy.factor import discrepancy, newton, starts, varimax
from simstudy.kernels.jit import helper, kernel

_UPPER, _VECTORS = b"UV"


def _lapack(name: str, arguments: int) -> Any:
    """One of SciPy's routines. It is linked by name, since code that holds an address cannot be cached."""
    address = get_cython_function_address("scipy.linalg.cython_lapack", name)
    llvmlite.binding.add_symbol(f"simstudy_{name}", address)
    return types.ExternalFunction(f"simstudy_{name}", types.void(*[types.voidptr] * arguments))


_dsyevd, _dposv = _lapack("dsyevd", 11), _lapack("dposv", 8)


@helper
def product(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    return np.dot(left, right)


@helper
def plus(first: np.ndarray, weight: float, second: np.ndarray) -> np.ndarray:
    total = np.empty(first.shape)
    for a in range(first.size):
        total.flat[a] = first.flat[a] + weight * second.flat[a]
    return total


@helper
def inner(left: np.ndarray, right: np.ndarray) -> float:
    total = 0.0
    for a in range(len(left)):
        total += left[a] * right[a]
    return total


@helper
def gram(vectors: np.ndarray, weights: np.ndarray) -> np.ndarray:
    count, n = vectors.shape
    weighted = np.empty((n, count))
    for i in range(n):
        for j in range(count):
            weighted[i, j] = weights[j] * vectors[j, i]
    return product(weighted, vectors)


@helper
def _scalar(value: int) -> np.ndarray:
    """Fortran takes numbers and letters by address."""
    held = np.empty(1, np.int32)
    held[0] = value
    return held


@helper
def eigen(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    n = len(matrix)
    values, vectors, size = np.empty(n), plus(matrix, 0.0, matrix), _scalar(n).ctypes
    work, whole = np.empty(1 + 6 * n + 2 * n * n), np.empty(3 + 5 * n, np.int32)
    _dsyevd(
        *(_scalar(_VECTORS).ctypes, _scalar(_UPPER).ctypes, size, vectors.ctypes, size, values.ctypes),
        *(
            work.ctypes,
            _scalar(len(work)).ctypes,
            whole.ctypes,
            _scalar(len(whole)).ctypes,
            _scalar(n).ctypes,
        ),
    )
    return values, vectors


@helper
def solve(matrix: np.ndarray, vector: np.ndarray) -> tuple[np.ndarray, bool]:
    factor, solution = plus(matrix, 0.0, matrix), plus(vector, 0.0, vector)
    size, failure = _scalar(len(vector)).ctypes, _scalar(0)
    _dposv(
        _scalar(_UPPER).ctypes,
        size,
        _scalar(1).ctypes,
        factor.ctypes,
        size,
        solution.ctypes,
        size,
        failure.ctypes,
    )
    return solution, failure[0] == 0


@helper
def add_traces(total: np.ndarray, p: np.ndarray, q: np.ndarray, edges: np.ndarray) -> None:
    n = len(p)
    for i in range(n):
        for j in range(n):
            total[i, j] += p[i, j] * q[i, j]
    for a in range(len(edges)):
        i, j = edges[a, 0], edges[a, 1]
        for u in range(n):
            total[u, n + a] = total[n + a, u] = total[n + a, u] + p[i, u] * q[j, u] + p[j, u] * q[i, u]
        for b in range(len(edges)):
            u, v = edges[b, 0], edges[b, 1]
            total[n + a, n + b] += (
                p[i, u] * q[j, v] + p[i, v] * q[j, u] + p[j, u] * q[i, v] + p[j, v] * q[i, u]
            )


def _compiled(entry: Any, *modules: ModuleType) -> Any:
    """Compile `entry` in a namespace where every function of these modules and of `algebra` is a helper."""
    namespace = {name: value for module in modules for name, value in vars(module).items()}
    for name, value in namespace.items():
        if isinstance(value, FunctionType):
            own = value.__module__ != "simstudy.factor.algebra"
            namespace[name] = helper(FunctionType(value.__code__, namespace)) if own else globals()[name]
    return kernel(FunctionType(entry.__code__, namespace))


search = _compiled(starts.search, discrepancy, newton, starts)
maximise_varimax = _compiled(varimax.maximise_varimax, varimax)
