"""The completely standardised solution, lavaan's `std.all`, and its derivatives for the delta method."""

import numpy as np

from simstudy.sem.model import COVARIANCE, MEAN, PATH, Model


def standardised(model: Model, parameters: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The entries (e,) for nodes of variance 1, and their derivatives (e, q) by the parameters.

    A covariance of two residuals becomes their correlation. An entry that would need the root of a negative
    variance is NaN.
    """
    values, (effects, covariance, _) = model.values(parameters), model.implied(parameters)
    kind, group, row, column, m = model.kind, model.group, model.row, model.column, len(model.nodes)
    # Rows 0 to m − 1 of a group are the nodes' variances, and the next m those of their residuals.
    variances = np.zeros((model.n_groups, 2 * m))
    slopes = np.zeros((model.n_groups, 2 * m, model.n_parameters))
    variances[:, :m] = covariance.diagonal(0, 1, 2)
    for g in range(model.n_groups):
        own = (group == g) & (kind != MEAN) & model.free
        other = np.where(kind[own] == PATH, covariance[g][:, column[own]], effects[g][:, column[own]])
        halved = np.where(model.is_variance[own], 1, 2)
        slopes[g, :m] = (effects[g][:, row[own]] * other * halved) @ model.weights[own]
    diagonal = model.is_variance
    variances[group[diagonal], m + row[diagonal]] = values[diagonal]
    slopes[group[diagonal], m + row[diagonal]] = model.weights[diagonal]

    shift = m * ((kind == COVARIANCE) & ~diagonal)
    first, second = (group, row + shift), (group, column + shift)
    power = np.choose(kind, [0.5, -0.5, 0.0])  # of the column's variance. That of the row's is −½
    with np.errstate(all="ignore"):
        scale = np.where(
            diagonal, 1 / variances[first], variances[first] ** -0.5 * variances[second] ** power
        )
        relative = slopes / variances[..., None]
        stretch = power[:, None] * relative[second] - relative[first] / 2
        jacobian = scale[:, None] * (model.weights + values[:, None] * stretch)
        found = values * scale
    found[~model.nonzero], jacobian[~model.nonzero] = 0.0, 0.0
    known = np.isfinite(found)
    # Where an entry is constant, as the variance of an exogenous node is, only rounding is left.
    constant = np.isclose(found, 1, 0, 1e-12) & (diagonal | ~model.free)
    jacobian[constant] = 0.0
    return np.where(known, found, np.nan), np.where(known[:, None], jacobian, np.nan)
