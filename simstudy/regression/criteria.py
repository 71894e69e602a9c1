"""Measures of fit from the residual sum of squares and the number q of coefficients, with the intercept."""

import math
from collections.abc import Callable

from simstudy.errors import InputError, option
from simstudy.regression.problem import PERFECT, Problem

Criterion = Callable[[Problem, float, int], float]


def log_likelihood(problem: Problem, rss: float) -> float:
    variance = _floored(problem, rss) / problem.n_obs
    return -problem.n_obs / 2 * (math.log(2 * math.pi * variance) + 1)


def aic(problem: Problem, rss: float, q: int) -> float:
    """−2ℓ + 2(q + 1): the error variance counts as a parameter, as in R's AIC()."""
    return -2 * log_likelihood(problem, rss) + 2 * (q + 1)


def bic(problem: Problem, rss: float, q: int) -> float:
    return -2 * log_likelihood(problem, rss) + math.log(problem.n_obs) * (q + 1)


def mallows_cp(problem: Problem, rss: float, q: int) -> float:
    """RSS/s² − N + 2q, where s² is the residual variance with all the predictors."""
    if problem.saturated:
        raise InputError(
            "Mallows' Cp needs the residual variance with all predictors, and so more rows than "
            f"coefficients; choose another {option('criterion')}"
        )
    full_rss, df = problem.full_fit
    return _floored(problem, rss) / (_floored(problem, full_rss) / df) - problem.n_obs + 2 * q


def adjusted_r_squared(problem: Problem, rss: float, q: int) -> float:
    return 1 - rss / (problem.n_obs - q) / (problem.tss / (problem.n_obs - 1))


def _floored(problem: Problem, rss: float) -> float:
    """The RSS, but no less than rounding error, so that perfect fits differ only in their size."""
    return max(rss, PERFECT * problem.tss)


CRITERIA: dict[str, Criterion] = {"aic": aic, "bic": bic, "cp": mallows_cp, "adjusted_r2": adjusted_r_squared}


def improves(criterion: str, new: float, old: float) -> bool:
    """Whether the criterion's `new` value is better than its `old` one."""
    return new > old if criterion == "adjusted_r2" else new < old
