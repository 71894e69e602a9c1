"""The gradient of the log-likelihood, and the metric in which EM is a gradient step, from an E-step's sums.

Below, r = y − μ at the present μ, and n = S[1]. `sums` is one component's part of `Workspace.sums`.
"""

import math

import numpy as np

from simstudy.kernels.jit import leaf
from simstudy.kernels.linalg import dot
from simstudy.mixture.em.expectation import LEAST_CHANCE, clear, solve_transposed
from simstudy.mixture.em.maximisation import scatter_times, total, whiten, whiten_transposed
from simstudy.mixture.em.parameters import (
    ANGLES,
    LOCATION,
    ROOTS,
    SLANT,
    WHITENER,
    Specification,
    nu_at_angle,
)
from simstudy.mixture.em.workspace import SQUARED_SKEWNESS, Workspace


@leaf
def _scale_times(component: np.ndarray, x: np.ndarray, out: np.ndarray, p: int) -> None:
    """out = Σx = L⁻¹L'⁻¹x."""
    solve_transposed(component, x, out, p)
    for r in range(p):
        out[r] = (out[r] - dot(component[WHITENER + r], out, r)) / component[WHITENER + r, r]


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
def restraint(n_obs: float, classes: np.ndarray) -> float:
    """The penalty Σ overshoot², which stops a skewness that diverges and is zero for any other."""
    found = 0.0
    for j in range(classes.shape[1]):
        found += _overshoot(classes[SQUARED_SKEWNESS, j], n_obs) ** 2
    return found


@leaf
def _differentiate_component(skewed: bool, sums: np.ndarray, component: np.ndarray, out: np.ndarray) -> None:
    """∂/∂μ = Σ⁻¹S[κr] − S[η]a, ∂/∂a = S[ηr], and ∂/∂L = n diag(L)⁻¹ − L S[κrr']."""
    p = sums.shape[1] - 1
    for r in range(p):
        out[LOCATION, r] = sums[p, r]
    whiten(component, out[LOCATION], p)
    whiten_transposed(component, out[LOCATION], p)
    for r in range(p):
        out[LOCATION, r] -= sums[p + 1, p] * component[SLANT, r]
        out[SLANT, r] = sums[p + 1, r] if skewed else 0.0
        for c in range(r + 1):
            out[WHITENER + r, c] = -scatter_times(sums, component[WHITENER + r], c, p)
        out[WHITENER + r, r] += sums[p + 2, 0] / component[WHITENER + r, r]


@leaf
def _restrain(n_obs: float, component: np.ndarray, out: np.ndarray, lean: np.ndarray, p: int) -> None:
    """Subtract the gradient of `restraint`, using ∂λ'λ/∂a = 2Σa and ∂λ'λ/∂L = −2LΣaa'Σ."""
    length = _squared_skewness(component, lean, p)
    overshoot = _overshoot(length, n_obs)
    if not overshoot:
        return
    for r in range(p):
        out[SLANT, r] -= 2 * overshoot / length * lean[r]
        pull = 2 * overshoot / length * dot(component[WHITENER + r], lean, r + 1)
        for c in range(r + 1):
            out[WHITENER + r, c] += pull * lean[c]


@leaf
def differentiate(
    n_obs: float, model: Specification, work: Workspace, theta: np.ndarray, out: np.ndarray
) -> None:
    """The gradient of the observed log-likelihood in θ, by Fisher's identity, less that of `restraint`."""
    g = len(work.sums)
    for j in range(g):
        _differentiate_component(model.skewed, work.sums[j], theta[j], out[j])
        _restrain(n_obs, theta[j], out[j], work.vectors[0], len(work.lanes) - 1)
    for j in range(g + 1):
        roots, leaving = theta[j, ROOTS], total(work.counts[j])
        for k in range(g):
            excess = work.counts[j, k] / max(work.chances[j, k], LEAST_CHANCE) - leaving
            out[j, ROOTS, k] = 2 * roots[k] * excess / dot(roots, roots, g)
    for k in range(model.n_nu):
        nu, slope = nu_at_angle(model.limits, k, theta[g, ANGLES, k])
        out[g, ANGLES, k] = work.scores[k, 0] * slope / nu


@leaf
def _precondition_component(
    n_obs: float, sums: np.ndarray, component: np.ndarray, x: np.ndarray, out: np.ndarray, lean: np.ndarray
) -> None:
    p = sums.shape[1] - 1
    n, kappa, slant = sums[p + 2, 0], sums[p, p], component[SLANT]
    length = _squared_skewness(component, lean, p)
    edge = sums[p + 2, 1] + max(0.0, dot(slant, sums[p + 1], p)) + 0.1 * n / (1 + length)
    _scale_times(component, x[LOCATION], out[LOCATION], p)
    along = edge * dot(lean, x[LOCATION], p) / (kappa + edge * length)
    for r in range(p):
        out[LOCATION, r] = (out[LOCATION, r] - along * lean[r]) / kappa
        out[SLANT, r] = x[SLANT, r]
    whiten(component, out[SLANT], p)
    whiten_transposed(component, out[SLANT], p)
    along = dot(slant, x[SLANT], p) * edge / (edge + min(2.0, 0.3 + 1e3 * _overshoot(length, n_obs)))
    for r in range(p):
        out[SLANT, r] = (out[SLANT, r] + along * slant[r]) / edge
        for c in range(r + 1):
            out[WHITENER + r, c] = dot(x[WHITENER + r], component[WHITENER + c], c + 1) / (
                2 * n if c == r else n
            )
        whiten_transposed(component, out[WHITENER + r], r + 1)


@leaf
def precondition(n_obs: float, work: Workspace, theta: np.ndarray, x: np.ndarray, out: np.ndarray) -> None:
    """Multiply x by the inverse of the information that known labels would give, block by block.

    Applied to the gradient this is close to an EM step. With e = S[η(η + A)], which rows near the edge A = 0
    supply, the information is S[κ]Σ⁻¹ + e aa' on μ, about e(Σ⁻¹ + aa')⁻¹ on a, and a normal sample's on L.
    """
    g = len(work.sums)
    clear(out)
    for j in range(g):
        _precondition_component(n_obs, work.sums[j], theta[j], x[j], out[j], work.vectors[0])
    for j in range(g + 1):
        weight = dot(theta[j, ROOTS], theta[j, ROOTS], g) / (4 * max(total(work.counts[j]), 1.0))
        for k in range(g):
            out[j, ROOTS, k] = weight * x[j, ROOTS, k]
    for k in range(2):
        out[g, ANGLES, k] = x[g, ANGLES, k] / n_obs
