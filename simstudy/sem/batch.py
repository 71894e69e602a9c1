"""Fitting one model by ML to many samples at once, with the test, errors and indices of normal theory."""

import math
from itertools import islice
from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc

from simstudy.factor.inference import indices
from simstudy.sem.estimation import augmented, is_improper, minima, task_of
from simstudy.sem.model import Model
from simstudy.sem.newton import Minima
from simstudy.sem.scales import reflected
from simstudy.sem.starts import starting_values

RETRIES = 5  # further starts, for a sample in which the first finds no minimum


class Fits(NamedTuple):
    """The results for r samples. Only `converged` has a meaning where it is false.

    Attributes:
        estimates, errors: (r, free entries + definitions), in the order of `reported_names`.
        statistics: `chi_square`, `p_value` and the indices of fit, each (r,).
    """

    estimates: np.ndarray
    errors: np.ndarray
    converged: np.ndarray
    improper: np.ndarray
    statistics: dict[str, np.ndarray]


def reported_names(model: Model) -> list[str]:
    return [*np.array(model.names)[model.free].tolist(), *model.defined]


def reported(model: Model, parameters: np.ndarray, covariance: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The free entries and `:=` values at θ (r, q), and their errors from θ's covariance (r, q, q)."""
    values, weights = model.values(parameters), model.weights[model.free]
    variances = covariance.diagonal(0, 1, 2) @ (weights**2).T
    if (mixed := np.count_nonzero(weights, axis=1) > 1).any():
        variances[:, mixed] = np.vecdot(weights[mixed] @ covariance, weights[mixed])
    defined, slopes = model.definitions(values)
    slopes = slopes @ model.weights
    variances = np.hstack([variances, np.vecdot(slopes @ covariance, slopes)])
    return np.hstack([values[:, model.free], defined]), np.sqrt(abs(variances))


def fit_each(model: Model, covariances: np.ndarray, means: np.ndarray, n_obs: int, truth: np.ndarray) -> Fits:
    """Fit covariances (r, G, p, p), with the divisor N, and means (r, G, p), of `n_obs` rows in each group.

    Each fit starts at the parameters `truth` (q,), and its factors keep their directions there.
    """
    total, (matrices, centres) = n_obs * model.n_groups, augmented(model, covariances, means)
    task = task_of(model)._replace(tolerance=min(1e-9, 1e-6 / total))  # a thousandth of a standard error
    starts = np.tile(truth, (len(matrices), 1))
    found = minima(task, matrices, centres, starts, compiled=True, with_information=True)
    for r in np.flatnonzero(~found.converged):
        for start in islice(starting_values(model, covariances[r], means[r], 0), RETRIES):
            again = minima(
                task, matrices[r, None], centres[r, None], start[None], compiled=True, with_information=True
            )
            if again.converged[0]:
                for every, one in zip(found, again, strict=True):
                    every[r] = one[0]
                break
    converged = found.converged
    parameters = np.where(converged[:, None], found.parameters, truth)
    covariance, turned = found.inverse_information, reflected(model, parameters, truth)
    for r in np.flatnonzero((turned != parameters).any(axis=1)):
        signs = np.where(turned[r] * parameters[r] < 0, -1.0, 1.0)
        covariance[r] *= np.outer(signs, signs)
    with np.errstate(all="ignore"):
        estimates, errors = reported(model, turned, covariance)
        statistics = _statistics(model, covariances, found, total)
    return Fits(estimates, errors / math.sqrt(total), converged, is_improper(model, turned), statistics)


def _statistics(model: Model, covariances: np.ndarray, found: Minima, total: int) -> dict[str, np.ndarray]:
    (r, groups, p, _), df, covariates = covariances.shape, model.df, np.array(model.covariates, int)
    chi_square = total * np.maximum(found.discrepancy, 0)
    deviations = np.sqrt(covariances.diagonal(0, 2, 3))
    products = deviations[..., None] * deviations[..., None, :]
    correlations = covariances / products
    among_covariates = np.linalg.slogdet(correlations[..., covariates[:, None], covariates])[1]
    baseline = total * (among_covariates - np.linalg.slogdet(correlations)[1]).mean(axis=1)
    baseline_df = groups * (math.comb(p, 2) - math.comb(len(covariates), 2))

    fitted = found.fitted
    residuals, of_means = correlations - fitted[..., :p, :p] / products, np.zeros((r, groups, p))
    if model.has_means:
        of_means = fitted[..., p, :p] / deviations
        residuals += of_means[..., None] * of_means[..., None, :]
    flat, diagonal = residuals.reshape(r, groups, -1), residuals.diagonal(0, 2, 3)
    squares = (np.vecdot(flat, flat) + np.vecdot(diagonal, diagonal)) / 2 + np.vecdot(of_means, of_means)
    return {
        "chi_square": chi_square,
        "p_value": chdtrc(df, chi_square) if df > 0 else np.full(r, np.nan),
        "rmsea": indices.rmsea(chi_square - df, df, total / groups),
        "cfi": indices.cfi(chi_square - df, baseline - baseline_df),
        "tli": indices.tli(chi_square - df, df, baseline - baseline_df, baseline_df),
        "srmr": np.sqrt(squares / (math.comb(p + 1, 2) + p * model.has_means)).mean(axis=1),
    }
