"""The sampling errors of EM's estimates.

Row t's influence is ψ_t = H⁻¹ score_t, where H is the observed information of the means and covariances.
H and the scores are those of standardised columns, or their entries could overflow.
"""

import numpy as np
from scipy.linalg.lapack import dpotrf, dtrtri

from simstudy.kernels.jit import leaf_kernel
from simstudy.moments.delta_method import correlation_influence
from simstudy.moments.em import Em, NotConverged
from simstudy.moments.pair_estimates import GRID, PairEstimates, entries_of, entry_numbers, pairs_of
from simstudy.moments.units import Units
from simstudy.scaling import standardised

_VALUES_AT_ONCE = 1 << 20


class EmEstimates(PairEstimates):
    """A pair's `rows` are as many complete ones as would make it equally precise, if the data are normal.

    Attributes:
        error_root: L, where for normal data LL' is the covariance matrix of the means and covariances i ≤ j.
    """

    def __init__(self, fit: Em, units: Units) -> None:
        self._last, self.units, self.correlation = fit.last, units, standardised(fit.covariance)[0]
        n, self._deviations = len(fit.mean), np.sqrt(fit.covariance.diagonal())
        self._inverse_root = self._inverse_root_of_information()
        scales = np.concatenate([self._deviations, self._deviations[entries_of(n)].prod(axis=0)])
        self.error_root = (self._inverse_root * scales).T
        errors = correlation_influence(self.error_root[n:], fit.covariance)
        self.rows = (1 - self.correlation[*pairs_of(n)] ** 2) ** 2 / np.vecdot(errors, errors)
        self._by_scores = errors @ self._inverse_root
        self.log_floor = 2 * np.log(1 - GRID**2) - np.log(self.rows)[:, None]
        self.carried, self.misfit, self.doubt = np.ones(n), 0.0, np.zeros(len(self.rows))

    def row_influence(self, pairs: np.ndarray, rows: np.ndarray) -> np.ndarray:
        by_scores = self._by_scores[pairs]
        return np.hstack([by_scores @ self._scores(some)[0].T for some in self._blocks(rows)])

    def moment_influence(self, rows: np.ndarray) -> np.ndarray:
        """The rows' influence on the means, and then on the covariances i ≤ j."""
        scores = np.vstack([self._scores(some)[0] for some in self._blocks(rows)])
        return self.error_root @ (self._inverse_root @ scores.T)

    def _blocks(self, rows: np.ndarray) -> list[np.ndarray]:
        step = max(1, _VALUES_AT_ONCE // self.correlation.size)
        return [rows[start : start + step] for start in range(0, len(rows), step)]

    def _scores(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """These rows' scores of the means and covariances, and their entries i ≤ j of K (see `patterns`)."""
        n, last, scale = len(self.correlation), self._last, self._deviations
        chosen, which = np.unique(last.patterns.which[rows], return_inverse=True)
        scores, entries = np.empty((len(rows), n * (n + 3) // 2)), np.empty((len(rows), n * (n + 1) // 2))
        _row_scores(last.residuals[rows] * scale, last.precisions(chosen), which, scale, scores, entries)
        return scores, entries

    def _inverse_root_of_information(self) -> np.ndarray:
        """The inverse of H's Cholesky factor."""
        n = len(self.correlation)
        size, (i, j) = n * (n + 3) // 2, entries_of(n)
        half, with_k = np.where(i == j, 0.5, 1), np.zeros((size - n, size))  # a variance's score is halved
        for scores, entries in map(self._scores, self._blocks(self._last.patterns.order)):
            scores[:, n:] += half / 2 * entries
            with_k += entries.T @ scores
        with_k[:, n:] /= half
        information = np.zeros((size, size))
        information[:n, :n] = self._last.total_precision * self._deviations * self._deviations[:, None]
        _information(with_k, entry_numbers(n), i, j, half, information)
        root, failure = dpotrf(information, lower=True)
        if failure or not np.isfinite(root.trace()):
            raise NotConverged("the incomplete rows do not determine every covariance")
        return dtrtri(root, lower=True, overwrite_c=True)[0]


@leaf_kernel
def _row_scores(
    residuals: np.ndarray,
    precisions: np.ndarray,
    which: np.ndarray,
    scale: np.ndarray,
    scores: np.ndarray,
    entries: np.ndarray,
) -> None:
    """Row t's scores are r, and then r_i r_j − K_ij for i ≤ j, halved for a variance."""
    n = residuals.shape[1]
    for t in range(len(residuals)):
        r, k, pair = residuals[t], precisions[which[t]], 0
        for i in range(n):
            scores[t, i] = r[i]
            for j in range(i, n):
                entry = entries[t, pair] = k[i, j] * scale[i] * scale[j]
                scores[t, n + pair] = (r[i] * r[j] - entry) * (0.5 if i == j else 1.0)
                pair += 1


@leaf_kernel
def _information(
    with_k: np.ndarray,
    at: np.ndarray,
    first: np.ndarray,
    second: np.ndarray,
    half: np.ndarray,
    out: np.ndarray,
) -> None:
    """Fill the covariances' rows of H's lower triangle, from `with_k`.

    That has a row for each entry of K, and holds the sums of its products with r, and then with rr' − K/2.
    """
    n = len(at)
    for a in range(len(half)):
        i, j = first[a], second[a]
        for u in range(n):
            out[n + a, u] = half[a] * (with_k[at[u, i], j] + with_k[at[u, j], i])
        for b in range(a + 1):
            iu, iv, ju, jv = at[i, first[b]], at[i, second[b]], at[j, first[b]], at[j, second[b]]
            total = with_k[iu, n + jv] + with_k[iv, n + ju] + with_k[ju, n + iv] + with_k[jv, n + iu]
            out[n + a, n + b] = half[a] * half[b] * total
