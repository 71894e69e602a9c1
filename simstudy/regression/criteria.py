"""Measures of fit, from the residual sum of squares and the number of slopes.

Below, q counts the slopes and any intercept.
"""

import math
from collections.abc import Callable

from simstudy.errors import InputError, option
from simstudy.regression.problem import PERFECT, ReducedProblem

Criterion = Callable[[ReducedProblem, float, int], float]


def log_likelihood(problem: ReducedProblem, rss: float) -> float:
    variance = _floored(problem, rss) / problem.n_obs
    return -problem.n_obs / 2 * (math.log(2 * math.pi * variance) + 1)


def aic(problem: ReducedProblem, rss: float, slopes: int) -> float:
    """Akaike's (1974) −2ℓ + 2(q + 1). The error variance counts as a parameter, as in R's AIC()."""
    return -2 * log_likelihood(problem, rss) + 2 * (slopes + problem.intercept + 1)


def bic(problem: ReducedProblem, rss: float, slopes: int) -> float:
    """Schwarz's (1978) −2ℓ + (q + 1) ln N."""
    return -2 * log_likelihood(problem, rss) + math.log(problem.n_obs) * (slopes + problem.intercept + 1)


def mallows_cp(problem: ReducedProblem, rss: float, slopes: int) -> float:
    """Mallows' (1973) RSS/s² − N + 2q, where s² is the residual variance with all the predictors."""
    if problem.saturated:
        raise InputError(
            "Mallows' Cp needs the residual variance with all predictors, and so more rows than "
            f"coefficients; choose another {option('criterion')}"
        )
    full_rss, df = problem.full_fit
    return (
        _floored(problem, rss) / (_floored(problem, full_rss) / df)
        - problem.n_obs
        + 2 * (slopes + problem.intercept)
    )


def adjusted_r_squared(problem: ReducedProblem, rss: float, slopes: int) -> float:
    return 1 - rss / problem.residual_df(slopes) / (problem.tss / problem.residual_df(0))


def _floored(problem: ReducedProblem, rss: float) -> float:
    """The RSS, but no less than rounding error, so that perfect fits differ only in their size."""
    return max(rss, PERFECT * problem.tss)


CRITERIA: dict[str, Criterion] = {"aic": aic, "bic": bic, "cp": mallows_cp, "adjusted_r2": adjusted_r_squared}


def improves(criterion: str, new: float, old: float) -> bool:
    """Whether the criterion's `new` value is better than its `old` one."""
    return new > old if criterion == "adjusted_r2" else new < old
