"""Confirmatory models in which each variable loads on one factor.

An unjoined pair then has the covariance σ_ij = λ_i λ_j φ_fg, where φ_ff = 1. Logarithms make the magnitudes
a linear system in the parameters, and the signs are the same system modulo 2. Its matrix A has a row for each
pair, and ones at the parameters in its product. The columns are the n loadings, then the free entries of Φ.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

ZERO_ROOT = 1e-9  # a smaller eigenvalue of the integer matrix A'A is zero


@dataclass(frozen=True)
class Products:
    """The system that some pairs of variables give.

    Attributes:
        factor: (n,). The factor of each variable.
        correlated: (k, k). Whether each entry of Φ above the diagonal is free.
        pairs: (n, n). Whether the covariance of each pair may be used.

    >>> three = Products(np.zeros(3, int), np.zeros((1, 1), bool), ~np.eye(3, dtype=bool))
    >>> three.rows.tolist(), three.identified
    ([[0, 1, 3], [0, 2, 3], [1, 2, 3]], True)
    """

    factor: np.ndarray
    correlated: np.ndarray
    pairs: np.ndarray

    @property
    def size(self) -> int:
        """The number of parameters."""
        return len(self.factor) + int(self.correlated.sum())

    @cached_property
    def rows(self) -> np.ndarray:
        """(pairs, 3). The columns of λ_i, λ_j and φ_fg in each row of A. The last is `size` where f = g."""
        column = np.zeros(self.correlated.shape, int)
        column[self.correlated] = np.arange(len(self.factor), self.size)
        column += column.T + self.size * np.eye(len(column), dtype=int)
        of_pair = column[self.factor][:, self.factor]
        i, j = np.nonzero(np.triu(self.pairs & (of_pair > 0)))
        return np.column_stack([i, j, of_pair[i, j]])

    @cached_property
    def magnitude_kernel(self) -> np.ndarray:
        """A basis (size, d) of the kernel of A: changes of the logarithms that change no covariance."""
        width = self.size + 1
        cells = self.rows[:, :, None] * width + self.rows[:, None, :]
        gram = np.bincount(cells.ravel(), minlength=width**2).reshape(width, width)[:-1, :-1]
        values, vectors = np.linalg.eigh(gram)
        return vectors[:, values < ZERO_ROOT]

    @cached_property
    def sign_change(self) -> np.ndarray | None:
        """A mask (size,) of parameters whose signs can change together, other than by reflecting factors.

        The first loading of each factor keeps its sign, which rules reflections out. A row is the bits of an
        integer, and is reduced modulo 2 by the earlier row that has the same highest bit.
        """
        firsts = np.unique(self.factor, return_index=True)[1].tolist()
        reduced, constant = {first: 1 << first for first in firsts}, 1 << self.size
        for i, j, phi in self.rows.tolist():
            row = (1 << i | 1 << j | 1 << phi) & ~constant
            while row.bit_length() - 1 in reduced:
                row ^= reduced[row.bit_length() - 1]
            if row:
                reduced[row.bit_length() - 1] = row
            if len(reduced) == self.size:
                return None
        change = 0
        for bit in range(self.size):
            is_set = (reduced[bit] & change).bit_count() % 2 if bit in reduced else not change
            change |= is_set << bit
        return np.array([change >> bit & 1 for bit in range(self.size)], bool) if change else None

    @property
    def identified(self) -> bool:
        """Whether the pairs fix every parameter up to the signs of the factors, if none is zero."""
        return not self.magnitude_kernel.size and self.sign_change is None
