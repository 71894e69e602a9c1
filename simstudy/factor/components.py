"""Principal components."""

import numpy as np


def principal_axes(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The eigenvalues (..., n), descending, and eigenvectors (..., n, n), in columns, of symmetric matrices.

    Each eigenvector's largest entry is positive. Among entries that tie up to rounding, the first decides.
    """
    values, vectors = np.linalg.eigh(matrix)
    values, vectors = values[..., ::-1], vectors[..., ::-1]
    size = abs(vectors)
    largest = np.argmax(size >= (1 - 1e-9) * size.max(axis=-2, keepdims=True), axis=-2, keepdims=True)
    return values, vectors * np.sign(np.take_along_axis(vectors, largest, axis=-2))
