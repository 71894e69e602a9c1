"""The likelihoods of the pairs with a continuous column: polyserial and Pearson correlations.

The polyserial estimator is the two-step one of Olsson, Drasgow and Dorans (1982).
Each column's mean and variance, or thresholds, come from all its answers, and ρ from the rows that have both.
For each kind, `score` gives U = Σ s_t and the information J. The array `terms` holds how U depends on the
margins, and `influence` uses it to give Jψ_t. J and `terms` are derivatives of U, so ψ does not assume that
the continuous columns are normal.
"""

import math
from typing import NamedTuple

import numpy as np

from simstudy.kernels.jit import inline, leaf, summing
from simstudy.kernels.special import exp, scaled_tail
from simstudy.moments.bivariate import normal_density
from simstudy.moments.margins import Margins
from simstudy.moments.polychoric import LEAST_PROBABILITY, add_threshold


class _Slopes(NamedTuple):
    """A row's polyserial score s, and its derivatives. All are NaN if the row lacks either value."""

    score: float
    by_rho: float
    by_z: float
    by_lower: float
    by_upper: float


@inline
def _polyserial_row(lower: float, upper: float, z: float, rho: float) -> _Slopes:
    """s = ∂ log π / ∂ρ, for π = P(lower < Y < upper | z) = Φ(high) − Φ(low).

    Each end τ enters through w = (τ − ρz)/r, where r² = 1 − ρ², and ∂w/∂ρ = (ρτ − z)/r³.
    """
    scale = 1 / math.sqrt(1 - rho * rho)
    cube = scale * scale * scale
    low, high = (lower - rho * z) * scale, (upper - rho * z) * scale
    at_low, at_high = exp(-0.5 * low * low), exp(-0.5 * high * high)
    low_tail, high_tail = scaled_tail(abs(low)) * at_low, scaled_tail(abs(high)) * at_high
    probability = abs(low_tail - high_tail) if (low > 0) == (high > 0) else 1 - low_tail - high_tail
    factor = 1 / (math.sqrt(2 * math.pi) * max(probability, LEAST_PROBABILITY))
    by_low, by_high = -at_low * factor, at_high * factor  # the slopes of log π in each w
    low_rate, high_rate = (rho * lower - z) * cube, (rho * upper - z) * cube
    s = by_low * low_rate + by_high * high_rate
    # The slopes of s in each w, while the rates stay fixed. The other terms below come from the rates.
    via_low, via_high = -by_low * (low * low_rate + s), -by_high * (high * high_rate + s)
    of_rates = (by_low * lower + by_high * upper) * cube + 3 * rho * scale * scale * s
    return _Slopes(
        s,
        via_low * low_rate + via_high * high_rate + of_rates,
        -(via_low + via_high) * rho * scale - (by_low + by_high) * cube,
        via_low * scale + by_low * rho * cube,
        via_high * scale + by_high * rho * cube,
    )


@inline
def _or_zero(value: float) -> float:
    return 0.0 if math.isnan(value) else value


@summing
def polyserial_start(m: Margins, i: int, j: int) -> float:
    """A first estimate: the covariance of continuous column i with column j's codes is ρ Σ_c φ(τ_c)."""
    z, codes, categories = m.z[i], m.codes[j], m.categories[j]
    products = total = both = densities = 0.0
    for t in range(len(z)):
        seen = (codes[t] < categories) & (not math.isnan(z[t]))
        value = z[t] if seen else 0.0
        products, total, both = products + value * codes[t], total + value, both + seen
    for c in range(1, categories):
        products -= total * (1 - m.below[j, c])
        densities += normal_density(m.thresholds[j, c])
    return min(max(products / (max(both, 1.0) * densities), -0.9), 0.9)


@summing
def polyserial_score(m: Margins, i: int, j: int, rho: float) -> tuple[float, float]:
    """Column i is continuous, and column j ordinal. J is −∂U/∂ρ or, where that is not positive, Σ s²."""
    z, lower, upper = m.z[i], m.bounds[0, j], m.bounds[1, j]
    slope = information = squares = 0.0
    for t in range(len(z)):
        row = _polyserial_row(lower[t], upper[t], z[t], rho)
        s = _or_zero(row.score)
        slope, information, squares = slope + s, information - _or_zero(row.by_rho), squares + s * s
    return slope, information if information > 0 else squares


@leaf
def polyserial_terms(m: Margins, i: int, j: int, rho: float, terms: np.ndarray) -> float:
    """Row 0 of `terms` gets the effects of column i's mean and spread, and row 1 that of each answer to j.

    Returns J, but at most 1.5 Σ s². The two agree in large normal samples. With a rare answer Σ s² can be far
    too small by chance, and the variance Σ s² / J² would then be too.
    """
    information = squares = 0.0
    by_answer, by_threshold = terms[1], terms[2]
    for c in range(len(terms)):
        terms[0, c] = by_answer[c] = by_threshold[c] = 0.0
    for t in range(m.z.shape[1]):
        row = _polyserial_row(m.bounds[0, j, t], m.bounds[1, j, t], m.z[i, t], rho)
        if not math.isnan(row.score):
            information, squares = information - row.by_rho, squares + row.score**2
            by_threshold[m.codes[j, t]] -= row.by_lower
            by_threshold[m.codes[j, t] + 1] -= row.by_upper
            terms[0, 0] += row.by_z / m.answers[i]
            terms[0, 1] += row.by_z / m.answers[i] * m.z[i, t]
    for c in range(1, m.categories[j]):
        add_threshold(m, j, c, by_threshold[c] / normal_density(m.thresholds[j, c]), by_answer)
    return min(information, 1.5 * squares) if information > 0 else squares


@leaf
def polyserial_influence(m: Margins, i: int, j: int, rho: float, terms: np.ndarray, out: np.ndarray) -> None:
    z, lower, upper, by_mean, by_spread = m.z[i], m.bounds[0, j], m.bounds[1, j], terms[0, 0], terms[0, 1]
    for t in range(len(out)):
        margin = by_mean * z[t] + by_spread * (z[t] * z[t] - 1) / 2
        out[t] = _or_zero(_polyserial_row(lower[t], upper[t], z[t], rho).score) - _or_zero(margin)
    for t in range(len(out)):
        out[t] -= terms[1, m.codes[j, t]]


@inline
def _pearson_row(x: float, y: float, rho: float) -> float:
    rest = 1 - rho * rho
    return _or_zero((rho * rest + (1 + rho * rho) * x * y - rho * (x * x + y * y)) * (1 / rest**2))


@summing
def pearson_score(m: Margins, i: int, j: int, rho: float, terms: np.ndarray) -> tuple[float, float]:
    """Both columns are continuous. J is the expected information. `terms` gets each variance's effect."""
    x, y, rest = m.z[i], m.z[j], 1 - rho * rho
    slope = both = 0.0
    for t in range(len(x)):
        slope, both = slope + _pearson_row(x[t], y[t], rho), both + (not math.isnan(x[t] * y[t]))
    terms[0, 0], terms[0, 1] = both * rho / (rest * m.answers[i]), both * rho / (rest * m.answers[j])
    return slope, both * (1 + rho * rho) / rest**2


@leaf
def pearson_influence(m: Margins, i: int, j: int, rho: float, terms: np.ndarray, out: np.ndarray) -> None:
    for t in range(len(out)):
        x, y = m.z[i, t], m.z[j, t]
        margins = _or_zero(terms[0, 0] * (x * x - 1) / 2) + _or_zero(terms[0, 1] * (y * y - 1) / 2)
        out[t] = _pearson_row(x, y, rho) + margins
