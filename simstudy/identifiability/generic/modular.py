"""Exact linear algebra on the integers modulo the prime P = 2³¹ − 1. Matrices hold int64 from 0 to P − 1.

The loops run as Python until they have cost a process about as much as loading their machine code would.
"""

import numpy as np

from simstudy.factor.estimation.algebra import along, compilable_in_place
from simstudy.identifiability.generic.limits import check_time

P = 2**31 - 1
ROWS_AT_ONCE = 256
PYTHON_STEPS = 25_000  # operations on whole rows, each of which takes Python some microseconds
_P, _BITS = np.uint64(P), np.uint64(31)
_steps_taken = 0


def _repays_compiling(steps: int) -> bool:
    """Count these steps, and say whether to take them in machine code. The results are the same."""
    global _steps_taken
    _steps_taken += steps
    return _steps_taken > PYTHON_STEPS


def product(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """The matrix product modulo P.

    >>> product(np.array([[P - 1, 2]]), np.array([[P - 1], [3]]))
    array([[7]])
    """
    total = np.zeros((len(left), right.shape[1]), np.uint64)
    left, right = left.astype(np.uint32, order="C"), right.astype(np.uint32, order="C")
    _add_product(total, left, right, compiled=_repays_compiling(len(left) + int(np.count_nonzero(left))))
    return total.view(np.int64)


class Echelon:
    """The row echelon form of the rows added so far, which have `width` columns.

    Each of the first `rank` rows is 1 at its pivot, and 0 before it and at the pivots of the earlier rows.

    >>> form = Echelon(3)
    >>> form.add(np.array([[1, 2, 3], [2, 4, 6], [0, 1, 1]])).tolist(), (P - form.null()[:2]).tolist()
    ([True, False, True], [[1], [1]])
    """

    def __init__(self, width: int) -> None:
        self.rows, self.pivots, self.rank = np.empty((width, width), np.uint32), np.empty(width, np.int64), 0

    def add(self, rows: np.ndarray) -> np.ndarray:
        """Add rows in order, and return whether each is independent of those before it."""
        independent = np.zeros(len(rows), bool)
        for start in range(0, len(rows), ROWS_AT_ONCE):
            check_time()
            part = slice(start, start + ROWS_AT_ONCE)
            work = rows[part].astype(np.uint64, order="C")
            compiled = _repays_compiling(min(work.shape) * (self.rank + min(work.shape) // 2 + 5))
            self.rank = _eliminate(
                work, self.rows, self.pivots, self.rank, independent[part], compiled=compiled
            )
        return independent

    def null(self) -> np.ndarray:
        """A basis (width, width − rank) of the kernel. Its rows off the pivots form an identity matrix."""
        pivots, is_free = self.pivots[: self.rank], np.ones(len(self.pivots), bool)
        is_free[pivots] = False
        basis = np.zeros((len(is_free), len(is_free) - self.rank), np.uint32)
        if basis.size:
            basis[is_free] = np.eye(basis.shape[1], dtype=np.uint32)
            totals = self.rows[: self.rank, is_free].astype(np.uint64, order="C")
            _substitute(self.rows, pivots, basis, totals, compiled=_repays_compiling(self.rank**2 // 2))
        return basis.astype(np.int64)


def _add_multiple(total: np.ndarray, factor: int, row: np.ndarray) -> None:
    """total += factor · row. As 2³¹ = 1 modulo P, adding the high bits to the low keeps it under 2³³."""
    for j in along(0, len(total)):
        value = total[j] + np.uint64(np.uint32(factor)) * np.uint64(row[j])
        total[j] = (value & _P) + (value >> _BITS)


def _inverse(value: np.uint64) -> np.uint64:
    """value^(P − 2), which by Fermat's little theorem is 1 / value."""
    result = np.uint64(1)
    for bit in range(31):
        if (P - 2) >> bit & 1:
            result = result * value % _P
        value = value * value % _P
    return result


@compilable_in_place
def _add_product(total: np.ndarray, left: np.ndarray, right: np.ndarray) -> None:
    for i in range(len(left)):
        for j in range(len(right)):
            if left[i, j]:
                _add_multiple(total[i], left[i, j], right[j])
        for j in along(0, total.shape[1]):
            total[i, j] %= _P


@compilable_in_place
def _eliminate(new: np.ndarray, rows: np.ndarray, pivots: np.ndarray, rank: int, kept: np.ndarray) -> int:
    """Reduce each new row by `rows`, and append what is left unless it is zero. Returns the new rank."""
    width = len(pivots)
    for r in range(len(new)):
        if rank == width:
            break
        row = new[r]
        for i in range(rank):
            at = pivots[i]
            if row[at] % _P:
                _add_multiple(row[at:], _P - row[at] % _P, rows[i, at:])
        for at in range(width):
            if row[at] % _P:
                scale = _inverse(row[at] % _P)
                for j in along(0, width):
                    rows[rank, j] = row[j] % _P * scale % _P
                pivots[rank], kept[r] = at, True
                rank += 1
                break
    return rank


@compilable_in_place
def _substitute(rows: np.ndarray, pivots: np.ndarray, basis: np.ndarray, totals: np.ndarray) -> None:
    """Fill the pivots' rows of `basis` by back substitution. `totals` starts as the rest of `rows`."""
    for i in range(len(pivots) - 1, -1, -1):
        for at in pivots[i + 1 :]:
            if rows[i, at]:
                _add_multiple(totals[i], rows[i, at], basis[at])
        for j in along(0, basis.shape[1]):
            basis[pivots[i], j] = (_P - totals[i, j] % _P) % _P
