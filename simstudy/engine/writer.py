"""Gathering results into large files, with a checkpoint meanwhile so that a kill costs little."""

import threading
import time
import uuid
from collections.abc import Iterator

import pyarrow as pa

from simstudy.engine import atomic, parquet
from simstudy.engine.ledger import Entry
from simstudy.engine.schema import Batch, Labeller, Span
from simstudy.engine.store import Store

FILE_ROWS = 1_000_000
ROW_GROUP_ROWS = 100_000
CHECKPOINT_SECONDS = 10.0


class Writer:
    """Takes batches from any thread. `ledger` covers the stored rows and those taken since."""

    def __init__(self, store: Store, labeller: Labeller, name: str) -> None:
        self.store, self.labeller, self.ledger = store, labeller, store.ledger.copy()
        self._checkpoint = store.parts / f"{name}-{uuid.uuid4().hex[:12]}.part"
        self._lock = threading.Lock()
        self._pending: list[Batch] = []
        self._rows, self._saved = 0, time.monotonic()

    def add(self, batch: Batch) -> None:
        failed = parquet.failures(batch)
        with self._lock:
            for span, count in zip(batch.spans, failed, strict=True):
                self.ledger.add(span.group, Entry(span.start, span.stop, count))
            self._pending.append(batch)
            self._rows += len(batch.table)
            full, due = self._rows >= FILE_ROWS, time.monotonic() - self._saved > CHECKPOINT_SECONDS
            batches = self._take() if full else list(self._pending) if due else []
            if batches:
                self._saved = time.monotonic()
        if full:
            self._commit(batches)
        elif due:
            atomic.replace(self._checkpoint, self._encoded(batches))

    def flush(self) -> None:
        """Store all that has been taken."""
        with self._lock:
            batches = self._take()
        self._commit(batches)
        self._checkpoint.unlink(missing_ok=True)

    def _take(self) -> list[Batch]:
        batches, self._pending, self._rows = self._pending, [], 0
        return batches

    def _commit(self, batches: list[Batch]) -> None:
        try:
            if batches:
                self.store.commit(self._encoded(batches))
        except BaseException:
            with self._lock:  # interrupted, or the disk is full: the final flush tries again
                self._pending += batches
            raise

    def _encoded(self, batches: list[Batch]) -> memoryview:
        return parquet.encode(self._row_groups(batches), self.store.schema, self.store.owner)

    def _row_groups(self, batches: list[Batch]) -> Iterator[Batch]:
        spans: list[Span] = []
        tables: list[pa.Table] = []
        rows = 0
        for batch in batches:
            spans += batch.spans
            tables.append(batch.table)
            rows += len(batch.table)
            if rows >= ROW_GROUP_ROWS or batch is batches[-1]:
                yield Batch(spans, self.labeller(spans, pa.concat_tables(tables).combine_chunks()))
                spans, tables, rows = [], [], 0
