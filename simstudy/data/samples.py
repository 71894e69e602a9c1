"""A positive definite covariance matrix and its sample size, from observations or from the matrix itself."""

from dataclasses import dataclass
from numbers import Real
from typing import Any, Unpack

import numpy as np

from simstudy.data.dependence import require_independent
from simstudy.data.frames import as_frame
from simstudy.data.matrices import KINDS, checked_matrix
from simstudy.data.rows import Observations, Selection, observations
from simstudy.errors import InputError, option, unknown

_ROWS_PER_VARIABLE = 10  # with fewer complete rows than this, items may be dependent in them by chance


@dataclass(frozen=True)
class Sample:
    """`covariance` (n, n) is unweighted, has the divisor N − 1, and is NaN for each variable with a gap.

    If a matrix was given, `matrix` says whether it was read as a "correlation" or a "covariance", and
    `values` and `labels` are None. The other fields are as in `Observations`.
    """

    names: tuple[str, ...]
    covariance: np.ndarray
    n_obs: int
    values: np.ndarray | None
    labels: np.ndarray | None
    dropped: int
    notes: tuple[str, ...]
    matrix: str | None = None
    weights: np.ndarray | None = None
    clusters: np.ndarray | None = None
    ordinal: tuple[str, ...] = ()


class SampleOptions(Selection, total=False):
    """The keywords of `sample` that a function which analyses a sample passes on to it."""

    matrix: str | None
    weights: str | None
    cluster: str | None


def sample(
    data: Any,
    *,
    n_obs: int | None = None,
    matrix: str | None = None,
    missing: str = "listwise",
    weights: str | None = None,
    cluster: str | None = None,
    **selection: Unpack[Selection],
) -> Sample:
    """Check observations or, if `n_obs` is given, a covariance or correlation matrix.

    Args:
        matrix: "correlation" or "covariance". By default the diagonal decides.
        missing: As in `observations`, as are `weights`, `cluster`, `columns`, `exclude` and `na`.

    >>> found = sample([[1, None], [0.5, 1]], n_obs=100)
    >>> found.matrix, found.covariance.tolist()
    ('correlation', [[1.0, 0.5], [0.5, 1.0]])
    """
    if matrix not in (None, *KINDS):
        raise unknown("matrix", matrix, KINDS)
    if n_obs is not None:
        if weights is not None or cluster is not None:
            asked = option("cluster" if weights is None else "weights")
            raise InputError(f"{asked} needs the observations, not a matrix")
        return _from_matrix(data, n_obs, matrix, **selection)
    if matrix:
        raise InputError(f"{option('matrix')} needs the sample size too: give {option('n_obs')}")
    return _from_rows(observations(data, missing=missing, weights=weights, cluster=cluster, **selection))


def _from_rows(seen: Observations) -> Sample:
    n_obs, n = seen.values.shape
    if n_obs <= n:
        after = f", after {seen.dropped:,} incomplete ones were dropped" if seen.dropped else ""
        hint = (
            f" If this is a covariance or correlation matrix, give {option('n_obs')}." if n_obs == n else ""
        )
        raise InputError(
            f"{n:,} variables need at least {n + 1:,} rows, but there are {n_obs:,}{after}.{hint}"
        )
    values = np.require(seen.values, requirements="O")  # not a view, which the caller could change later
    centred = values - values.mean(axis=0)
    covariance = centred.T @ centred / (n_obs - 1)
    if not np.isnan(covariance).any():
        require_independent(covariance, seen.names)
    else:
        complete = seen.values[~np.isnan(seen.values).any(axis=1)]
        if len(complete) >= _ROWS_PER_VARIABLE * n and np.ptp(complete, axis=0).all():
            require_independent(np.cov(complete, rowvar=False), seen.names)
    described = seen.labels, seen.dropped, seen.notes, None, seen.weights, seen.clusters, seen.ordinal
    return Sample(seen.names, covariance, n_obs, values, *described)


def _from_matrix(
    data: Any, n_obs: Any, kind: str | None, columns: Any = None, exclude: Any = None, na: Any = None
) -> Sample:
    """A matrix has no missing values, so `na` does not apply."""
    names, values, kind = checked_matrix(as_frame(data), kind, columns, exclude)
    if not isinstance(n_obs, Real) or n_obs % 1 or n_obs <= len(names):
        raise InputError(
            f"{option('n_obs')} must be a whole number above the {len(names)} variables, not {n_obs!r}"
        )
    require_independent(values, names)
    notes = (f"The matrix was read as {kind}s.",)
    return Sample(tuple(names), values, int(float(n_obs)), None, None, 0, notes, kind)
