"""Finding a witness for a general model, by fitting it to its own moments from other starts."""

from collections.abc import Iterator
from itertools import islice

import numpy as np

from simstudy.identifiability.generic.limits import check_time
from simstudy.sem.estimation import augmented, task_of
from simstudy.sem.model import COVARIANCE, Model
from simstudy.sem.newton import GENERALISED, Target, descend

POINTS, STARTS, STEPS = 12, 8, 80
SOLVED = 1e-10  # the root of the sum of squares by which a rival's moments may differ
DISTINCT = 1e-2  # a rival must differ by more than this in some entry
MOST_PARAMETERS = 1000  # a descent cannot be interrupted, and beyond this takes too long


def find_witness(model: Model, rng: np.random.Generator, *, nearby: bool) -> tuple[np.ndarray, ...] | None:
    """The entries (e,) of two admissible solutions with the same moments, or None.

    The second is sought `nearby` if the solutions are infinitely many, and else from random starts.
    """
    for point in islice(_admissible_points(model, rng), POINTS):
        if (rival := find_rival(model, point, rng, nearby=nearby)) is not None:
            return model.values(point), rival
    return None


def find_rival(
    model: Model, point: np.ndarray, rng: np.random.Generator, *, nearby: bool = False, starts: int = STARTS
) -> np.ndarray | None:
    """The entries (e,) of another admissible solution that has the moments of θ (q,), or None."""
    if model.n_parameters > MOST_PARAMETERS:
        return None
    p, task = len(model.variables), task_of(model, None, GENERALISED)._replace(steps=STEPS, tolerance=1e-18)
    _, covariance, means = model.implied(point)
    (matrices,), (centres,) = augmented(model, covariance[None, :, :p, :p], means[None, :, :p])
    unweighted = np.broadcast_to(np.eye(matrices.shape[1]), matrices.shape)
    target = Target(matrices, centres, unweighted, np.zeros(len(matrices)))
    for attempt in range(starts):
        check_time()
        noise = rng.normal(0, 0.2 / (attempt + 1), len(point))
        start = point + noise if nearby else _random_point(model, rng, 2.0)
        with np.errstate(all="ignore"):
            found = descend(task, target, start)[0]
        if found.value < SOLVED**2 and _is_admissible(model, found.parameters):
            rival = _aligned(model, found.parameters, point)
            if abs(rival - model.values(point)).max() > DISTINCT:
                keeps_constraints = np.allclose(model.values(rival[model.leaders]), rival)
                return rival if keeps_constraints else model.values(found.parameters)
    return None


def _admissible_points(model: Model, rng: np.random.Generator) -> Iterator[np.ndarray]:
    for attempt in range(20 * POINTS):
        point = _random_point(model, rng, 0.4 if attempt % 2 else 1.0)
        if _is_admissible(model, point):
            yield point


def _random_point(model: Model, rng: np.random.Generator, spread: float) -> np.ndarray:
    """Parameters (q,): paths of either sign up to `spread`, variances near 1, and smaller covariances."""
    size, pairs = len(model.entries), (model.kind == COVARIANCE) & ~model.is_variance & model.nonzero
    ends = np.concatenate([model.row[pairs], model.column[pairs]])
    partners = np.bincount(ends, minlength=len(model.nodes)).clip(model.n_groups) / model.n_groups
    limit = np.where(pairs, 0.9 / np.maximum(partners[model.row], partners[model.column]), spread)
    values = rng.uniform(0.3, 1.0, size) * rng.choice([-1, 1], size) * limit
    return np.where(model.is_variance, rng.uniform(0.9, 1.6, size), values)[model.leaders]


def _is_admissible(model: Model, parameters: np.ndarray) -> bool:
    """Whether S is positive definite in each group, but for residuals that are fixed at zero."""
    for residuals in model.matrices(model.values(parameters))[1]:
        used = residuals.any(axis=0)
        if not (np.linalg.eigvalsh(residuals[np.ix_(used, used)]) > 1e-4).all():
            return False
    return True


def _aligned(model: Model, rival: np.ndarray, point: np.ndarray) -> np.ndarray:
    """The rival's entries, with each factor reflected if its effects oppose those at the point."""
    p = len(model.variables)
    agreement = (model.implied(rival).effects * model.implied(point).effects)[:, :p].sum(axis=1)
    signs = np.where(agreement < 0, -1.0, 1.0)
    signs[:, :p] = 1
    return model.rescaled(model.values(rival), signs) + 0.0
