"""Full-information maximum likelihood, for continuous rows with gaps.

EM alternates the expected covariance matrix of the complete rows with an ordinary ML fit to it. With K_t the
padded inverse of the covariances that row t has, and r_t = K_t(x_t − μ), the row's score for parameter a is
½ tr(Σ_a (r_t r_t' − K_t)).
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from simstudy.factor.estimation import Estimate
from simstudy.factor.structure import Structure, bending, framed
from simstudy.factor.weights import inverse_root
from simstudy.moments import Expectation, Moments, NotConverged, Patterns, climb

BLOCK_VALUES = 4_000_000


@dataclass(frozen=True)
class FullInformation:
    """The last E step, in standard units, and the log-likelihoods of the rows in their own units."""

    expectation: Expectation
    log_likelihood: float
    independent_log_likelihood: float

    @property
    def covariance(self) -> np.ndarray:
        return self.expectation.covariance


def maximise(
    moments: Moments, start: Estimate, refit: Callable[[np.ndarray, Estimate], Estimate], cycles: int
) -> tuple[Estimate, FullInformation]:
    """Run EM from a fit to the saturated correlations. `refit(covariance, last)` is the M step.

    The estimate's discrepancy is the likelihood ratio statistic over N.
    """
    assert moments.values is not None
    n, scale, latest = len(start.theta), np.sqrt(moments.covariance.diagonal()), start
    rows = (moments.values - moments.em.mean) / scale
    patterns = Patterns(rows)

    def restrict(covariance: np.ndarray) -> np.ndarray:
        nonlocal latest
        np.linalg.cholesky(covariance)  # an extrapolation that is not positive definite is rejected
        latest = refit(covariance, latest)
        return latest.fitted

    point = np.vstack([np.zeros(n), moments.correlation])
    try:
        last = climb(patterns, point, np.ones_like(point), restrict, tolerance=1e-7, cycles=min(cycles, 300))
    except (NotConverged, np.linalg.LinAlgError):
        last, latest = patterns.expect(np.zeros(n), latest.fitted), replace(latest, converged=False)
    answers = np.count_nonzero(~patterns.missing, axis=0)
    log_likelihood = float(last.log_likelihood - answers @ np.log(scale))
    independent = float(-answers @ (np.log(2 * np.pi * np.nanvar(moments.values, axis=0)) + 1) / 2)
    ratio = max(2 * (moments.em.log_likelihood - log_likelihood), 0.0)
    return replace(latest, discrepancy=ratio / len(rows)), FullInformation(last, log_likelihood, independent)


def sandwich(
    last: Expectation, structure: Structure, frame: np.ndarray, phi: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """L, where LL' inverts the observed information, and Σ_t L's_t s_t'L over the rows' scores s_t.

    The means are profiled out of both.
    """
    (n, size), u, v = frame.shape, structure.u, structure.v
    residuals, total = last.residuals, last.total_precision
    information = bending(structure, phi, framed(frame, total - residuals.T @ residuals))
    with_means, scores = np.zeros((len(u), n)), np.empty((len(residuals), len(u)))
    step = BLOCK_VALUES // size**2 + 1
    for first in range(0, len(residuals), step):
        rows = last.patterns.order[first : first + step]
        chosen, starts, which, counts = np.unique(last.patterns.which[rows], True, True, True)
        r, k = residuals[rows] @ frame, frame.T @ last.precisions(chosen) @ frame  # both in the frame
        scores[rows] = r[:, u] * r[:, v] - k[:, u, v][which]
        sums = np.add.reduceat(r, starts).T
        q = 2 * np.add.reduceat(r[:, :, None] * r[:, None], starts) - counts[:, None, None] * k
        k, q = (np.ascontiguousarray(each.transpose(1, 0, 2)) for each in (k, q))  # (frame, patterns, frame)
        for a, (i, j) in enumerate(zip(u, v, strict=True)):
            image = k[i].T @ q[j] + k[j].T @ q[i]  # Σ_t K Σ_a (2rr' − K)
            information[a] += (image[u, v] + image[v, u]) / 2
            with_means[a] += (sums[j] @ k[i] + sums[i] @ k[j])[:n]  # Σ_t K Σ_a r
    slopes = np.linalg.solve(total, with_means.T)
    root = inverse_root(information - with_means @ slopes)
    followed = (scores - residuals @ slopes) @ root
    return root, followed.T @ followed
