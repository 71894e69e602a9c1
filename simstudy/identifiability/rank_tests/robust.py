"""`robust`: tests that do not assume normality, and so need the observations.

Its p-value is the largest of three: the normal-theory test's, a score test's, and the score test's after
rows of extreme leverage are trimmed. Each of the three guards against data that fool the other two.
"""

from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
from scipy import special

from simstudy.identifiability.rank_tests.score import score_test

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


@dataclass(frozen=True)
class Rows:
    """Centred observations (replicates, N, n), on which the score tests are run."""

    values: np.ndarray

    @cached_property
    def trimming(self) -> tuple[np.ndarray, np.ndarray]:
        return trim(self.values)

    @cached_property
    def trimmed(self) -> np.ndarray:
        """The rows that stay, centred again, with zeros for those dropped."""
        stays = self.trimming[0][:, :, None]
        mean = (self.values * stays).sum(axis=1, keepdims=True) / stays.sum(axis=1, keepdims=True)
        return (self.values - mean) * stays

    def p_values(self, members: np.ndarray, others: np.ndarray, wanted: np.ndarray) -> np.ndarray:
        """The larger of the two score tests' p-values, (replicates, tests), and 1 where not `wanted`.

        Test t is of the variables `members[t]` against those marked in `others[t]`.
        """
        stays, singular = self.trimming
        wanted = wanted & ~singular[:, None]
        p = score_test(self.values, np.full(len(stays), stays.shape[1]), members, others, wanted)
        if (again := ~stays.all(axis=1)).any():
            trimmed = score_test(
                self.trimmed[again], stays[again].sum(axis=1), members, others, wanted[again]
            )
            p[again] = np.maximum(p[again], trimmed)
        return p
