"""Choosing predictors one step at a time: forward, backward, or by their VIFs."""

from typing import NamedTuple

import numpy as np

from simstudy.data.dependence import UNEXPLAINED
from simstudy.regression.criteria import CRITERIA, improves
from simstudy.regression.least_squares import least_squares
from simstudy.regression.problem import ReducedProblem

TIE = 1e-9  # scores this close are equal, and the predictor that comes first in the data is preferred


Term = tuple[int, ...]  # the columns of one predictor: just one, unless they are dummies


class Step(NamedTuple):
    """`value` is the criterion after the step, or the VIF of the predictor dropped."""

    action: str
    columns: Term
    value: float


Selection = tuple[np.ndarray, list[Step]]  # the columns kept, and the steps that led there


def most_selected(problem: ReducedProblem) -> int:
    """The most columns to select. Every criterion improves without limit as their number nears N."""
    return (problem.n_obs - 1) // 2 if problem.saturated else problem.p


def forward(problem: ReducedProblem, criterion: str) -> Selection:
    """Add the predictor that improves the criterion most, while one does."""
    score, alone = CRITERIA[criterion], _alone(problem)
    steps, kept = [Step("start", (), score(problem, problem.tss, 0))], list[int]()
    left, residual = problem.root.copy(), problem.target  # both orthogonal to the predictors kept
    while (room := most_selected(problem) - len(kept)) > 0:
        bases = _best_column(left, residual, alone)
        for group in problem.groups:
            if len(group) <= room and (basis := _basis(left[:, group])) is not None:
                bases[group] = basis
        after = {term: residual - basis.dot(residual.dot(basis)) for term, basis in bases.items()}
        values = {
            term: score(problem, problem.n_obs * float(rest @ rest), len(kept) + len(term))
            for term, rest in after.items()
        }
        if not (best := _improving(criterion, values, steps[-1].value)):
            break
        residual = after[best]
        left -= bases[best].dot(bases[best].T.dot(left))
        kept += best
        steps.append(Step("add", best, values[best]))
    return np.array(sorted(kept), int), steps


def _best_column(left: np.ndarray, residual: np.ndarray, alone: np.ndarray) -> dict[Term, np.ndarray]:
    """The single column that lowers the RSS most, if any is independent, and its direction (m, 1)."""
    lengths = np.einsum("ij,ij->j", left, left)
    if not (usable := alone & (lengths > UNEXPLAINED)).any():
        return {}
    gains = np.where(usable, (residual @ left) ** 2 / np.maximum(lengths, UNEXPLAINED), -1)
    best = int(np.argmax(gains >= gains.max() * (1 - TIE)))
    return {(best,): left[:, best : best + 1] / np.sqrt(lengths[best])}


def backward(problem: ReducedProblem, criterion: str) -> Selection:
    """Drop the predictor whose loss improves the criterion most, while one does.

    Dropping coefficients c with the covariance s²V/N raises the RSS by N·c'V⁻¹c: for one, by N·c²/VIF.
    """
    score, full = CRITERIA[criterion], least_squares(problem)
    kept, inverse, rss = list(range(problem.p)), full.inverse, full.rss
    steps = [Step("start", (), score(problem, rss, problem.p))]
    while kept:
        scaled, losses = inverse @ full.rotated, dict[Term, float]()
        singly = problem.n_obs * scaled**2 / _vifs(inverse)
        for group, rows in _groups_among(problem, kept):
            covariance = inverse[rows] @ inverse[rows].T
            losses[group] = problem.n_obs * float(scaled[rows] @ np.linalg.solve(covariance, scaled[rows]))
            singly[rows] = np.inf
        if (least := singly.min()) < np.inf:
            weakest = _last(singly <= least * (1 + TIE))
            losses[(kept[weakest],)] = float(singly[weakest])
        values = {term: score(problem, rss + loss, len(kept) - len(term)) for term, loss in losses.items()}
        if not (best := _improving(criterion, values, steps[-1].value)):
            break
        rss += losses[best]
        kept, inverse = _without(kept, inverse, best)
        steps.append(Step("drop", best, values[best]))
    return np.array(kept, int), steps


def by_vif(problem: ReducedProblem, limit: float) -> Selection:
    """Drop the predictor with the largest VIF, until all are under the limit.

    For d dummies the VIF is the d-th root of the generalised VIF (Fox and Monette 1992), which is the same
    for any reference level.
    """
    terms = sorted([*problem.groups, *((j,) for j in np.flatnonzero(_alone(problem)).tolist())])
    dependent = [] if problem.rank == problem.p else _dependent(problem.root, terms)
    steps = [Step("drop", term, np.inf) for term in reversed(dependent)]
    kept = sorted(set(range(problem.p)).difference(*dependent))
    inverse = least_squares(problem, np.array(kept)).inverse
    while True:
        vifs = _vifs(inverse)
        for group, rows in _groups_among(problem, kept):
            blocks = (problem.root[:, group].T @ problem.root[:, group], inverse[rows] @ inverse[rows].T)
            vifs[rows] = np.exp(sum(np.linalg.slogdet(block)[1] for block in blocks) / len(group))
        largest = vifs.max()
        at = _last(vifs >= largest * (1 - TIE))
        worst = next((group for group in problem.groups if kept[at] in group), (kept[at],))
        if largest < limit or len(worst) == len(kept):
            return np.array(kept, int), steps
        kept, inverse = _without(kept, inverse, worst)
        steps.append(Step("drop", worst, float(vifs[at])))


def _alone(problem: ReducedProblem) -> np.ndarray:
    """Which columns (p,) belong to no group."""
    alone = np.ones(problem.p, bool)
    for group in problem.groups:
        alone[list(group)] = False
    return alone


def _groups_among(problem: ReducedProblem, kept: list[int]) -> list[tuple[Term, list[int]]]:
    """Each group that is kept, with the places of its columns in `kept`."""
    return [(group, [kept.index(j) for j in group]) for group in problem.groups if group[0] in kept]


def _improving(criterion: str, values: dict[Term, float], current: float) -> Term:
    """The term with the best value of the criterion, or () if none is better than the `current` value."""
    best: Term = ()
    for term, value in values.items():
        if improves(criterion, value, current):
            best, current = term, value
    return best


def _basis(columns: np.ndarray) -> np.ndarray | None:
    """An orthonormal basis (m, d) of d columns, or None if they are not independent."""
    basis, upper = np.linalg.qr(columns)
    return basis if basis.shape == columns.shape and (np.diag(upper) ** 2 > UNEXPLAINED).all() else None


def _dependent(root: np.ndarray, terms: list[Term]) -> list[Term]:
    """The predictors that those before them determine, in whole or in part."""
    left, found = root.copy(), []
    for term in terms:
        if (basis := _basis(left[:, term])) is None:
            found.append(term)
        else:
            left[:, term[-1] + 1 :] -= basis @ (basis.T @ left[:, term[-1] + 1 :])
    return found


def _vifs(inverse: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->i", inverse, inverse)


def _without(kept: list[int], inverse: np.ndarray, term: Term) -> tuple[list[int], np.ndarray]:
    """Remove a predictor from `kept`, and from W = `inverse`, where WW' inverts their correlation matrix.

    W's other rows, made orthogonal to the row of a column, do the same for the matrix without that column.
    """
    for column in term:
        at = kept.index(column)
        row, inverse = inverse[at], np.concatenate([inverse[:at], inverse[at + 1 :]])
        inverse -= (inverse @ row / (row @ row))[:, None] * row
        kept = kept[:at] + kept[at + 1 :]
    return kept, inverse


def _last(flags: np.ndarray) -> int:
    """The place of the last flag that is set."""
    return len(flags) - 1 - int(flags[::-1].argmax())
