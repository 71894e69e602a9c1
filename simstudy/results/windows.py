"""Windows of stored rows, and how they become the chunks that `evaluate` takes.

A window is a fixed range of one group's replicates, and its rows are summed together, so the sums do not
depend on how the rows lie in files. The windows of a cell's arms over the same range form a slab.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pyarrow as pa

from simstudy.engine.store.long import lengthened
from simstudy.engine.store.schema import offsets, ranges
from simstudy.results.evaluate import Chunk, Columns, Reference, arrays, taken, truths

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

    def chunk(self, rows: pa.Table) -> Chunk:
        """Prepare the windows' rows for `evaluate`."""
        groups, lengths = self.table["group"].copy(), self.table["length"].copy()
        failed = _failed_rows(rows, lengths.sum())
        complete = self._all_succeeded(failed) if self.complete else None
        partners = {reference: self._partner_rows(arms, failed) for reference, arms in self.partners.items()}
        stored = [name for name in rows.column_names if name not in ("error", self.names)]
        if self.names is None:
            columns = self._columns(arrays(rows, stored), np.arange(len(lengths)), lengths, partners)
            return Chunk(groups, lengths, failed, columns, None, complete)

        # One row for each replicate and parameter, sorted into runs of one window and parameter.
        rows, source = lengthened(rows.select([self.names, *stored]), self.names)
        codes, names = _coded(rows[self.names])
        run, pairs = pd.factorize(np.repeat(np.arange(len(lengths)) * len(names), lengths)[source] + codes)
        window, parameter = np.divmod(pairs, len(names))
        order = np.argsort(run.astype(np.min_scalar_type(len(pairs))), kind="stable")
        source, lengths = source[order], np.bincount(run)
        if partners:
            codes = codes[order]
            index = pd.Index(source * len(names) + codes)
            partners = {to: index.get_indexer(at[source] * len(names) + codes) for to, at in partners.items()}
        columns = self._columns(taken(arrays(rows, stored), order), window, lengths, partners)
        complete = None if complete is None else complete[source]
        return Chunk(groups[window], lengths, failed[source], columns, names[parameter], complete)

    def _columns(
        self,
        stored: Columns,
        window: np.ndarray,
        lengths: np.ndarray,
        partners: Mapping[Reference, np.ndarray],
    ) -> dict[Reference, Columns]:
        """Add the design columns, and each reference arm's values. Run i has `lengths[i]` of `window[i]`."""
        own = {**stored, **taken(self.levels, np.repeat(window, lengths))} if self.levels else stored
        return {(): own} | {reference: taken(own, at, at >= 0) for reference, at in partners.items()}

    def _all_succeeded(self, failed: np.ndarray) -> np.ndarray:
        """For each row, whether every arm of its cell succeeded in its replicate."""
        slab, lengths = self.table["slab"], self.table["length"]
        first_of_slab = offsets(lengths)[slab.searchsorted(slab)]
        replicate = ranges(first_of_slab, lengths)
        return np.bincount(replicate, ~failed)[replicate] == np.repeat(self.table["arms"], lengths)

    def _partner_rows(self, partner_arms: np.ndarray, failed: np.ndarray) -> np.ndarray:
        """For each row, the reference arm's row of the same replicate, or -1 if it is absent or failed."""
        arm, lengths = self.table["arm"], self.table["length"]
        slab = self.table["slab"] * (len(partner_arms) + 1)
        partner = pd.Index(slab + arm).get_indexer(slab + partner_arms[arm])
        rows = ranges(offsets(lengths)[partner], lengths)
        ends = np.where(partner < 0, 0, lengths.cumsum()[partner])  # a partner may have fewer replicates
        rows[rows >= np.repeat(ends, lengths)] = -1
        return np.where(failed[rows], -1, rows)


def _coded(column: pa.ChunkedArray) -> tuple[np.ndarray, np.ndarray]:
    """Each text's number, and the text of each number. The last number stands for None."""
    coded = column.dictionary_encode().unify_dictionaries().combine_chunks()
    texts = np.array([*coded.dictionary.to_pylist(), None])
    return coded.indices.fill_null(len(coded.dictionary)).to_numpy(), texts


def _failed_rows(table: pa.Table, rows: int) -> np.ndarray:
    if "error" not in table.column_names or table["error"].null_count == rows:
        return np.zeros(rows, bool)
    return truths(table["error"].is_valid().combine_chunks())
