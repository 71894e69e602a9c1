"""Covariances of least squares that allow for unequal variances, sampling weights and clusters.

Each is (X'WX)⁻¹ M (X'WX)⁻¹, where M sums the outer products of the scores w·e·x, for residuals e. The scores
are first added within each of G clusters. Without clusters, each row is one.

- `robust` multiplies M by G/(G − 1) · (N − 1)/(N − q) for q coefficients (Liang and Zeger 1986).
- `hc3` takes each residual from the fit without its cluster (MacKinnon and White 1985). With clusters it
  multiplies M by (G − 1)/G (MacKinnon, Nielsen and Webb 2023).
- `jackknife` takes the same residuals. Let b be what each cluster would add to a coefficient's variance, on
  average, if the classical errors were right. The variance is scaled so that Σb is then the true one, and has
  (Σb)²/Σb² − 1 degrees of freedom, which is G − 1 for equal shares.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from simstudy.regression.least_squares import LeastSquares, critical_t
from simstudy.regression.problem import BLOCK, ReducedProblem, Rows

_FULL_LEVERAGE = 1 - 1e-9
_TOLERATED = 1.1  # intervals that are too narrow by this factor give a 5% test the level 7.5%
_SLIGHT_LEVERAGE = 0.05  # if no cluster has more, the jackknife stays within that factor of `robust`


class Errors(NamedTuple):
    """A kind of standard errors, with their `covariance` (p + 1, p + 1) unless they are classical.

    Tests have `df` degrees of freedom, unless each coefficient has its `own_df` (p + 1,).
    """

    kind: str
    covariance: np.ndarray | None
    df: int
    own_df: np.ndarray | None = None


class _LeftOut(NamedTuple):
    """What leaving out each cluster shows. NaN marks a coefficient that rests on one cluster.

    Attributes:
        covariance: (p + 1, p + 1), the summed outer products of the estimates' moves.
        bias: (p + 1,), the factor by which each variance is expected to be too large.
        df: (p + 1,), each variance's degrees of freedom.
    """

    covariance: np.ndarray
    bias: np.ndarray
    df: np.ndarray


@dataclass(frozen=True)
class Sandwich:
    """The covariances (p + 1, p + 1) of a fit's intercept and slopes. `clusters` (N,) are numbered from 0.

    They are computed for the orthonormal columns √(w/N)·[1, (x − means)·spread], and then carried back.
    """

    problem: ReducedProblem
    fit: LeastSquares
    data: Rows
    clusters: np.ndarray | None

    def errors(self, kind: str | None) -> Errors:
        """With weights or clusters the default is `robust`, unless the jackknife shows it to be too small."""
        df = self.fit.df if self.clusters is None else int(self.clusters.max())
        if kind == "classical" or (kind is None and self.clusters is None and self.data.weights is None):
            return Errors("classical", None, df)
        if kind == "hc3":
            shrinkage = 1 if self.clusters is None else df / (df + 1)
            return Errors(kind, shrinkage * self._left_out().covariance, df)
        robust, leverage = self._robust()
        if kind != "jackknife" and leverage < _SLIGHT_LEVERAGE:
            return Errors("robust", robust, df)
        covariance, bias, own_df = self._left_out()
        jackknife, own_df = covariance / np.sqrt(np.outer(bias, bias)), own_df.clip(1, df)
        width = critical_t(own_df, 0.95) * np.sqrt(np.diag(jackknife))
        robust_width = critical_t(df, 0.95) * np.sqrt(np.diag(robust))
        if kind == "jackknife" or (kind is None and (width > _TOLERATED * robust_width).any()):
            return Errors("jackknife", jackknife, df, own_df)
        return Errors("robust", np.where(np.isnan(jackknife), np.nan, robust), df)

    def _robust(self) -> tuple[np.ndarray, float]:
        """The covariance, and the largest sum of a cluster's leverages."""
        middle, leverage = np.zeros_like(self._back), 0.0
        for columns, residuals in self._batches():
            scores = np.einsum("gi,gij->gj", residuals, columns)
            middle += scores.T @ scores
            leverage = max(leverage, np.einsum("gij,gij->g", columns, columns).max())
        count = self.problem.n_obs if self.clusters is None else self.clusters.max() + 1
        correction = count / (count - 1) * (self.problem.n_obs - 1) / self.fit.df
        return self._carried_back(correction * middle), leverage

    def _left_out(self) -> _LeftOut:
        """Leaving out a cluster whose columns are C moves the estimates by (I − C'C)⁻¹C'e."""
        middle, lost = np.zeros_like(self._back), np.zeros_like(self._back)
        total, squares = np.zeros((2, len(self._back)))
        for columns, residuals in self._batches():
            scores, axes = np.einsum("gi,gij->gj", residuals, columns), _orthogonal_rows(columns)
            leverages = np.einsum("gij,gij->gi", axes, axes)
            alone = leverages > _FULL_LEVERAGE
            inflation = 1 / np.where(alone, np.inf, 1 - leverages)
            along = np.einsum("gij,gj->gi", axes, scores) * inflation
            moves = scores + np.einsum("gi,gij->gj", along, axes)
            middle += moves.T @ moves
            lost += axes[alone].T @ axes[alone]
            shares = np.einsum("gi,gij->gj", inflation, np.tensordot(axes, self._back.T, 1) ** 2)
            total += shares.sum(axis=0)
            squares += np.einsum("gj,gj->j", shares, shares)
        covariance, classical = self._carried_back(middle), np.vecdot(self._back, self._back)
        untestable = (np.diag(self._carried_back(lost)) > 1e-9 * classical) | (total == 0)
        covariance[untestable], covariance[:, untestable], total[untestable] = np.nan, np.nan, np.nan
        return _LeftOut(covariance, total / classical, total**2 / squares - 1)

    def _batches(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """The columns (g, size, p + 1) and residuals (g, size) of some clusters of one size at a time."""
        if self.clusters is not None:
            yield from map(self._whitened, _clusters_by_size(self.clusters))
            return
        for start in range(0, self.problem.n_obs, BLOCK):
            columns, residuals = self._whitened(slice(start, start + BLOCK))
            yield columns[:, None], residuals[:, None]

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


def _orthogonal_rows(columns: np.ndarray) -> np.ndarray:
    """For each cluster's columns C (size, p + 1), a matrix with the same C'C whose rows are orthogonal."""
    if columns.shape[1] == 1:
        return columns
    if columns.shape[1] < columns.shape[2]:
        return np.linalg.eigh(columns @ columns.mT).eigenvectors.mT @ columns
    values, vectors = np.linalg.eigh(columns.mT @ columns)
    return np.sqrt(values.clip(0))[:, :, None] * vectors.mT


def _clusters_by_size(clusters: np.ndarray) -> Iterator[np.ndarray]:
    """The rows (g, size) of some clusters of one size at a time, until all have come."""
    sizes = np.bincount(clusters)[clusters]
    order = np.argsort(sizes * len(clusters) + clusters)
    for rows in np.split(order, np.flatnonzero(np.diff(sizes[order])) + 1):
        alike = rows.reshape(-1, sizes[rows[0]])
        yield from np.array_split(alike, min(len(alike), len(rows) // BLOCK + 1))
