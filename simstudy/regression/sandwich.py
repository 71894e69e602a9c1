"""Covariances of least squares that allow for unequal variances, sampling weights and clusters.

Each is (X'WX)⁻¹ M (X'WX)⁻¹, where M sums the outer products of the scores w·e·x, for residuals e. The scores
are first added within each of G clusters. Without clusters, each row is one.

- `robust` multiplies M by G/(G − 1) · (N − 1)/(N − q) for q coefficients (Liang and Zeger 1986).
- `hc3` takes each residual from the fit without its cluster (MacKinnon and White 1985). With clusters it
  multiplies M by (G − 1)/G, which makes it the jackknife (MacKinnon, Nielsen and Webb 2023).
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from simstudy.errors import InputError, option
from simstudy.regression.least_squares import LeastSquares
from simstudy.regression.problem import BLOCK, ReducedProblem, Rows

_FULL_LEVERAGE = 1 - 1e-9
_TOLERATED = 1.1  # errors that are too small by this factor give a 5% test the level 7.5%


@dataclass(frozen=True)
class Sandwich:
    """The covariances (p + 1, p + 1) of a fit's intercept and slopes. `clusters` (N,) are numbered from 0.

    They are computed for the orthonormal columns √(w/N)·[1, (x − means)·spread], and then carried back.
    """

    problem: ReducedProblem
    fit: LeastSquares
    data: Rows
    clusters: np.ndarray | None

    def chosen(self, kind: str | None) -> tuple[str, np.ndarray]:
        """The kind of errors, and their covariance.

        By default it is `robust`, unless the jackknife shows that to be too small, as with few clusters.
        """
        if self.clusters is None:
            return kind or "robust", self._of_rows(hc3=kind == "hc3")
        if kind == "hc3":
            return kind, self._jackknife(self.clusters)
        robust, leverage = self._of_clusters(self.clusters)
        if leverage < 1 - 1 / _TOLERATED:  # then leaving a cluster out changes its residuals too little
            return "robust", robust
        jackknife = self._jackknife(self.clusters)
        if kind is None and (np.diag(jackknife) > _TOLERATED**2 * np.diag(robust)).any():
            return "hc3", jackknife
        return "robust", np.where(np.isnan(jackknife), np.nan, robust)

    def _of_rows(self, *, hc3: bool) -> np.ndarray:
        middle = np.zeros_like(self._back)
        for rows in self._blocks():
            columns, residuals = self._whitened(rows)
            if hc3:
                residuals /= 1 - _leverages(columns)
            columns *= residuals[:, None]
            middle += columns.T @ columns
        return self._carried_back(middle if hc3 else middle * self.problem.n_obs / self.fit.df)

    def _of_clusters(self, clusters: np.ndarray) -> tuple[np.ndarray, float]:
        """The `robust` covariance, and the largest sum of a cluster's leverages."""
        count = clusters.max() + 1
        totals, leverages = np.zeros((count, self.problem.p + 1)), np.zeros(count)
        for rows in self._blocks():
            columns, residuals = self._whitened(rows)
            np.add.at(totals, clusters[rows], columns * residuals[:, None])
            np.add.at(leverages, clusters[rows], np.vecdot(columns, columns))
        correction = count / (count - 1) * (self.problem.n_obs - 1) / self.fit.df
        return self._carried_back(correction * totals.T @ totals), leverages.max()

    def _jackknife(self, clusters: np.ndarray) -> np.ndarray:
        """The covariance is NaN for each coefficient that cannot be estimated without some one cluster.

        Leaving out a cluster whose columns are P·diag(d)·Q' moves the estimates by Q·diag(d/(1 − d²))·P'e.
        """
        middle, lost = np.zeros_like(self._back), np.zeros_like(self._back)
        for rows in _clusters_by_size(clusters):
            columns, residuals = self._whitened(rows)
            left, values, right = np.linalg.svd(columns, full_matrices=False)
            alone = values**2 > _FULL_LEVERAGE
            along = np.einsum("gi,gij->gj", residuals, left) * values / np.where(alone, np.inf, 1 - values**2)
            moves = np.einsum("gi,gij->gj", along, right)
            middle += moves.T @ moves
            lost += right[alone].T @ right[alone]
        count = clusters.max() + 1
        covariance = self._carried_back(middle * (count - 1) / count)
        untestable = np.diag(self._carried_back(lost)) > 1e-9 * np.vecdot(self._back, self._back)
        covariance[untestable], covariance[:, untestable] = np.nan, np.nan
        return covariance

    def _blocks(self) -> Iterator[slice]:
        return (slice(start, start + BLOCK) for start in range(0, self.problem.n_obs, BLOCK))

    def _whitened(self, rows: slice | np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """These rows (..., p + 1) of the orthonormal columns, and their residuals (...) times √(w/N)."""
        problem, data = self.problem, self.data
        whitened = (data.x[rows] - problem.means) @ self._back[1:, 1:]
        residuals = data.y[rows] - problem.response_mean - whitened @ self.fit.rotated
        columns = np.insert(whitened, 0, float(problem.intercept), axis=-1)
        scale = np.sqrt((1.0 if data.weights is None else data.weights[rows]) / problem.n_obs)
        columns *= np.expand_dims(scale, -1)
        return columns, residuals * scale

    @cached_property
    def _back(self) -> np.ndarray:
        """The matrix that turns coefficients of the orthonormal columns into the intercept and slopes."""
        spread = self.fit.inverse / self.problem.scales[:, None]
        return np.block([[1.0, -self.problem.means @ spread], [np.zeros((self.problem.p, 1)), spread]])

    def _carried_back(self, middle: np.ndarray) -> np.ndarray:
        return self._back @ middle @ self._back.T


def _leverages(columns: np.ndarray) -> np.ndarray:
    """The rows' leverages, which must be under 1."""
    leverages = np.vecdot(columns, columns)
    if leverages.max() > _FULL_LEVERAGE:
        raise InputError(
            f"{option('se', 'hc3')} is undefined here: a row has leverage 1, as the only row of a "
            "level does. Merge that level with another, or leave the row out."
        )
    return leverages


def _clusters_by_size(clusters: np.ndarray) -> Iterator[np.ndarray]:
    """The rows (g, size) of some clusters of one size at a time, until all have come."""
    sizes = np.bincount(clusters)[clusters]
    order = np.lexsort((clusters, sizes))
    for rows in np.split(order, np.flatnonzero(np.diff(sizes[order])) + 1):
        alike = rows.reshape(-1, sizes[rows[0]])
        yield from np.array_split(alike, min(len(alike), len(rows) // BLOCK + 1))
