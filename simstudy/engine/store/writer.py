"""Gathering results into large files, with a checkpoint meanwhile so that a kill costs little."""

import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import pairwise

import pyarrow.compute as pc

from simstudy import atomic
from simstudy.engine.store import batches, parquet
from simstudy.engine.store.columns import result_types
from simstudy.engine.store.ledger import Entry
from simstudy.engine.store.parquet import Footer
from simstudy.engine.store.replicates import Part, Store
from simstudy.engine.store.schema import TIMED_OUT, Batch, Labeller

FILE_ROWS, FILE_BYTES = 1_000_000, 32 << 20
ROW_GROUP_ROWS, ROW_GROUP_BYTES = 100_000, 8 << 20
CHECKPOINT_SECONDS = 10.0


class Writer:
    """Takes batches from any thread, and writes a file whenever it holds `FILE_ROWS` or `FILE_BYTES`.

    It keeps each batch until its file is on disk, so `flush` saves every row whenever it is called. A worker's
    writer has `commits=False`: it reads nothing of the store, and its parent commits what `take_parts` gives.
    `ledger` covers the rows that were stored when the writer was made, and those that it has taken since.
    """

    def __init__(self, store: Store, labeller: Labeller, name: str, *, commits: bool = True) -> None:
        self.store, self.labeller, self.ledger = store, labeller, store.ledger.tally()
        self._name, self._commits, self._checkpoint = name, commits, store.new_checkpoint(name)
        self._lock = threading.Lock()
        self._open: list[Batch] = []
        self._closed: dict[int, list[Batch]] = {}
        self._parts: list[Part] = []
        self._rows = self._bytes = 0
        self._timer: threading.Timer | None = None
        self._trouble: Exception | None = None

    def add(self, batch: Batch) -> None:
        if self._trouble:
            raise self._trouble
        spans, failures = batch.spans, batches.failures(batch)
        batch, timed_out = self._without_timed_out(batch)
        if timed_out:
            self._store(*self._encoded(timed_out, self.store.timeout))
        with self._lock:
            for span, failed in zip(spans, failures, strict=True):
                self.ledger.add(span.group, Entry(span.start, span.stop, failed))
            if not batch.spans:
                return
            self._open.append(batch)
            self._rows, self._bytes = (
                self._rows + len(batch.table),
                self._bytes + batch.table.get_total_buffer_size(),
            )
            if self._rows < FILE_ROWS and self._bytes < FILE_BYTES:
                self._plan_checkpoint()
                return
            (full,) = self._close(1)
        self._write(full)

    def flush(self, threads: int = 1) -> None:
        """Store all that has been taken. If that is much, idle `threads` write a file each."""
        with self._lock:
            count = max(1, min(threads, 4 * self._rows // FILE_ROWS))
            self._close(count)
            files = list(self._closed.values())
        with ThreadPoolExecutor(count) as pool:
            list((pool.map if count > 1 else map)(self._write, files))
        atomic.remove(self._checkpoint)

    def take_parts(self) -> list[Part]:
        """The files written since the last call, if this writer does not commit them itself."""
        with self._lock:
            parts, self._parts = self._parts, []
        return parts

    def encode(self, batch: Batch) -> list[bytearray]:
        """A batch as files for `Store.commit`, for a worker that cannot reach the run's folder."""
        rest, timed_out = self._without_timed_out(batch)
        limits = [(rest, None), (timed_out, self.store.timeout)]
        return [self._encoded(rows, limit)[0] for rows, limit in limits if rows and rows.spans]

    def _without_timed_out(self, batch: Batch) -> tuple[Batch, Batch | None]:
        """The rows that did not time out, and those that did, if there are any."""
        errors = batch.table["error"]
        if self.store.timeout is None or errors.null_count == len(errors):
            return batch, None
        late = pc.starts_with(errors, TIMED_OUT).fill_null(False).to_numpy()
        return (
            (batches.filtered(batch, ~late), batches.filtered(batch, late)) if late.any() else (batch, None)
        )

    def _plan_checkpoint(self) -> None:
        """Start a timer for the next checkpoint, since the next batch may be an hour away."""
        if self._timer is None:
            self._timer = threading.Timer(CHECKPOINT_SECONDS, self._save_checkpoint)
            self._timer.daemon = True
            self._timer.start()

    def _save_checkpoint(self) -> None:
        with self._lock:
            if self._timer is threading.current_thread():
                self._timer = None
                try:
                    batch = batches.joined(self._open)
                    self._open = [replace(batch, table=batch.table.combine_chunks())]
                    atomic.replace(self._checkpoint, self._encoded(self._open[0])[0])
                except (OSError, ValueError) as error:
                    self._trouble = error

    def _close(self, count: int) -> list[list[Batch]]:
        """Divide the open batches into files that wait to be written."""
        ends = [len(self._open) * i // count for i in range(count + 1)]
        files = [self._open[start:stop] for start, stop in pairwise(ends)]
        self._closed |= {id(file): file for file in files}
        if self._timer:
            self._timer.cancel()
        self._open, self._rows, self._bytes, self._timer = [], 0, 0, None
        return files

    def _write(self, file: list[Batch]) -> None:
        if file:
            self._store(*self._encoded(batches.joined(file)))
        with self._lock:
            self._closed.pop(id(file), None)

    def _store(self, content: bytearray, footer: Footer) -> None:
        part = self.store.stage(content, footer, self._name)
        if self._commits:
            self.store.commit_part(part)
        else:
            with self._lock:
                self._parts.append(part)

    def _encoded(self, batch: Batch, timeout: float | None = None) -> tuple[bytearray, Footer]:
        fitting = ROW_GROUP_BYTES * len(batch.table) // max(batch.table.get_total_buffer_size(), 1)
        parts = batches.split(batch, max(1, min(ROW_GROUP_ROWS, fitting)))
        labelled = (Batch(part.spans, self.labeller(part.spans, part.table)) for part in parts)
        schema = self.store.schema_with(result_types(batch.table.schema))
        return parquet.encode(labelled, schema, self.store.owner, None if timeout else batch.seconds, timeout)
