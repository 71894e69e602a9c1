"""Choosing the estimator, the test and the standard errors that suit the data, and refusing others."""

import math
from collections.abc import Sequence
from typing import Literal, get_args

import numpy as np
from scipy.special import ndtri

from simstudy.errors import Problems, option
from simstudy.factor.estimation.algebra import invert
from simstudy.factor.inference.chi_square import small_sample_error
from simstudy.factor.inference.fitted import Fitted, has_normal_theory
from simstudy.factor.inference.influence import standard_rows
from simstudy.moments import Moments

Test = Literal["auto", "scaled", "normal", "small_sample"]
StandardErrors = Literal["auto", "robust", "normal"]
TESTS, STANDARD_ERRORS = get_args(Test), get_args(StandardErrors)

NORMALITY_LEVEL = 0.01  # of each of the two tests in `looks_normal`, over all groups together
# The `small_sample_error` beyond which `small_sample` replaces `normal`.
# A test that is this far off rejects 6% of true models, or for a matrix 9%.
ROWS_ERROR, MATRIX_ERROR = 0.1, 0.3


def default_method(samples: Sequence[Moments]) -> str:
    """DWLS for correlations that were estimated pair by pair, and otherwise ML, as several groups need."""
    return "dwls" if len(samples) == 1 and is_pairwise(samples[0]) else "ml"


def is_pairwise(moments: Moments) -> bool:
    """Whether each correlation was estimated on its own, so that their matrix may be indefinite."""
    return moments.kind in ("latent", "pairwise")


def is_definite(moments: Moments) -> bool:
    return not is_pairwise(moments) or np.linalg.eigvalsh(moments.correlation)[0] > 1e-6


def default_test(fitted: Fitted) -> str:
    """`scaled`, unless a matrix was given or ML's rows look normal: there it would lose power."""
    if not fitted.has_rows:
        return normal_theory_test(fitted, MATRIX_ERROR)
    if fitted.method == "ml" and all_look_normal(fitted):
        return normal_theory_test(fitted, ROWS_ERROR)
    return "scaled"


def normal_theory_test(fitted: Fitted, allowed_error: float) -> str:
    """`normal`, unless N is too small for it."""
    if fitted.estimator != "ml" or fitted.df <= 0:
        return "normal"
    return "small_sample" if small_sample_error(fitted) > allowed_error else "normal"


def default_standard_errors(fitted: Fitted, test: str) -> str:
    """`normal` where normal theory holds and either the test assumes it or complete rows look normal."""
    if not fitted.has_normal_theory:
        return "robust"
    return "normal" if test != "scaled" or (not fitted.is_fiml and all_look_normal(fitted)) else "robust"


def all_look_normal(fitted: Fitted) -> bool:
    level = NORMALITY_LEVEL / len(fitted.groups)
    return fitted.has_normal_theory and all(looks_normal(group.moments, level) for group in fitted.groups)


def looks_normal(moments: Moments, level: float) -> bool:
    """Whether complete rows pass Mardia's (1970) test of kurtosis, and a test of skewness in every column."""
    (n_obs, n), rows = (moments.n_obs, len(moments.names)), standard_rows(moments)
    distances = np.vecdot(rows @ invert(moments.correlation)[0], rows) * (n_obs / (n_obs - 1))
    excess = distances @ distances / n_obs - n * (n + 2) * (n_obs - 1) / (n_obs + 1)
    variance = 8.0 * n * (n + 2) * (n_obs - 3) * (n_obs - n - 1) * (n_obs - n + 1)
    variance /= (n_obs + 1) ** 2 * (n_obs + 3) * (n_obs + 5)
    if abs(excess) >= -ndtri(level / 2) * math.sqrt(max(variance, 0)):
        return False
    skewness = abs(np.vecdot((rows * rows).T, rows.T)).max() / math.sqrt(6 * n_obs)
    return bool(skewness < -ndtri(level / (2 * n)))


def check_options(samples: Sequence[Moments], method: str, test: str, se: str) -> None:
    """Refuse the options that have no meaning for this kind of data. `samples` holds each group's."""
    problems = Problems()
    for moments in samples:
        for name, value, needs_rows in (
            ("method", method, "dwls"),
            ("test", test, "scaled"),
            ("se", se, "robust"),
        ):
            if moments.values is None and value == needs_rows:
                problems.add(f"{option(name, value)} needs the observations, not a matrix")
        if se == "normal" and not has_normal_theory(moments, method):
            problems.add(f"{option('se', se)} does not hold for {method} on {moments.description}")
        if test == "small_sample" and (method != "ml" or moments.kind != "pearson" or not moments.is_simple):
            problems.add(
                f"{option('test', test)} is only for ml on complete, continuous, plainly sampled data"
            )
        if moments.kind == "em" and method != "ml" and not moments.em.exact:
            problems.add(
                f"{method} has no valid test for so many incomplete variables; use {option('method', 'ml')}, "
                f"which is full-information ML, or {option('missing', 'listwise')}"
            )
        if method in ("ml", "gls") and not is_definite(moments):
            problems.add(
                f"the correlations, each estimated on its own, are not positive definite, so {method} "
                f"cannot fit them; use {option('method', 'dwls')}"
            )
    problems.raise_any()
