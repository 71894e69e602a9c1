"""Dividing a store's rows into tasks of bounded memory. A task reads whole slabs (see `windows`)."""

import pickle
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from simstudy.engine.store.columns import parameter_column, per_parameter
from simstudy.engine.store.index import Index, keys
from simstudy.engine.store.long import row_counts
from simstudy.engine.store.parquet import ROW_GROUP_ROWS
from simstudy.engine.store.reading import CODED_LISTS, Selection
from simstudy.engine.store.schema import coded, offsets, ranges
from simstudy.engine.store.store import Store
from simstudy.summary.evaluate import CHUNK_ROWS, Chunk, Reference, arrays, packed, taken
from simstudy.summary.windows import WINDOW_FIELDS, Windows

LONGEST_WINDOW = 1 << 14
_SLAB_VALUES, _MANY_PARAMETERS = 1 << 21, 256
_USUAL_TASKS = 32
_LEAST_BYTES, _MOST_BYTES = 4 << 20, 16 << 20
_BYTES_IF_SCATTERED = 64 << 20
_OPENING_ROWS = 10_000  # opening a file takes about as long as reading so many rows


@dataclass(frozen=True)
class SlabReader:
    """One task of a summary: some slabs, and where their rows lie. Calling it reads them as chunks."""

    windows: Windows
    selection: Selection
    schema: pa.Schema

    def __reduce__(self) -> tuple[Any, ...]:
        """A task is plain data, which pickle writes in half the time that cloudpickle takes."""
        return _unpickled, (pickle.dumps((self.windows, self.selection, self.schema)),)

    def read(self) -> pa.Table:
        return self.selection.read(self.schema) if len(self.schema) else pa.table({})

    def __call__(self) -> Iterator[Chunk]:
        rows, lengths = self.read(), self.windows.table["length"]
        firsts, names = offsets(lengths), self.windows.names
        sizes = np.add.reduceat(row_counts(rows[names]), firsts) if names else lengths
        for start, stop in packed(self.windows.table["slab"], sizes, CHUNK_ROWS):
            its_rows = rows.slice(firsts[start], lengths[start:stop].sum())
            yield from self.windows.part(start, stop).chunks(its_rows)


def _unpickled(fields: bytes) -> SlabReader:
    return SlabReader(*pickle.loads(fields))


def tasks_for(
    store: Store,
    groups: pa.Table,
    columns: Sequence[str],
    *,
    references: Sequence[Reference] = (),
    complete: bool = False,
    whole: bool = False,
    at_least: int = 1,
) -> list[SlabReader]:
    """Tasks that read these columns of each group's first `replicates` replicates, which must be stored.

    Args:
        references: The arms with which rows are to be paired.
        complete: Whether to find the replicates in which every arm succeeded.
        whole: Whether each group must be one window.
        at_least: About how many tasks to make, however few rows there are.
    """
    index, numbers = store.index, store.index.numbers(groups)
    settings = [name for name in columns if name in groups.column_names]
    stored = [name for name in columns if name not in settings]
    by_parameter = any(per_parameter(store.results.get(name, "")) for name in stored)
    names = parameter_column(store.results) if by_parameter else None
    if "error" not in stored and index.any_failed():
        stored.append("error")
    schema = pa.schema([*map(store.schema.field, stored), *([(names, CODED_LISTS)] if names else [])])

    values_in_a_row = max(len(columns), 1) * (_MANY_PARAMETERS if names else 1)
    table = _windows(groups, None if whole else values_in_a_row, index, numbers)
    selection, window, _ = store.locate(
        keys(numbers[table["group"]], table["start"], table["start"] + table["length"])
    )
    assert selection.length.sum() == table["length"].sum(), "some rows to summarise are not stored"
    levels = taken(arrays(groups, settings), table["group"])
    partners = {reference: _partner_arms(groups, list(store.methods), reference) for reference in references}
    windows = Windows(table, levels, partners, names, complete)

    truths = [field.name for field in schema if field.type == pa.bool_()]  # each is half the work of a number
    sizes = index.sizes(selection, [name for name in stored if name not in truths])
    sizes = np.bincount(window, sizes, len(table)) + (4 * len(truths) + 1) * table["length"]

    def divided(limit: float) -> list[SlabReader]:
        return [
            SlabReader(
                windows.part(start, stop),
                selection.part(*window.searchsorted([start, stop])),
                schema,
            )
            for start, stop in packed(table["slab"], sizes, limit)
        ]

    usual = _MOST_BYTES if names else np.clip(sizes.sum() / _USUAL_TASKS, _LEAST_BYTES, _MOST_BYTES)
    tasks = divided(min(usual, sizes.sum() / at_least + 1))
    return divided(_BYTES_IF_SCATTERED) if at_least == 1 and _are_scattered(tasks, selection) else tasks


def _are_scattered(tasks: Sequence[SlabReader], whole: Selection) -> bool:
    """Whether the tasks would spend most of their time rereading files, as after many extensions."""
    rows, files = int(whole.length.sum()), int(np.count_nonzero(np.bincount(whole.file)))
    reopened = sum(len(task.selection.paths) for task in tasks) - files
    return reopened > 0 and reopened * (_OPENING_ROWS + min(rows / files, ROW_GROUP_ROWS)) > 3 * rows


def _windows(groups: pa.Table, values_in_a_row: int | None, index: Index, numbers: np.ndarray) -> np.ndarray:
    """Cut the groups into windows, which are shorter where a slab would be large. None leaves them whole."""
    cell, arm = coded(groups["cell_id"])[0], coded(groups["arm_id"])[0]
    counts, arms = groups["replicates"].to_numpy(), np.bincount(cell)[cell]
    if values_in_a_row is None:
        size = np.maximum(counts, 1)
    else:
        size = (_SLAB_VALUES // (arms * values_in_a_row)).clip(1, LONGEST_WINDOW)
    in_group = -(-counts // size)
    group, nth = np.repeat(np.arange(len(counts)), in_group), ranges(np.zeros_like(in_group), in_group)
    start = nth * size[group]
    length = np.minimum(size[group], counts[group] - start)
    slab = _slabs(cell[group], nth, index.places(numbers[group], start + length - 1))

    table, order = np.empty(len(group), WINDOW_FIELDS), np.argsort(slab, kind="stable")
    table["group"], table["slab"] = group[order], slab[order]
    table["start"], table["length"] = start[order], length[order]
    table["arm"], table["arms"] = arm[table["group"]], arms[table["group"]]
    return table


def _slabs(cell: np.ndarray, nth: np.ndarray, place: np.ndarray) -> np.ndarray:
    """The slab of each window, given its cell, which of its group's windows it is, and its `place` on disk.

    Slabs are numbered as they lie on disk, so that a task needs few files. But those of one cell keep the
    order of their replicates, in which their sums must be pooled.
    """
    in_cell = np.zeros(cell.max(initial=0) + 1, np.int64)
    np.maximum.at(in_cell, cell, nth + 1)
    by_cell, slab_place = offsets(in_cell)[cell] + nth, np.zeros(in_cell.sum(), np.int64)
    np.maximum.at(slab_place, by_cell, place)
    cell_of_slab = np.repeat(np.arange(len(in_cell)), in_cell)
    latest_so_far = pd.Series(slab_place).groupby(cell_of_slab).cummax().to_numpy()
    return np.argsort(np.argsort(latest_so_far, kind="stable"))[by_cell]


def _partner_arms(groups: pa.Table, methods: Sequence[str], reference: Reference) -> np.ndarray:
    """For each arm, the one that differs from it only by having the reference's settings, or -1."""
    firsts = np.unique(coded(groups["arm_id"])[0], return_index=True)[1]
    arms = groups.select(methods).take(firsts).to_pylist()
    number = {tuple(arm.values()): i for i, arm in enumerate(arms)}
    return np.array([number.get(tuple((arm | dict(reference)).values()), -1) for arm in arms])
