"""The two arithmetics that the proofs run in: exact for generic loadings, floating point for given ones.

Random integers modulo a large prime stand for generic loadings. A polynomial of degree d that is not
identically zero vanishes at them with probability at most d / P (Schwartz, 1980), and no rounding can hide
a rank.
"""

from dataclasses import dataclass

import numpy as np

from simstudy.identifiability.generic import modular

NONZERO = 1e-6  # a larger singular value is not zero
ZERO = 1e-10  # a smaller entry is zero. Values between the two count against a proof


@dataclass(frozen=True)
class Exact:
    """Integers modulo P."""

    rng: np.random.Generator

    def draw(self, *shape: int) -> np.ndarray:
        return self.rng.integers(1, modular.P, shape)

    def reduce(self, values: np.ndarray) -> np.ndarray:
        return values % modular.P

    def product(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        return modular.product(left, right)

    def null(self, matrix: np.ndarray) -> np.ndarray:
        """A basis of the kernel, in columns."""
        form = modular.Echelon(matrix.shape[1])
        form.add(matrix)
        return form.null()

    def basis(self, matrix: np.ndarray) -> np.ndarray:
        """A basis of the column space."""
        return matrix[:, modular.Echelon(len(matrix)).add(matrix.T)]

    def is_zero(self, values: np.ndarray) -> np.ndarray:
        return values == 0


@dataclass(frozen=True)
class Floating:
    """Floats of about unit size. Its bases are orthonormal, so that the thresholds keep their meaning."""

    rng: np.random.Generator

    def draw(self, *shape: int) -> np.ndarray:
        return self.rng.standard_normal(shape)

    def reduce(self, values: np.ndarray) -> np.ndarray:
        return values

    def product(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        return left @ right

    def null(self, matrix: np.ndarray) -> np.ndarray:
        """A basis of the kernel, in columns."""
        _, singular, vectors = np.linalg.svd(matrix, full_matrices=len(matrix) < matrix.shape[1])
        return vectors[np.count_nonzero(singular > NONZERO) :].T

    def basis(self, matrix: np.ndarray) -> np.ndarray:
        """A basis of the column space."""
        vectors, singular, _ = np.linalg.svd(matrix, full_matrices=False)
        return vectors[:, : np.count_nonzero(singular > NONZERO)]

    def is_zero(self, values: np.ndarray) -> np.ndarray:
        return abs(values) <= ZERO


Arithmetic = Exact | Floating


def rank(field: Arithmetic, matrix: np.ndarray) -> int:
    """The rank of a matrix with few columns."""
    return matrix.shape[1] - field.null(matrix).shape[1]
