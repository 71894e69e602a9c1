"""Each column on its own: an ordinal one's thresholds, and a continuous one's standard scores."""

from typing import NamedTuple

import numpy as np
from scipy import special

FEW_VALUES = 12
"""A column with at most this many distinct values, and twice as many answers, is taken to be ordinal."""
MAX_CATEGORIES = 101
_HEAP_SHARE, _HEAP_COUNT = 0.05, 40
"""A column is heaped if its least or its greatest value holds this share of its answers, and this many.
A smaller heap bends the correlations by less than their sampling error."""
_PARTS = 8  # into which a column with many values is cut


class Margins(NamedTuple):
    """The n columns of N rows. C is the largest number of categories, at least 2. Unused ones do not count.

    Attributes:
        categories: (n,), 0 for a continuous column.
        answers: (n,), the number of values that are not missing.
        codes: (n, N), each answer's category from 0, and C where it is missing or continuous.
        below: (n, C + 1), the share of a column's answers that lie below each category.
        thresholds: (n, C + 1), Φ⁻¹ of those shares. Category c lies between thresholds c and c + 1.
        z: (n, N), the continuous columns' standard scores, NaN where missing.
        bounds: (2, n, N), the thresholds below and above each ordinal answer, with ±40 for infinity and
            NaN where it is missing. This and `z` have no rows if every column is ordinal.
    """

    categories: np.ndarray
    answers: np.ndarray
    codes: np.ndarray
    below: np.ndarray
    thresholds: np.ndarray
    z: np.ndarray
    bounds: np.ndarray


def margins(values: np.ndarray, ordinal: np.ndarray) -> Margins:
    """Summarise the columns of `values` (N, n), which has NaN for missing. `ordinal` (n,) is a mask."""
    columns = np.ascontiguousarray(values.T, float)
    return _margins(columns, *_sorted(columns), ordinal)


def _margins(columns: np.ndarray, ordered: np.ndarray, starts: np.ndarray, ordinal: np.ndarray) -> Margins:
    answers, categories = np.count_nonzero(~np.isnan(ordered), axis=1), starts.sum(axis=1) * ordinal
    most = max(categories.max(), 2)
    codes, below = np.zeros(columns.shape, np.uint8), np.ones((len(columns), most + 1))
    # A category's first place in its sorted column gives its value, and the number of answers below it.
    column, place = np.divmod(np.flatnonzero(starts & ordinal[:, None]), columns.shape[1])
    category = np.arange(len(column)) - (categories.cumsum() - categories)[column]
    levels = np.full(below.shape, np.inf)
    levels[column, category], below[column, category] = ordered[column, place], place / answers[column]
    for level in levels.T[1:most]:
        codes += (columns >= level[:, None]).view(np.uint8)
    codes[np.isnan(columns) | ~ordinal[:, None]] = most
    thresholds, shape = special.ndtri(below), (0 if ordinal.all() else len(columns), columns.shape[1])
    z, bounds, cuts = np.zeros(shape), np.zeros((2, *shape)), np.clip(thresholds, -40, 40)
    for i in range(len(z)):
        if ordinal[i]:
            bounds[:, i] = np.array([[*cuts[i, :-1], np.nan], [*cuts[i, 1:], np.nan]]).take(codes[i], axis=1)
        else:
            seen = ordered[i, : max(answers[i], 1)]
            z[i] = (columns[i] - seen.mean()) / seen.std()
    return Margins(categories, answers, codes, below, thresholds, z, bounds)


def distinct(values: np.ndarray) -> np.ndarray:
    """The number of different values in each column of `values` (N, n), leaving NaN aside."""
    return _sorted(values.T)[1].sum(axis=1)


def looks_ordinal(values: np.ndarray) -> np.ndarray:
    """Mark the columns of `values` (N, n) that have at most 12 distinct values, and twice as many answers.

    >>> looks_ordinal(np.array([[1, 0.3], [2, 1.1], [2, 0.7], [1, 2.5]]))
    array([ True, False])
    """
    first_rows = values[: 2 * FEW_VALUES]  # they rule out most continuous columns
    found = distinct(first_rows) <= FEW_VALUES
    if found.any():
        count, answers = distinct(values[:, found]), np.count_nonzero(~np.isnan(values[:, found]), axis=0)
        found[found] = (count <= FEW_VALUES) & (2 * count <= answers)
    return found


def looks_heaped(values: np.ndarray) -> np.ndarray:
    """Mark the columns of `values` (N, n) that have over 12 values, and a heap at one end of their range.

    Such a column is cut off there, so it is not linear in the factors.

    >>> looks_heaped(np.column_stack([np.arange(100.0), np.arange(100.0).clip(50)]))
    array([False,  True])
    """
    columns = np.ascontiguousarray(values.T)
    ends = np.fmin.reduce(columns, axis=1), np.fmax.reduce(columns, axis=1)
    heaps = np.maximum(*(np.count_nonzero(columns == end[:, None], axis=1) for end in ends))
    found = heaps >= _HEAP_COUNT
    if found.any():
        answers = np.count_nonzero(~np.isnan(columns[found]), axis=1)
        found[found] = (heaps[found] >= _HEAP_SHARE * answers) & (distinct(values[:, found]) > FEW_VALUES)
    return found


def coarse_margins(values: np.ndarray) -> Margins:
    """The margins with every column ordinal. One with over 12 values is cut as near its octiles as ties let.

    >>> coarse_margins(np.arange(80.0).clip(25)[:, None]).below[0] * 80
    array([ 0., 26., 30., 40., 50., 60., 70., 80.])
    """
    columns = np.array(values.T, float, order="C")
    ordered, starts = _sorted(columns)
    for i in np.flatnonzero(starts.sum(axis=1) > FEW_VALUES):
        places, seen = np.flatnonzero(starts[i])[1:], ~np.isnan(columns[i])
        octiles = np.arange(1, _PARTS) * seen.sum() / _PARTS
        nearest = places[np.searchsorted((places[:-1] + places[1:]) / 2, octiles)]
        columns[i, seen] = np.searchsorted(ordered[i, nearest], columns[i, seen], "right")
        (ordered[i],), (starts[i],) = _sorted(columns[i, None])
    return _margins(columns, ordered, starts, np.ones(len(columns), bool))


def _sorted(columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Sort each row of `columns`, with NaN last, and mark the places where a new value starts."""
    ordered = np.array(columns, order="C")
    ordered.sort(axis=1)
    return ordered, np.column_stack([~np.isnan(ordered[:, 0]), ordered[:, 1:] > ordered[:, :-1]])
