"""The standard bivariate normal law on a grid of thresholds, compiled."""

import math

import numpy as np

from simstudy.kernels.jit import inline, leaf
from simstudy.kernels.special import exp, scaled_tail
from simstudy.moments.margins import Margins

# Gauss-Legendre rules on (0, 1), end to end. The nearer |ρ| is to 1, the more nodes the integral needs.
_SIZES, _SWITCHES = (6, 12, 20, 48), (0.3, 0.75, 0.925)
_NODES, _WEIGHTS = np.hstack([np.polynomial.legendre.leggauss(size) for size in _SIZES]) / 2 + [[0.5], [0]]
_STARTS = np.cumsum((0, *_SIZES))


@inline
def normal_density(x: float) -> float:
    return exp(-0.5 * x * x) * (1 / math.sqrt(2 * math.pi))


@inline
def _normal_cdf(x: float) -> float:
    tail = scaled_tail(abs(x)) * exp(-0.5 * x * x)
    return 1 - tail if x > 0 else tail


@leaf
def corners(
    m: Margins, i: int, j: int, rho: float, cdf: np.ndarray, pdf: np.ndarray, flat: np.ndarray
) -> None:
    """Set `cdf[a, b]` to Φ₂(h, k; ρ) and `pdf[a, b]` to φ₂(h, k; ρ), at thresholds h = τ_ia and k = τ_jb.

    Φ₂ = Φ(h) Φ(k) + (1/2π) ∫ exp((hk sin θ − (h² + k²)/2) / cos² θ) dθ, from 0 to arcsin ρ. Integrating over
    t = tan(θ/2) needs no trigonometry. `flat` is scratch space: four rows with a place for each corner.
    """
    rows, columns = m.categories[i], m.categories[j]
    product, squares, integral, density = flat[0], flat[1], flat[2], flat[3]
    count = 0
    for a in range(1, rows):
        for b in range(1, columns):
            h, k = m.thresholds[i, a], m.thresholds[j, b]
            product[count], squares[count], integral[count] = h * k, (h * h + k * k) / 2, 0.0
            count += 1
    root = math.sqrt(1 - rho * rho)
    rule = (abs(rho) >= _SWITCHES[0]) + (abs(rho) >= _SWITCHES[1]) + (abs(rho) >= _SWITCHES[2])
    end = rho / (1 + root)
    for node in range(_STARTS[rule], _STARTS[rule + 1] if rho else 0):
        t = end * _NODES[node]
        sine, weight = 2 * t / (1 + t * t), end * _WEIGHTS[node] / (math.pi * (1 + t * t))
        secant = 1 / (1 - sine * sine)
        for c in range(count):
            integral[c] += weight * exp((sine * product[c] - squares[c]) * secant)
    secant, weight = 1 / (1 - rho * rho), 1 / (2 * math.pi * root)
    for c in range(count):
        density[c] = weight * exp((rho * product[c] - squares[c]) * secant)
    count = 0
    for a in range(rows + 1):
        for b in range(columns + 1):
            cdf[a, b], pdf[a, b] = m.below[i, a] * m.below[j, b], 0.0
            if 0 < a < rows and 0 < b < columns:
                cdf[a, b] += integral[count]
                pdf[a, b] = density[count]
                count += 1


@leaf
def conditionals(m: Margins, i: int, j: int, rho: float, out: np.ndarray) -> None:
    """Fill `out` with P(Y_j < τ_jb | Y_i = τ_ia) for the finite thresholds, with b running fastest."""
    count, scale = 0, 1 / math.sqrt(1 - rho * rho)
    for a in range(1, m.categories[i]):
        for b in range(1, m.categories[j]):
            out[count] = (m.thresholds[j, b] - rho * m.thresholds[i, a]) * scale
            count += 1
    for c in range(count):
        out[c] = _normal_cdf(out[c])
