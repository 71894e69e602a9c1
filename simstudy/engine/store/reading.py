"""Reading stored rows with each row group decoded once, however the rows are scattered."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from simstudy.engine.store.columns import conformed
from simstudy.engine.store.schema import offsets, picked, ranges

CODED_LISTS = pa.list_(pa.dictionary(pa.int32(), pa.string()))
"""Ask for lists of text as this type to read them several times faster."""


@dataclass(frozen=True)
class Selection:
    """Ranges of rows in some `paths`. Range i has `length[i]` rows from row `row[i]` of file `file[i]`.

    It holds nothing else of the store, so it is cheap to send to a worker.
    """

    paths: Sequence[str]
    file: np.ndarray
    row: np.ndarray
    length: np.ndarray

    def part(self, start: int, stop: int) -> "Selection":
        """Some of the ranges, with only the paths that they need."""
        used = np.flatnonzero(np.bincount(self.file[start:stop]))
        file, paths = used.searchsorted(self.file[start:stop]), [self.paths[i] for i in used.tolist()]
        return Selection(paths, file, self.row[start:stop], self.length[start:stop])

    def read(self, schema: pa.Schema) -> pa.Table:
        """These columns of the ranges, end to end."""
        if not len(self.file):
            return schema.empty_table()
        order = np.argsort(self.file * (self.row.max() + 1) + self.row)
        file, row, length = self.file[order], self.row[order], self.length[order]
        places = np.empty_like(order)
        places[order] = offsets(length)
        follows = (file[1:] == file[:-1]) & (row[1:] == (row + length)[:-1])
        firsts = np.flatnonzero(np.r_[True, ~follows])
        file, starts, stops = file[firsts], row[firsts], row[firsts] + np.add.reduceat(length, firsts)
        bounds = [*np.flatnonzero(np.diff(file, prepend=-1)).tolist(), len(file)]
        tables = [
            table
            for first, last in pairwise(bounds)
            for table in _read(self.paths[file[first]], schema, starts[first:last], stops[first:last])
        ]
        return picked(pa.concat_tables(tables), places, self.length)


def _read(path: str, schema: pa.Schema, starts: np.ndarray, stops: np.ndarray) -> Iterator[pa.Table]:
    """Ascending ranges of a file's rows. Only the rows wanted are kept of each row group."""
    with pa.OSFile(path) as source:
        coded = [f"{field.name}.list.element" for field in schema if field.type == CODED_LISTS]
        metadata = pq.read_metadata(source) if coded else None
        if metadata:  # an older file may lack the column
            coded = [column.path for column in metadata.schema if column.path in coded]
        file = pq.ParquetFile(source, metadata=metadata, read_dictionary=coded, pre_buffer=False)
        end = 0
        for number in range(file.num_row_groups):
            size = file.metadata.row_group(number).num_rows
            low, high = np.maximum(starts - end, 0), np.minimum(stops - end, size)
            end += size
            if (inside := low < high).any():
                table = file.read_row_group(number, schema.names, use_threads=False)
                table = table if table.num_columns else pa.table({"": pa.nulls(size)})  # all came later
                yield conformed(_rows(table, low[inside], (high - low)[inside]), schema)


def _rows(table: pa.Table, starts: np.ndarray, lengths: np.ndarray) -> pa.Table:
    if len(starts) == 1 and lengths[0] == len(table):
        return table
    sparse = 2 * lengths.sum() < len(table)  # a slice would keep the whole table in memory
    return table.take(ranges(starts, lengths)) if sparse else picked(table, starts, lengths)
