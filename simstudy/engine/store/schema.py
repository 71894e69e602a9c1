"""The Arrow types of a run's columns, and the joining of design columns to results."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from simstudy.engine.design.cells import Design
from simstudy.engine.design.study import key, labels

ARROW_TYPES = {"bool": pa.bool_(), "int": pa.int64(), "float": pa.float64(), "str": pa.string()}
_CHUNK = 10_000
Group = tuple[str, str]
"""The cell_id and arm_id that some rows share."""


class Span(NamedTuple):
    """Replicates `start` to `stop - 1` of one group. Replicates count from 0."""

    group: Group
    start: int
    stop: int


@dataclass(frozen=True)
class Batch:
    """Rows, with or without their design columns. The table holds those of each span in turn."""

    spans: list[Span]
    table: pa.Table


def result_schema(columns: Mapping[str, str]) -> pa.Schema:
    """The schema of a `Batch`, given each result's type by name."""
    typed = {**columns, "error": "str", "warning": "str"}
    return pa.schema({name: ARROW_TYPES[dtype] for name, dtype in typed.items()})


def design_table(design: Design) -> pa.Table:
    """One row for each group: its keys and design columns."""
    study = design.study
    groups = [(key(cell), key(arm)) for cell, arms in design.cells.items() for arm in arms]
    table = {"cell_id": pa.array([g[0] for g in groups]), "arm_id": pa.array([g[1] for g in groups])}
    cells = [labels(cell) for cell in design.cells]
    repeats = np.repeat(np.arange(len(cells)), [len(arms) for arms in design.cells.values()])
    for name, axis in study.axes.items():
        table[name] = pa.array([cell[name] for cell in cells], ARROW_TYPES[axis.dtype.__name__]).take(repeats)
    arms = {arm: labels(arm) for arms in set(design.cells.values()) for arm in arms}
    for name, axis in study.methods.items():
        levels = [arms[arm][name] for its_arms in design.cells.values() for arm in its_arms]
        table[name] = pa.array(levels, ARROW_TYPES[axis.dtype.__name__])
    return pa.table(table)


def group_keys(groups: pa.Table) -> list[Group]:
    return list(zip(groups["cell_id"].to_pylist(), groups["arm_id"].to_pylist(), strict=True))


def with_counts(groups: pa.Table, counts: Sequence[int]) -> pa.Table:
    return groups.append_column("replicates", pa.array(counts, pa.int64()))


class Labeller:
    """Puts the design columns and replicate numbers in front of results."""

    def __init__(self, groups: pa.Table) -> None:
        self.position = {group: i for i, group in enumerate(group_keys(groups))}
        self.columns = groups.drop_columns("arm_id").combine_chunks()

    def __call__(self, spans: Sequence[Span], results: pa.Table) -> pa.Table:
        """Text columns come back dictionary-encoded, which is several times faster to write."""
        lengths = np.array([span.stop - span.start for span in spans], np.int64)
        starts = np.array([span.start for span in spans], np.int64)
        levels = self.columns.take(np.array([self.position[span.group] for span in spans], np.int64))
        table = {name: _repeated(levels[name].combine_chunks(), lengths) for name in levels.column_names}
        table["replicate"] = ranges(starts, lengths)
        return pa.table(table | {name: results[name] for name in results.column_names})


def ranges(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """The whole numbers from each start, for its length, end to end."""
    return np.arange(lengths.sum()) + np.repeat(starts - lengths.cumsum() + lengths, lengths)


def _repeated(levels: pa.Array, lengths: np.ndarray) -> pa.Array | pa.ChunkedArray:
    """Each level for its length. A column of one level is a short array many times over, which costs less."""
    total = int(lengths.sum())
    if total > _CHUNK and len(levels.unique()) == 1:
        chunk = _repeated(levels[:1], np.array([_CHUNK]))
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
