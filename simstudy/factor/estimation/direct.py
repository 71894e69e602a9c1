"""Minimising a discrepancy over all the parameters at once, by Levenberg and Marquardt's method.

It serves confirmatory models and DWLS. The other exploratory fits are faster over Θ alone (`profile.py`).
The derivative of F/2 by parameter a is ½ tr(Σ_a G):

    kind          F                               G
    LIKELIHOOD    ln|Σ| − ln|R| + tr(RΣ⁻¹) − n    Σ⁻¹(Σ − R)Σ⁻¹
    GENERALISED   ½ tr[(R⁻¹(Σ − R))²]             R⁻¹(Σ − R)R⁻¹
    WEIGHTED      ½ Σ_ij w_ij (σ_ij − r_ij)²      w_ij (σ_ij − r_ij)

This file runs as it stands, and also through simstudy.kernels.jit: see `compiled.py`.
"""

import math
from typing import NamedTuple

import numpy as np

from simstudy.factor.estimation.algebra import along, inner, invert, plus, product, solve, transposed
from simstudy.factor.estimation.profile import BOUND
from simstudy.factor.structure import (
    Structure,
    common_part,
    frame_of,
    framed,
    information,
    residual_part,
    second_derivatives,
    slopes,
    vector_of,
    weighted_information,
)

LIKELIHOOD, GENERALISED, WEIGHTED = range(3)
MOST_STEPS = 300
NEAR = 3e-3
LEAST_DAMPING = 1e-10


class Task(NamedTuple):
    structure: Structure
    kind: int
    target: np.ndarray  # R
    weights: np.ndarray  # w, used only by WEIGHTED


class Trial(NamedTuple):
    vector: np.ndarray
    loadings: np.ndarray
    phi: np.ndarray
    theta: np.ndarray
    value: float  # F, and infinity where the likelihood's Σ is not positive definite
    slope: np.ndarray  # G
    inverse: np.ndarray  # the Σ⁻¹ or R⁻¹ in G


def evaluate(task: Task, vector: np.ndarray, inverse: np.ndarray, log_det: float) -> Trial:
    """F and G at the parameters (q,). `inverse` and `log_det` are those of R."""
    (loadings, phi), theta = common_part(task.structure, vector), residual_part(task.structure, vector)
    fitted = plus(product(product(loadings, phi), transposed(loadings)), 1.0, theta)
    residual, value = plus(fitted, -1.0, task.target), 0.0
    if task.kind == LIKELIHOOD:
        inverse, value = invert(fitted)
    if task.kind == WEIGHTED:
        slope = residual.copy()
        for i in along(0, len(slope)):
            for j in along(0, len(slope)):
                slope[i, j] *= task.weights[i, j]
    else:
        slope = product(product(inverse, residual), inverse)
    if task.kind == LIKELIHOOD:
        value -= log_det + inner(inverse.ravel(), residual.ravel())
    else:
        value = inner(slope.ravel(), residual.ravel()) / 2
    return Trial(vector, loadings, phi, theta, value, slope, inverse)


def derivatives(task: Task, at: Trial, promise: float) -> tuple[np.ndarray, np.ndarray]:
    """The gradient and the Hessian of F/2.

    The Hessian is exact once the last step's `promise`, the decrease that it predicted, is below `NEAR`.
    Until then it is the expected one, which is a safer guide.
    """
    structure, frame, exact = task.structure, frame_of(at.loadings, at.phi), promise < NEAR
    slope = framed(frame, at.slope)
    if task.kind == WEIGHTED:
        hessian = weighted_information(structure, frame, task.weights)
    else:
        inverse = framed(frame, at.inverse)
        other = plus(inverse, -2.0, slope) if exact and task.kind == LIKELIHOOD else inverse
        hessian = information(structure, inverse, other)
    if exact:
        hessian = plus(hessian, 1.0, second_derivatives(structure, at.phi, slope))
    return slopes(structure, slope), hessian


def bounded(structure: Structure, vector: np.ndarray) -> np.ndarray:
    """Raise each θ_ii to the bound, in place."""
    for a in range(structure.theta_at, structure.theta_at + structure.n):
        vector[a] = max(vector[a], BOUND / 2)
    return vector


def minimise(task: Task, start: np.ndarray, steps: int) -> tuple[Trial, bool, np.ndarray]:
    """Descend from the parameters `start` (q,), or from `principal_start` if there are none.

    Return the last point, with each factor's first free loading positive; whether it is a minimum; and the
    information (q, q) there, which is the expected Hessian of F/2.
    """
    structure, (inverse, log_det) = task.structure, invert(task.target)
    start = start.copy() if len(start) else principal_start(structure, task.target)
    at, converged = descend(
        task, evaluate(task, bounded(structure, start), inverse, log_det), steps, inverse, log_det
    )
    at = evaluate(task, signed(structure, at), inverse, log_det)
    return at, converged, derivatives(task, at, math.inf)[1]


def signed(structure: Structure, at: Trial) -> np.ndarray:
    """The parameters (q,) with factors reflected, so that each one's first free loading is positive."""
    n, k, u, v, theta_at, phi_at = structure
    vector, signs = at.vector.copy(), np.zeros(k)
    for a in range(theta_at):
        if not signs[v[a] - n]:
            signs[v[a] - n] = math.copysign(1.0, vector[a])
        vector[a] *= signs[v[a] - n]
    for a in along(phi_at, len(u)):
        vector[a] *= signs[u[a] - n - k] * signs[v[a] - n - k]
    return vector


def descend(task: Task, at: Trial, steps: int, inverse: np.ndarray, log_det: float) -> tuple[Trial, bool]:
    """Take damped Newton steps, keeping each θ_ii at or above the bound. Also say if they converged."""
    structure = task.structure
    damping, promise = LEAST_DAMPING, math.inf
    for _ in range(min(steps, MOST_STEPS) if at.value < math.inf else 0):
        exact = promise < NEAR
        slope, hessian = derivatives(task, at, promise)
        for a in range(structure.theta_at, structure.theta_at + structure.n):
            if at.vector[a] <= BOUND / 2 and slope[a] > 0:  # held at the bound
                for b in along(0, len(slope)):
                    hessian[a, b] = hessian[b, a] = 0.0
                hessian[a, a], slope[a] = 1.0, 0.0
        while True:
            damped = hessian.copy()
            for a in range(len(slope)):
                damped[a, a] += damping
            step, definite = solve(damped, slope)
            if definite:
                trial = evaluate(task, bounded(structure, plus(at.vector, -1.0, step)), inverse, log_det)
                if trial.value <= at.value + 1e-13 * (1 + at.value):
                    break
            if damping > 1e10:
                return at, False
            damping = max(8 * damping, 1e-4)
        at, promise = trial, inner(slope, step)
        # An undamped Newton step squares the error, so the last one need not be tiny.
        if promise < (1e-9 if exact and damping < 1e-7 else 1e-15) and damping < 1e-2:
            return at, True
        damping = max(damping / 10, LEAST_DAMPING)
    return at, False


def principal_start(structure: Structure, target: np.ndarray) -> np.ndarray:
    """Each factor as the first principal axis of its own indicators, and Φ from the axes' covariances."""
    n, k, u, v, theta_at, _ = structure
    axes, overlap, reduced = np.zeros((k, n)), np.zeros(n), target.copy()
    for a in range(theta_at):
        axes[v[a] - n, u[a]] = math.sin(a + 1.0) / 10  # a little of every direction
        overlap[u[a]] += 1
    for a in range(theta_at):  # and much of the signs that the factor's other indicators suggest
        f, i = v[a] - n, u[a]
        axes[f, i] += math.copysign(0.7, inner(axes[f], target[i]))
    for _ in range(4):
        for i in range(n):
            reduced[i, i] = 0.0
        for a in range(theta_at):
            reduced[u[a], u[a]] += min(axes[v[a] - n, u[a]] ** 2, 0.9) / overlap[u[a]]
        images, sizes = product(axes, reduced), np.empty(k)
        for f in range(k):
            sizes[f] = math.sqrt(abs(inner(axes[f], images[f])) + 1e-12)
        for a in along(0, theta_at):
            axes[v[a] - n, u[a]] = images[v[a] - n, u[a]] / sizes[v[a] - n]
    phi, theta = product(product(axes, reduced), transposed(axes)), np.zeros((n, n))
    for f in range(k):
        for g in range(f + 1, k):
            phi[f, g] /= (inner(axes[f], axes[f]) * inner(axes[g], axes[g]) + 1e-12) * (theta_at / n) ** 2
    for i in range(n):
        theta[i, i] = max(1 - reduced[i, i], 0.1)
    for a in along(0, theta_at):
        axes[v[a] - n, u[a]] /= overlap[u[a]] ** 0.5
    start = vector_of(structure, transposed(axes), phi, theta)
    while invert(common_part(structure, start)[1])[1] == math.inf:
        for a in along(structure.phi_at, len(u)):
            start[a] *= 0.7
    return start
