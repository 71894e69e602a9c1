"""The likelihood of a polychoric correlation ρ (Olsson 1979), and each row's influence on it.

Two ordinal columns have joint counts n_ab, with total M, and cell probabilities π_ab(ρ). With the scores
s_ab = (∂π_ab/∂ρ) / π_ab, and weights W_ab that are either the expected counts Mπ_ab or the observed n_ab,

    U = Σ n s      J = Σ W s²      A_c = Σ W s (∂π/∂τ_c) / π
    ψ_t = (s_t − Σ_c A_c δτ_ct) / J

The last sum is over both columns' thresholds τ_c, and s_t is 0 if row t lacks either answer. If a share P_c
of a column's N_i answers lie below τ_c, row t's influence on it is δτ_ct = (1[x_t below] − P_c) / (N_i φ_c),
where φ_c is the normal density there.
"""

from typing import NamedTuple

import numpy as np

from simstudy.kernels.jit import inline, leaf
from simstudy.moments.bivariate import Corners, cell, empty_corners, set_corners, threshold_slopes
from simstudy.moments.margins import Margins

LEAST_PROBABILITY = 1e-14
LEAST_INFORMATION = 1e-12


class Work(NamedTuple):
    """Scratch space for one pair. The tables are (C + 1, C + 1), where place C stands for no answer.

    `by_answer` (2, C + 1) holds what each answer to either column does through that column's thresholds.
    """

    corners: Corners
    scores: np.ndarray
    ratios: np.ndarray
    by_answer: np.ndarray


def workspace(m: Margins) -> Work:
    side = m.below.shape[1]
    return Work(empty_corners(side), np.zeros((side, side)), np.zeros((side, side)), np.zeros((2, side)))


@leaf
def count(m: Margins, i: int, j: int, table: np.ndarray) -> None:
    """Set `table` (C + 1, C + 1) to the joint counts of columns i and j."""
    for a in range(len(table)):
        for b in range(len(table)):
            table[a, b] = 0
    first, second = m.codes[i], m.codes[j]
    for t in range(len(first)):
        table[first[t], second[t]] += 1


@leaf
def fill_empty_cell(table: np.ndarray) -> bool:
    """If a 2 × 2 table has one empty cell, move half a count there and keep the margins, as lavaan does."""
    if (table[0, 0] == 0) + (table[0, 1] == 0) + (table[1, 0] == 0) + (table[1, 1] == 0) != 1:
        return False
    half = 0.5 if table[0, 0] * table[1, 1] == 0 else -0.5
    for a in range(2):
        for b in range(2):
            table[a, b] += half if a == b else -half
    return True


@leaf
def score(
    m: Margins, i: int, j: int, rho: float, table: np.ndarray, expected: bool, work: Work
) -> tuple[float, float]:
    """Return U and J. Leave s in `work.scores` and W s / π in `work.ratios`."""
    set_corners(m, i, j, rho, 0.0, False, work.corners)
    total = slope = information = 0.0
    for a in range(m.categories[i]):
        for b in range(m.categories[j]):
            total += table[a, b]
    for a in range(m.categories[i]):
        for b in range(m.categories[j]):
            probability = max(cell(work.corners.cdf, a, b), LEAST_PROBABILITY)
            s = cell(work.corners.by_rho, a, b) / probability
            weight = total * probability if expected else table[a, b]
            slope += table[a, b] * s
            information += weight * s * s
            work.scores[a, b], work.ratios[a, b] = s, weight * s / probability
    return slope, information


@leaf
def influences(m: Margins, i: int, j: int, rho: float, work: Work, out: np.ndarray) -> None:
    """Set `out[a, b]` to Jψ_t, for a row with answers a and b. `work` is as `score` left it."""
    through_thresholds(m, i, j, rho, 0.0, work)
    for a in range(len(out)):
        for b in range(len(out)):
            s = work.scores[a, b] if a < m.categories[i] and b < m.categories[j] else 0.0
            out[a, b] = s - work.by_answer[0, a] - work.by_answer[1, b]


@inline
def add_by_answers(m: Margins, i: int, j: int, table: np.ndarray, out: np.ndarray) -> None:
    """Add to `out[t]` the entry of `table` at row t's two answers."""
    first, second = m.codes[i], m.codes[j]
    for t in range(len(out)):
        out[t] += table[first[t], second[t]]


@leaf
def through_thresholds(m: Margins, i: int, j: int, rho: float, gamma: float, work: Work) -> None:
    """Set `work.by_answer` to Σ_c A_c δτ_ct over each column's thresholds, where A_c = Σ `ratios` ∂π/∂τ_c."""
    ratios, slopes = work.ratios, work.corners.flat[0]
    for flipped in range(2):
        own, other = (j, i) if flipped else (i, j)
        threshold_slopes(m, own, other, rho, gamma, work.corners.flat)
        columns, out = m.categories[other], work.by_answer[flipped]
        for a in range(len(out)):
            out[a] = 0.0
        for c in range(1, m.categories[own]):
            slope = lower = 0.0
            for b in range(columns):
                upper = slopes[(c - 1) * (columns - 1) + b] if b < columns - 1 else 1.0
                step = ratios[b, c - 1] - ratios[b, c] if flipped else ratios[c - 1, b] - ratios[c, b]
                slope, lower = slope + (upper - lower) * step, upper
            add_threshold(m, own, c, slope, out)


@inline
def add_threshold(m: Margins, i: int, c: int, slope: float, out: np.ndarray) -> None:
    """Add A_c δτ_ct to `out[a]` for each answer a in column i, where `slope` is A_c / φ(τ_c)."""
    each = slope / m.answers[i]
    for a in range(m.categories[i]):
        out[a] += each * ((a < c) - m.below[i, c])
