"""One file of rows. Its footer names its owner, lists the spans that it holds, and has a checksum."""

import json
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from simstudy.engine.store.batches import failures
from simstudy.engine.store.columns import conformed, result_types
from simstudy.engine.store.footer import Footer
from simstudy.engine.store.schema import Batch, Group, Seconds

_KEY = b"simstudy"
_MARK = b'"crc32":"'
_BLANK = "00000000"
_CODED_TEXT = pa.dictionary(pa.int32(), pa.string())

Content = bytes | bytearray


class Unusable(Exception):
    """A file that is damaged, or is not of this run. The message completes "the file ..."."""


def encode(
    row_groups: Iterable[Batch],
    schema: pa.Schema,
    owner: str,
    seconds: Mapping[Group, Seconds] | None = None,
    timeout: float | None = None,
) -> tuple[bytearray, Footer]:
    """Write rows, with their design columns, as a Parquet file in memory."""
    split = schema.names.index("replicate")
    labels, results = list(schema)[:split], pa.schema(list(schema)[split + 1 :])
    coded = [field.with_type(_CODED_TEXT) if field.type == pa.string() else field for field in labels]
    written = pa.schema([*coded, schema.field(split), *results])
    sizes = {f.name: 0 for f in results if f.type == pa.string() or pa.types.is_list(f.type)}
    sink, spans, rows, filled = pa.BufferOutputStream(), [], 0, set()
    with pq.ParquetWriter(sink, written, store_schema=False, **_encodings(labels, results)) as writer:
        for batch in row_groups:
            table = conformed(batch.table, written)
            writer.write_table(table, row_group_size=len(table))
            rows, sizes = rows + len(table), {name: size + table[name].nbytes for name, size in sizes.items()}
            filled |= {name for name in results.names if table[name].null_count < len(table)}
            for span, failed in zip(batch.spans, failures(batch), strict=True):
                spans.append((*span.group, span.start, span.stop, failed))
        widths = {name: round(size / max(rows, 1), 1) for name, size in sizes.items()}
        types = {name: dtype for name, dtype in result_types(results).items() if name in filled}
        footer = Footer.of(spans, seconds or {}, types, widths, timeout)
        text = {"owner": owner, **footer.to_json(), "crc32": _BLANK}
        writer.add_key_value_metadata({_KEY: json.dumps(text, separators=(",", ":"))})
    content = bytearray(sink.getvalue())
    place, checksum = _checksum(content)
    content[place] = checksum
    return content, footer


def _encodings(labels: list[pa.Field], results: pa.Schema) -> dict[str, Any]:
    """A dictionary suits design columns, text and counts, and only wastes time on real-valued results."""
    few_values = [f.name for f in results if f.type in (pa.string(), pa.int64())]
    few_values += [f"{f.name}.list.element" for f in results if f.type == pa.list_(pa.string())]
    return {
        "use_dictionary": [*(field.name for field in labels), *few_values],
        "column_encoding": {"replicate": "DELTA_BINARY_PACKED"},
        "write_statistics": ["cell_id"],
        "write_batch_size": 1 << 14,
    }


def _checksum(content: Content) -> tuple[slice, bytes]:
    """Where the checksum lies, and the CRC-32 of all the other bytes."""
    start = content.rfind(_MARK) + len(_MARK)
    stop, view = start + len(_BLANK), memoryview(content)
    return slice(start, stop), b"%08x" % zlib.crc32(view[stop:], zlib.crc32(view[:start]))


def read_footer(path: Path, owner: str, *, verify: bool) -> Footer:
    """Read a file's footer, and with `verify` check the whole file. Raises `Unusable`."""
    if path.is_dir():
        raise Unusable("is a folder")
    if verify:
        return verified_footer(path.read_bytes(), owner)
    with path.open("rb") as file:
        return _footer(file, owner)


def verified_footer(content: Content, owner: str) -> Footer:
    """Check a whole file in memory, and return its footer. Raises `Unusable`."""
    footer = _footer(pa.BufferReader(content), owner)
    place, checksum = _checksum(content)
    if content[place] != checksum:
        raise Unusable("is damaged")
    return footer


def _footer(file: Any, owner: str) -> Footer:
    with _or_unusable("is truncated or is not Parquet"):
        metadata = pq.read_metadata(file)
    with _or_unusable("is damaged"):
        text = json.loads((metadata.metadata or {}).get(_KEY, b"{}"))
        if text.get("owner") != owner:
            raise Unusable("is not from this run")
        footer = Footer.from_json(text)
    if footer.rows != metadata.num_rows:
        raise Unusable("is damaged")
    return footer


@contextmanager
def _or_unusable(reason: str) -> Iterator[None]:
    """Turn an error in a file's content into `Unusable`. Errors of the disk have an `errno`, and pass."""
    try:
        yield
    except (pa.ArrowException, OSError, ValueError, KeyError, TypeError, zlib.error) as error:
        if getattr(error, "errno", None):
            raise
        raise Unusable(reason) from None


def decode(content: Content, footer: Footer) -> Iterator[Batch]:
    """The row groups that `encode` was given."""
    # Without threads: one that lets go of Python's bytes while Python exits aborts the process.
    file, listed = pq.ParquetFile(pa.BufferReader(content), pre_buffer=False), iter(footer.listed_spans())
    for number in range(file.num_row_groups):
        table, spans, rows = file.read_row_group(number, use_threads=False), [], 0
        while rows < len(table):
            span, _ = next(listed)
            spans.append(span)
            rows += span.stop - span.start
        yield Batch(spans, table)
