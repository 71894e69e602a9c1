"""The likelihoods of the pairs with a continuous column: polyserial and Pearson correlations.

Each column's mean and variance, or thresholds, come from all its answers, and ρ from the rows that have both.
`polyserial` and `pearson` return the score U and the information J. They leave in `terms` what is needed to
add to each row's score its effect through the margins, which gives Jψ_t.
"""

import math

import numpy as np

from simstudy.kernels.jit import inline, leaf
from simstudy.moments.bivariate import normal_cdf, normal_density
from simstudy.moments.margins import Margins
from simstudy.moments.polychoric import LEAST_PROBABILITY, add_threshold

_FAR = 40.0  # stands for an infinite threshold


@inline
def _category(lower: float, upper: float, z: float, rho: float) -> tuple[float, float, float]:
    """For π = P(lower < Y < upper | z): ∂ log π / ∂ρ, −∂ log π / ∂lower and ∂ log π / ∂upper."""
    scale = 1 / math.sqrt(1 - rho * rho)
    low, high = (lower - rho * z) * scale, (upper - rho * z) * scale
    side = -1.0 if low > 0 else 1.0  # a difference of small tails keeps its digits
    factor = scale / max(side * (normal_cdf(side * high) - normal_cdf(side * low)), LEAST_PROBABILITY)
    at_lower, at_upper = normal_density(low) * factor, normal_density(high) * factor
    return (at_upper * (rho * upper - z) - at_lower * (rho * lower - z)) * scale * scale, at_lower, at_upper


@inline
def _row(m: Margins, i: int, j: int, t: int, rho: float) -> tuple[float, float, float]:
    """`_category` for row t, or zeros if it lacks a value."""
    z, answer = m.z[i, t], m.codes[j, t]
    if math.isnan(z) or answer >= m.categories[j]:
        return 0.0, 0.0, 0.0
    return _category(max(m.thresholds[j, answer], -_FAR), min(m.thresholds[j, answer + 1], _FAR), z, rho)


@leaf
def polyserial(m: Margins, i: int, j: int, rho: float, terms: np.ndarray) -> tuple[float, float]:
    """Column i is continuous, and column j ordinal. J is the sum of the squared scores."""
    by_answer, by_threshold = terms[1], terms[2]
    for c in range(len(terms)):
        by_answer[c] = by_threshold[c] = 0.0
    slope = information = by_mean = by_spread = 0.0
    for t in range(m.z.shape[1]):
        s, at_lower, at_upper = _row(m, i, j, t, rho)
        if s:
            slope, information = slope + s, information + s * s
            by_threshold[m.codes[j, t]] -= s * at_lower
            by_threshold[m.codes[j, t] + 1] += s * at_upper
            by_mean += s * rho * (at_upper - at_lower)
            by_spread += s * rho * (at_upper - at_lower) * m.z[i, t]
    for c in range(1, m.categories[j]):
        add_threshold(m, j, c, by_threshold[c] / normal_density(m.thresholds[j, c]), by_answer)
    terms[0, 0], terms[0, 1] = by_mean / m.answers[i], by_spread / m.answers[i]
    return slope, information


@leaf
def polyserial_influence(m: Margins, i: int, j: int, rho: float, terms: np.ndarray, out: np.ndarray) -> None:
    for t in range(len(out)):
        z = m.z[i, t]
        out[t] = _row(m, i, j, t, rho)[0] - terms[1, m.codes[j, t]]
        if not math.isnan(z):
            out[t] -= terms[0, 0] * z + terms[0, 1] * (z * z - 1) / 2


@inline
def _pearson_score(x: float, y: float, rho: float) -> float:
    rest = 1 - rho * rho
    s = (rho * rest + (1 + rho * rho) * x * y - rho * (x * x + y * y)) * (1 / rest**2)
    return 0.0 if math.isnan(s) else s


@leaf
def pearson(m: Margins, i: int, j: int, rho: float, terms: np.ndarray) -> tuple[float, float]:
    """Both columns are continuous. J is the expected information."""
    x, y, rest = m.z[i], m.z[j], 1 - rho * rho
    slope = both = 0.0
    for t in range(len(x)):
        slope, both = slope + _pearson_score(x[t], y[t], rho), both + (not math.isnan(x[t] * y[t]))
    terms[0, 0], terms[0, 1] = both * rho / (rest * m.answers[i]), both * rho / (rest * m.answers[j])
    return slope, both * (1 + rho * rho) / rest**2


@leaf
def pearson_influence(m: Margins, i: int, j: int, rho: float, terms: np.ndarray, out: np.ndarray) -> None:
    for t in range(len(out)):
        x, y = m.z[i, t], m.z[j, t]
        out[t] = _pearson_score(x, y, rho)
        out[t] += 0.0 if math.isnan(x) else terms[0, 0] * (x * x - 1) / 2
        out[t] += 0.0 if math.isnan(y) else terms[0, 1] * (y * y - 1) / 2
