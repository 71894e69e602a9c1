"""One file of rows. Its footer lists the spans that it holds, its owner, and a checksum of its data."""

import json
import zlib
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from simstudy.engine.ledger import Entry
from simstudy.engine.schema import Batch, Group

_KEY = b"simstudy"


class Unusable(Exception):
    """A file that is damaged, or is not of this run. The message completes "the file ..."."""


@dataclass(frozen=True)
class Contents:
    entries: list[tuple[Group, Entry]]
    metadata: pq.FileMetaData


def failures(batch: Batch) -> list[int]:
    """How many rows of each span failed."""
    errors = batch.table["error"]
    if errors.null_count == len(errors):
        return [0] * len(batch.spans)
    ends = np.cumsum([0, *(span.stop - span.start for span in batch.spans)])
    return np.add.reduceat(errors.is_valid().to_numpy(), ends[:-1], dtype=np.int64).tolist()


def encode(row_groups: Iterable[Batch], schema: pa.Schema, owner: str) -> memoryview:
    """Write labelled rows as a Parquet file in memory."""
    sink, index = _Sink(), []
    # Design columns come before `replicate`. A dictionary stores their long runs best.
    labels = schema.names[: schema.names.index("replicate")]
    with pq.ParquetWriter(
        sink,
        schema,
        store_schema=False,
        use_dictionary=[
            *labels,
            *(f.name for f in schema if f.type in (pa.string(), pa.int64()) and f.name != "replicate"),
        ],
        column_encoding={"replicate": "DELTA_BINARY_PACKED"},
        write_statistics=["cell_id"],
        write_batch_size=1 << 14,
    ) as writer:
        for batch in row_groups:
            writer.write_table(batch.table.cast(schema), row_group_size=len(batch.table))
            index += [
                [*s.group, s.start, s.stop, bad] for s, bad in zip(batch.spans, failures(batch), strict=True)
            ]
        footer = {"owner": owner, "bytes": len(sink.data), "crc32": zlib.crc32(sink.data), "spans": index}
        writer.add_key_value_metadata({_KEY: json.dumps(footer, separators=(",", ":"))})
    return memoryview(sink.data)


def inspect(path: Path, owner: str, *, verify: bool) -> Contents:
    """Read a file's footer, and with `verify` check its data too. Raises `Unusable`."""
    if path.is_dir():
        raise Unusable("is a folder")
    with path.open("rb") as file:  # errors of the disk, unlike those of the content, pass through
        content: Any = pa.BufferReader(file.read()) if verify else file
        try:
            metadata = pq.read_metadata(content)
            footer = json.loads((metadata.metadata or {}).get(_KEY, b"{}"))
        except (pa.ArrowException, OSError, ValueError) as error:
            if getattr(error, "errno", None):
                raise
            raise Unusable("is truncated or is not Parquet") from None
        if footer.get("owner") != owner:
            raise Unusable("is not from this run")
        if verify and zlib.crc32(content.read_at(footer["bytes"], 0)) != footer["crc32"]:
            raise Unusable("is damaged")
    entries, row = [], 0
    for cell_id, arm_id, start, stop, failed in footer["spans"]:
        entries.append(((cell_id, arm_id), Entry(start, stop, failed, path.name, row)))
        row += stop - start
    if row != metadata.num_rows:
        raise Unusable("is damaged")
    return Contents(entries, metadata)


class _Sink:
    """A file in memory whose bytes so far can be read while it is being written."""

    closed = False

    def __init__(self) -> None:
        self.data = bytearray()
        self.write = self.data.extend
