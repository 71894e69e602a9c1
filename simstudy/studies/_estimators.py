"""The recovery study's estimators. Each turns one sample into a `Row`, without the results that it lacks."""

import math
from typing import Any

import numpy as np

from simstudy.data import require_independent
from simstudy.errors import InputError
from simstudy.factor.components import principal_axes
from simstudy.factor.estimation.exploratory import at_bound, edge_array
from simstudy.factor.estimation.solution import Solution, Specification, solve
from simstudy.factor.inference.assessment import Assessment
from simstudy.factor.inference.chi_square import statistic
from simstudy.factor.inference.choices import default_method, is_pairwise
from simstudy.factor.inference.standard_errors import standard_errors
from simstudy.moments import Moments
from simstudy.sem.confirmatory import Confirmatory

Row = dict[str, Any]


def usable(moments: Moments) -> Moments | None:
    """None for a sample that `fit factor` would refuse, such as one with a constant column."""
    try:
        moments.require_answers()
        covariance = moments.covariance
        if not is_pairwise(moments):
            require_independent(covariance, moments.names)
    except InputError:
        return None
    return moments


def exploratory(moments: Moments, specification: Specification, first: np.ndarray | None) -> Row:
    """DWLS has the scaled test, and the others the normal one. With gaps, only ML and DWLS have a test."""
    solution = solve(moments, specification, first)
    return _fitted(solution, statistic(solution, "scaled" if solution.method == "dwls" else "normal").p_value)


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
    row, found = _fitted(solution, fit.p_value), solution.estimate
    if "loadings" in row:
        signs, pattern = np.copysign(1.0, (found.loadings * truth).sum(axis=0)), model.pattern
        row["loading"] = (found.loadings * signs / solution.scale[:, None])[pattern]
        row["loading_se"] = standard_errors(fit, "none", 0, found.loadings).loadings[pattern]
        values, vectors = np.linalg.eigh(found.phi)
        row["loadings"] = found.loadings @ vectors * np.sqrt(values.clip(0))  # on uncorrelated factors
    return row


def components(correlation: np.ndarray, k: int) -> Row:
    """The leading components, read as factors."""
    values, vectors = principal_axes(correlation)
    loadings = vectors[:, :k] * np.sqrt(values[:k])
    return {"loadings": loadings, "theta": np.diag(1 - (loadings**2).sum(axis=1))}
