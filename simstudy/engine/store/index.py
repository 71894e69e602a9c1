"""Finding stored rows. A row's key is its group's number and its replicate, packed into one integer."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from simstudy.engine.store.reading import Selection
from simstudy.engine.store.schema import ranges

_GROUP_STRIDE = 1 << 36  # more than any number of replicates


def keys(groups: Any, replicates: Any) -> Any:
    return groups * _GROUP_STRIDE + replicates


class File(NamedTuple):
    """A file of rows. `spans` is (4, s): each span's start and stop as keys, first row, and failures."""

    path: str
    spans: np.ndarray
    widths: dict[str, float]


class Found(NamedTuple):
    """A selection, and for each of its ranges the `span` that it belongs to and its first `replicate`."""

    selection: Selection
    span: np.ndarray
    replicate: np.ndarray


class Index:
    """The spans of all files, sorted by group and replicate."""

    def __init__(self, files: Sequence[File]) -> None:
        self.files = files
        spans = np.concatenate([np.empty((4, 0), np.int64), *(file.spans for file in files)], axis=1)
        self._order = np.argsort(spans[0])
        self._starts, self._stops, self._row, self._failed = spans.take(self._order, axis=1)
        self._file = np.repeat(np.arange(len(files)), [file.spans.shape[1] for file in files])[self._order]

    def overlaps(self) -> bool:
        return bool((self._starts[1:] < self._stops[:-1]).any())

    def any_failed(self) -> bool:
        return bool(self._failed.any())

    def entries(self) -> np.ndarray:
        """(4, e): the group, start, stop and failures of the spans, with neighbours joined.

        A span that has failures stays apart, so that a search for the failed rows need not read the others.
        """
        first, last = self._runs(apart=self._failed > 0)
        group, start = np.divmod(self._starts[first], _GROUP_STRIDE)
        return np.array([group, start, self._stops[last] % _GROUP_STRIDE, self._failed[first]])

    def counts(self, groups: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each of these groups: the replicates before its first gap, and all its failures."""
        first, last = self._runs(apart=np.zeros(len(self._starts), bool))
        group, start = np.divmod(self._starts[first], _GROUP_STRIDE)
        lengths, size = self._stops[last] - self._starts[first], groups.max(initial=0) + 1
        unbroken = np.bincount(group, np.where(start == 0, lengths, 0), size)
        failed = np.bincount(self._starts // _GROUP_STRIDE, self._failed, size)
        return unbroken[groups].astype(np.int64), failed[groups].astype(np.int64)

    def _runs(self, apart: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The first and the last span of each run without a gap. A span that is `apart` is a run alone."""
        breaks = np.ones(len(self._starts) + 1, bool)
        breaks[1:-1] = (self._starts[1:] != self._stops[:-1]) | apart[1:] | apart[:-1]
        return np.flatnonzero(breaks[:-1]), np.flatnonzero(breaks[1:])

    def places(self, groups: np.ndarray, replicates: np.ndarray) -> np.ndarray:
        """For each of some stored rows, how many spans come before its own on disk."""
        return self._order[self._starts.searchsorted(keys(groups, replicates), "right") - 1]

    def locate(self, groups: np.ndarray, starts: Any, stops: np.ndarray) -> Found:
        """The stored rows of some spans, in order."""
        low, high = keys(groups, starts), keys(groups, stops)
        first = self._stops.searchsorted(low, "right")
        counts = np.where(low < high, self._starts.searchsorted(high) - first, 0)
        found, span = ranges(first, counts), np.repeat(np.arange(len(counts)), counts)
        begin, end = np.maximum(self._starts[found], low[span]), np.minimum(self._stops[found], high[span])
        rows = self._row[found] + begin - self._starts[found]
        selection = Selection([file.path for file in self.files], self._file[found], rows, end - begin)
        return Found(selection, span, begin % _GROUP_STRIDE)

    def sizes(self, selection: Selection, columns: Sequence[str]) -> np.ndarray:
        """About how many bytes of memory these columns take, in each range of a selection."""
        in_a_row = np.zeros(len(self.files))
        for name in columns:
            in_a_row += self._widths.get(name, 8.0)
        return selection.length * in_a_row[selection.file]

    @cached_property
    def _widths(self) -> dict[str, np.ndarray]:
        """The bytes in a row of each file, for the columns of text or lists."""
        names = {name for file in self.files for name in file.widths}
        return {name: np.array([file.widths.get(name, 8.0) for file in self.files]) for name in names}
