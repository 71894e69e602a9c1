"""The completely standardised solution, lavaan's `std.all`, and its derivatives for the delta method."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from simstudy.sem.model import COVARIANCE, MEAN, PATH, Model


def standardised(model: Model, parameters: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The entries (..., e) for nodes of variance 1, and their derivatives (..., e, q) by θ (..., q).

    A covariance of two residuals becomes their correlation. An entry that would need the root of a negative
    variance is NaN.
    """
    values, (effects, covariance, _) = model.values(parameters), model.implied(parameters)
    plan, m, leading = _plan(model), len(model.nodes), parameters.shape[:-1]
    variances = np.zeros((*leading, model.n_groups * 2 * m))
    slopes = np.zeros((*variances.shape, model.n_parameters))
    for g, (left, right, weights) in enumerate(plan.terms):
        nodes = slice(2 * m * g, 2 * m * g + m)
        frame = np.concatenate([effects[..., g, :, :], covariance[..., g, :, :]], axis=-1)
        variances[..., nodes] = covariance[..., g, :, :].diagonal(0, -2, -1)
        slopes[..., nodes, :] = (frame[..., left] * frame[..., right]) @ weights
    variances[..., plan.residuals] = values[..., model.is_variance]
    slopes[..., plan.residuals, :] = model.weights[model.is_variance]

    with np.errstate(all="ignore"):
        first, second = variances[..., plan.first], variances[..., plan.second]
        scale = np.where(model.is_variance, 1 / first, first**-0.5 * second**plan.power)
        relative = slopes / variances[..., None]
        stretch = plan.power[:, None] * relative[..., plan.second, :] - relative[..., plan.first, :] / 2
        jacobian = scale[..., None] * (model.weights + values[..., None] * stretch)
        found = np.where(model.nonzero, values * scale, 0.0)
    # Where an entry is constant, as the variance of an exogenous node is, only rounding is left.
    jacobian[~model.nonzero | ((abs(found - 1) < 1e-12) & (model.is_variance | ~model.free))] = 0.0
    unknown = ~np.isfinite(found)
    found[unknown] = jacobian[unknown] = np.nan
    return found, jacobian


class _Plan(NamedTuple):
    """Where `standardised` finds its numbers. Each group has m variances of nodes, and then m of residuals.

    Attributes:
        terms: For each group, the columns of [B, C] whose product is an entry's effect on the nodes'
            variances, and the weights that sum those by parameter.
        residuals: The place of each entry that is a variance.
        first, second: The places of the two variances that standardise each entry.
        power: The power of the second. That of the first is −½.
    """

    terms: list[tuple[np.ndarray, np.ndarray, np.ndarray]]
    residuals: np.ndarray
    first: np.ndarray
    second: np.ndarray
    power: np.ndarray


@lru_cache(maxsize=8)
def _plan(model: Model) -> _Plan:
    kind, m, terms = model.kind, len(model.nodes), []
    right, doubled = model.column + m * (kind == PATH), np.where(model.is_variance, 1, 2)
    for g in range(model.n_groups):
        own = (model.group == g) & (kind != MEAN) & model.free
        terms.append((model.row[own], right[own], doubled[own, None] * model.weights[own]))
    of_group = 2 * m * model.group
    start = of_group + m * ((kind == COVARIANCE) & ~model.is_variance)
    residuals = (of_group + m + model.row)[model.is_variance]
    return _Plan(terms, residuals, start + model.row, start + model.column, np.choose(kind, [0.5, -0.5, 0.0]))
