"""One file of rows. Its footer names its owner, lists the spans that it holds, and has a checksum."""

import json
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from simstudy.engine.store.batches import failures
from simstudy.engine.store.ledger import Entry
from simstudy.engine.store.schema import Batch, Group, Span

_KEY = b"simstudy"
_MARK = b'"crc32":"'
_BLANK = "00000000"
_CODED_TEXT = pa.dictionary(pa.int32(), pa.string())

Index = list[tuple[Group, Entry]]
Content = bytes | bytearray


class Unusable(Exception):
    """A file that is damaged, or is not of this run. The message completes "the file ..."."""


def encode(row_groups: Iterable[Batch], schema: pa.Schema, owner: str) -> bytearray:
    """Write labelled rows as a Parquet file in memory."""
    labels = schema.names[: schema.names.index("replicate")]
    coded = pa.schema(
        [f.with_type(_CODED_TEXT) if f.name in labels and f.type == pa.string() else f for f in schema]
    )
    sink, spans = pa.BufferOutputStream(), []
    with pq.ParquetWriter(sink, coded, store_schema=False, **_encodings(schema, labels)) as writer:
        for batch in row_groups:
            writer.write_table(batch.table.select(coded.names).cast(coded), row_group_size=len(batch.table))
            for span, failed in zip(batch.spans, failures(batch), strict=True):
                spans.append([*span.group, span.start, span.stop, failed])
        footer = {"owner": owner, "spans": spans, "crc32": _BLANK}
        writer.add_key_value_metadata({_KEY: json.dumps(footer, separators=(",", ":"))})
    content = bytearray(sink.getvalue())
    place, checksum = _checksum(content)
    content[place] = checksum
    return content


def _encodings(schema: pa.Schema, labels: list[str]) -> dict[str, Any]:
    """A dictionary suits design columns, text and counts, and only wastes time on real-valued results."""
    few_values = [f.name for f in schema if f.name in labels or f.type in (pa.string(), pa.int64())]
    return {
        "use_dictionary": [name for name in few_values if name != "replicate"],
        "column_encoding": {"replicate": "DELTA_BINARY_PACKED"},
        "write_statistics": ["cell_id"],
        "write_batch_size": 1 << 14,
    }


def _checksum(content: Content) -> tuple[slice, bytes]:
    """Where the checksum lies, and the CRC-32 of all the other bytes."""
    start = content.rfind(_MARK) + len(_MARK)
    stop, view = start + len(_BLANK), memoryview(content)
    return slice(start, stop), b"%08x" % zlib.crc32(view[stop:], zlib.crc32(view[:start]))


def inspect(path: Path, owner: str, *, verify: bool) -> Index:
    """Read a file's footer, and with `verify` check the whole file. Raises `Unusable`."""
    if path.is_dir():
        raise Unusable("is a folder")
    if verify:
        return index_of(path.read_bytes(), owner, path.name)
    with path.open("rb") as file:
        return _index(file, owner, path.name)


def index_of(content: Content, owner: str, name: str = "") -> Index:
    """Check a whole file in memory, and say what it holds. Raises `Unusable`."""
    index = _index(pa.BufferReader(content), owner, name)
    place, checksum = _checksum(content)
    if content[place] != checksum:
        raise Unusable("is damaged")
    return index


def _index(file: Any, owner: str, name: str) -> Index:
    with _or_unusable("is truncated or is not Parquet"):
        metadata = pq.read_metadata(file)
    with _or_unusable("is damaged"):
        footer = json.loads((metadata.metadata or {}).get(_KEY, b"{}"))
        if footer.get("owner") != owner:
            raise Unusable("is not from this run")
        index, row = [], 0
        for cell_id, arm_id, start, stop, failed in footer["spans"]:
            index.append(((cell_id, arm_id), Entry(start, stop, failed, name, row)))
            row += stop - start
    if row != metadata.num_rows:
        raise Unusable("is damaged")
    return index


@contextmanager
def _or_unusable(reason: str) -> Iterator[None]:
    """Errors of the disk, unlike those of the content, have an `errno` and pass through."""
    try:
        yield
    except (pa.ArrowException, OSError, ValueError, KeyError, TypeError) as error:
        if getattr(error, "errno", None):
            raise
        raise Unusable(reason) from None


def decode(content: Content, index: Index) -> Iterator[Batch]:
    """The row groups that `encode` was given."""
    file, entries = pq.ParquetFile(pa.BufferReader(content)), iter(index)
    for number in range(file.num_row_groups):
        table, spans, rows = file.read_row_group(number, use_threads=False), [], 0
        while rows < len(table):
            group, entry = next(entries)
            spans.append(Span(group, entry.start, entry.stop))
            rows += entry.stop - entry.start
        yield Batch(spans, table)
