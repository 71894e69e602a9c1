"""Codes such as −99 that stand for a missing value: applying those declared, and noticing the others."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from simstudy.data.cells import shown
from simstudy.data.names import positions
from simstudy.errors import InputError, listing, option

_USUAL = (-9999, -999, -99, -9, 9, 99, 999, 9999, 99999)
# Surveys number their other kinds of non-response just below a usual code, or as 66, 77 and 88.
_RELATED = (66, 77, 88, 97, 98, 666, 777, 888, 997, 998, 7777, 8888, 9997, 9998)
_CODES = frozenset([*_USUAL, *_RELATED, *(-code for code in _RELATED), -8])
_ENDS = _CODES.union(range(-7, 0))  # a column whose least and greatest values are not among these has no code
_FEWEST_ANSWERS = 20  # with fewer, a variable may look like a questionnaire's item by chance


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
        for place in positions(columns, list(frame)) if columns else range(frame.shape[1]):
            column = frame.iloc[:, place]
            coded = column == number if column.dtype.kind in "iuf" else column.isin([code, number])
            if coded.any():
                frame.isetitem(place, column.mask(coded.fillna(False)))
    return frame


def require_no_codes(
    values: np.ndarray, low: np.ndarray, high: np.ndarray, names: Sequence[str], na: Any
) -> None:
    """Stop if columns of `values` (N, n), which run from `low` to `high` (n,), seem to hold a usual code.

    The word `none` in `na` says that they hold no further codes.
    """
    given = declared(na)
    if ("", "none") in [(columns, code.lower()) for columns, code in given]:
        return
    found: dict[int, list[str]] = {}
    for place, ends in enumerate(zip(low.tolist(), high.tolist(), strict=True)):
        if not _ENDS.isdisjoint(ends):
            for code in _suspects(values[:, place]):
                found.setdefault(code, []).append(names[place])
    if not found:
        return
    where = "; ".join(f"{code} in {listing(map(repr, columns), 6)}" for code, columns in found.items())
    earlier = [f"{columns}={code}".lstrip("=") for columns, code in given]
    code, columns = next(iter(found.items()))
    raise InputError(
        f"some values look like codes for a missing value: {where}. If they are, give "
        f"{option('na', ','.join([*earlier, *map(str, found)]))}, or write {columns[0]}={code} there for one "
        f"column alone. If they are real values, give {option('na', ','.join([*earlier, 'none']))}."
    )


def _suspects(column: np.ndarray) -> list[int]:
    """The codes that do not belong with the column's other values."""
    values, counts = np.unique(column[~np.isnan(column)], return_counts=True)
    is_code = np.isin(values, [*_CODES]) & (values != 9)
    ordinary = values[~is_code]
    if not len(ordinary):
        return []
    low, high = ordinary[0], ordinary[-1]

    def stands_apart(code: float, count: int) -> bool:
        gap = max(low - code, code - high)
        far = gap > max((high - low) / 2, 3) or (count >= 3 and gap > max((high - low) / 5, 9))
        return far or code < 0 <= low

    apart = [
        int(code) for code, n in zip(values[is_code], counts[is_code], strict=True) if stands_apart(code, n)
    ]
    # Items stop at 7 or below, with at most a few imputed fractions. After answers up to 5, 8 is a code too.
    answers = column[column < 9]
    is_item = high == 9 and -7 <= low < answers.max(initial=0) and np.mean(answers % 1 == 0) > 0.8
    if is_item and (answers.max() <= 7 or not ((answers > 5) & (answers != 8)).any()):
        apart += [int(code) for code in ordinary if code > 7]
        ordinary = ordinary[ordinary <= 7]
    if counts.sum() >= _FEWEST_ANSWERS and _are_answers(ordinary[ordinary >= 0]):
        # Without a 0, negative values are codes, unless they mirror the answers, as in −3 to 3.
        if 0 not in ordinary and low != -ordinary[-1] and (ordinary % 1 == 0).all() and low >= -7:
            return [int(value) for value in values if value < 0 or value in apart]
        if low >= 0:
            return apart
    return apart if set(apart) & set(_USUAL) else []


def _are_answers(values: np.ndarray) -> bool:
    """Whether sorted, distinct values are those of a rating scale: 1, 2, 3 and so on, up to 10 at most."""
    positive = values[values > 0].tolist()
    return 3 <= len(positive) <= 10 and positive == list(range(1, len(positive) + 1))
