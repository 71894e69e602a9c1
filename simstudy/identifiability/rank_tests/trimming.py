"""Trimming the rows of extreme leverage, which guards the score tests against outliers.

The row of largest leverage (Hoaglin and Welsch 1978) is dropped while that exceeds `leverage_limit`, up to a
tenth of the rows. For normal rows, a leverage has a Beta law (Wilks 1963).
"""

from functools import lru_cache
from typing import Any

import numpy as np

from simstudy.identifiability._kernels.columns import Columns
from simstudy.identifiability.rank_tests.beta import Beta
from simstudy.kernels import lanes
from simstudy.kernels.jit import leaf, plain_kernel
from simstudy.kernels.lanes import WIDTH, lane, set_lane, splat, view
from simstudy.kernels.linalg import invert_cholesky

MIN_LEVERAGE = 0.2
_SINGULAR = 1e-9


def leverage_limit(n_obs: Any, n: int) -> np.ndarray:
    """A leverage that the most extreme of N normal rows exceeds once in 100 samples, and at least 0.2."""
    extreme = (n_obs - 1) / n_obs * Beta(n / 2, (n_obs - n - 1) / 2).upper_point(0.01 / n_obs)
    return np.where(n_obs > n + 1, np.maximum(extreme, MIN_LEVERAGE), np.inf)


def trim(columns: Columns) -> tuple[np.ndarray, np.ndarray]:
    """Which rows stay, (replicates, N), and whether those are singular."""
    values, correlations, counts = columns
    (size, blocks, n, _), n_obs = values.shape, int(counts[0])
    stays, singular = np.ones((size, n_obs), bool), np.zeros(size, bool)
    scratch = lanes.empty(blocks, n + 2), np.empty((2, n + 1, n + 1))
    _trim(values, correlations, _limits(n_obs, n), stays, singular, *scratch)
    return stays, singular


@lru_cache(maxsize=64)
def _limits(n_obs: int, n: int) -> np.ndarray:
    """The limit before each drop. It rises as rows go, so if the last is 0.2 then all are."""
    left = n_obs - np.arange(n_obs // 10)
    if (leverage_limit(left[-1:], n) == MIN_LEVERAGE).all():
        return np.full(len(left), MIN_LEVERAGE)
    return leverage_limit(left, n)


# `basis` (blocks, n + 2) holds an orthonormal basis of the n columns and the constant, and then each row's
# squared length in that basis, which is its leverage plus 1/N.


@leaf
def _start_basis(
    values: np.ndarray, correlation: np.ndarray, n_obs: int, basis: Any, roots: np.ndarray
) -> bool:
    """Return whether the columns are independent. `roots` is room for a Cholesky factor and its inverse."""
    x, n, root, inverse = view(values), len(correlation), roots[0], roots[1]
    for i in range(n):
        for j in range(i + 1):
            root[i, j] = correlation[i, j]
    invert_cholesky(root, inverse, n)
    for i in range(n):
        if not root[i, i] > 1e-7:
            return False
    for b in range(0, len(values), 2):  # two blocks at a time hide each other's latency
        c, first_length, second_length = min(b + 1, len(values) - 1), splat(1 / n_obs), splat(1 / n_obs)
        for i in range(n):
            one, two = x[b, i], x[c, i]
            for m in range(i):
                one, two = one - root[i, m] * basis[b, m], two - root[i, m] * basis[c, m]
            one, two = one * inverse[i, i], two * inverse[i, i]
            basis[b, i], basis[c, i] = one, two
            first_length, second_length = first_length + one * one, second_length + two * two
        basis[b, n] = basis[c, n] = 1 / np.sqrt(n_obs)
        basis[b, n + 1], basis[c, n + 1] = first_length, second_length
    for t in range(n_obs, len(values) * WIDTH):
        set_lane(basis, t // WIDTH, n, t % WIDTH, 0.0)
    return True


@leaf
def _longest_row(basis: Any, n_obs: int, n: int, least: float) -> int:
    """The first row of greatest squared length, if that exceeds `least`, or else −1."""
    worst = -1
    for b in range(-(-n_obs // WIDTH)):
        if basis[b, n + 1] > least:  # in any of its lanes
            for which in range(WIDTH):
                if lane(basis, b, n + 1, which) > least:
                    worst, least = b * WIDTH + which, lane(basis, b, n + 1, which)
    return worst


@leaf
def _drop(basis: Any, n_obs: int, n: int, t: int, length: float, dropped: np.ndarray) -> None:
    """Set row t to zero, and stretch the basis along that row so that it is orthonormal again."""
    for i in range(n + 1):
        dropped[i] = lane(basis, t // WIDTH, i, t % WIDTH)
        set_lane(basis, t // WIDTH, i, t % WIDTH, 0.0)
    stretch = (1 / np.sqrt(1 - length) - 1) / length
    for b in range(-(-n_obs // WIDTH)):
        along, new_length = splat(0.0), splat(0.0)
        for i in range(n + 1):
            along += dropped[i] * basis[b, i]
        for i in range(n + 1):
            basis[b, i] = basis[b, i] + along * (stretch * dropped[i])
            new_length += basis[b, i] * basis[b, i]
        basis[b, n + 1] = new_length


@plain_kernel
def _trim(
    values: np.ndarray,
    correlations: np.ndarray,
    limits: np.ndarray,
    stays: np.ndarray,
    singular: np.ndarray,
    space: np.ndarray,
    roots: np.ndarray,
) -> None:
    basis, n_obs, n = view(space), stays.shape[1], values.shape[2]
    for r in range(len(values)):
        singular[r] = not _start_basis(values[r], correlations[r], n_obs, basis, roots)
        for gone in range(len(limits)):
            t = -1 if singular[r] else _longest_row(basis, n_obs, n, limits[gone] + 1 / (n_obs - gone))
            if t < 0:
                break
            length = lane(basis, t // WIDTH, n + 1, t % WIDTH)
            stays[r, t], singular[r] = False, length > 1 - _SINGULAR
            _drop(basis, n_obs, n, t, length, roots[0, n])
