"""Trimming the rows of extreme leverage, which guards the score tests against outliers."""

from functools import lru_cache

import numpy as np
from scipy import special

MIN_LEVERAGE = 0.2
_SINGULAR = 1e-9


@lru_cache(maxsize=4096)
def leverage_limit(n_obs: int, n: int) -> float:
    """A leverage that the most extreme of N normal rows exceeds once in 100 samples, and at least 0.2."""
    if n_obs <= n + 1:
        return np.inf
    return max(
        MIN_LEVERAGE, (n_obs - 1) / n_obs * special.betainccinv(n / 2, (n_obs - n - 1) / 2, 0.01 / n_obs)
    )


def trim(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Drop the row of largest leverage while that is past the limit, up to a tenth of the rows.

    `rows` is (replicates, N, n), centred. Returns which rows stay, and whether those are singular.
    """
    count, n_obs, n = rows.shape
    stays, singular, going = np.ones((count, n_obs), bool), np.zeros(count, bool), np.arange(count)
    white = rows @ np.linalg.inv(np.linalg.cholesky(rows.mT @ rows)).mT
    # An orthonormal basis of the columns and the constant. A row's squared length is its leverage plus 1/N.
    basis = np.concatenate([white, np.full((count, n_obs, 1), n_obs**-0.5)], axis=2)
    for left in range(n_obs, n_obs - n_obs // 10, -1):
        lengths = np.einsum("rti,rti->rt", basis, basis)
        worst, length = lengths.argmax(axis=1), lengths.max(axis=1)
        drops = length - 1 / left > leverage_limit(left, n)
        stays[going[drops], worst[drops]] = False
        singular[going[drops]] = length[drops] > 1 - _SINGULAR
        goes_on = drops & ~singular[going]
        if not goes_on.any():
            break
        going, basis, worst, length = going[goes_on], basis[goes_on], worst[goes_on], length[goes_on]
        dropped = basis[np.arange(len(going)), worst]
        basis[np.arange(len(going)), worst] = 0
        stretch = ((1 - length) ** -0.5 - 1) / length  # makes the basis orthonormal again
        basis += (basis @ dropped[:, :, None]) * (stretch[:, None] * dropped)[:, None, :]
    return stays, singular
