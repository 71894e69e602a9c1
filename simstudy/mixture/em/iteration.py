"""Repeating the E-step and the M-step (Dempster, Laird and Rubin, 1977)."""

import math

import numpy as np

from simstudy.kernels.ahead import compiling_ahead
from simstudy.kernels.jit import bind, leaf, modular_kernel
from simstudy.mixture.em.expectation import expect
from simstudy.mixture.em.maximisation import C1, C2, maximise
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
from simstudy.mixture.em.workspace import SQUARED_SKEWNESS, Workspace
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
    resume: bool = False,
) -> Estimate:
    """Take up to `steps` EM steps, and leave the E-step of the result in `work`.

    It has converged when two steps running change the objective by less than `tolerance` for each row.
    It is given up when the remaining steps, at the last one's rate, would not bring the log-likelihood to
    `goal`. The start need not have the model's structure. With `resume`, `work` holds its E-step.
    """
    theta = start.theta.copy()
    usual = model.law in (CONSTANT, GAMMA) and not data.markov and data.gaps is None
    with compiling_ahead("simstudy.mixture.em.warm_up", ["maximise"] if steps else []):
        e_step = bind(
            _e_step, data, model, work, theta, None if usual else True, kind=(usual, data.gaps is None)
        )
    loglik, penalty, collapsed = (start.loglik, start.penalty, False) if resume else e_step()
    status, calm, taken = UNFINISHED, 0, 0
    if steps and not collapsed:
        m_step = bind(maximise, model, data.rounding, work, theta)
        for taken in range(1, steps + 1):
            previous = loglik - penalty
            m_step()
            loglik, penalty, collapsed = e_step()
            change = abs(loglik - penalty - previous)
            calm = calm + 1 if change < tolerance * data.n_obs else 0
            if collapsed or calm == 2:
                status = CONVERGED
                break
            if taken > 1 and loglik + (steps - taken) * change < goal:
                status = GIVEN_UP
                break
    e_steps = taken if resume else taken + 1
    return Estimate(theta, loglik, COLLAPSED if collapsed else status, start.steps + e_steps, penalty)


def converge(
    data: TiledRows, model: Specification, work: Workspace, start: Estimate, steps: int, tolerance: float
) -> Estimate:
    """Run EM to a fine tolerance, accelerated by SQUAREM (Varadhan and Roland, 2008).

    Each cycle extrapolates along two EM steps, and keeps the result if a third from there ends no lower.
    """
    current, longest, calm = run_em(data, model, work, start), 4.0, 0
    for _ in range(math.ceil(steps / 3)):
        first = run_em(data, model, work, current, 1, resume=True)
        second = first if first.status == COLLAPSED else run_em(data, model, work, first, 1, resume=True)
        if second.status == COLLAPSED:
            return second
        step = first.theta - current.theta
        bend = second.theta - first.theta - step
        length = min(max(math.sqrt(np.vdot(step, step) / (np.vdot(bend, bend) + 1e-300)), 1.0), longest)
        leap = second._replace(theta=current.theta + 2 * length * step + length**2 * bend)
        reached = run_em(data, model, work, leap, 1)
        if reached.status == COLLAPSED or reached.objective < second.objective:
            reached = run_em(data, model, work, second._replace(steps=reached.steps))
            longest = max(length / 2, 2.0)
        elif length == longest:
            longest *= 4
        calm = calm + 1 if abs(reached.objective - current.objective) < tolerance * data.n_obs else 0
        current = reached
        if calm == 2:
            return current._replace(status=CONVERGED)
    return current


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


@modular_kernel
def _e_step(
    data: TiledRows, model: Specification, work: Workspace, theta: np.ndarray, rare_parts: bool | None
) -> tuple[float, float, bool]:
    """Returns the log-likelihood, the penalty, and whether a component has collapsed."""
    loglik, penalty = expect(data, model, theta, work, data.gaps, rare_parts), 0.0
    if model.penalised:
        for j in range(len(work.sums)):
            penalty += C1 * math.log(1 + C2 * work.classes[SQUARED_SKEWNESS, j])
    return loglik, penalty, has_collapsed(loglik, model.least_size, work.sums, theta)
