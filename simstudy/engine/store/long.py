"""From one row for each replicate to one for each replicate and parameter."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from simstudy.engine.store.schema import offsets, ranges


def row_counts(names: pa.ChunkedArray) -> np.ndarray:
    """How many long rows each replicate makes, given its list of parameters: one if it has none."""
    return np.maximum(_lengths(names), 1)


def lengthened(table: pa.Table, names: str) -> tuple[pa.Table, np.ndarray]:
    """Unpack the lists, and repeat the other columns. Also give the row that each new row came from.

    >>> table = pa.table({"parameter": [["a", "b"], None], "est": [[1, 2], None], "fit": [8, 9]})
    >>> lengthened(table, "parameter")[0].to_pydict()
    {'parameter': ['a', 'b', None], 'est': [1, 2, None], 'fit': [8, 8, 9]}
    """
    counts = row_counts(table[names])
    source, columns = np.repeat(np.arange(len(table)), counts), []
    for column in table.columns:
        if not pa.types.is_list(column.type):
            columns.append(column.take(source))
        elif len(entries := pc.list_flatten(column)) == len(source):
            columns.append(entries)
        else:  # some rows have no list
            lengths = _lengths(column)
            columns.append(
                entries.take(pa.array(ranges(offsets(lengths), counts), mask=(lengths == 0)[source]))
            )
    return pa.table(columns, names=table.column_names), source


def _lengths(lists: pa.ChunkedArray) -> np.ndarray:
    return pc.list_value_length(lists).fill_null(0).to_numpy().astype(np.int64)
