"""The likelihoods of the pairs with a continuous column: polyserial and Pearson correlations.

Each column's mean and variance, or thresholds, come from all its answers, and ρ from the rows that have both.
For each kind, `score` gives U = Σ s_t and the information J. The array `terms` holds how U depends on the
margins, and `influence` uses it to give Jψ_t.
"""

import math
from functools import partial

import numpy as np

from simstudy.kernels.jit import inline, leaf
from simstudy.kernels.special import exp, scaled_tail
from simstudy.moments.bivariate import normal_density
from simstudy.moments.margins import Margins
from simstudy.moments.polychoric import LEAST_PROBABILITY, add_threshold

_summing = partial(leaf, fastmath={"contract", "reassoc"})  # its sums may use vector instructions


@inline
def _polyserial_row(lower: float, upper: float, z: float, rho: float) -> tuple[float, float, float]:
    """For π = P(lower < Y < upper | z), the slopes of log π in ρ (0 for a gap), −lower and upper."""
    scale = 1 / math.sqrt(1 - rho * rho)
    low, high = (lower - rho * z) * scale, (upper - rho * z) * scale
    at_low, at_high = exp(-0.5 * low * low), exp(-0.5 * high * high)
    low_tail, high_tail = scaled_tail(abs(low)) * at_low, scaled_tail(abs(high)) * at_high
    probability = abs(low_tail - high_tail) if (low > 0) == (high > 0) else 1 - low_tail - high_tail
    factor = scale / (math.sqrt(2 * math.pi) * max(probability, LEAST_PROBABILITY))
    s = (at_high * (rho * upper - z) - at_low * (rho * lower - z)) * factor * scale * scale
    return 0.0 if math.isnan(s) else s, at_low * factor, at_high * factor


@_summing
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


@_summing
def polyserial_score(m: Margins, i: int, j: int, rho: float) -> tuple[float, float]:
    """Column i is continuous, and column j ordinal. J is the sum of the squared scores."""
    z, lower, upper = m.z[i], m.bounds[0, j], m.bounds[1, j]
    slope = information = 0.0
    for t in range(len(z)):
        s = _polyserial_row(lower[t], upper[t], z[t], rho)[0]
        slope, information = slope + s, information + s * s
    return slope, information


@leaf
def polyserial_terms(m: Margins, i: int, j: int, rho: float, terms: np.ndarray) -> None:
    """Row 0 of `terms` gets the effects of column i's mean and spread, and row 1 that of each answer to j."""
    by_answer, by_threshold = terms[1], terms[2]
    for c in range(len(terms)):
        terms[0, c] = by_answer[c] = by_threshold[c] = 0.0
    for t in range(m.z.shape[1]):
        s, at_lower, at_upper = _polyserial_row(m.bounds[0, j, t], m.bounds[1, j, t], m.z[i, t], rho)
        if s:
            by_threshold[m.codes[j, t]] -= s * at_lower
            by_threshold[m.codes[j, t] + 1] += s * at_upper
            by_mean = s * rho * (at_upper - at_lower) / m.answers[i]
            terms[0, 0] += by_mean
            terms[0, 1] += by_mean * m.z[i, t]
    for c in range(1, m.categories[j]):
        add_threshold(m, j, c, by_threshold[c] / normal_density(m.thresholds[j, c]), by_answer)


@leaf
def polyserial_influence(m: Margins, i: int, j: int, rho: float, terms: np.ndarray, out: np.ndarray) -> None:
    z, lower, upper, by_mean, by_spread = m.z[i], m.bounds[0, j], m.bounds[1, j], terms[0, 0], terms[0, 1]
    for t in range(len(out)):
        margin = by_mean * z[t] + by_spread * (z[t] * z[t] - 1) / 2
        out[t] = _polyserial_row(lower[t], upper[t], z[t], rho)[0] - (0.0 if math.isnan(margin) else margin)
    for t in range(len(out)):
        out[t] -= terms[1, m.codes[j, t]]


@inline
def _pearson_row(x: float, y: float, rho: float) -> float:
    rest = 1 - rho * rho
    s = (rho * rest + (1 + rho * rho) * x * y - rho * (x * x + y * y)) * (1 / rest**2)
    return 0.0 if math.isnan(s) else s


@_summing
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
        out[t] = _pearson_row(x, y, rho)
        out[t] += 0.0 if math.isnan(x) else terms[0, 0] * (x * x - 1) / 2
        out[t] += 0.0 if math.isnan(y) else terms[0, 1] * (y * y - 1) / 2
