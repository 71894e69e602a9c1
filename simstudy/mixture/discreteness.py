"""Values that repeat: the allowance for their rounding, and whether they can show classes."""

import numpy as np
import pandas as pd
from scipy.special import chdtrc

FEW_VALUES = 11  # as on a scale from 0 to 10
SIGNIFICANCE = 1e-3
DEEP_VALLEY = 3.5  # standard errors
FEW_COPIES = 0.05  # a share of the rows
HEAP = 10  # a row that is this many times as common as the typical one is a heap, such as that of zeros


def rounding_steps(values: np.ndarray) -> np.ndarray:
    """The step h (p,) to which each column of the rows (N, p) appears to be rounded.

    Where values repeat, it is the median gap between neighbours, which an imputed mean does not disturb.
    Otherwise it is the smallest gap, and too small to matter.
    """
    steps = []
    for column in values.T:
        observed = column[~np.isnan(column)]
        gaps = np.sort(np.diff(np.unique(observed)))
        steps.append(gaps[(len(gaps) - 1) // 2 if 2 * len(gaps) < len(observed) else 0])
    return np.array(steps)


def rounding_variances(values: np.ndarray) -> np.ndarray:
    """The diagonal (p,) of H: h²/10 for each value that was observed, and nothing for one that is missing.

    A uniform error has the variance h²/12. The little more keeps a binary column from making classes alone.
    """
    return rounding_steps(values) ** 2 / 10 * (1 - np.isnan(values).mean(axis=0))


def has_few_values(values: np.ndarray) -> np.ndarray:
    """Whether each column (p,) takes only a few values, each of them many times."""
    counts = np.array([len(np.unique(column[~np.isnan(column)])) for column in values.T])
    return counts <= min(FEW_VALUES, len(values) // 4)


def copied_rows(values: np.ndarray) -> np.ndarray:
    """Whether each row (N,) is a copy of an earlier one, as after resampling or merging files.

    Rows count as copies only where chance cannot explain them: in two columns or more, most distinct rows
    have a value of their own. A few copies, and heaps, are left unmarked.
    """
    hashes = pd.util.hash_pandas_object(pd.DataFrame(values), index=False)
    _, firsts, owners, counts = np.unique(hashes, return_index=True, return_inverse=True, return_counts=True)
    copied = counts[owners] <= HEAP * np.median(counts)
    copied[firsts] = False
    if copied.mean() < FEW_COPIES:
        return np.zeros(len(values), bool)
    distinct = pd.DataFrame(values[firsts])
    return copied & ((distinct.nunique() > 0.5 * len(distinct)).sum() >= 2)


def featureless_columns(values: np.ndarray) -> np.ndarray:
    """Whether each column (p,) has few values, no valley between them, and no relation to any other column.

    Such a column is no evidence of classes. Yet a mixture would add classes to imitate its histogram, if that
    is flatter than a bell, as that of uniform answers is.
    """
    few = has_few_values(values)
    if not few.any():
        return few
    groups = [_groups(column, keep) for column, keep in zip(values.T, few, strict=True)]
    found = few.copy()
    for j in np.flatnonzero(few):
        found[j] = not (_has_valley(values[:, j]) or _is_related(groups[j], groups[:j] + groups[j + 1 :]))
    return found


def _groups(column: np.ndarray, few_values: bool) -> np.ndarray:
    """Number a column's values from 0, or its quintiles if it has many. A missing value gets −1."""
    observed = column[~np.isnan(column)]
    cuts = np.unique(observed) if few_values else np.quantile(observed, [0.2, 0.4, 0.6, 0.8])
    return np.where(np.isnan(column), -1, np.searchsorted(cuts, column))


def _has_valley(column: np.ndarray) -> bool:
    """Whether some value, or an unused one between two others, is clearly rarer than one on each side."""
    levels, counts = np.unique(column[~np.isnan(column)], return_counts=True)
    unused = np.flatnonzero(np.diff(levels) > 1.5 * rounding_steps(column[:, None])[0])
    counts = np.insert(counts, unused + 1, 0)
    rim = np.minimum(np.maximum.accumulate(counts), np.maximum.accumulate(counts[::-1])[::-1])
    return bool((rim - counts > DEEP_VALLEY * np.sqrt(rim + counts)).any())


def _is_related(own: np.ndarray, others: list[np.ndarray]) -> bool:
    """Test a column's independence of the others by Pearson's χ², for each pair and for all together."""
    tests = np.array([_chi_square(own, other) for other in others]).reshape(-1, 2)
    tests = tests[tests[:, 0] > 0]
    if not len(tests):
        return False
    return min(chdtrc(*tests.sum(axis=0)), len(tests) * chdtrc(*tests.T).min()) < SIGNIFICANCE


def _chi_square(first: np.ndarray, second: np.ndarray) -> tuple[int, float]:
    """The degrees of freedom and Pearson's statistic for the table of two columns of groups."""
    both = (first >= 0) & (second >= 0)
    counts = np.bincount(first[both] * FEW_VALUES + second[both], minlength=FEW_VALUES**2)
    table = counts.reshape(FEW_VALUES, FEW_VALUES)
    table = table[table.any(axis=1)][:, table.any(axis=0)]
    if not table.size:
        return 0, 0.0
    expected = np.outer(table.sum(axis=1), table.sum(axis=0)) / table.sum()
    return (len(table) - 1) * (table.shape[1] - 1), float(((table - expected) ** 2 / expected).sum())
