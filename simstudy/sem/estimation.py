"""Estimating any model from covariances and means: the search over starts for the best minimum."""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from simstudy.errors import InputError
from simstudy.sem.layout import layout_of
from simstudy.sem.model import COVARIANCE, Model
from simstudy.sem.newton import LIKELIHOOD, WEIGHTED, Minima, Task, minimise_each
from simstudy.sem.scales import marked, randomly_reflected, reflected, without_markers
from simstudy.sem.starts import starting_values

MOST_STEPS = 300  # from one start
ROUGH_STARTS = 10  # how many starts to try where rival minima are likely
RIVAL_STARTS = 30  # and how many once two minima are found
POOR_FIT = 0.25  # a residual correlation, or its root mean square over the groups
WORK = 3e9  # the most starts times parameters cubed, unless that allows fewer than three
UNEXPLAINED = 0.2  # a share of the squared correlations


class Minimum(NamedTuple):
    """The best parameters (q,) found, with their discrepancy F, and how many `starts` were tried."""

    parameters: np.ndarray
    discrepancy: float
    converged: bool
    starts: int


def estimate(
    model: Model,
    covariances: np.ndarray,
    means: np.ndarray | None = None,
    *,
    shares: np.ndarray | None = None,
    discrepancy: int = LIKELIHOOD,
    weights: np.ndarray | None = None,
    start: np.ndarray | None = None,
    starts: int | None = None,
    seed: int = 0,
    steps: int = MOST_STEPS,
    floor: float = -math.inf,
    compiled: bool = False,
) -> Minimum:
    """Fit a model to each group's covariances (G, p, p) and, if it has intercepts, means (G, p).

    A factor whose sign is open gets a positive first loading, or the sign that it has in `start`.

    Args:
        shares: Each group's share of the observations. By default they are equal.
        weights: The w_ij (G, p, p) of the discrepancy `WEIGHTED`. By default 1.
        start: The first parameters to try, in place of `starting_values`.
        starts: How many to try. By default one if its minimum is plain, and otherwise 10 or 30.
        floor: The least residual variance of an observed variable, as a share of its variance.
        compiled: Whether to use machine code, which is faster for many fits but slower to load for one.

    >>> from simstudy.sem.reading import read_model
    >>> estimate(read_model("y ~ x"), np.array([[[2, 0.5], [0.5, 1]]])).parameters.round(6).tolist()
    [0.5, 1.75, 1.0]
    """
    task = task_of(model, shares, discrepancy, weights)._replace(steps=min(steps, MOST_STEPS))
    if floor > -math.inf:
        task = with_bounds(task, model, floor * covariances.diagonal(0, 1, 2))
    matrices, centres = augmented(model, covariances[None], None if means is None else means[None])

    def descend(start: np.ndarray) -> Minima:
        """A marker's loading cannot pass through zero, so a descent that fails goes round with it freed."""
        found = minima(task, matrices, centres, start[None], compiled=compiled)
        if found.converged[0] or starts == 1 or not len(without_markers(model)[1]):
            return found
        unmarked, markers = without_markers(model)
        freed, start = task._replace(layout=layout_of(unmarked)), np.append(start, model.offset[markers])
        detour = minima(freed, matrices, centres, start[None], compiled=compiled).parameters[0]
        start = marked(model, markers, unmarked.values(detour))
        again = minima(task, matrices, centres, start[None], compiled=compiled)
        return again if _improves(again, found) else found

    candidates = starting_values(model, covariances, means, seed)
    best, tried = descend(next(candidates) if start is None else start), 1
    wanted, most = starts or ROUGH_STARTS, starts or max(3, WORK // (model.n_parameters + 1) ** 3)
    if not starts and is_plain(model, task, best, matrices)[0] and _explains_most(best, matrices):
        wanted = 1
    others = randomly_reflected(model, candidates, seed)
    while tried < min(wanted, most):
        found, tried = descend(next(others)), tried + 1
        if found.converged[0] and best.converged[0] and abs(found.discrepancy - best.discrepancy)[0] > 1e-7:
            wanted = starts or RIVAL_STARTS
        if _improves(found, best):
            best = found
    if not best.discrepancy[0] < math.inf:
        raise InputError("the model's fixed values leave its covariance matrix singular or indefinite")
    parameters = reflected(model, best.parameters[0], start)
    return Minimum(parameters, max(float(best.discrepancy[0]), 0.0), bool(best.converged[0]), tried)


def minima(
    task: Task,
    matrices: np.ndarray,
    centres: np.ndarray,
    starts: np.ndarray,
    *,
    compiled: bool,
    with_information: bool = False,
) -> Minima:
    """Descend once for each of r `augmented` samples, from starts (r, q)."""
    r, q = starts.shape
    inverses = np.empty((r if with_information else 0, q, q))
    found = Minima(np.empty((r, q)), np.empty(r), np.empty(r, bool), np.empty(matrices.shape), inverses)
    with np.errstate(all="ignore"):
        minimise_each(task, matrices, centres, np.array(starts, float, order="C"), found, compiled=compiled)
    return found


def task_of(
    model: Model,
    shares: np.ndarray | None = None,
    discrepancy: int = LIKELIHOOD,
    weights: np.ndarray | None = None,
) -> Task:
    """The minimiser's task, without bounds. The arguments are those of `estimate`."""
    layout, groups, p = layout_of(model), model.n_groups, len(model.variables)
    shares = np.full(groups, 1 / groups) if shares is None else np.array(shares, float)
    pair_weights = np.zeros((0, 0, 0))
    if discrepancy == WEIGHTED:
        pair_weights = np.ones((groups, layout.p, layout.p))
        pair_weights[:, :p, :p] = 1 if weights is None else weights
    return Task(layout, discrepancy, shares, pair_weights, np.zeros(0, int), np.zeros(0), MOST_STEPS, 1e-14)


def with_bounds(task: Task, model: Model, least: np.ndarray) -> Task:
    """The task with the observed variables' residual variances kept at or above `least` (G, p)."""
    bounded = np.flatnonzero((model.is_variance & (model.row < len(model.variables)))[model.leaders])
    entries = model.leaders[bounded]
    return task._replace(bounded=bounded, bounds=least[model.group[entries], model.row[entries]])


def augmented(
    model: Model, covariances: np.ndarray, means: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """The minimiser's matrices and centres, from r samples' covariances (r, G, p, p) and means (r, G, p)."""
    r, groups, p, _ = covariances.shape
    size = p + model.has_means
    matrices, centres = np.zeros((r, groups, size, size)), np.zeros((r, groups, size))
    matrices[..., :p, :p] = covariances
    if model.has_means:
        matrices[..., p, p], centres[..., :p] = 1.0, means
    return matrices, centres


def _explains_most(found: Minima, matrices: np.ndarray) -> bool:
    """Whether a minimum leaves little of the correlations. If not, its factors may explain others."""
    left, correlations = _standardised(found.fitted - matrices, matrices), _standardised(matrices, matrices)
    off_diagonal = np.vdot(correlations, correlations) - math.prod(matrices.shape[:-1])
    return bool(np.vdot(left, left) <= UNEXPLAINED * off_diagonal)


def _standardised(values: np.ndarray, matrices: np.ndarray) -> np.ndarray:
    """The values (r, G, p, p) in the standard deviations of the samples' `matrices`."""
    deviations = np.sqrt(matrices.diagonal(0, 2, 3))[..., None]
    return values / deviations / deviations.mT


def _improves(found: Minima, best: Minima) -> bool:
    """Whether a descent ended lower than the best so far, or as low and with convergence."""
    margin = 1e-9 if found.converged[0] > best.converged[0] else -1e-9
    return bool(found.discrepancy[0] < best.discrepancy[0] + margin or not best.discrepancy[0] < math.inf)


def is_plain(model: Model, task: Task, found: Minima, matrices: np.ndarray) -> np.ndarray:
    """Whether each minimum (r,) is proper and fits fairly, in a model with no free cross-loading."""
    if _has_cross_loadings(model) or not found.converged.any():
        return np.zeros(len(matrices), bool)
    residuals = _standardised(found.fitted - matrices, matrices)
    return (
        found.converged
        & (found.parameters[:, task.bounded] > 2 * task.bounds).all(axis=1)
        & ~is_improper(model, found.parameters)
        & (np.einsum("g,rgij->rij", task.shares, residuals**2).max(axis=(1, 2)) < POOR_FIT**2)
    )


@lru_cache(maxsize=32)
def _has_cross_loadings(model: Model) -> bool:
    loadings = np.array([entry.op == "=~" for entry in model.entries]) & (model.group == 0) & model.nonzero
    factors = np.bincount(model.row[loadings], minlength=len(model.nodes))
    return bool((factors[model.row[loadings & model.free]] > 1).any())


def is_improper(model: Model, parameters: np.ndarray) -> np.ndarray:
    """Whether, at θ (..., q), no real residuals have the covariance matrix S."""
    values = model.values(parameters)
    found = (values[..., model.is_variance] < 0).any(axis=-1)
    if (entries := _linked_entries(model)).size:
        block = np.concatenate([values, np.zeros((*values.shape[:-1], 1))], axis=-1)[..., entries]
        deviations = np.sqrt(abs(block.diagonal(0, -2, -1)) + 1e-200)[..., None]
        found |= (np.linalg.eigvalsh(block / deviations / deviations.mT)[..., 0] < -1e-8).any(axis=-1)
    return np.asarray(found)


@lru_cache(maxsize=32)
def _linked_entries(model: Model) -> np.ndarray:
    """The entry, or else −1, at each place of S (G, s, s) among the s nodes that have a covariance."""
    pairs = (model.kind == COVARIANCE) & model.nonzero & ~model.is_variance
    linked = np.union1d(model.row[pairs], model.column[pairs])
    return model.matrices(np.arange(1, len(model.entries) + 1))[1][:, linked[:, None], linked] - 1
