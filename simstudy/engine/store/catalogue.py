"""What the files of a run hold, gathered from their footers."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from simstudy.engine.store.columns import Types, widened
from simstudy.engine.store.footer import Footer
from simstudy.engine.store.index import File, Index, keys
from simstudy.engine.store.ledger import Entry, Ledger
from simstudy.engine.store.reading import Selection
from simstudy.engine.store.schema import Group, Span, coded, lengths_of, offsets, ranges

_ARM_STRIDE = 1 << 32


class _Numbering:
    """Gives each group a number, counting from 0 in the order in which they are first asked for."""

    def __init__(self) -> None:
        self._cells: dict[str, int] = defaultdict(count().__next__)
        self._arms: dict[str, int] = defaultdict(count().__next__)
        self._pairs: dict[int, int] = defaultdict(count().__next__)

    def __call__(self, cells: Sequence[str], arms: Sequence[str], cell: Any, arm: Any) -> np.ndarray:
        """The number of the group (`cells[cell[i]]`, `arms[arm[i]]`), for each i."""
        pairs = _looked_up(self._cells, cells)[cell] * _ARM_STRIDE + _looked_up(self._arms, arms)[arm]
        return _looked_up(self._pairs, pairs.tolist())

    def groups(self) -> list[Group]:
        """The group of each number."""
        cells, arms = list(self._cells), list(self._arms)
        return [(cells[pair // _ARM_STRIDE], arms[pair % _ARM_STRIDE]) for pair in self._pairs]


def _looked_up(numbers: dict[Any, int], names: Sequence[Any]) -> np.ndarray:
    return np.fromiter(map(numbers.__getitem__, names), np.int64, len(names))


class Catalogue:
    """The rows that exist, and where they lie. `results` gives each result's type, widened by the files'."""

    def __init__(self, results: Types) -> None:
        self.results = results
        self._number = _Numbering()
        self._files: list[File] = []
        self._timed_out: list[tuple[Path, Footer]] = []
        self._timed_groups: list[np.ndarray] = [np.empty(0, np.int64)]
        self._seconds: list[np.ndarray] = [np.empty((0, 3))]
        self._edges: list[np.ndarray] = [np.empty(0, np.int64)]
        self._index: Index | None = None
        self._ledger: Ledger | None = None

    def add(self, path: Path, footer: Footer) -> None:
        """Note a file. Raises `TypeConflict`, with nothing noted."""
        self._index = self._ledger = None
        if footer.timeout is not None:
            self._timed_out.append((path, footer))
            return
        self.results = widened(self.results, footer.results)
        group, (start, stop, failed) = self._groups_of(footer, footer.spans), footer.spans.T[2:]
        spans = np.array([keys(group, start), keys(group, stop), offsets(stop - start), failed])
        self._files.append(File(str(path), spans, footer.widths))
        self._edges.append(spans[:2].ravel())
        if len(footer.seconds):
            self._timed_groups.append(self._groups_of(footer, footer.seconds))
            self._seconds.append(footer.seconds[:, 2:])

    def _groups_of(self, footer: Footer, listed: np.ndarray) -> np.ndarray:
        return self._number(footer.cells, footer.arms, *listed.T[:2].astype(np.int64, copy=False))

    def numbers(self, groups: pa.Table) -> np.ndarray:
        """The number that the `index` has for each group of a design table."""
        (cell, cells), (arm, arms) = coded(groups["cell_id"]), coded(groups["arm_id"])
        return self._number(cells.to_pylist(), arms.to_pylist(), cell, arm)

    def _numbers_of(self, spans: Sequence[Span]) -> np.ndarray:
        cells, arms = [span.group[0] for span in spans], [span.group[1] for span in spans]
        return self._number(cells, arms, slice(None), slice(None))

    def _sorted_edges(self) -> np.ndarray:
        """The keys at which the committed spans start and stop. Since none overlap, the two alternate."""
        if len(self._edges) > 1:
            old, *new = self._edges
            merged = np.concatenate([old, np.sort(np.concatenate(new))])
            merged.sort(kind="stable")  # which merges two sorted runs in one pass
            self._edges = [merged]
        return self._edges[0]

    def repeats(self, footer: Footer) -> bool:
        """Whether a file has any row that is already committed."""
        group, edges = self._groups_of(footer, footer.spans), self._sorted_edges()
        before_start = edges.searchsorted(keys(group, footer.spans[:, 2]), "right")
        before_stop = edges.searchsorted(keys(group, footer.spans[:, 3]), "left")
        return bool(((before_start % 2 == 1) | (before_stop > before_start)).any())

    def committed(self, spans: Sequence[Span]) -> np.ndarray:
        """Whether each row of the spans is committed."""
        starts = keys(self._numbers_of(spans), np.array([span.start for span in spans], np.int64))
        return self._sorted_edges().searchsorted(ranges(starts, lengths_of(spans)), "right") % 2 == 1

    def has_repeats(self) -> bool:
        """Whether any row is in two of the committed files."""
        return (Index(self._files) if self._timed_out else self.index).overlaps()

    @property
    def index(self) -> Index:
        """The committed rows, and as failures the timed-out rows that were never committed."""
        if self._index is None:
            self._index = Index([*self._files, *self._timed_out_files()])
        return self._index

    @property
    def ledger(self) -> Ledger:
        """The same rows as the `index`, group by group. It does not follow later commits."""
        if self._ledger is None:
            self._ledger = self._ledger_of(self.index)
        return self._ledger

    def _ledger_of(self, index: Index) -> Ledger:
        ledger, groups = Ledger(), self._number.groups()
        numbers, *entries = index.entries().tolist()
        for number, entry in zip(numbers, map(Entry, *entries), strict=True):
            ledger.entries.setdefault(groups[number], []).append(entry)
        return ledger

    def _timed_out_files(self) -> list[File]:
        """Each timed-out row that was never committed, from the file that allowed it the most time."""
        if not self._timed_out:
            return []
        known, files = self._ledger_of(Index(self._files)), []
        for path, footer in sorted(self._timed_out, key=lambda file: -(file[1].timeout or 0)):
            spans, row = [], 0
            numbers = self._groups_of(footer, footer.spans).tolist()
            for number, (span, _) in zip(numbers, footer.listed_spans(), strict=True):
                for _, start, stop in known.missing(span):
                    first_row = row + start - span.start
                    spans.append((keys(number, start), keys(number, stop), first_row, stop - start))
                known.cover(span)
                row += span.stop - span.start
            files.append(File(str(path), np.array(spans, np.int64).reshape(-1, 4).T, footer.widths))
        return files

    def seconds(self, numbers: np.ndarray) -> list[np.ndarray]:
        """The three sums of `Seconds`, for each of the groups with these numbers."""
        timed, size = np.concatenate(self._timed_groups), numbers.max(initial=0) + 1
        return [np.bincount(timed, sums, size)[numbers] for sums in np.concatenate(self._seconds).T]

    def counts(self, groups: pa.Table) -> tuple[np.ndarray, np.ndarray]:
        """For each group of a design table: the replicates before its first gap, and all its failures."""
        return self.index.counts(self.numbers(groups))

    def locate(self, spans: Sequence[Span]) -> Selection:
        """The stored rows of some spans, in order."""
        starts, stops = np.array([span[1:] for span in spans], np.int64).reshape(-1, 2).T
        return self.index.locate(self._numbers_of(spans), starts, stops).selection
