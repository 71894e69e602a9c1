"""Polychoric correlations of weighted rows, allowing for the scale on which each respondent answers.

Someone whose latent values are S times as large passes a threshold τ when Z − τ/S > 0. So 1/S acts as a
further factor, with loadings −τ. One parameter γ, common to all pairs, takes it out (see `bivariate`).

Fisher scoring maximises the pairwise likelihood (Varin, Reid and Firth 2011), plus log(1 − ρ²) for each pair
and a normal penalty on γ. With a pair's information I, its ρ falls by the *drift* D = I_ργ/I_ρρ for each unit
of γ, so a row's influence is ψ_ρ − Dψ_γ. Both include its effect on the thresholds. Then

    doubt  = D √(the penalty's part of var γ + (0.1 γ)² + 0.25 (Q − χ²₀.₉₅)₊ / I_γ)
    misfit = √((Σ X² − χ²₀.₉₅)₊ / Σ I_ρρ)

where Q sums the pairs' score statistics for γ, I_γ is the information on γ with each ρ profiled out, and X²
is Pearson's statistic of a two-way table.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import special

from simstudy.kernels.jit import inline, leaf, leaf_kernel
from simstudy.moments.bivariate import cell, set_corners
from simstudy.moments.gaps import RowWeights, of_some_rows, set_pair_weights
from simstudy.moments.margins import Margins
from simstudy.moments.pair_estimates import GRID, PairEstimates, pairs_of, symmetric
from simstudy.moments.polychoric import Work, through_thresholds, workspace
from simstudy.moments.units import Units

_GAMMA_SPREAD = 0.1  # the doubt about γ before seeing data. Binary items never reduce it
_GAMMA_RANGE = -0.03, 0.4
_GAMMA_DOUBT = 0.1  # the relative error of γ that remains if the scale does not follow a t law
_DISAGREEMENT = 0.25  # the share of γ's variance between pairs that counts as doubt about it
_MISFIT_LEVEL = 0.05  # misfit counts only beyond this upper point of χ²
_SHOWN = 2.5  # the data show that the scale varies if γ is this many standard errors above 0
_LEAST_COUNT = 0.02  # is added to each cell's expected count, which bounds its score
_LARGEST_RHO, _TOLERANCE = 0.99, 5e-4


class _Tables(NamedTuple):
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


class _Sums(NamedTuple):
    """Each pair's I_ρρ, score for ρ, drift, profiled information and score for γ, and X²; (pairs,) each."""

    information: np.ndarray
    score: np.ndarray
    drift: np.ndarray
    gamma_information: np.ndarray
    gamma_score: np.ndarray
    chi_square: np.ndarray


class WeightedPolychoric(PairEstimates):
    """The estimates from ordinal columns. Unless `scaled`, γ is held at 0.

    Attributes:
        margins: The columns, with the thresholds of the weighted rows.
    """

    def __init__(self, coarse: Margins, weights: RowWeights, units: Units, *, scaled: bool) -> None:
        self.margins, self.units, self._weights = _weighted(coarse, weights.single), units, weights
        self._work, self._tables = workspace(coarse), _tabulated(coarse, weights)
        n, self.rows = len(coarse.codes), self._tables.rows
        self._precision = _GAMMA_SPREAD**-2 if scaled else np.inf
        self._rho, self._gamma, self._sums = self._maximise()
        self.correlation = symmetric(self._rho, n)
        self._set_influence(scaled)
        own = np.vecdot(weights.single, weights.single)
        steps, shares = np.diff(np.exp(-(self.margins.thresholds**2) / 2)), np.diff(self.margins.below)
        carried = (steps**2 / np.maximum(shares, 1e-9)).sum(axis=1) / (2 * np.pi * own * units.n_obs)
        self.carried, self.misfit = np.sqrt(np.maximum(carried, 1e-12)), self._misfit(own)

    @cached_property
    def log_floor(self) -> np.ndarray:  # type: ignore[override]
        information = self._score(GRID.repeat(len(self.rows)), self._gamma).information
        return -np.log(np.maximum(information.reshape(len(GRID), -1).T, 1e-3, order="C"))

    def row_influence(self, pairs: np.ndarray, rows: np.ndarray) -> np.ndarray:
        psi = self._sums.drift[pairs, None] * -self._on_gamma[rows]
        columns = self.margins.codes.take(rows, 1), of_some_rows(self._weights, rows)
        _add_influence(*columns, self._tables.pairs, pairs, self._terms, np.empty(len(rows)), psi)
        return psi

    def _score(self, rho: np.ndarray, gamma: float) -> _Sums:
        sums = _Sums(*np.empty((len(_Sums._fields), len(rho))))
        _score_pairs(self.margins, self._tables, rho, float(gamma), self._work, sums)
        return sums

    def _maximise(self) -> tuple[np.ndarray, float, _Sums]:
        """Fisher scoring. γ waits until the correlations are near their values, and late steps are halved."""
        rho, gamma = np.zeros(len(self.rows)), 0.0
        for turn in range(60):
            sums, rest = self._score(rho, gamma), 1 - rho * rho
            sums.information[:] += 2 * (2 - rest) / rest**2
            move = 0.0
            if turn and self._precision < np.inf:
                slope = sums.gamma_score.sum() - self._precision * gamma
                move = min(max(slope / (sums.gamma_information.sum() + self._precision), -0.05), 0.05)
                move = min(max(gamma + move, _GAMMA_RANGE[0]), _GAMMA_RANGE[1]) - gamma
            step = (sums.score - 2 * rho / rest) / sums.information - sums.drift * move
            longest, pace = 0.3 if turn else 0.7, 1 if turn < 8 else 0.5
            rho = (rho + pace * step.clip(-longest, longest)).clip(-_LARGEST_RHO, _LARGEST_RHO)
            gamma += pace * move
            if turn and abs(step[abs(rho) < _LARGEST_RHO]).max(initial=0) + abs(move) < _TOLERANCE:
                break
        return rho, float(gamma), sums

    def _set_influence(self, scaled: bool) -> None:
        """Tabulate what each answer does to each ρ, sum what each row does to γ, and set the doubt."""
        sums, tables, n_obs = self._sums, self._tables, self.units.n_obs
        self._terms, on_gamma = np.zeros(tables.shares.shape), np.zeros(n_obs)
        point, space = (self._rho, self._gamma), (self._work, np.empty(n_obs))
        _prepare_influence(self.margins, tables, self._weights, point, sums, space, self._terms, on_gamma)
        information = sums.gamma_information.sum() + self._precision
        self._on_gamma, self.doubt = on_gamma / information, np.zeros(len(self.rows))
        if not scaled:
            return
        by_unit, of_penalty = self.units.totals(self._on_gamma[:, None]), self._precision / information**2
        quarrel = (sums.gamma_score**2 / (sums.gamma_information + 1e-3)).sum()
        quarrel = max(quarrel - special.chdtri(len(self.rows), _MISFIT_LEVEL), 0)
        beyond = (_GAMMA_DOUBT * self._gamma) ** 2 + _DISAGREEMENT * quarrel / information
        variance = np.vdot(by_unit, by_unit) + of_penalty
        self.gamma, self.shows_scale = self._gamma, bool(self._gamma > _SHOWN * np.sqrt(variance))
        self.doubt = sums.drift * np.sqrt(of_penalty + beyond)
        shifted = self._rho - 2 * np.sqrt(variance + beyond) * sums.drift
        self.heavier = symmetric(shifted, len(self.correlation))

    def _misfit(self, own: np.ndarray) -> float:
        """`own` (n,) is 1 over each column's effective rows. A pair with fewer rows has free margins too."""
        cuts, pairs = self.margins.categories - 1, self._tables.pairs
        df = (cuts[pairs].prod(axis=0) - 1).sum() + (cuts[pairs] * (1 - self.rows * own[pairs]).clip(0)).sum()
        excess = self._sums.chi_square.sum() - special.chdtri(max(df, 1), _MISFIT_LEVEL)
        return float(np.sqrt(max(excess, 0) / self._sums.information.sum()))


def _weighted(m: Margins, single: np.ndarray) -> Margins:
    """The margins of weighted rows. Each column's weights sum to 1, which takes the place of its count."""
    n, side = m.below.shape
    places = m.codes + side * np.arange(n)[:, None]
    shares = np.bincount(places.ravel(), single.ravel(), n * side).reshape(n, side)
    below = np.where(m.below % 1 > 0, (shares.cumsum(axis=1) - shares).clip(1e-12, 1 - 1e-12), m.below)
    return m._replace(answers=np.ones(n, int), below=below, thresholds=special.ndtri(below))


def _tabulated(m: Margins, weights: RowWeights) -> _Tables:
    pairs, side = pairs_of(len(m.codes)), m.below.shape[1]
    shares, squares = np.zeros((2, pairs.shape[1], side, side))
    _count(m.codes, weights, pairs, np.empty(m.codes.shape[1]), shares, squares)
    totals, total_squares = shares.sum(axis=(1, 2)), squares.sum(axis=(1, 2))
    shares /= totals[:, None, None]
    squares /= total_squares[:, None, None]
    return _Tables(pairs, shares, squares, totals, totals**2 / total_squares)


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


@inline
def _cell_precision(probability: float, rows: float) -> float:
    """One over the variance of a cell's share."""
    return rows * rows / (max(probability, 0.0) * rows + _LEAST_COUNT)


@leaf_kernel
def _score_pairs(m: Margins, tables: _Tables, rho: np.ndarray, gamma: float, work: Work, sums: _Sums) -> None:
    """Fill `sums` at the correlations `rho`, which may run through the pairs several times."""
    corners = work.corners
    for at in range(len(rho)):
        p = at % len(tables.rows)
        i, j, rows = tables.pairs[0, p], tables.pairs[1, p], tables.rows[p]
        set_corners(m, i, j, rho[at], gamma, True, corners)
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
        drift = cross / max(information, 1e-12)
        sums.information[at], sums.score[at], sums.drift[at] = information, score, drift
        sums.gamma_information[at] = max(gamma_information - drift * cross, 0.0)
        sums.gamma_score[at], sums.chi_square[at] = gamma_score - drift * score, chi_square


@leaf_kernel
def _prepare_influence(
    m: Margins,
    tables: _Tables,
    weights: RowWeights,
    point: tuple[np.ndarray, float],
    sums: _Sums,
    space: tuple[Work, np.ndarray],
    terms: np.ndarray,
    on_gamma: np.ndarray,
) -> None:
    """Set each pair's `terms` for its ρ (see `_set_terms`), and add each row's score for γ to `on_gamma`."""
    (rho, gamma), (work, w) = point, space
    for p in range(len(rho)):
        i, j = tables.pairs[0, p], tables.pairs[1, p]
        set_corners(m, i, j, rho[p], gamma, True, work.corners)
        _set_terms(m, tables, p, rho[p], gamma, 1 / sums.information[p], 0.0, work, terms[p])
        _set_terms(m, tables, p, rho[p], gamma, -sums.drift[p], 1.0, work, work.scores)
        _add_terms(m.codes, weights, i, j, work.scores, w, on_gamma)


@leaf
def _set_terms(
    m: Margins,
    tables: _Tables,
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
def _add_influence(
    codes: np.ndarray,
    weights: RowWeights,
    pairs: np.ndarray,
    chosen: np.ndarray,
    terms: np.ndarray,
    w: np.ndarray,
    psi: np.ndarray,
) -> None:
    for at, p in enumerate(chosen):
        _add_terms(codes, weights, pairs[0, p], pairs[1, p], terms[p], w, psi[at])
