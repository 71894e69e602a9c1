"""The M-step, from the sums of the E-step (Cabral, Lachos and Prates, 2012).

A component is y = μ + ΔT + noise, where T is half-normal, the noise is normal with covariance Γ, and both
are divided by √U. So the step is a weighted regression of y on 1 and T. Below, r = y − μ at the present μ.
"""

import math

import numpy as np

from simstudy.kernels.jit import leaf
from simstudy.kernels.linalg import dot, invert_cholesky
from simstudy.mixture.em.covariances import constrain
from simstudy.mixture.em.parameters import ANGLES, LOCATION, ROOTS, SLANT, WHITENER, Specification
from simstudy.mixture.em.workspace import SQUARED_SKEWNESS, Workspace

# The penalty on each class's skewness is C1 log(1 + C2 λ'λ) (Azzalini and Arellano-Valle, 2013).
C1, C2 = 0.876, 0.856
LONGEST_NU_STEP = 0.5  # in log ν


@leaf
def whiten(component: np.ndarray, x: np.ndarray, p: int) -> None:
    """x ← Lx."""
    for r in range(p - 1, -1, -1):
        x[r] = dot(component[WHITENER + r], x, r + 1)


@leaf
def whiten_transposed(component: np.ndarray, x: np.ndarray, p: int) -> None:
    """x ← L'x."""
    for c in range(p):
        x[c] *= component[WHITENER + c, c]
        for r in range(c + 1, p):
            x[c] += component[WHITENER + r, c] * x[r]


@leaf
def scatter_times(sums: np.ndarray, x: np.ndarray, r: int, p: int) -> float:
    """Entry r of S[κrr']x, from one component's part of `Workspace.sums`."""
    entry = dot(sums[r], x, r)
    for c in range(r, p):
        entry += sums[c, r] * x[c]
    return entry


@leaf
def total(values: np.ndarray) -> float:
    found = 0.0
    for k in range(len(values)):
        found += values[k]
    return found


@leaf
def _regress(
    skewed: bool,
    squared_skewness: float,
    ridge: float,
    rounding: np.ndarray,
    sums: np.ndarray,
    component: np.ndarray,
    delta: np.ndarray,
    scatter: np.ndarray,
    vectors: np.ndarray,
) -> None:
    """Move μ, and set Δ and the scatter W about μ + ΔT.

    With M = (1 + λ'λ)^-½, E[UT|y] = M(Aκ + η) and E[UT²|y] = M² + MA E[UT|y]. As A = a'r, their sums follow
    from those of κ and η. The ridge on Δ is the tangent of the penalty, and rounding adds S[κ]H to W.
    """
    p = len(scatter)
    kappa, slant, cross, shift = sums[p, p], component[SLANT], vectors[-2], vectors[-1]
    m = 1 / math.sqrt(1 + squared_skewness)
    for r in range(p):
        cross[r] = m * (scatter_times(sums, slant, r, p) + sums[p + 1, r]) if skewed else 0.0  # S[UTr]
    first = m * (dot(slant, sums[p], p) + sums[p + 1, p]) if skewed else 0.0  # S[UT]
    second = m * m * sums[p + 2, 0] + m * dot(slant, cross, p) + ridge  # S[UT²]
    for r in range(p):
        delta[r] = (kappa * cross[r] - first * sums[p, r]) / (kappa * second - first * first)
        shift[r] = (sums[p, r] - first * delta[r]) / kappa
        component[LOCATION, r] += shift[r]
        for c in range(r + 1):
            scatter[r, c] = scatter[c, r] = sums[r, c] - shift[r] * sums[p, c] - delta[r] * cross[c]
        scatter[r, r] += kappa * rounding[r]


@leaf
def _set_scale(gamma: np.ndarray, delta: np.ndarray, component: np.ndarray) -> None:
    """Set L from Σ = Γ + ΔΔ', and a = Σ⁻¹Δ / √(1 − Δ'Σ⁻¹Δ). Γ and Δ are overwritten."""
    p = len(gamma)
    for r in range(p):
        for c in range(r + 1):
            gamma[r, c] += delta[r] * delta[c]
    invert_cholesky(gamma, component[WHITENER:], p)
    whiten(component, delta, p)
    stretch = 1 / math.sqrt(1 - dot(delta, delta, p))
    whiten_transposed(component, delta, p)
    for r in range(p):
        component[SLANT, r] = stretch * delta[r]


@leaf
def _clip(value: float, limit: float) -> float:
    return limit if value > limit else -limit if value < -limit else value


@leaf
def _move_nu(n_nu: int, limits: np.ndarray, scores: np.ndarray, angles: np.ndarray) -> None:
    """Take a scoring step in log ν. Two entries each take half of theirs, since they are correlated."""
    for k in range(n_nu):
        step = _clip(scores[k, 0] / (n_nu * scores[k, 1]), LONGEST_NU_STEP)
        angles[k] = math.asin(_clip(math.sin(angles[k]) + 2 * step / (limits[k, 1] - limits[k, 0]), 1.0))


@leaf
def skewness_penalty(classes: np.ndarray) -> float:
    penalty = 0.0
    for j in range(classes.shape[1]):
        penalty += C1 * math.log(1 + C2 * classes[SQUARED_SKEWNESS, j])
    return penalty


@leaf
def maximise(model: Specification, rounding: np.ndarray, work: Workspace, theta: np.ndarray) -> None:
    """The M-step, in place. The transitions from a label that is never left stay as they are."""
    sums, counts, classes = work.sums, work.counts, work.classes
    matrices, vectors = work.matrices, work.vectors
    g = len(sums)
    for j in range(g):
        length = classes[SQUARED_SKEWNESS, j]
        ridge = 2 * C1 * C2 / (1 + C2 * length) if model.penalised else 0.0
        _regress(model.skewed, length, ridge, rounding, sums[j], theta[j], vectors[j], matrices[j], vectors)
    constrain(model.own, model.diagonal, theta, sums, classes, matrices, vectors)
    for j in range(g):
        _set_scale(matrices[j], vectors[j], theta[j])
    for j in range(g + 1):
        leaving = total(counts[j])
        if leaving > 0:
            for k in range(g):
                theta[j, ROOTS, k] = math.sqrt(counts[j, k] / leaving)
    if model.moves_nu:
        _move_nu(model.n_nu, model.limits, work.scores, theta[g, ANGLES])
