"""Spans of replicates, which are the unit of work, and batches, which are their rows."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import pyarrow as pa

from simstudy.engine.design.study import Settings, key

Group = tuple[str, str]
"""The `cell_id` and `arm_id` that some rows share."""
Seconds = tuple[int, float, float]
"""A number of replicates, the sum of the seconds that each took to analyse, and the sum of their squares."""


class Span(NamedTuple):
    """Replicates `start` to `stop - 1` of a cell, for some of its arms. Replicates count from 0."""

    cell: Settings
    arms: tuple[Settings, ...]
    start: int
    stop: int

    @property
    def group(self) -> Group:
        """The ids of the cell and arm, for a span that has one arm."""
        (arm,) = self.arms
        return key(self.cell), key(arm)

    def by_arm(self) -> list["Span"]:
        """The same replicates, as one span for each arm."""
        return [Span(self.cell, (arm,), self.start, self.stop) for arm in self.arms]


@dataclass(frozen=True)
class Batch:
    """The results of some spans, each of one arm: a row for each replicate of each span in turn.

    `seconds` gives the time that `analyse` took, in the groups that were timed.
    """

    spans: list[Span]
    table: pa.Table
    seconds: Mapping[Group, Seconds] = field(default_factory=dict)


def span_of_row(spans: Iterable[Span], row: int) -> Span:
    """The one replicate that is this row of a batch with these spans."""
    for span in spans:
        if row < span.stop - span.start:
            return span._replace(start=span.start + row, stop=span.start + row + 1)
        row -= span.stop - span.start
    raise IndexError("the spans have no such row")


def count_rows(spans: Iterable[Span]) -> int:
    return sum((span.stop - span.start) * len(span.arms) for span in spans)
