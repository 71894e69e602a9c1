"""The few rows, or clusters, that hold so much of a sample that large-sample theory fails."""

import numpy as np

from simstudy.moments.units import Units

_LEAST_LEVERAGE, _LEAST_ODDS_RATIO = 0.2, 4  # of a dominant unit. The ratio is to the median unit
_PASSES = 3  # since one outlier can mask another


def dominant_rows(
    values: np.ndarray, ordinal: np.ndarray, weights: np.ndarray | None, units: Units
) -> np.ndarray:
    """Mark the rows of `values` (N, n) that have a high leverage, or are in a cluster that has.

    A cluster's leverage is its share of the weight. A row's is its hat value in the continuous columns
    (Hoaglin and Welsch 1978), with each gap at its column's mean.

    >>> rows = np.append(np.sin(np.arange(40.0)), 9)[:, None]
    >>> np.flatnonzero(dominant_rows(rows, np.array([False]), None, Units(41)))
    array([40])
    """
    columns = values[:, ~ordinal]
    design = np.column_stack([np.ones(len(values)), np.nan_to_num(columns - np.nanmean(columns, axis=0))])
    if weights is not None:
        design *= np.sqrt(weights)[:, None]
    dominant = np.zeros(len(values), bool)
    if units.codes is not None:
        dominant = _stands_out(units.shares)[units.codes]
    for _ in range(_PASSES):
        basis = np.linalg.qr(design[~dominant])[0]
        outlying = _stands_out(np.vecdot(basis, basis))
        if not outlying.any():
            break
        dominant[~dominant] = outlying
    return dominant


def _stands_out(leverages: np.ndarray) -> np.ndarray:
    odds = leverages / np.maximum(1 - leverages, 1e-12)
    return (leverages > _LEAST_LEVERAGE) & (odds > _LEAST_ODDS_RATIO * np.median(odds))
