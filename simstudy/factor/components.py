"""The principal axes of a symmetric matrix."""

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
