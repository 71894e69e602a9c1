"""Which replicates of each group exist."""

from bisect import bisect_right
from collections.abc import Iterator
from operator import attrgetter
from typing import NamedTuple

from simstudy.engine.store.schema import Group, Span

_STOP = attrgetter("stop")


class Entry(NamedTuple):
    """Replicates `start` to `stop - 1`, and how many of them failed."""

    start: int
    stop: int
    failed: int


class Ledger:
    """Entries by group. Those of a group are kept in order, and must not overlap."""

    def __init__(self) -> None:
        self.entries: dict[Group, list[Entry]] = {}

    def add(self, group: Group, entry: Entry) -> None:
        """Add an entry, joined to its neighbours so that a long run's ledger stays short."""
        entries, (start, stop, failed) = self.entries.setdefault(group, []), entry
        if not entries:
            entries.append(entry)
            return
        first = last = bisect_right(entries, start, key=_STOP)
        if first and entries[first - 1].stop == start:
            first -= 1
            start, failed = entries[first].start, failed + entries[first].failed
        if last < len(entries) and entries[last].start == stop:
            stop, failed = entries[last].stop, failed + entries[last].failed
            last += 1
        entries[first:last] = [Entry(start, stop, failed)]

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
        """A copy in which all neighbouring entries are joined."""
        other = Ledger()
        for group, entries in self.entries.items():
            for entry in entries:
                other.add(group, entry)
        return other
