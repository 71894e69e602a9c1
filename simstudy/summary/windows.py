"""Windows of stored rows, and how they become the chunks that `evaluate` takes.

A window is a fixed range of one group's replicates, and its rows are summed together, so the sums do not
depend on how the rows lie in files. The windows of a cell's arms over the same range form a slab.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pyarrow as pa

from simstudy.engine.store.long import lengthened
from simstudy.engine.store.schema import offsets, ranges
from simstudy.summary.evaluate import Chunk, Columns, Reference, arrays, chunked, taken, truths

WINDOW_FIELDS = np.dtype([(name, np.int64) for name in ("group", "slab", "start", "length", "arm", "arms")])


@dataclass(frozen=True)
class Windows:
    """Windows in the order of their slabs.

    Attributes:
        table: The `WINDOW_FIELDS` of each window: its `group` (a row of the design), `slab`, `start` and
            `length`, its `arm` as a number, and how many `arms` its cell has.
        levels: For each window, the design columns that are wanted.
        partners: For each reference, the number of each arm's reference arm, or -1.
        names: The column of parameters' names, if the rows are wanted by parameter.
        complete: Whether to find the replicates in which every arm succeeded.
    """

    table: np.ndarray
    levels: Columns
    partners: Mapping[Reference, np.ndarray]
    names: str | None = None
    complete: bool = False

    def part(self, start: int, stop: int) -> "Windows":
        return replace(self, table=self.table[start:stop], levels=taken(self.levels, slice(start, stop)))

    def chunks(self, rows: pa.Table) -> Iterator[Chunk]:
        """Prepare the windows' rows for `evaluate`: in runs of one window, and one parameter if wanted."""
        lengths = self.table["length"].copy()
        failed = _failed_rows(rows, lengths.sum())
        complete = self._all_succeeded(failed) if self.complete else None
        partners = {reference: self._partner_rows(arms, failed) for reference, arms in self.partners.items()}
        stored = [name for name in rows.column_names if name not in ("error", self.names)]
        if self.names is None:
            levels = taken(self.levels, np.repeat(np.arange(len(lengths)), lengths)) if self.levels else {}
            own = {**arrays(rows, stored), **levels}
            paired = {reference: taken(own, at, at >= 0) for reference, at in partners.items()}
            yield Chunk(self.table["group"].copy(), lengths, failed, {(): own, **paired}, None, complete)
            return

        long, source = lengthened(rows.select([self.names, *stored]), self.names)
        (codes, names), values = _coded(long[self.names]), arrays(long, stored)
        window = np.repeat(np.arange(len(lengths)), lengths)
        run, keys = pd.factorize(window[source] * len(names) + codes)
        groups, parameters = self.table["group"][keys // len(names)], names[keys % len(names)]
        partners = {reference: _same_parameter(at, source, codes) for reference, at in partners.items()}
        complete = None if complete is None else complete[source]
        if (lost := _have_nan(values, ~failed[source])) is not None:  # such a parameter fails alone
            partners = {reference: np.where(lost[to], -1, to) for reference, to in partners.items()}
            if complete is not None:
                parameter = self._replicates()[source] * len(names) + codes
                complete &= ~np.isin(parameter, parameter[lost])

        def columns(at: np.ndarray, usable: np.ndarray | None = None) -> Columns:
            levels = taken(self.levels, window[source[at]], usable) if self.levels else {}
            return {**taken(values, at, usable), **levels}

        for runs, lengths, at in chunked(run):
            paired = {reference: columns(to[at], to[at] >= 0) for reference, to in partners.items()}
            marks = [None if each is None else each[at] for each in (complete, lost)]
            both = {(): columns(at), **paired}
            yield Chunk(groups[runs], lengths, failed[source[at]], both, parameters[runs], *marks)

    def _all_succeeded(self, failed: np.ndarray) -> np.ndarray:
        """For each row, whether every arm of its cell succeeded in its replicate."""
        replicate, arms = self._replicates(), np.repeat(self.table["arms"], self.table["length"])
        return np.bincount(replicate, ~failed)[replicate] == arms

    def _replicates(self) -> np.ndarray:
        """For each row, a number that only the other arms' rows of its cell and replicate share."""
        slab, lengths = self.table["slab"], self.table["length"]
        return ranges(offsets(lengths)[slab.searchsorted(slab)], lengths)

    def _partner_rows(self, partner_arms: np.ndarray, failed: np.ndarray) -> np.ndarray:
        """For each row, the reference arm's row of the same replicate, or -1 if it is absent or failed."""
        arm, lengths = self.table["arm"], self.table["length"]
        slab = self.table["slab"] * (len(partner_arms) + 1)
        partner = pd.Index(slab + arm).get_indexer(slab + partner_arms[arm])
        rows = ranges(offsets(lengths)[partner], lengths)
        ends = np.where(partner < 0, 0, lengths.cumsum()[partner])  # a partner may have fewer replicates
        rows[rows >= np.repeat(ends, lengths)] = -1
        return np.where(failed[rows], -1, rows)


def _have_nan(columns: Columns, succeeded: np.ndarray) -> np.ndarray | None:
    """Which of the rows that succeeded hold a NaN, or None if none does."""
    found = np.zeros_like(succeeded)
    for values, _ in columns.values():
        if values.dtype.kind == "f":
            found |= np.isnan(values)
    found &= succeeded
    return found if found.any() else None


def _same_parameter(partner: np.ndarray, source: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """For each long row, that of the same parameter in its replicate's `partner`, or -1.

    `source` gives the replicate of each long row, and `codes` its parameter.
    """
    first, other = offsets(np.bincount(source)), partner[source]
    found = np.minimum(np.arange(len(source)) + (first[partner] - first)[source], len(source) - 1)
    found[other < 0] = -1
    moved = np.flatnonzero(((source[found] != other) | (codes[found] != codes)) & (other >= 0))
    if len(moved):  # as a rule, both list their parameters in the same order
        width = int(codes.max()) + 1
        found[moved] = pd.Index(source * width + codes).get_indexer(other[moved] * width + codes[moved])
    return found


def _coded(column: pa.ChunkedArray) -> tuple[np.ndarray, np.ndarray]:
    """Each text's number, and the text of each number. The last number stands for None."""
    coded = column.dictionary_encode().unify_dictionaries().combine_chunks()
    texts = np.array([*coded.dictionary.to_pylist(), None])
    return coded.indices.fill_null(len(coded.dictionary)).to_numpy(), texts


def _failed_rows(table: pa.Table, rows: int) -> np.ndarray:
    if "error" not in table.column_names or table["error"].null_count == rows:
        return np.zeros(rows, bool)
    return truths(table["error"].is_valid().combine_chunks())
