"""Rearranging batches of rows for storage."""

from collections.abc import Iterator, Sequence
from functools import reduce

import numpy as np
import pyarrow as pa

from simstudy.engine.store.columns import conformed, result_schema, result_types, widened
from simstudy.engine.store.schema import Batch, Group, Seconds, Span, add_seconds, lengths_of, offsets, ranges

_LONG_RANGE = 1000


def failures(batch: Batch) -> list[int]:
    """How many rows of each span failed."""
    errors = batch.table["error"]
    if errors.null_count == len(errors):
        return [0] * len(batch.spans)
    return np.add.reduceat(errors.is_valid().to_numpy(), _first_rows(batch), dtype=np.int64).tolist()


def picked(table: pa.Table, starts: np.ndarray, lengths: np.ndarray) -> pa.Table:
    """The rows in these ranges, end to end. Long ranges share the table's memory. Short ones are copied."""
    breaks = np.flatnonzero(np.r_[True, starts[1:] != (starts + lengths)[:-1]][: len(starts)])
    starts, lengths = starts[breaks], np.add.reduceat(lengths, breaks)
    if len(starts) == 1 or 0 < _LONG_RANGE * len(starts) <= lengths.sum():
        return pa.concat_tables(map(table.slice, starts.tolist(), lengths.tolist()))
    return table.take(ranges(starts, lengths))


def joined(batches: Sequence[Batch]) -> Batch:
    """Make one batch of many, with each group's rows together and in order, which keeps the footer short."""
    tables = [batch.table for batch in batches]
    if any(table.schema != tables[0].schema for table in tables):
        schema = result_schema(reduce(widened, (result_types(table.schema) for table in tables)))
        tables = [conformed(table, schema) for table in tables]
    spans = [span for batch in batches for span in batch.spans]
    rank = {group: i for i, group in enumerate(dict.fromkeys(span.group for span in spans))}
    order = sorted(range(len(spans)), key=lambda i: (rank[spans[i].group], spans[i].start))
    merged: list[Span] = []
    for group, start, stop in (spans[i] for i in order):
        follows = merged and merged[-1].group == group and merged[-1].stop == start
        merged.append(Span(group, merged.pop().start if follows else start, stop))
    seconds: dict[Group, Seconds] = {}
    for batch in batches:
        add_seconds(seconds, batch.seconds)
    lengths, table = lengths_of(spans), pa.concat_tables(tables)
    if len(merged) == len(spans):
        return Batch(spans, table, seconds)
    return Batch(merged, picked(table, offsets(lengths)[order], lengths[order]), seconds)


def split(batch: Batch, size: int) -> Iterator[Batch]:
    """Cut a batch into parts of `size` rows."""
    spans, row, room = [], 0, size
    for group, start, stop in batch.spans:
        while start < stop:
            taken = min(room, stop - start)
            spans.append(Span(group, start, start + taken))
            start, room = start + taken, room - taken
            if not room:
                yield Batch(spans, batch.table.slice(row, size))
                spans, row, room = [], row + size, size
    if spans:
        yield Batch(spans, batch.table.slice(row))


def filtered(batch: Batch, wanted: np.ndarray) -> Batch:
    """The rows at which `wanted` is true."""
    spans = []
    for (group, start, stop), row in zip(batch.spans, _first_rows(batch).tolist(), strict=True):
        edges = start + np.flatnonzero(np.diff(wanted[row : row + stop - start], prepend=False, append=False))
        spans += [Span(group, *ends) for ends in edges.reshape(-1, 2).tolist()]
    return Batch(spans, batch.table.filter(wanted), batch.seconds)


def _first_rows(batch: Batch) -> np.ndarray:
    return offsets(lengths_of(batch.spans))
