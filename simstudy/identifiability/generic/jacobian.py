"""The Jacobian J of the common covariance C = ΛΦΛ', in either arithmetic.

J has a row for each pair of variables, so it is never formed. J'WJ has the same kernel, for a symmetric
(n, n) matrix W of weights that is zero on the entries of C left out.
"""

from typing import NamedTuple

import numpy as np

from simstudy.identifiability.generic.arithmetic import Arithmetic, Exact
from simstudy.identifiability.generic.limits import check_size

STRESSES = 3


class Point(NamedTuple):
    """Λ (n, k) and Φ (k, k)."""

    loadings: np.ndarray
    phi: np.ndarray

    @classmethod
    def orthogonal(cls, loadings: np.ndarray) -> "Point":
        return cls(loadings, np.eye(loadings.shape[1], dtype=loadings.dtype))

    @property
    def common(self) -> np.ndarray:
        """C, in floating point."""
        return self.loadings @ self.phi @ self.loadings.T


class Free(NamedTuple):
    """Masks of the entries of Λ (n, k), and of Φ (k, k) above its diagonal, that may change.

    A vector of changes lists those of Λ and then those of Φ, row by row.
    """

    loadings: np.ndarray
    phi: np.ndarray

    @classmethod
    def rows(cls, variables: np.ndarray, k: int) -> "Free":
        """Every loading of the variables in a mask (n,), and no entry of Φ."""
        return cls(variables[:, None].repeat(k, axis=1), np.zeros((k, k), bool))

    @property
    def size(self) -> int:
        return int(self.loadings.sum() + self.phi.sum())

    def change(self, vector: np.ndarray) -> Point:
        """The changes of Λ and Φ that a vector lists."""
        loadings, phi = np.zeros(self.loadings.shape, vector.dtype), np.zeros(self.phi.shape, vector.dtype)
        count = self.loadings.sum()
        loadings[self.loadings], phi[self.phi] = vector[:count], vector[count:]
        return Point(loadings, phi + phi.T)

    def moved(self, point: Point, vector: np.ndarray) -> Point:
        """A floating-point Λ and Φ after the changes that a vector lists."""
        change = self.change(vector)
        return Point(point.loadings + change.loadings, point.phi + change.phi)


def motion(field: Arithmetic, loadings: np.ndarray, change: np.ndarray) -> np.ndarray:
    """ΛV' + VΛ': how ΛΛ' changes, to first order, when Λ changes by V."""
    half = field.product(loadings, change.T)
    return field.reduce(half + half.T)


def gradient(field: Arithmetic, point: Point, free: Free, residual: np.ndarray) -> np.ndarray:
    """J'r, for a symmetric (n, n) `residual` R: the free entries of RΛΦ, and then those of Λ'RΛ."""
    pulled = field.product(residual, point.loadings)
    by_loading, by_phi = field.product(pulled, point.phi), field.product(point.loadings.T, pulled)
    return np.concatenate([by_loading[free.loadings], by_phi[free.phi]])


def cross_normal(
    field: Arithmetic, weights: np.ndarray, left: np.ndarray, right: np.ndarray, free: np.ndarray
) -> np.ndarray:
    """J(A)'WJ(B) for Φ = I: the matrix of V ↦ (W ∘ (BV' + VB')) A, on the entries of V in the mask `free`.

    A is `left` and B is `right`. Entry (is, jt) is W_ij A_js B_it, plus Σ_u W_iu A_us B_ut where i = j.
    """
    (n, k), (variable, factor) = left.shape, np.nonzero(free)
    matrix = field.reduce(weights[variable].take(variable, axis=1) * left[variable].T[factor])
    matrix *= right[variable].take(factor, axis=1)
    outer = field.reduce(left[:, :, None] * right[:, None, :]).reshape(n, k * k)
    sums = field.product(weights, outer).reshape(n, k, k)
    rows, columns = np.nonzero(variable[:, None] == variable)
    matrix[rows, columns] += sums[variable[rows], factor[rows], factor[columns]]
    return field.reduce(matrix)


def normal_matrix(field: Arithmetic, weights: np.ndarray, point: Point, free: Free) -> np.ndarray:
    """J'WJ, on the free parameters."""
    check_size(free.size)
    structure = field.product(point.loadings, point.phi)
    matrix = cross_normal(field, weights, structure, structure, free.loadings)
    if not free.phi.any():
        return matrix
    columns = point.loadings.T[:, :, None]
    motions = (motion(field, columns[f], columns[g]) for f, g in np.argwhere(free.phi))
    of_phi = np.array([gradient(field, point, free, field.reduce(weights * each)) for each in motions])
    return np.block([[matrix, of_phi[:, : len(matrix)].T], [of_phi]])


def random_weights(field: Exact, known: np.ndarray) -> np.ndarray:
    """A random symmetric matrix that is zero off the mask `known` (n, n)."""
    upper = np.triu(field.draw(*known.shape))
    return field.reduce(upper + upper.T) * known


def flexes_and_stresses(
    field: Exact, loadings: np.ndarray, known: np.ndarray, loose: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """A basis (f, n, k) of the flexes, and the `loose` rows of a few random stresses, stacked in one matrix.

    A flex is a change V of the loose rows of Λ whose motion is zero on the known entries. A stress is a
    symmetric Ω, zero off the known entries, with ΩΛ = 0. For random W and Y on the known entries,
    Ω = Y + W ∘ (ΛV' + VΛ') is a stress when J'WJ V = −YΛ, so one elimination gives both.
    """
    point, free = Point.orthogonal(loadings), Free.rows(loose, loadings.shape[1])
    weights, *seeds = (random_weights(field, known) for _ in range(STRESSES + 1))
    sides = [field.product(seed, loadings)[free.loadings] for seed in seeds]
    kernel = field.null(np.column_stack([normal_matrix(field, weights, point, free), *sides])).T
    changes = np.zeros((len(kernel), *loadings.shape), np.int64)
    changes[:, free.loadings], amounts = kernel[:, :-STRESSES], kernel[:, -STRESSES:]
    is_flex = ~amounts.any(axis=1)
    mixed = field.product(amounts[~is_flex], np.reshape(seeds, (STRESSES, -1))).reshape(-1, *known.shape)
    stresses = [
        field.reduce(seed + weights * motion(field, loadings, change))[loose]
        for seed, change in zip(mixed, changes[~is_flex], strict=True)
    ]
    return changes[is_flex], np.reshape(stresses, (-1, len(known)))
