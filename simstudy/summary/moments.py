"""Means and covariances of many groups at once, computed in parts and then pooled."""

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
        values, left_out = np.array(terms, float), np.flatnonzero(~valid)
        values[:, left_out] = 0.0
        moments.total[:] = np.add.reduceat(values, starts, axis=1)
        values -= np.repeat(moments.mean, lengths, axis=1)
        values[:, left_out] = 0.0
        moments.scatter[:] = np.add.reduceat(values[:, None] * values, starts, axis=2)
        return moments

    @classmethod
    def joined(cls, parts: Sequence["Moments"]) -> "Moments":
        """The groups of all the parts, one after another."""
        arrays = zip(*((part.count, part.total, part.scatter) for part in parts), strict=True)
        return cls(*(np.concatenate(each, axis=-1) for each in arrays))

    @np.errstate(all="ignore")
    def pooled(self, into: np.ndarray) -> "Moments":
        """Merge group i into new group `into[i]`: the scatter within the groups, plus that between them."""
        order = np.argsort(into, kind="stable")
        starts = np.flatnonzero(np.diff(into[order], prepend=-1))

        def summed(values: np.ndarray) -> np.ndarray:
            return np.add.reduceat(values[..., order], starts, axis=-1)

        count, total = summed(self.count), summed(self.total)
        shift = self.mean - (total / np.maximum(count, 1))[:, into]
        return Moments(count, total, summed(self.scatter + self.count * shift[:, None] * shift))

    @property
    def mean(self) -> np.ndarray:
        return self.total / np.maximum(self.count, 1)

    def covariance(self, i: int = 0, j: int = 0) -> np.ndarray:
        return self.scatter[i, j] / (self.count - 1)


def _counts(events: np.ndarray, starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    if not events.any():
        return np.zeros_like(lengths)
    return lengths if events.all() else np.add.reduceat(events, starts, dtype=np.int32)
