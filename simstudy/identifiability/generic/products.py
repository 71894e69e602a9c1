"""Confirmatory models in which each variable loads on one factor.

An unjoined pair then has the covariance σ_ij = λ_i λ_j φ_fg, where φ_ff = 1. Logarithms make the magnitudes
a linear system in the parameters, and the signs are the same system modulo 2. Its matrix A has a row for each
pair, and ones at the parameters in its product. The columns are the n loadings, then the free entries of Φ.
For one factor this is the odd-cycle condition of Stanghellini (1997) and Vicard (2000).
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from simstudy.identifiability.generic.limits import check_size
from simstudy.identifiability.generic.modular import ROWS_AT_ONCE, Echelon

ZERO_ROOT = 1e-9  # a smaller eigenvalue of the integer matrix A'A is zero


@dataclass(frozen=True)
class Products:
    """The system that some pairs of variables give.

    Attributes:
        factor: (n,). The factor of each variable.
        correlated: (k, k). Whether each entry of Φ above the diagonal is free.
        pairs: (pairs, 2). The unjoined pairs whose φ is not fixed at zero, one for each row of A.

    >>> three = Products(np.zeros(3, int), np.zeros((1, 1), bool), np.array([[0, 1], [0, 2], [1, 2]]))
    >>> three.identified, three.first(2).identified
    (True, False)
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
        return np.column_stack([self.pairs, column[tuple(self.factor[self.pairs].T)]])

    def first(self, count: int) -> "Products":
        """The system of the first `count` pairs, without the entries of Φ that none of them has."""
        used = np.zeros_like(self.correlated)
        used[tuple(self.factor[self.pairs[:count]].T)] = True
        return Products(self.factor, self.correlated & (used | used.T), self.pairs[:count])

    def among(self, variables: np.ndarray) -> "Products":
        """The system of the variables in a mask (n,), and of the pairs and entries of Φ among those."""
        pairs = (np.cumsum(variables) - 1)[self.pairs[variables[self.pairs].all(axis=1)]]
        return Products(self.factor[variables], self.correlated, pairs).first(len(pairs))

    @cached_property
    def magnitude_kernel(self) -> np.ndarray:
        """A basis (size, d) of the kernel of A: changes of the logarithms that change no covariance."""
        check_size(self.size)
        width = self.size + 1
        cells = self.rows[:, :, None] * width + self.rows[:, None, :]
        gram = np.bincount(cells.ravel(), minlength=width**2).reshape(width, width)[:-1, :-1]
        values, vectors = np.linalg.eigh(gram)
        return vectors[:, values < ZERO_ROOT]

    @cached_property
    def sign_change(self) -> np.ndarray:
        """A mask (size,) of parameters whose signs can change together, other than by reflecting factors.

        It is all false if there are none.
        """
        reduced, change = self._modulo_two[0], 0
        for bit in range(self.size):
            is_set = (reduced[bit] & change).bit_count() % 2 if bit in reduced else not change
            change |= is_set << bit
        return np.array([change >> bit & 1 for bit in range(self.size)], bool)

    @property
    def identified(self) -> bool:
        """Whether the pairs fix every parameter up to the signs of the factors, if none is zero."""
        return not self.magnitude_kernel.size and not self.sign_change.any()

    def needed(self) -> list[int]:
        """The rows that add to the rank of those before them, as numbers or modulo 2."""
        form, places = Echelon(self.size), set(self._modulo_two[1])
        for start in range(0, len(self.rows), ROWS_AT_ONCE):
            part = self.rows[start : start + ROWS_AT_ONCE]
            dense = (part[:, :, None] == np.arange(self.size)).sum(axis=1)
            places.update((start + np.flatnonzero(form.add(dense))).tolist())
        return sorted(places)

    @cached_property
    def _modulo_two(self) -> tuple[dict[int, int], list[int]]:
        """An echelon form of A modulo 2, and the places of the rows that went into it.

        A row is the bits of an integer, kept under its highest bit. The form starts with a row for the first
        loading of each factor, which keeps that loading's sign and so rules out reflections.
        """
        firsts = np.unique(self.factor, return_index=True)[1].tolist()
        reduced, places, size = {first: 1 << first for first in firsts}, [], self.size
        for place, (i, j, phi) in enumerate(self.rows.tolist()):
            row = (1 << i | 1 << j | 1 << phi) & ~(1 << size)
            while row.bit_length() - 1 in reduced:
                row ^= reduced[row.bit_length() - 1]
            if row:
                reduced[row.bit_length() - 1] = row
                places.append(place)
            if len(reduced) == size:
                break
        return reduced, places
