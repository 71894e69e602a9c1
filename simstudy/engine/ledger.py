"""Which replicates of each group exist."""

from bisect import bisect_right, insort
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from simstudy.engine.schema import Group, Span


class Entry(NamedTuple):
    """Consecutive replicates, how many of them failed, and the file and row at which they begin."""

    start: int
    stop: int
    failed: int
    file: str = ""
    row: int = 0


class Ledger:
    """Entries by group. Those of a group are kept in order, and must not overlap."""

    def __init__(self) -> None:
        self.entries: dict[Group, list[Entry]] = defaultdict(list)

    def add(self, group: Group, entry: Entry) -> None:
        insort(self.entries[group], entry)

    def within(self, span: Span) -> Iterator[Entry]:
        """The entries that hold some of the span."""
        entries = self.entries.get(span.group, [])
        for i in range(bisect_right(entries, span.start, key=lambda entry: entry.stop), len(entries)):
            if entries[i].start >= span.stop:
                break
            yield entries[i]

    def present(self, span: Span) -> list[Span]:
        return [Span(span.group, max(e.start, span.start), min(e.stop, span.stop)) for e in self.within(span)]

    def missing(self, span: Span) -> list[Span]:
        gaps, reached = [], span.start
        for entry in self.within(span):
            if entry.start > reached:
                gaps.append(Span(span.group, reached, entry.start))
            reached = entry.stop
        return [*gaps, Span(span.group, reached, span.stop)] if reached < span.stop else gaps

    def all_failed(self, span: Span) -> bool:
        """Whether every replicate of the span is there, and failed. No entry may straddle its ends."""
        return sum(entry.failed for entry in self.within(span)) == span.stop - span.start

    def copy(self) -> "Ledger":
        other = Ledger()
        other.entries.update({group: list(entries) for group, entries in self.entries.items()})
        return other
