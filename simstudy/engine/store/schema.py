"""The design columns of stored rows, and the arithmetic of spans laid end to end."""

from collections.abc import Mapping, Sequence
from itertools import chain, repeat
from operator import itemgetter

import numpy as np
import pyarrow as pa

from simstudy.engine.design.axes import Axis
from simstudy.engine.design.design import Design
from simstudy.engine.design.study import Settings, key, values
from simstudy.engine.spans import Group, Span
from simstudy.engine.store.columns import ARROW_TYPES

_CHUNK, _LONG_RANGE = 10_000, 1000
TIMED_OUT = "TimedOut: ran longer than "
"""How the error of a row that passed the design's `timeout` begins."""


def design_table(design: Design) -> pa.Table:
    """One row for each group: its keys and design columns."""
    cells, arms = list(design.cells), list(chain.from_iterable(design.cells.values()))
    arm_ids = list(map(key, arms))
    distinct = dict(zip(arm_ids, arms, strict=True))
    position = {arm_id: i for i, arm_id in enumerate(distinct)}
    by_cell = _labels("cell_id", cells, design.study.axes).take(
        np.repeat(np.arange(len(cells)), list(map(len, design.cells.values())))
    )
    by_arm = _labels("arm_id", list(distinct.values()), design.study.methods).take(
        np.fromiter(map(position.__getitem__, arm_ids), np.int64, len(arm_ids))
    )
    ids = {"cell_id": by_cell["cell_id"], "arm_id": by_arm["arm_id"]}
    return pa.table(ids | {name: each[name] for each in (by_cell, by_arm) for name in each.column_names[1:]})


def _labels(id_column: str, settings: Sequence[Settings], axes: Mapping[str, Axis]) -> pa.Table:
    """A row for each of some cells or arms: its id, and the label of its level on each axis."""
    table, given = {id_column: pa.array(list(map(key, settings)), pa.string())}, list(map(values, settings))
    for name, axis in axes.items():
        levels = list(map(itemgetter(name), given))
        if axis.dtype is str:
            levels = list(map(getattr, levels, repeat("label"), levels))  # a `Level` has one
        table[name] = pa.array(levels, ARROW_TYPES[axis.dtype.__name__])
    return pa.table(table)


def coded(column: pa.ChunkedArray) -> tuple[np.ndarray, pa.Array]:
    """Number a column's values in the order in which they first appear. Also give each number's value."""
    encoded = column.combine_chunks().dictionary_encode()
    return encoded.indices.to_numpy().astype(np.int64), encoded.dictionary


def group_keys(groups: pa.Table) -> list[Group]:
    return list(zip(groups["cell_id"].to_numpy(), groups["arm_id"].to_numpy(), strict=True))


def with_counts(groups: pa.Table, counts: Sequence[int] | np.ndarray) -> pa.Table:
    return groups.append_column("replicates", pa.array(counts, pa.int64()))


def ranges(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """The whole numbers from each start, for its length, end to end.

    >>> ranges(np.array([5, 0]), np.array([2, 3]))
    array([5, 6, 0, 1, 2])
    """
    numbers = np.repeat(starts - offsets(lengths), lengths)
    numbers += np.arange(len(numbers))
    return numbers


def offsets(lengths: np.ndarray) -> np.ndarray:
    """Where each of some runs with these lengths begins, when they are laid end to end."""
    return lengths.cumsum() - lengths


def lengths_of(spans: Sequence[Span]) -> np.ndarray:
    return np.array([span.stop - span.start for span in spans], np.int64)


def failures(results: pa.Table, lengths: np.ndarray) -> np.ndarray:
    """How many rows failed in each of the spans, with these lengths, that make up the results."""
    if "error" not in results.column_names or results["error"].null_count == len(results):
        return np.zeros_like(lengths)
    return np.add.reduceat(results["error"].is_valid().to_numpy(), offsets(lengths), dtype=np.int64)


def picked(table: pa.Table, starts: np.ndarray, lengths: np.ndarray) -> pa.Table:
    """The rows in these ranges, end to end. Long ranges share the table's memory. Short ones are copied."""
    breaks = np.flatnonzero(np.r_[True, starts[1:] != (starts + lengths)[:-1]][: len(starts)])
    starts, lengths = starts[breaks], np.add.reduceat(lengths, breaks)
    if len(starts) == 1 or 0 < _LONG_RANGE * len(starts) <= lengths.sum():
        return pa.concat_tables(map(table.slice, starts.tolist(), lengths.tolist()))
    return table.take(ranges(starts, lengths))


def repeated(levels: pa.Array, lengths: np.ndarray) -> pa.Array | pa.ChunkedArray:
    """Repeat each level by its length. A long run of one level reuses one short array, which is quicker."""
    total = int(lengths.sum())
    if total > _CHUNK and len(levels.unique()) == 1:
        chunk = repeated(levels[:1], np.array([_CHUNK]))
        return pa.chunked_array([chunk[: total - start] for start in range(0, total, _CHUNK)])
    if pa.types.is_string(levels.type):
        coded = levels.dictionary_encode()
        return pa.DictionaryArray.from_arrays(_spread(coded.indices, lengths), coded.dictionary, safe=False)
    return _spread(levels, lengths)


def _spread(levels: pa.Array, lengths: np.ndarray) -> pa.Array:
    if levels.null_count == len(levels):
        return pa.nulls(lengths.sum(), levels.type)
    if levels.null_count:
        return levels.take(np.repeat(np.arange(len(levels)), lengths))
    return pa.array(np.repeat(levels.to_numpy(zero_copy_only=False), lengths))
