"""A worker's journal: a file in `parts/` to which it appends each batch, so that a kill costs only one.

A record is a frame, a JSON header, and the results as an Arrow stream. The header lists the spans and their
labels, so a journal can become a file of rows without the design. A record that is cut short is ignored.
"""

import json
import os
import struct
import time
import uuid
import zlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from simstudy import atomic
from simstudy.engine.design.study import key, labels
from simstudy.engine.spans import Batch, Group
from simstudy.engine.store import manifest as manifests
from simstudy.engine.store import parquet
from simstudy.engine.store.columns import Types, conformed, result_schema, result_types, widened
from simstudy.engine.store.footer import Footer
from simstudy.engine.store.index import Index, without_repeats
from simstudy.engine.store.manifest import Manifest
from simstudy.engine.store.parquet import ROW_GROUP_BYTES, ROW_GROUP_ROWS, Rows, Unusable
from simstudy.engine.store.schema import TIMED_OUT, failures, lengths_of, offsets

SUFFIX = ".journal"
FILE_ROWS, FILE_BYTES, FILE_SECONDS = 1_000_000, 24 << 20, 10.0
"""A journal becomes a file at so many rows or bytes, or after so many seconds if it fills a row group."""
_FRAME = struct.Struct("<QQII")  # the lengths of the header and of the results, then their checksums
Header = dict[str, Any]
Record = tuple[Header, pa.Table]
Staged = tuple[Path, Footer]
"""A finished file that is safe on disk, and waits for `Store.commit`."""


@dataclass(unsafe_hash=True)
class Journal:
    """Appends batches to one journal, which no other living process may append to.

    Attributes:
        timeout: The seconds that the design allows a replicate.
        writer: The name of the command, shard or Slurm task.
        worker: The name of its worker, in 12 hexadecimal digits.
    """

    run: Path
    manifest: Manifest = field(compare=False)
    timeout: float | None
    writer: str
    worker: str = field(default_factory=lambda: uuid.uuid4().hex[:12])

    def __post_init__(self) -> None:
        self._rows, self._bytes, self._began, self._is_checked = 0, 0, time.monotonic(), False

    @property
    def path(self) -> Path:
        return self.run / "parts" / f"{self.writer}-{self.worker}{SUFFIX}"

    def append(self, batch: Batch) -> list[Staged]:
        """Save a batch. Return the files that this completes: of timed-out rows, or of the full journal."""
        staged = []
        if (late := self._timed_out(batch)).any():
            record = self._record(Batch(*_filtered(batch, late)))
            staged.append(self._stage_records([record], self.timeout))
            batch = Batch(*_filtered(batch, ~late), batch.seconds)
        if not batch.spans:
            return staged
        size = self._write(*self._record(batch))
        self._rows, self._bytes = self._rows + len(batch.table), self._bytes + batch.table.nbytes
        is_old = time.monotonic() - self._began > FILE_SECONDS
        most_rows, most_bytes = (ROW_GROUP_ROWS, ROW_GROUP_BYTES) if is_old else (FILE_ROWS, FILE_BYTES)
        if self._rows >= most_rows or max(size, self._bytes) >= most_bytes:
            staged += self.convert(self.path)
        return staged

    def convert(self, path: Path) -> list[Staged]:
        """Stage the rows of any of this writer's journals, and delete it unless it has grown meanwhile.

        Nothing is staged if it is empty, or another command has taken it. Raises `Unusable`, `TypeConflict`.
        """
        try:
            with path.open("rb") as file:
                size = os.fstat(file.fileno()).st_size
                records = [(header, _results(file, header)) for header, _ in _whole_records(file)]
        except FileNotFoundError:
            return []
        if any(header["owner"] != manifests.owner(self.manifest) for header, _ in records):
            raise Unusable("is not from this run")
        intact = [(header, results) for header, results in records if results is not None]
        staged = [self._stage_records(intact)] if intact else []
        with suppress(FileNotFoundError):
            if path.stat().st_size == size:
                atomic.remove(path)
        return staged

    def stage(self, content: parquet.Content, footer: Footer) -> Staged:
        """Put a Parquet file safely on disk. If it is never committed, the next run adopts it."""
        if footer.timeout is None:  # hidden beside the numbered files, since a link must stay in one folder
            path = self.run / "replicates" / f".{self.writer}-{uuid.uuid4().hex[:12]}.part"
        else:
            path = self.run / "timeouts" / f"{uuid.uuid4().hex}.parquet"
            path.parent.mkdir(exist_ok=True)
        atomic.replace(path, content)
        return path, footer

    def _stage_records(self, records: Sequence[Record], timeout: float | None = None) -> Staged:
        rows = _joined(records, self.manifest, timeout)
        schema = manifests.schema(self.manifest, rows.footer.results)
        return self.stage(*parquet.encode(rows, schema, manifests.owner(self.manifest)))

    def _timed_out(self, batch: Batch) -> np.ndarray:
        errors = batch.table["error"]
        if self.timeout is None or errors.null_count == len(errors):
            return np.zeros(0, bool)
        return pc.starts_with(errors, TIMED_OUT).fill_null(False).to_numpy()

    def _record(self, batch: Batch) -> Record:
        table, spans = batch.table, batch.spans
        failed = failures(table, lengths_of(spans)).tolist()
        header = {
            "owner": manifests.owner(self.manifest),
            "spans": [(*span.group, span.start, span.stop, n) for span, n in zip(spans, failed, strict=True)],
            "seconds": [(*group, *sums) for group, sums in batch.seconds.items()],
            "cells": {key(cell): labels(cell) for cell in {span.cell for span in spans}},
            "arms": {key(arm): labels(arm) for arm in {span.arms[0] for span in spans}},
            "results": result_types(table.schema),
        }
        return header, _compact(table)

    def _write(self, header: Header, results: pa.Table) -> int:
        """Append a record, and return the journal's size. Closing the file shows it to other machines."""
        text, sink = json.dumps(header, default=np.generic.item).encode(), pa.BufferOutputStream()
        text += b" " * (-len(text) % 8)  # Arrow reads aligned bytes in place
        options = pa.ipc.IpcWriteOptions(use_threads=False)
        with pa.ipc.new_stream(sink, results.schema, options=options) as stream:
            stream.write_table(results)
        body = sink.getvalue()
        with self.path.open("a+b") as file:
            if not self._is_checked:  # the process that this one replaces may have been killed as it wrote
                file.truncate(max((end for _, end in _whole_records(file)), default=0))
                self._is_checked = True
            if file.seek(0, os.SEEK_END) == 0:
                self._rows, self._bytes, self._began = 0, 0, time.monotonic()
            file.write(_FRAME.pack(len(text), len(body), zlib.crc32(text), zlib.crc32(body)) + text)
            file.write(body)
            return file.tell()


def read_footer(path: Path, owner: str) -> Footer:
    """What a journal holds, from its headers alone. Rows may be listed twice."""
    with path.open("rb") as file:
        headers = [header for header, _ in _whole_records(file) if header["owner"] == owner]
    return Footer.of([span for header in headers for span in header["spans"]])


def _whole_records(file: BinaryIO) -> Iterator[tuple[Header, int]]:
    """Yield each record's header and where the record ends, with the file at the start of its results."""
    size, end = file.seek(0, os.SEEK_END), file.seek(0)
    while end + _FRAME.size <= size:
        text_bytes, body_bytes, text_checksum, body_checksum = _FRAME.unpack(file.read(_FRAME.size))
        end += _FRAME.size + text_bytes + body_bytes
        if not text_bytes or end > size or zlib.crc32(text := file.read(text_bytes)) != text_checksum:
            return
        yield json.loads(text) | {"bytes": body_bytes, "crc32": body_checksum}, end
        file.seek(end)


def _results(file: BinaryIO, header: Header) -> pa.Table | None:
    """Read a record's results, or return None if they are damaged."""
    body = file.read(header["bytes"])
    if zlib.crc32(body) != header["crc32"]:
        return None
    return pa.ipc.open_stream(body, options=pa.ipc.IpcReadOptions(use_threads=False)).read_all()


def _joined(records: Sequence[Record], manifest: Manifest, timeout: float | None) -> Rows:
    """The rows of some records, each once, with each group's together and in order."""
    spans, cells, arms = [], Header(), Header()
    types: Types = {}
    seconds: dict[Group, Any] = defaultdict(lambda: (0, 0.0, 0.0))
    for header, _ in records:
        spans += header["spans"]
        cells |= header["cells"]
        arms |= header["arms"]
        types = widened(types, header["results"])
        for cell_id, arm_id, *sums in header["seconds"]:
            seconds[cell_id, arm_id] = tuple(map(sum, zip(seconds[cell_id, arm_id], sums, strict=True)))
    footer = Footer.of(spans, seconds, types, timeout=timeout)

    columns = {"cell_id": pa.array(footer.cells, pa.string()).take(footer.spans[:, 0])}
    levels = [
        ("axes", footer.cells, cells, footer.spans[:, 0]),
        ("methods", footer.arms, arms, footer.spans[:, 1]),
    ]
    schema = manifests.schema(manifest, types)
    for kind, ids, labels_by_id, which in levels:
        for name in manifest[kind]:
            values = [labels_by_id[each].get(name) for each in ids]
            columns[name] = pa.array(values, schema.field(name).type).take(which)

    present = {name for _, results in records for name in results.column_names}
    common = pa.schema([column for column in result_schema(types) if column.name in present])
    results = pa.concat_tables([conformed(results, common) for _, results in records])
    return Rows(footer, pa.table(columns), results).only(*without_repeats(Index().keys_in(footer)))


def _compact(results: pa.Table) -> pa.Table:
    """The results in fewer bytes: without columns that have no value, and with a byte for a small count."""
    columns: dict[str, pa.ChunkedArray] = {}
    for name, column in zip(results.column_names, results.columns, strict=True):
        if column.type == pa.int64():
            with suppress(pa.ArrowInvalid):
                column = column.cast(pa.int8())
        if column.null_count < len(column) or not columns:  # one column keeps the number of rows
            columns[name] = column
    return pa.table(columns)


def _filtered(batch: Batch, wanted: np.ndarray) -> tuple[list[Any], pa.Table]:
    """The spans and the results of the rows at which `wanted` is true."""
    spans = []
    for span, row in zip(batch.spans, offsets(lengths_of(batch.spans)).tolist(), strict=True):
        changes = np.diff(wanted[row : row + span.stop - span.start], prepend=False, append=False)
        edges = span.start + np.flatnonzero(changes)
        spans += [span._replace(start=start, stop=stop) for start, stop in edges.reshape(-1, 2).tolist()]
    return spans, batch.table.filter(wanted)
