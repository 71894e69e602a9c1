"""A positive definite covariance matrix and its sample size, from observations or from the matrix itself."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any, Unpack

import numpy as np

from simstudy.data.dependence import require_independent
from simstudy.data.frames import as_frame, row_labels
from simstudy.data.matrices import mirrored, squared, symmetric
from simstudy.data.names import positions
from simstudy.data.rows import Selection, as_floats, observations
from simstudy.errors import InputError


@dataclass(frozen=True)
class Sample:
    """`covariance` (n, n) has the divisor N − 1. `values` and `labels` are None if a matrix was given."""

    names: tuple[str, ...]
    covariance: np.ndarray
    n_obs: int
    values: np.ndarray | None
    labels: np.ndarray | None
    dropped: int
    notes: tuple[str, ...]
    matrix: str | None = None


class SampleOptions(Selection, total=False):
    """The keywords of `sample` that a function which analyses a sample passes on to it."""

    matrix: str | None


def sample(
    data: Any,
    *,
    n_obs: int | None = None,
    matrix: str | None = None,
    missing: str = "listwise",
    **selection: Unpack[Selection],
) -> Sample:
    """Check observations or, if `n_obs` is given, a covariance or correlation matrix."""
    found = (
        _from_rows(data, missing, selection)
        if n_obs is None
        else _from_matrix(data, n_obs, selection.get("columns"))
    )
    if found.values is None or not np.isnan(found.values).any():
        require_independent(found.covariance, found.names)
    return found


def _from_rows(data: Any, missing: str, selection: Selection) -> Sample:
    seen = observations(data, missing=missing, **selection)
    n_obs, n = seen.values.shape
    if n_obs <= n:
        after = f", after {seen.dropped:,} incomplete ones were dropped" if seen.dropped else ""
        hint = " If this is a covariance or correlation matrix, give --n-obs." if n_obs == n else ""
        raise InputError(
            f"{n:,} variables need at least {n + 1:,} rows, but there are {n_obs:,}{after}.{hint}"
        )
    covariance = np.atleast_2d(np.cov(seen.values, rowvar=False))
    return Sample(seen.names, covariance, n_obs, seen.values, seen.labels, seen.dropped, seen.notes)


def _from_matrix(data: Any, n_obs: Any, columns: Sequence[str] | None) -> Sample:
    frame = squared(as_frame(data))
    if frame.shape[1] != len(frame):
        raise InputError(
            f"--n-obs says that the data are a covariance or correlation matrix, but they have "
            f"{len(frame):,} rows and {frame.shape[1]:,} columns. For observations, leave it out."
        )
    names = frame.columns.tolist()
    values = mirrored(as_floats(frame, row_labels(frame)))
    if columns is not None:
        chosen = positions(columns, names)
        names, values = [names[place] for place in chosen], values[np.ix_(chosen, chosen)]
    if not isinstance(n_obs, Real) or n_obs % 1 or n_obs <= len(names):
        raise InputError(f"--n-obs must be a whole number above the {len(names)} variables, not {n_obs!r}")
    return Sample(tuple(names), symmetric(values, names), int(float(n_obs)), None, None, 0, ())
