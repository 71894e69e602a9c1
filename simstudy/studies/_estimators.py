"""The recovery study's estimators. Each turns one sample into a `Row`, without the results that it lacks."""

import math
from typing import Any

import numpy as np
from scipy.special import chdtrc

from simstudy.errors import InputError
from simstudy.factor.components import principal_axes
from simstudy.factor.estimation.exploratory import at_bound, edge_array
from simstudy.factor.estimation.profile import BOUND
from simstudy.factor.estimation.solution import ConfirmatorySolution, Solution, Specification, solve
from simstudy.factor.inference.assessment import Assessment
from simstudy.factor.inference.chi_square import of_discrepancy, statistic
from simstudy.factor.inference.choices import default_method, default_test
from simstudy.factor.inference.second_look import second_look
from simstudy.factor.inference.standard_errors import standard_errors
from simstudy.moments import Moments
from simstudy.sem.confirmatory import Confirmatory, factor_matrices
from simstudy.sem.estimation import is_plain, minima, task_of, with_bounds
from simstudy.sem.standardised import standardised

Row = dict[str, Any]
NEARLY_SINGULAR = 1e6  # the variance of a standardised estimate from one observation


def usable(moments: Moments) -> Moments | None:
    """None for a sample that `fit factor` would refuse, such as one with a constant column."""
    try:
        moments.require_usable()
    except InputError:
        return None
    return moments


def exploratory(moments: Moments, specification: Specification, first: np.ndarray | None) -> Row:
    """DWLS has the scaled test, and the others the normal one. With gaps, only ML and DWLS have a test."""
    solution = solve(moments, specification, first)
    test = Assessment(fitted=solution) if solution.method == "dwls" else statistic(solution, "normal")
    return _fitted(solution, test.p_value)


def _fitted(solution: Solution, p_value: float) -> Row:
    found = solution.estimate
    row: Row = {"nonconvergence": not found.converged}
    if not math.isnan(p_value):
        row["p_value"] = p_value
    if solution.freedom.determined:
        row |= {"loadings": found.loadings, "theta": found.theta, "heywood": at_bound(found.theta).any()}
    return row


def confirmatory(moments: Moments, model: Confirmatory, truth: np.ndarray) -> Row:
    """The fit of `fit factor --model`, with each factor signed like the true one.

    Rows are drawn only where the population is not normal, so they always have the scaled test.
    """
    method, edges = default_method([moments]), edge_array(model.edges)
    solution = solve(moments, Specification(model.k, method, edges, model.model))
    fit = Assessment(fitted=solution, asked_test="scaled" if solution.has_rows else "auto")
    found = solution.estimate
    row = _fitted(
        solution, second_look(solution, fit.statistic).p_value if solution.has_rows else fit.p_value
    )
    if "loadings" in row:
        errors = standard_errors(fit, "none", 0, found.loadings).loadings
        row |= _by_loading(model, found.loadings, found.phi, solution.scale, errors, truth)
    return row


def _by_loading(
    model: Confirmatory,
    loadings: np.ndarray,
    phi: np.ndarray,
    scale: np.ndarray,
    errors: np.ndarray,
    truth: np.ndarray,
) -> Row:
    """A confirmatory fit's own results, for one sample or with a leading axis for several."""
    signs = np.copysign(1.0, (loadings * truth).sum(axis=-2, keepdims=True))
    values, vectors = np.linalg.eigh(phi)
    return {
        "loading": (loadings * signs / scale[..., None])[..., model.pattern],
        "loading_se": errors[..., model.pattern],
        "loadings": loadings @ vectors * np.sqrt(values.clip(0))[..., None, :],  # on uncorrelated factors
    }


def plain_confirmatory(
    covariances: np.ndarray, population: ConfirmatorySolution, model: Confirmatory, truth: np.ndarray
) -> list[Row | None]:
    """`confirmatory` for many matrices at once, starting from its fit to the `population` at the same N.

    A sample gets None if its minimum is not plain, and so needs the search over starts.
    """
    general, (r, n, _) = model.model, covariances.shape
    if not population.freedom.determined or population.df <= 0:
        return [None] * r
    deviations = np.sqrt(covariances.diagonal(0, 1, 2))[..., None]
    matrices = np.ascontiguousarray(covariances / deviations / deviations.mT)[:, None]
    task = with_bounds(task_of(general), general, np.full((1, n), BOUND))
    starts = np.tile(population.parameters, (r, 1))
    found = minima(task, matrices, np.zeros((r, 1, n)), starts, compiled=True, with_information=True)
    plain = is_plain(general, task, found, matrices)
    plain &= found.inverse_information.diagonal(0, 1, 2).max(axis=1) < NEARLY_SINGULAR
    parameters, fitted, inverses = (
        each[plain] for each in (found.parameters, found.fitted[:, 0], found.inverse_information)
    )
    loadings, phi, theta = factor_matrices(general, general.values(parameters))
    slopes = standardised(general, parameters)[1]
    errors = factor_matrices(general, np.sqrt(np.vecdot(slopes @ inverses, slopes) / population.divisor))[0]
    results = _by_loading(model, loadings, phi, np.sqrt(fitted.diagonal(0, 1, 2)), errors, truth)
    chi_square = of_discrepancy(population, default_test(population), found.discrepancy[plain].clip(0))[0]
    results |= {"theta": theta, "p_value": chdtrc(population.df, chi_square)}
    rows: list[Row | None] = [None] * r
    for at, place in enumerate(np.flatnonzero(plain)):
        row = {name: values[at] for name, values in results.items()}
        rows[place] = row | {"nonconvergence": False, "heywood": at_bound(theta[at]).any()}
    return rows


def components(correlation: np.ndarray, k: int) -> Row:
    """The leading components, read as factors."""
    values, vectors = principal_axes(correlation)
    loadings = vectors[:, :k] * np.sqrt(values[:k])
    return {"loadings": loadings, "theta": np.diag(1 - (loadings**2).sum(axis=1))}
