"""Fitting a confirmatory model: its starts, and the search over them."""

from dataclasses import replace

import numpy as np

from simstudy.factor.direct import Discrepancy, minimise
from simstudy.factor.discrepancy import BOUND
from simstudy.factor.estimation import Estimate
from simstudy.factor.structure import Structure

ROUGH_STARTS = 10  # how many starts to try where rival minima are likely
POOR_FIT = 0.1  # a root mean square residual correlation, or a single one three times as large


def estimate_confirmatory(
    discrepancy: Discrepancy,
    structure: Structure,
    *,
    first: Estimate | None = None,
    starts: int | None = None,
    seed: int = 0,
    steps: int = 10**9,
) -> Estimate:
    """Return the best minimum, with each factor signed so that its first loading is positive.

    The first start is `first` or `principal_start`. Unless `starts` fixes their number, random ones follow
    only if a variable loads on two factors, or if the first minimum is improper or fits poorly.
    """
    if first is None:
        start = principal_start(discrepancy.target, structure)
    else:
        start = structure.vector(first.loadings, first.phi, first.theta)
    best = minimise(discrepancy, structure, start, steps)
    starts = starts or (1 if _is_plain(best, discrepancy.target, structure) else ROUGH_STARTS)
    if starts > 1:
        rng = np.random.default_rng(seed)
        for _ in range(starts - 1):
            found = minimise(discrepancy, structure, _random_start(rng, start, structure), steps)
            if found.discrepancy < best.discrepancy + (1e-9 if found.converged > best.converged else -1e-9):
                best = found
    signs = np.where(best.loadings[structure.pattern.argmax(axis=0), np.arange(structure.k)] < 0, -1.0, 1.0)
    loadings, phi = best.loadings * signs + 0.0, best.phi * signs * signs[:, None] + 0.0  # no negative zeros
    return replace(best, loadings=loadings, phi=phi, starts=starts)


def principal_start(target: np.ndarray, structure: Structure) -> np.ndarray:
    """Each factor as the first principal axis of its own indicators, and Φ from the axes' covariances."""
    pattern, reduced = structure.pattern, target.copy()
    np.fill_diagonal(reduced, 0.5)
    loadings = pattern * reduced[:, (pattern * (reduced**2 @ pattern)).argmax(axis=0)]
    for _ in range(3):
        image = pattern * (reduced @ loadings)
        loadings = image / np.sqrt(abs((loadings * image).sum(axis=0)) + 1e-12)
        np.fill_diagonal(reduced, np.minimum((loadings**2).max(axis=1), 0.9))
    weights = loadings / ((loadings**2).sum(axis=0) + 1e-12)
    overlap = pattern.sum(axis=1, keepdims=True)
    loadings /= np.sqrt(overlap)
    theta = np.diag(np.maximum(1 - (loadings**2).sum(axis=1), 0.1))
    start = structure.vector(loadings, weights.T @ reduced @ weights / overlap.max(), theta)
    while np.linalg.eigvalsh(structure.phi(start))[0] < 0.02:
        start[structure.residuals.stop :] *= 0.8
    return start


def _random_start(rng: np.random.Generator, start: np.ndarray, structure: Structure) -> np.ndarray:
    """Disturb the loadings of the first start, and begin with uncorrelated factors and residuals."""
    loadings = structure.loadings(start) * rng.uniform(0, 1.5, structure.pattern.shape)
    loadings += rng.normal(0, 0.25, loadings.shape)
    return structure.vector(loadings, np.eye(structure.k), np.eye(structure.n) / 2)


def _is_plain(found: Estimate, target: np.ndarray, structure: Structure) -> bool:
    residuals = (found.fitted - target) ** 2
    return bool(
        found.converged
        and structure.variances.start == structure.n
        and found.theta.diagonal().min() > 2 * BOUND
        and abs(found.phi).max() <= 1
        and residuals.mean() < POOR_FIT**2
        and residuals.max() < (3 * POOR_FIT) ** 2
    )
