"""Full-information maximum likelihood, for continuous rows with gaps.

EM alternates the expected covariance matrix of the complete rows with an ordinary ML fit to it. With K_t the
padded inverse of the covariances that row t has, and r_t = K_t(x_t − μ), the row's score for parameter a is
½ tr(Σ_a (r_t r_t' − K_t)).
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from simstudy.factor.estimation.exploratory import Estimate
from simstudy.factor.inference.weights import inverse_root
from simstudy.factor.structure import Structure, framed, second_derivatives
from simstudy.kernels import lanes
from simstudy.kernels.jit import leaf, leaf_kernel
from simstudy.kernels.lanes import WIDTH, total, view
from simstudy.moments import Expectation, Moments, NotConverged, Patterns, climb

BLOCK_VALUES = 300_000  # of the patterns' K at once, so that they stay in the cache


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
    answers = patterns.answers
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
    (n, size), u, v, patterns = frame.shape, structure.u, structure.v, last.patterns
    residuals, precision = last.residuals, last.total_precision
    scores = np.empty((len(residuals), len(u)))
    with_means, lower = np.zeros((len(u), n)), np.zeros((len(u), len(u)))
    rows, starts = residuals[patterns.order] @ frame, np.append(0, patterns.counts.cumsum())
    space, step = lanes.empty(3, size, size), WIDTH * max(1, BLOCK_VALUES // (WIDTH * size**2))
    for first in range(0, len(patterns.gaps), step):
        precisions, own = last.precisions(slice(first, first + step), frame), starts[first:]
        _add_patterns(precisions, own, rows, u, v, space, scores, with_means, lower)
    information = lower + np.tril(lower, -1).T
    information += second_derivatives(structure, phi, framed(frame, precision - residuals.T @ residuals))
    slopes = np.linalg.solve(precision, with_means.T)
    root = inverse_root(information - with_means @ slopes)
    scores -= rows[:, :n] @ slopes
    return root, root.T @ (scores.T @ scores) @ root


@leaf_kernel
def _add_patterns(
    precisions: np.ndarray,
    starts: np.ndarray,
    rows: np.ndarray,
    u: np.ndarray,
    v: np.ndarray,
    space: np.ndarray,
    scores: np.ndarray,
    with_means: np.ndarray,
    lower: np.ndarray,
) -> None:
    """Set the `scores` of some patterns' rows, and add to the sums that make the information.

    Everything is in the frame. Pattern p has K = `precisions[p]`, and its r_t are the `rows` from
    `starts[p]` to `starts[p + 1]`. `with_means` sums K Σ_a r, and `lower` sums ½ tr(Σ_a K Σ_b Q) for b ≤ a,
    where Q = 2rr' − K.
    """
    for p in range(len(precisions)):
        for t in range(starts[p], starts[p + 1]):
            for a in range(len(u)):
                scores[t, a] = rows[t, u[a]] * rows[t, v[a]] - precisions[p, u[a], v[a]]
    k, q, r = view(space[0]), view(space[1]), view(space[2])
    for first in range(0, len(precisions), WIDTH):
        _pack(precisions[first : first + WIDTH], starts[first:], rows, space)
        for a in range(len(u)):
            i, j = u[a], v[a]
            for m in range(with_means.shape[1]):
                with_means[a, m] += total(r[0, j] * k[i, m] + r[0, i] * k[j, m])
            for b in range(a + 1):
                x, y = u[b], v[b]
                trace = k[i, x] * q[j, y] + k[i, y] * q[j, x] + k[j, x] * q[i, y] + k[j, y] * q[i, x]
                lower[a, b] += total(trace) / 2


@leaf
def _pack(precisions: np.ndarray, starts: np.ndarray, rows: np.ndarray, space: np.ndarray) -> None:
    """Give each of up to 16 patterns a lane of `space`: its K, and its rows' sums of Q and of r."""
    size = rows.shape[1]
    k, q, r = view(space[0]), view(space[1]), view(space[2])
    for i in range(size):
        for j in range(size):
            k[i, j] = q[i, j] = r[0, i] = 0.0
        for p in range(len(precisions)):
            count = starts[p + 1] - starts[p]
            for j in range(size):
                space[0, i, j, p], space[1, i, j, p] = precisions[p, i, j], -count * precisions[p, i, j]
            for t in range(starts[p], starts[p + 1]):
                space[2, 0, i, p] += rows[t, i]
                for j in range(size):
                    space[1, i, j, p] += 2 * rows[t, i] * rows[t, j]
