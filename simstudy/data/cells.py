"""What a cell of a table can hold: a number, a mark for a missing value, or text."""

import re
from string import ascii_lowercase
from typing import Any

import numpy as np
import pandas as pd

from simstudy.errors import InputError, option

# The marks of R, Stata, SAS, SPSS, Mplus, SQL and spreadsheets, in lower case.
MISSING = frozenset(
    ["", "na", "n/a", "n.a.", "nan", "<na>", "#n/a", "null", "#null!", "\\n", "none", "missing"]
    + [".", "*", "-", "--", "–", "—", "?"]
    + [f".{letter}" for letter in ascii_lowercase + "_"]
)
_NUMERAL = re.compile(
    r"-?\d++\.?\d*+"  # the usual form comes first, for speed
    r"|[-+−–(\[<>]?[$€£]?\s?-?(\d+|\d{1,3}([.,'’\s]\d{3})+|(?=[.,]\d))([.,]\d*)?(e[-+−]?\d+|d[-+]\d\d)?\s?[%)\]$€£]?[*†‡]*"
    r"|[-+]?inf(inity)?",
    re.IGNORECASE,
)


def is_missing(cell: str) -> bool:
    return cell.lower() in MISSING


def is_numeral(cell: str) -> bool:
    """Whether a cell was meant as a number, even in a form that we do not read, such as `12%`."""
    return not cell.endswith(",") and _NUMERAL.fullmatch(cell) is not None


def is_word(cell: str) -> bool:
    """Whether a cell is neither a number nor a mark for a missing value."""
    return not is_missing(cell) and not is_numeral(cell)


def is_text(column: pd.Series) -> bool:
    """Whether a column holds words, and not numbers with a slip among them. Its first values decide."""
    if column.dtype.kind != "O":
        return False
    cells = [_spelled(cell) for cell in column.dropna().iloc[:1000]]
    return sum(map(is_word, cells)) > sum(map(is_numeral, cells))


def _spelled(cell: Any) -> str:
    """A cell as text, in which true and false are 1 and 0."""
    return str(int(cell) if isinstance(cell, bool | np.bool_) else cell).strip()


def are_labels(column: pd.Series) -> bool:
    """Whether a column names its rows: it holds words or dates, nearly complete and all different."""
    if not (column.dtype.kind == "M" or is_text(column)) or column.count() < 0.9 * len(column):
        return False
    return column.dropna().is_unique


def numbers(column: pd.Series, labels: pd.Index) -> np.ndarray:
    """A column as floats (N,), with NaN for missing values. `labels` name its rows in messages.

    >>> numbers(pd.Series(["1.5", "NA", "2"]), pd.RangeIndex(1, 4))
    array([1.5, nan, 2. ])
    """
    if column.dtype.kind in "biuf":
        return column.to_numpy(dtype=float, na_value=np.nan)
    try:
        codes, distinct = pd.factorize(column)
    except TypeError:  # cells such as lists, which cannot be compared
        codes, distinct = pd.factorize(column.map(_spelled, na_action="ignore"))
    texts = [_spelled(cell) for cell in distinct.tolist()]
    values = [_number(text) for text in texts]
    if unread := [place for place, value in enumerate(values) if value is None]:
        # A word is the likelier cause than a number in a form that we do not read.
        place = next((place for place in unread if not is_numeral(texts[place])), unread[0])
        row = labels[np.argmax(codes == place)]
        where = f"row {row}" if labels.name is None else f"the row whose {labels.name!r} is {row}"
        raise _not_a_number(column.name, texts[place], where, only_text=not any(map(is_numeral, texts)))
    return np.array([*values, np.nan])[codes]  # a missing cell has the code −1


def _number(text: str) -> float | None:
    """The number that a text spells, NaN for a mark of a missing value, or else None."""
    try:
        return float(text.replace("_", " "))  # float reads 1_0 as 10
    except ValueError:
        return np.nan if is_missing(text) else None


def _not_a_number(name: object, text: str, row: str, *, only_text: bool) -> InputError:
    where = f"column {name!r} has {text[:60]!r} in {row}"
    if only_text:
        return InputError(
            f"{where}, and no number in any row. Leave it out with {option('exclude', name)}, "
            "or code its values as numbers."
        )
    if not is_numeral(text):
        return InputError(
            f"{where}, which is not a number. Correct it, name it in {option('na')} if it marks a "
            f"missing value, or leave the column out with {option('exclude')} or {option('columns')}."
        )
    remedy = f"Name the decimal mark with {option('decimal')}" if "," in text else "Save plain numbers"
    return InputError(
        f"{where}, which cannot be read safely as a number. "
        f"{remedy}, or leave the column out with {option('exclude')}."
    )


def shown(value: Any) -> str:
    """A value as a user would type it.

    >>> shown(2.0), shown(True), shown(None)
    ('2', 'true', '')
    """
    if isinstance(value, str):
        return value
    if pd.isna(value):
        return ""
    if isinstance(value, bool | np.bool_):
        return str(value).lower()
    return f"{value:.15g}" if isinstance(value, float) else str(value)
