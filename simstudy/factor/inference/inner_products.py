"""The inner products that the estimators' weights give to changes in the fitted matrix.

Near its minimum, each estimator's discrepancy is ⟨R − Σ, R − Σ⟩. A change in R is described in two ways:
its `coordinates` in an orthonormal basis, and its `slopes`, which are its products with the derivatives Σ_a.
With the L of `inverse_root`, the part of it that the model can follow has the coordinates `slopes` L, and the
parameters change by L times those.
"""

import math
from functools import cached_property
from typing import Any

import numpy as np
from scipy.linalg.lapack import dpstrf, dtrtri

from simstudy.factor.inference.jacobian import Jacobian
from simstudy.moments.pair_estimates import entries_of, pair_numbers, pairs_of

NULL_PIVOT = 1e-10  # of an information matrix with a unit diagonal
DENSE_VALUES = 100_000  # a larger Jacobian is held as a sparse matrix


def inverse_root(matrix: np.ndarray, *, comparable: bool) -> np.ndarray:
    """L (q, rank), where LL' is the inverse of an information matrix or else a generalised inverse.

    If the parameters have `comparable` units, one with far less information than the rest has none.
    """
    if not len(matrix):
        return matrix
    diagonal = abs(matrix.diagonal())  # an observed information may be indefinite
    scale = np.maximum(diagonal, 1e-3 * diagonal.mean() if comparable else 1e-200)[:, None] ** -0.5
    factor, order, rank, _ = dpstrf(matrix * scale * scale.T, tol=NULL_PIVOT)
    root = np.zeros((len(matrix), rank))
    if rank:
        root[order[:rank] - 1] = np.triu(dtrtri(factor[:rank, :rank])[0])
    return root * scale


def whitener_of(covariance: np.ndarray) -> np.ndarray:
    """W (n, n), where W'W is the inverse of a positive definite matrix."""
    return dtrtri(np.linalg.cholesky(covariance), lower=True)[0]


class MatrixProduct:
    """The inner product ½ tr(VAVB) of ML, GLS and ULS, where V = W'W and W is the `whitener` (r, n)."""

    def __init__(self, whitener: np.ndarray, jacobian: Jacobian) -> None:
        self.whitener, self.jacobian, self.frame = whitener, jacobian, whitener @ jacobian.frame
        self.size = math.comb(len(whitener) + 1, 2)

    def information(self) -> np.ndarray:
        """⟨Σ_a, Σ_b⟩ (q, q)."""
        products = self.frame.T @ self.frame
        return self.jacobian.information(products, products)

    def slopes(self, white: np.ndarray) -> np.ndarray:
        """⟨Σ_a, A⟩ (..., q), from WAW' (..., r, r)."""
        in_frame = self.frame.T @ white @ self.frame
        return self.jacobian.by_parameters(in_frame[..., self.jacobian.u, self.jacobian.v])

    def of_matrices(self, changes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The coordinates (count, size) and slopes (count, q) of symmetric changes (count, n, n)."""
        white = self.whitener @ changes @ self.whitener.T
        i, j = entries_of(len(self.whitener))
        return white[:, i, j] * np.where(i == j, math.sqrt(0.5), 1.0), self.slopes(white)

    def alignments(self, other: Jacobian, change: np.ndarray) -> np.ndarray:
        """⟨Σ_a, A⟩² / ⟨Σ_a, Σ_a⟩ (e,), for the entries of another Jacobian and a change A (n, n)."""
        frame, u, v = self.whitener @ other.frame, other.u, other.v
        products, white = frame.T @ frame, self.whitener @ change @ self.whitener.T
        squares = products[u, u] * products[v, v] + products[u, v] ** 2
        return (frame.T @ white @ frame)[u, v] ** 2 / (squares + 1e-300)

    def of_pairs(self, changes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The coordinates and slopes of changes (pairs i < j, count) in the correlations."""
        return self.of_matrices(symmetric(changes, self.whitener.shape[1]))


class PairProduct:
    """The inner product ½ Σ_ij w_ij a_ij b_ij of DWLS, for symmetric `weights` (n, n).

    The coordinates are those of the pairs i < j, and then of the diagonal, where correlations do not change.
    """

    def __init__(self, weights: np.ndarray, jacobian: Jacobian) -> None:
        self.weights, self.jacobian, self.size = weights, jacobian, math.comb(len(weights), 2)
        n = len(weights)
        self.entries = np.hstack([pairs_of(n), [np.arange(n)] * 2])
        self.scale = np.sqrt(weights[tuple(self.entries)] / np.repeat([1, 2], [self.size, n]))

    @cached_property
    def _derivatives(self) -> Any:
        """The coordinates (e, pairs + n) of the derivatives by the model's entries."""
        n, columns, (i, j) = len(self.weights), self.jacobian.frame.T, self.entries
        u, v = columns[self.jacobian.u], columns[self.jacobian.v]
        if len(u) * len(i) < DENSE_VALUES:
            return (u[:, i] * v[:, j] + u[:, j] * v[:, i]) * self.scale
        from scipy import sparse

        place = np.empty((n, n), np.int64)
        place[i, j] = place[j, i] = np.arange(len(i))
        entry, row = u.nonzero()  # uv' has one row for each of these
        values = u[entry, row, None] * v[entry] * (self.scale[place] * (1 + np.eye(n)))[row]
        at, column = values.nonzero()
        return sparse.csr_array((values[at, column], (entry[at], place[row[at], column])), (len(u), len(i)))

    @cached_property
    def _by_pairs(self) -> Any:
        return self._derivatives[:, : self.size]

    def information(self) -> np.ndarray:
        """⟨Σ_a, Σ_b⟩ (q, q)."""
        products = self._derivatives @ self._derivatives.T
        products = products if isinstance(products, np.ndarray) else products.toarray()
        return self.jacobian.by_parameters(self.jacobian.by_parameters(products).T)

    def of_matrices(self, changes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The coordinates (count, pairs + n) and slopes (count, q) of symmetric changes (count, n, n)."""
        coordinates = changes[:, *self.entries] * self.scale
        return coordinates, self.jacobian.by_parameters((self._derivatives @ coordinates.T).T)

    def alignments(self, other: Jacobian, change: np.ndarray) -> np.ndarray:
        """About ⟨Σ_a, A⟩² / ⟨Σ_a, Σ_a⟩ (e,), for the entries of another Jacobian and a change A (n, n)."""
        frame, u, v = other.frame, other.u, other.v
        squares = ((frame**2).T @ self.weights @ frame**2)[u, v]
        return (frame.T @ (self.weights * change) @ frame)[u, v] ** 2 / (squares + 1e-300)

    def of_pairs(self, changes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The coordinates (count, pairs) and slopes, for changes (pairs i < j, count) in the correlations."""
        coordinates = self.scale[: self.size, None] * changes
        return coordinates.T, self.jacobian.by_parameters((self._by_pairs @ coordinates).T)


InnerProduct = MatrixProduct | PairProduct


def symmetric(pairs: np.ndarray, n: int) -> np.ndarray:
    """Symmetric matrices (count, n, n) with a zero diagonal, from their entries (pairs i < j, count)."""
    matrices = pairs.T.take(pair_numbers(n), axis=1)
    matrices[:, np.arange(n), np.arange(n)] = 0.0
    return matrices
