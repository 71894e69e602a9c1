"""Finding the people who give one answer to every item, whatever it asks (Herzog and Bachman 1981).

Their rows would show as a further factor. Some honest people answer alike too, as at the floor of a scale, so
only the excess counts: the rows beyond those that cut normal variables with the same correlations would give.
"""

import numpy as np
from scipy import special

from simstudy.moments.estimates import Moments
from simstudy.moments.margins import FEW_VALUES, distinct

_FEWEST_ITEMS = 4  # that a row must answer alike
_LEAST_RATIO, _LEVEL = 12, 0.002  # such rows must be clearly over 12 times as common as expected
_SCREEN = 4000, 0.5  # the rows and the level of a first simulation, which clears most samples
_SIMULATED_VALUES, _MOST_SIMULATED_ROWS = 400_000, 100_000  # and at least four rows for each of the sample's


def straight_liners(moments: Moments) -> np.ndarray:
    """Mark the rows (N,) to leave out. The items are the ordinal columns with 3 to 12 values."""
    counts = distinct(moments.rows[:, moments.ordinal])
    is_item = (counts > 2) & (counts <= FEW_VALUES)
    found = [np.zeros(moments.n_obs, bool)]
    for items in _item_sets(moments.rows, np.flatnonzero(moments.ordinal)[is_item]):
        found += [_excess(moments, items, columns) for columns in _codings(moments.rows.T[items])]
    return max(found, key=np.count_nonzero)


def _item_sets(rows: np.ndarray, items: np.ndarray) -> list[np.ndarray]:
    """The items and, if some may be on another scale, those with the commonest range of answers."""
    if len(items) < _FEWEST_ITEMS:
        return []
    ranges = np.nanmin(rows[:, items], axis=0), np.nanmax(rows[:, items], axis=0)
    _, which, counts = np.unique(ranges, axis=1, return_inverse=True, return_counts=True)
    alike = items[which == counts.argmax()]
    return [items, alike] if _FEWEST_ITEMS <= len(alike) < len(items) else [items]


def _codings(columns: np.ndarray) -> list[np.ndarray]:
    """The items (n, N) as they are and, if some may have been reversed since, as they were answered.

    Reversal turns a row of 2s into one of 2s and 4s, say. The commonest such row shows which items it was.
    """
    low, high = np.nanmin(columns), np.nanmax(columns)
    offsets = columns - (low + high) / 2
    inner = (np.ptp(abs(offsets), axis=0) == 0) & (abs(offsets[0]) < (high - low) / 2)
    opposite = offsets[:, inner] * offsets[0, inner] < 0
    reversals, counts = np.unique(opposite[:, opposite.any(axis=0)], axis=1, return_counts=True)
    if counts.max(initial=0) < 2:
        return [columns]
    return [columns, np.where(reversals[:, counts.argmax(), None], low + high - columns, columns)]


def _excess(moments: Moments, items: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Mark the rows with one answer throughout the `columns` (items, N), beyond their expected number."""
    marked, least = np.zeros(moments.n_obs, bool), np.fmin.reduce(columns)
    alike = (least == np.fmax.reduce(columns)) & ((~np.isnan(columns)).sum(axis=0) >= _FEWEST_ITEMS)
    answers, observed = np.unique(least[alike], return_counts=True)
    if observed.sum() < 2:
        return marked
    signs = np.where(np.nansum(abs(columns - moments.rows.T[items]), axis=1) > 0, -1.0, 1.0)

    def simulate(sample: Moments, size: int) -> tuple[np.ndarray, np.ndarray]:
        correlation = sample.pair_estimates.correlation[np.ix_(items, items)] * signs * signs[:, None]
        return _simulated_counts(columns[:, ~marked], correlation, answers, size)

    def mark_beyond(expected: np.ndarray) -> None:
        for answer, count in zip(answers, expected.round(), strict=True):
            rows = np.flatnonzero(alike & (least == answer))
            marked[rows] = np.arange(len(rows)) >= count

    full_size = min(max(4 * moments.n_obs, _SIMULATED_VALUES // len(items)), _MOST_SIMULATED_ROWS)
    for size, level in (_SCREEN, (full_size, _LEVEL)):
        simulated, each = simulate(moments, size)
        # Given their total, the observed and the simulated counts are binomial.
        chance = _LEAST_RATIO * each / (_LEAST_RATIO * each + 1)
        if special.bdtrc(observed - 1, observed + simulated, chance).prod() > level:
            return marked
    mark_beyond(simulated * each)
    # Straight-liners raise the correlations that they are judged by, so judge again without them.
    mark_beyond(np.multiply(*simulate(moments.part(~marked), full_size)))
    return marked


def _simulated_counts(
    columns: np.ndarray, correlation: np.ndarray, answers: np.ndarray, size: int
) -> tuple[np.ndarray, np.ndarray]:
    """For each of the `answers`: how many of `size` simulated rows give only that, and what each counts for.

    The rows have the margins and gaps of `columns` (n, N). Where honest people crowd at one answer, the rows
    with just one other answer are too common as well, and a simulated row counts for more in proportion.
    """
    (n, n_obs), seen, (roots, vectors) = columns.shape, ~np.isnan(columns), np.linalg.eigh(correlation)
    loadings = (vectors * np.sqrt(np.maximum(roots, 0))).astype(np.float32)
    loadings /= np.linalg.norm(loadings, axis=1, keepdims=True)
    latent = loadings @ np.random.default_rng(0).standard_normal((n, size), np.float32)
    asked = seen.take(np.arange(size) * n_obs // size, axis=1)
    enough = asked.sum(axis=0, dtype=np.int16) >= _FEWEST_ITEMS
    counts, weights = np.zeros(len(answers), int), np.full(len(answers), n_obs / size)
    for place, answer in enumerate(answers):
        shares = np.count_nonzero([columns < answer, columns <= answer], axis=2) / seen.sum(axis=1)
        low, high = special.ndtri(shares).astype(np.float32)[:, :, None]
        others = (asked & ((latent < low) | (latent > high))).sum(axis=0, dtype=np.int16)[enough]
        counts[place] = np.count_nonzero(others == 0)
        nearly = np.count_nonzero((seen & (columns != answer)).sum(axis=0) == 1)
        weights[place] *= max((nearly + 1) / (weights[place] * np.count_nonzero(others == 1) + 1), 1)
    return counts, weights
