"""What the files of a run hold, gathered from their footers."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from simstudy.engine.store.columns import Types, widened
from simstudy.engine.store.ledger import Entry, Ledger
from simstudy.engine.store.parquet import Footer
from simstudy.engine.store.reading import File, Index, Selection
from simstudy.engine.store.schema import Group, Seconds, Span, add_seconds, offsets


class Catalogue:
    """The rows that exist, and where they lie.

    Attributes:
        results: The type of each result, widened by those in the files.
        committed: The rows in `replicates/`.
        seconds: The time that each group's replicates took.
    """

    def __init__(self, results: Types) -> None:
        self.results, self.committed = results, Ledger(apart=True)
        self.seconds: dict[Group, Seconds] = {}
        self._numbers: dict[Group, int] = {}
        self._files: list[File] = []
        self._timed_out: list[tuple[Path, Footer]] = []
        self._index: Index | None = None
        self._with_timed_out: tuple[Ledger, list[File]] | None = None

    def repeats(self, footer: Footer) -> bool:
        """Whether a file has any row that is already committed."""
        holds_any = self.committed.holds_any
        return any(holds_any((cell, arm), start, stop) for cell, arm, start, stop, _ in footer.spans)

    def add(self, path: Path, footer: Footer) -> None:
        """Note a file. Raises `TypeConflict`, with nothing noted."""
        self._index = self._with_timed_out = None
        if footer.timeout is not None:
            self._timed_out.append((path, footer))
            return
        self.results = widened(self.results, footer.results)
        add_seconds(self.seconds, footer.seconds)
        listed: list[int] = []
        for cell_id, arm_id, start, stop, failed in footer.spans:
            self.committed.add(group := (cell_id, arm_id), Entry(start, stop, failed))
            listed += self._numbers.setdefault(group, len(self._numbers)), start, stop
        spans = np.array(listed, np.int64).reshape(-1, 3)
        rows = offsets(spans[:, 2] - spans[:, 1])
        self._files.append(File(path, np.column_stack([spans, rows]), footer.widths))

    @property
    def ledger(self) -> Ledger:
        """The committed rows, and as failures the timed-out rows that were never committed."""
        return self._overlay()[0] if self._timed_out else self.committed

    def _overlay(self) -> tuple[Ledger, list[File]]:
        if self._with_timed_out is None:
            ledger, files = self.committed.copy(), []
            for path, footer in sorted(self._timed_out, key=lambda file: -(file[1].timeout or 0)):
                spans, row = [], 0
                for cell_id, arm_id, start, stop, _ in footer.spans:
                    for group, first, last in ledger.missing(Span((cell_id, arm_id), start, stop)):
                        ledger.add(group, Entry(first, last, last - first))
                        number = self._numbers.setdefault(group, len(self._numbers))
                        spans.append((number, first, last, row + first - start))
                    row += stop - start
                files.append(File(path, np.array(spans, np.int64).reshape(-1, 4), footer.widths))
            self._with_timed_out = ledger, files
        return self._with_timed_out

    @property
    def index(self) -> Index:
        if self._index is None:
            self._index = Index(self._files + (self._overlay()[1] if self._timed_out else []))
        return self._index

    def numbers(self, groups: Sequence[Group]) -> np.ndarray:
        """Each group's number in the `index`, or -1 if it has no rows."""
        _ = self.index  # building it numbers the groups whose rows all timed out
        return np.array([self._numbers.get(group, -1) for group in groups], np.int64)

    def locate(self, spans: Sequence[Span]) -> Selection:
        """The stored rows of some spans, in order."""
        starts, stops = np.array([span[1:] for span in spans], np.int64).reshape(-1, 2).T
        return self.index.locate(self.numbers([span.group for span in spans]), starts, stops)[0]
