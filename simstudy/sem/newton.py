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
    diagonal,
    inner,
    invert,
    plus,
    product,
    solve,
    transposed,
)
from simstudy.sem.derivatives import (
    State,
    add_traces,
    add_weighted_products,
    by_parameter,
    coupling,
    entries_at,
    framed,
    slopes,
    state_at,
)
from simstudy.sem.layout import Layout

LIKELIHOOD, GENERALISED, WEIGHTED = range(3)
NEAR = 0.05  # a decrement
LEAST_DAMPING = 1e-11
FAR = 1e4  # a parameter that moves so far, in units of its first curvature, is on its way to infinity


class Task(NamedTuple):
    """What to minimise, but for the sample."""

    layout: Layout
    discrepancy: int
    shares: np.ndarray  # (G,), each group's share of the observations
    weights: np.ndarray  # w (G, p, p). Only WEIGHTED uses it
    bounded: np.ndarray  # the parameters that have a lower bound
    bounds: np.ndarray
    steps: int
    tolerance: float  # the decrement that may be left


class Target(NamedTuple):
    """One sample."""

    matrices: np.ndarray  # each group's T, (G, p, p)
    centres: np.ndarray  # the means, (G, p)
    inverses: np.ndarray  # (G, p, p). WEIGHTED has none
    log_dets: np.ndarray  # (G,)


class GroupFit(NamedTuple):
    state: State
    value: float  # F, and infinity where the likelihood's Σ is not positive definite
    slope: np.ndarray  # G
    inverse: np.ndarray  # the Σ⁻¹ or T⁻¹ in G


class Trial(NamedTuple):
    parameters: np.ndarray
    value: float
    groups: list[GroupFit]


def target_of(task: Task, matrices: np.ndarray, centres: np.ndarray) -> Target:
    inverses, log_dets = matrices.copy(), np.zeros(len(matrices))
    if task.discrepancy != WEIGHTED:
        for g in range(len(matrices)):
            inverse, log_dets[g] = invert(matrices[g])
            copy_into(inverses[g].ravel(), inverse.ravel())
    return Target(matrices, centres, inverses, log_dets)


def evaluate(task: Task, target: Target, parameters: np.ndarray) -> Trial:
    """F at the parameters (q,), which are first raised to their bounds in place."""
    for k in along(0, len(task.bounded)):
        parameters[task.bounded[k]] = np.maximum(parameters[task.bounded[k]], task.bounds[k])
    entries, groups, value = entries_at(task.layout, parameters), [], 0.0
    for g in range(len(entries)):
        groups.append(evaluate_group(task, target, g, state_at(task.layout, entries[g], target.centres[g])))
        value += task.shares[g] * groups[g].value
    return Trial(parameters, value, groups)


def evaluate_group(task: Task, target: Target, g: int, state: State) -> GroupFit:
    residual, inverse, log_det = plus(state.fitted, -1.0, target.matrices[g]), target.inverses[g], 0.0
    if task.discrepancy == LIKELIHOOD:
        inverse, log_det = invert(state.fitted)
    if task.discrepancy == WEIGHTED:
        slope = residual.copy()
        for i in along(0, len(slope)):
            for j in along(0, len(slope)):
                slope[i, j] *= task.weights[g, i, j]
    else:
        slope = product(product(inverse, residual), inverse)
    if task.discrepancy == LIKELIHOOD:
        value = log_det - target.log_dets[g] - inner(inverse.ravel(), residual.ravel())
    else:
        value = inner(slope.ravel(), residual.ravel()) / 2
    return GroupFit(state, value, slope, inverse)


def derivatives(task: Task, at: Trial, exact: bool) -> tuple[np.ndarray, np.ndarray]:
    """The gradient of F/2, and its Hessian: the `exact` one, or else the expected one."""
    layout, terms = task.layout, len(task.layout.u)
    gradient, hessian = np.empty((terms, 1)), np.zeros((terms, terms))
    for g in range(len(at.groups)):
        own_gradient, own_hessian = group_derivatives(task, g, at.groups[g], exact)
        first, share = layout.ends[g], task.shares[g]
        part, block = gradient[first:], hessian[first:, first:]
        for a in along(0, len(own_gradient)):
            part[a, 0] = share * own_gradient[a]
            for b in along(0, len(own_gradient)):
                block[a, b] = share * own_hessian[a, b]
    hessian = by_parameter(layout, transposed(by_parameter(layout, hessian)))
    return by_parameter(layout, gradient).ravel(), hessian


def group_derivatives(task: Task, g: int, at: GroupFit, exact: bool) -> tuple[np.ndarray, np.ndarray]:
    """Those of one group's F/2, by its own terms."""
    layout, frame = task.layout, at.state.frame
    u, v = layout.u[layout.ends[g] : layout.ends[g + 1]], layout.v[layout.ends[g] : layout.ends[g + 1]]
    slope, hessian = framed(frame, at.slope), np.zeros((len(u), len(u)))
    if task.discrepancy == WEIGHTED:
        add_weighted_products(hessian, frame, task.weights[g], u, v, layout.simple[g])
    else:
        inverse = framed(frame, at.inverse)
        second = plus(inverse, -2.0, slope) if exact and task.discrepancy == LIKELIHOOD else inverse
        add_traces(hessian, inverse, second, u, v)
    if exact:
        add_traces(hessian, slope, coupling(at.state), u, v)
    return slopes(slope, u, v), hessian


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
        curvatures = diagonal(hessian)
        for a in along(0, q):  # damping by the largest curvature so far needs no units (Moré, 1978)
            scale[a] = np.maximum(scale[a], curvatures[a] + 1e-300)
        if count == 0:
            first_scale = scale.copy()
        hold_at_bounds(task, at, gradient, hessian)
        while True:
            damped = hessian.copy()
            on_diagonal = diagonal(damped)
            for a in along(0, q):
                on_diagonal[a] += damping * scale[a]
            step, definite = solve(damped, gradient)
            if definite:
                decrement = inner(gradient, step)
                trial = evaluate(task, target, plus(at.parameters, -1.0, step))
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


class Minima(NamedTuple):
    """The results for r samples."""

    parameters: np.ndarray  # (r, q)
    discrepancy: np.ndarray  # (r,)
    converged: np.ndarray  # (r,)
    fitted: np.ndarray  # (r, G, p, p)
    inverse_information: np.ndarray  # (r, q, q), for one observation. A fit without it has not converged


@Compilable
def minimise_each(
    task: Task, matrices: np.ndarray, centres: np.ndarray, starts: np.ndarray, found: Minima
) -> None:
    """Fill `found` for samples (r, G, p, p) and (r, G, p), from starts (r, q). Its last may be empty."""
    for r in range(len(starts)):
        at, converged = descend(task, target_of(task, matrices[r], centres[r]), starts[r])
        found.discrepancy[r], found.converged[r] = at.value, converged
        copy_into(found.parameters[r], at.parameters)
        for g in range(len(at.groups)):
            copy_into(found.fitted[r, g].ravel(), at.groups[g].state.fitted.ravel())
        if found.inverse_information.size:
            inverse, log_det = invert(derivatives(task, at, False)[1])
            copy_into(found.inverse_information[r].ravel(), inverse.ravel())
            found.converged[r] = converged and log_det < math.inf


def copy_into(place: np.ndarray, values: np.ndarray) -> None:
    for a in along(0, len(values)):
        place[a] = values[a]
