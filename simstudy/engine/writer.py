"""Gathering results into large files, with a checkpoint meanwhile so that a kill costs little."""

import threading
import time
from itertools import pairwise

from joblib import Parallel, delayed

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
            if self._rows < FILE_ROWS:
                self._checkpoint_if_due()
                return
            (full,) = self._close(1)
        self._commit(full)

    def flush(self, threads: int = 1) -> None:
        """Store all that has been taken. If that is much, idle `threads` write a file each."""
        with self._lock:
            count = max(1, min(threads, 4 * self._rows // FILE_ROWS))
            self._close(count)
            files = list(self._closed.values())
        Parallel(count, backend="threading")(delayed(self._commit)(file) for file in files)
        if self._checkpoint.exists():
            self._checkpoint.unlink(missing_ok=True)

    def _checkpoint_if_due(self) -> None:
        if time.monotonic() - self._saved > CHECKPOINT_SECONDS:
            self._open = [batches.joined(self._open)]
            atomic.replace(self._checkpoint, self._encoded(self._open[0]))
            self._saved = time.monotonic()

    def _close(self, count: int) -> list[list[Batch]]:
        """Divide the open batches into files that wait to be committed."""
        ends = [len(self._open) * i // count for i in range(count + 1)]
        files = [self._open[start:stop] for start, stop in pairwise(ends)]
        self._closed |= {id(file): file for file in files}
        self._open, self._rows, self._saved = [], 0, time.monotonic()
        return files

    def _commit(self, file: list[Batch]) -> None:
        if file:
            self.store.commit(self._encoded(batches.joined(file)))
        with self._lock:
            self._closed.pop(id(file), None)

    def _encoded(self, batch: Batch) -> bytearray:
        parts = batches.split(batch, ROW_GROUP_ROWS)
        labelled = (Batch(part.spans, self.labeller(part.spans, part.table)) for part in parts)
        return parquet.encode(labelled, self.store.schema, self.store.owner)
