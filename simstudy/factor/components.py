"""The principal axes of a symmetric matrix, or of rows."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

NEAR_ZERO = 5  # a mean, in standard deviations


def principal_axes(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Eigenvalues (..., n), descending, and eigenvectors (..., n, n), in columns, of symmetric matrices.

    >>> principal_axes(np.array([[2.0, 1.0], [1.0, 2.0]]))[0]
    array([3., 1.])
    """
    values, vectors = np.linalg.eigh(matrix)
    return values[..., ::-1], signed(vectors[..., ::-1])


def signed(vectors: np.ndarray) -> np.ndarray:
    """Make each column's largest entry positive. Among entries that tie up to rounding, the first decides."""
    size = abs(vectors)
    largest = np.argmax(size >= (1 - 1e-9) * size.max(axis=-2, keepdims=True), axis=-2, keepdims=True)
    return vectors * np.sign(np.take_along_axis(vectors, largest, axis=-2))


@dataclass(frozen=True, eq=False)
class Scatter:
    """A covariance matrix of this `rank`: X'X over `divisor`, where the `root` X is `points` less `centre`.

    Attributes:
        rows: The observations (N, n), with their gaps filled, and `means` theirs. None for a matrix.
        noise: How many times noisier the correlations are than those of N complete rows of equal weight.
    """

    points: np.ndarray
    centre: np.ndarray
    divisor: int
    rank: int
    rows: np.ndarray | None = None
    means: np.ndarray | None = None
    noise: np.ndarray | float = 1.0

    @classmethod
    def of_matrix(cls, covariance: np.ndarray) -> "Scatter":
        return cls(np.linalg.cholesky(covariance).T, np.zeros(len(covariance)), 1, len(covariance))

    @classmethod
    def of_rows(cls, rows: np.ndarray, weights: np.ndarray | None = None) -> "Scatter":
        """From complete rows (N, n), and their weights, whose mean is 1."""
        n_obs, n = rows.shape
        means = (np.ones(n_obs) if weights is None else weights) @ rows / n_obs
        if weights is None:
            return cls(rows, means, n_obs - 1, min(n_obs - 1, n), rows, means)
        root, noise = (rows - means) * np.sqrt(weights)[:, None], float(np.mean(weights**2) ** 0.5)
        return cls(root, np.zeros(n), n_obs - 1, min(n_obs - 1, n), rows, means, noise)

    @cached_property
    def root(self) -> np.ndarray:
        return self.points - self.centre

    @cached_property
    def _products(self) -> np.ndarray:
        """X'X. The points are centred first only if some lie so far from 0 that digits would cancel."""
        some = self.points[:: -(-len(self.points) // 100)] - self.centre
        if (self.centre**2 < NEAR_ZERO**2 * np.mean(some**2, axis=0)).all():
            return self.points.T @ self.points - len(self.points) * np.outer(self.centre, self.centre)
        return self.root.T @ self.root

    def axes(self, on: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The eigenvalues and eigenvectors of the `correlation` or `covariance`, and the standard deviations.

        The smaller of X'X and XX' is quick, but loses eigenvalues far below the largest. The SVD keeps them.
        """
        rank, tall = self.rank, self.rank == len(self.centre)
        squares = self._products.diagonal() if tall else np.einsum("ij,ij->j", self.root, self.root)
        scale = np.sqrt(squares if on == "correlation" else np.full(len(squares), self.divisor))
        if tall:
            values, vectors = principal_axes(self._products / np.outer(scale, scale))
        else:
            root = self.root / scale
            values, vectors = principal_axes(root @ root.T)
        if values[rank - 1] < 1e-7 * values[0]:
            small = np.linalg.qr(self.root, mode="r") / scale if tall else root
            vectors, singular, _ = np.linalg.svd(small.T, full_matrices=False)
            values, vectors = singular**2, signed(vectors[:, :rank])
        elif not tall:
            vectors = signed(((vectors[:, :rank] / np.sqrt(values[:rank])).T @ root).T)
        return values[:rank], vectors, np.sqrt(squares / self.divisor)
