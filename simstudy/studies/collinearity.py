"""Least squares and its remedies, when the predictors are correlated.

y = x'β + ε, with x normal, of mean 0 and correlation matrix Σ, and ε standard normal. The non-zero
coefficients are equal in size, spread evenly from the first predictor on, and scaled so that β'Σβ = snr.
"""

from collections.abc import Sequence
from functools import cache, lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from simstudy.engine.design.axes import Level, choice, kinds, real, whole
from simstudy.errors import InputError
from simstudy.factor import populations
from simstudy.regression.criteria import CRITERIA
from simstudy.regression.least_squares import critical_t, standard_errors
from simstudy.regression.methods import METHODS, Estimate, Settings, estimate, require_rows
from simstudy.regression.problem import ReducedProblem, Rows
from simstudy.regression.validation import split
from simstudy.studies._own import checked_array
from simstudy.summary.measures import bias, empirical_se, mean, mse, rate

LEVEL = 0.95
MOST_VALUES = 10**8  # in one replicate's predictors
_FACTOR = {
    "k": whole(3, low=1, high=100),
    "loadings": choice(populations.LOADINGS, "simple"),
    "graph": choice(populations.GRAPHS, "empty"),
    "residual_correlation": real(0.25, low=-1, high=1, closed=False),
}

version = 1
axes = {
    "structure": kinds({"equicorrelated": {}, "autoregressive": {}, "factor": _FACTOR}, "equicorrelated"),
    "correlation": real(0.8, low=-1, high=1, closed=False),
    "p": whole(12, low=1, high=2000),
    "sparsity": real(0.5, low=0, high=1),
    "signs": choice(["same", "alternating"], "same"),
    "snr": real(2.0, low=0, high=1e6),
    "N": whole(100, low=4),
}
methods = {
    "method": choice(METHODS, list(METHODS)),
    "criterion": choice(CRITERIA, "aic"),
    "folds": whole(5, low=2, high=1000),
}
measures = [
    mean("prediction_error"),
    mean("coefficient_mse"),
    bias("first", "first_true"),
    empirical_se("first"),
    mse("first", "first_true"),
    mean("relative_mse", nominal=1.0),
    mean("true_selection_rate"),
    mean("false_selection_rate"),
    rate("first_covered", nominal=LEVEL).named("coverage"),
    rate("first_covered", nominal=LEVEL).when(first_selected=True).named("coverage_if_selected"),
    rate("null_covered", nominal=LEVEL).named("null_coverage_if_selected"),
]
columns = {
    **dict.fromkeys(["prediction_error", "coefficient_mse", "first", "first_true", "relative_mse"], float),
    **dict.fromkeys(["true_selection_rate", "false_selection_rate", "tuning"], float),
    **dict.fromkeys(["first_selected", "first_covered", "null_covered"], bool),
}
estimates = ("coefficients", "intercept")
population_axes = ("structure", "correlation", "sparsity", "signs", "snr")


class Truth(NamedTuple):
    """`root` (p, p) is Σ's Cholesky factor, and `first_vif` is (Σ⁻¹)₁₁."""

    root: np.ndarray
    beta: np.ndarray
    first_vif: float


class Sample(NamedTuple):
    """What an added method gets: the predictors (N, p) and the response (N,)."""

    x: np.ndarray
    y: np.ndarray
    n_obs: int


def own_population(cell: Any, *, covariance: Any, coefficients: Any) -> Truth:
    """A user's Σ (p, p) of the predictors, and β (p,)."""
    sigma = checked_array("covariance", covariance, (cell.p, cell.p))
    if not np.allclose(sigma, sigma.T, atol=0) or np.linalg.eigvalsh(sigma)[0] <= 0:
        raise InputError("the covariance must be symmetric and positive definite")
    beta = checked_array("coefficients", coefficients, (cell.p,))
    return Truth(np.linalg.cholesky(sigma), beta, float(np.linalg.inv(sigma)[0, 0]))


def truth(cell: Any) -> Truth:
    """The cell's population, computed once."""
    if own := getattr(cell, "own_population", None):
        return own
    return _truth(cell.structure, cell.correlation, cell.p, cell.sparsity, cell.signs, cell.snr)


@lru_cache(maxsize=8)
def _truth(structure: Level, correlation: float, p: int, sparsity: float, signs: str, snr: float) -> Truth:
    sigma = _correlations(structure, correlation, p)
    if np.linalg.eigvalsh(sigma)[0] < 1e-6:
        raise InputError(f"{p} {structure.label} predictors cannot have correlation={correlation:g}")
    count = max(1, round(p * (1 - sparsity))) if sparsity < 1 else 0
    beta = np.zeros(p)
    if count:
        beta[np.arange(count) * p // count] = (1 if signs == "same" else -1) ** np.arange(count)
        beta *= np.sqrt(snr / (beta @ sigma @ beta))
    return Truth(np.linalg.cholesky(sigma), beta, float(np.linalg.inv(sigma)[0, 0]))


def _correlations(structure: Level, correlation: float, p: int) -> np.ndarray:
    lags = np.abs(np.subtract.outer(np.arange(p), np.arange(p)))
    if structure.kind != "factor":
        return correlation ** (lags if structure.kind == "autoregressive" else np.sign(lags))
    options = {name: structure.options.get(name, axis.default) for name, axis in _FACTOR.items()}
    if correlation < 0 or p < 2:
        raise InputError("factor predictors need p of 2 or more, and a correlation that is not negative")
    loadings = np.sqrt(correlation) * populations.LOADINGS[options["loadings"]](p, options["k"])
    graph = populations.GRAPHS[options["graph"]](p)
    residuals = populations.residual_correlations(graph, options["residual_correlation"])
    return populations.with_unit_variances(loadings, residuals).covariance


def check(cell: Any, arms: Sequence[Any]) -> None:
    """Refuse a cell that is too large, has no valid Σ, or has too few rows for one of the methods."""
    if cell.n_obs * cell.p > MOST_VALUES:
        raise InputError(f"N={cell.n_obs:,} times p={cell.p:,} is above the limit of {MOST_VALUES:,}")
    truth(cell)
    for arm in arms:
        require_rows(arm.method, cell.n_obs, cell.p)
        if arm.method == "forward" and arm.criterion == "cp" and cell.n_obs < cell.p + 2:
            raise InputError(f"criterion=cp needs N of at least {cell.p + 2} when p={cell.p}")


def generate(rng: np.random.Generator, cell: Any) -> tuple[np.ndarray, np.ndarray]:
    """Draw the predictors (N, p) and the response (N,)."""
    root, beta, _ = truth(cell)
    x = rng.standard_normal((cell.n_obs, cell.p)) @ root.T
    return x, x @ beta + rng.standard_normal(cell.n_obs)


def analyse(
    data: tuple[np.ndarray, np.ndarray], cell: Any, arms: Sequence[Any], rng: np.random.Generator
) -> list[dict[str, Any]]:
    """Fit each method. All use the same QR factorisation of the data, and the same folds."""
    rows = Rows(*data)
    problem, order = rows.reduced(), rng.permutation(cell.n_obs)
    folds = cache(partial(split, rows, order))
    found = (
        estimate(problem, arm.method, Settings(criterion=arm.criterion), partial(folds, arm.folds))
        for arm in arms
    )
    return [_results(problem, each, truth(cell)) for each in found]


def sample(data: tuple[np.ndarray, np.ndarray], cell: Any, place: int) -> Sample:
    return Sample(data[0].copy(), data[1].copy(), cell.n_obs)


def score(found: dict[str, Any], data: Any, cell: Any, place: int) -> dict[str, Any]:
    """Judge an added method's `coefficients` (p,), and its `intercept`, which is 0 if left out."""
    intercept = checked_array("intercept", found.pop("intercept", 0), ())
    if "coefficients" not in found:
        return {"first_true": truth(cell).beta[0]}
    slopes = checked_array("coefficients", found.pop("coefficients"), (cell.p,))
    return _errors(intercept, slopes, truth(cell), cell.n_obs)


def _results(problem: ReducedProblem, found: Estimate, true: Truth) -> dict[str, Any]:
    intercept, slopes = problem.in_units(found.scaled)
    return {
        **_errors(intercept, slopes, true, problem.n_obs),
        "tuning": found.tuning and float(found.tuning.chosen),
        **_coverage(problem, found, slopes - true.beta, true.beta != 0),
    }


def _errors(intercept: np.ndarray, slopes: np.ndarray, true: Truth, n_obs: int) -> dict[str, Any]:
    errors, selected, real_effect = slopes - true.beta, slopes != 0, true.beta != 0
    df = n_obs - len(slopes) - 2  # least squares has the variance (Σ⁻¹)ⱼⱼ/df over normal predictors
    return {
        "prediction_error": 1 + intercept**2 + np.sum((errors @ true.root) ** 2),
        "coefficient_mse": errors @ errors / len(slopes),
        "first": slopes[0],
        "first_true": true.beta[0],
        "relative_mse": errors[0] ** 2 * df / true.first_vif if df > 0 else None,
        "true_selection_rate": selected[real_effect].mean() if real_effect.any() else None,
        "false_selection_rate": None if real_effect.all() else selected[~real_effect].mean(),
        "first_selected": selected[0],
    }


def _coverage(
    problem: ReducedProblem, found: Estimate, errors: np.ndarray, real_effect: np.ndarray
) -> dict[str, Any]:
    """Whether the final model's t intervals cover the truth. A predictor that was left out has [0, 0]."""
    if not found.fit:
        return {"first_covered": None, "null_covered": None}
    half = np.zeros(problem.p)
    half[found.fit.kept] = critical_t(found.fit.df, LEVEL) * standard_errors(problem, found.fit)[1]
    covered, null = np.abs(errors) <= half, real_effect.argmin()
    return {
        "first_covered": covered[0],
        "null_covered": covered[null] if half[null] and not real_effect[null] else None,
    }
