"""The E-step for incomplete rows, whose values are taken to be missing at random (Little and Rubin, 2002).

Let r = y − μ, K = Σ⁻¹, and m be the columns that a row lacks. Without skewness, r_m given the rest and U is
normal, with mean −C K_mo r_o and covariance C/U, where C = (K_mm)⁻¹. Let x be r with that mean filled in.

The observed values have a density of the same family. Its d is x'Kx, its |Σ_oo| is |Σ|/|C|, and its A is
a'x/s, where s² = 1 + a_m'Ca_m. With that density's κ and η, and b = Ca_m/s, a complete row's terms become

    κr → κx + ηb,    κrr' → κxx' + η(bx' + xb') + C − Aηbb',    η → η/s,    ηr → (x − Ab)η/s.

For the first row i with each pattern of gaps, `Gaps.laws[i]` holds C, then the row b, then the row
(s, log √|2πC|).
"""

import math

import numpy as np

from simstudy.kernels.jit import leaf
from simstudy.kernels.linalg import invert_cholesky
from simstudy.mixture.em.parameters import SLANT, WHITENER
from simstudy.mixture.em.tiles import ETA, LOG, SLOPE, TAU, WIDTH, Gaps


@leaf
def set_precision(component: np.ndarray, precision: np.ndarray) -> None:
    """K = L'L."""
    p = len(precision)
    for r in range(p):
        for c in range(r + 1):
            total = 0.0
            for k in range(r, p):
                total += component[WHITENER + k, r] * component[WHITENER + k, c]
            precision[r, c] = precision[c, r] = total


@leaf
def _condition(gaps: Gaps, t: int, i: int, precision: np.ndarray, component: np.ndarray) -> None:
    """Set the law of the values that row i of tile t lacks."""
    m, columns, law, block, root = (
        gaps.counts[t],
        gaps.columns[t, i],
        gaps.laws[i],
        gaps.blocks[0],
        gaps.blocks[1],
    )
    for u in range(m):
        for v in range(u + 1):
            block[u, v] = precision[columns[u], columns[v]]
    invert_cholesky(block, root, m)
    squared_stretch, volume = 1.0, 0.0
    for u in range(m):
        law[m, u] = 0.0
        for v in range(m):
            entry = 0.0
            for k in range(u if u > v else v, m):
                entry += root[k, u] * root[k, v]
            law[u, v] = entry
            law[m, u] += entry * component[SLANT, columns[v]]
        squared_stretch += law[m, u] * component[SLANT, columns[u]]
        volume += math.log(math.sqrt(2 * math.pi) * root[u, u])
    law[m + 1, 0], law[m + 1, 1] = math.sqrt(squared_stretch), volume
    for u in range(m):
        law[m, u] /= law[m + 1, 0]


@leaf
def fill(gaps: Gaps, t: int, precision: np.ndarray, component: np.ndarray, lanes: np.ndarray) -> None:
    """Turn r into x in the lanes of tile t."""
    m, columns, laws = gaps.counts[t], gaps.columns[t], gaps.laws
    for i in range(WIDTH):
        first = gaps.firsts[t, i]
        if first == i:
            _condition(gaps, t, i, precision, component)
        for u in range(m):
            lanes[columns[i, u], i] = 0.0
        for u in range(m):
            pull = 0.0
            for c in range(len(precision)):
                pull += precision[columns[i, u], c] * lanes[c, i]
            gaps.blocks[0, 0, u] = pull
        for u in range(m):
            for v in range(m):
                lanes[columns[i, u], i] -= laws[first, u, v] * gaps.blocks[0, 0, v]


@leaf
def shrink_slopes(gaps: Gaps, t: int, scratch: np.ndarray) -> None:
    """Turn a'x into the A of the observed values."""
    for i in range(WIDTH):
        scratch[SLOPE + i] /= gaps.laws[gaps.firsts[t, i], gaps.counts[t] + 1, 0]


@leaf
def correct_densities(gaps: Gaps, t: int, tile: np.ndarray) -> None:
    """Give the densities the constant of the observed values, for that of a complete row."""
    for i in range(WIDTH):
        tile[LOG + i] += gaps.laws[gaps.firsts[t, i], gaps.counts[t] + 1, 1]


@leaf
def add_hidden_terms(
    gaps: Gaps,
    t: int,
    skewed: bool,
    component: np.ndarray,
    present: np.ndarray,
    lanes: np.ndarray,
    tile: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Add to the sums all that x alone would not, and divide the lane η by s."""
    m, columns, laws, p = gaps.counts[t], gaps.columns[t], gaps.laws, len(lanes) - 1
    for i in range(WIDTH):
        first, tau = gaps.firsts[t, i], tile[TAU + i] * present[i]
        for u in range(m):
            for v in range(u + 1):
                sums[columns[i, u], columns[i, v]] += tau * laws[first, u, v]
        if not skewed:
            continue
        stretch, slope = laws[first, m + 1, 0], 0.0
        for c in range(p):
            slope += component[SLANT, c] * lanes[c, i] / stretch
        for u in range(m):
            r, lean = columns[i, u], tau * tile[ETA + i] * laws[first, m, u]
            for c in range(r + 1):
                sums[r, c] += lean * lanes[c, i]
            for c in range(r, p + 1):
                sums[c, r] += lean * lanes[c, i]
            for v in range(u + 1):
                sums[r, columns[i, v]] -= lean * slope * laws[first, m, v]
            sums[p + 1, r] -= lean * slope / stretch
        tile[ETA + i] /= stretch
