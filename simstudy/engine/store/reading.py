"""Finding stored rows, and reading them with each row group decoded once, however the rows are scattered."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from simstudy.engine.store.batches import picked
from simstudy.engine.store.columns import conformed
from simstudy.engine.store.schema import offsets, ranges

CODED_LISTS = pa.list_(pa.dictionary(pa.int32(), pa.string()))
"""Ask for lists of text as this type to read them several times faster."""
_GROUP_STRIDE = 1 << 36  # more than any number of replicates


class File(NamedTuple):
    """A file of rows. `spans` is (s, 4): a group's number, start, stop, and the row at which each begins."""

    path: Path
    spans: np.ndarray
    widths: dict[str, float]


@dataclass(frozen=True)
class Selection:
    """Ranges of rows in some `paths`. Range i has `length[i]` rows from row `row[i]` of file `file[i]`.

    It holds nothing else of the store, so it is cheap to send to a worker.
    """

    paths: Sequence[Path]
    file: np.ndarray
    row: np.ndarray
    length: np.ndarray

    def part(self, start: int, stop: int) -> "Selection":
        """Some of the ranges, with only the paths that they need."""
        used, file = np.unique(self.file[start:stop], return_inverse=True)
        return Selection([self.paths[i] for i in used], file, self.row[start:stop], self.length[start:stop])

    def read(self, schema: pa.Schema) -> pa.Table:
        """These columns of the ranges, end to end."""
        if not len(self.file):
            return schema.empty_table()
        order = np.lexsort((self.row, self.file))
        tables = [
            table
            for each in np.split(order, np.flatnonzero(np.diff(self.file[order])) + 1)
            for table in _from_file(self.paths[self.file[each[0]]], self.row[each], self.length[each], schema)
        ]
        starts = np.empty_like(order)
        starts[order] = offsets(self.length[order])
        return picked(pa.concat_tables(tables), starts, self.length)


def _from_file(path: Path, starts: np.ndarray, lengths: np.ndarray, schema: pa.Schema) -> list[pa.Table]:
    """Read ascending ranges of a file's rows. Only the rows wanted are kept of each row group."""
    tables, first, stops = [], 0, starts + lengths
    coded = [f"{field.name}.list.element" for field in schema if field.type == CODED_LISTS]
    if coded:  # a file from before the first parameters has no such column
        coded = [column.path for column in pq.read_metadata(path).schema if column.path in coded]
    with pq.ParquetFile(path, read_dictionary=coded, pre_buffer=False) as file:
        for number in range(file.num_row_groups):
            size = file.metadata.row_group(number).num_rows
            low, high = (starts - first).clip(0, size), (stops - first).clip(0, size)
            if (inside := low < high).any():
                table = file.read_row_group(number, schema.names, use_threads=False)
                table = table if table.num_columns else pa.table({"": pa.nulls(size)})  # all appeared later
                wanted = low[inside], (high - low)[inside]
                sparse = 2 * wanted[1].sum() < size  # a slice would keep the whole row group in memory
                tables.append(
                    conformed(table.take(ranges(*wanted)) if sparse else picked(table, *wanted), schema)
                )
            first += size
    return tables


class Index:
    """The spans of all files, sorted by group and replicate."""

    def __init__(self, files: Sequence[File]) -> None:
        self.files = files
        group, start, stop, row = np.concatenate([np.empty((0, 4), np.int64), *(f.spans for f in files)]).T
        file = np.repeat(np.arange(len(files)), [len(f.spans) for f in files])
        order = np.argsort(group * _GROUP_STRIDE + start)
        self._starts, self._stops = ((group * _GROUP_STRIDE + end)[order] for end in (start, stop))
        self._file, self._row = file[order], row[order]

    def locate(
        self, groups: np.ndarray, starts: np.ndarray, stops: np.ndarray
    ) -> tuple[Selection, np.ndarray]:
        """The stored rows of some spans, and for each range of the selection, the span that it belongs to."""
        low, high = groups * _GROUP_STRIDE + starts, groups * _GROUP_STRIDE + stops
        first = self._stops.searchsorted(low, "right")
        counts = np.where(low < high, self._starts.searchsorted(high) - first, 0)
        found, span = ranges(first, counts), np.repeat(np.arange(len(counts)), counts)
        begin, end = np.maximum(self._starts[found], low[span]), np.minimum(self._stops[found], high[span])
        rows = self._row[found] + begin - self._starts[found]
        return Selection([file.path for file in self.files], self._file[found], rows, end - begin), span

    def sizes(self, selection: Selection, columns: Sequence[str]) -> np.ndarray:
        """About how many bytes of memory these columns take, in each range of a selection."""
        names = set(columns)
        extra = [sum(width - 8 for name, width in f.widths.items() if name in names) for f in self.files]
        return selection.length * (8.0 * len(names) + np.array(extra)[selection.file])
