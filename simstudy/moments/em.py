"""The maximum-likelihood mean and covariance matrix of incomplete rows, by the EM algorithm.

The algorithm is that of Dempster, Laird and Rubin (1977).
Row t's influence is ψ_t = H⁻¹ score_t, where H is the observed information of the means and covariances.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Protocol, TypeVar

import numpy as np
from scipy.linalg.lapack import dpotrf, dtrtri

from simstudy.errors import InputError
from simstudy.kernels.jit import leaf_kernel
from simstudy.moments.pair_estimates import pairs_of
from simstudy.moments.patterns import Expectation, Patterns

EXACT_VARIABLES = 50
"""H has side n(n + 3)/2, so it is formed only up to this n."""
_LEAST_UNEXPLAINED = 1e-8
_VALUES_AT_ONCE = 1 << 20


class NotConverged(InputError):
    """The likelihood of the incomplete rows has no maximum that EM can find."""


class _EStep(Protocol):
    @property
    def log_likelihood(self) -> float: ...


Result = TypeVar("Result", bound=_EStep)


def em(values: np.ndarray) -> "Em":
    """Fit the saturated normal model to `values` (N, n), which has NaN for missing.

    >>> em(np.array([[0, 0], [1, 2], [2, 1], [3, 3], [9, np.nan]])).mean.round(3)
    array([3. , 2.7])
    """
    patterns = Patterns(values)
    with np.errstate(all="ignore"):
        ones = np.ones(len(values))
        mean = ones @ np.where(patterns.missing, 0, values) / patterns.answers
        scale = np.sqrt(ones @ np.where(patterns.missing, 0, values - mean) ** 2 / patterns.answers)
    if not (scale > 0).all():
        raise NotConverged("EM needs two different values in each column")

    def step(at: np.ndarray) -> tuple[Expectation, np.ndarray]:
        found = patterns.expect(at[0], at[1:])
        if not (found.precision.diagonal() * at[1:].diagonal()).max() < 1 / _LEAST_UNEXPLAINED:
            raise np.linalg.LinAlgError
        return found, _stacked(found.mean, (found.covariance + found.covariance.T) / 2)

    start, units = _stacked(mean, np.diag(scale**2)), _stacked(scale, scale * scale[:, None])
    try:
        return Em(squarem(step, start, units))
    except np.linalg.LinAlgError:
        raise NotConverged(
            "EM did not converge: the covariance matrix became singular. Either a column is a combination of "
            "others, or too few rows have the same columns filled in"
        ) from None


def squarem(
    step: Callable[[np.ndarray], tuple[Result, np.ndarray]],
    point: np.ndarray,
    units: np.ndarray,
    *,
    tolerance: float = 1e-8,
    cycles: int = 300,
) -> Result:
    """Iterate EM, extrapolating from every two steps (Varadhan and Roland 2008), and return the last E step.

    Args:
        step: Gives the E step at a point, and the next point. It raises `LinAlgError` at an impossible one.
        point: The start.
        units: The scale of each of its entries. It stops once no step is above `tolerance` of those.
    """
    for _ in range(cycles):
        found, once = step(point)
        if abs((once - point) / units).max() < tolerance:
            return found
        found, twice = step(once)
        move, curve = once - point, twice - 2 * once + point
        length = max(1.0, float(np.linalg.norm(move / units) / (np.linalg.norm(curve / units) + 1e-300)))
        try:
            leap, point = step(point + 2 * length * move + length**2 * curve)
            if leap.log_likelihood < found.log_likelihood - 1e-6:
                point = twice
        except np.linalg.LinAlgError:
            point = twice
    raise NotConverged(
        f"EM did not converge in {3 * cycles} steps: too few rows have the same columns filled in"
    )


def _stacked(mean: np.ndarray, covariance: np.ndarray) -> np.ndarray:
    return np.concatenate([mean[None], covariance])


@lru_cache(maxsize=8)
def _pairs(n: int) -> tuple[np.ndarray, ...]:
    """The pairs i ≤ j, and for each the weight of its score: a half for a variance, and otherwise 1."""
    i, j = np.triu_indices(n)
    return i, j, np.where(i == j, 0.5, 1)


@lru_cache(maxsize=8)
def pair_places(n: int) -> np.ndarray:
    """(n, n): where the covariance of i and j stands in the order of `np.triu_indices(n)`."""
    i, j = np.sort(np.indices((n, n)), axis=0)
    return i * n - i * (i + 1) // 2 + j


@dataclass(frozen=True)
class Em:
    """The estimates, and their sampling errors. `last` is the E step at the maximum."""

    last: Expectation

    @property
    def mean(self) -> np.ndarray:
        return self.last.mean

    @cached_property
    def covariance(self) -> np.ndarray:
        """(n, n), with divisor N."""
        return (self.last.covariance + self.last.covariance.T) / 2

    @property
    def log_likelihood(self) -> float:
        return self.last.log_likelihood

    @property
    def completed(self) -> np.ndarray:
        """The rows (N, n), with each gap at its expected value."""
        return self.last.completed

    @property
    def patterns(self) -> Patterns:
        return self.last.patterns

    @property
    def exact(self) -> bool:
        """Whether there are few enough variables to form H."""
        return len(self.mean) <= EXACT_VARIABLES

    def influence(self, rows: np.ndarray | None = None) -> np.ndarray:
        """ψ (pairs i ≤ j, rows) of the covariances. Unless `exact`, it is that of the `equivalent_rows`."""
        rows = np.arange(len(self.last.residuals)) if rows is None else rows
        if self.exact:
            return self.moment_influence(rows)[len(self.mean) :]
        return covariance_influence(
            self.equivalent_rows[rows], self.equivalent_covariance, len(self.equivalent_rows)
        )

    def moment_influence(self, rows: np.ndarray) -> np.ndarray:
        """The rows' influence on the means, and then on the covariances i ≤ j. It forms H."""
        return self.influence_through(self._inverse_information, rows)

    def sensitivity(self, errors: np.ndarray) -> np.ndarray:
        """What turns a row's scores into its influence on statistics whose `error_root` is `errors`."""
        return errors @ self._inverse_root

    def influence_through(self, sensitivity: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return np.hstack([sensitivity @ self._scores(some)[0].T for some in self._blocks(rows)])

    @property
    def error_root(self) -> np.ndarray:
        """A matrix L such that, for normal data, LL' is the covariance matrix of the covariances i ≤ j."""
        return (self._inverse_root * self._units).T[len(self.mean) :]

    @cached_property
    def equivalent_covariance(self) -> np.ndarray:
        """V, the inverse of the mean of K_t. It is Σ if nothing is missing, and larger otherwise."""
        return np.linalg.inv(self.last.total_precision / len(self.last.residuals))

    @cached_property
    def equivalent_rows(self) -> np.ndarray:
        """Centred rows e_t = V r_t, (N, n). Their covariances, V, are about as uncertain as the estimates."""
        return self.last.residuals @ self.equivalent_covariance

    @cached_property
    def _units(self) -> np.ndarray:
        """Those of the means and covariances. H is formed without them, or its entries could overflow."""
        scale, (i, j, _) = np.sqrt(self.covariance.diagonal()), _pairs(len(self.mean))
        return np.concatenate([scale, scale[i] * scale[j]])

    def _blocks(self, rows: np.ndarray) -> list[np.ndarray]:
        step = max(1, _VALUES_AT_ONCE // len(self.mean) ** 2)
        return [rows[start : start + step] for start in range(0, len(rows), step)]

    def _scores(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """These rows' scores of the means and covariances, and their entries i ≤ j of K, without units."""
        n, (chosen, which) = len(self.mean), np.unique(self.patterns.which[rows], return_inverse=True)
        scores, entries = np.empty((len(rows), n * (n + 3) // 2)), np.empty((len(rows), n * (n + 1) // 2))
        precisions, scale = self.last.precisions(chosen), self._units[:n]
        _row_scores(self.last.residuals[rows] * scale, precisions, which, scale, scores, entries)
        return scores, entries

    @cached_property
    def _inverse_root(self) -> np.ndarray:
        """The inverse of H's Cholesky factor."""
        n = len(self.mean)
        size, half = n * (n + 3) // 2, _pairs(n)[2]
        with_k = np.zeros((size - n, size))
        for scores, entries in map(self._scores, self._blocks(self.patterns.order)):
            scores[:, n:] += half / 2 * entries
            with_k += entries.T @ scores
        with_k[:, n:] /= half
        information = np.zeros((size, size))
        information[:n, :n] = self.last.total_precision * self._units[:n] * self._units[:n, None]
        _information(with_k, pair_places(n), *_pairs(n), information)
        root, failure = dpotrf(information, lower=True)
        if failure or not np.isfinite(root.trace()):
            raise NotConverged("the incomplete rows do not determine every covariance")
        return dtrtri(root, lower=True, overwrite_c=True)[0]

    @cached_property
    def _inverse_information(self) -> np.ndarray:
        return self.sensitivity((self._inverse_root * self._units).T)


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


def covariance_influence(rows: np.ndarray, covariance: np.ndarray, n_obs: int) -> np.ndarray:
    """ψ_t = (x_i x_j − s_ij)/N, (pairs i ≤ j, rows), for some of N centred rows whose covariance is S."""
    n, columns = len(covariance), np.ascontiguousarray(rows.T) / np.sqrt(n_obs)
    psi, at = np.empty((n * (n + 1) // 2, len(rows))), pair_places(n)
    for i in range(n):
        part = np.multiply(columns[i], columns[i:], out=psi[at[i, i] : at[i, -1] + 1])
        part -= covariance[i, i:, None] / n_obs
    return psi


def correlation_influence(psi: np.ndarray, covariance: np.ndarray) -> np.ndarray:
    """Turn the covariances' ψ (pairs i ≤ j, rows) into the correlations' (pairs i < j, rows)."""
    n, scale = len(covariance), np.sqrt(covariance.diagonal())
    (i, j), at = pairs_of(n), pair_places(n)
    relative = psi[at.diagonal()] / (2 * scale[:, None] ** 2)
    found = relative[i] + relative[j]
    found *= -covariance[i, j, None]
    found += psi[at[i, j]]
    found /= (scale[i] * scale[j])[:, None]
    return found
