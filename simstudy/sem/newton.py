"""Minimising a discrepancy over all parameters at once, by the method of Levenberg and Marquardt (1963).

With T the target and Σ the implied matrix, the derivative of F/2 by parameter a is ½ tr(Σ_a G):

    discrepancy   F                               G
    LIKELIHOOD    ln|Σ| − ln|T| + tr(TΣ⁻¹) − p    Σ⁻¹(Σ − T)Σ⁻¹
    GENERALISED   ½ tr[(T⁻¹(Σ − T))²]             T⁻¹(Σ − T)T⁻¹
    WEIGHTED      ½ Σ_ij w_ij (σ_ij − t_ij)²      w_ij (σ_ij − t_ij)

Each group's part is multiplied by its share of the observations. The steps use the expected Hessian (Fisher's
scoring) until they are near the minimum, and then the exact one. A step's *decrement* is the decrease in F
that it predicts.

This file runs as Python and also as machine code: see `algebra.Compilable`.
"""

import math
from typing import NamedTuple

import numpy as np

from simstudy.factor.estimation.algebra import (
    Compilable,
    along,
    inner,
    invert,
    plus,
    product,
    solve,
    transposed,
)
from simstudy.sem.derivatives import (
    Layout,
    State,
    add_traces,
    add_weighted_products,
    by_parameter,
    coupling,
    framed,
    slopes,
    state_at,
)

LIKELIHOOD, GENERALISED, WEIGHTED = range(3)
NEAR = 0.05  # a decrement
LEAST_DAMPING = 1e-11
FAR = 1e4  # a parameter that moves so far, in units of its first curvature, is on its way to infinity


class Task(NamedTuple):
    """What to minimise, but for the sample."""

    layout: Layout
    discrepancy: int
    shares: np.ndarray  # (G,), each group's share of the observations
    weights: np.ndarray  # w (p, p), with the shares in it. Only WEIGHTED uses it
    bounded: np.ndarray  # the parameters that have a lower bound
    bounds: np.ndarray
    steps: int
    tolerance: float  # the decrement that may be left


class Target(NamedTuple):
    """One sample."""

    matrix: np.ndarray  # T
    centre: np.ndarray  # the means
    inverse: np.ndarray
    log_det: float


class Trial(NamedTuple):
    parameters: np.ndarray
    state: State
    value: float  # F, and infinity where the likelihood's Σ is not positive definite
    slope: np.ndarray  # G
    inverse: np.ndarray  # the Σ⁻¹ or T⁻¹ in G


def invert_groups(matrix: np.ndarray, shares: np.ndarray) -> tuple[np.ndarray, float]:
    """A block diagonal matrix's inverse, and the mean ln det of its blocks, which is +∞ unless definite."""
    if len(shares) == 1:
        return invert(matrix)
    size, inverse, log_det = len(matrix) // len(shares), np.zeros(matrix.shape), 0.0
    for g in range(len(shares)):
        own = slice(g * size, (g + 1) * size)
        (block, part), place = invert(matrix[own, own].copy()), inverse[own, own]
        log_det += shares[g] * part
        for i in along(0, size):
            for j in along(0, size):
                place[i, j] = block[i, j]
    return inverse, log_det


def by_share(matrix: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """A block diagonal matrix with each block multiplied by its share."""
    if len(shares) == 1:
        return matrix
    found = matrix.copy()
    blocks = found.reshape(len(shares), -1)
    for g in range(len(shares)):
        for a in along(0, blocks.shape[1]):
            blocks[g, a] *= shares[g]
    return found


def evaluate(task: Task, target: Target, parameters: np.ndarray) -> Trial:
    """F and G at the parameters (q,), which are first raised to their bounds in place."""
    for k in along(0, len(task.bounded)):
        parameters[task.bounded[k]] = np.maximum(parameters[task.bounded[k]], task.bounds[k])
    state = state_at(task.layout, parameters, target.centre)
    residual, inverse, log_det = plus(state.fitted, -1.0, target.matrix), target.inverse, 0.0
    if task.discrepancy == LIKELIHOOD:
        inverse, log_det = invert_groups(state.fitted, task.shares)
    shared = by_share(inverse, task.shares)
    if task.discrepancy == WEIGHTED:
        slope = residual.copy()
        for i in along(0, len(slope)):
            for j in along(0, len(slope)):
                slope[i, j] *= task.weights[i, j]
    else:
        slope = product(product(shared, residual), inverse)
    if task.discrepancy == LIKELIHOOD:
        value = log_det - target.log_det - inner(shared.ravel(), residual.ravel())
    else:
        value = inner(slope.ravel(), residual.ravel()) / 2
    return Trial(parameters, state, value, slope, inverse)


def derivatives(task: Task, at: Trial, exact: bool) -> tuple[np.ndarray, np.ndarray]:
    """The gradient of F/2, and its Hessian: the `exact` one, or else the expected one."""
    layout, frame = task.layout, at.state.frame
    slope, hessian = framed(frame, at.slope), np.zeros((len(layout.u), len(layout.u)))
    if task.discrepancy == WEIGHTED:
        add_weighted_products(hessian, layout, frame, task.weights)
    else:
        inverse = framed(frame, at.inverse)
        shared = inverse if len(task.shares) == 1 else framed(frame, by_share(at.inverse, task.shares))
        if exact and task.discrepancy == LIKELIHOOD:
            shared = plus(shared, -2.0, slope)
        add_traces(hessian, layout, inverse, shared)
    if exact:
        add_traces(hessian, layout, slope, coupling(layout, at.state))
    gradient = by_parameter(layout, slopes(layout, slope).reshape(-1, 1)).ravel()
    return gradient, by_parameter(layout, transposed(by_parameter(layout, hessian)))


def hold_at_bounds(task: Task, at: Trial, gradient: np.ndarray, hessian: np.ndarray) -> None:
    """Take out of the next step each parameter that presses on its bound."""
    for k in range(len(task.bounded)):
        a = task.bounded[k]
        if at.parameters[a] <= task.bounds[k] and gradient[a] > 0:
            curvature = abs(hessian[a, a])
            for b in along(0, len(gradient)):
                hessian[a, b] = hessian[b, a] = 0.0
            hessian[a, a], gradient[a] = curvature, 0.0


def descend(task: Task, target: Target, start: np.ndarray) -> tuple[Trial, bool]:
    """Take damped steps from the parameters `start`. Return the last point, and whether it is a minimum."""
    at, q = evaluate(task, target, start.copy()), len(start)
    if q == 0 or not at.value < math.inf:
        return at, at.value < math.inf
    damping, decrement, scale, first_scale = LEAST_DAMPING, math.inf, np.zeros(q), np.zeros(q)
    for count in range(task.steps):
        exact, previous = decrement < NEAR, decrement
        gradient, hessian = derivatives(task, at, exact)
        curvatures = hessian.ravel()[:: q + 1]
        for a in along(0, q):  # damping by the largest curvature so far needs no units (Moré, 1978)
            scale[a] = np.maximum(scale[a], curvatures[a] + 1e-300)
        if count == 0:
            first_scale = scale.copy()
        hold_at_bounds(task, at, gradient, hessian)
        while True:
            damped = hessian.copy()
            diagonal = damped.ravel()[:: q + 1]
            for a in along(0, q):
                diagonal[a] += damping * scale[a]
            step, definite = solve(damped, gradient)
            if definite:
                trial, decrement = (
                    evaluate(task, target, plus(at.parameters, -1.0, step)),
                    inner(gradient, step),
                )
                rounding = 1e-13 * (1 + at.value) if decrement > 1e-11 else 1e-9
                if trial.value <= at.value + rounding:
                    break
            if damping > 1e10:
                return at, False
            damping = max(8 * damping, 1e-4)
        at = trial
        left = decrement
        if exact and damping < 1e-7 and decrement < previous:  # an undamped Newton step squares the error
            left *= (decrement / previous) ** 2
        if left < task.tolerance and damping < 1e-2:
            return at, True
        moved = plus(at.parameters, -1.0, start)
        for a in along(0, q):
            moved[a] *= np.sqrt(first_scale[a])
        if inner(moved, moved) > FAR * FAR:
            break
        damping = max(damping / 10, LEAST_DAMPING)
    return at, False


def minimise(task: Task, matrix: np.ndarray, centre: np.ndarray, start: np.ndarray) -> tuple[Trial, bool]:
    """`descend` towards one sample's matrix (p, p) and means (p,)."""
    inverse, log_det = (matrix, 0.0) if task.discrepancy == WEIGHTED else invert_groups(matrix, task.shares)
    return descend(task, Target(matrix, centre, inverse, log_det), start)


class Minima(NamedTuple):
    """The results for r samples."""

    parameters: np.ndarray  # (r, q)
    discrepancy: np.ndarray  # (r,)
    converged: np.ndarray  # (r,)
    fitted: np.ndarray  # (r, p, p)
    inverse_information: np.ndarray  # (r, q, q), for one observation. A fit without it has not converged


@Compilable
def minimise_each(
    task: Task, matrices: np.ndarray, centres: np.ndarray, starts: np.ndarray, found: Minima
) -> None:
    """Fill `found` for samples (r, p, p) and (r, p), from starts (r, q). Its last field may be empty."""
    for r in range(len(starts)):
        at, converged = minimise(task, matrices[r], centres[r], starts[r])
        found.discrepancy[r], found.converged[r] = at.value, converged
        copy_into(found.parameters[r], at.parameters)
        copy_into(found.fitted[r].ravel(), at.state.fitted.ravel())
        if found.inverse_information.size:
            inverse, log_det = invert(derivatives(task, at, False)[1])
            copy_into(found.inverse_information[r].ravel(), inverse.ravel())
            found.converged[r] = converged and log_det < math.inf


def copy_into(place: np.ndarray, values: np.ndarray) -> None:
    for a in along(0, len(values)):
        place[a] = values[a]
