"""Dividing a store's rows into tasks of bounded memory, whose sums do not depend on the files' layout.

A window is a fixed range of one group's replicates, and its rows are summed together. The windows of a
cell's arms over the same range form a slab. A task reads whole slabs, so paired rows are always at hand.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa

from simstudy.engine.store.columns import parameter_column, per_parameter
from simstudy.engine.store.long import lengthened, row_counts
from simstudy.engine.store.reading import CODED_LISTS, Selection
from simstudy.engine.store.replicates import Store
from simstudy.engine.store.schema import group_keys, offsets, ranges
from simstudy.results.evaluate import WINDOW, Chunk, Columns, Reference, arrays, packed, taken, truths

LONGEST_WINDOW = 1 << 14
TASK_BYTES, _LEAST_TASK_BYTES = 16 << 20, 4 << 20
_SLAB_VALUES, _MANY_PARAMETERS = 1 << 21, 256


@dataclass(frozen=True)
class Windows:
    """Windows in the order of their slabs.

    Attributes:
        table: For each window, its `group` (a row of the design), `slab`, `start` and `length`, its `arm`
            as a number, and how many `arms` its cell has.
        levels: For each window, the design columns that are wanted.
        partners: For each reference, the number of each arm's reference arm, or -1.
        names: The column of parameters' names, if the rows are wanted by parameter.
        complete: Whether to find the replicates in which every arm succeeded.
    """

    table: Mapping[str, np.ndarray]
    levels: Columns
    partners: Mapping[Reference, np.ndarray]
    names: str | None = None
    complete: bool = False

    def part(self, start: int, stop: int) -> "Windows":
        table = {name: column[start:stop] for name, column in self.table.items()}
        return Windows(
            table, taken(self.levels, slice(start, stop)), self.partners, self.names, self.complete
        )

    def chunk(self, rows: pa.Table) -> Chunk:
        """Prepare the windows' rows for `evaluate`."""
        groups, lengths = self.table["group"], self.table["length"]
        failed, window = _failed_rows(rows, lengths.sum()), np.repeat(np.arange(len(lengths)), lengths)
        complete = self._all_succeeded(failed) if self.complete else None
        partners = {reference: self._partner_rows(arms, failed) for reference, arms in self.partners.items()}
        stored, parameters = [name for name in rows.column_names if name not in ("error", self.names)], None
        if self.names:  # one row for each parameter, in runs of one window and parameter
            rows, source = lengthened(rows.select([self.names, *stored]), self.names)
            codes, names = _coded(rows[self.names])
            run, keys = pd.factorize(window[source] * len(names) + codes)
            order = np.argsort(run.astype(np.min_scalar_type(len(keys))), kind="stable")
            groups, lengths, parameters = (
                groups[keys // len(names)],
                np.bincount(run),
                names[keys % len(names)],
            )
            own, source = taken(arrays(rows, stored), order), source[order]
            failed, window = failed[source], np.repeat(keys // len(names), lengths)
            complete = None if complete is None else complete[source]
            for reference, at in partners.items():
                index = pd.Index(source * len(names) + codes[order])
                partners[reference] = index.get_indexer(at[source] * len(names) + codes[order])
        own = {**(own if self.names else arrays(rows, stored)), **taken(self.levels, window)}
        paired = {reference: taken(own, at, at >= 0) for reference, at in partners.items()}
        return Chunk(groups, lengths, failed, {(): own, **paired}, parameters, complete)

    def _all_succeeded(self, failed: np.ndarray) -> np.ndarray:
        slab, lengths = self.table["slab"], self.table["length"]
        replicate = ranges(
            offsets(lengths)[slab.searchsorted(slab)], lengths
        )  # numbered from its slab's first row
        return np.bincount(replicate, ~failed)[replicate] == np.repeat(self.table["arms"], lengths)

    def _partner_rows(self, partner_arms: np.ndarray, failed: np.ndarray) -> np.ndarray:
        """For each row, the reference arm's row of the same replicate, or -1 if it is absent or failed."""
        slab, arm, lengths = (
            self.table["slab"] * (len(partner_arms) + 1),
            self.table["arm"],
            self.table["length"],
        )
        window = pd.Index(slab + arm).get_indexer(slab + partner_arms[arm])
        rows = ranges(offsets(lengths)[window], lengths)
        rows[rows >= np.repeat(np.where(window < 0, 0, lengths.cumsum()[window]), lengths)] = -1
        return np.where(failed[rows], -1, rows)


@dataclass(frozen=True)
class Task:
    """Some slabs, with where their rows lie. Calling it reads them, and gives them as chunks."""

    windows: Windows
    selection: Selection
    schema: pa.Schema

    def read(self) -> pa.Table:
        return self.selection.read(self.schema) if len(self.schema) else pa.table({})

    def __call__(self) -> Iterator[Chunk]:
        rows, lengths = self.read(), self.windows.table["length"]
        firsts, names = offsets(lengths), self.windows.names
        sizes = np.add.reduceat(row_counts(rows[names]), firsts) if names else lengths
        for start, stop in packed(self.windows.table["slab"], sizes, WINDOW):
            yield self.windows.part(start, stop).chunk(rows.slice(firsts[start], lengths[start:stop].sum()))


def tasks(
    store: Store,
    groups: pa.Table,
    columns: Sequence[str],
    *,
    references: Sequence[Reference] = (),
    complete: bool = False,
    whole: bool = False,
    workers: int = 1,
) -> list[Task]:
    """Tasks that read these columns of each group's first `replicates` replicates, which must be stored.

    With `whole`, each group is one window. There are enough tasks for `workers`, if there is enough to do.
    """
    stored = [name for name in columns if name not in groups.column_names]
    names = (
        parameter_column(store.results)
        if any(per_parameter(store.results.get(n, "")) for n in stored)
        else None
    )
    width = max(len(columns), 1) * (_MANY_PARAMETERS if names else 1)
    if "error" not in stored and any(e.failed for entries in store.ledger.entries.values() for e in entries):
        stored.append("error")
    fields = [*map(store.schema.field, stored), *([pa.field(names, CODED_LISTS)] if names else [])]
    numbers, index = store.catalogue.numbers(group_keys(groups)), store.catalogue.index
    table = _windows(
        groups, _places(store, numbers, groups["replicates"].to_numpy()), None if whole else width
    )
    selection, window = index.locate(
        numbers[table["group"]], table["start"], table["start"] + table["length"]
    )
    assert selection.length.sum() == table["length"].sum(), "some of the rows to summarise are not stored"
    levels = taken(arrays(groups, [name for name in columns if name in groups.column_names]), table["group"])
    partners = {reference: _partner_arms(groups, list(store.methods), reference) for reference in references}
    windows, schema = (
        Windows(table, levels, partners, names, complete),
        pa.schema(fields),
    )
    sizes = np.bincount(
        window, index.sizes(selection, [*columns, *stored]) + selection.length, len(table["group"])
    )
    share = sizes.sum() / (4 * workers) if workers > 1 else TASK_BYTES
    limit = min(TASK_BYTES, share if whole else max(share, _LEAST_TASK_BYTES))
    return [
        Task(windows.part(start, stop), selection.part(*window.searchsorted([start, stop])), schema)
        for start, stop in packed(table["slab"], sizes, limit)
    ]


def _places(store: Store, numbers: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """For each group, a number that grows with the place of its last row on disk."""
    last, group = store.catalogue.index.locate(numbers, np.maximum(counts - 1, 0), counts)
    return np.bincount(group, last.file * 2.0**32 + last.row, len(numbers))


def _windows(groups: pa.Table, places: np.ndarray, width: int | None) -> dict[str, np.ndarray]:
    """Cut the groups into windows, shorter where a slab of `width` values a row would be large."""
    cell, arm = _codes(groups["cell_id"]), _codes(groups["arm_id"])
    counts, arms = groups["replicates"].to_numpy(), np.bincount(cell)[cell]
    size = (
        np.maximum(counts, 1) if width is None else (_SLAB_VALUES // (arms * width)).clip(1, LONGEST_WINDOW)
    )
    number = -(-counts // size)
    group, nth = np.repeat(np.arange(len(counts)), number), ranges(np.zeros_like(number), number)
    place = places[np.unique(cell, return_index=True)[1]][cell]
    order = np.lexsort((nth, cell[group], place[group]))
    group, nth = group[order], nth[order]
    slab = np.cumsum((np.diff(cell[group], prepend=-1) != 0) | (np.diff(nth, prepend=-1) != 0))
    start = nth * size[group]
    length = np.minimum(size[group], counts[group] - start)
    return {
        "group": group,
        "slab": slab,
        "start": start,
        "length": length,
        "arm": arm[group],
        "arms": arms[group],
    }


def _coded(column: pa.ChunkedArray) -> tuple[np.ndarray, np.ndarray]:
    """Each text's number, and the text of each number. The last number stands for None."""
    coded = column.dictionary_encode().unify_dictionaries().combine_chunks()
    return coded.indices.fill_null(len(coded.dictionary)).to_numpy(), np.array(
        [*coded.dictionary.to_pylist(), None]
    )


def _codes(column: pa.ChunkedArray) -> np.ndarray:
    return column.combine_chunks().dictionary_encode().indices.to_numpy().astype(np.int64)


def _partner_arms(groups: pa.Table, methods: Sequence[str], reference: Reference) -> np.ndarray:
    """For each arm, the one that differs from it only by having the reference's settings, or -1."""
    arms = groups.select(methods).take(np.unique(_codes(groups["arm_id"]), return_index=True)[1]).to_pylist()
    number = {tuple(arm.values()): i for i, arm in enumerate(arms)}
    return np.array([number.get(tuple((arm | dict(reference)).values()), -1) for arm in arms])


def _failed_rows(table: pa.Table, rows: int) -> np.ndarray:
    if "error" not in table.column_names or table["error"].null_count == rows:
        return np.zeros(rows, bool)
    return truths(table["error"].is_valid().combine_chunks())
