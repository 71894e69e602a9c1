"""Observations: the complete rows of a table's variables, as floats."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any, TypedDict

import numpy as np
import pandas as pd

from simstudy.data.cells import numbers
from simstudy.data.frames import as_frame, has_labels, identifiers, may_be_identifier, row_labels
from simstudy.data.matrices import looks_like_matrix
from simstudy.data.names import matches, positions, without
from simstudy.data.totals import left_out, summary_rows
from simstudy.errors import InputError, Problems, listing


@dataclass(frozen=True)
class Observations:
    """`values` (N, n) are finite, and no column of them is constant.

    `labels` (N,) name the rows kept: by the table's labels, or by their numbers counted from 1. `rows` (N,)
    are their positions in the table, counted from 0. `dropped` counts incomplete rows, and `notes` are
    sentences that tell the user what was left out.
    """

    names: tuple[str, ...]
    values: np.ndarray
    labels: np.ndarray
    dropped: int
    notes: tuple[str, ...]
    rows: np.ndarray


class Selection(TypedDict, total=False):
    """The keywords that choose a table's variables and name its codes for missing values."""

    columns: Sequence[str] | None
    exclude: Sequence[str] | None
    na: Any


def observations(
    data: Any,
    *,
    columns: Sequence[str] | None = None,
    exclude: Sequence[str] | None = None,
    na: Any = None,
    missing: str = "listwise",
) -> Observations:
    """Check a DataFrame or array. Columns may be collinear, and may outnumber the rows."""
    frame = _table(data)
    kept = without(list(frame.columns), exclude)
    chosen, notes = _variables(frame[kept]) if columns is None else (_chosen(frame, columns), [])
    chosen = chosen.drop(columns=[name for name in frame if name not in kept], errors="ignore")
    codes = pd.to_numeric(pd.Series([] if na is None else np.ravel(na)), errors="coerce").dropna().tolist()
    return _complete_rows(chosen.mask(chosen.isin(codes)) if codes else chosen, frame, notes, missing)


def response_and_predictors(
    data: Any, response: Any, *, columns: Sequence[str] | None = None
) -> Observations:
    """Observations whose last column is the response, given by name or as a value for each row."""
    frame = _table(data)
    if isinstance(response, str) or not np.ndim(response):
        outcome = _chosen(frame, [response]).iloc[:, 0]
    else:
        outcome = _own_column(frame, response)
    if columns is None:
        predictors, notes = _variables(frame.drop(columns=outcome.name, errors="ignore"))
    else:
        predictors, notes = _chosen(frame, columns).drop(columns=outcome.name, errors="ignore"), []
    if predictors.columns.empty:
        raise InputError(f"there are no predictors besides the response {outcome.name!r}")
    both = pd.concat([predictors.reset_index(drop=True), outcome.reset_index(drop=True)], axis=1)
    return _complete_rows(both, frame, notes)


def _own_column(frame: pd.DataFrame, values: Any) -> pd.Series:
    if np.shape(values) not in ((len(frame),), (len(frame), 1)):
        raise InputError(f"the response has shape {np.shape(values)}, but the data have {len(frame):,} rows")
    if isinstance(values, pd.Series) and values.index.is_unique and frame.index.isin(values.index).all():
        values = values.loc[frame.index]
    name = getattr(values, "name", None)
    if name is None:
        name = next(name for size in count() if (name := "y" + "_" * size) not in frame)
    return pd.Series(np.ravel(values), name=str(name))


def _table(data: Any) -> pd.DataFrame:
    frame = as_frame(data)
    if looks_like_matrix(frame):
        raise InputError(
            "the data look like a covariance or correlation matrix, not observations. Give the observations, "
            "or the sample size with --n-obs where the command takes a matrix."
        )
    return frame


def _labels(frame: pd.DataFrame) -> pd.Index:
    """The table's own labels, or else an id column that tells all its rows apart, or else row numbers."""
    if not has_labels(frame):
        for name in identifiers(frame, named=True):
            if frame[name].is_unique and not frame[name].hasnans:
                return pd.Index(frame[name])
    return row_labels(frame)


def _complete_rows(
    frame: pd.DataFrame, whole: pd.DataFrame, notes: list[str], missing: str = "listwise"
) -> Observations:
    """`frame` holds the chosen columns of the `whole` table."""
    labels = _labels(whole)
    if totals := summary_rows(whole):
        frame, labels, notes = frame.iloc[: -len(totals)], labels[: -len(totals)], notes + left_out(totals)
    values = as_floats(frame, labels)
    keep = ~np.isnan(values).all(axis=1) if missing == "keep" else _complete(values, frame.columns, labels)
    if dropped := int((~keep).sum()):
        lost = f"{dropped:,} incomplete row{'s' * (dropped > 1)}"
        notes.append(f"Dropped {lost} of {len(keep):,}: {listing(labels[~keep], 8)}.")
    values = values if keep.all() else values[keep]
    _require_variation(
        np.where(np.isnan(values), np.nanmean(values, axis=0), values) if missing == "keep" else values,
        frame.columns,
    )
    rows = np.flatnonzero(keep)
    return Observations(tuple(frame.columns), values, labels.to_numpy()[rows], dropped, tuple(notes), rows)


def _variables(frame: pd.DataFrame) -> tuple[pd.DataFrame, list[str]]:
    """The columns that are analysed when none are named, and notes on the others."""
    notes: list[str] = []
    if frame.columns.empty:
        return frame, notes
    if frame.index.name is not None:
        notes.append(f"Column {frame.index.name!r} labels the rows, and is not analysed.")
    elif has_labels(frame) and frame.index.dtype.kind not in "iu":
        notes.append("The row labels are not analysed.")
    ids = identifiers(frame)
    if len(ids) == frame.shape[1]:
        raise InputError(
            f"the data hold only row numbers or ids ({listing(ids)}); name variables with --columns"
        )
    notes += [f"Left out {name!r} as a row number or id; name it in --columns to use it." for name in ids]
    first = frame.columns[0]
    if first not in ids and may_be_identifier(frame[first]):
        notes.append(f"{first!r} is analysed as a variable; if it is an id, leave it out with --columns.")
    return (frame.drop(columns=ids) if ids else frame), notes


def _chosen(frame: pd.DataFrame, columns: Sequence[str]) -> pd.DataFrame:
    label = frame.index.name
    if label is not None and label not in frame and any(matches(name, [str(label)]) for name in columns):
        frame = frame.reset_index().rename(columns=str)
    return frame.iloc[:, positions(columns, list(frame.columns))]


def as_floats(frame: pd.DataFrame, labels: pd.Index) -> np.ndarray:
    """A table as floats (N, n), with NaN for missing values; or an error for each column that holds text."""
    if all(isinstance(kind, np.dtype) and kind.kind in "biuf" for kind in frame.dtypes):
        return frame.to_numpy(dtype=float)
    problems, values = Problems(), np.empty(frame.shape, order="F")
    for place, (_, column) in enumerate(frame.items()):
        with problems.noted():
            values[:, place] = numbers(column, labels)
    problems.raise_any()
    return values


def _complete(values: np.ndarray, names: pd.Index, labels: pd.Index) -> np.ndarray:
    if np.isfinite(np.einsum("ij->", values)):
        return np.ones(len(values), bool)
    finite = np.isfinite(values)
    keep = finite.all(axis=1)
    if keep.all():
        return keep
    for row, column in np.argwhere(np.isinf(values))[:1]:
        raise InputError(f"column {names[column]!r} has an infinite value in row {labels[row]}")
    present = finite.sum(axis=0)
    if not present.all():
        raise InputError(
            f"no values in {listing(map(repr, names[present == 0]))}; choose others with --columns"
        )
    if keep.sum() < 2:
        raise InputError(
            f"only {keep.sum()} of {len(keep):,} rows are complete. Column {names[present.argmin()]!r} "
            f"lacks the most values ({len(keep) - present.min():,}); choose others with --columns."
        )
    return keep


def _require_variation(values: np.ndarray, names: pd.Index) -> None:
    if len(values) < 2:
        raise InputError(f"at least 2 rows are needed, but the data have {len(values)}")
    norms = np.sqrt(np.einsum("ij,ij->j", values, values))
    if norms.max() < 1e100 and (np.ptp(values[:100], axis=0) > 1e-12 * norms + 1e-99).all():
        return  # as usual, the first rows settle it
    low, high = values.min(axis=0), values.max(axis=0)
    size = np.maximum(np.abs(low), np.abs(high))
    if (extreme := (size > 1e100) | ((size < 1e-100) & (size > 0))).any():
        raise InputError(f"rescale {listing(map(repr, names[extreme]))}: sizes must be from 1e-100 to 1e100")
    if (constant := high - low <= 4 * np.finfo(float).eps * size).any():
        named = listing(map(repr, names[constant]))
        subject = f"column {named} is" if constant.sum() == 1 else f"columns {named} are"
        raise InputError(f"{subject} constant; choose the others with --columns")
