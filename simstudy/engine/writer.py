"""Gathering results into large files, with a checkpoint meanwhile so that a kill costs little."""

import threading
import time

from simstudy.engine import atomic, batches, parquet
from simstudy.engine.ledger import Entry
from simstudy.engine.schema import Batch, Labeller
from simstudy.engine.store import Store

FILE_ROWS = 1_000_000
ROW_GROUP_ROWS = 100_000
CHECKPOINT_SECONDS = 10.0


class Writer:
    """Takes batches from any thread. `ledger` covers the stored rows and those taken since.

    Rows are let go only once they are committed, so `flush` saves them all whenever it is called.
    """

    def __init__(self, store: Store, labeller: Labeller, name: str) -> None:
        self.store, self.labeller, self.ledger = store, labeller, store.ledger.tally()
        self._checkpoint = store.new_checkpoint(name)
        self._lock = threading.Lock()
        self._open: list[Batch] = []
        self._closed: dict[int, list[Batch]] = {}
        self._rows, self._saved = 0, time.monotonic()

    def add(self, batch: Batch) -> None:
        failures = batches.failures(batch)
        with self._lock:
            self._open.append(batch)
            for span, failed in zip(batch.spans, failures, strict=True):
                self.ledger.add(span.group, Entry(span.start, span.stop, failed))
            self._rows += len(batch.table)
            if self._rows >= FILE_ROWS:
                full = self._close()
            else:
                return self._checkpoint_if_due()
        return self._commit(full)

    def flush(self) -> None:
        """Store all that has been taken."""
        with self._lock:
            self._close()
            files = list(self._closed.values())
        for file in files:
            self._commit(file)
        if self._checkpoint.exists():
            self._checkpoint.unlink(missing_ok=True)

    def _checkpoint_if_due(self) -> None:
        if time.monotonic() - self._saved > CHECKPOINT_SECONDS:
            self._open = [batches.joined(self._open)]
            atomic.replace(self._checkpoint, self._encoded(self._open[0]))
            self._saved = time.monotonic()

    def _close(self) -> list[Batch]:
        file = self._closed[id(self._open)] = self._open
        self._open, self._rows, self._saved = [], 0, time.monotonic()
        return file

    def _commit(self, file: list[Batch]) -> None:
        if file:
            self.store.commit(self._encoded(batches.joined(file)))
        with self._lock:
            self._closed.pop(id(file), None)

    def _encoded(self, batch: Batch) -> bytearray:
        parts = batches.split(batch, ROW_GROUP_ROWS)
        labelled = (Batch(part.spans, self.labeller(part.spans, part.table)) for part in parts)
        return parquet.encode(labelled, self.store.schema, self.store.owner)
