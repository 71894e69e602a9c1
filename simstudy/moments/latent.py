"""Correlations of the normal variables behind ordinal answers, pair by pair, and each row's influence.

A pair's correlation is polychoric if both columns are ordinal, polyserial if one is, and Pearson's otherwise.
It maximises the pair's likelihood with the margins held fixed (Olsson's two-step estimator).
"""

import math

import numpy as np

from simstudy.kernels.jit import kernel, leaf
from simstudy.moments import continuous, polychoric, roots
from simstudy.moments.margins import Margins, margins
from simstudy.moments.polychoric import LEAST_INFORMATION, Work


def latent_correlations(values: np.ndarray, ordinal: np.ndarray) -> np.ndarray:
    """The correlations (n, n) of `values` (N, n), with NaN for missing. `ordinal` (n,) marks columns.

    A pair gets NaN if no row has both values, or a column is constant.

    >>> answers = np.repeat([[0, 0], [0, 1], [1, 0], [1, 1]], [40, 20, 20, 40], axis=0)
    >>> latent_correlations(answers, np.array([True, True])).round(6)
    array([[1. , 0.5],
           [0.5, 1. ]])
    """
    return correlations(margins(values, np.asarray(ordinal, bool)))[0]


def correlations(m: Margins) -> tuple[np.ndarray, np.ndarray]:
    """The correlations (n, n), and a mask of the pairs i < j whose 2 × 2 table had an empty cell.

    Such a cell gains half a count.
    """
    n, side = m.below.shape
    found, filled = np.eye(n), np.zeros((n, n), bool)
    _estimate_all(m, np.empty((side, side)), polychoric.workspace(m), found, filled)
    return found, filled


class Influence:
    """Each row's influence on the correlations (n, n) of the columns `m`."""

    def __init__(self, m: Margins, correlation: np.ndarray) -> None:
        n, side = m.below.shape
        self._margins, self._correlation = m, correlation
        self._terms, self._information = np.empty((n * (n - 1) // 2, side, side)), np.empty(n * (n - 1) // 2)
        _prepare_all(m, correlation, polychoric.workspace(m), self._terms, self._information)

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        """ψ (pairs i < j, rows), where ψψ' over all rows estimates the correlations' covariance matrix."""
        m, psi = self._margins, np.zeros((len(self._terms), len(rows)))
        chosen = m._replace(
            codes=m.codes.take(rows, axis=1), z=m.z.take(rows, axis=1), bounds=m.bounds.take(rows, axis=2)
        )
        _influence_all(chosen, self._correlation, self._terms, self._information, psi)
        return psi


@leaf
def _score(
    m: Margins, i: int, j: int, rho: float, expected: bool, table: np.ndarray, work: Work
) -> tuple[float, float]:
    """A pair's score U and information J. If both columns are ordinal, `table` has their counts."""
    if m.categories[i] and m.categories[j]:
        return polychoric.score(m, i, j, rho, table, expected, work)[:2]
    if m.categories[i]:
        return continuous.polyserial_score(m, j, i, rho)
    if m.categories[j]:
        return continuous.polyserial_score(m, i, j, rho)
    return continuous.pearson_score(m, i, j, rho, table)


@kernel
def _estimate_all(m: Margins, table: np.ndarray, work: Work, found: np.ndarray, filled: np.ndarray) -> None:
    for j in range(len(found)):
        for i in range(j):
            search = roots.start(0.0)
            if m.categories[i] and m.categories[j]:
                polychoric.count(m, i, j, table)
                filled[i, j] = m.categories[i] == m.categories[j] == 2 and polychoric.fill_empty_cell(table)
            elif m.categories[i] or m.categories[j]:
                first, second = (j, i) if m.categories[i] else (i, j)
                search = roots.start(continuous.polyserial_start(m, first, second))
            while not search.done:
                slope, information = _score(m, i, j, search.rho, np.bool_(True), table, work)
                search = roots.step(search, slope, information)
            found[i, j] = found[j, i] = (
                math.nan if m.categories[i] == 1 or m.categories[j] == 1 else search.rho
            )


@kernel
def _prepare_all(
    m: Margins, correlation: np.ndarray, work: Work, terms: np.ndarray, information: np.ndarray
) -> None:
    pair = 0
    for i in range(len(correlation)):
        for j in range(i + 1, len(correlation)):
            polychoric.count(m, i, j, terms[pair])
            information[pair] = _score(m, i, j, correlation[i, j], np.bool_(False), terms[pair], work)[1]
            if m.categories[i] and m.categories[j]:
                polychoric.influences(m, i, j, correlation[i, j], 1.0, work, terms[pair])
            elif m.categories[i]:
                continuous.polyserial_terms(m, j, i, correlation[i, j], terms[pair])
            elif m.categories[j]:
                continuous.polyserial_terms(m, i, j, correlation[i, j], terms[pair])
            pair += 1


@kernel
def _influence_all(
    m: Margins, correlation: np.ndarray, terms: np.ndarray, information: np.ndarray, psi: np.ndarray
) -> None:
    pair = 0
    for i in range(len(correlation)):
        for j in range(i + 1, len(correlation)):
            rho, out = correlation[i, j], psi[pair]
            if m.categories[i] and m.categories[j]:
                polychoric.add_by_answers(m, i, j, terms[pair], out)
            elif m.categories[i]:
                continuous.polyserial_influence(m, j, i, rho, terms[pair], out)
            elif m.categories[j]:
                continuous.polyserial_influence(m, i, j, rho, terms[pair], out)
            else:
                continuous.pearson_influence(m, i, j, rho, terms[pair], out)
            scale = 1 / information[pair] if information[pair] > LEAST_INFORMATION else 0.0
            for t in range(len(out)):
                out[t] *= scale
            pair += 1
