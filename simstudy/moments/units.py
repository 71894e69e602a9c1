"""The independent units of a sample: its clusters if it has any, and otherwise its rows.

Summing the rows' influence within each cluster gives cluster-robust variances (Liang and Zeger 1986).
"""

import math
from collections.abc import Callable
from functools import cached_property

import numpy as np

_ROWS_AT_ONCE = 256


class Units:
    """The units of N rows. `clusters` (N,) labels each row's cluster, and `weights` (N,) weigh the rows.

    >>> Units(4, np.array([7, 2, 7, 2])).totals(np.array([[1.0], [2], [3], [0]])).ravel() ** 2
    array([ 8., 32.])
    """

    def __init__(
        self, n_obs: int, clusters: np.ndarray | None = None, weights: np.ndarray | None = None
    ) -> None:
        self.n_obs, self._weights = n_obs, weights
        self.codes = None if clusters is None else np.unique(clusters, return_inverse=True)[1]
        self.count = n_obs if self.codes is None else int(self.codes.max()) + 1

    @property
    def effective_count(self) -> float:
        """How many equal clusters would be as informative (Kish 1965). Infinite without clusters."""
        if self.codes is None:
            return math.inf
        return float(1 / (self.shares @ self.shares))

    @property
    def worth(self) -> float:
        """The `count`, but unequal clusters count as the fewer equal ones that would be as informative."""
        return min(self.count, self.effective_count)

    def sums(
        self, of_rows: Callable[[np.ndarray], np.ndarray], units: np.ndarray | None = None
    ) -> np.ndarray:
        """Sum the influence `of_rows(rows)`, (size, rows), within each of these units: (size, units).

        Centring shrinks a cluster's sum, the more so the larger its share h of the sample. So the sum is
        divided by √(1 − h) (Bell and McCaffrey 2002). For G equal clusters that is the usual √((G − 1)/G).
        """
        units = np.arange(self.count) if units is None else units
        if self.codes is None:
            return of_rows(units)
        order, starts = self._sorted
        sizes = starts[units + 1] - starts[units]
        ends = sizes.cumsum()
        rows = order[np.arange(ends[-1]) + np.repeat(starts[units + 1] - ends, sizes)]
        places, step, found = np.repeat(np.arange(len(units)), sizes), max(len(units), _ROWS_AT_ONCE), None
        for start in range(0, len(rows), step):
            psi, some = of_rows(rows[start : start + step]), places[start : start + step]
            if found is None:
                found = np.zeros((len(psi), len(units)))
            firsts = np.flatnonzero(np.diff(some, prepend=-1))
            found[:, some[0] : some[-1] + 1] += np.add.reduceat(psi, firsts, axis=1)
        return found / np.sqrt(np.maximum(1 - self.shares[units], 1e-12))

    def totals(self, scores: np.ndarray) -> np.ndarray:
        """`sums` for the rows' scores (N, size), as (units, size)."""
        return scores if self.codes is None else self.sums(lambda rows: scores[rows].T).T

    def blocks(self, most: int) -> list[np.ndarray]:
        """The units' numbers, in runs of at most `most`."""
        return [np.arange(start, min(start + most, self.count)) for start in range(0, self.count, most)]

    @cached_property
    def shares(self) -> np.ndarray:
        """Each cluster's share of the total weight."""
        assert self.codes is not None
        sizes = np.bincount(self.codes, self._weights)
        return sizes / sizes.sum()

    @cached_property
    def _sorted(self) -> tuple[np.ndarray, np.ndarray]:
        """The rows in the order of their clusters, and where each cluster starts among them, then N."""
        assert self.codes is not None
        return np.argsort(self.codes, kind="stable"), np.append(0, np.bincount(self.codes).cumsum())
