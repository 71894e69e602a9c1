"""Choosing predictors one step at a time: forward, backward, or by their VIFs."""

from typing import NamedTuple

import numpy as np

from simstudy.data.dependence import UNEXPLAINED
from simstudy.regression.criteria import CRITERIA, improves
from simstudy.regression.least_squares import least_squares
from simstudy.regression.problem import Problem

TIE = 1e-9  # scores this close are equal, and the predictor that comes first in the data is preferred


class Step(NamedTuple):
    """`value` is the criterion after the step, or the VIF of the predictor dropped."""

    action: str
    predictor: int | None
    value: float


Selection = tuple[np.ndarray, list[Step]]


def most_selected(problem: Problem) -> int:
    """Every criterion improves without limit as the residuals run out, so stop well before they can."""
    return (problem.n_obs - 1) // 2 if problem.saturated else problem.p


def forward(problem: Problem, criterion: str) -> Selection:
    """Add the predictor that lowers the RSS most, while that improves the criterion."""
    score = CRITERIA[criterion]
    steps, kept = [Step("start", None, score(problem, problem.tss, 1))], list[int]()
    left, residual = problem.root.copy(), problem.target  # both orthogonal to the predictors kept
    while len(kept) < most_selected(problem):
        lengths = np.einsum("ij,ij->j", left, left)
        if not (usable := lengths > UNEXPLAINED).any():
            break
        gains = np.where(usable, (residual @ left) ** 2 / np.maximum(lengths, UNEXPLAINED), -1)
        best = int(np.argmax(gains >= gains.max() * (1 - TIE)))
        direction = left[:, best] / np.sqrt(lengths[best])
        residual = residual - direction * (direction @ residual)
        value = score(problem, problem.n_obs * float(residual @ residual), len(kept) + 2)
        if not improves(criterion, value, steps[-1].value):
            break
        left -= np.outer(direction, direction @ left)
        kept.append(best)
        steps.append(Step("add", best, value))
    return np.array(sorted(kept), int), steps


def backward(problem: Problem, criterion: str) -> Selection:
    """Drop the predictor whose loss raises the RSS least, by N·c²/VIF, while that improves the criterion."""
    score, full = CRITERIA[criterion], least_squares(problem)
    kept, inverse, rss = list(range(problem.p)), full.inverse, full.rss
    steps = [Step("start", None, score(problem, rss, problem.p + 1))]
    while kept:
        losses = problem.n_obs * (inverse @ full.rotated) ** 2 / _vifs(inverse)
        weakest = _last(losses <= losses.min() * (1 + TIE))
        rss += float(losses[weakest])
        value = score(problem, rss, len(kept))
        if not improves(criterion, value, steps[-1].value):
            break
        inverse = _without(inverse, weakest)
        steps.append(Step("drop", kept.pop(weakest), value))
    return np.array(kept, int), steps


def by_vif(problem: Problem, limit: float) -> Selection:
    """Drop the predictor with the largest VIF, until all are under the limit."""
    kept = list(range(problem.p)) if problem.rank == problem.p else _independent(problem.root)
    steps = [Step("drop", j, np.inf) for j in sorted(set(range(problem.p)) - set(kept), reverse=True)]
    inverse = least_squares(problem, np.array(kept)).inverse
    while (vifs := _vifs(inverse)).max() >= limit and len(kept) > 1:
        worst = _last(vifs >= vifs.max() * (1 - TIE))
        inverse = _without(inverse, worst)
        steps.append(Step("drop", kept.pop(worst), float(vifs[worst])))
    return np.array(kept, int), steps


def _independent(root: np.ndarray) -> list[int]:
    """The predictors that those before them do not determine."""
    left, kept = root.copy(), []
    for j, column in enumerate(left.T):
        if (length := column @ column) > UNEXPLAINED:
            left[:, j + 1 :] -= np.outer(column, column @ left[:, j + 1 :] / length)
            kept.append(j)
    return kept


def _vifs(inverse: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->i", inverse, inverse)


def _without(inverse: np.ndarray, j: int) -> np.ndarray:
    """If WW' inverts a correlation matrix, W's other rows projected off row j do so without predictor j."""
    row, others = inverse[j], np.delete(inverse, j, axis=0)
    others -= np.outer(others @ row / (row @ row), row)
    return others


def _last(flags: np.ndarray) -> int:
    return len(flags) - 1 - int(flags[::-1].argmax())
