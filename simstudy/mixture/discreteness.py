"""Values that repeat: the allowance for their rounding, heaps of one value, and copies of rows."""

import numpy as np
import pandas as pd

FEW_VALUES = 11  # as on a scale from 0 to 10
FUZZ = 1e-6  # a gap this much smaller than the wide ones is an error of arithmetic, as in 0.1 + 0.2 − 0.3
FEW_COPIES = 0.05  # a share of the rows
HEAP = 10  # the fewest equal values, or rows, that make a heap
HEAP_RATIO = 3  # a heap is also this many times as common as the two values next to it, on average


def rounding_steps(values: np.ndarray) -> np.ndarray:
    """The step h (p,) to which each column of the rows (N, p) appears to be rounded.

    Where values repeat, it is the median gap between neighbours, which an imputed mean does not disturb.
    Otherwise it is the smallest gap, and too small to matter.
    """
    steps = []
    for column in values.T:
        observed = column[~np.isnan(column)]
        gaps = np.sort(np.diff(np.unique(observed)))
        gaps = gaps[gaps > FUZZ * gaps[len(gaps) * 9 // 10]]
        steps.append(gaps[(len(gaps) - 1) // 2 if 2 * len(gaps) < len(observed) else 0])
    return np.array(steps)


def rounding_variances(values: np.ndarray) -> np.ndarray:
    """The diagonal (p,) of H: h²/10 for each value that was observed, and nothing for one that is missing.

    A uniform error has the variance h²/12. The little more keeps a binary column from making classes alone.
    """
    return rounding_steps(values) ** 2 / 10 * (1 - np.isnan(values).mean(axis=0))


def heaped_values(values: np.ndarray) -> np.ndarray:
    """Whether each value (N, p) is in a heap among others, such as a floor or an imputed mean.

    Such a value says little of where its row really lies. A heap that stands apart is left unmarked.
    """
    heaped = np.zeros(values.shape, bool)
    for j, column in enumerate(values.T):
        levels, counts = np.unique(column[~np.isnan(column)], return_counts=True)
        if len(levels) > FEW_VALUES and counts.max() >= HEAP:
            gaps = np.diff(levels, prepend=-np.inf, append=np.inf)
            adjoins = np.minimum(gaps[:-1], gaps[1:]) < np.ptp(np.quantile(levels, [0.25, 0.75])) / 2
            padded = np.pad(counts, 1, "reflect")
            is_heap = counts >= np.maximum(HEAP, HEAP_RATIO * (padded[:-2] + padded[2:]) / 2)
            heaped[:, j] = np.isin(column, levels[is_heap & adjoins])
    return heaped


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
