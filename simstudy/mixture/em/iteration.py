"""Repeating the E-step and the M-step (Dempster, Laird and Rubin, 1977)."""

import math

import numpy as np

from simstudy.kernels.jit import leaf, leaf_kernel
from simstudy.mixture.em.expectation import expect
from simstudy.mixture.em.maximisation import maximise, skewness_penalty
from simstudy.mixture.em.parameters import (
    COLLAPSED,
    CONVERGED,
    GIVEN_UP,
    UNFINISHED,
    WHITENER,
    Estimate,
    Specification,
)
from simstudy.mixture.em.tiles import TiledRows
from simstudy.mixture.em.workspace import Workspace
from simstudy.mixture.families import CONSTANT, GAMMA

NARROWEST = 1e-7  # a component's least spread, in units of the data's


def run_em(
    data: TiledRows,
    model: Specification,
    work: Workspace,
    start: Estimate,
    steps: int = 0,
    tolerance: float = 0.0,
    *,
    goal: float = -math.inf,
) -> Estimate:
    """Take up to `steps` EM steps, and leave the E-step of the result in `work`.

    It has converged when two steps running change the objective by less than `tolerance` for each row.
    It is given up when the remaining steps, at the last one's rate, would not bring the log-likelihood to
    `goal`. The start need not have the model's structure.
    """
    theta = start.theta.copy()
    usual = model.law in (CONSTANT, GAMMA) and not data.markov and data.gaps is None
    limits = int(steps), tolerance * data.n_obs, float(goal)
    loglik, penalty, status, taken = _iterate(data, model, work, theta, *limits, None if usual else True)
    return Estimate(theta, loglik, status, start.steps + taken + 1, penalty)


@leaf
def has_collapsed(loglik: float, least_size: float, sums: np.ndarray, theta: np.ndarray) -> bool:
    """Whether a component has shrunk onto few rows or tied values, where the likelihood is unbounded."""
    p = sums.shape[2] - 1
    sound = math.isfinite(loglik)
    for j in range(len(sums)):
        sound &= sums[j, p + 2, 0] > least_size
        for r in range(p):
            sound &= theta[j, WHITENER + r, r] < 1 / NARROWEST
    return not sound


@leaf_kernel
def _iterate(
    data: TiledRows,
    model: Specification,
    work: Workspace,
    theta: np.ndarray,
    steps: int,
    tolerance: float,
    goal: float,
    rare_parts: bool | None,
) -> tuple[float, float, int, int]:
    """Returns the log-likelihood, the penalty, the status and the steps taken."""
    previous, calm = -math.inf, 0
    for taken in range(steps + 1):
        if taken:
            maximise(model, data.rounding, work, theta)
        loglik = expect(data, model, theta, work, data.gaps, rare_parts)
        penalty = skewness_penalty(work.classes) if model.penalised else 0.0
        if has_collapsed(loglik, model.least_size, work.sums, theta):
            return loglik, penalty, COLLAPSED, taken
        change, previous = abs(loglik - penalty - previous), loglik - penalty
        calm = calm + 1 if change < tolerance else 0
        if calm == 2:
            return loglik, penalty, CONVERGED, taken
        if taken > 1 and loglik + (steps - taken) * change < goal:
            return loglik, penalty, GIVEN_UP, taken
    return loglik, penalty, UNFINISHED, steps
