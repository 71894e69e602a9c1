"""The index of what is stored: one sorted array of spans, which says what is missing and where rows lie.

Each group has a number, and a row's *key* packs that number and its replicate into one integer. So a span
of one group is a range of keys, and every question is a binary search, made for many spans at once.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from copy import copy
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from simstudy.engine.design.study import key
from simstudy.engine.spans import Group, Span
from simstudy.engine.store.footer import Footer
from simstudy.engine.store.reading import Selection
from simstudy.engine.store.schema import group_keys, offsets, ranges

STRIDE = 1 << 36
"""A row's key is its group's number times this, plus its replicate."""
Keys = tuple[np.ndarray, np.ndarray]
"""Some ranges of keys: where each starts, and where each stops."""
Parts = tuple[np.ndarray, np.ndarray, np.ndarray]
"""Parts of some ranges: which range each part belongs to, and the replicates where it starts and stops."""


class Index:
    """The spans of some files. For each it holds its keys, its number of failures, its file and first row."""

    def __init__(self) -> None:
        self._numbers: dict[Group, int] = defaultdict(count().__next__)
        self._files: list[tuple[str, dict[str, float]]] = []
        self._sorted, self._added = np.empty((5, 0), np.int64), list[np.ndarray]()

    def __bool__(self) -> bool:
        return bool(self._spans.size)

    @property
    def _spans(self) -> np.ndarray:
        if self._added:
            spans = np.concatenate([self._sorted, *self._added], axis=1)
            self._sorted, self._added = spans.take(spans[0].argsort(kind="stable"), axis=1), []
        return self._sorted

    def add(self, path: Path, footer: Footer) -> None:
        """Add a file. If some of its rows are here already, `has_repeats` will say so."""
        self._added.append(self._new_file(path, footer))

    def plus(self, files: Iterable[tuple[Path | None, Footer]]) -> "Index":
        """A copy that also has those rows of these files which this lacks. Rows with no path are not read."""
        other = copy(self)
        other._sorted, other._added, other._files = self._spans, [], list(self._files)
        if new := [other._new_file(path, footer) for path, footer in files]:
            start, stop, failed, file, row = np.concatenate(new, axis=1)
            kept, first, last = without_repeats((start, stop))
            base = start[kept] // STRIDE * STRIDE
            part, first, last = self.gaps((base + first, base + last))
            kept, low, high = kept[part], base[part] + first, base[part] + last
            failed, row = np.minimum(failed[kept], high - low), row[kept] + low - start[kept]
            other._added.append(np.array([low, high, failed, file[kept], row]))
        return other

    def _new_file(self, path: Path | None, footer: Footer) -> np.ndarray:
        start, stop = self.keys_in(footer)
        file = np.full(len(start), len(self._files))
        self._files.append((str(path), footer.widths))
        return np.array([start, stop, footer.spans[:, 4], file, offsets(stop - start)])

    # From the ways of naming rows to their keys

    def numbers(self, groups: pa.Table | Iterable[Group]) -> np.ndarray:
        """The number of each of some groups, or of each row of a design table."""
        groups = group_keys(groups) if isinstance(groups, pa.Table) else groups
        return np.fromiter(map(self._numbers.__getitem__, groups), np.int64)

    def keys_in(self, footer: Footer) -> Keys:
        return keys(self.numbers(footer.groups(footer.spans)), *footer.spans.T[2:4])

    def keys_of(self, spans: Sequence[Span]) -> Keys:
        """A range for each arm of each span in turn."""
        numbers = self.numbers([(key(span.cell), key(arm)) for span in spans for arm in span.arms])
        arms, starts, stops = np.array([(len(s.arms), s.start, s.stop) for s in spans], int).reshape(-1, 3).T
        return keys(numbers, starts.repeat(arms), stops.repeat(arms))

    # What is there

    def gaps(self, wanted: Keys) -> Parts:
        """The parts of the ranges that are not here."""
        after, before = np.r_[0, self._spans[1]], np.r_[self._spans[0], np.iinfo(np.int64).max]
        which, _, low, high = _overlaps((after[after < before], before[after < before]), wanted)
        return which, low % STRIDE, high % STRIDE

    def count_missing(self, wanted: Keys) -> np.ndarray:
        which, start, stop = self.gaps(wanted)
        return np.bincount(which, stop - start, len(wanted[0])).astype(np.int64)

    def any_succeeded(self, wanted: Keys) -> np.ndarray:
        """For each range, whether a span that holds some of it has a replicate that did not fail."""
        start, stop, failed = self._spans[:3]
        which, *_ = _overlaps((start[failed < stop - start], stop[failed < stop - start]), wanted)
        return np.bincount(which, minlength=len(wanted[0])) > 0

    def all_failed(self, wanted: Keys) -> np.ndarray:
        """For each range, whether all its replicates are here, and failed."""
        return ~self.any_succeeded(wanted) & (self.count_missing(wanted) == 0)

    def counts(self, groups: pa.Table) -> tuple[np.ndarray, np.ndarray]:
        """For each group of a design table: the replicates before its first gap, and all its failures."""
        numbers = self.numbers(groups)
        which, gaps, _ = self.gaps(keys(numbers, 0, STRIDE - 1))
        failed = np.bincount(self._spans[0] // STRIDE, self._spans[2], len(self._numbers))
        return gaps[which.searchsorted(np.arange(len(numbers)))], failed[numbers].astype(np.int64)

    def any_failed(self) -> bool:
        return bool(self._spans[2].any())

    def has_repeats(self) -> bool:
        return bool((self._spans[0, 1:] < self._spans[1, :-1]).any())

    def repeats(self, footer: Footer) -> bool:
        """Whether any row of a file is here already."""
        return bool(len(_overlaps(self._spans[:2], self.keys_in(footer))[0]))

    def missing(self, spans: Sequence[Span]) -> list[Span]:
        """The parts of the spans that are not here. Arms that lack the same replicates stay together."""
        if not self:
            return list(spans)
        arms = [(i, arm) for i, span in enumerate(spans) for arm in span.arms]
        lacking = defaultdict(list)
        for which, start, stop in np.transpose(self.gaps(self.keys_of(spans))).tolist():
            i, arm = arms[which]
            lacking[i, start, stop].append(arm)
        return [Span(spans[i].cell, tuple(its), start, stop) for (i, start, stop), its in lacking.items()]

    def stored(self) -> dict[Group, list[tuple[int, int, int]]]:
        """For each group that has rows, the start, stop and failures of its spans, in order."""
        groups, found = list(self._numbers), defaultdict(list)
        for start, stop, failed in self._spans[:3].T.tolist():
            found[groups[start // STRIDE]].append((start % STRIDE, stop % STRIDE, failed))
        return dict(found)

    # Where it lies

    def locate(
        self, wanted: Keys, *, failures_only: bool = False
    ) -> tuple[Selection, np.ndarray, np.ndarray]:
        """Where the stored rows of the ranges lie, in order. With `failures_only`, skip spans without any.

        Also give, for each part of the selection, the range that it belongs to and its first replicate.
        """
        spans = self._spans[:, self._spans[2] > 0] if failures_only else self._spans
        which, found, low, high = _overlaps(spans[:2], wanted)
        start, _, _, file, row = spans[:, found]
        selection = Selection([path for path, _ in self._files], file, row + low - start, high - low)
        return selection, which, low % STRIDE

    def places(self, numbers: np.ndarray, replicates: np.ndarray) -> np.ndarray:
        """The rank of each of some stored rows' spans, in the order in which those lie on disk."""
        file, row = self._spans[3:, self._spans[0].searchsorted(numbers * STRIDE + replicates, "right") - 1]
        return np.unique(file * STRIDE + row, return_inverse=True)[1]

    def width(self, column: str) -> float:
        """The mean bytes of a column's values, in the file where they are largest."""
        return max((widths.get(column, 8) for _, widths in self._files), default=8)

    def sizes(self, selection: Selection, columns: Sequence[str]) -> np.ndarray:
        """About how many bytes of memory these columns take, in each part of a selection."""
        wanted = set(columns)
        beyond_8 = [sum(widths[name] - 8 for name in wanted & widths.keys()) for _, widths in self._files]
        return selection.length * (8.0 * len(wanted) + np.array(beyond_8)[selection.file])


def keys(numbers: np.ndarray, starts: Any, stops: Any) -> Keys:
    """The ranges of keys of some replicates in the groups with these numbers."""
    return numbers * STRIDE + starts, numbers * STRIDE + np.minimum(stops, STRIDE - 1)


def without_repeats(given: Keys) -> Parts:
    """The ranges in order, each without the rows that an earlier one has.

    >>> without_repeats((np.array([5, 0, 2]), np.array([9, 7, 4])))
    (array([1, 0]), array([0, 7]), array([7, 9]))
    """
    order = given[0].argsort(kind="stable")
    low, high = given[0][order], given[1][order]
    low[1:] = np.maximum(low[1:], np.maximum.accumulate(high)[:-1])
    return order[low < high], low[low < high] % STRIDE, high[low < high] % STRIDE


def _overlaps(held: Keys | np.ndarray, wanted: Keys) -> tuple[np.ndarray, ...]:
    """Intersect ranges with those `held`, which are in order and disjoint.

    For each intersection, give its wanted range, its held range, and the keys where it starts and stops.
    """
    (starts, stops), (low, high) = held, wanted
    first = stops.searchsorted(low, "right")
    counts = np.where(low < high, starts.searchsorted(high) - first, 0)
    which, found = np.repeat(np.arange(len(counts)), counts), ranges(first, counts)
    return which, found, np.maximum(starts[found], low[which]), np.minimum(stops[found], high[which])
