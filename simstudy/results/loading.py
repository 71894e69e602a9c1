"""Reading stored rows into a DataFrame, with no more memory than the DataFrame needs."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import psutil
import pyarrow as pa

from simstudy.data.cells import shown
from simstudy.engine.design.axes import config_name, python_name
from simstudy.engine.store.columns import parameter_column, per_parameter
from simstudy.engine.store.long import lengthened, row_counts
from simstudy.engine.store.replicates import Store
from simstudy.engine.store.schema import Span, group_keys, lengths_of, ranges
from simstudy.errors import InputError, unknown

CATEGORICAL_ROWS = 1_000_000


def matching(design: pd.DataFrame, where: Mapping[str, Any]) -> np.ndarray:
    """Which rows of a table of design columns are at these levels: one, or a list, for each axis named."""
    chosen = np.ones(len(design), bool)
    for name, wanted in where.items():
        if python_name(name) not in design:
            raise unknown("axis", name, map(config_name, design.columns))
        column = design[python_name(name)]
        levels = {shown(level): level for level in column.dropna().unique()}
        for_axis = np.zeros(len(design), bool)
        for level in [wanted] if np.ndim(wanted) == 0 and not isinstance(wanted, set) else wanted:
            if level is None:
                for_axis |= column.isna().to_numpy()
            elif shown(level) in levels:
                for_axis |= (column == levels[shown(level)]).to_numpy()
            else:
                raise unknown(f"level of {name}", level, levels)
        chosen &= for_axis
    if not chosen.any():
        raise InputError("no cell of the design has all of these levels together")
    return chosen


def rows_of(store: Store, groups: pa.Table, columns: Sequence[str] | None) -> pd.DataFrame:
    """The stored rows among each group's first `replicates`, one for each parameter if a column has any."""
    schema, names = store.schema, parameter_column(store.results)
    columns = list(dict.fromkeys([columns] if isinstance(columns, str) else columns or schema.names))
    for name in set(columns) - set(schema.names):
        raise unknown("column", name, schema.names)
    if not any(name == names or per_parameter(store.results.get(name, "")) for name in columns):
        names = None
    elif names and names not in columns:
        columns.insert(0, names)
    stored = [name for name in columns if schema.names.index(name) > schema.names.index("replicate")]
    wanted = enumerate(zip(group_keys(groups), groups["replicates"].to_pylist(), strict=True))
    found = [(i, part) for i, (key, count) in wanted for part in store.ledger.present(Span(key, 0, count))]
    spans = [span for _, span in found]
    selection, lengths = store.catalogue.locate(spans), lengths_of(spans)
    fixed = sum(8 if schema.field(name).type != pa.string() else 2 for name in columns if name not in stored)
    needed = store.catalogue.index.sizes(selection, stored).sum() + fixed * lengths.sum()
    try:
        _require_memory(needed)
        table = selection.read(pa.schema(_as_read(schema.field(name)) for name in stored)) if stored else None
        replicate = (
            ranges(np.array([span.start for span in spans], np.int64), lengths)
            if "replicate" in columns
            else None
        )
        if names and table:
            counts = row_counts(table[names])
            needed = counts.sum() * (8 * len(stored) + fixed + 16) + table.nbytes
            _require_memory(needed)
            lengths = np.add.reduceat(counts, lengths.cumsum() - lengths)
            replicate = None if replicate is None else np.repeat(replicate, counts)
        if names and table is not None:
            table = lengthened(table, names)[0]
        levels = groups.take(np.array([i for i, _ in found], np.int64))
        return _frame(columns, levels, lengths, replicate, table, names)
    except MemoryError:
        raise InputError(
            f"these rows of {store.run} need about {needed / 1e9:,.1f} GB of memory, which is more than is free. "
            "Load some of them, as in load(RUN, columns=[...], N=100), or use the run's summary."
        ) from None


def _require_memory(size: float) -> None:
    if 1.25 * size > psutil.virtual_memory().available:
        raise MemoryError


def _as_read(field: pa.Field) -> pa.Field:
    """Text may pass the 2 GB that Arrow's usual type holds."""
    return field.with_type(pa.large_string()) if field.type == pa.string() else field


def _frame(
    columns: Sequence[str],
    levels: pa.Table,
    lengths: np.ndarray,
    replicate: np.ndarray | None,
    table: pa.Table | None,
    names: str | None,
) -> pd.DataFrame:
    """Put the design's `levels`, each repeated by its length, beside the results."""
    frame: dict[str, Any] = {}
    many = lengths.sum() > CATEGORICAL_ROWS
    for name in columns:
        if name == "replicate":
            frame[name] = replicate
        elif name in levels.column_names:
            level = levels.select([name]).to_pandas()[name]
            level = level.astype("category") if many and levels[name].type == pa.string() else level
            frame[name] = (
                level.array.repeat(lengths)
                if levels[name].type == pa.string()
                else level.to_numpy().repeat(lengths)
            )
        elif table is not None:
            column = table[name].cast(pa.float64()) if table[name].type == pa.null() else table[name]
            coded = many and name in ("error", "warning", names)
            frame[name] = pa.table({name: column}).to_pandas(strings_to_categorical=coded)[name]
    return pd.DataFrame(frame, copy=False)
