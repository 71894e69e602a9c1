"""Correlations of the normal variables behind ordinal answers, pair by pair, and each row's influence.

A pair's correlation is polychoric if both columns are ordinal, polyserial if one is, and Pearson's otherwise.
It maximises the pair's likelihood with the margins held fixed (Olsson 1979). These are lavaan's estimates.
"""

from functools import lru_cache

import numpy as np

from simstudy.kernels.jit import leaf_kernel
from simstudy.moments import polychoric, polyserial, roots
from simstudy.moments.margins import Margins
from simstudy.moments.pair_estimates import pairs_of
from simstudy.moments.polychoric import LEAST_INFORMATION, Work


def correlations(m: Margins) -> tuple[np.ndarray, np.ndarray]:
    """The correlations (n, n), and a mask of the pairs i < j whose 2 × 2 table had an empty cell.

    Such a cell gains half a count. A pair gets NaN if no row has both values, or a column is constant.
    """
    (n, side), (ordinal, others) = m.below.shape, _pairs(m)
    found, filled, table = np.eye(n), np.zeros((n, n), bool), np.empty((side, side))
    if len(ordinal):
        _estimate_ordinal(m, ordinal, table, polychoric.workspace(m), found, filled)
    if len(others):
        _estimate_others(m, others, table, found)
    found[m.categories == 1] = found[:, m.categories == 1] = np.nan
    return found, filled


class Influence:
    """Each row's influence on the correlations (n, n) of the columns `m`."""

    def __init__(self, m: Margins, correlation: np.ndarray) -> None:
        (n, side), (self._ordinal, self._others) = m.below.shape, _pairs(m)
        self._margins, self._correlation = m, correlation
        self._terms, information = np.empty((n * (n - 1) // 2, side, side)), np.empty(n * (n - 1) // 2)
        if len(self._ordinal):
            _prepare_ordinal(m, self._ordinal, correlation, polychoric.workspace(m), self._terms, information)
        if len(self._others):
            _prepare_others(m, self._others, correlation, self._terms, information)
        self._inverse = 1 / np.where(information > LEAST_INFORMATION, information, np.inf)

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        """ψ (pairs i < j, rows), where ψψ' over all rows estimates the correlations' covariance matrix."""
        m, psi = self._margins, np.zeros((len(self._terms), len(rows)))
        m = m._replace(codes=m.codes.take(rows, 1), z=m.z.take(rows, 1), bounds=m.bounds.take(rows, 2))
        if len(self._ordinal):
            _influence_ordinal(m, self._ordinal, self._terms, psi)
        if len(self._others):
            _influence_others(m, self._others, self._correlation, self._terms, psi)
        psi *= self._inverse[:, None]
        return psi


def _pairs(m: Margins) -> tuple[np.ndarray, np.ndarray]:
    """The pairs of ordinal columns, and the other pairs, in which the first column is continuous.

    Each is a row (i, j, its place in `np.triu_indices`). They have separate kernels, so that data of one kind
    need not wait for the other's to compile.
    """
    return _split_pairs(tuple((m.categories > 0).tolist()))


@lru_cache(maxsize=8)
def _split_pairs(is_ordinal: tuple[bool, ...]) -> tuple[np.ndarray, np.ndarray]:
    ordinal, (i, j) = np.array(is_ordinal), pairs_of(len(is_ordinal))
    both, swap = ordinal[i] & ordinal[j], ordinal[i] & ~ordinal[j]
    pairs = np.column_stack([np.where(swap, j, i), np.where(swap, i, j), np.arange(len(i))])
    return pairs[both], pairs[~both]


@leaf_kernel
def _estimate_ordinal(
    m: Margins, pairs: np.ndarray, table: np.ndarray, work: Work, found: np.ndarray, filled: np.ndarray
) -> None:
    for p in range(len(pairs)):
        i, j, search = pairs[p, 0], pairs[p, 1], roots.start(0.0)
        polychoric.count(m, i, j, table)
        filled[i, j] = m.categories[i] == m.categories[j] == 2 and polychoric.fill_empty_cell(table)
        while not search.done:
            slope, information = polychoric.score(m, i, j, search.rho, table, True, work)
            search = roots.step(search, slope, information, False)
        found[i, j] = found[j, i] = search.rho


@leaf_kernel
def _prepare_ordinal(
    m: Margins,
    pairs: np.ndarray,
    correlation: np.ndarray,
    work: Work,
    terms: np.ndarray,
    information: np.ndarray,
) -> None:
    for p in range(len(pairs)):
        i, j, at = pairs[p, 0], pairs[p, 1], pairs[p, 2]
        table, rho = terms[at], correlation[i, j]
        polychoric.count(m, i, j, table)
        information[at] = polychoric.score(m, i, j, rho, table, False, work)[1]
        polychoric.influences(m, i, j, rho, work, table)


@leaf_kernel
def _influence_ordinal(m: Margins, pairs: np.ndarray, terms: np.ndarray, psi: np.ndarray) -> None:
    for p in range(len(pairs)):
        polychoric.add_by_answers(m, pairs[p, 0], pairs[p, 1], terms[pairs[p, 2]], psi[pairs[p, 2]])


@leaf_kernel
def _estimate_others(m: Margins, pairs: np.ndarray, terms: np.ndarray, found: np.ndarray) -> None:
    for p in range(len(pairs)):
        i, j = pairs[p, 0], pairs[p, 1]
        search = roots.start(polyserial.polyserial_start(m, i, j) if m.categories[j] else 0.0)
        while not search.done:
            if m.categories[j]:
                slope, information = polyserial.polyserial_score(m, i, j, search.rho)
            else:
                slope, information = polyserial.pearson_score(m, i, j, search.rho, terms)
            search = roots.step(search, slope, information, m.categories[j] > 0)
        found[i, j] = found[j, i] = search.rho


@leaf_kernel
def _prepare_others(
    m: Margins, pairs: np.ndarray, correlation: np.ndarray, terms: np.ndarray, information: np.ndarray
) -> None:
    for p in range(len(pairs)):
        i, j, at = pairs[p, 0], pairs[p, 1], pairs[p, 2]
        if m.categories[j]:
            information[at] = polyserial.polyserial_terms(m, i, j, correlation[i, j], terms[at])
        else:
            information[at] = polyserial.pearson_score(m, i, j, correlation[i, j], terms[at])[1]


@leaf_kernel
def _influence_others(
    m: Margins, pairs: np.ndarray, correlation: np.ndarray, terms: np.ndarray, psi: np.ndarray
) -> None:
    for p in range(len(pairs)):
        i, j, at = pairs[p, 0], pairs[p, 1], pairs[p, 2]
        if m.categories[j]:
            polyserial.polyserial_influence(m, i, j, correlation[i, j], terms[at], psi[at])
        else:
            polyserial.pearson_influence(m, i, j, correlation[i, j], terms[at], psi[at])
