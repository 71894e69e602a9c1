"""What a cell of a table can hold: a number, a missing value or text."""

import re
from typing import Any

import numpy as np
import pandas as pd

from simstudy.errors import InputError

# Compared in lower case. R, Stata, SAS, SQL and spreadsheets each have their own.
MISSING = frozenset(
    [
        "",
        "na",
        "n/a",
        "n.a.",
        "nan",
        "<na>",
        "#n/a",
        "null",
        "\\n",
        "none",
        "missing",
        ".",
        "-",
        "--",
        "–",
        "—",
        "?",
    ]
)
_NUMERAL = re.compile(
    r"[-+−(<>]?[$€£]?\s?-?(\d+|\d{1,3}([.,'’\s]\d{3})+|(?=[.,]\d))([.,]\d*)?(e[-+−]?\d+)?\s?[%)$€£]?\**|[-+]?inf(inity)?",
    re.IGNORECASE,
)


def is_missing(cell: str) -> bool:
    return cell.lower() in MISSING


def is_numeral(cell: str) -> bool:
    """Whether a cell was meant as a number, even in a form that we do not read, such as `12%`."""
    return not cell.endswith(",") and _NUMERAL.fullmatch(cell) is not None


def is_word(cell: str) -> bool:
    return not is_missing(cell) and not is_numeral(cell)


def are_labels(column: pd.Series) -> bool:
    """Whether a column names its rows: all different, and not just numbers with a slip among them."""
    if pd.api.types.is_numeric_dtype(column) or column.count() < 0.9 * len(column):
        return False
    first = [str(cell).strip() for cell in column.iloc[:1000]]
    return 2 * sum(map(is_word, first)) > len(first) and column.dropna().is_unique


def numbers(column: pd.Series, labels: pd.Index) -> np.ndarray:
    """A column as floats, with NaN for missing values. `labels` name its rows in messages."""
    if column.dtype.kind in "biuf":
        return column.to_numpy(dtype=float, na_value=np.nan)
    values = np.full(len(column), np.nan)
    unread = None
    for row, (cell, absent) in enumerate(zip(column, column.isna(), strict=True)):
        text = str(cell).strip()
        if absent or is_missing(text):
            continue
        try:
            values[row] = float(cell if isinstance(cell, bool | np.bool_) else text.replace("_", " "))
        except ValueError:
            where = f"column {column.name!r} has {text[:60]!r} in row {labels[row]}"
            if not is_numeral(text):
                raise InputError(
                    f"{where}, which is not a number. Correct it, code the column as numbers, "
                    "or choose the other columns with --columns."
                ) from None
            unread = unread or where  # text further down is the likelier cause
    if unread:
        raise InputError(
            f"{unread}, which cannot be read safely as a number. Save plain numbers, with one decimal "
            "mark and no thousands separators or symbols, or choose the other columns with --columns."
        )
    return values


def shown(value: Any) -> str:
    """A value as a user would type it."""
    if pd.isna(value):
        return ""
    if isinstance(value, bool | np.bool_):
        return str(value).lower()
    return f"{value:.15g}" if isinstance(value, float) else str(value)
