"""What the estimators that weight their rows pair by pair have in common: their sampling errors.

The correlations' covariance matrix is Γ = ψψ' + dd', where ψ is the units' influence and d the `doubt`. A
test raises Γ's diagonal to the variance that the model gives at the hypothesis, the *floor*, because ψψ' is
far too small when a rare cell happens to be empty.
"""

from functools import cached_property, lru_cache

import numpy as np

from simstudy.kernels.jit import inline, leaf_kernel
from simstudy.kernels.special import exp
from simstudy.moments.units import Units

_GRID_END, _GRID_SIZE = 0.9, 7
GRID = np.linspace(-_GRID_END, _GRID_END, _GRID_SIZE)
"""The correlations at which the floor is tabulated."""
_LIMIT = 0.97  # and the furthest to which it is extrapolated
VALUES_AT_ONCE = 1 << 21


@lru_cache(maxsize=8)
def pairs_of(n: int) -> np.ndarray:
    """The pairs i < j, (2, pairs), in the order that every array of pairs has."""
    return np.array(np.triu_indices(n, 1))


@lru_cache(maxsize=8)
def entries_of(n: int) -> np.ndarray:
    """The entries i ≤ j of a symmetric matrix, (2, entries), in the order of `np.triu_indices(n)`."""
    return np.array(np.triu_indices(n))


def symmetric(of_pairs: np.ndarray, n: int, diagonal: float = 1) -> np.ndarray:
    """The matrix (n, n) that has these entries for the pairs i < j."""
    matrix, (i, j) = np.full((n, n), diagonal, of_pairs.dtype), pairs_of(n)
    matrix[i, j] = matrix[j, i] = of_pairs
    return matrix


@lru_cache(maxsize=8)
def pair_numbers(n: int) -> np.ndarray:
    """(n, n), the place of each pair in that order."""
    return symmetric(np.arange(n * (n - 1) // 2, dtype=np.uint32), n, 0)


@lru_cache(maxsize=8)
def entry_numbers(n: int) -> np.ndarray:
    """(n, n), the place of each entry in the order of `entries_of`."""
    i, j = np.sort(np.indices((n, n)), axis=0)
    return i * n - i * (i + 1) // 2 + j


class PairEstimates:
    """Correlations, with all that a test needs to know of their errors.

    Attributes:
        correlation: (n, n). It may be indefinite.
        rows: (pairs,), the effective number of rows behind each correlation (Kish 1965).
        log_floor: (pairs, `GRID`), the log of the variance that the model gives at each correlation.
        carried: (n,), the root of the share of each variable's variance that its answers carry.
        misfit: How far the pairs miss the estimator's own assumptions, in units of a correlation.
        misfit_p_value: That of the test of the two-way tables, or 1 if there are none.
        doubt: (pairs,), a further column of ψ, for what is not known of the respondents' scale.
        gamma: γ, which measures how much that scale varies. None if it is not allowed for.
        shows_scale: Whether γ is clearly above 0.
        hides_scale: Whether the data say less about γ than its penalty does, as binary items do.
        heavier: The correlations (n, n) if that scale varied more than is estimated, or None.
    """

    correlation: np.ndarray
    rows: np.ndarray
    log_floor: np.ndarray
    carried: np.ndarray
    misfit: float
    misfit_p_value: float = 1.0
    doubt: np.ndarray
    gamma: float | None = None
    shows_scale: bool = False
    hides_scale: bool = False
    heavier: np.ndarray | None = None
    units: Units

    def row_influence(self, pairs: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """ψ (pairs, rows) before any summing by cluster, for the pairs and rows with these numbers."""
        raise NotImplementedError

    def influence(self, units: np.ndarray | None = None, pairs: np.ndarray | None = None) -> np.ndarray:
        """ψ (pairs, units), for all of each or for those with these numbers."""
        chosen = np.arange(len(self.rows)) if pairs is None else pairs
        return self.units.sums(lambda rows: self.row_influence(chosen, rows), units)

    @cached_property
    def sampling_covariance(self) -> np.ndarray:
        """Γ (pairs, pairs)."""
        found = self.doubt[:, None] * self.doubt
        for psi in map(self.influence, self.units.blocks(VALUES_AT_ONCE // len(self.rows) + 1)):
            found += psi @ psi.T
        return found

    @cached_property
    def sampling_variances(self) -> np.ndarray:
        """The diagonal of ψψ', (pairs,)."""
        if "sampling_covariance" in vars(self):
            return self.sampling_covariance.diagonal() - self.doubt**2
        pairs, step = np.arange(len(self.rows)), VALUES_AT_ONCE // self.units.n_obs + 1
        parts = (self.influence(None, pairs[start : start + step]) for start in range(0, len(pairs), step))
        return np.concatenate([np.vecdot(psi, psi) for psi in parts])

    def floor(self, correlation: np.ndarray) -> np.ndarray:
        """The variances (pairs,) that the model gives at these correlations (n, n)."""
        found = correlation[tuple(pairs_of(len(correlation)))].astype(float)
        _replace_by_floor(self.log_floor, found)
        return found


@inline
def floor_at(log_floor: np.ndarray, pair: int, rho: float) -> float:
    """Interpolate one pair's floor, by a parabola through the three nearest logs."""
    place = (min(max(rho, -_LIMIT), _LIMIT) + _GRID_END) * ((_GRID_SIZE - 1) / (2 * _GRID_END))
    middle = min(int(place + 0.5), _GRID_SIZE - 2) if place > 1 else 1
    low, mid, high = log_floor[pair, middle - 1], log_floor[pair, middle], log_floor[pair, middle + 1]
    step = place - middle
    return exp(mid + step * (high - low + step * (high - 2 * mid + low)) / 2)


@leaf_kernel
def _replace_by_floor(log_floor: np.ndarray, correlations: np.ndarray) -> None:
    for pair in range(len(correlations)):
        correlations[pair] = floor_at(log_floor, pair, correlations[pair])
