"""All that depends on the law of U: a component's density, and the expectations that the E-step needs.

With d = (y − μ)'Σ⁻¹(y − μ) and A = λ'Σ^-½ (y − μ), the density is (2π)^(−p/2) |Σ|^-½ 2K, where

    K = E[U^(p/2) exp(−Ud/2) Φ(A√U)],   κ = E[U|y] = −2 ∂ log K/∂d,   η = ∂ log K/∂A.

These are the scale mixtures of skew-normals of Branco and Dey (2001).

Each law reads d and A from the scratch tile, and fills a tile with `base` + log 2K, κ, η and ∂ log K/∂ν.
Exponentials that could underflow are kept apart as logarithms, so that the far tails are exact.
"""

import math

import numpy as np

from simstudy.kernels.jit import inline, leaf, summing
from simstudy.kernels.special import exp, log, scaled_tail
from simstudy.mixture.em.tiles import (
    DISTANCE,
    ETA,
    FIRST,
    KAPPA,
    LOG,
    SCORE,
    SECOND,
    SECOND_SCORE,
    SLOPE,
    THIRD,
    WIDTH,
)

_PHI_ZERO = 1 / math.sqrt(2 * math.pi)
_NODES, _WEIGHTS = (part / 2 for part in np.polynomial.legendre.leggauss(40))


@inline
def _probit(a: float) -> tuple[float, float]:
    """Φ(a), less a factor exp(−a²/2) where a < 0, and φ(a)/Φ(a)."""
    tail, bell = scaled_tail(abs(a)), exp(-a * a / 2)
    part = tail if a < 0 else 1 - tail * bell
    return part, (1.0 if a < 0 else bell) * _PHI_ZERO / part


@inline
def _exponent(d: float, a: float) -> float:
    """−d/2, with the exponent that `_probit` leaves out."""
    return -(d + (a * a if a < 0 else 0.0)) / 2


@leaf
def constant(skewed: bool, base: float, scratch: np.ndarray, tile: np.ndarray) -> None:
    """U = 1."""
    for i in range(WIDTH):
        tile[LOG + i], tile[KAPPA + i] = base - scratch[DISTANCE + i] / 2, 1.0
    if skewed:
        for i in range(WIDTH):
            part, tile[ETA + i] = _probit(scratch[SLOPE + i])
            tile[LOG + i] += _exponent(0.0, scratch[SLOPE + i]) + log(2 * part)


@leaf
def two_point(share: float, u: float, p: int, base: float, scratch: np.ndarray, tile: np.ndarray) -> None:
    """U = u with probability `share`, and otherwise 1."""
    root, height = math.sqrt(u), share * u ** (p / 2)
    for i in range(WIDTH):
        tile[KAPPA + i], tile[ETA + i] = _probit(scratch[SLOPE + i])
    for i in range(WIDTH):
        tile[SCORE + i], tile[SECOND_SCORE + i] = _probit(scratch[SLOPE + i] * root)
    for i in range(WIDTH):
        d, a = scratch[DISTANCE + i], scratch[SLOPE + i]
        exponent, wide, wide_eta = _exponent(d, a), height * tile[SCORE + i], root * tile[SECOND_SCORE + i]
        total = wide + (1 - share) * tile[KAPPA + i] * exp((1 - u) * exponent)
        chance = wide / total  # that U = u, given y
        tile[LOG + i] = base + u * exponent + log(2 * total)
        tile[KAPPA + i] = 1 - chance * (1 - u)
        tile[ETA + i] += chance * (wide_eta - tile[ETA + i])
        tile[SCORE + i] = (chance - share) * (1 / (share * (1 - share)))
        tile[SECOND_SCORE + i] = chance * (p - u * d + a * wide_eta) * (0.5 / u)


@leaf
def _log_gamma_ratio(x: float, step: float) -> tuple[float, float]:
    """log Γ(x/2 + step) − log Γ(x/2), and its derivative in x by a central difference."""
    h = 1e-4 * x
    above = math.lgamma((x + h) / 2 + step) - math.lgamma((x + h) / 2)
    below = math.lgamma((x - h) / 2 + step) - math.lgamma((x - h) / 2)
    return math.lgamma(x / 2 + step) - math.lgamma(x / 2), (above - below) / (2 * h)


@leaf
def prepare_gamma(nu: float, p: int, series: np.ndarray) -> tuple[int, float, float, float]:
    """Expand Student's tail for m = ν + p degrees of freedom, and compute the constants that `gamma` needs.

    With s = z/√(m + z²), T_m(−z) = (1 − s²)^(m/2) Σ c_k (1 − s)^k: a hypergeometric series of positive terms.
    `series` receives c_k and ∂c_k/∂m. Returned are their count, which is a multiple of 4, m c_0, and the t
    density's log constant and its derivative in ν.
    """
    m = nu + p
    log_ratio, growth = _log_gamma_ratio(m, 0.5)
    peak = math.exp(log_ratio) / math.sqrt(math.pi)
    term, growth, k = peak / m, growth - 1 / m, 0
    while k % 4 or (term > 1e-15 and k + 4 <= len(series)):
        series[k, 0], series[k, 1] = term, term * growth
        term *= (m + k) / (m + 2 + 2 * k)
        growth += 1 / (m + k) - 1 / (m + 2 + 2 * k)
        k += 1
    log_ratio, growth = _log_gamma_ratio(nu, p / 2)
    return k, peak, log_ratio - p / 2 * math.log(nu / 2), growth


@leaf
def _sum_series(series: np.ndarray, count: int, scratch: np.ndarray) -> None:
    """Evaluate both series at the lane FIRST, into SECOND and THIRD."""
    for i in range(WIDTH):
        scratch[SECOND + i] = scratch[THIRD + i] = 0.0
    for k in range(count - 4, -1, -4):  # four terms at a time spare most of the loads and stores
        c0, c1, c2, c3 = series[k, 0], series[k + 1, 0], series[k + 2, 0], series[k + 3, 0]
        e0, e1, e2, e3 = series[k, 1], series[k + 1, 1], series[k + 2, 1], series[k + 3, 1]
        for i in range(WIDTH):
            x = scratch[FIRST + i]
            scratch[SECOND + i] = (((scratch[SECOND + i] * x + c3) * x + c2) * x + c1) * x + c0
            scratch[THIRD + i] = (((scratch[THIRD + i] * x + e3) * x + e2) * x + e1) * x + e0


@leaf
def gamma(
    skewed: bool,
    nu: float,
    p: int,
    prepared: tuple[int, float, float, float],
    series: np.ndarray,
    base: float,
    scratch: np.ndarray,
    tile: np.ndarray,
) -> None:
    """U ~ Gamma(ν/2, rate ν/2): the t density, times 2 T_m(A √(m/(ν + d))) if skewed."""
    count, peak, log_constant, growth = prepared
    m = nu + p
    for i in range(WIDTH):
        d = scratch[DISTANCE + i]
        spread, kappa = log(1 + d * (1 / nu)), m / (nu + d)
        tile[LOG + i], tile[KAPPA + i] = base + log_constant - m / 2 * spread, kappa
        tile[SCORE + i] = growth + (1 - spread - kappa) / 2
    if not skewed:
        return
    for i in range(WIDTH):
        a = scratch[SLOPE + i]
        tile[ETA + i] = 1 / math.sqrt(nu + scratch[DISTANCE + i] + a * a)
        scratch[FIRST + i] = 1 - abs(a) * tile[ETA + i]
    _sum_series(series, count, scratch)
    for i in range(WIDTH):
        q, a, inverse_root = nu + scratch[DISTANCE + i], scratch[SLOPE + i], tile[ETA + i]
        log_x, tail = log(q * inverse_root * inverse_root), scratch[SECOND + i]  # x = 1 − s²
        power = exp(m / 2 * log_x)
        part = tail if a < 0 else 1 - tail * power  # T_m, less a factor x^(m/2) where A < 0
        ratio = (1.0 if a < 0 else power) / part
        eta, change = peak * inverse_root * ratio, (scratch[THIRD + i] + tail * log_x / 2) * ratio
        extra = a * eta / q
        tile[LOG + i] += log(2 * part) + (m / 2 * log_x if a < 0 else 0.0)
        tile[KAPPA + i] += extra
        tile[ETA + i] = eta
        tile[SCORE + i] += (change if a < 0 else -change) - extra / 2


@summing
def _quadrature(c: float, x: float, b: float) -> tuple[float, float, float, float, float]:
    """Integrate s^c exp(−xs²) over (0, 1) times each of R(bs), R(bs) log s, s and s log s; R = `scaled_tail`.

    The nodes cover the peak of s^c exp(−xs²). Its log height is returned first, and divided out of the rest.
    """
    mode = min(1.0, math.sqrt(c / (2 * x)))
    low = max(0.0, mode - 8 / math.sqrt(c / (mode * mode) + 2 * x))
    width = min(1.0, mode + 8 / math.sqrt(2 * x)) - low
    top = c * log(mode) - x * mode * mode
    tail = tail_log = plain = plain_log = 0.0
    for k in range(len(_NODES)):
        s = low + width * (0.5 + _NODES[k])
        log_s = log(s)
        weight = _WEIGHTS[k] * exp(c * log_s - x * s * s - top)
        damped = weight * (scaled_tail(b * s) if b > 0 else 0.5)
        tail, tail_log = tail + damped, tail_log + damped * log_s
        plain, plain_log = plain + weight * s, plain_log + weight * s * log_s
    return top, width * tail, width * tail_log, width * plain, width * plain_log


@leaf
def _slash_integrals(k: float, d: float, b: float) -> tuple[float, float, float, float, float]:
    """For b ≥ 0: a log scale and, divided by that scale, I(k), ∂I/∂k, I(k + 1) and J = −∂I/∂b, where

    I(k) = ∫₀¹ u^(k−1) exp(−ud/2) Φ(−b√u) du. Only the smoother I(k + 1) is integrated; I(k) and J follow by
    parts, with positive terms alone.
    """
    x = (d + b * b) / 2
    top, tail, tail_log, plain, plain_log = _quadrature(2 * k + 1, x, b)
    edge = exp(-x - top)
    j = (edge + 2 * x * plain) * _PHI_ZERO / (k + 0.5)
    j_slope = (4 * x * plain_log * _PHI_ZERO - j) / (k + 0.5)
    value = (edge * scaled_tail(b) + d * tail + b / 2 * j) / k
    return top, value, (2 * d * tail_log + b / 2 * j_slope - value) / k, 2 * tail, j


@leaf
def beta(nu: float, p: int, base: float, scratch: np.ndarray, tile: np.ndarray) -> None:
    """U ~ Beta(ν, 1), so that K = ν I(ν + p/2). For A > 0, Φ(A√u) = 2Φ(0) − Φ(−A√u)."""
    for i in range(WIDTH):
        d, a = scratch[DISTANCE + i], scratch[SLOPE + i]
        top, value, slope, higher, j = _slash_integrals(nu + p / 2, d, abs(a))
        if a > 0:
            whole = _slash_integrals(nu + p / 2, d, 0.0)
            top, ratio = whole[0], exp(top - whole[0])
            value, slope = 2 * whole[1] - ratio * value, 2 * whole[2] - ratio * slope
            higher, j = 2 * whole[3] - ratio * higher, ratio * j
        tile[LOG + i] = base + top + log(2 * nu * value)
        tile[KAPPA + i], tile[ETA + i], tile[SCORE + i] = higher / value, j / value, 1 / nu + slope / value
