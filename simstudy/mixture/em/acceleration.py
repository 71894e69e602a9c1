"""Bringing EM to convergence, where it would creep on for thousands of steps, as with a large skewness."""

from collections.abc import Callable
from functools import partial

import numpy as np

from simstudy.mixture.em.iteration import run_em
from simstudy.mixture.em.parameters import COLLAPSED, CONVERGED, Estimate, Specification
from simstudy.mixture.em.tiles import TiledRows
from simstudy.mixture.em.workspace import Workspace

CYCLE_STEPS, ROUND_CYCLES = 2, 12


def converge(
    data: TiledRows, model: Specification, work: Workspace, start: Estimate, steps: int, tolerance: float
) -> Estimate:
    """Run about `steps` of EM, until two cycles of them each gain less than `tolerance` for each row.

    A cycle starts where the round's earlier ones suggest that EM would stand still, unless that lowers the
    objective (Anderson's acceleration: Walker and Ni, 2011). Each round ends with a pattern move.
    """
    cycle, least_gain = partial(run_em, data, model, work, steps=CYCLE_STEPS), tolerance * data.n_obs
    current = run_em(data, model, work, start, 1)
    anchor, calm = current.theta, 0
    ends: list[np.ndarray] = []
    moves: list[np.ndarray] = []
    while current.status != COLLAPSED and current.steps - start.steps < steps:
        origin = _fixed_point(ends, moves).reshape(anchor.shape) if len(ends) > 1 else current.theta
        reached = cycle(current._replace(theta=origin))
        if len(ends) > 1 and not _gains(reached, current, 0.0):
            origin, reached = current.theta, cycle(current._replace(steps=reached.steps))
        ends.append(reached.theta.ravel())
        moves.append((reached.theta - origin).ravel())
        if len(ends) == ROUND_CYCLES:
            anchor, reached = reached.theta, _pattern_move(cycle, reached, reached.theta - anchor, least_gain)
            ends, moves = [], []
        calm = calm + 1 if abs(reached.objective - current.objective) < least_gain else 0
        current = reached
        if calm == 2 and current.status != COLLAPSED:
            return current._replace(status=CONVERGED)
    return current


def _gains(new: Estimate, old: Estimate, least: float) -> bool:
    return new.status != COLLAPSED and new.objective >= old.objective + least


def _fixed_point(ends: list[np.ndarray], moves: list[np.ndarray]) -> np.ndarray:
    """The combination of the cycles' ends whose move would be shortest, if EM were linear."""
    changes = np.diff(moves, axis=0)
    products = changes @ changes.T
    products += np.diag(1e-10 * products.diagonal() + 1e-300)
    return ends[-1] - np.linalg.solve(products, changes @ moves[-1]) @ np.diff(ends, axis=0)


def _pattern_move(
    cycle: Callable[[Estimate], Estimate], current: Estimate, stride: np.ndarray, least_gain: float
) -> Estimate:
    """Go on in the round's direction, in strides that double while they gain (Hooke and Jeeves, 1961)."""
    while _gains(reached := cycle(current._replace(theta=current.theta + stride)), current, least_gain):
        current, stride = reached, 2 * (reached.theta - current.theta)
    return current._replace(steps=reached.steps)
