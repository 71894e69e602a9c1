"""Finding the people who give one answer to every item, whatever it asks (Herzog and Bachman 1981).

Their rows would show as a further factor. Some honest people answer alike too, as at the floor of a scale, so
only the excess counts: the rows beyond those that cut normal variables with the same correlations would give.
"""

from typing import TYPE_CHECKING

import numpy as np
from scipy import special

from simstudy.moments.margins import FEW_VALUES, distinct

if TYPE_CHECKING:
    from simstudy.moments.estimates import Moments

_FEWEST_ITEMS = 4  # that a row must answer alike
_LEAST_RATIO, _LEVEL = 12, 0.002  # such rows must be clearly over 12 times as common as expected
_SCREEN = 4000, 0.5  # the rows and the level of a first simulation, which clears most samples
_SIMULATED_VALUES, _MOST_SIMULATED_ROWS = 400_000, 100_000  # and at least four rows for each of the sample's


def straight_liners(moments: "Moments") -> np.ndarray:
    """Mark the rows (N,) to leave out. The items are the ordinal columns with 3 to 12 values."""
    marked, counts = np.zeros(moments.n_obs, bool), distinct(moments.rows[:, moments.ordinal])
    items = np.flatnonzero(moments.ordinal)[(counts > 2) & (counts <= FEW_VALUES)]
    if len(items) < _FEWEST_ITEMS:
        return marked
    columns = moments.rows.T[items]
    least, most = np.fmin.reduce(columns), np.fmax.reduce(columns)
    alike = (least == most) & (np.count_nonzero(~np.isnan(columns), axis=0) >= _FEWEST_ITEMS)
    answers, observed = np.unique(least[alike], return_counts=True)
    if observed.sum() < 2:
        return marked

    def mark_beyond(expected: np.ndarray) -> None:
        for answer, count in zip(answers, expected.round(), strict=True):
            rows = np.flatnonzero(alike & (least == answer))
            marked[rows] = np.arange(len(rows)) >= count

    full_size = min(max(4 * moments.n_obs, _SIMULATED_VALUES // len(items)), _MOST_SIMULATED_ROWS)
    for size, level in (_SCREEN, (full_size, _LEVEL)):
        simulated, each = _simulated_counts(moments, items, answers, size)
        # Given their total, the observed and the simulated counts are binomial.
        chance = _LEAST_RATIO * each / (_LEAST_RATIO * each + 1)
        if special.bdtrc(observed - 1, observed + simulated, chance).prod() > level:
            return marked
    mark_beyond(simulated * each)
    # Straight-liners raise the correlations that they are judged by, so judge again without them.
    mark_beyond(np.multiply(*_simulated_counts(moments.part(~marked), items, answers, full_size)))
    return marked


def _simulated_counts(
    moments: "Moments", items: np.ndarray, answers: np.ndarray, size: int
) -> tuple[np.ndarray, np.ndarray]:
    """For each of the `answers`: how many of `size` simulated rows give only that, and what each counts for.

    The rows have the sample's correlations, margins and gaps. Where honest people crowd at one answer, the
    rows with just one other answer are too common as well, and a simulated row counts for more in proportion.
    """
    columns = moments.rows.T[items]
    roots, vectors = np.linalg.eigh(moments.pair_estimates.correlation[np.ix_(items, items)])
    loadings = (vectors * np.sqrt(np.maximum(roots, 0))).astype(np.float32)
    loadings /= np.linalg.norm(loadings, axis=1, keepdims=True)
    latent = loadings @ np.random.default_rng(0).standard_normal((len(items), size), np.float32)
    seen = ~np.isnan(columns)
    asked = np.tile(seen, size // moments.n_obs + 1)[:, :size]
    too_few = asked.sum(axis=0, dtype=np.int16) < _FEWEST_ITEMS
    counts, weights = np.zeros(len(answers), int), np.full(len(answers), moments.n_obs / size)
    for place, answer in enumerate(answers):
        shares = np.count_nonzero([columns < answer, columns <= answer], axis=2) / seen.sum(axis=1)
        low, high = special.ndtri(shares).astype(np.float32)[:, :, None]
        others = (asked & ((latent < low) | (latent > high))).sum(axis=0, dtype=np.int16)[~too_few]
        counts[place] = np.count_nonzero(others == 0)
        nearly = np.count_nonzero((seen & (columns != answer)).sum(axis=0) == 1)
        weights[place] *= max((nearly + 1) / (weights[place] * np.count_nonzero(others == 1) + 1), 1)
    return counts, weights
