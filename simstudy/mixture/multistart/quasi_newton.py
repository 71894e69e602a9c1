"""Climbing from one start: EM steps, then EM accelerated by L-BFGS, which also moves ν.

EM is reliable far from a maximum, but slow near one, above all when the skewness is large. So the later steps
are quasi-Newton steps on the observed log-likelihood, preconditioned by EM's. No step lowers the likelihood.
"""

import math
from typing import NamedTuple

import numpy as np

from simstudy.kernels.jit import leaf, leaf_kernel
from simstudy.kernels.linalg import dot
from simstudy.mixture.em.expectation import expect
from simstudy.mixture.em.layout import FACTOR, Problem, Work
from simstudy.mixture.em.maximisation import differentiate, maximise, precondition, restraint

UNFINISHED, CONVERGED, COLLAPSED = range(3)
MEMORY = 24
NARROWEST = 1e-7  # a component's least spread, in units of the data's
# The rows of the array in which L-BFGS works. The remembered steps and changes of gradient follow them.
GRADIENT, DIRECTION, TRIAL, TRIAL_GRADIENT, SPARE, STEPS = range(6)
CHANGES = STEPS + MEMORY


class Point(NamedTuple):
    """Where a climb ended, and after how many E-steps in all. `penalty` is subtracted when ranking."""

    theta: np.ndarray
    loglik: float = -math.inf
    status: int = UNFINISHED
    steps: int = 0
    penalty: float = 0.0

    @property
    def penalised(self) -> float:
        return self.loglik - self.penalty


def climb(
    problem: Problem, work: Work, start: Point, *, em: int = 0, accelerated: int = 0, tolerance: float = 0.0
) -> Point:
    """Take up to `em` plain steps and then `accelerated` ones. `work` is left with the E-step of the result.

    It has converged when neither recent nor predicted gains exceed `tolerance` for each row.
    """
    theta = start.theta.copy()
    room = np.zeros((CHANGES + MEMORY, *theta.shape))
    flat = room.reshape(len(room), -1)
    limits = int(em), int(accelerated), tolerance * problem.n_obs
    loglik, status, steps = _climb(
        problem, work, theta, theta.ravel(), room, flat, np.zeros((2, MEMORY)), *limits
    )
    return Point(theta, loglik, status, start.steps + steps)


@leaf
def _height(problem: Problem, theta: np.ndarray, work: Work) -> float:
    return expect(problem, theta, work) - restraint(problem.n_obs, work, theta)


@leaf
def _status(loglik: float, sums: np.ndarray, theta: np.ndarray) -> int:
    """The likelihood is unbounded where a component shrinks onto p rows or fewer, or onto tied values."""
    p = sums.shape[2] - 1
    if not math.isfinite(loglik):
        return COLLAPSED
    for j in range(len(sums)):
        if not sums[j, p + 2, 0] > p + 0.5:
            return COLLAPSED
        for r in range(p):
            if not theta[j, FACTOR + r, r] < 1 / NARROWEST:
                return COLLAPSED
    return UNFINISHED


@leaf
def _combine(out: np.ndarray, x: np.ndarray, factor: float, y: np.ndarray) -> None:
    for i in range(len(out)):
        out[i] = x[i] + factor * y[i]


@leaf
def _direction(
    n_obs: float,
    work: Work,
    theta: np.ndarray,
    room: np.ndarray,
    flat: np.ndarray,
    notes: np.ndarray,
    count: int,
) -> float:
    """Nocedal's two loops over the last of `count` pairs. Returns the slope along the direction found."""
    size, oldest = flat.shape[1], max(0, count - MEMORY)
    curvatures, factors, spare, direction = notes[0], notes[1], flat[SPARE], flat[DIRECTION]
    stretch = 1.0
    if count:
        k = (count - 1) % MEMORY
        precondition(n_obs, work, theta, room[CHANGES + k], room[SPARE])
        stretch = curvatures[k] / dot(flat[CHANGES + k], spare, size)
    _combine(spare, flat[GRADIENT], 0.0, flat[GRADIENT])
    for pair in range(count - 1, oldest - 1, -1):
        k = pair % MEMORY
        factors[k] = dot(flat[STEPS + k], spare, size) / curvatures[k]
        _combine(spare, spare, -factors[k], flat[CHANGES + k])
    precondition(n_obs, work, theta, room[SPARE], room[DIRECTION])
    _combine(direction, direction, stretch - 1, direction)
    for pair in range(oldest, count):
        k = pair % MEMORY
        factor = factors[k] - dot(flat[CHANGES + k], direction, size) / curvatures[k]
        _combine(direction, direction, factor, flat[STEPS + k])
    return dot(flat[GRADIENT], direction, size)


@leaf
def _line_search(
    problem: Problem,
    work: Work,
    position: np.ndarray,
    room: np.ndarray,
    flat: np.ndarray,
    loglik: float,
    slope: float,
) -> tuple[float, int]:
    """Find a trial point that meets Wolfe's conditions. Returns its height, or NaN, and the E-steps taken."""
    length, shrunk = min(1.0, problem.n_obs / slope), False
    for steps in range(1, 25):
        _combine(flat[TRIAL], position, length, flat[DIRECTION])
        value = _height(problem, room[TRIAL], work)
        if not loglik + 1e-4 * length * slope <= value < math.inf:
            fraction = slope * length / (2 * (slope * length - value + loglik))  # the top of a parabola
            length, shrunk = length * (fraction if 0.1 < fraction < 0.6 else 0.1), True
            continue
        differentiate(problem, work, room[TRIAL], room[TRIAL_GRADIENT])
        if shrunk or steps > 6 or dot(flat[TRIAL_GRADIENT], flat[DIRECTION], len(position)) < 0.9 * slope:
            return value, steps
        length *= 3
    return math.nan, steps


@leaf
def _advance(position: np.ndarray, flat: np.ndarray, curvatures: np.ndarray, count: int) -> int:
    """Move to the trial point, remembering the step if the surface curved down. Returns the new count."""
    step, change, k = flat[DIRECTION], flat[SPARE], count % MEMORY
    for i in range(len(position)):
        step[i], change[i] = flat[TRIAL, i] - position[i], flat[GRADIENT, i] - flat[TRIAL_GRADIENT, i]
        position[i], flat[GRADIENT, i] = flat[TRIAL, i], flat[TRIAL_GRADIENT, i]
    curvature = dot(step, change, len(step))
    if not curvature > 0:
        return count
    curvatures[k] = curvature
    for i in range(len(position)):
        flat[STEPS + k, i], flat[CHANGES + k, i] = step[i], change[i]
    return count + 1


@leaf_kernel
def _climb(
    problem: Problem,
    work: Work,
    theta: np.ndarray,
    position: np.ndarray,
    room: np.ndarray,
    flat: np.ndarray,
    notes: np.ndarray,
    em: int,
    accelerated: int,
    tolerance: float,
) -> tuple[float, int, int]:
    """`position` and `flat` are flattened views of `theta` and `room`."""
    loglik, steps = _height(problem, theta, work), 1
    while steps <= em and _status(loglik, work.sums, theta) == UNFINISHED:
        maximise(problem.skewed, work, theta)
        loglik, steps = _height(problem, theta, work), steps + 1
    differentiate(problem, work, theta, room[GRADIENT])
    count = calm = 0
    for _ in range(accelerated):
        if calm == 3 or _status(loglik, work.sums, theta) != UNFINISHED:
            break
        slope = _direction(problem.n_obs, work, theta, room, flat, notes, count)
        if 0 <= slope < 1e-4 * tolerance:
            calm = 3
            break
        value, tried = _line_search(problem, work, position, room, flat, loglik, abs(slope))
        steps += tried
        if value >= loglik:
            calm = calm + 1 if max(value - loglik, slope) < tolerance else 0
            loglik, count = value, _advance(position, flat, notes[0], count)
        else:  # forget the curvature; if there was none to forget, only rounding error is left to gain
            loglik, calm, count = _height(problem, theta, work), 0 if count else 3, 0
    status = _status(loglik, work.sums, theta)
    loglik += restraint(problem.n_obs, work, theta)
    return loglik, CONVERGED if status == UNFINISHED and calm == 3 else status, steps
