"""Weighting the rows that answer, so that they stand for those that do not (Robins, Rotnitzky and Zhao 1994).

Columns are taken from the fullest to the emptiest, and the chance that one is answered is regressed on the
answers to those before it (see `response`). A column's *gates* are the earlier ones without which it is
seldom answered, as when people drop out. A pair's weight is the product of (present / chance) over both
columns and their gates. If no gap depends on an answer, every row that has both values counts alike.
"""

from typing import NamedTuple

import numpy as np
from scipy import special

from simstudy.kernels.jit import inline
from simstudy.moments import response
from simstudy.moments.margins import Margins

_LEAST_CHANCE = 0.02  # so that no row stands for more than 50
_ANY_LEVEL = 0.01  # of the test that any gap depends on any answer
_TERM_LEVEL = 0.02  # of the test that a further term enters one column's regression
_GATE_RATIO, _GATE_ROWS = 0.25, 10  # a gate's absence, in this many rows, cuts the answers to this share
_CANDIDATES = 32  # the terms that may enter one regression


class RowWeights(NamedTuple):
    """Each row's weight in each column and each pair.

    Attributes:
        single: (n, N), the weights for one column. Each column's sum to 1.
        overlaps: (sets, N). A pair's weight is the product of its columns' and one of these, which takes
            out the factors that both columns have.
        overlap_of: (n, n), which of them a pair takes.
        dependent: (n,), true if the gaps of a column, or of one of its gates, depend on other answers.
        unasked: (n,), the share of the rows that none stands for, since they had next to no chance to answer.
    """

    single: np.ndarray
    overlaps: np.ndarray
    overlap_of: np.ndarray
    dependent: np.ndarray
    unasked: np.ndarray


@inline
def set_pair_weights(weights: RowWeights, i: int, j: int, out: np.ndarray) -> None:
    """Set `out` (N,) to the weights of columns i and j together, up to a constant."""
    first, second, overlap = weights.single[i], weights.single[j], weights.overlaps[weights.overlap_of[i, j]]
    for t in range(len(out)):
        out[t] = first[t] * second[t] * overlap[t]


def of_some_rows(weights: RowWeights, rows: np.ndarray) -> RowWeights:
    return weights._replace(single=weights.single.take(rows, 1), overlaps=weights.overlaps.take(rows, 1))


def pairwise_weights(values: np.ndarray, sampling: np.ndarray | None) -> RowWeights:
    """The weights of `values` (N, n) if the gaps fall by pure chance. `sampling` (N,) are the rows' own."""
    (n_obs, n), single = values.shape, np.ascontiguousarray(~np.isnan(values.T), float)
    sampling = np.ones(n_obs) if sampling is None else sampling
    single *= sampling
    single /= single.sum(axis=1, keepdims=True)
    return RowWeights(single, 1 / sampling[None], np.zeros((n, n), int), np.zeros(n, bool), np.zeros(n))


def gap_weights(values: np.ndarray, coarse: Margins, sampling: np.ndarray | None) -> RowWeights:
    """The weights of `values` (N, n), whose gaps may depend on other answers. `coarse` are their margins."""
    plain, seen = pairwise_weights(values, sampling), ~np.isnan(values.T)
    if seen.all():
        return plain
    order = np.argsort(-coarse.answers, kind="stable")
    rank = order.argsort()
    earlier = rank[:, None] > rank
    gates = _gates(seen, earlier, order)
    asked = gates.astype(np.float32) @ ~seen == 0
    chances = _chances(_terms(values.T, coarse, sampling), seen, asked, earlier)
    dependent = (chances < 1).any(axis=1)
    if not dependent.any():
        return plain
    # Gates count only where they lead to a gap that depends on the answers.
    sets = gates | np.eye(len(seen), dtype=bool)
    affected = (sets & dependent).any(axis=1)
    sets = np.where(affected[:, None], sets, np.eye(len(seen), dtype=bool))
    logs = np.log(np.maximum(chances, _LEAST_CHANCE))
    single = plain.single * (sets.astype(np.float32) @ ~seen == 0) * np.exp(-(sets @ logs))
    single /= np.maximum(single.sum(axis=1, keepdims=True), 1e-300)
    shared, overlap_of = _intersections(sets & dependent)
    # A row whose chance was raised to the least has a stand-in only for that part of it.
    represented = np.exp(sets @ (np.log(np.maximum(chances, 1e-9)) - logs))
    unasked = 1 - np.average(represented, axis=1, weights=sampling)
    return RowWeights(single, plain.overlaps * np.exp(shared @ logs), overlap_of, affected, unasked)


def _gates(seen: np.ndarray, earlier: np.ndarray, order: np.ndarray) -> np.ndarray:
    """(n, n), true at (j, i) if column i is a gate of column j, or a gate of one of its gates."""
    present = seen.astype(np.float32)
    both = present @ present.T
    answers = both.diagonal()
    absent = seen.shape[1] - answers
    rate_without, rate_with = (answers[:, None] - both) / np.maximum(absent, 1), both / answers
    gates = earlier & (absent >= _GATE_ROWS) & (rate_without < _GATE_RATIO * rate_with)
    for j in order[gates.any(axis=1)[order]]:
        gates[j] |= gates[gates[j]].any(axis=0)
    return gates


def _terms(columns: np.ndarray, coarse: Margins, sampling: np.ndarray | None) -> np.ndarray:
    """What gaps may depend on, (n + 1, terms, N): each column's value, normal score and cuts; the weight.

    Each term is centred, and 0 where its column has a gap. So gaps that merely come together, as in a
    planned-missing design, depend on none of them.
    """
    (n, n_obs), side = columns.shape, coarse.below.shape[1]
    by_code = np.zeros((n, side - 1, side), np.float32)
    middles = (coarse.below[:, :-1] + coarse.below[:, 1:]) / 2
    by_code[:, 0, :-1] = special.ndtri(np.where(middles < 1, middles, 0.5))
    above = np.arange(side - 1) >= np.arange(1, side - 1)[:, None]
    by_code[:, 1:, :-1] = np.where(
        coarse.below[:, 1:-1, None] < 1, above - 1 + coarse.below[:, 1:-1, None], 0
    )
    terms = np.zeros((n + 1, side, n_obs), np.float32)
    for i in range(n):
        by_code[i].take(coarse.codes[i], axis=1, out=terms[i, 1:], mode="clip")
    known = np.where(np.isnan(columns), 0, columns)
    centred = np.where(np.isnan(columns), 0, known - (known.sum(axis=1) / coarse.answers)[:, None])
    terms[:n, 0] = centred / np.sqrt(np.vecdot(centred, centred) / coarse.answers)[:, None]
    if sampling is not None:
        terms[n, 0] = np.log(sampling) - np.log(sampling).mean()
    return terms


def _chances(terms: np.ndarray, seen: np.ndarray, asked: np.ndarray, earlier: np.ndarray) -> np.ndarray:
    """(n, N), each row's chance to answer. It is 1 if it was not `asked`, or the gaps depend on nothing."""
    flat, chances = terms.reshape(-1, seen.shape[1]), np.ones(seen.shape)
    allowed = np.repeat(np.column_stack([earlier, np.ones(len(seen), bool)]), terms.shape[1], axis=1)
    allowed &= flat.any(axis=1) & (asked & ~seen).any(axis=1, keepdims=True)
    statistics = np.where(allowed, response.first_statistics(flat, seen, asked), 0)
    if not statistics.max() > special.chdtri(1, _ANY_LEVEL / max(allowed.sum(), 1)):
        return chances
    critical = special.chdtri(1, _TERM_LEVEL / np.maximum(allowed.sum(axis=1), 1))
    for j in np.flatnonzero(statistics.max(axis=1) > critical):
        best = np.argsort(-statistics[j])[: min(_CANDIDATES, np.count_nonzero(allowed[j]))]
        rows = np.flatnonzero(asked[j])
        candidates = flat[best[allowed[j, best]]].take(rows, 1)
        chances[j, rows] = response.answer_chances(candidates, seen[j, rows], critical[j])
    return chances


def _intersections(sets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The different intersections of two of the `sets` (n, n), and which one each two of them give."""
    sharing = np.triu(sets.astype(np.float32) @ sets.T > 0, 1)
    overlap_of, none = np.zeros(sets.shape, int), np.zeros((1, len(sets)), bool)
    if not sharing.any():
        return none, overlap_of
    (i, j), packed = np.nonzero(sharing), np.ascontiguousarray(np.packbits(sets, axis=1))
    keys = (packed[i] & packed[j]).view(f"V{packed.shape[1]}").ravel()
    _, firsts, which = np.unique(keys, return_index=True, return_inverse=True)
    overlap_of[i, j] = overlap_of[j, i] = which + 1
    return np.vstack([none, sets[i[firsts]] & sets[j[firsts]]]), overlap_of
