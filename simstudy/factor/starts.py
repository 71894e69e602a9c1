"""The search over starts for the best of the local minima.

This file runs as it stands, and also through simstudy.jit: see `compiled.py`.
"""

import math

import numpy as np

from simstudy.factor.algebra import plus
from simstudy.factor.discrepancy import BOUND, Point, Problem, cost, evaluate, feasible, gradient
from simstudy.factor.newton import CONVERGED, JOINED, apart, descend

MOST_STEPS = 300  # from one start
CLEAR, PLAIN, ROUGH = 2, 8, 40  # starts in a row that must fail to improve on the best: see `patience`
CLEAR_RATIO = 20.0


def search(
    problem: Problem, starts: np.ndarray, adaptive: bool, budget: int, iterations: int
) -> tuple[Point, bool, int]:
    """Descend from each row of `starts`. Return the best point, whether it converged, and the starts used.

    The search ends after `budget` steps in all or, if `adaptive`, when its `patience` runs out.
    Each descent is preceded by up to `iterations` of the principal axis method.
    """
    best, record, converged = starts[0], math.inf, False
    used, found_at, wait, several = 0, 0, 0, False
    while True:
        start = principal_axis(problem, starts[used], iterations)
        point, ending, steps = descend(problem, start, best, record, min(budget, MOST_STEPS))
        used, budget = used + 1, budget - steps
        several |= used > 1 and ending != JOINED and abs(point.value - record) > 1e-8
        if used == 1 or point.value < record - 1e-10:
            winner, best, record, converged = point, point.theta, point.value, ending == CONVERGED
            found_at, wait = used, patience(problem, point)
        settled = record < 1e-14 or used - found_at + 1 >= (ROUGH if several or not converged else wait)
        if used == len(starts) or budget <= 0 or (adaptive and settled):
            return winner, converged, used


def patience(problem: Problem, point: Point) -> int:
    """Rival minima arise where a factor could be spent on one or two variables instead.

    That is likely near the bound, and unlikely if the last factor explains far more than the next one would.
    """
    lowered = point.theta.copy()
    for i in range(len(problem.linked)):
        lowered[i] -= 0.02
        if lowered[i] < BOUND:
            return ROUGH
    if point.kept < problem.k or not feasible(problem, lowered):
        return ROUGH
    last, following = point.roots[problem.k - 1], point.roots[problem.k]
    clear = cost(last, problem.likelihood) > CLEAR_RATIO * cost(following, problem.likelihood)
    return CLEAR if clear else PLAIN


def principal_axis(problem: Problem, theta: np.ndarray, iterations: int) -> np.ndarray:
    """Repeat Θ ← diag(R − ΛΛ'), which is a unit step down the gradient of ULS, until it slows to a crawl."""
    for _ in range(iterations):
        last, theta = theta, plus(theta, -1.0, gradient(problem, evaluate(problem, theta)))
        for i in range(len(theta)):
            theta[i] = max(theta[i], BOUND)
        if apart(theta, last) < 1e-3:
            break
    return theta
