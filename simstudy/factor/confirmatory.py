"""Fitting a confirmatory model: the search over starts, and the signs of the factors."""

from functools import lru_cache

import numpy as np

from simstudy.factor import direct
from simstudy.factor.discrepancy import BOUND
from simstudy.factor.estimation import Estimate, edge_array
from simstudy.factor.structure import Structure, structure_of, vector_of
from simstudy.factor.syntax import Model

ROUGH_STARTS = 10  # how many starts to try where rival minima are likely
POOR_FIT = 0.25  # a residual correlation


@lru_cache(maxsize=32)
def model_structure(model: Model) -> Structure:
    return structure_of(model.pattern, edge_array(model.edges), edge_array(model.correlations))


def descend(task: direct.Task, start: np.ndarray, steps: int, compiled: bool) -> Estimate:
    """`direct.minimise`, as machine code or as it stands."""
    if compiled:
        from simstudy.factor.compiled import minimise
    else:
        minimise = direct.minimise
    at, converged = minimise(task, start, steps)
    return Estimate(at.loadings, at.phi, at.theta, max(float(at.value), 0.0), converged, 1)


def estimate_confirmatory(
    task: direct.Task, first: Estimate | None, *, starts: int | None, seed: int, steps: int, compiled: bool
) -> Estimate:
    """Return the best minimum, with each factor's loading on its first variable positive.

    The first start is `first` or `direct.principal_start`. Unless `starts` fixes their number, random ones
    follow only if a variable loads on two factors, or if the first minimum is improper or fits poorly.
    """
    structure = task.structure
    start = np.empty(0) if first is None else vector_of(structure, first.loadings, first.phi, first.theta)
    best = descend(task, start, steps, compiled)
    starts = starts or (1 if _is_plain(best, task) else ROUGH_STARTS)
    if starts > 1:
        rng, shape = np.random.default_rng(seed), best.loadings.shape
        near, apart = best.loadings.clip(-0.8, 0.8), (np.eye(structure.k), np.eye(structure.n) / 2)
        for _ in range(starts - 1):
            loadings = near * rng.uniform(0, 1.5, shape) + rng.normal(0, 0.3, shape)
            found = descend(task, vector_of(structure, loadings, *apart), steps, compiled)
            if found.discrepancy < best.discrepancy + (1e-9 if found.converged > best.converged else -1e-9):
                best = found
    signs = np.copysign(1.0, best.loadings[(best.loadings != 0).argmax(axis=0), range(structure.k)])
    loadings, phi = best.loadings * signs + 0.0, best.phi * signs * signs[:, None] + 0.0  # no negative zeros
    return Estimate(loadings, phi, best.theta, best.discrepancy, best.converged, starts)


def _is_plain(found: Estimate, task: direct.Task) -> bool:
    return bool(
        found.converged
        and task.structure.theta_at == task.structure.n
        and found.theta.diagonal().min() > 2 * BOUND
        and abs(found.phi).max() <= 1
        and abs(found.fitted - task.target).max() < POOR_FIT
    )
