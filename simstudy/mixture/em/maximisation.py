"""Three uses of the E-step's sums: the M-step, the gradient, and the metric in which EM is a gradient step.

Below, r = y − μ at the current μ, and n = S[1]. `sums` is one component's part of `Work.sums`.
"""

import math

import numpy as np

from simstudy.kernels.jit import leaf
from simstudy.kernels.linalg import dot
from simstudy.mixture.em.expectation import LEAST_CHANCE, clear
from simstudy.mixture.em.layout import ANGLES, FACTOR, LOCATION, ROOTS, SLANT, Problem, Work, nu_at_angle


@leaf
def _times(component: np.ndarray, x: np.ndarray, p: int) -> None:
    """x ← Lx."""
    for r in range(p - 1, -1, -1):
        x[r] = dot(component[FACTOR + r], x, r + 1)


@leaf
def _transpose_times(component: np.ndarray, x: np.ndarray, p: int) -> None:
    """x ← L'x."""
    for c in range(p):
        x[c] *= component[FACTOR + c, c]
        for r in range(c + 1, p):
            x[c] += component[FACTOR + r, c] * x[r]


@leaf
def _scale_times(component: np.ndarray, x: np.ndarray, out: np.ndarray, p: int) -> None:
    """out = Σx = L⁻¹L⁻ᵀx."""
    for c in range(p - 1, -1, -1):
        rest = x[c]
        for r in range(c + 1, p):
            rest -= component[FACTOR + r, c] * out[r]
        out[c] = rest / component[FACTOR + c, c]
    for r in range(p):
        out[r] = (out[r] - dot(component[FACTOR + r], out, r)) / component[FACTOR + r, r]


@leaf
def _squared_skewness(component: np.ndarray, lean: np.ndarray, p: int) -> float:
    """λ'λ = a'Σa. Σa is left in `lean`."""
    _scale_times(component, component[SLANT], lean, p)
    return dot(component[SLANT], lean, p)


@leaf
def _overshoot(squared_skewness: float, n_obs: float) -> float:
    """How far log |λ| is past the point where the log-likelihood is within about 0.1 of its limit."""
    return max(0.0, math.log(squared_skewness) / 2 - math.log(min(max(1e3, 20 * n_obs), 1e5)))


@leaf
def restraint(n_obs: float, work: Work, theta: np.ndarray) -> float:
    """The penalty Σ overshoot², which stops a skewness that diverges and is zero for any other."""
    total = 0.0
    for j in range(len(work.sums)):
        total += _overshoot(_squared_skewness(theta[j], work.small[0], len(work.lanes) - 1), n_obs) ** 2
    return total


@leaf
def _scatter_times(sums: np.ndarray, x: np.ndarray, r: int, p: int) -> float:
    """Entry r of S[κrr']x."""
    total = dot(sums[r], x, r)
    for c in range(r, p):
        total += sums[c, r] * x[c]
    return total


@leaf
def _invert_cholesky(scale: np.ndarray, component: np.ndarray, p: int) -> None:
    """Set L to the inverse Cholesky factor of `scale`, whose lower triangle is overwritten."""
    for r in range(p):
        for c in range(r + 1):
            rest = scale[r, c] - dot(scale[r], scale[c], c)
            scale[r, c] = math.sqrt(rest) if c == r else rest / scale[c, c]
        for c in range(r + 1):
            rest = 1.0 if c == r else 0.0
            for k in range(c, r):
                rest -= scale[r, k] * component[FACTOR + k, c]
            component[FACTOR + r, c] = rest / scale[r, r]


@leaf
def _maximise_component(skewed: bool, sums: np.ndarray, component: np.ndarray, small: np.ndarray) -> None:
    """Regress r on 1 and the half-normal T of y = μ + ΔT + noise, with weights U.

    With M = (1 + λ'λ)^-½, E[UT|y] = M(Aκ + η) and E[UT²|y] = M² + MA E[UT|y]. As A = a'r, their sums follow
    from those of κ and η.
    """
    p = sums.shape[1] - 1
    n, kappa, kappa_r, eta_r, slant = sums[p + 2, 0], sums[p, p], sums[p], sums[p + 1], component[SLANT]
    cross, shift, delta, scale = small[0], small[1], small[2], small[4:]
    m = 1 / math.sqrt(1 + _squared_skewness(component, cross, p))
    for r in range(p):
        cross[r] = m * (_scatter_times(sums, slant, r, p) + eta_r[r]) if skewed else 0.0  # S[UTr]
    first = m * (dot(slant, kappa_r, p) + eta_r[p]) if skewed else 0.0  # S[UT]
    second = m * m * n + m * dot(slant, cross, p)  # S[UT²]
    for r in range(p):
        delta[r] = (kappa * cross[r] - first * kappa_r[r]) / (kappa * second - first * first)
        shift[r] = (kappa_r[r] - first * delta[r]) / kappa
        component[LOCATION, r] += shift[r]
        slant[r] = delta[r]
        for c in range(r + 1):
            scale[r, c] = (sums[r, c] - shift[r] * kappa_r[c] - delta[r] * cross[c]) / n + delta[r] * delta[c]
    _invert_cholesky(scale, component, p)
    _times(component, slant, p)  # a = Σ⁻¹Δ / √(1 − Δ'Σ⁻¹Δ)
    stretch = 1 / math.sqrt(1 - dot(slant, slant, p))
    _transpose_times(component, slant, p)
    for r in range(p):
        slant[r] *= stretch


@leaf
def _total(values: np.ndarray) -> float:
    total = 0.0
    for k in range(len(values)):
        total += values[k]
    return total


@leaf
def maximise(skewed: bool, work: Work, theta: np.ndarray) -> None:
    """The M-step, in place. It leaves ν as it is, and likewise the transitions from a label never left."""
    g = len(work.sums)
    for j in range(g):
        _maximise_component(skewed, work.sums[j], theta[j], work.small)
    for j in range(g + 1):
        total = _total(work.counts[j])
        for k in range(g if total > 0 else 0):
            theta[j, ROOTS, k] = math.sqrt(work.counts[j, k] / total)


@leaf
def _differentiate_component(skewed: bool, sums: np.ndarray, component: np.ndarray, out: np.ndarray) -> None:
    """∂/∂μ = Σ⁻¹S[κr] − S[η]a, ∂/∂a = S[ηr], and ∂/∂L = n diag(L)⁻¹ − L S[κrr']."""
    p = sums.shape[1] - 1
    for r in range(p):
        out[LOCATION, r] = sums[p, r]
    _times(component, out[LOCATION], p)
    _transpose_times(component, out[LOCATION], p)
    for r in range(p):
        out[LOCATION, r] -= sums[p + 1, p] * component[SLANT, r]
        out[SLANT, r] = sums[p + 1, r] if skewed else 0.0
        for c in range(r + 1):
            out[FACTOR + r, c] = -_scatter_times(sums, component[FACTOR + r], c, p)
        out[FACTOR + r, r] += sums[p + 2, 0] / component[FACTOR + r, r]


@leaf
def _restrain(n_obs: float, component: np.ndarray, out: np.ndarray, small: np.ndarray, p: int) -> None:
    """Subtract the gradient of `restraint`, using ∂λ'λ/∂a = 2Σa and ∂λ'λ/∂L = −2LΣaa'Σ."""
    lean = small[0]
    length = _squared_skewness(component, lean, p)
    overshoot = _overshoot(length, n_obs)
    for r in range(p if overshoot else 0):
        out[SLANT, r] -= 2 * overshoot / length * lean[r]
        pull = 2 * overshoot / length * dot(component[FACTOR + r], lean, r + 1)
        for c in range(r + 1):
            out[FACTOR + r, c] += pull * lean[c]


@leaf
def differentiate(problem: Problem, work: Work, theta: np.ndarray, out: np.ndarray) -> None:
    """The gradient of the observed log-likelihood in θ, by Fisher's identity, less that of `restraint`."""
    g = len(work.sums)
    for j in range(g):
        _differentiate_component(problem.skewed, work.sums[j], theta[j], out[j])
        _restrain(problem.n_obs, theta[j], out[j], work.small, len(work.lanes) - 1)
    for j in range(g + 1):
        roots, total = theta[j, ROOTS], _total(work.counts[j])
        for k in range(g):
            excess = work.counts[j, k] / max(work.chances[j, k], LEAST_CHANCE) - total
            out[j, ROOTS, k] = 2 * roots[k] * excess / dot(roots, roots, g)
    for k in range(2):
        out[g, ANGLES, k] = work.scores[k] * nu_at_angle(problem.limits[k], theta[g, ANGLES, k])[1]


@leaf
def _precondition_component(
    n_obs: float, sums: np.ndarray, component: np.ndarray, x: np.ndarray, out: np.ndarray, small: np.ndarray
) -> None:
    p = sums.shape[1] - 1
    n, kappa, slant, lean = sums[p + 2, 0], sums[p, p], component[SLANT], small[0]
    length = _squared_skewness(component, lean, p)
    edge = sums[p + 2, 1] + max(0.0, dot(slant, sums[p + 1], p)) + 0.1 * n / (1 + length)
    _scale_times(component, x[LOCATION], out[LOCATION], p)
    along = edge * dot(lean, x[LOCATION], p) / (kappa + edge * length)
    for r in range(p):
        out[LOCATION, r] = (out[LOCATION, r] - along * lean[r]) / kappa
        out[SLANT, r] = x[SLANT, r]
    _times(component, out[SLANT], p)
    _transpose_times(component, out[SLANT], p)
    along = dot(slant, x[SLANT], p) * edge / (edge + min(2.0, 0.3 + 1e3 * _overshoot(length, n_obs)))
    for r in range(p):
        out[SLANT, r] = (out[SLANT, r] + along * slant[r]) / edge
        for c in range(r + 1):
            out[FACTOR + r, c] = dot(x[FACTOR + r], component[FACTOR + c], c + 1) / (2 * n if c == r else n)
        _transpose_times(component, out[FACTOR + r], r + 1)


@leaf
def precondition(n_obs: float, work: Work, theta: np.ndarray, x: np.ndarray, out: np.ndarray) -> None:
    """Multiply x by the inverse of the information that known labels would give, block by block.

    Applied to the gradient this is close to an EM step. With e = S[η(η + A)], which rows near the edge A = 0
    supply, the information is S[κ]Σ⁻¹ + e aa' on μ, about e(Σ⁻¹ + aa')⁻¹ on a, and a normal sample's on L.
    """
    g = len(work.sums)
    clear(out)
    for j in range(g):
        _precondition_component(n_obs, work.sums[j], theta[j], x[j], out[j], work.small)
    for j in range(g + 1):
        weight = dot(theta[j, ROOTS], theta[j, ROOTS], g) / (4 * max(_total(work.counts[j]), 1.0))
        for k in range(g):
            out[j, ROOTS, k] = weight * x[j, ROOTS, k]
    for k in range(2):
        out[g, ANGLES, k] = x[g, ANGLES, k] / n_obs
