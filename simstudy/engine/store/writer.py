"""Gathering results into large files, with a checkpoint meanwhile so that a kill costs little."""

import os
import threading
from dataclasses import replace

import pyarrow.compute as pc

from simstudy import atomic
from simstudy.engine.store import batches, parquet
from simstudy.engine.store.columns import result_types
from simstudy.engine.store.footer import Footer
from simstudy.engine.store.replicates import Part, Store
from simstudy.engine.store.schema import TIMED_OUT, Batch, Labeller
from simstudy.errors import InputError

FILE_ROWS, FILE_BYTES = 1_000_000, 24 << 20
ROW_GROUP_ROWS, ROW_GROUP_BYTES = 100_000, 4 << 20
CHECKPOINT_SECONDS = 10.0

_NO_FORK = threading.Lock()  # a fork must not copy a lock that a checkpoint's thread holds inside Arrow
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_NO_FORK.acquire, after_in_parent=_NO_FORK.release, after_in_child=_NO_FORK.release
    )


class Writer:
    """Takes batches from any thread, and stages a file at `FILE_ROWS` or `FILE_BYTES`, or at a checkpoint.

    It reads nothing of the store. Give what `take_parts` returns to `Store.commit_part`, in any process.
    Each batch is kept until its file is on disk, so `flush` saves every row whenever it is called.
    """

    def __init__(self, store: Store, labeller: Labeller, name: str) -> None:
        self.store, self.labeller = store, labeller
        self._name, self._checkpoint = name, store.new_checkpoint(name)
        self._lock = threading.RLock()
        self._open: list[Batch] = []
        self._closed: dict[int, list[Batch]] = {}
        self._parts: list[Part] = []
        self._rows = self._bytes = 0
        self._timer: threading.Timer | None = None
        self._trouble: Exception | None = None

    def add(self, batch: Batch) -> None:
        if self._trouble:
            raise self._trouble
        if not (batch := self._without_timed_out(batch)).spans:
            return
        with self._lock:
            self._open.append(batch)
            self._rows += len(batch.table)
            self._bytes += batch.table.nbytes
            if self._rows < FILE_ROWS and self._bytes < FILE_BYTES:
                self._plan_checkpoint()
                return
            full = self._close()
        self._write(full)

    def flush(self) -> None:
        """Stage all that has been taken."""
        with self._lock:
            self._close()
            files = list(self._closed.values())
        for file in files:
            self._write(file)
        atomic.remove(self._checkpoint)

    def take_parts(self) -> list[Part]:
        """The files that were staged since the last call."""
        with self._lock:
            parts, self._parts = self._parts, []
        return parts

    def _without_timed_out(self, batch: Batch) -> Batch:
        """Stage the rows that timed out as a file of their own, and return the others."""
        errors = batch.table["error"]
        if self.store.timeout is None or errors.null_count == len(errors):
            return batch
        if not (late := pc.starts_with(errors, TIMED_OUT).fill_null(False).to_numpy()).any():
            return batch
        self._stage(replace(batches.filtered(batch, late), seconds={}), self.store.timeout)
        return batches.filtered(batch, ~late)

    def _plan_checkpoint(self) -> None:
        """Start a timer for the next checkpoint, since the next batch may be an hour away."""
        if self._timer is None:
            self._timer = threading.Timer(CHECKPOINT_SECONDS, self._save_checkpoint)
            self._timer.daemon = True
            self._timer.start()

    def _save_checkpoint(self) -> None:
        """A checkpoint is encoded again each time, so rows that would fill a row group become a file."""
        with _NO_FORK, self._lock:
            if self._timer is not threading.current_thread():
                return
            self._timer = None
            try:
                if self._rows >= ROW_GROUP_ROWS or self._bytes >= ROW_GROUP_BYTES:
                    self._write(self._close())
                else:
                    batch = batches.joined(self._open)
                    self._open = [replace(batch, table=batch.table.combine_chunks())]
                    atomic.replace(self._checkpoint, self._encoded(self._open[0])[0])
            except (OSError, InputError) as error:
                self._trouble = error

    def _close(self) -> list[Batch]:
        """Make the open batches a file that waits to be written."""
        file, self._open = self._open, []
        self._closed[id(file)] = file
        if self._timer:
            self._timer.cancel()
        self._rows, self._bytes, self._timer = 0, 0, None
        return file

    def _write(self, file: list[Batch]) -> None:
        if file:
            self._stage(batches.joined(file))
        with self._lock:
            self._closed.pop(id(file), None)

    def _stage(self, batch: Batch, timeout: float | None = None) -> None:
        part = self.store.stage(*self._encoded(batch, timeout), self._name)
        with self._lock:
            self._parts.append(part)

    def _encoded(self, batch: Batch, timeout: float | None = None) -> tuple[bytearray, Footer]:
        fitting = ROW_GROUP_BYTES * len(batch.table) // max(batch.table.nbytes, 1)
        parts = batches.split(batch, max(1, min(ROW_GROUP_ROWS, fitting)))
        labelled = (Batch(part.spans, self.labeller(part.spans, part.table)) for part in parts)
        schema = self.store.schema_with(result_types(batch.table.schema))
        return parquet.encode(labelled, schema, self.store.owner, batch.seconds, timeout)
