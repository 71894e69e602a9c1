"""The labelled tables of a result, from a method's arrays."""

import numpy as np
import pandas as pd

from simstudy.regression import criteria
from simstudy.regression.least_squares import LeastSquares, f_test, least_squares, standard_errors, t_tests
from simstudy.regression.methods import Estimate, Tuning
from simstudy.regression.problem import ReducedProblem
from simstudy.regression.sandwich import Errors
from simstudy.regression.selection import Step

Names = tuple[str, ...]
INTERCEPT = "(intercept)"


def coefficients(
    problem: ReducedProblem, found: Estimate, names: Names, inference: Errors | None, level: float
) -> pd.DataFrame:
    """The table of coefficients, with tests and intervals if `inference` is given."""
    estimates = np.append(*problem.in_units(found.scaled))
    columns = {"estimate": estimates, "standardised": np.append(np.nan, _standardised(problem, found.scaled))}
    if found.fit:
        columns["vif"] = np.full(problem.p + 1, np.nan)
        columns["vif"][found.fit.kept + 1] = found.fit.vif
    if inference and found.fit:
        if inference.covariance is None:
            errors = np.append(*standard_errors(problem, found.fit))
        else:
            errors = np.sqrt(np.diag(inference.covariance))
        if inference.own_df is not None:
            columns["df"] = inference.own_df
        columns |= t_tests(estimates, errors, columns.get("df", inference.df), level)
    table = pd.DataFrame(columns, pd.Index([INTERCEPT, *names], name="term"))
    return table if problem.intercept else table.iloc[1:]


def statistics(problem: ReducedProblem, found: Estimate, inference: Errors | None) -> dict[str, float]:
    """The measures of fit, with the F test if `inference` is given and has the degrees of freedom for it."""
    fit = found.fit
    rss = fit.rss if fit else problem.rss(found.scaled)
    values = {"rss": rss, "r_squared": 1 - rss / problem.tss}
    if not fit:
        return values
    measures = [criteria.adjusted_r_squared, criteria.aic, criteria.bic]
    if not problem.saturated:
        measures.append(criteria.mallows_cp)
    values |= {measure.__name__: measure(problem, rss, len(fit.kept)) for measure in measures}
    values |= {"log_likelihood": criteria.log_likelihood(problem, rss), "residual_se": (rss / fit.df) ** 0.5}
    values["df_residual"] = inference.df if inference else fit.df
    if inference and _tests_all_slopes(inference, fit):
        if inference.own_df is not None:
            values["df_residual"] = float(1 / np.mean(1 / inference.own_df[1:]))
        values |= f_test(problem, fit, inference.covariance, values["df_residual"])
    return values


def _tests_all_slopes(errors: Errors, fit: LeastSquares) -> bool:
    """Whether an F test is possible. It needs more clusters than slopes, and an error for each slope."""
    has_errors = errors.covariance is None or np.isfinite(errors.covariance[1:, 1:]).all()
    return bool(has_errors) and (errors.df == fit.df or errors.df >= len(fit.kept))


def steps(found: Estimate, terms: Names, deciding: str) -> pd.DataFrame:
    """A row for each step of selection. `terms` (p,) names the predictor that each column belongs to."""
    rows = [(action, terms[columns[0]] if columns else None, value) for action, columns, value in found.steps]
    return pd.DataFrame(rows, columns=["action", "variable", deciding])


def tuning_path(problem: ReducedProblem, tuning: Tuning, names: Names, setting: str) -> pd.DataFrame:
    """The standardised coefficients at each penalty or number of components."""
    return pd.DataFrame(_standardised(problem, tuning.path), pd.Index(tuning.grid, name=setting), names)


def validation(tuning: Tuning, setting: str) -> pd.DataFrame | None:
    """The cross-validated error at each penalty or number of components, if it was computed."""
    if tuning.error is None:
        return None
    return pd.DataFrame({"mse": tuning.error, "se": tuning.se}, pd.Index(tuning.grid, name=setting))


def step_path(problem: ReducedProblem, fit: LeastSquares, taken: list[Step], names: Names) -> pd.DataFrame:
    """Least squares on each model that selection passed through.

    The models are nested, so with the predictors in order of entry, one factorisation serves them all.
    """
    added = [step.columns for step in taken if step.action == "add"]
    dropped = [step.columns for step in taken if step.action == "drop" and np.isfinite(step.value)]
    entering = added or [tuple(fit.kept), *dropped[::-1]]
    order = np.array([column for term in entering for column in term], int)
    nested = least_squares(problem, order)
    path = np.zeros((len(order) + 1, problem.p))
    path[1:, order] = np.cumsum(nested.inverse * nested.rotated, axis=1).T
    sizes = np.cumsum([len(term) for term in entering])
    path = path[[0, *sizes] if added else sizes[::-1]]
    return pd.DataFrame(_standardised(problem, path), pd.RangeIndex(len(path), name="step"), names)


def _standardised(problem: ReducedProblem, scaled: np.ndarray) -> np.ndarray:
    """b·sd(x)/sd(y)."""
    return scaled / np.linalg.norm(problem.target)
