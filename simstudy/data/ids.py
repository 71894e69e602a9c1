"""Telling variables from the columns that only identify rows."""

import re
from functools import lru_cache

import numpy as np
import pandas as pd

_PLAINLY_ID = re.compile(
    r"(?i:(.*[\W_])?id|id[\W_]\D.*|(row|case|sub|subj|subject|user|person|resp)id|unnamed: \d+|\.\.\.\d+"
    r"|row[\W_]?names?|(subject|participant|respondent)([\W_]?(id|no\.?|nr\.?|number))?)|.*[a-z](Id|ID)"
)
_ID_IF_DISTINCT = re.compile(
    r"(?i)(row|case|obs|observation|record|serial|patient|person|student|subj)([\W_]?(no|nr|num|number))?\.?"
    r"|(no|nr|idx|index|level_0|pid|sid|#)\.?"
)
_PLAINLY_VARIABLE = re.compile(r"(?i)years?|age")
_FEWEST_COUNTED = 5  # a shorter run of 1, 2, 3, ... may well be chance
_FEWEST_SHUFFLED = 10
_FEWEST_WITH_GAPS = 30


def named_ids(frame: pd.DataFrame) -> list[str]:
    """The columns whose names say that they identify rows, and whose values do not contradict it.

    >>> named_ids(pd.DataFrame({"subject_id": [7, 7], "case": [1, 2], "PID": [3, 3]}))
    ['subject_id', 'case']
    """
    return [name for name in _like_ids(tuple(frame.columns.tolist())) if _can_be_id(frame[name])]


@lru_cache(maxsize=8)
def _like_ids(names: tuple[str, ...]) -> list[str]:
    return [name for name in names if _PLAINLY_ID.fullmatch(name) or _ID_IF_DISTINCT.fullmatch(name)]


def _can_be_id(column: pd.Series) -> bool:
    plainly = bool(_PLAINLY_ID.fullmatch(str(column.name)))
    if column.dtype.kind not in "iuf":
        return plainly
    return column.equals(column.round()) and (plainly or column.is_unique)


def counters(values: np.ndarray, names: list[str]) -> list[str]:
    """The columns of `values` (N, n) that could be row numbers or ids, though their names do not say so."""
    if not (likely := values[0] == np.floor(values[0])).any():
        return []
    top = np.sort(values[:_FEWEST_WITH_GAPS], axis=0)  # these rows rule out most columns at once
    likely &= (top[1:] > top[:-1]).all(axis=0)
    return [
        names[place]
        for place in np.flatnonzero(likely).tolist()
        if not _PLAINLY_VARIABLE.fullmatch(names[place]) and _counts(values[:, place], first=place == 0)
    ]


def _counts(column: np.ndarray, *, first: bool) -> bool:
    """Whether distinct whole numbers leave no gap, or rise with few gaps, or rise in the first column."""
    if (column != np.floor(column)).any() or np.isinf(column).any() or len(np.unique(column)) < len(column):
        return False
    size, rising = len(column), bool((np.diff(column) > 0).all())
    if np.ptp(column) == size - 1:
        return size >= (_FEWEST_COUNTED if rising else _FEWEST_SHUFFLED)
    return rising and size >= _FEWEST_WITH_GAPS and bool(first or np.ptp(column) < 2 * size)


def has_row_numbers(frame: pd.DataFrame) -> bool:
    """Whether a matrix's first column is named as an id or counts its rows. No entries look like that."""
    first = frame.iloc[:, 0].tolist()
    counted = len(first) > 2 and first[0] in (0, 1) and first == list(np.arange(len(first)) + first[0])
    return frame.shape[1] > 1 and (counted or bool(named_ids(frame.iloc[:, :1])))
