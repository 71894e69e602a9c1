"""Newton's method from one start, within the bound Θ ⪰ 0.005 I.

A variable without edges has a simple bound, at which it is held. For linked variables the bound is curved:
once it blocks the steps, τ times a logarithmic barrier is added, and τ is then lowered in stages to 1e-10.
`predicted` is the decrease in the discrepancy that the gradient predicts for a step.
This file runs as Python and also as machine code: see `algebra.Compilable`.
"""

import math

import numpy as np

from simstudy.factor.estimation.algebra import add_traces, along, diagonal, inner, plus, solve
from simstudy.factor.estimation.profile import (
    BOUND,
    ProfilePoint,
    ProfileProblem,
    barrier,
    evaluate,
    feasible,
    gradient,
    hessian,
    traces,
)

CONVERGED, JOINED, STOPPED = range(3)
LEAST_DAMPING = 1e-11
LAST_TAU = 1e-10
NEAR = 0.05  # the expected Hessian is the safer guide until a step's predicted decrease is below this


def descend(
    problem: ProfileProblem, theta: np.ndarray, rival: np.ndarray, record: float, most: int, first_tau: float
) -> tuple[ProfilePoint, int, int]:
    """Minimise from `theta`. Return the last point, how the descent ended, and its steps (up to `most`).

    `rival` is the best minimum so far, and `record` its value. The descent ends early, as `JOINED`, if its
    next step would land near `rival`, and as `STOPPED` if it cannot get below `record`.
    """
    point = lowest = evaluate(problem, theta)
    damping, predicted, tau, last_tau, blocked = LEAST_DAMPING, math.inf, 0.0, 0.0, 0
    for count in range(1, most + 1):
        exact = predicted < NEAR or count > 5
        slope, curvature = derivatives(problem, point, exact, tau, last_tau)
        step, damping = bounded_step(problem, point.theta, slope, curvature, damping)
        predicted, last_tau = -inner(slope, step), tau
        if exact and point.value > record and is_near(plus(point.theta, 1.0, step), rival, 0.02):
            return point, JOINED, count
        point, length, outside = line_search(problem, point, step, predicted, tau)
        damping = max(damping / 10, LEAST_DAMPING) if length == 1 or outside else max(damping * 10, 1e-4)
        blocked += outside
        if point.value < lowest.value:
            lowest = point
        if tau == 0 and (blocked == 3 or (outside and length == 0)):
            tau = last_tau = first_tau  # also move away from the bound, near which steps must be short
            point = evaluate(problem, shifted(point.theta, problem.linked, 2 * tau))
        elif tau > LAST_TAU:
            if predicted < tau / 2 or length == 0:
                if point.value - tau * (problem.k + 2) > record:
                    return point, STOPPED, count
                tau = max(tau / 15, LAST_TAU)
        elif length == 0:
            return point, CONVERGED if predicted < 1e-8 else STOPPED, count
        elif predicted < 1e-16 or (predicted < 1e-11 and inner(step, step) < 1e-10):
            return point, CONVERGED, count
    return lowest, STOPPED, most


def shifted(theta: np.ndarray, chosen: np.ndarray, amount: float) -> np.ndarray:
    """θ with `amount` added to the variances of the `chosen` variables."""
    moved = theta.copy()
    for i in along(0, len(chosen)):
        moved[i] += amount * chosen[i]
    return moved


def is_near(first: np.ndarray, second: np.ndarray, distance: float) -> bool:
    """Whether every entry differs by less than `distance`."""
    a = 0
    while a < len(first) and abs(first[a] - second[a]) < distance:
        a += 1
    return a == len(first)


def derivatives(
    problem: ProfileProblem, point: ProfilePoint, exact: bool, tau: float, last_tau: float
) -> tuple[np.ndarray, np.ndarray]:
    """The gradient and Hessian of the discrepancy plus τ times the barrier.

    The Hessian uses the previous τ. After τ is lowered, the step then follows the path of the minima.
    """
    slope, curvature = gradient(problem, point), hessian(problem, point, exact)
    if tau > 0:
        inverse = barrier(problem, point.theta)[1]
        slope = plus(slope, -tau, traces(inverse, problem.edges))
        add_traces(curvature, inverse, plus(inverse, last_tau - 1, inverse), problem.edges)
    return slope, curvature


def bounded_step(
    problem: ProfileProblem, theta: np.ndarray, slope: np.ndarray, curvature: np.ndarray, damping: float
) -> tuple[np.ndarray, float]:
    """The damped Newton step, with each variance that reaches its bound held there, and the damping used."""
    n = len(problem.linked)
    step, held = np.zeros(len(theta)), np.zeros(len(theta))
    for i in range(n):
        held[i] = not problem.linked[i] and theta[i] <= BOUND and slope[i] > 0
    while damping < 1e12:
        target, definite = model_minimum(problem, slope, curvature, damping, held, step)
        if not definite:
            damping = max(4 * damping, 1e-4)
            continue
        share, first = 1.0, -1
        for i in range(n):
            room = BOUND - theta[i] - step[i]
            if not (problem.linked[i] or held[i]) and share * (target[i] - step[i]) < min(room, 0.0):
                share, first = min(room, 0.0) / (target[i] - step[i]), i
        step = plus(step, share, plus(target, -1.0, step))
        if first < 0:
            break
        held[first] = 1.0
    return step, damping


def model_minimum(
    problem: ProfileProblem,
    slope: np.ndarray,
    curvature: np.ndarray,
    damping: float,
    held: np.ndarray,
    step: np.ndarray,
) -> tuple[np.ndarray, bool]:
    """Minimise the damped quadratic, keeping the `held` entries of `step`. Also say if it is convex."""
    n, matrix, pull = len(problem.linked), curvature.copy(), plus(slope, -2.0, slope)
    damped = diagonal(matrix)
    for a in along(0, len(slope)):
        damped[a] += damping * problem.curvatures[a]
    for i in range(n):
        if held[i]:
            pull = plus(pull, -step[i], matrix[i])
            for a in along(0, len(slope)):
                matrix[i, a] = matrix[a, i] = 0.0
            matrix[i, i], pull[i] = 1.0, step[i]
    return solve(matrix, pull)


def line_search(
    problem: ProfileProblem, point: ProfilePoint, step: np.ndarray, predicted: float, tau: float
) -> tuple[ProfilePoint, float, bool]:
    """Halve the step until the objective falls enough.

    Return the new point, the share of the step taken (0 if none), and whether a trial was not `feasible`.
    """
    before = point.value + (tau * barrier(problem, point.theta)[0] if tau > 0 else 0.0)
    rounding = 1e-14 * (1 + point.roots[-1] + abs(before))
    length, outside = 1.0, False
    while length > 1e-7:
        theta = plus(point.theta, length, step)
        for i in range(len(problem.linked)):
            if not problem.linked[i] and theta[i] < BOUND + 1e-12:
                theta[i] = BOUND
        if feasible(problem, theta):
            trial = evaluate(problem, theta)
            after = trial.value + (tau * barrier(problem, theta)[0] if tau > 0 else 0.0)
            if after <= before - 0.01 * length * predicted + rounding:
                return trial, length, outside
        else:
            outside = True
        length /= 2
    return point, 0.0, outside
