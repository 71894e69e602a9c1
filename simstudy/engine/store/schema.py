"""Spans and batches of rows, and the design columns that go in front of their results."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from simstudy.engine.design.cells import Design
from simstudy.engine.design.study import key, labels
from simstudy.engine.store.columns import ARROW_TYPES

_CHUNK = 10_000
TIMED_OUT = "TimedOut: ran longer than "
"""How the error of a row that passed the design's `timeout` begins."""
Group = tuple[str, str]
"""The cell_id and arm_id that some rows share."""
Seconds = tuple[int, float, float]
"""A number of replicates, the sum of the seconds that each took to analyse, and the sum of their squares."""


class Span(NamedTuple):
    """Replicates `start` to `stop - 1` of one group. Replicates count from 0."""

    group: Group
    start: int
    stop: int


@dataclass(frozen=True)
class Batch:
    """One row for each replicate of each span in turn, and the `seconds` of the groups that were timed."""

    spans: list[Span]
    table: pa.Table
    seconds: Mapping[Group, Seconds] = field(default_factory=dict)


def timing(seconds: Sequence[float], sizes: Sequence[int] | int = 1) -> Seconds:
    """Sum up calls of `analyse`, given the seconds that each took and the replicates in each.

    >>> timing([2.0, 4.0], 2)
    (4, 6.0, 10.0)
    """
    taken = np.array(seconds)
    counts = np.broadcast_to(sizes, taken.shape)
    return int(counts.sum()), float(taken.sum()), float((taken**2 / counts).sum())


def add_seconds(totals: dict[Group, Seconds], more: Mapping[Group, Seconds]) -> None:
    for group, (count, total, squares) in more.items():
        before = totals.get(group, (0, 0.0, 0.0))
        totals[group] = before[0] + count, before[1] + total, before[2] + squares


def design_table(design: Design) -> pa.Table:
    """One row for each group: its keys and design columns."""
    study = design.study
    groups = [(key(cell), key(arm)) for cell, arms in design.cells.items() for arm in arms]
    table = {"cell_id": pa.array([g[0] for g in groups]), "arm_id": pa.array([g[1] for g in groups])}
    cells = [labels(cell) for cell in design.cells]
    repeats = np.repeat(np.arange(len(cells)), [len(arms) for arms in design.cells.values()])
    for name, axis in study.axes.items():
        table[name] = pa.array([cell[name] for cell in cells], ARROW_TYPES[axis.dtype.__name__]).take(repeats)
    arms = {arm: labels(arm) for arms in set(design.cells.values()) for arm in arms}
    for name, axis in study.methods.items():
        levels = [arms[arm][name] for its_arms in design.cells.values() for arm in its_arms]
        table[name] = pa.array(levels, ARROW_TYPES[axis.dtype.__name__])
    return pa.table(table)


def group_keys(groups: pa.Table) -> list[Group]:
    return list(zip(groups["cell_id"].to_numpy(), groups["arm_id"].to_numpy(), strict=True))


def with_counts(groups: pa.Table, counts: Sequence[int]) -> pa.Table:
    return groups.append_column("replicates", pa.array(counts, pa.int64()))


class Labeller:
    """Puts the design columns and replicate numbers in front of results."""

    def __init__(self, groups: pa.Table) -> None:
        self.position = {group: i for i, group in enumerate(group_keys(groups))}
        self.columns = groups.drop_columns("arm_id").combine_chunks()

    def __call__(self, spans: Sequence[Span], results: pa.Table) -> pa.Table:
        """Text columns come back dictionary-encoded, which is several times faster to write."""
        lengths, starts = lengths_of(spans), np.array([span.start for span in spans], np.int64)
        levels = self.columns.take(np.array([self.position[span.group] for span in spans], np.int64))
        table = {name: repeated(levels[name].combine_chunks(), lengths) for name in levels.column_names}
        table["replicate"] = ranges(starts, lengths)
        return pa.table(table | {name: results[name] for name in results.column_names})


def ranges(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """The whole numbers from each start, for its length, end to end.

    >>> ranges(np.array([5, 0]), np.array([2, 3]))
    array([5, 6, 0, 1, 2])
    """
    numbers = np.repeat(starts - offsets(lengths), lengths)
    numbers += np.arange(len(numbers))
    return numbers


def offsets(lengths: np.ndarray) -> np.ndarray:
    """Where each of some runs with these lengths begins, when they are laid end to end."""
    return lengths.cumsum() - lengths


def lengths_of(spans: Sequence[Span]) -> np.ndarray:
    return np.array([span.stop - span.start for span in spans], np.int64)


def repeated(levels: pa.Array, lengths: np.ndarray) -> pa.Array | pa.ChunkedArray:
    """Repeat each level by its length. A long run of one level reuses one short array, which is quicker."""
    total = int(lengths.sum())
    if total > _CHUNK and len(levels.unique()) == 1:
        chunk = repeated(levels[:1], np.array([_CHUNK]))
        return pa.chunked_array([chunk[: total - start] for start in range(0, total, _CHUNK)])
    if pa.types.is_string(levels.type):
        coded = levels.dictionary_encode()
        return pa.DictionaryArray.from_arrays(_spread(coded.indices, lengths), coded.dictionary, safe=False)
    return _spread(levels, lengths)


def _spread(levels: pa.Array, lengths: np.ndarray) -> pa.Array:
    if levels.null_count == len(levels):
        return pa.nulls(lengths.sum(), levels.type)
    if levels.null_count:
        return levels.take(np.repeat(np.arange(len(levels)), lengths))
    return pa.array(np.repeat(levels.to_numpy(zero_copy_only=False), lengths))
