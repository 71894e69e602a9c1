"""One form for every table: a DataFrame with distinct text names, and any row labels as its index."""

from typing import Any

import numpy as np
import pandas as pd

from simstudy.data.cells import are_labels, numbers
from simstudy.data.names import default_names, require_distinct
from simstudy.errors import InputError, listing


def is_array(data: Any) -> bool:
    """Whether the data come without names, so that every column is a variable."""
    if isinstance(data, pd.DataFrame):
        return isinstance(data.columns, pd.RangeIndex) and data.columns.equals(pd.RangeIndex(data.shape[1]))
    return not isinstance(data, pd.Series | dict) and not getattr(getattr(data, "dtype", None), "names", None)


def as_frame(data: Any) -> pd.DataFrame:
    """A DataFrame with distinct text names, whose first column has become its index if it holds labels.

    >>> as_frame([[1, 2], [3, 4]]).columns.tolist()
    ['x1', 'x2']
    """
    frame = data if isinstance(data, pd.DataFrame) else _converted(data)
    if 0 in frame.shape:
        raise InputError(f"the data have no {'columns' if len(frame) else 'rows'}")
    given = frame.columns.tolist()
    names = default_names(len(given)) if is_array(frame) else [str(name).strip() for name in given]
    require_distinct(names)
    if names != given:
        frame = frame.copy(deep=False)
        frame.columns = pd.Index(names, dtype=object)
    numbered = frame.index.name is None and frame.index.dtype.kind in "iu"
    if len(names) == 1 or not numbered or is_array(data) or is_numeric(frame):
        return frame
    return frame.set_index(names[0]) if are_labels(frame.iloc[:, 0]) else frame


def is_numeric(frame: pd.DataFrame) -> bool:
    """Whether every column holds numbers. For a small table this is several times faster than `dtypes`."""
    return (frame if frame.size < 50_000 else frame.iloc[:1]).to_numpy().dtype.kind in "iuf"


def _converted(data: Any) -> pd.DataFrame:
    if isinstance(data, pd.Series | dict):
        return pd.DataFrame(data)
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
    """Whether the index is anything but the default 0, 1, 2, ..."""
    index = frame.index
    if isinstance(index, pd.RangeIndex):
        return index.name is not None or (index.start, index.step) != (0, 1)
    return index.name is not None or index.dtype.kind == "O" or not index.equals(pd.RangeIndex(len(frame)))


def row_labels(frame: pd.DataFrame) -> pd.Index:
    """What to call each row: its label, or its number counted from 1."""
    return frame.index.to_flat_index() if has_labels(frame) else pd.RangeIndex(1, len(frame) + 1)


def as_floats(frame: pd.DataFrame, labels: pd.Index) -> np.ndarray:
    """A table as floats (N, n), with NaN for missing values. An error names the columns that hold text."""
    if is_numeric(frame):
        return frame.to_numpy(dtype=float)
    values, errors = np.empty(frame.shape, order="F"), {}
    for place, (name, column) in enumerate(frame.items()):
        try:
            values[:, place] = numbers(column, labels)
        except InputError as error:
            errors[repr(name)] = error
    if errors:
        first, *others = errors
        raise InputError(
            f"{errors[first]}" + (f" There is text also in {listing(others)}." if others else "")
        )
    return values
