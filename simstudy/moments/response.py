"""The chance that a row answers one column: a logistic regression whose terms enter by their score tests.

A broken line in the fitted index is then fitted, so that the small chances, which give the large weights,
come from the rows near them and not from extrapolation.
"""

from typing import NamedTuple

import numpy as np

from simstudy.kernels.jit import inline, leaf, leaf_kernel, summing
from simstudy.kernels.linalg import dot
from simstudy.kernels.special import exp, log
from simstudy.moments.patterns import sweep

_MOST_TERMS = 13  # with the intercept
_RIDGE = 0.02  # keeps the coefficients finite where a term decides who answers
_KNOTS = (0.5, 0.2, 0.05)  # the quantiles of the index at which the line may bend
_ROWS_FOR_KNOT = (0, 300, 1000)
_LEAST_VARIANCE = 0.1  # is added to each score's, so that one coincidence of rare events is not enough


class _Regression(NamedTuple):
    """Working memory. `design` is (terms, rows), and `inverse` holds minus the inverse information."""

    answered: np.ndarray
    design: np.ndarray
    by_row: np.ndarray
    by_term: np.ndarray
    inverse: np.ndarray


_INDEX, _CHANCE, _RESIDUAL, _WEIGHTED = range(4)  # the rows of `by_row`
_BETA, _SLOPE, _STEP = range(3)  # and of `by_term`


def first_statistics(terms: np.ndarray, seen: np.ndarray, asked: np.ndarray) -> np.ndarray:
    """The score statistics (n, terms) of each term (terms, N) alone, for each column, in the rows `asked`.

    They have a correction for continuity, and the larger of the model's and the observed variance.
    """
    counts = np.maximum(asked.sum(axis=1, keepdims=True), 1)
    rates, rows = (seen & asked).sum(axis=1, keepdims=True) / counts, asked.astype(np.float32)
    residuals, squares = rows * (seen - rates).astype(np.float32), (terms * terms).T
    modelled = rates * (1 - rates) * (rows @ squares - (rows @ terms.T) ** 2 / counts)
    scores = np.maximum(abs(residuals @ terms.T) - np.sqrt(squares.max(axis=0)) / 2, 0)
    return scores**2 / (np.maximum(modelled, residuals**2 @ squares) + _LEAST_VARIANCE)


def answer_chances(terms: np.ndarray, answered: np.ndarray, critical: float) -> np.ndarray:
    """Each row's chance (N,). The first of `terms` (terms, N) enters, and others that pass `critical`."""
    size, n_obs = _MOST_TERMS, len(answered)
    space = np.empty((size, n_obs)), np.empty((4, n_obs)), np.zeros((3, size)), np.empty((size, size))
    fit = _Regression(answered.astype(float), *space)
    _select_and_bend(terms.astype(float), float(critical), fit)
    return fit.by_row[_CHANCE]


@leaf_kernel
def _select_and_bend(terms: np.ndarray, critical: float, fit: _Regression) -> None:
    design, index, beta, n_obs = fit.design, fit.by_row[_INDEX], fit.by_term[_BETA], len(fit.answered)
    for t in range(n_obs):
        design[0, t] = 1.0
    size, best = 1, 0
    while best >= 0 and size < _MOST_TERMS:
        for t in range(n_obs):
            design[size, t] = terms[best, t]
        size += 1
        _maximise(fit, size)
        best, largest = -1, critical
        for term in range(len(terms)):
            statistic = _score_statistic(fit, size, terms[term])
            if statistic > largest:
                best, largest = term, statistic
    for a in range(len(beta)):
        beta[a] = 1.0 if a == 1 else 0.0
    for t in range(n_obs):
        design[1, t] = index[t]
    size = 2
    for knot in range(len(_KNOTS)):
        if n_obs > _ROWS_FOR_KNOT[knot]:
            bend = _quantile(index, _KNOTS[knot])
            for t in range(n_obs):
                design[size, t] = min(index[t] - bend, 0.0)
            size += 1
    _maximise(fit, size)


@leaf
def _maximise(fit: _Regression, size: int) -> None:
    """Newton's method on the first `size` terms, from the present coefficients, with halved steps."""
    beta, slope, step = fit.by_term[_BETA], fit.by_term[_SLOPE], fit.by_term[_STEP]
    loss = _evaluate(fit, size)
    for _ in range(30):
        for a in range(size):
            _cross_products(fit, a + 1, fit.design[a], step)
            for b in range(a + 1):
                fit.inverse[a, b] = fit.inverse[b, a] = step[b] + (_RIDGE if a == b else 0.0)
            slope[a] = dot(fit.design[a], fit.by_row[_RESIDUAL], len(fit.answered)) - _RIDGE * beta[a]
        for a in range(size):
            sweep(fit.inverse, size, a, step)
        for a in range(size):
            step[a] = -dot(fit.inverse[a], slope, size)
        if dot(step, slope, size) < 1e-2:
            return
        before, length = loss, 1.0
        for halving in range(30):
            for a in range(size):
                beta[a] += (-length if halving else length) * step[a]
            loss, length = _evaluate(fit, size), length / 2
            if loss <= before:
                break


@summing
def _evaluate(fit: _Regression, size: int) -> float:
    """Set each row's index, chance and residual, and return the penalised negative log-likelihood."""
    index, chance, residual = fit.by_row[_INDEX], fit.by_row[_CHANCE], fit.by_row[_RESIDUAL]
    beta, answered = fit.by_term[_BETA], fit.answered
    for t in range(len(index)):
        index[t] = 0.0
    for a in range(size):
        coefficient, term = beta[a], fit.design[a]
        for t in range(len(index)):
            index[t] += coefficient * term[t]
    loss = _RIDGE * dot(beta, beta, size) / 2
    for t in range(len(index)):
        odds = exp(-abs(index[t]))
        chance[t] = (1.0 if index[t] > 0 else odds) / (1 + odds)
        loss += log(1 + odds) + max((1 - 2 * answered[t]) * index[t], 0.0)
    for t in range(len(index)):
        residual[t] = answered[t] - chance[t]
    return loss


@inline
def _cross_products(fit: _Regression, size: int, term: np.ndarray, out: np.ndarray) -> None:
    """Set `out` to the information between a term and the first `size` terms of the design."""
    chance, weighted = fit.by_row[_CHANCE], fit.by_row[_WEIGHTED]
    for t in range(len(term)):
        weighted[t] = term[t] * chance[t] * (1 - chance[t])
    for a in range(size):
        out[a] = dot(weighted, fit.design[a], len(term))


@leaf
def _score_statistic(fit: _Regression, size: int, term: np.ndarray) -> float:
    """The score statistic for adding a term, with a correction for continuity."""
    score, cross = abs(dot(term, fit.by_row[_RESIDUAL], len(term))), fit.by_term[_STEP]
    _cross_products(fit, size, term, cross)
    variance = dot(term, fit.by_row[_WEIGHTED], len(term))
    for a in range(size):
        variance += cross[a] * dot(fit.inverse[a], cross, size)
    return max(score - 0.5, 0.0) ** 2 / (variance + _LEAST_VARIANCE)


@leaf
def _quantile(values: np.ndarray, share: float) -> float:
    """By bisection, since sorting would take far longer to compile."""
    low = high = values[0]
    for value in values:
        low, high = min(low, value), max(high, value)
    for _ in range(16):
        middle, below = (low + high) / 2, 0
        for t in range(len(values)):
            below += values[t] <= middle
        low, high = (middle, high) if below < share * len(values) else (low, middle)
    return high
