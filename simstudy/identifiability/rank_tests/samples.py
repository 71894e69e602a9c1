"""The data that a method tests: one sample for `check`, or many replicates for a simulation."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from simstudy.identifiability._kernels.columns import Columns, standardise
from simstudy.identifiability.rank_tests.trimming import trim
from simstudy.kernels import lanes
from simstudy.kernels.jit import plain_kernel
from simstudy.kernels.lanes import WIDTH, lane, view
from simstudy.moments import Moments, of_rows


@dataclass(frozen=True, eq=False)
class Rows:
    """The observations of some samples, and the forms of them that several tests share.

    Attributes:
        values: (replicates, N, n), with NaN for a missing value.
        ordinal: (n,). Which columns are ordinal. None if none is.
        moments: Those of the one replicate, if it is a user's sample. They hold its weights and options.
    """

    values: np.ndarray
    ordinal: np.ndarray | None = None
    moments: Moments | None = None

    @classmethod
    def of(cls, moments: Moments) -> "Rows":
        """The rows of a user's sample."""
        assert moments.values is not None
        return cls(moments.values[None], moments.ordinal if moments.ordinal.any() else None, moments)

    def moments_of(self, replicate: int) -> Moments:
        """One replicate's moments. A simulated sample gets those that `check` would choose."""
        ordinal = False if self.ordinal is None else self.ordinal
        return self.moments or of_rows(self.values[replicate], ordinal, latent="scaled")

    @property
    def plain(self) -> bool:
        """Whether the rows are complete, continuous, independent and of equal weight."""
        return self.ordinal is None and not self.incomplete and (not self.moments or self.moments.is_simple)

    @cached_property
    def incomplete(self) -> bool:
        return bool(np.isnan(self.values).any())

    @cached_property
    def columns(self) -> Columns:
        return standardise(self.values)

    @cached_property
    def trimming(self) -> tuple[np.ndarray, np.ndarray]:
        """Which rows stay, (replicates, N), and whether those are singular, (replicates,)."""
        return trim(self.columns)

    @property
    def singular(self) -> np.ndarray:
        return self.trimming[1]

    @cached_property
    def all_and_trimmed(self) -> list[tuple[slice | np.ndarray, Columns]]:
        """All rows, then the trimmed rows of the replicates that lose any. Each comes with its replicates."""
        stays, whole = self.trimming[0], (slice(None), self.columns)
        again = np.flatnonzero(~stays.all(axis=1))
        return [whole, (again, standardise(self.values[again], stays[again]))] if len(again) else [whole]


@dataclass(frozen=True, eq=False)
class Samples:
    """`size` samples of N = `n_obs` observations each.

    Attributes:
        packs: Their covariance or correlation matrices, 16 to a pack (see `kernels.lanes`).
        rows: Their observations, for the methods that need them.
    """

    packs: np.ndarray
    n_obs: int
    size: int
    rows: Rows | None = None

    @classmethod
    def of(cls, covariances: np.ndarray, n_obs: int, rows: Rows | None = None) -> "Samples":
        """From one matrix (n, n), or several (replicates, n, n)."""
        stack = covariances.reshape(-1, *covariances.shape[-2:])
        return cls(lanes.pack(stack), n_obs, len(stack), rows)

    @classmethod
    def of_rows(cls, rows: Rows) -> "Samples":
        """From complete observations."""
        return cls.of(rows.columns.correlations, rows.values.shape[1], rows)

    @cached_property
    def covariances(self) -> np.ndarray:
        """(size, n, n)."""
        return lanes.unpack(self.packs, self.size)

    @cached_property
    def correlations(self) -> np.ndarray:
        """(size, n, n)."""
        n = self.packs.shape[1]
        found = np.empty((self.size, n, n))
        _unpack_correlations(self.packs, np.empty(n), found)
        return found

    @cached_property
    def inverse_packs(self) -> np.ndarray:
        """The inverse matrices, kept because a search tests one sample many times."""
        inverses = np.linalg.inv(self.covariances)
        # If S is nearly singular, the rounding errors of the two triangles cancel only in their mean.
        return lanes.pack((inverses + inverses.mT) / 2)


@plain_kernel
def _unpack_correlations(packs: np.ndarray, scales: np.ndarray, found: np.ndarray) -> None:
    for r in range(len(found)):
        covariance, which = view(packs[r // WIDTH]), r % WIDTH
        for i in range(len(scales)):
            scales[i] = 1 / np.sqrt(lane(covariance, i, i, which))
            for j in range(i + 1):
                found[r, i, j] = found[r, j, i] = lane(covariance, i, j, which) * scales[i] * scales[j]
