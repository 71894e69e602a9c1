"""The principal axes of a symmetric matrix, or of rows."""

from dataclasses import dataclass

import numpy as np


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
    """A covariance matrix of this `rank`, held as a `root` X with X'X = `divisor` times it.

    Attributes:
        rows: The observations (N, n), with their gaps filled, and `means` theirs. None for a matrix.
        noise: How many times noisier the correlations are than those of N complete rows of equal weight.
    """

    root: np.ndarray
    divisor: int
    rank: int
    rows: np.ndarray | None = None
    means: np.ndarray | None = None
    noise: np.ndarray | float = 1.0

    @classmethod
    def of_matrix(cls, covariance: np.ndarray) -> "Scatter":
        return cls(np.linalg.cholesky(covariance).T, 1, len(covariance))

    @classmethod
    def of_rows(cls, rows: np.ndarray, weights: np.ndarray | None = None) -> "Scatter":
        """From complete rows (N, n), and their weights, whose mean is 1."""
        means, (n_obs, n) = np.average(rows, axis=0, weights=weights), rows.shape
        root, noise = rows - means, 1.0
        if weights is not None:
            root, noise = root * np.sqrt(weights)[:, None], float(np.mean(weights**2) ** 0.5)
        return cls(root, n_obs - 1, min(n_obs - 1, n), rows, means, noise)

    def axes(self, on: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The eigenvalues and eigenvectors of the `correlation` or `covariance`, and the standard deviations.

        The smaller of X'X and XX' is quick, but loses eigenvalues far below the largest. The SVD keeps them.
        """
        root, rank = self.root, self.rank
        deviations = np.sqrt(np.einsum("ij,ij->j", root, root) / self.divisor)
        scale = (deviations if on == "correlation" else np.ones_like(deviations)) * np.sqrt(self.divisor)
        tall = rank == len(deviations)
        if tall:
            values, vectors = principal_axes(root.T @ root / np.outer(scale, scale))
        else:
            root = root / scale
            values, vectors = principal_axes(root @ root.T)
        if values[rank - 1] < 1e-7 * values[0]:
            small = np.linalg.qr(root, mode="r") / scale if tall else root
            vectors, singular, _ = np.linalg.svd(small.T, full_matrices=False)
            return singular[:rank] ** 2, signed(vectors[:, :rank]), deviations
        if not tall:
            vectors = signed(((vectors[:, :rank] / np.sqrt(values[:rank])).T @ root).T)
        return values[:rank], vectors, deviations
