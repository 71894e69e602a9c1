"""The χ² test of fit, with and without the assumption of normality.

The `normal` test refers the method's statistic T to χ². The `scaled` test first gives T the mean and the
variance of χ² (Asparouhov and Muthén's scaling and shift), with t₁ and t₂ from `influence.py`:

    χ² = df + √(df / t₂) (T − t₁)

The `small_sample` test does the same for the likelihood ratio of normal data, with `_normal_moments`.
"""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from scipy.special import chdtrc, digamma, zeta

from simstudy.data.names import default_names
from simstudy.factor.estimation.algebra import invert
from simstudy.factor.estimation.exploratory import edge_array
from simstudy.factor.estimation.solution import Solution, Specification, default_method, solve
from simstudy.factor.inference.freedom import MAX_PARAMETERS, counted_df, freedom, parameter_count
from simstudy.factor.inference.influence import influence, matrix_weights
from simstudy.moments import Moments
from simstudy.sem.syntax import Model

if TYPE_CHECKING:
    import networkx as nx

TESTS = ("scaled", "normal", "small_sample")
BARTLETT_ERROR = 0.3  # in standard deviations of χ². A test that is this far off rejects 9% of true models
QUICK_WORK = 5e10  # the floating-point operations that `goodness_of_fit` may spend on Newton steps
QUICK_STEPS = 8, 600  # but no fewer steps than this, and no more
QUICK_ENTRIES = 2000  # the most variables and edges that it takes on


@dataclass(frozen=True)
class FitTest:
    """The χ² test of a factor model against any covariance matrix.

    `method` is the estimator (`fiml` for ML on incomplete rows), and `test` is one of `TESTS`.
    """

    chi_square: float
    df: int
    p_value: float
    rmsea: float
    converged: bool
    method: str = "ml"
    test: str = "normal"

    @property
    def description(self) -> str:
        """How the test was made, as a phrase."""
        if self.test == "scaled":
            return f"by {self.method}, scaled to hold without normality"
        if self.test == "small_sample":
            return f"by {self.method}, assuming normality, and scaled for the small sample"
        valid = self.df <= 0 or not math.isnan(self.p_value)
        return f"by {self.method}, " + ("assuming normality" if valid else "unadjusted, so with no p-value")


@dataclass(frozen=True)
class Statistic:
    """A test's χ², with what the fit indices need.

    Attributes:
        mean: The expected value of the likelihood ratio statistic of a true model, over df.
        unit: The noncentrality of that statistic for each unit of `chi_square` − df.
    """

    chi_square: float
    p_value: float
    mean: float = 1.0
    unit: float = 1.0


def goodness_of_fit(
    moments: Moments, k: int, graph: "nx.Graph | None" = None, model: Model | None = None
) -> FitTest | None:
    """The default test of `fit` for k factors and a residual graph, or for a confirmatory model.

    None if no degrees of freedom are left, or if Θ has more than `QUICK_ENTRIES` free entries.
    The work is limited, so a very large model may come back not converged, with χ² too high.
    """
    n, method = len(moments.names), default_method(moments)
    edges = edge_array(model.edges if model else graph)
    count = parameter_count(n, k, len(edges), model)
    direct = bool(model) or method == "dwls"
    if n + len(edges) > QUICK_ENTRIES or (direct and count > MAX_PARAMETERS) or (k >= n and not model):
        return None
    if not model and counted_df(n, k, len(edges)) <= 0:
        generic = np.random.default_rng(0).standard_normal((n, k))
        if freedom(generic, edges).df <= 0:
            return None
    work = (30 + k) * n**3 + (n + len(edges)) ** 3 / 3 + 200 * (k + 1) * len(edges) ** 2
    steps = int(np.clip(QUICK_WORK / work, *QUICK_STEPS))
    solution = solve(moments, Specification(k, method, edges, model, steps=steps, compiled=False))
    if solution.freedom.df <= 0:
        return None
    test = default_test(solution)
    return summarised(solution, test, statistic(solution, test))


def fit_test(covariance: np.ndarray, n_obs: int, k: int, graph: "nx.Graph | None" = None) -> FitTest | None:
    """`goodness_of_fit` for a matrix: the likelihood ratio test, corrected for the size of the sample.

    >>> fit_test(np.full((4, 4), 0.5) + np.eye(4) / 2, 100, 1).df
    2
    """
    n = len(covariance)
    moments = Moments(tuple(default_names(n)), n_obs, None, np.zeros(n, bool), np.asarray(covariance))
    return goodness_of_fit(moments, k, graph)


def default_test(solution: Solution) -> str:
    """`scaled` for observations. For a matrix `normal`, unless N is too small for Bartlett's correction."""
    if solution.moments.values is not None:
        return "scaled"
    df = solution.freedom.df
    if solution.method != "ml" or df <= 0:
        return "normal"
    excess = multiplier(solution) * _normal_moments(solution)[0] - df
    return "small_sample" if excess > BARTLETT_ERROR * math.sqrt(2 * df) else "normal"


def _normal_moments(solution: Solution) -> tuple[float, float]:
    """The mean and variance of ML's discrepancy F, for a true model of normal data.

    Given the factors, F is nearly −ln|R| for p = n − k independent variables, with ν = N − 1 − k. That is a
    sum of −ln Beta((ν − i)/2, i/2) over 0 < i < p, whose moments are exact. Bartlett's correction is their
    limit for large ν. Each degree of freedom beyond those p(p − 1)/2 adds a χ²₁/ν.
    """
    n, k = solution.estimate.loadings.shape
    p, nu = max(n - k, 0), max(solution.moments.n_obs - 1 - k, 1)
    halves, beyond = (nu - np.arange(1, p)) / 2, solution.freedom.df - math.comb(p, 2)
    mean = (digamma(nu / 2) - digamma(halves)).sum() + beyond / nu
    variance = (zeta(2, halves) - zeta(2, nu / 2)).sum() + 2 * beyond / nu**2
    return float(mean), float(variance)


def summarised(solution: Solution, test: str, found: Statistic) -> FitTest:
    df = solution.freedom.df
    error = rmsea(found.unit * (found.chi_square - df), df, solution.moments.n_obs)
    return FitTest(
        found.chi_square, df, found.p_value, error, solution.estimate.converged, solution.method, test
    )


def rmsea(noncentrality: float, df: int, n_obs: int) -> float:
    return math.sqrt(max(noncentrality, 0) / (df * (n_obs - 1))) if df > 0 else math.nan


def statistic(solution: Solution, test: str) -> Statistic:
    """One of the `TESTS`. A model with no degrees of freedom has no p-value."""
    df = solution.freedom.df
    if test == "normal" or df <= 0:
        value = normal_statistic(solution)
        return Statistic(value, tail(value, df) if solution.has_normal_theory else math.nan)
    if test == "small_sample":
        mean, variance = _normal_moments(solution)
        scaled = max(df + (solution.estimate.discrepancy - mean) * math.sqrt(2 * df / variance), 0.0)
        return Statistic(scaled, tail(scaled, df))
    first, second = influence(solution, residuals_only=True).traces()
    if solution.full:  # the influence is that of the completed rows, so T must measure their misfit
        value = residual_statistic(solution)
    else:
        value = multiplier(solution) * solution.estimate.discrepancy
    first, unit = float(first), math.sqrt(second / df)
    scaled = max(df + (value - first) / unit, 0.0)
    if solution.full:
        factor = uncorrected_statistic(solution) / scaled if scaled > 0 else 1.0
        return Statistic(scaled, tail(scaled, df), factor, factor)
    return Statistic(scaled, tail(scaled, df), *((first / df, unit) if solution.is_efficient else ()))


def tail(value: float, df: int) -> float:
    return float(chdtrc(df, value)) if df > 0 else math.nan


def multiplier(solution: Solution) -> float:
    """What turns the discrepancy into T: N − 1, less Bartlett's correction for ML, or N for FIML."""
    (n, k), n_obs = solution.estimate.loadings.shape, solution.moments.n_obs
    if solution.method == "ml":
        return max(n_obs - 1 - (2 * n + 5) / 6 - 2 * k / 3, 1.0)
    return n_obs if solution.full else n_obs - 1


def normal_statistic(solution: Solution) -> float:
    """T. For ULS on Pearson correlations it is Browne's statistic, since (N − 1)F does not tend to χ²."""
    if solution.has_normal_theory and not solution.is_efficient:
        return residual_statistic(solution)
    return multiplier(solution) * solution.estimate.discrepancy


def uncorrected_statistic(solution: Solution) -> float:
    """T without Bartlett's correction."""
    if solution.method == "ml":
        return (solution.moments.n_obs - 1) * solution.estimate.discrepancy
    return normal_statistic(solution)


def residual_statistic(solution: Solution) -> float:
    """Browne's statistic: N − 1 times the least ½ tr[(Σ⁻¹(R − Σ − D))²] over the model's small changes D."""
    fitted = solution.estimate.fitted
    # A confirmatory fit by least squares may leave Σ indefinite. R then estimates the same matrix.
    definite = not solution.specification.model or invert(fitted)[1] < math.inf
    weights = matrix_weights(solution, fitted if definite else solution.target, residuals_only=True)
    return (solution.moments.n_obs - 1) * weights.residual_square(solution.target - fitted)
