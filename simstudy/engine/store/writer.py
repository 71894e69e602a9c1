"""Gathering results into large files, with a checkpoint meanwhile so that a kill costs little."""

import threading
from itertools import pairwise

from joblib import Parallel, delayed

from simstudy import atomic
from simstudy.engine.store import batches, parquet
from simstudy.engine.store.ledger import Entry
from simstudy.engine.store.replicates import Store
from simstudy.engine.store.schema import Batch, Labeller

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
        self._rows = 0
        self._timer: threading.Timer | None = None
        self._trouble: OSError | None = None

    def add(self, batch: Batch) -> None:
        if self._trouble:
            raise self._trouble
        failures = batches.failures(batch)
        with self._lock:
            self._open.append(batch)
            for span, failed in zip(batch.spans, failures, strict=True):
                self.ledger.add(span.group, Entry(span.start, span.stop, failed))
            self._rows += len(batch.table)
            if self._rows < FILE_ROWS:
                self._plan_checkpoint()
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

    def _plan_checkpoint(self) -> None:
        """By a timer, since the next batch may be an hour away."""
        if self._timer is None:
            self._timer = threading.Timer(CHECKPOINT_SECONDS, self._save_checkpoint)
            self._timer.daemon = True
            self._timer.start()

    def _save_checkpoint(self) -> None:
        with self._lock:
            if self._timer is threading.current_thread():
                self._timer, self._open = None, [batches.joined(self._open)]
                try:
                    atomic.replace(self._checkpoint, self._encoded(self._open[0]))
                except OSError as error:
                    self._trouble = error

    def _close(self, count: int) -> list[list[Batch]]:
        """Divide the open batches into files that wait to be committed."""
        ends = [len(self._open) * i // count for i in range(count + 1)]
        files = [self._open[start:stop] for start, stop in pairwise(ends)]
        self._closed |= {id(file): file for file in files}
        if self._timer:
            self._timer.cancel()
        self._open, self._rows, self._timer = [], 0, None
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
