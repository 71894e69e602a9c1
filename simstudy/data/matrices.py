"""Covariance and correlation matrices as users hold them: whole or as a triangle, labelled or not."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from simstudy.data.names import positions, without
from simstudy.data.printed import ROW_TYPES, matrix_part, plain
from simstudy.errors import InputError, option

KINDS = ("correlation", "covariance")
ASYMMETRY = 1e-6  # on the scale of correlations: enough for single precision, too little for a typing slip
_MOST_SUMMARIES = 10  # rows or columns of means, SDs and the like around a matrix


class Matrix(NamedTuple):
    """`values` (n, n) are symmetric, with a positive diagonal. `kind` is one of `KINDS`."""

    names: list[str]
    values: np.ndarray
    kind: str


def checked_matrix(
    frame: pd.DataFrame, kind: str | None, columns: Sequence[str] | None, exclude: Sequence[str] | None
) -> Matrix:
    """The chosen variables' part of the matrix in a table. `kind` is None to let the diagonal decide."""
    entries, sds = matrix_part(frame)
    if entries.shape[1] != len(entries):
        raise InputError(
            f"{option('n_obs')} says that the data are a covariance or correlation matrix, but they have "
            f"{len(entries):,} rows and {entries.shape[1]:,} columns. A matrix needs one row for each "
            "variable, unlike one in free format, and labels on any rows of means or SDs. For observations, "
            "leave it out."
        )
    names = entries.columns.tolist()
    values, starred = plain(entries)
    if kind != "covariance" and (entries.index.tolist() != names or names[0] not in frame):
        _require_diagonal(values)
    allowed = set(without(names, exclude))
    wanted = range(len(names)) if columns is None else positions(columns, names)
    if not (chosen := [place for place in wanted if names[place] in allowed]):
        raise InputError(f"{option('exclude')} leaves no variable to analyse")
    names, values = [names[place] for place in chosen], mirrored(values)[np.ix_(chosen, chosen)]
    scales = None if sds is None else plain(pd.DataFrame({"SD": sds}))[0][chosen, 0]
    values, kind = _as_kind(values, kind, scales, starred)
    return Matrix(names, _symmetric(values, names), kind)


def _require_diagonal(values: np.ndarray) -> None:
    """Unless its rows and columns are both named, a triangle may have been printed without its diagonal."""
    if np.isnan(values).any() and (np.abs(np.diag(values)) < 1).all() and np.nanmax(np.abs(values)) < 1:
        raise InputError(
            "the triangle may be correlations without their diagonal. If so, add the diagonal of ones, and "
            f"put it in place of any reliabilities. If it holds covariances, give "
            f"{option('matrix', 'covariance')}."
        )


def _as_kind(
    values: np.ndarray, kind: str | None, sds: np.ndarray | None, starred: bool
) -> tuple[np.ndarray, str]:
    """Decide what the matrix holds. Correlations get a diagonal of ones, whatever was printed there."""
    diagonal, on_diagonal = np.diag(values), np.eye(len(values), dtype=bool)
    bounded = not (np.abs(values[~on_diagonal]) > 1).any()
    unit = bounded and not (np.abs(diagonal - 1) > ASYMMETRY).any()  # a blank or a dash counts as 1
    if kind == "correlation" and not bounded:
        raise InputError(f"{option('matrix', kind)} cannot be right: some entries are beyond ±1")
    if kind is None and bounded and not unit:
        variances = sds is not None and np.allclose(sds**2, diagonal, rtol=0.05)
        if not variances and (starred or sds is not None):
            raise InputError(
                "the table looks like correlations, but its diagonal is not 1. If it holds reliabilities "
                f"or SDs, give {option('matrix', 'correlation')}. If it holds variances, give "
                f"{option('matrix', 'covariance')}."
            )
    if (kind := kind or ("correlation" if unit else "covariance")) == "correlation":
        return np.where(on_diagonal, 1.0, values), kind
    if unit and sds is not None:
        return np.where(on_diagonal, 1.0, values) * np.outer(sds, sds), kind
    return values, kind


def mirrored(values: np.ndarray) -> np.ndarray:
    """Fill the half of a square matrix that was left blank. Any other array is returned as it is."""
    if values.shape[0] == values.shape[1] and np.isnan(values).any():
        above = np.triu_indices(len(values), 1)
        if np.isnan(values[above]).all() or np.isnan(values.T[above]).all():
            return np.where(np.isnan(values), values.T, values)
    return values


def looks_like_matrix(frame: pd.DataFrame) -> bool:
    """Whether a table that was given as observations holds a covariance or correlation matrix."""
    row_types = set(ROW_TYPES).intersection(frame.columns.tolist())
    if any(frame[name].isin(["CORR", "COV"]).any() for name in row_types):
        return True
    if len(frame) < 2 or abs(frame.shape[1] - len(frame)) > _MOST_SUMMARIES:
        return False
    entries = matrix_part(frame).entries
    size, extra = entries.shape[1], len(entries) - entries.shape[1]
    if size < 2 + bool(extra) or not 0 <= extra <= 3:  # Mplus puts unlabelled means and SDs on top
        return False
    if entries.index.tolist() == entries.columns.tolist():
        return True
    try:
        values = plain(entries)[0]
    except InputError:
        return False
    squares = (mirrored(values[:size]), mirrored(values[extra:]))
    return any((np.diag(each) > 0).all() and np.allclose(each, each.T, rtol=1e-3, atol=0) for each in squares)


def _symmetric(values: np.ndarray, names: list[str]) -> np.ndarray:
    """Check that a matrix is finite and symmetric, with a positive diagonal."""
    if not np.isfinite(values).all():
        i, j = np.argwhere(~np.isfinite(values))[0]
        raise InputError(
            f"the matrix has no finite value in row {names[i]!r}, column {names[j]!r}. "
            "Give all of it, or one triangle."
        )
    variances = np.diag(values)
    if (variances <= 0).any():
        i = np.argmax(variances <= 0)
        raise InputError(
            f"the matrix is not positive definite: the variance of {names[i]!r} is {variances[i]:g}"
        )
    gaps = np.abs(values - values.T) / np.outer(np.sqrt(variances), np.sqrt(variances))
    if gaps.max() > ASYMMETRY:
        i, j = np.unravel_index(gaps.argmax(), gaps.shape)
        raise InputError(
            f"the matrix is not symmetric: row {names[i]!r}, column {names[j]!r} has {values[i, j]:.8g}, "
            f"but row {names[j]!r}, column {names[i]!r} has {values[j, i]:.8g}"
        )
    return (values + values.T) / 2
