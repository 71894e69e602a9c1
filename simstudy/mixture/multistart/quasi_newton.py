"""Maximising the likelihood from one start by L-BFGS (Nocedal, 1980), for free covariances.

EM is reliable far from a maximum, but slow near one, above all when the skewness is large. These are
quasi-Newton steps on the observed log-likelihood, preconditioned by EM's (Jamshidian and Jennrich, 1997).
No step lowers the likelihood.
"""

import math

import numpy as np

from simstudy.kernels.jit import leaf, leaf_kernel
from simstudy.kernels.linalg import dot
from simstudy.mixture.em.expectation import expect
from simstudy.mixture.em.iteration import has_collapsed
from simstudy.mixture.em.parameters import COLLAPSED, CONVERGED, UNFINISHED, Estimate, Specification
from simstudy.mixture.em.tiles import TiledRows
from simstudy.mixture.em.workspace import Workspace
from simstudy.mixture.multistart.gradient import differentiate, precondition, restraint

MEMORY = 24
# The rows of the array in which L-BFGS works. The remembered steps and changes of gradient follow them.
GRADIENT, DIRECTION, TRIAL, TRIAL_GRADIENT, SPARE, STEPS = range(6)
CHANGES = STEPS + MEMORY


def run_lbfgs(
    data: TiledRows,
    model: Specification,
    work: Workspace,
    start: Estimate,
    steps: int,
    tolerance: float = 0.0,
    *,
    resume: bool = False,
) -> Estimate:
    """Take up to `steps` steps, and leave the E-step of the result in `work`.

    It has converged when neither recent nor predicted gains exceed `tolerance` for each row. With `resume`,
    `work` already holds the E-step of the start.
    """
    theta = start.theta.copy()
    room = np.zeros((CHANGES + MEMORY, *theta.shape))
    arrays = theta, theta.ravel(), room, room.reshape(len(room), -1), np.zeros((2, MEMORY))
    known = start.loglik if resume else math.nan
    limits = int(steps), float(tolerance * data.n_obs)
    loglik, status, taken = _lbfgs(data, model, work, *arrays, known, *limits)
    return Estimate(theta, loglik, status, start.steps + taken + (not resume))


@leaf
def _objective(data: TiledRows, model: Specification, theta: np.ndarray, work: Workspace) -> float:
    return expect(data, model, theta, work, data.gaps, True) - restraint(data.n_obs, work.classes)


@leaf
def _combine(out: np.ndarray, x: np.ndarray, factor: float, y: np.ndarray) -> None:
    for i in range(len(out)):
        out[i] = x[i] + factor * y[i]


@leaf
def _direction(
    n_obs: float,
    work: Workspace,
    theta: np.ndarray,
    room: np.ndarray,
    flat: np.ndarray,
    pairs: np.ndarray,
    count: int,
) -> float:
    """Nocedal's two loops over the last of `count` pairs. Returns the slope along the direction found."""
    size, oldest = flat.shape[1], max(0, count - MEMORY)
    curvatures, factors, spare, direction = pairs[0], pairs[1], flat[SPARE], flat[DIRECTION]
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
    data: TiledRows,
    model: Specification,
    work: Workspace,
    position: np.ndarray,
    room: np.ndarray,
    flat: np.ndarray,
    loglik: float,
    slope: float,
) -> tuple[float, int]:
    """Find a trial θ that meets Wolfe's conditions. Returns its objective, or NaN, and the E-steps."""
    length, shrunk = min(1.0, data.n_obs / slope), False
    for steps in range(1, 25):
        _combine(flat[TRIAL], position, length, flat[DIRECTION])
        value = _objective(data, model, room[TRIAL], work)
        if not loglik + 1e-4 * length * slope <= value < math.inf:
            fraction = slope * length / (2 * (slope * length - value + loglik))  # the top of a parabola
            length, shrunk = length * (fraction if 0.1 < fraction < 0.6 else 0.1), True
            continue
        differentiate(data.n_obs, model, work, room[TRIAL], room[TRIAL_GRADIENT])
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
def _lbfgs(
    data: TiledRows,
    model: Specification,
    work: Workspace,
    theta: np.ndarray,
    position: np.ndarray,
    room: np.ndarray,
    flat: np.ndarray,
    pairs: np.ndarray,
    loglik: float,
    steps: int,
    tolerance: float,
) -> tuple[float, int, int]:
    """`position` and `flat` are flattened views of `theta` and `room`. A NaN `loglik` is computed."""
    n_obs = data.n_obs
    current = (
        _objective(data, model, theta, work)
        if math.isnan(loglik)
        else loglik - restraint(n_obs, work.classes)
    )
    differentiate(n_obs, model, work, theta, room[GRADIENT])
    count = calm = taken = 0
    for _ in range(steps):
        if calm == 3 or has_collapsed(current, model.least_size, work.sums, theta):
            break
        slope = _direction(n_obs, work, theta, room, flat, pairs, count)
        if 0 <= slope < 1e-4 * tolerance:
            calm = 3
            break
        value, tried = _line_search(data, model, work, position, room, flat, current, abs(slope))
        taken += tried
        if value >= current:
            calm = calm + 1 if max(value - current, slope) < tolerance else 0
            current, count = value, _advance(position, flat, pairs[0], count)
        else:  # forget the curvature; if there was none to forget, only rounding error is left to gain
            current, calm, count = _objective(data, model, theta, work), 0 if count else 3, 0
    status = CONVERGED if calm == 3 else UNFINISHED
    if has_collapsed(current, model.least_size, work.sums, theta):
        status = COLLAPSED
    return current + restraint(n_obs, work.classes), status, taken
