"""One file of rows. Its footer names its owner, lists the spans that it holds, and has a checksum."""

import json
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from simstudy.engine.store.columns import conformed, result_types
from simstudy.engine.store.footer import Footer
from simstudy.engine.store.schema import failures, offsets, picked, ranges, repeated

ROW_GROUP_ROWS, ROW_GROUP_BYTES = 100_000, 4 << 20
_KEY = b"simstudy"
_MARK = b'"crc32":"'
_BLANK = "00000000"
_CODED_TEXT = pa.dictionary(pa.int32(), pa.string())

Content = bytes | bytearray


class Unusable(Exception):
    """A file that is damaged, or is not of this run. The message completes "the file ..."."""


class Rows(NamedTuple):
    """A file in memory: its `footer`, the design columns of each of its spans, and the `results`.

    The results may lack a column that has no values. Failures, types and widths are left to `encode`.
    """

    footer: Footer
    labels: pa.Table
    results: pa.Table

    def only(self, which: np.ndarray, start: np.ndarray, stop: np.ndarray) -> "Rows":
        """Replicates `start[i]` to `stop[i] - 1` of span `which[i]`, for each i. Neighbours are joined."""
        spans = self.footer.spans[which]
        results = picked(
            self.results, offsets(self.footer.lengths)[which] + start - spans[:, 2], stop - start
        )
        is_first = np.ones(len(which) + 1, bool)
        is_first[1:-1] = (spans[1:, :2] != spans[:-1, :2]).any(axis=1) | (start[1:] != stop[:-1])
        spans = spans[is_first[:-1]]
        spans[:, 2], spans[:, 3] = start[is_first[:-1]], stop[is_first[1:]]
        return Rows(self.footer._replace(spans=spans), self.labels.take(which[is_first[:-1]]), results)

    def row_groups(self) -> Iterator[pa.Table]:
        """The rows with all their columns, in parts. Text labels are coded, which is faster to write."""
        count, firsts = len(self.results), offsets(self.footer.lengths)
        size = max(1, min(ROW_GROUP_ROWS, ROW_GROUP_BYTES * count // max(self.results.nbytes, 1)))
        for row in range(0, count, size):
            low, high = firsts.clip(row, row + size), (firsts + self.footer.lengths).clip(row, row + size)
            inside = np.flatnonzero(low < high)
            lengths, labels = (high - low)[inside], self.labels.take(inside)
            table = {name: repeated(labels[name].combine_chunks(), lengths) for name in labels.column_names}
            table["replicate"] = ranges((self.footer.spans[:, 2] + low - firsts)[inside], lengths)
            results = self.results.slice(row, size)
            yield pa.table(table | dict(zip(results.column_names, results.columns, strict=True)))


def encode(rows: Rows | None, schema: pa.Schema, owner: str) -> tuple[bytearray, Footer]:
    """Write rows, or none, as a Parquet file in memory. Also return its finished footer."""
    split = schema.names.index("replicate")
    labels, results = list(schema)[:split], pa.schema(list(schema)[split + 1 :])
    coded = [field.with_type(_CODED_TEXT) if field.type == pa.string() else field for field in labels]
    written = pa.schema([*coded, schema.field(split), *results])
    sink, footer = pa.BufferOutputStream(), _finished_footer(rows, results) if rows else Footer.of([])
    with pq.ParquetWriter(sink, written, store_schema=False, **_encodings(labels, results)) as writer:
        for table in rows.row_groups() if rows else ():
            writer.write_table(conformed(table, written), row_group_size=len(table))
        text = {"owner": owner, **footer.to_json(), "crc32": _BLANK}
        writer.add_key_value_metadata({_KEY: json.dumps(text, separators=(",", ":"))})
    content = bytearray(sink.getvalue())
    place, checksum = _checksum(content)
    content[place] = checksum
    return content, footer


def _finished_footer(rows: Rows, schema: pa.Schema) -> Footer:
    table, spans = rows.results, rows.footer.spans.copy()
    spans[:, 4] = failures(table, rows.footer.lengths)
    filled = {name for name in table.column_names if table[name].null_count < len(table)}
    types = {name: dtype for name, dtype in result_types(schema).items() if name in filled}
    widths = {
        field.name: round(table[field.name].nbytes / len(table), 1) if field.name in filled else 4.1
        for field in schema
        if field.type == pa.string() or pa.types.is_list(field.type)
    }
    return rows.footer._replace(spans=spans, results=types, widths=widths)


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


def read_footer(path: Path, owner: str) -> Footer:
    """Read a file's footer alone. Raises `Unusable`."""
    if path.is_dir():
        raise Unusable("is a folder")
    with pa.OSFile(str(path)) as file:
        return _footer(file, owner)


def verify(path: Path) -> None:
    """Check a file's checksum, unless this process has since it last changed. Raises `Unusable`."""
    state = path.stat()
    _verify_once(path, state.st_ino, state.st_size, state.st_mtime_ns, state.st_ctime_ns)


@lru_cache(maxsize=1 << 14)
def _verify_once(path: Path, *state: int) -> None:
    _require_checksum(path.read_bytes())


def checked(content: Content, owner: str) -> Footer:
    """Check a whole file in memory, and return its footer. Raises `Unusable`."""
    footer = _footer(pa.BufferReader(content), owner)
    _require_checksum(content)
    return footer


def _require_checksum(content: Content) -> None:
    place, checksum = _checksum(content)
    if content[place] != checksum:
        raise Unusable("is damaged")


def _footer(file: Any, owner: str) -> Footer:
    with _or_unusable("is truncated or is not Parquet"):
        metadata = pq.read_metadata(file)
    with _or_unusable("is damaged"):
        text = json.loads((metadata.metadata or {}).get(_KEY, b"{}"))
        if text.get("owner") != owner:
            raise Unusable("is not from this run")
        footer = Footer.from_json(text)
    if footer.lengths.sum() != metadata.num_rows:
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


def decode(content: Content, footer: Footer) -> Rows:
    """The inverse of `encode`."""
    # Without threads: one that lets go of Python's bytes while Python exits aborts the process.
    table = pq.ParquetFile(pa.BufferReader(content), pre_buffer=False).read(use_threads=False)
    split = table.column_names.index("replicate")
    labels = table.select(range(split)).take(offsets(footer.lengths))
    return Rows(footer, labels, table.select(range(split + 1, table.num_columns)))
