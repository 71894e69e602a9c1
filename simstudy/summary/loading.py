"""Reading stored rows into a DataFrame, with no more memory than the DataFrame needs."""

from collections.abc import Container, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from simstudy.data.cells import shown
from simstudy.engine.design.axes import config_name, python_name
from simstudy.engine.store.columns import ARROW_TYPES, parameter_column, per_parameter
from simstudy.engine.store.index import keys
from simstudy.engine.store.long import lengthened, row_counts
from simstudy.engine.store.reading import CODED_LISTS, Selection
from simstudy.engine.store.schema import offsets, ranges
from simstudy.engine.store.store import Store
from simstudy.errors import InputError, unknown
from simstudy.summary.evaluate import packed
from simstudy.summary.memory import free_memory

CATEGORICAL_ROWS = 1_000_000
_READ_BYTES = 64 << 20  # columns are read a few at a time, since each is copied on its way to pandas
_BYTES_FROM_EACH_FILE = 64 << 10  # or opening the files would take longer than reading them
_HEADROOM = 1.4


def matching(design: pd.DataFrame, where: Mapping[str, Any]) -> np.ndarray:
    """Which rows of a table of design columns are at these levels: one, or a list, for each axis named."""
    chosen = np.ones(len(design), bool)
    for name, wanted in where.items():
        if python_name(name) not in design:
            raise unknown("axis", name, map(config_name, design.columns))
        column = design[python_name(name)]
        levels = {shown(level): level for level in column.dropna().unique()}
        listed = [wanted] if np.ndim(wanted) == 0 and not isinstance(wanted, set) else list(wanted)
        named = [level for level in listed if level is not None]
        for level in named:
            if shown(level) not in levels:
                raise unknown(f"level of {config_name(name)}", level, levels)
        at_level = column.isin([levels[shown(level)] for level in named]).to_numpy()
        chosen &= at_level | (column.isna().to_numpy() & (None in listed))
    if not chosen.any():
        raise InputError("no cell of the design has all of these levels together")
    return chosen


def rows_of(store: Store, groups: pa.Table, columns: Sequence[str] | None) -> pd.DataFrame:
    """The stored rows among each group's first `replicates`, one for each parameter if a column has any."""
    columns, names = _wanted(store, columns)
    labels = groups.select([name for name in columns if name in groups.column_names])
    results = [name for name in columns if name not in (*labels.column_names, "replicate")]
    index = store.index
    selection, group, first = store.locate(keys(index.numbers(groups), 0, groups["replicates"].to_numpy()))

    replicates = selection.length  # in each range of the selection
    sizes = {name: index.sizes(selection, [name]).sum() for name in results}
    label_bytes = sum(2 if field.type == pa.string() else 8 for field in labels.schema)
    row_bytes = label_bytes + 8 * ("replicate" in columns)
    needed = sum(sizes.values()) + row_bytes * replicates.sum()
    with _in_memory(needed):
        lists = selection.read(pa.schema({names: CODED_LISTS})) if names else None
    repeats = 1 if lists is None else row_counts(lists[names])
    rows = replicates if lists is None else np.add.reduceat(repeats, offsets(replicates))
    many = rows.sum() > CATEGORICAL_ROWS

    with _in_memory(needed + (row_bytes + 8 * len(results)) * (rows - replicates).sum()):
        categoricals = ["error", "warning", names] if many else []
        frame = dict(_results(selection, store.schema, sizes, lists, categoricals))
        if "replicate" in columns:
            numbers = ranges(first, replicates)
            frame["replicate"] = numbers if lists is None else numbers.repeat(repeats)
        frame.update(_labels(labels, np.bincount(group, rows, len(groups)).astype(np.int64), many))
        return pd.DataFrame({name: frame[name] for name in columns}, copy=False)


def _results(
    selection: Selection,
    schema: pa.Schema,
    sizes: Mapping[str, float],
    lists: pa.Table | None,
    categoricals: Container[str | None],
) -> Iterator[tuple[str, Any]]:
    """Read the columns whose `sizes` are given. With `lists` of the parameters' names, make them long."""
    columns, at_once = list(sizes), max(_READ_BYTES, _BYTES_FROM_EACH_FILE * len(selection.paths))
    for start, stop in packed(np.arange(len(columns)), np.array([*sizes.values()]), at_once):
        some = columns[start:stop]
        table = selection.read(pa.schema(_as_read(schema.field(name), sizes[name]) for name in some))
        if lists is not None:
            (names,) = lists.column_names
            table = table if names in some else table.append_column(names, lists[names])
            table = lengthened(table, names)[0].select(some)
        yield from table.to_pandas(categories=[name for name in some if name in categoricals]).items()
        del table
        pa.default_memory_pool().release_unused()


def _labels(labels: pa.Table, rows: np.ndarray, categorical: bool) -> Iterator[tuple[str, Any]]:
    """The design columns, with each group's labels repeated for its number of `rows`."""
    for name, column in labels.filter(rows > 0).to_pandas().items():
        if labels[name].type == pa.string():
            yield name, (column.astype("category") if categorical else column).array.repeat(rows[rows > 0])
        else:
            yield name, column.to_numpy().repeat(rows[rows > 0])


def _wanted(store: Store, columns: Sequence[str] | None) -> tuple[list[str], str | None]:
    """The columns to load, and among them the one that names the parameters, if they are loaded by those."""
    known, names = store.schema.names, parameter_column(store.results)
    typed = [columns] if isinstance(columns, str) else [] if columns is None else list(columns)
    columns = list(dict.fromkeys(name if name in known else python_name(name) for name in typed)) or known
    for name in columns:
        if name not in known:
            raise unknown("column", config_name(name), known)
    if names and (names in columns or any(per_parameter(store.results.get(name, "")) for name in columns)):
        return (columns if names in columns else [names, *columns]), names
    return columns, None


@contextmanager
def _in_memory(size: float) -> Iterator[None]:
    """Refuse rows of this many bytes if there is too little free memory, or if the body runs out of it."""
    try:
        if _HEADROOM * size > free_memory():
            raise MemoryError
        yield
    except MemoryError:
        raise InputError(
            f"these rows need about {_HEADROOM * size / 1e9:,.1f} GB of memory, which is more than is free. "
            "Load some of them, as in load(RUN, columns=[...], N=100), or use the run's summary."
        ) from None


def _as_read(field: pa.Field, size: float) -> pa.Field:
    """A result that was never given is read as floats. Text may pass the 2 GB that `pa.string` holds."""
    if field.type in (pa.null(), ARROW_TYPES["unknown[]"]):
        return field.with_type(ARROW_TYPES["float" if field.type == pa.null() else "float[]"])
    return field.with_type(pa.large_string()) if field.type == pa.string() and size > 1 << 29 else field
