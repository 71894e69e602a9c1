"""Fitting a confirmatory model: the search over starts."""

from dataclasses import replace
from functools import lru_cache

import numpy as np

from simstudy.factor.estimation import direct
from simstudy.factor.estimation.exploratory import Estimate, edge_array
from simstudy.factor.estimation.profile import BOUND
from simstudy.factor.structure import Structure, structure_of, vector_of
from simstudy.sem.syntax import Model

ROUGH_STARTS = 10  # how many starts to try where rival minima are likely
POOR_FIT = 0.25  # a residual correlation


@lru_cache(maxsize=32)
def model_structure(model: Model) -> Structure:
    """The model's parameters. The markers' loadings come first, since a fit makes the first ones positive."""
    structure = structure_of(model.pattern, edge_array(model.edges), edge_array(model.correlations))
    order, markers = np.arange(len(structure.u)), {(i, f) for f, i in enumerate(model.markers)}
    order[: structure.theta_at] = np.argsort(
        [each not in markers for each in sorted(model.loadings)], stable=True
    )
    return structure._replace(u=structure.u[order], v=structure.v[order])


def descend(task: direct.Task, start: np.ndarray, steps: int, compiled: bool) -> Estimate:
    """`direct.minimise`, as machine code or as it stands."""
    if compiled:
        from simstudy.factor.estimation.compiled import minimise
    else:
        minimise = direct.minimise
    at, converged, information = minimise(task, start, steps)
    return Estimate(at.loadings, at.phi, at.theta, max(float(at.value), 0.0), converged, 1, information)


def estimate_confirmatory(
    task: direct.Task, first: Estimate | None, *, starts: int | None, seed: int, steps: int, compiled: bool
) -> Estimate:
    """Return the best minimum.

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
        best = replace(best, starts=starts)
    return best


def _is_plain(found: Estimate, task: direct.Task) -> bool:
    return bool(
        found.converged
        and task.structure.theta_at == task.structure.n
        and found.theta.diagonal().min() > 2 * BOUND
        and abs(found.phi).max() <= 1
        and abs(found.fitted - task.target).max() < POOR_FIT
    )
