"""Least squares on some or all predictors, with the usual tests and intervals."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg.lapack import dtrtri
from scipy.special import fdtrc, stdtr, stdtrit

from simstudy.errors import InputError, option
from simstudy.regression.problem import BLOCK, Problem, triangle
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


def least_squares(problem: Problem, kept: np.ndarray | None = None) -> LeastSquares:
    """Fit linearly independent predictors, by default all of them."""
    kept = np.arange(problem.p) if kept is None else kept
    size = len(kept)
    upper = triangle(np.column_stack([problem.root[:, kept], problem.target]))
    inverse = dtrtri(upper[:size, :size])[0] if size else np.empty((0, 0))
    scaled = np.zeros(problem.p)
    scaled[kept] = inverse @ upper[:size, size]
    rss = problem.n_obs * upper[size, size] ** 2
    return LeastSquares(kept, scaled, inverse, upper[:size, size], float(rss), problem.n_obs - size - 1)


def standard_errors(problem: Problem, fit: LeastSquares) -> tuple[float, np.ndarray]:
    """The classical standard errors s·√diag((X'X)⁻¹) of the intercept, and of the kept slopes (s,)."""
    error = np.sqrt(fit.rss / fit.df / problem.n_obs)
    spread = fit.inverse / problem.scales[fit.kept, None]
    leverage = np.sum((problem.means[fit.kept] @ spread) ** 2)
    return float(error * np.sqrt(1 + leverage)), error * np.linalg.norm(spread, axis=1)


def hc3_covariance(problem: Problem, fit: LeastSquares, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """The covariance (p + 1, p + 1) of the intercept and all slopes, robust to unequal error variances.

    HC3 is (X'X)⁻¹ X' diag(e²/(1 − h)²) X (X'X)⁻¹, with the residuals e and leverages h of the rows of x.
    It is computed for orthonormal columns Q = [1, (x − means)·spread]/√N, and then carried back.
    """
    spread = fit.inverse / problem.scales[:, None]
    middle = np.zeros((problem.p + 1, problem.p + 1))
    for start in range(0, len(y), BLOCK):
        whitened = (x[start : start + BLOCK] - problem.means) @ spread
        residuals = y[start : start + BLOCK] - problem.response_mean - whitened @ fit.rotated
        rows = np.column_stack([np.ones(len(whitened)), whitened])
        leverages = np.einsum("ij,ij->i", rows, rows) / problem.n_obs
        if leverages.max() > 1 - 1e-9:
            raise InputError(
                f"{option('se', 'hc3')} is undefined here: a row has leverage 1, as the only row of a level "
                "does. Merge that level with another, or leave the row out."
            )
        rows *= (residuals / (1 - leverages) / problem.n_obs)[:, None]
        middle += rows.T @ rows
    back = np.block([[1.0, -problem.means @ spread], [np.zeros((problem.p, 1)), spread]])
    return back @ middle @ back.T


def critical_t(df: int, level: float) -> float:
    """The multiple of a standard error that gives a two-sided interval at this level."""
    return float(stdtrit(df, (1 + level) / 2))


def t_tests(estimates: np.ndarray, errors: np.ndarray, df: int, level: float) -> dict[str, np.ndarray]:
    """Two-sided t tests and intervals, by the names of the table's columns."""
    with np.errstate(divide="ignore", invalid="ignore"):
        t = estimates / errors
    half = critical_t(df, level) * errors
    p_value = 2 * stdtr(df, -np.abs(t))
    return {"se": errors, "t": t, "p_value": p_value, "lower": estimates - half, "upper": estimates + half}


def f_test(problem: Problem, fit: LeastSquares, robust: np.ndarray | None) -> dict[str, float]:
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
    return {"f_statistic": wald / size, "f_p_value": float(fdtrc(size, fit.df, wald / size))}
