"""Least squares on some or all predictors, with the usual tests and intervals."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg.lapack import dtrtri
from scipy.special import fdtrc, stdtr, stdtrit

from simstudy.regression.problem import ReducedProblem, triangle
from simstudy.scaling import standardised


@dataclass(frozen=True)
class LeastSquares:
    """A fit on the predictors `kept` (s,), with `scaled` (p,) zero elsewhere.

    `inverse` (s, s) is R⁻¹ of the kept columns, so inverse·inverse' inverts their correlation matrix, and
    `rotated` (s,) is Q'target.
    """

    kept: np.ndarray
    scaled: np.ndarray
    inverse: np.ndarray
    rotated: np.ndarray
    rss: float
    df: int

    @property
    def vif(self) -> np.ndarray:
        return np.sum(self.inverse**2, axis=1)


def least_squares(problem: ReducedProblem, kept: np.ndarray | None = None) -> LeastSquares:
    """Fit linearly independent predictors, by default all of them."""
    kept = np.arange(problem.p) if kept is None else kept
    size = len(kept)
    upper = triangle(np.column_stack([problem.root[:, kept], problem.target]))
    inverse = dtrtri(upper[:size, :size])[0] if size else np.empty((0, 0))
    scaled = np.zeros(problem.p)
    scaled[kept] = inverse @ upper[:size, size]
    rss = problem.n_obs * upper[size, size] ** 2
    return LeastSquares(kept, scaled, inverse, upper[:size, size], float(rss), problem.residual_df(size))


def standard_errors(problem: ReducedProblem, fit: LeastSquares) -> tuple[float, np.ndarray]:
    """The classical standard errors s·√diag((X'X)⁻¹) of the intercept, and of the kept slopes (s,)."""
    error = np.sqrt(fit.rss / fit.df / problem.n_obs)
    spread = fit.inverse / problem.scales[fit.kept, None]
    leverage = np.sum((problem.means[fit.kept] @ spread) ** 2)
    return float(error * np.sqrt(problem.intercept + leverage)), error * np.linalg.norm(spread, axis=1)


def critical_t(df: int | np.ndarray, level: float) -> np.ndarray:
    """The multiple of a standard error that gives a two-sided interval at this level."""
    return stdtrit(df, (1 + level) / 2)


def t_tests(
    estimates: np.ndarray, errors: np.ndarray, df: int | np.ndarray, level: float
) -> dict[str, np.ndarray]:
    """Two-sided t tests and intervals, by the names of the table's columns."""
    with np.errstate(divide="ignore", invalid="ignore"):
        t = estimates / errors
    half = critical_t(df, level) * errors
    p_value = 2 * stdtr(df, -np.abs(t))
    return {"se": errors, "t": t, "p_value": p_value, "lower": estimates - half, "upper": estimates + half}


def f_test(
    problem: ReducedProblem, fit: LeastSquares, robust: np.ndarray | None, df: float
) -> dict[str, float]:
    """The test that every slope is zero: Wald's, if a `robust` covariance (p + 1, p + 1) is given."""
    size = len(fit.kept)
    if not fit.rss:
        wald = np.inf
    elif robust is None:
        wald = problem.n_obs * float(fit.rotated @ fit.rotated) / (fit.rss / fit.df)
    else:
        correlation, errors = standardised(robust[1:, 1:])
        t = problem.in_units(fit.scaled)[1] / errors
        wald = float(t @ np.linalg.pinv(correlation, hermitian=True) @ t)
    return {"f_statistic": wald / size, "f_p_value": float(fdtrc(size, df, wald / size))}
