"""Naming the columns that keep a covariance matrix from being positive definite."""

from bisect import bisect_left
from collections.abc import Sequence

import numpy as np

from simstudy.errors import InputError, listing, option
from simstudy.scaling import standardised

# A variable is dependent when 1 − R² on the earlier ones is below this. A total that was saved to six or
# seven digits falls well below it, and measured variables stay far above.
UNEXPLAINED = 1e-10


def require_independent(covariance: np.ndarray, names: Sequence[str]) -> None:
    """Refuse a covariance matrix (n, n) that is not positive definite, naming the variables at fault."""
    if cause := dependence(covariance, names):
        raise InputError(
            f"{cause}, so the covariance matrix is not positive definite. "
            f"Leave one out with {option('exclude')}."
        )


def dependence(covariance: np.ndarray, names: Sequence[str]) -> str | None:
    """Describe the first variable that the earlier ones determine, whatever their units, if there is one."""
    correlation = standardised(covariance)[0]
    last = _independent_count(correlation)
    if last == len(names):
        return None
    weights = np.linalg.solve(correlation[:last, :last], correlation[:last, last])
    involved = [
        repr(names[i]) for i in np.flatnonzero(np.abs(weights) > 1e-5 * np.abs(weights).max()).tolist()
    ]
    if correlation[last, :last] @ weights > 1 + 1e-6:
        raise InputError(
            f"the matrix is not positive definite: no data could give these correlations of {names[last]!r} "
            f"with {listing(involved)}. Look for a typing slip, heavy rounding or pairwise deletion."
        )
    if len(involved) == 1:
        return f"column {names[last]!r} duplicates {involved[0]} (they are exactly collinear)"
    return (
        f"column {names[last]!r} is a linear combination of {listing(involved)} (they are exactly collinear)"
    )


def _independent_count(correlation: np.ndarray) -> int:
    """How many leading variables are independent. The pivots of Cholesky's method are their 1 − R²."""

    def independent(count: int) -> bool:
        try:
            return bool(np.diag(np.linalg.cholesky(correlation[:count, :count])).min() ** 2 > UNEXPLAINED)
        except np.linalg.LinAlgError:
            return False

    size = len(correlation)
    return size if independent(size) else bisect_left(range(1, size), True, key=lambda n: not independent(n))
