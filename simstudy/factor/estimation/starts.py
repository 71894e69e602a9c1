"""The search over starts for the best of the local minima.

This file runs as Python and also as machine code: see `algebra.Compilable`.
"""

import math

import numpy as np

from simstudy.factor.estimation.algebra import Compilable, plus
from simstudy.factor.estimation.newton import CONVERGED, JOINED, descend, is_near
from simstudy.factor.estimation.profile import (
    BOUND,
    ProfilePoint,
    ProfileProblem,
    cost,
    evaluate,
    feasible,
    gradient,
)

MOST_STEPS = 300  # from one start
CLEAR, PLAIN, ROUGH = 2, 6, 40  # starts to try, counted from the best so far: see `patience`


@Compilable
def search(
    problem: ProfileProblem, starts: np.ndarray, adaptive: bool, budget: int, iterations: int
) -> tuple[ProfilePoint, bool, int]:
    """Descend from each row of `starts`. Return the best point, whether it converged, and the starts used.

    The search ends when too few of its `budget` of Newton steps are left for another start or, if `adaptive`,
    once `patience` starts have passed since the best minimum.
    Each descent is preceded by up to `iterations` of the principal axis method.
    """
    best, record, converged = starts[0], math.inf, False
    used, found_at, wait, several, most = 0, 0, 0, False, min(budget, MOST_STEPS)
    while True:
        start = principal_axis(problem, starts[used], iterations)
        tau = 0.1 if used % 4 < 2 else 0.005  # a high barrier is quick, but smooths some minima away
        point, ending, steps = descend(problem, start, best, record, most, tau)
        used, budget = used + 1, budget - steps
        several |= used > 1 and ending != JOINED and abs(point.value - record) > 1e-8
        if used == 1 or point.value < record - 1e-10:
            winner, best, record, converged = point, point.theta, point.value, ending == CONVERGED
            found_at, wait = used, patience(problem, point)
        settled = record < 1e-14 or used - found_at + 1 >= (ROUGH if several or not converged else wait)
        if used == len(starts) or budget < steps or (adaptive and settled):
            return winner, converged, used


def patience(problem: ProfileProblem, point: ProfilePoint) -> int:
    """How many starts to try after this minimum, by how likely it is that a better one exists.

    That is likely near the bound, and where the last factor is weak or hardly explains more than the next
    one would. It is unlikely where it explains far more. The cut-offs come from simulation.
    """
    lowered = point.theta.copy()
    for i in range(len(problem.linked)):
        lowered[i] -= 0.02
        if lowered[i] < BOUND:
            return ROUGH
    if not feasible(problem, lowered):
        return ROUGH
    last = cost(point.roots[problem.k - 1], problem.likelihood)
    following = cost(point.roots[problem.k], problem.likelihood)
    if point.roots[problem.k - 1] > 0.5 or last < 2 * following:
        return ROUGH
    return CLEAR if last > 20 * following else PLAIN


def principal_axis(problem: ProfileProblem, theta: np.ndarray, iterations: int) -> np.ndarray:
    """Repeat Θ ← diag(R − ΛΛ'), a unit step down the gradient of ULS, until it moves less than 0.001."""
    for _ in range(iterations):
        last, theta = theta, plus(theta, -1.0, gradient(problem, evaluate(problem, theta)))
        for i in range(len(theta)):
            theta[i] = max(theta[i], BOUND)
        if is_near(theta, last, 1e-3):
            break
    return theta
