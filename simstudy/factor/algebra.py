"""The matrix operations that the fitting loops are built from. `compiled.py` has their forms for numba."""

import numpy as np
from scipy.linalg.lapack import dposv


def product(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    return left @ right


def plus(first: np.ndarray, weight: float, second: np.ndarray) -> np.ndarray:
    return first + weight * second


def inner(left: np.ndarray, right: np.ndarray) -> float:
    return left @ right


def gram(vectors: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Σ_j w_j v_j v_j', over the rows v_j."""
    return (vectors.T * weights) @ vectors


def eigen(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A symmetric matrix's eigenvalues, ascending, and its eigenvectors in rows."""
    values, vectors = np.linalg.eigh(matrix)
    return values, vectors.T


def solve(matrix: np.ndarray, vector: np.ndarray) -> tuple[np.ndarray, bool]:
    """A⁻¹b, and whether the symmetric A is positive definite. If not, the first means nothing."""
    _, solution, failure = dposv(matrix, vector)
    return solution, failure == 0


def add_traces(total: np.ndarray, p: np.ndarray, q: np.ndarray, edges: np.ndarray) -> None:
    """Add tr(E_a P E_b Q) to total[a, b], for symmetric P and Q (..., n, n) and edges (e, 2).

    E_a is the derivative of Θ by its a-th free entry: the n variances come first, and then the edges.
    """
    n = p.shape[-1]
    total[..., :n, :n] += p * q
    if len(edges):
        i, j = edges.T
        p_i, p_j, q_i, q_j = p[..., i, :], p[..., j, :], q[..., i, :], q[..., j, :]
        mixed = p_i * q_j + p_j * q_i
        total[..., n:, :n] += mixed
        total[..., :n, n:] += mixed.mT
        for left, right in ((p_i, q_j), (p_j, q_i)):
            total[..., n:, n:] += left.take(i, -1) * right.take(j, -1)
            total[..., n:, n:] += left.take(j, -1) * right.take(i, -1)
