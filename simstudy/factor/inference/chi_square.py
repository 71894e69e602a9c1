"""The χ² test of fit, with and without the assumption of normality.

The `normal` test refers the estimator's statistic T to χ². The `scaled` test first gives T the mean and the
variance of χ² (Asparouhov and Muthén 2010), with t₁ and t₂ from `influence.py`:

    χ² = df + √(df / t₂) (T − t₁)

The `small_sample` test does the same for the likelihood ratio of normal data, with `normal_moments`.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import chdtrc, digamma, zeta

from simstudy.factor.estimation.algebra import invert
from simstudy.factor.inference.fitted import Fitted
from simstudy.factor.inference.influence import Influence

FEW_UNITS = 5  # chosen by simulation, so that the test holds its level from about a dozen clusters


@dataclass(frozen=True)
class Statistic:
    """A test's χ², with what the fit indices need.

    Attributes:
        mean: The expected value of the likelihood ratio statistic of a true model, over df.
        unit: The noncentrality of that statistic for each unit of `chi_square` − df.
        slope: How much `chi_square` falls for each unit that F does.
        chance: The expected value of F for a true model, where `mean` is unknown but this is not.
        caution: If this is the test of a `second_look`, a phrase that says how it differs from the first.
    """

    chi_square: float
    p_value: float
    mean: float = 1.0
    unit: float = 1.0
    slope: float = math.nan
    chance: float = math.nan
    caution: str = ""


def statistic(fitted: Fitted, test: str) -> Statistic:
    """The `normal`, `small_sample` or `scaled` test. A model with no degrees of freedom has no p-value."""
    df = fitted.df
    if test == "normal" or df <= 0:
        value = normal_statistic(fitted)
        p_value = tail(value, df) if fitted.has_normal_theory else math.nan
        return Statistic(value, p_value, slope=value / max(fitted.discrepancy, 1e-300))
    if test == "small_sample":
        scaled, slope = of_discrepancy(fitted, test, fitted.discrepancy)
        return Statistic(float(scaled), tail(scaled, df), slope=slope)
    return _scaled(fitted)


def of_discrepancy(fitted: Fitted, test: str, discrepancy: Any) -> tuple[Any, float]:
    """ML's `normal` or `small_sample` χ² for one F or an array of them, and its slope in F."""
    if test == "normal":
        return fitted.multiplier * discrepancy, fitted.multiplier
    mean, variance = normal_moments(fitted)
    slope = math.sqrt(2 * fitted.df / variance)
    return np.maximum(fitted.df + (discrepancy - mean) * slope, 0.0), slope


def _scaled(fitted: Fitted) -> Statistic:
    df, influence = fitted.df, Influence(fitted, fitted.residual_metric(), floor=True)
    first, second = influence.traces(_own_share(fitted))
    # FIML's influence is that of the completed rows, so T must measure their misfit.
    value = residual_statistic(fitted) if fitted.is_fiml else fitted.multiplier * fitted.discrepancy
    unit = math.sqrt(second / df)
    scaled = max(df + (value - first) / unit, 0.0)
    p_value, slope = tail(scaled, df), fitted.multiplier / unit
    if fitted.is_fiml:
        factor = uncorrected_statistic(fitted) / scaled if scaled > 0 else 1.0
        return Statistic(scaled, p_value, factor, factor, slope)
    if fitted.is_likelihood_scale:
        return Statistic(scaled, p_value, first / df, unit, slope)
    return Statistic(scaled, p_value, slope=slope, chance=first / fitted.n_obs)


def _own_share(fitted: Fitted) -> float:
    """How much each unit's product with itself counts in t₂.

    Those terms add nothing to the variance of T − t₁ (Chen and Qin 2010). Where df is large beside the number
    of units they swamp t₂, and the test loses its power. lavaan keeps them, and so do the tests that we share
    with it. FIML and clustered rows keep only enough to allow for the noise of few units.
    """
    if not fitted.is_fiml and all(group.moments.clusters is None for group in fitted.groups):
        return 1.0
    return min(1.0, FEW_UNITS / sum(group.moments.units.worth for group in fitted.groups))


def normal_moments(fitted: Fitted) -> tuple[float, float]:
    """The mean and variance of ML's discrepancy F, for a true model of complete normal data.

    Given k factors, F is nearly −ln|R| for p = n − k independent variables, with ν = N − 1 − k. That is a sum
    of −ln Beta((ν − i)/2, i/2) over 0 < i < p, whose moments are exact (Anderson 2003, section 9.3).
    Bartlett's correction is their limit for large ν. Each further degree of freedom adds a χ²₁/ν.
    """
    k, mean, variance = fitted.factor_count, 0.0, 0.0
    for group, share in zip(fitted.groups, fitted.shares, strict=True):
        p, nu = max(len(group.moments.names) - k, 0), max(group.moments.n_obs - 1 - k, 1)
        halves, beyond = (nu - np.arange(1, p)) / 2, fitted.df / len(fitted.groups) - math.comb(p, 2)
        mean += share * ((digamma(nu / 2) - digamma(halves)).sum() + beyond / nu)
        variance += share**2 * ((zeta(2, halves) - zeta(2, nu / 2)).sum() + 2 * beyond / nu**2)
    return float(mean), float(variance)


def small_sample_error(fitted: Fitted) -> float:
    """How far the mean of ML's T exceeds df on normal data, in standard deviations of χ²."""
    return (fitted.multiplier * normal_moments(fitted)[0] - fitted.df) / math.sqrt(2 * fitted.df)


def tail(value: float, df: int) -> float:
    return float(chdtrc(df, value)) if df > 0 else math.nan


def normal_statistic(fitted: Fitted) -> float:
    """T. For ULS on Pearson correlations it is Browne's statistic, since (N − 1)F does not tend to χ²."""
    if fitted.has_normal_theory and not fitted.is_efficient:
        return residual_statistic(fitted)
    return fitted.multiplier * fitted.discrepancy


def uncorrected_statistic(fitted: Fitted) -> float:
    """T without Bartlett's correction."""
    return fitted.divisor * fitted.discrepancy if fitted.method == "ml" else normal_statistic(fitted)


def residual_statistic(fitted: Fitted) -> float:
    """N − 1 times the least ½ tr[(Σ⁻¹(R − Σ − D))²] over the model's small changes D (Browne 1984)."""
    # A confirmatory fit by least squares may leave Σ indefinite. R then estimates the same matrix.
    covariances = [
        group.implied if invert(group.implied)[1] < math.inf else group.target for group in fitted.groups
    ]
    residuals = [group.target - group.implied for group in fitted.groups]
    return fitted.divisor * fitted.residual_metric(covariances).residual_square(residuals)
