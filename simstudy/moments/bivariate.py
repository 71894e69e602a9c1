"""The chance that two ordinal answers both lie below given thresholds, and its derivatives.

With thresholds h and k on the normal scale, it is the bivariate normal Φ₂(h, k; r), where

    r = (ρ + γhk) / √((1 + γh²)(1 + γk²))

γ = 0 gives r = ρ, the polychoric model (Olsson 1979). γ > 0 allows, to first order, for respondents who
multiply all their latent values by a scale of their own: a multivariate t(ν) has γ ≈ 0.52/ν.
"""

import math
from typing import NamedTuple

import numpy as np

from simstudy.kernels.jit import inline, leaf
from simstudy.kernels.special import exp, scaled_tail
from simstudy.moments.margins import Margins
from simstudy.moments.roots import LIMIT

# Gauss-Legendre rules on (0, 1), end to end. The nearer |r| is to 1, the more nodes the integral needs.
# The first four are good to 1e-15, and the rough ones, which follow, to 1e-7.
_SIZES, _SWITCHES = (6, 12, 20, 48, 3, 5, 8, 16), (0.3, 0.75, 0.925)
_NODES, _WEIGHTS = np.hstack([np.polynomial.legendre.leggauss(size) for size in _SIZES]) / 2 + [[0.5], [0]]
_STARTS = np.cumsum((0, *_SIZES))
_LEAST_STRETCH = 0.1  # of 1 + γh², which a negative γ could take to zero


class Corners(NamedTuple):
    """Φ₂ and its slopes in ρ and γ at one pair's thresholds, each (C + 1, C + 1). `flat` is scratch space."""

    cdf: np.ndarray
    by_rho: np.ndarray
    by_gamma: np.ndarray
    flat: np.ndarray


def empty_corners(side: int) -> Corners:
    cdf, by_rho, by_gamma = np.zeros((3, side, side))
    return Corners(cdf, by_rho, by_gamma, np.zeros((7, side * side)))


@inline
def normal_density(x: float) -> float:
    return exp(-0.5 * x * x) * (1 / math.sqrt(2 * math.pi))


@inline
def _normal_cdf(x: float) -> float:
    tail = scaled_tail(abs(x)) * exp(-0.5 * x * x)
    return 1 - tail if x > 0 else tail


@inline
def cell(grid: np.ndarray, a: int, b: int) -> float:
    """The part of a cumulative `grid` that belongs to the answers a and b."""
    return grid[a + 1, b + 1] - grid[a, b + 1] - grid[a + 1, b] + grid[a, b]


@inline
def _corner_correlation(h: float, k: float, rho: float, gamma: float) -> tuple[float, float, float, float]:
    """r, and its slopes in ρ, γ and h."""
    first, second = max(1 + gamma * h * h, _LEAST_STRETCH), max(1 + gamma * k * k, _LEAST_STRETCH)
    by_rho = 1 / math.sqrt(first * second)
    r = min(max((rho + gamma * h * k) * by_rho, -LIMIT), LIMIT)
    by_gamma = by_rho * (h * k - r * by_rho * (h * h * second + k * k * first) / 2)
    return r, by_rho, by_gamma, gamma * by_rho * (k - r * by_rho * h * second)


@inline
def _list_thresholds(m: Margins, i: int, j: int, h: np.ndarray, k: np.ndarray) -> int:
    """List the pairs of finite thresholds, with column j's running fastest, and count them."""
    count = 0
    for a in range(1, m.categories[i]):
        for b in range(1, m.categories[j]):
            h[count], k[count] = m.thresholds[i, a], m.thresholds[j, b]
            count += 1
    return count


@leaf
def set_corners(m: Margins, i: int, j: int, rho: float, gamma: float, rough: bool, out: Corners) -> None:
    """Fill `out` at the thresholds h = τ_ia and k = τ_jb of columns i and j.

    Φ₂ = Φ(h) Φ(k) + (1/2π) ∫ exp((hk sin θ − (h² + k²)/2) / cos² θ) dθ, from 0 to arcsin r (Genz 2004).
    Integrating over t = tan(θ/2) needs no trigonometry.
    """
    h, k, ends, integral = out.flat[0], out.flat[1], out.flat[2], out.flat[3]
    correlations, by_rho, by_gamma = out.flat[4], out.flat[5], out.flat[6]
    count = _list_thresholds(m, i, j, h, k)
    for c in range(count):
        correlations[c], by_rho[c], by_gamma[c], _ = _corner_correlation(h[c], k[c], rho, gamma)
    for c in range(count):
        r = correlations[c]
        ends[c], integral[c] = r / (1 + math.sqrt(1 - r * r)), 0.0
    largest = 0.0
    for c in range(count):
        largest = max(largest, abs(correlations[c]))
    rule = 4 * rough + (largest >= _SWITCHES[0]) + (largest >= _SWITCHES[1]) + (largest >= _SWITCHES[2])
    for node in range(_STARTS[rule], _STARTS[rule + 1] if largest else 0):
        place, weight = _NODES[node], _WEIGHTS[node] / math.pi
        for c in range(count):
            t = ends[c] * place
            plus, minus = 1 + t * t, (1 - t * t) * (1 - t * t)
            inverse = 1 / (plus * minus)
            exponent = (2 * t * h[c] * k[c] - (h[c] * h[c] + k[c] * k[c]) / 2 * plus) * plus * plus * inverse
            integral[c] += weight * ends[c] * minus * inverse * exp(exponent)
    density = ends
    for c in range(count):
        r = correlations[c]
        secant = 1 / (1 - r * r)
        exponent = (r * h[c] * k[c] - (h[c] * h[c] + k[c] * k[c]) / 2) * secant
        density[c] = math.sqrt(secant) * (0.5 / math.pi) * exp(exponent)
    rows, columns, count = m.categories[i], m.categories[j], 0
    for a in range(rows + 1):
        for b in range(columns + 1):
            out.cdf[a, b], out.by_rho[a, b], out.by_gamma[a, b] = m.below[i, a] * m.below[j, b], 0.0, 0.0
    for a in range(1, rows):
        for b in range(1, columns):
            out.cdf[a, b] += integral[count]
            out.by_rho[a, b] = density[count] * by_rho[count]
            out.by_gamma[a, b] = density[count] * by_gamma[count]
            count += 1


@leaf
def threshold_slopes(m: Margins, i: int, j: int, rho: float, gamma: float, flat: np.ndarray) -> None:
    """Fill `flat[0]` with (∂Φ₂/∂h) / φ(h) at the finite thresholds, with column j's running fastest.

    If γ = 0, that is P(Y_j < k | Y_i = h).
    """
    slopes, h, k = flat[0], flat[1], flat[2]
    for c in range(_list_thresholds(m, i, j, h, k)):
        r, _, _, by_h = _corner_correlation(h[c], k[c], rho, gamma)
        scale = 1 / math.sqrt(1 - r * r)
        z = (k[c] - r * h[c]) * scale
        slopes[c] = _normal_cdf(z) + normal_density(z) * scale * by_h
