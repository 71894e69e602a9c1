"""Codes such as −99 that stand for a missing value: applying those declared, and noticing the others."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from simstudy.data.cells import shown
from simstudy.data.frames import is_numeric
from simstudy.data.implausible import implausible_codes, may_be_code
from simstudy.data.names import positions
from simstudy.errors import InputError, listing, option


def declared(na: Any) -> list[tuple[str, str]]:
    """The codes in `na`, as text, each after the column or range that it is confined to, or "" for all.

    >>> declared([-99, "q1:q5=9"]), declared({"age": [0, 999]})
    ([('', '-99'), ('q1:q5', '9')], [('age', '0'), ('age', '999')])
    """
    if isinstance(na, Mapping):
        return [(str(name), code) for name, codes in na.items() for _, code in declared(codes)]
    if isinstance(na, str):
        na = na.split(",")
    typed = [] if na is None else na if np.iterable(na) else [na]
    parts = (shown(code).rpartition("=") for code in typed)
    return [(columns.strip(), code.strip().replace("−", "-")) for columns, _, code in parts]


def blanked(frame: pd.DataFrame, na: Any) -> pd.DataFrame:
    """The table with a missing value wherever it has one of the codes in `na`, as a number or as text.

    >>> blanked(pd.DataFrame({"item": [1, 9], "age": [9, -99]}), ["item=9", -99]).to_dict("list")
    {'item': [1.0, nan], 'age': [9.0, nan]}
    """
    frame = frame.copy(deep=False)
    for columns, code in declared(na):
        if code.lower() == "none":
            continue
        number = float(code) if re.fullmatch(r"[-+]?\d*\.?\d+([eE][-+]?\d+)?", code) else np.nan
        for place in positions(columns, list(frame)) if columns else _may_hold(frame, number):
            column = frame.iloc[:, place]
            coded = column == number if column.dtype.kind in "iuf" else column.isin([code, number])
            if coded.any():
                frame.isetitem(place, column.mask(coded.fillna(False)))
    return frame


def _may_hold(frame: pd.DataFrame, number: float) -> Sequence[int]:
    """The columns to search for a code. pandas compares a whole table of numbers faster than its columns."""
    if not is_numeric(frame):
        return range(frame.shape[1])
    return np.flatnonzero((frame == number).any()).tolist()


def all_are_real(na: Any) -> bool:
    """Whether `na` has the word `none`, which says that the data hold no further codes."""
    return ("", "none") in [(columns, code.lower()) for columns, code in declared(na)]


def require_no_codes(
    values: np.ndarray, low: np.ndarray, high: np.ndarray, names: Sequence[str], na: Any
) -> None:
    """Stop if columns of `values` (N, n), which run from `low` to `high` (n,), seem to hold a code."""
    if all_are_real(na):
        return
    found: dict[tuple[float, str], list[str]] = {}
    for place in np.flatnonzero((low % 1 == 0) | (high % 1 == 0)).tolist():
        if may_be_code(low[place]) or may_be_code(high[place]):
            for code in implausible_codes(values[:, place]):
                found.setdefault((code, ""), []).append(names[place])
    if found:
        raise question_about(found, na)


def question_about(found: Mapping[tuple[float, str], list[str]], na: Any) -> InputError:
    """The error that asks about codes. `found` gives the columns for each code and its label, if any."""
    where = "; ".join(
        f"{_written(code)}{label and f' ({label!r})'} in {listing(map(repr, columns), 6)}"
        for (code, label), columns in found.items()
    )
    earlier = [f"{columns}={code}".lstrip("=") for columns, code in declared(na)]
    codes = list(dict.fromkeys(_written(code) for code, _ in found))
    first_column = next(iter(found.values()))[0]
    return InputError(
        f"some values look like codes for a missing value: {where}. If they are, give "
        f"{option('na', ','.join([*earlier, *codes]))}, or write {first_column}={codes[0]} there for one "
        f"column alone. If they are real values, give {option('na', ','.join([*earlier, 'none']))}."
    )


def _written(code: float) -> str:
    """A code with all its digits, so that it can be typed back."""
    return repr(float(code)).removesuffix(".0")
