"""The matrix operations that the fits are built from.

A loop over `along(0, m)` runs its body once, with a slice of all m indices. Compiled, `along` is `range`,
and the same body runs on one entry at a time. So NumPy and numba each get the form that is fast for them.
"""

import math
from collections.abc import Callable
from functools import cached_property, partial, update_wrapper
from typing import Any

import numpy as np
from scipy.linalg.lapack import dposv, dsyevd


class Compilable:
    """A function that runs as Python, so that one fit need not wait for numba, or `compiled`, for many."""

    def __init__(self, function: Callable[..., Any], *, creates_arrays: bool = True) -> None:
        self.function, self.creates_arrays = function, creates_arrays
        update_wrapper(self, function)

    def __call__(self, *arguments: Any, compiled: bool) -> Any:
        return (self._kernel if compiled else self.function)(*arguments)

    def load(self, *variant: Any) -> None:
        """Load the machine code ahead of its use, as any kernel's `load` does."""
        self._kernel.load(*variant)

    @cached_property
    def _kernel(self) -> Any:
        from simstudy.factor.estimation.compiled import machine_code

        return machine_code(self.function, self.creates_arrays)


compilable_in_place = partial(Compilable, creates_arrays=False)  # such a function compiles far sooner


def along(start: int, stop: int) -> Any:
    return [slice(start, stop)] if start < stop else []


def summed(terms: Any) -> float:
    """The sum of the terms that one round of a loop `along` gives."""
    return terms.sum()


def transposed(matrix: np.ndarray) -> np.ndarray:
    """The transpose as a new array, so that numba compiles `product` for one layout only."""
    found = np.empty((matrix.shape[1], len(matrix)))
    for i in along(0, len(found)):
        for j in along(0, len(matrix)):
            found[i, j] = matrix.T[i, j]
    return found


def diagonal(matrix: np.ndarray) -> np.ndarray:
    """The diagonal of a square matrix that is stored by rows, as a view that can be written to."""
    return matrix.ravel()[:: len(matrix) + 1]


def product(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    return np.dot(left, right)


def plus(first: np.ndarray, weight: float, second: np.ndarray) -> np.ndarray:
    total, other = first.copy(), second.ravel()
    entries = total.ravel()
    for a in along(0, total.size):
        entries[a] += weight * other[a]
    return total


def inner(left: np.ndarray, right: np.ndarray) -> float:
    return np.dot(left, right)


def gram(vectors: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Σ_j w_j v_j v_j', over the rows v_j."""
    count, n = vectors.shape
    weighted = np.empty((n, count))
    for i in along(0, n):
        for j in along(0, count):
            weighted[i, j] = weights[j] * vectors.T[i, j]
    return product(weighted, vectors)


def eigen(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A symmetric matrix's eigenvalues, ascending, and its eigenvectors in rows."""
    values, vectors, _ = dsyevd(matrix)
    return values, vectors.T


def solve(matrix: np.ndarray, vector: np.ndarray) -> tuple[np.ndarray, bool]:
    """A⁻¹b, and whether the symmetric A is positive definite. If it is not, A⁻¹b is meaningless."""
    _, solution, failure = dposv(matrix, vector)
    return solution, failure == 0


def invert(matrix: np.ndarray) -> tuple[np.ndarray, float]:
    """A symmetric matrix's inverse and ln det. Unless it is positive definite, ln det is given as +∞."""
    identity = np.zeros(matrix.shape)
    ones = diagonal(identity)
    for i in along(0, len(matrix)):
        ones[i] = 1.0
    root, inverse, failure = dposv(matrix, identity)
    log_det = math.inf if failure else 0.0
    for i in range(0 if failure else len(matrix)):
        log_det += 2 * math.log(root[i, i])
    return inverse, log_det


def pair_trace(p: np.ndarray, q: np.ndarray, i: Any, j: Any, u: Any, v: Any) -> Any:
    """tr(E_ij P E_uv Q) for symmetric P and Q, where E_ij = e_i e_j' + e_j e_i'.

    For arrays of indices, the result has a row for each (u, v) and a column for each (i, j).
    """
    p_i, p_j, q_i, q_j = p[i].T, p[j].T, q[i].T, q[j].T
    return p_i[u] * q_j[v] + p_i[v] * q_j[u] + p_j[u] * q_i[v] + p_j[v] * q_i[u]


def add_traces(total: np.ndarray, p: np.ndarray, q: np.ndarray, edges: np.ndarray) -> None:
    """Add tr(E_a P E_b Q) to total[a, b], for symmetric P and Q (n, n) and edges (e, 2).

    E_a is the derivative of Θ by its a-th free entry: the n variances come first, and then the edges.
    """
    n = len(p)
    for i in along(0, n):
        for j in along(0, n):
            total[i, j] += p[i, j] * q[i, j]
    below, beside, corner = total[n:], total.T[n:], total[n:, n:]
    for a in along(0, len(edges)):
        i, j = edges[a, 0], edges[a, 1]
        for u in along(0, n):
            below[a, u] += p[i, u] * q[j, u] + p[j, u] * q[i, u]
            beside[a, u] = below[a, u]
        for b in along(0, len(edges)):
            corner[b, a] += pair_trace(p, q, i, j, edges[b, 0], edges[b, 1])
