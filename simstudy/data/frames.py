"""One form for every table, and telling its variables from the columns that only identify rows."""

import re
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from simstudy.data.cells import are_labels
from simstudy.data.names import default_names, require_distinct
from simstudy.errors import InputError

_ALWAYS_ID = re.compile(
    r"(?i:(.*[\W_])?id|id[\W_].*|(row|case|sub|subj|subject|user|person|resp|p|s)id|unnamed: \d+|\.\.\.\d+"
    r"|row[\W_]?names?|(subject|participant|respondent)([\W_]?(id|no\.?|nr\.?|number))?)|.*[a-z](Id|ID)"
)
_ID_IF_DISTINCT = re.compile(
    r"(?i)(row|case|obs|observation|record|serial|patient|person|student|subj)([\W_]?(no|nr|num|number))?\.?"
    r"|(no|nr|idx|index|level_0|#)\.?"
)
_FEWEST_COUNTED = 5  # a shorter run of 1, 2, 3, ... may well be chance
_FEWEST_WITH_GAPS = 30


def as_frame(data: Any) -> pd.DataFrame:
    """A DataFrame with distinct text names, whose first column has become its index if it holds labels."""
    frame = pd.DataFrame(data) if isinstance(data, pd.DataFrame | pd.Series | dict) else _from_array(data)
    if 0 in frame.shape:
        raise InputError(f"the data have no {'columns' if len(frame) else 'rows'}")
    unnamed = isinstance(frame.columns, pd.RangeIndex) and frame.columns.equals(pd.RangeIndex(frame.shape[1]))
    given = frame.columns.tolist()
    names = default_names(len(given)) if unnamed else [str(name).strip() for name in given]
    require_distinct(names)
    if names != given:
        frame.columns = pd.Index(names, dtype=object)
    numbered = frame.index.name is None and frame.index.dtype.kind in "iu"
    if len(names) > 1 and numbered and are_labels(frame.iloc[:, 0]):
        return frame.set_index(frame.columns[0])
    return frame


def _from_array(data: Any) -> pd.DataFrame:
    if isinstance(data, str) or hasattr(data, "__fspath__"):
        raise InputError("the data must be a DataFrame or an array; simstudy.files.read_table reads a file")
    try:
        array = data if isinstance(data, np.ndarray) else np.asarray(data)
    except ValueError:
        raise InputError("the rows of the data differ in length") from None
    if array.ndim not in (1, 2):
        raise InputError(f"the data must be a table of rows and columns, not an array of shape {array.shape}")
    return pd.DataFrame(array, copy=False)


def has_labels(frame: pd.DataFrame) -> bool:
    index = frame.index
    return index.name is not None or index.dtype.kind == "O" or not index.equals(pd.RangeIndex(len(frame)))


def row_labels(frame: pd.DataFrame) -> pd.Index:
    """What to call each row: its label, or its number counted from 1."""
    return frame.index.to_flat_index() if has_labels(frame) else pd.RangeIndex(1, len(frame) + 1)


def identifiers(frame: pd.DataFrame, *, named: bool = False) -> list[str]:
    """The columns that only identify rows; with `named`, just those whose names say so.

    A counter rises in whole steps, so the first two rows rule out most columns at once.
    """
    head = frame.iloc[:2].to_numpy().T.tolist()
    return [
        name
        for name, values in zip(frame.columns.tolist(), head, strict=True)
        if _ALWAYS_ID.fullmatch(name) or _ID_IF_DISTINCT.fullmatch(name) or (not named and _rises(values))
        if is_identifier(frame[name])
    ]


def _rises(values: list[Any]) -> bool:
    numeric = all(isinstance(value, Real) for value in values)
    return numeric and values[-1] > values[0] and (values[-1] - values[0]) % 1 == 0


def is_identifier(column: pd.Series) -> bool:
    """Whether a column is an id by its name, or counts the rows."""
    name = str(column.name)
    if column.dtype.kind not in "iuf":
        return bool(_ALWAYS_ID.fullmatch(name))
    if not _is_whole(column):
        return False
    if _ALWAYS_ID.fullmatch(name) or (_ID_IF_DISTINCT.fullmatch(name) and column.is_unique):
        return True
    return name.lower() != "year" and _counts_rows(column.to_numpy(dtype=float, na_value=np.nan))


def _counts_rows(values: np.ndarray) -> bool:
    """Whether whole numbers run 1, 2, 3, ..., or rise with few gaps through what are not ages or years."""
    first, last, size = values[0], values[-1], len(values)
    if size < _FEWEST_COUNTED or not last - first < 2 * size or not (np.diff(values) > 0).all():
        return False
    if first in (0, 1) and last - first == size - 1:
        return True
    return (
        size >= _FEWEST_WITH_GAPS and (0 <= first <= 5 or first >= 100) and not 1500 <= first < last <= 2200
    )


def may_be_identifier(column: pd.Series) -> bool:
    """Whether a column holds distinct whole numbers that rise or leave no gap, as both ids and years do."""
    if column.dtype.kind not in "iuf" or len(column) < 2 * _FEWEST_COUNTED or not _is_whole(column):
        return False
    return column.is_unique and (column.is_monotonic_increasing or column.max() - column.min() < len(column))


def _is_whole(column: pd.Series) -> bool:
    if not pd.isna(column.iloc[0]) and not float(column.iloc[0]).is_integer():
        return False
    return column.dtype.kind in "iu" or bool((column.dropna() % 1 == 0).all())
