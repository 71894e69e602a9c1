"""Rearranging batches of rows for storage."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from simstudy.engine.store.ledger import Ledger
from simstudy.engine.store.schema import Batch, Span, ranges

_LONG_SPAN = 10_000


def failures(batch: Batch) -> list[int]:
    """How many rows of each span failed."""
    errors = batch.table["error"]
    if errors.null_count == len(errors):
        return [0] * len(batch.spans)
    return np.add.reduceat(errors.is_valid().to_numpy(), _first_rows(batch.spans), dtype=np.int64).tolist()


def joined(batches: Sequence[Batch]) -> Batch:
    """Make one batch of many. Short spans are brought together, or their index would grow with every task."""
    spans = [span for batch in batches for span in batch.spans]
    table = pa.concat_tables([batch.table for batch in batches])
    if len(table) >= _LONG_SPAN * len(spans):
        return Batch(spans, table)
    rank = {group: i for i, group in enumerate(dict.fromkeys(span.group for span in spans))}
    order = sorted(range(len(spans)), key=lambda i: (rank[spans[i].group], spans[i].start))
    merged: list[Span] = []
    for group, start, stop in (spans[i] for i in order):
        follows = merged and merged[-1].group == group and merged[-1].stop == start
        merged.append(Span(group, merged.pop().start if follows else start, stop))
    if len(merged) == len(spans):
        return Batch(spans, table.combine_chunks())
    rows = ranges(_first_rows(spans)[order], _lengths(spans)[order])
    return Batch(merged, table.combine_chunks().take(rows))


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


def unrecorded(batch: Batch, ledger: Ledger) -> Batch:
    """The rows that the ledger does not have."""
    spans, starts = [], []
    for span, row in zip(batch.spans, _first_rows(batch.spans).tolist(), strict=True):
        for gap in ledger.missing(span):
            spans.append(gap)
            starts.append(row + gap.start - span.start)
    return Batch(spans, batch.table.take(ranges(np.array(starts, np.int64), _lengths(spans))))


def _lengths(spans: Sequence[Span]) -> np.ndarray:
    return np.array([span.stop - span.start for span in spans], np.int64)


def _first_rows(spans: Sequence[Span]) -> np.ndarray:
    lengths = _lengths(spans)
    return lengths.cumsum() - lengths
