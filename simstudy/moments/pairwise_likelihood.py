"""Maximising the pairwise likelihood of weighted two-way tables, over each pair's ρ and a common γ.

Fisher scoring maximises the sum of the pairs' log-likelihoods (Varin, Reid and Firth 2011), plus log(1 − ρ²)
for each pair, and a normal penalty on γ. With a pair's information I, its ρ falls by the *drift*
D = I_ργ/I_ρρ for each unit of γ. So the steps in γ are taken with every ρ profiled out.
"""

import math
from typing import NamedTuple

import numpy as np

from simstudy.kernels.jit import inline, leaf, leaf_kernel
from simstudy.moments.bivariate import cell, set_corners
from simstudy.moments.gaps import RowWeights, set_pair_weights
from simstudy.moments.margins import Margins
from simstudy.moments.pair_estimates import GRID, pairs_of
from simstudy.moments.polychoric import Work, through_thresholds, workspace

_LEAST_COUNT = 0.02  # is added to each cell's expected count, which bounds its score
_LARGEST_RHO, _LEAST_GAMMA, _LARGEST_GAMMA = 0.99, -0.1, 0.4
_TOLERANCE = 0.04  # of the last step, in units of 1/√N


class Tables(NamedTuple):
    """The pairs' two-way tables.

    Attributes:
        pairs: (2, pairs).
        shares: (pairs, C + 1, C + 1), each cell's share of the pair's weight.
        squares: The same for the squared weights.
        totals: (pairs,), the sums of the weights.
        rows: (pairs,), the effective number of rows.
    """

    pairs: np.ndarray
    shares: np.ndarray
    squares: np.ndarray
    totals: np.ndarray
    rows: np.ndarray


class Maximum(NamedTuple):
    """Each pair's results at the maximum, (pairs,) each unless stated.

    Attributes:
        information: I_ρρ, with the penalty's part.
        gamma_information, gamma_score: Those of γ, with ρ profiled out.
        chi_square: Pearson's X² of the table.
        grid_information: (pairs, `GRID`), I_ρρ at other values of ρ.
        terms: (pairs, C + 1, C + 1), the answers' influence on ρ at a fixed γ (see `_set_terms`).
        gamma_terms: (N,), each row's part in the total score of γ.
    """

    rho: np.ndarray
    information: np.ndarray
    score: np.ndarray
    drift: np.ndarray
    gamma_information: np.ndarray
    gamma_score: np.ndarray
    chi_square: np.ndarray
    grid_information: np.ndarray
    terms: np.ndarray
    gamma_terms: np.ndarray


def maximise(m: Margins, tables: Tables, weights: RowWeights, precision: float) -> tuple[float, Maximum]:
    """γ, and the pairs' results. `precision` is that of the penalty; if it is infinite, γ stays at 0."""
    pairs, n_obs = len(tables.rows), m.codes.shape[1]
    larger = np.empty((pairs, len(GRID))), np.zeros(tables.shares.shape), np.zeros(n_obs)
    found = Maximum._make([*np.zeros((7, pairs)), *larger])
    return _maximise(m, tables, weights, float(precision), workspace(m), np.empty(n_obs), found), found


def tabulate(m: Margins, weights: RowWeights) -> Tables:
    """The two-way tables of all pairs of ordinal columns."""
    pairs, side = pairs_of(len(m.codes)), m.below.shape[1]
    shares, squares = np.zeros((2, pairs.shape[1], side, side))
    _count(m.codes, weights, pairs, np.empty(m.codes.shape[1]), shares, squares)
    totals, total_squares = shares.sum(axis=(1, 2)), squares.sum(axis=(1, 2))
    shares /= totals[:, None, None]
    squares /= total_squares[:, None, None]
    return Tables(pairs, shares, squares, totals, totals**2 / total_squares)


@leaf_kernel
def _count(
    codes: np.ndarray,
    weights: RowWeights,
    pairs: np.ndarray,
    w: np.ndarray,
    sums: np.ndarray,
    squares: np.ndarray,
) -> None:
    for p in range(len(sums)):
        first, second, table, of_squares = codes[pairs[0, p]], codes[pairs[1, p]], sums[p], squares[p]
        set_pair_weights(weights, pairs[0, p], pairs[1, p], w)
        for t in range(len(w)):
            a, b, weight = first[t], second[t], w[t]
            table[a, b] += weight
            of_squares[a, b] += weight * weight


@leaf_kernel
def _maximise(
    m: Margins,
    tables: Tables,
    weights: RowWeights,
    precision: float,
    work: Work,
    w: np.ndarray,
    found: Maximum,
) -> float:
    gamma = 0.0
    for turn in range(60):
        gamma, change = _scoring_step(m, tables, precision, turn, gamma, work, found)
        if turn and change < _TOLERANCE / math.sqrt(len(w)):
            break
    for p in range(len(found.rho)):
        for place in range(len(GRID)):
            found.grid_information[p, place] = _pair_sums(m, tables, p, GRID[place], gamma, work)[0]
        i, j, rho = tables.pairs[0, p], tables.pairs[1, p], found.rho[p]
        set_corners(m, i, j, rho, gamma, True, work.corners)
        _set_terms(m, tables, p, rho, gamma, 1 / found.information[p], 0.0, work, found.terms[p])
        _set_terms(m, tables, p, rho, gamma, -found.drift[p], 1.0, work, work.scores)
        _add_terms(m.codes, weights, i, j, work.scores, w, found.gamma_terms)
    return gamma


@leaf
def _scoring_step(
    m: Margins, tables: Tables, precision: float, turn: int, gamma: float, work: Work, found: Maximum
) -> tuple[float, float]:
    """Move each ρ, and return the new γ and the largest change. γ waits a turn, and late steps are halved."""
    total_score = total_information = move = change = 0.0
    for p, rho in enumerate(found.rho):
        information, cross, of_gamma, score, gamma_score, misfit = _pair_sums(m, tables, p, rho, gamma, work)
        drift, rest = cross / max(information, 1e-12), 1 - rho * rho
        found.information[p], found.score[p] = information + 2 * (2 - rest) / rest**2, score - 2 * rho / rest
        found.gamma_information[p] = max(of_gamma - drift * cross, 0.0)
        found.gamma_score[p], found.drift[p], found.chi_square[p] = gamma_score - drift * score, drift, misfit
        total_score += found.gamma_score[p]
        total_information += found.gamma_information[p]
    if turn and precision < np.inf:
        move = _within((total_score - precision * gamma) / (total_information + precision), 0.05)
        move = min(max(gamma + move, _LEAST_GAMMA), _LARGEST_GAMMA) - gamma
    pace = 1.0 if turn < 8 else 0.5
    for p, rho in enumerate(found.rho):
        step = _within(found.score[p] / found.information[p] - found.drift[p] * move, 0.3 if turn else 0.7)
        found.rho[p] = _within(rho + pace * step, _LARGEST_RHO)
        change = max(change, abs(found.rho[p] - rho))
    return gamma + pace * move, change + abs(move)


@inline
def _within(value: float, limit: float) -> float:
    return min(max(value, -limit), limit)


@inline
def _cell_precision(probability: float, rows: float) -> float:
    """One over the variance of a cell's share."""
    return rows * rows / (max(probability, 0.0) * rows + _LEAST_COUNT)


@leaf
def _pair_sums(
    m: Margins, tables: Tables, p: int, rho: float, gamma: float, work: Work
) -> tuple[float, float, float, float, float, float]:
    """One pair's I_ρρ, I_ργ and I_γγ, its scores for ρ and γ, and its X²."""
    i, j, rows, corners = tables.pairs[0, p], tables.pairs[1, p], tables.rows[p], work.corners
    set_corners(m, i, j, rho, gamma, True, corners)
    information = cross = gamma_information = score = gamma_score = chi_square = 0.0
    for a in range(m.categories[i]):
        for b in range(m.categories[j]):
            probability, share = cell(corners.cdf, a, b), tables.shares[p, a, b]
            by_rho, by_gamma = cell(corners.by_rho, a, b), cell(corners.by_gamma, a, b)
            precision, residual = _cell_precision(probability, rows), share - probability
            information += precision * by_rho * by_rho
            cross += precision * by_rho * by_gamma
            gamma_information += precision * by_gamma * by_gamma
            score += precision * by_rho * residual
            gamma_score += precision * by_gamma * residual
            evenness = (share * rows + 1) / (tables.squares[p, a, b] * rows + 1)  # 1 for equal weights
            chi_square += precision * residual * residual * evenness
    return information, cross, gamma_information, score, gamma_score, chi_square


@leaf
def _set_terms(
    m: Margins,
    tables: Tables,
    p: int,
    rho: float,
    gamma: float,
    of_rho: float,
    of_gamma: float,
    work: Work,
    terms: np.ndarray,
) -> None:
    """Tabulate a row's part in the pair's score for `of_rho` ρ + `of_gamma` γ.

    The cells of `terms` are for the pair's weight. Its last column and its last row are for the weights of
    the first and the second column, which act through the thresholds.
    """
    i, j, corners, mean, last = tables.pairs[0, p], tables.pairs[1, p], work.corners, 0.0, len(terms) - 1
    for a in range(m.categories[i]):
        for b in range(m.categories[j]):
            slope = of_rho * cell(corners.by_rho, a, b) + of_gamma * cell(corners.by_gamma, a, b)
            work.ratios[a, b] = slope * _cell_precision(cell(corners.cdf, a, b), tables.rows[p])
            mean += work.ratios[a, b] * tables.shares[p, a, b]
    through_thresholds(m, i, j, rho, gamma, work)
    scale = 1 / tables.totals[p]
    for a in range(last):
        terms[a, last], terms[last, a] = -work.by_answer[0, a], -work.by_answer[1, a]
        for b in range(last):
            terms[a, b] = (work.ratios[a, b] - mean) * scale


@leaf
def _add_terms(
    codes: np.ndarray, weights: RowWeights, i: int, j: int, terms: np.ndarray, w: np.ndarray, out: np.ndarray
) -> None:
    """Add each row's part to `out`. A missing answer has no weight, so its `terms` do not count."""
    first, second, first_weights, second_weights = codes[i], codes[j], weights.single[i], weights.single[j]
    last = np.uint64(len(terms) - 1)
    set_pair_weights(weights, i, j, w)
    for t in range(len(out)):
        a, b = first[t], second[t]
        out[t] += w[t] * terms[a, b] + first_weights[t] * terms[a, last] + second_weights[t] * terms[last, b]


@leaf_kernel
def add_influence(
    codes: np.ndarray,
    weights: RowWeights,
    pairs: np.ndarray,
    chosen: np.ndarray,
    terms: np.ndarray,
    w: np.ndarray,
    psi: np.ndarray,
) -> None:
    """Add to `psi` (chosen, N) each row's influence at a fixed γ, on the pairs with the `chosen` numbers."""
    for at, p in enumerate(chosen):
        _add_terms(codes, weights, pairs[0, p], pairs[1, p], terms[p], w, psi[at])
