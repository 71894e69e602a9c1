"""Each column on its own: an ordinal one's thresholds, and a continuous one's standard scores."""

from typing import NamedTuple

import numpy as np
from scipy import special

FEW_VALUES = 12
"""A column with at most this many distinct values, and twice as many answers, is taken to be ordinal."""
MAX_CATEGORIES = 101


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
    ordered, starts = _sorted(columns)
    answers, categories = np.count_nonzero(~np.isnan(ordered), axis=1), starts.sum(axis=1) * ordinal
    most = max(categories.max(), 2)
    codes, below = np.zeros(columns.shape, np.uint8), np.ones((len(columns), most + 1))
    # A category's first place in its sorted column gives its value, and the number of answers below it.
    column, place = np.divmod(np.flatnonzero(starts & ordinal[:, None]), len(values))
    category = np.arange(len(column)) - (categories.cumsum() - categories)[column]
    levels = np.full(below.shape, np.inf)
    levels[column, category], below[column, category] = ordered[column, place], place / answers[column]
    for level in levels.T[1:most]:
        codes += (columns >= level[:, None]).view(np.uint8)
    codes[np.isnan(columns) | ~ordinal[:, None]] = most
    thresholds, shape = special.ndtri(below), (0 if ordinal.all() else len(columns), len(values))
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


def _sorted(columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Sort each row of `columns`, with NaN last, and mark the places where a new value starts."""
    ordered = np.array(columns, order="C")
    ordered.sort(axis=1)
    return ordered, np.column_stack([~np.isnan(ordered[:, 0]), ordered[:, 1:] > ordered[:, :-1]])
