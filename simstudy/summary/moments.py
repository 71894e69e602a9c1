"""Means and covariances of many groups at once, computed in parts and then pooled."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations_with_replacement

import numpy as np


@dataclass(frozen=True)
class Moments:
    """The sums from which g groups' means and covariances of t terms follow.

    Attributes:
        count: Each group's number of rows, shape (g,).
        total: The sums of the terms, shape (t, g).
        scatter: The sums of products of the terms' deviations from their means, shape (t, t, g).
        squared: So many of the last terms are the squared deviations of the first from their means. The
            variance of such a term gives a fourth moment.
    """

    count: np.ndarray
    total: np.ndarray
    scatter: np.ndarray
    squared: int = 0

    @classmethod
    def of(
        cls, terms: Sequence[np.ndarray], valid: np.ndarray, lengths: np.ndarray, squared: int = 0
    ) -> "Moments":
        """The moments of the valid rows, where the groups follow one another with these positive lengths."""
        starts, size = lengths.cumsum() - lengths, len(terms) + squared
        count = _counts(valid, starts, lengths).astype(np.int64)
        total, scatter = np.empty((size, len(lengths))), np.empty((size, size, len(lengths)))
        pairs = combinations_with_replacement(range(size), 2)
        if all(term.dtype == bool for term in terms):
            events = [term & valid for term in terms]
            total[:] = [_counts(each, starts, lengths) for each in events]
            for i, j in pairs:
                both = total[i] if i == j else _counts(events[i] & events[j], starts, lengths)
                scatter[i, j] = scatter[j, i] = both - total[i] * total[j] / np.maximum(count, 1)
            return cls(count, total, scatter)

        deviations: list[np.ndarray] = []
        left_out = np.flatnonzero(~valid)
        for i in range(size):
            values = np.array(terms[i], float) if i < len(terms) else np.square(deviations[i - len(terms)])
            values[left_out] = 0.0
            total[i] = np.add.reduceat(values, starts)
            values -= np.repeat(total[i] / np.maximum(count, 1), lengths)
            values[left_out] = 0.0
            deviations.append(values)
        for i, j in pairs:
            scatter[i, j] = scatter[j, i] = np.add.reduceat(deviations[i] * deviations[j], starts)
        return cls(count, total, scatter, squared)

    @classmethod
    def joined(cls, parts: Sequence["Moments"]) -> "Moments":
        """The groups of all the parts, one after another."""
        arrays = zip(*((part.count, part.total, part.scatter) for part in parts), strict=True)
        count, total, scatter = (np.concatenate(each, axis=-1) for each in arrays)
        return cls(count, total, scatter, parts[0].squared)

    def with_squares_moved(self, shift: np.ndarray, sign: int) -> "Moments":
        """Take the squares about points that lie `shift` below the means, or with `sign` −1, undo that.

        The new squares are linear in the terms, since (d + s)² = d² + 2sd + s².
        """
        total, scatter = self.total.copy(), self.scatter.copy()
        for term in range(self.squared):
            square = term - self.squared
            total[square] += sign * self.count * shift[term] ** 2
            scatter[square] += sign * 2 * shift[term] * scatter[term]
            scatter[:, square] += sign * 2 * shift[term] * scatter[:, term]
        return Moments(self.count, total, scatter, self.squared)

    @property
    def mean(self) -> np.ndarray:
        return self.total / np.maximum(self.count, 1)

    def covariance(self, i: int = 0, j: int = 0) -> np.ndarray:
        return self.scatter[i, j] / (self.count - 1)

    def log_ratio_variance(self, i: int, j: int) -> np.ndarray:
        """The Monte Carlo variance of the log of the ratio of two terms' means, by the delta method."""
        first, second = self.mean[i], self.mean[j]
        spread = self.covariance(i, i) / first**2 + self.covariance(j, j) / second**2
        return np.maximum(spread - 2 * self.covariance(i, j) / (first * second), 0) / self.count


class RunningMoments:
    """The moments of some groups, to which parts are added in turn.

    Sums are taken about the means of each group's first part, which keeps their digits (Chan, Golub and
    LeVeque, 1983). Parts are added one by one, so it changes no bit how many of them come at a time.
    """

    def __init__(self, like: Moments) -> None:
        terms, self.squared = len(like.total), like.squared
        self.count, self.products = np.zeros(0, np.int64), np.zeros((terms, terms, 0))
        self.total, self.centre, self.deviations = np.zeros((3, terms, 0))

    @np.errstate(all="ignore")
    def add(self, parts: Moments, into: np.ndarray) -> None:
        """Add part i to group `into[i]`."""
        self._make_room(int(into.max()) + 1)
        new = np.flatnonzero((self.count[into] == 0) & (parts.count > 0))
        new = new[np.unique(into[new], return_index=True)[1]]
        plain = len(self.total) - self.squared
        self.centre[:plain, into[new]] = parts.mean[:plain, new]
        parts = parts.with_squares_moved(parts.mean - self.centre[:, into], 1)
        shift = np.where(parts.count > 0, parts.mean - self.centre[:, into], 0.0)
        _add_at(self.count, into, parts.count)
        _add_at(self.total, into, parts.total)
        _add_at(self.deviations, into, parts.count * shift)
        _add_at(self.products, into, parts.scatter + parts.count * shift[:, None] * shift)

    @np.errstate(all="ignore")
    def result(self, groups: int) -> Moments:
        count = self.count[:groups]
        shift = self.deviations[:, :groups] / np.maximum(count, 1)
        scatter = self.products[..., :groups] - count * shift[:, None] * shift
        found = Moments(count, self.total[:, :groups], scatter, self.squared).with_squares_moved(shift, -1)
        diagonal = np.diag_indices(len(shift))
        found.scatter[diagonal] = np.maximum(found.scatter[diagonal], 0)  # a constant may round below 0
        return found

    def _make_room(self, groups: int) -> None:
        if groups > len(self.count):
            more = max(groups - len(self.count), len(self.count) // 2)
            for name in ("count", "total", "centre", "deviations", "products"):
                sums = getattr(self, name)
                zeros = np.zeros((*sums.shape[:-1], more), sums.dtype)
                setattr(self, name, np.concatenate([sums, zeros], axis=-1))


def _add_at(sums: np.ndarray, into: np.ndarray, values: np.ndarray) -> None:
    for index in np.ndindex(sums.shape[:-1]):  # NumPy is many times quicker on one dimension
        np.add.at(sums[index], into, values[index])


def _counts(events: np.ndarray, starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    if not events.any():
        return np.zeros_like(lengths)
    return lengths if events.all() else np.add.reduceat(events, starts, dtype=np.int32)
