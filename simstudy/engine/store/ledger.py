"""Which replicates of each group exist."""

from bisect import bisect_right
from collections.abc import Iterator
from operator import attrgetter
from typing import NamedTuple

from simstudy.engine.store.schema import Group, Span

_STOP = attrgetter("stop")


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
        self.entries: dict[Group, list[Entry]] = {}

    def add(self, group: Group, entry: Entry) -> None:
        """Neighbours that name no file are joined, so that a long run's tally stays short."""
        entries = self.entries.setdefault(group, [])
        i = bisect_right(entries, entry.start, key=_STOP)
        entries.insert(i, entry)
        for j in () if entry.file else (i, i - 1):
            if 0 <= j < len(entries) - 1 and entries[j].stop == entries[j + 1].start:
                left, right = entries[j : j + 2]
                entries[j : j + 2] = [Entry(left.start, right.stop, left.failed + right.failed)]

    def cover(self, span: Span, failed: int = 0) -> None:
        """Add those replicates of the span that are missing, of which at most `failed` failed."""
        for _, start, stop in self.missing(span):
            self.add(span.group, Entry(start, stop, min(failed, stop - start)))

    def within(self, span: Span) -> Iterator[Entry]:
        """The entries that hold some of the span."""
        entries = self.entries.get(span.group, [])
        for i in range(bisect_right(entries, span.start, key=_STOP), len(entries)):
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

    def any_succeeded(self, span: Span) -> bool:
        """Whether an entry that holds some of the span has a replicate that did not fail."""
        return any(entry.failed < entry.stop - entry.start for entry in self.within(span))

    def all_failed(self, span: Span) -> bool:
        """Whether every replicate of the span is there, and failed."""
        return not self.any_succeeded(span) and not self.missing(span)

    def tally(self) -> "Ledger":
        """A copy that does not say where the rows lie."""
        other = Ledger()
        for group, entries in self.entries.items():
            for entry in entries:
                other.add(group, Entry(*entry[:3]))
        return other
