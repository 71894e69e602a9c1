"""The rows, such as `Total` or `Mean` and `SD`, with which a spreadsheet often ends."""

import re

import numpy as np
import pandas as pd

from simstudy.data.frames import is_numeric
from simstudy.errors import InputError

_TOTAL = re.compile(r"(?i)(grand |overall )?(totals?|sum|mean|average):?")
_BESIDE = re.compile(
    r"(?i)(s\.?[de]\.?|st(an)?d(ard)?\.? ?(dev(iation)?\.?)?|stdev"
    r"|var(iance)?|m|median|m(in|ax)(imum)?|count|n):?"
)
_MOST = 8
_FEWEST_SUMMED = 10  # with fewer rows, the last may be their sum or mean by chance


def summary_rows(frame: pd.DataFrame) -> list[str]:
    """The labels of the last rows that summarise the others.

    Such a label is in the index or the first column of text, and only once: a method may be called `mean`.
    """
    if frame.index.dtype.kind == "O" and (found := _last_labels(frame.index)):
        return found
    if is_numeric(frame):
        return []
    texts = (place for place, kind in enumerate(frame.dtypes) if kind.kind == "O")
    return [] if (first := next(texts, None)) is None else _last_labels(pd.Index(frame.iloc[:, first]))


def require_no_unlabelled_total(values: np.ndarray) -> None:
    """Stop if the last row of `values` (N, n) holds the sums or the means of the rows above it."""
    if len(values) <= _FEWEST_SUMMED or values.shape[1] < 2:
        return
    for name in ("sum", "mean"):
        # The first column alone rules out nearly every table.
        if all(_is_summary(column, name) for column in values.T):
            raise InputError(f"the last row is the {name} of the others. Delete it, or label it Total.")


def _is_summary(column: np.ndarray, name: str) -> bool:
    """Gaps are skipped, as a spreadsheet skips them. A last value of 0 is rather a design's centre point."""
    above, last = column[:-1][~np.isnan(column[:-1])], column[-1]
    summary = above.sum() / (max(len(above), 1) if name == "mean" else 1)
    gap = abs(summary - last)
    if last == 0 or not gap <= 1e-6 * abs(last):
        return False
    return bool(name == "sum" or gap <= 1e-3 * above.std())  # far from 0, every row is near the mean


def left_out(labels: list[str]) -> list[str]:
    """A note for each summary row."""
    return [f"Left out the row {label!r}, which summarises the others." for label in labels]


def _last_labels(labels: pd.Index) -> list[str]:
    found: list[str] = []
    for label in labels[:-_MOST:-1]:
        text = str(label).strip()
        if not (_TOTAL.fullmatch(text) or _BESIDE.fullmatch(text)) or labels.isin([label]).sum() > 1:
            break
        found.insert(0, text)
    certain = any(map(_TOTAL.fullmatch, found)) or {"M", "SD"} <= set(found)
    return found if certain and len(found) < len(labels) else []
