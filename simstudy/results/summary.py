"""Summarising a store: its rows are read in windows of replicates, the same however they were written."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from simstudy import atomic
from simstudy.engine.store.replicates import Store
from simstudy.engine.store.schema import ARROW_TYPES, Group, Span, group_keys
from simstudy.errors import InputError
from simstudy.results.declared import stored_defaults
from simstudy.results.evaluate import WINDOW, Chunk, Columns, Reference, arrays, evaluate, truths
from simstudy.results.measures import Measure

Window = tuple[int, int, int]
"""A group's position in the design, and the start and stop of some of its replicates."""
_NEEDS_APOSTROPHE = r"^(\s*[=+\-@]|['\t\r])"


def summarise(
    store: Store, groups: pa.Table, measures: Sequence[Measure], *, workers: int = 1
) -> pd.DataFrame:
    """The measures of each group's first `replicates` replicates, all of which must be stored."""
    measures = measures or stored_defaults(store.schema)
    keys, counts = group_keys(groups), groups["replicates"].to_pylist()
    names = list(dict.fromkeys(name for measure in measures for name in measure.columns))
    any_failed = any(entry.failed for key in keys for entry in store.ledger.entries.get(key, ()))
    read = store.reader([*names, "error"] if any_failed else names)
    partners = {m.reference: _partners(groups, m.reference) for m in measures if m.reference}

    def chunk(windows: list[Window]) -> Chunk:
        table = read([Span(keys[i], start, stop) for i, start, stop in windows])
        which, starts, stops = np.array(windows).T
        columns: dict[Reference, Columns] = {(): arrays(table, names)}
        for reference, partner in partners.items():
            columns[reference] = _paired(read, names, windows, [partner[i] for i in which], keys, counts)
        return Chunk(which, stops - starts, failed_rows(table, (stops - starts).sum()), columns)

    def chunks() -> Iterator[Callable[[], Chunk]]:
        return (partial(chunk, windows) for windows in chunked(store, keys, counts))

    lines = evaluate(measures, chunks, len(keys), workers=workers)
    design = groups.drop_columns(["arm_id", "replicates"]).take(lines.pop("group").to_numpy())
    return pd.concat([design.to_pandas(), lines], axis=1)


def write_summary(frame: pd.DataFrame, path: Path) -> None:
    """Write `summary.csv`, whole or not at all.

    A label that a spreadsheet would run as a formula gets an apostrophe in front. So does one that begins
    with an apostrophe, which lets `read_summary` undo this exactly.
    """
    sink = pa.BufferOutputStream()
    csv.write_csv(
        _replaced(pa.Table.from_pandas(frame, preserve_index=False), _NEEDS_APOSTROPHE, r"'\1"), sink
    )
    atomic.replace(Path(path), memoryview(sink.getvalue()))


def read_summary(path: Path, design: Mapping[str, str]) -> pd.DataFrame:
    """Read `summary.csv` back, given each design column's type by name."""
    numbers = dict.fromkeys(("estimate", "mcse", "lower", "upper"), "float")
    types = {"cell_id": "str", **design, "measure": "str", **numbers, "replicates": "int"}
    options = csv.ConvertOptions(
        column_types={name: ARROW_TYPES[dtype] for name, dtype in types.items()},
        include_columns=[*types],
        null_values=[""],
        strings_can_be_null=True,
        quoted_strings_can_be_null=False,
    )
    try:
        table = csv.read_csv(
            path, parse_options=csv.ParseOptions(newlines_in_values=True), convert_options=options
        )
    except (pa.ArrowInvalid, pa.ArrowKeyError):
        raise InputError(
            f"{path} is not as simstudy wrote it. Move it away and run the design again."
        ) from None
    return _replaced(table, "^'", "").to_pandas()


def _replaced(table: pa.Table, pattern: str, replacement: str) -> pa.Table:
    """Apply a regular expression to the distinct values of each text column."""
    for i, column in enumerate(table.columns):
        if column.type in (pa.string(), pa.large_string()):
            coded = column.combine_chunks().dictionary_encode()
            levels = pc.replace_substring_regex(coded.dictionary, pattern, replacement, max_replacements=1)
            table = table.set_column(i, table.column_names[i], levels.take(coded.indices))
    return table


def chunked(store: Store, keys: list[Group], counts: list[int]) -> Iterator[list[Window]]:
    """Pack (group, start, stop) into chunks, taking the cells in the order in which they lie on disk."""
    cells = defaultdict(list)
    for i, (cell_id, _) in enumerate(keys):
        if counts[i]:
            cells[cell_id].append(i)

    def place(members: list[int]) -> tuple[str, int]:
        last = next(store.ledger.within(Span(keys[members[0]], counts[members[0]] - 1, counts[members[0]])))
        return last.file, last.row

    chunk: dict[int, Window] = {}
    rows = 0
    for members in sorted(cells.values(), key=place):
        for start in range(0, max(counts[i] for i in members), WINDOW):
            for i in members:
                stop = min(counts[i], start + WINDOW)
                if rows >= WINDOW or i in chunk:
                    yield list(chunk.values())
                    chunk, rows = {}, 0
                if start < stop:
                    chunk[i] = i, start, stop
                    rows += stop - start
    if chunk:
        yield list(chunk.values())


def _partners(groups: pa.Table, reference: Reference) -> list[int | None]:
    """For each group, the one that differs from it only by having the reference's settings."""
    names = [name for name in groups.column_names if name not in ("arm_id", "replicates")]
    rows = list(zip(*(groups[name].to_pylist() for name in names), strict=True))
    position, wanted = {row: i for i, row in enumerate(rows)}, dict(reference)
    return [position.get(tuple(wanted.get(n, v) for n, v in zip(names, row, strict=True))) for row in rows]


def _paired(
    read: Callable[[Sequence[Span]], pa.Table],
    names: Sequence[str],
    windows: list[Window],
    partners: list[int | None],
    keys: list[Group],
    counts: list[int],
) -> Columns:
    """The partners' values in the same replicates. A group without a partner stands in, marked as absent."""
    spans, matched = [], []
    for (i, start, stop), j in zip(windows, partners, strict=True):
        shared = start if j is None else max(start, min(stop, counts[j]))
        parts = [(keys[j or 0], start, shared, True), (keys[i], shared, stop, False)]
        spans += [Span(key, a, b) for key, a, b, _ in parts if a < b]
        matched += [np.full(b - a, real) for _, a, b, real in parts]
    table = read(spans)
    usable = np.concatenate(matched) & ~failed_rows(table, len(table))
    return {
        name: (values, usable if present is None else present & usable)
        for name, (values, present) in arrays(table, names).items()
    }


def failed_rows(table: pa.Table, rows: int) -> np.ndarray:
    if "error" not in table.column_names:
        return np.zeros(rows, bool)
    return truths(table["error"].is_valid().combine_chunks())
