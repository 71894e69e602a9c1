"""Pearson's correlations of weighted rows, each from the rows that have both values.

Means and variances come from each column's own rows. If the weights are right, the variances are the same in
a pair's rows, so how far they differ there measures the misfit.
"""

import numpy as np

from simstudy.kernels.jit import leaf_kernel, summing
from simstudy.kernels.linalg import dot
from simstudy.moments.gaps import RowWeights, of_some_rows, set_pair_weights
from simstudy.moments.pair_estimates import GRID, PairEstimates, entries_of, pairs_of, symmetric
from simstudy.moments.units import Units

_TOTAL, _FIRST_MEAN, _SECOND_MEAN, _RHO, _ROWS, _EXCESS = range(6)  # the columns of a pair's sums


class WeightedPearson(PairEstimates):
    """The estimates from `values` (N, n), with NaN for missing.

    Attributes:
        mean: (n,).
        deviations: (n,), the standard deviations.
    """

    def __init__(self, values: np.ndarray, weights: RowWeights, units: Units) -> None:
        n, columns = values.shape[1], np.ascontiguousarray(np.where(np.isnan(values), 0, values).T)
        self.units, self._weights, self._pairs = units, weights, pairs_of(n)
        self.mean = np.vecdot(weights.single, columns)
        columns -= self.mean[:, None]
        self.deviations = np.sqrt(np.vecdot(weights.single, columns * columns))
        self._scores = columns / self.deviations[:, None]
        self._spread = weights.single * (self._scores**2 - 1) / 2  # the influence on each log deviation
        self._sums = np.empty((self._pairs.shape[1], 6))
        _sum_pairs(self._scores, self._spread, weights, self._pairs, np.empty(len(values)), self._sums)
        self.correlation, self.rows = symmetric(self._sums[:, _RHO], n), self._sums[:, _ROWS].copy()
        self.log_floor = 2 * np.log(1 - GRID**2) - np.log(self.rows)[:, None]
        self.carried, self.doubt = np.ones(n), np.zeros(len(self.rows))
        self.misfit = float(np.sqrt(max(self._sums[:, _EXCESS] @ self.rows / self.rows.sum(), 0)))

    def row_influence(self, pairs: np.ndarray, rows: np.ndarray) -> np.ndarray:
        psi, chosen = np.empty((len(pairs), len(rows))), self._pairs.take(pairs, 1)
        columns = self._scores.take(rows, 1), self._spread.take(rows, 1)
        _set_influence(*columns, of_some_rows(self._weights, rows), chosen, self._sums[pairs], psi)
        return psi

    def moment_influence(self, rows: np.ndarray) -> np.ndarray:
        """The rows' influence on the means, and then on the covariances i ≤ j."""
        n, (i, j), spread = len(self.mean), entries_of(len(self.mean)), self._spread[:, rows]
        relative = self.correlation[i, j, None] * (spread[i] + spread[j])
        relative[i < j] += self.row_influence(np.arange(n * (n - 1) // 2), rows)
        of_means = self._weights.single[:, rows] * self._scores[:, rows] * self.deviations[:, None]
        return np.vstack([of_means, relative * (self.deviations[i] * self.deviations[j])[:, None]])


@leaf_kernel
def _sum_pairs(
    scores: np.ndarray,
    spread: np.ndarray,
    weights: RowWeights,
    pairs: np.ndarray,
    w: np.ndarray,
    sums: np.ndarray,
) -> None:
    for p in range(len(sums)):
        i, j = pairs[0, p], pairs[1, p]
        set_pair_weights(weights, i, j, w)
        _sum_pair(scores[i], scores[j], spread[i], spread[j], w, sums[p])


@summing
def _sum_pair(
    x: np.ndarray, y: np.ndarray, x_spread: np.ndarray, y_spread: np.ndarray, w: np.ndarray, sums: np.ndarray
) -> None:
    """The excess is the square of the pair's mean variance less 1, beyond two standard errors."""
    total = products = squares = noise = 0.0
    for t in range(len(w)):
        total, products = total + w[t], products + w[t] * x[t] * y[t]
        squares += w[t] * (x[t] * x[t] + y[t] * y[t]) / 2
    scale = 1 / total
    for t in range(len(w)):
        term = w[t] * scale * ((x[t] * x[t] + y[t] * y[t]) / 2 - squares * scale) - x_spread[t] - y_spread[t]
        noise += term * term
    x_mean, y_mean = dot(w, x, len(w)) * scale, dot(w, y, len(w)) * scale
    sums[_TOTAL], sums[_FIRST_MEAN], sums[_SECOND_MEAN] = total, x_mean, y_mean
    sums[_RHO], sums[_ROWS] = products * scale - x_mean * y_mean, total * total / dot(w, w, len(w))
    sums[_EXCESS] = (squares * scale - 1) ** 2 - 4 * noise


@leaf_kernel
def _set_influence(
    scores: np.ndarray,
    spread: np.ndarray,
    weights: RowWeights,
    pairs: np.ndarray,
    sums: np.ndarray,
    psi: np.ndarray,
) -> None:
    for p in range(len(psi)):
        i, j, out = pairs[0, p], pairs[1, p], psi[p]
        x, y, x_spread, y_spread = scores[i], scores[j], spread[i], spread[j]
        x_mean, y_mean = sums[p, _FIRST_MEAN], sums[p, _SECOND_MEAN]
        rho, scale = sums[p, _RHO], 1 / sums[p, _TOTAL]
        set_pair_weights(weights, i, j, out)
        for t in range(len(out)):
            product = (x[t] - x_mean) * (y[t] - y_mean) - rho
            out[t] = out[t] * scale * product - rho * (x_spread[t] + y_spread[t])
