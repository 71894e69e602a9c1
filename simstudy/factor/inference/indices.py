"""Indices of fit: CFI, TLI, SRMR, the interval of RMSEA, and the log-likelihood."""

import math
from functools import lru_cache

import numpy as np
from scipy.special import chndtr, chndtrinc, ndtri

from simstudy.factor.estimation.exploratory import NO_EDGES, Estimate
from simstudy.factor.estimation.fiml import FullInformation
from simstudy.factor.estimation.solution import Solution, Specification, dwls_weights
from simstudy.factor.inference.goodness import Statistic, rmsea, statistic, uncorrected_statistic
from simstudy.moments import Moments


def comparative(solution: Solution, test: str, found: Statistic, robust: bool) -> tuple[float, float]:
    """CFI and TLI, which compare the model's noncentrality with that of independent variables.

    ML and GLS on Pearson correlations use the uncorrected statistics. If `robust`, the χ² that a true model
    would have by chance comes from the scaled test. Every other fit uses the χ² of its own test.
    """
    df, df_baseline = solution.freedom.df, math.comb(len(solution.target), 2)
    moments, method = solution.moments, solution.specification.method
    if solution.is_efficient:
        chance, value = found.mean if robust else 1.0, uncorrected_statistic(solution)
        worst = uncorrected_statistic(_independence(moments, method, solution.full))
    else:
        chance, value, worst = 1.0, found.chi_square, _independence_chi_square(moments, method, test)
    excess, excess_baseline = value - chance * df, worst - chance * df_baseline
    cfi = 1 - excess / max(excess, excess_baseline) if excess > 0 else 1.0
    if df <= 0 or not excess_baseline:
        return cfi, math.nan
    return cfi, 1 - (excess / df) / (excess_baseline / df_baseline)


@lru_cache(maxsize=1)
def _independence_chi_square(moments: Moments, method: str, test: str) -> float:
    """It is kept, because it can take as long as a model's test, and a range of k shares it."""
    return statistic(_independence(moments, method, None), test).chi_square


def _independence(moments: Moments, method: str, full: FullInformation | None) -> Solution:
    """The same method's fit of the model without factors or edges."""
    correlation, n = moments.correlation, len(moments.names)
    weights = dwls_weights(moments) if method == "dwls" else None
    if full:
        discrepancy = 2 * (moments.em.log_likelihood - full.independent_log_likelihood) / moments.n_obs
    elif method == "ml":
        discrepancy = -np.linalg.slogdet(correlation)[1]
    elif method == "gls":
        inverse = np.linalg.inv(correlation)
        discrepancy = (n - inverse.diagonal() @ np.linalg.solve(inverse**2, inverse.diagonal())) / 2
    else:
        discrepancy = ((1.0 if weights is None else weights) * np.triu(correlation, 1) ** 2).sum()
    found = Estimate(np.zeros((n, 0)), np.eye(0), np.eye(n), float(discrepancy), True, 1)
    return Solution(moments, Specification(0, method, NO_EDGES), found, correlation, weights, full)


def srmr(solution: Solution) -> float:
    """The root mean square of R − Σ over the entries i ≤ j."""
    residuals = solution.moments.correlation - solution.estimate.fitted
    return math.sqrt((np.triu(residuals) ** 2).sum() / math.comb(len(residuals) + 1, 2))


def rmsea_interval(found: Statistic, df: int, n_obs: int) -> tuple[float, float]:
    """The 90% interval, from the noncentralities that make χ² the 95th and the 5th percentile."""
    if math.isnan(found.p_value):
        return math.nan, math.nan
    low, high = (found.unit * _noncentrality(found.chi_square, df, share) for share in (0.95, 0.05))
    return rmsea(low, df, n_obs), rmsea(high, df, n_obs)


def _noncentrality(value: float, df: int, share: float) -> float:
    if chndtr(value, df, 0) <= share:
        return 0.0
    if value < 1e4:
        return float(chndtrinc(value, df, share))
    z = float(ndtri(share))  # so large a χ² is normal, with mean df + λ and variance 2 df + 4λ
    return value - df + 2 * z * z - z * math.sqrt(max(4 * value - 2 * df + 4 * z * z, 0))


def log_likelihood(solution: Solution) -> float:
    """The normal log-likelihood of the rows at the estimates, with divisor N. NaN for latent correlations."""
    moments, fitted = solution.moments, solution.estimate.fitted
    if solution.full:
        return solution.full.log_likelihood
    sign, log_det = np.linalg.slogdet(fitted)
    if moments.kind != "pearson" or sign <= 0:
        return math.nan
    n_obs, variances = moments.n_obs, moments.covariance.diagonal()
    constant = np.log(2 * math.pi * variances * (n_obs - 1) / n_obs).sum()
    return float(-n_obs / 2 * (constant + log_det + np.linalg.solve(fitted, moments.correlation).trace()))
