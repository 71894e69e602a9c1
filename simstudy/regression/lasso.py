"""The lasso (Tibshirani 1996), which minimises RSS/(2N) + λΣ|c|, solved exactly."""

import warnings

import numpy as np

from simstudy.regression.problem import ReducedProblem
from simstudy.regression.shrinkage import GRID

# scikit-learn's tolerances are absolute, so it is given a problem whose largest penalty is this.
_LARGEST = 1e4


def largest_penalty(problem: ReducedProblem) -> float:
    """The least λ at which every coefficient is zero."""
    return float(np.abs(problem.target @ problem.root).max())


def lasso_penalties(problem: ReducedProblem) -> np.ndarray:
    """The penalties to try, from the least that keeps no predictor downwards."""
    return (largest_penalty(problem) or 1.0) * np.geomspace(1, 1e-3 if problem.saturated else 1e-5, GRID)


def lasso(problem: ReducedProblem, penalties: np.ndarray) -> np.ndarray:
    """Coefficients (g, p) of Z.

    Least angle regression (Efron and others 2004) can go wrong at ties, so each answer is checked, and solved
    again if it fails.
    """
    largest = largest_penalty(problem)
    if largest <= penalties.min():
        return np.zeros((len(penalties), problem.p))
    root, target = _without_null_space(problem)
    target, penalties = target / largest, penalties / largest
    path = _least_angle(root, target, penalties)
    for i in np.flatnonzero(~_optimal(root, target, penalties, path)):
        path[i] = _active_set(root, target, penalties[i])
    return largest * path


def _without_null_space(problem: ReducedProblem) -> tuple[np.ndarray, np.ndarray]:
    """Keep a small λ from fitting the rounding errors of collinear predictors, with huge coefficients."""
    if problem.rank == min(problem.root.shape):
        return problem.root, problem.target
    values, vectors = problem.axes
    return (vectors * np.sqrt(values)).T, problem.target @ problem.root @ vectors / np.sqrt(values)


def _least_angle(root: np.ndarray, target: np.ndarray, penalties: np.ndarray) -> np.ndarray:
    """The path is linear between the knots at which a predictor enters or leaves."""
    from sklearn import config_context
    from sklearn.linear_model import lars_path

    with warnings.catch_warnings(action="ignore"), config_context(skip_parameter_validation=True):
        knots, _, at_knots = lars_path(
            root,
            target * _LARGEST * len(target),
            method="lasso",
            alpha_min=penalties.min() * _LARGEST,
            max_iter=20 * len(target),
        )
    at_knots = at_knots.T / (_LARGEST * len(target))
    at_knots[np.abs(at_knots) < 1e-13] = 0.0  # a predictor leaves at zero, up to rounding
    place = np.interp(-penalties * _LARGEST, -knots, np.arange(len(knots)))
    before = place.astype(int)
    after = np.minimum(before + 1, len(knots) - 1)
    path = at_knots[before] + (place - before)[:, None] * (at_knots[after] - at_knots[before])
    return np.where(penalties[:, None] < 1, path, 0.0)


def _optimal(root: np.ndarray, target: np.ndarray, penalties: np.ndarray, path: np.ndarray) -> np.ndarray:
    """Karush, Kuhn and Tucker's conditions: z'r/N is λ·sign(c), and within ±λ where c is zero."""
    slopes, bounds = (target - path @ root.T) @ root, penalties[:, None]
    gaps = np.where(path == 0, np.abs(slopes) - bounds, np.abs(slopes - bounds * np.sign(path)))
    return gaps.max(axis=1) <= 1e-10 + 1e-8 * penalties


def _active_set(root: np.ndarray, target: np.ndarray, penalty: float) -> np.ndarray:
    """Solve for one λ by non-negative least squares.

    The fitted values are the shortest f with |root'(target − f)| ≤ λ. That is a least distance programme,
    and its multipliers are the positive and negative parts of c.
    """
    from scipy.optimize import nnls

    bounds = np.concatenate([target @ root, -target @ root]) - penalty
    system = np.vstack([np.hstack([root, -root]), bounds])
    weights = nnls(system, np.append(np.zeros(len(root)), 1.0), maxiter=50 * len(bounds))[0]
    positive, negative = np.split(weights / (1 - bounds @ weights), 2)
    return positive - negative
