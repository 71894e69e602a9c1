"""Means and covariances of many groups at once, gathered chunk by chunk in constant memory."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Moments:
    """For t terms and g groups: `count` (g), `total` (t, g) and centred products `scatter` (t, t, g)."""

    count: np.ndarray
    total: np.ndarray
    scatter: np.ndarray

    @classmethod
    def empty(cls, terms: int, groups: int) -> "Moments":
        return cls(np.zeros(groups, np.int64), np.zeros((terms, groups)), np.zeros((terms, terms, groups)))

    @classmethod
    def of(cls, terms: Sequence[np.ndarray], valid: np.ndarray, lengths: np.ndarray) -> "Moments":
        """The moments of the valid rows, where the groups follow one another with these positive lengths."""
        starts = lengths.cumsum() - lengths
        moments = cls.empty(len(terms), len(lengths))
        moments.count[:] = _counts(valid, starts, lengths)
        if len(terms) == 1 and terms[0].dtype == bool:
            moments.total[0] = _counts(terms[0] & valid, starts, lengths)
            moments.scatter[0, 0] = moments.total[0] * (1 - moments.mean[0])
            return moments
        values = np.where(valid, np.array(terms, float), 0.0)
        moments.total[:] = np.add.reduceat(values, starts, axis=1)
        centred = np.where(valid, values - np.repeat(moments.mean, lengths, axis=1), 0.0)
        moments.scatter[:] = np.add.reduceat(centred[:, None] * centred, starts, axis=2)
        return moments

    @np.errstate(all="ignore")
    def absorb(self, groups: np.ndarray, other: "Moments") -> None:
        """Add more rows of these distinct groups, by the update of Chan, Golub and LeVeque."""
        count = self.count[groups]
        shift = other.mean - self.total[:, groups] / np.maximum(count, 1)
        weight = count * (other.count / np.maximum(count + other.count, 1))
        self.scatter[:, :, groups] += other.scatter + weight * shift[:, None] * shift
        self.total[:, groups] += other.total
        self.count[groups] += other.count

    @property
    def mean(self) -> np.ndarray:
        return self.total / np.maximum(self.count, 1)

    def covariance(self, i: int = 0, j: int = 0) -> np.ndarray:
        return self.scatter[i, j] / (self.count - 1)


def _counts(events: np.ndarray, starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    if not events.any():
        return np.zeros_like(lengths)
    return lengths if events.all() else np.add.reduceat(events, starts, dtype=np.int32)
