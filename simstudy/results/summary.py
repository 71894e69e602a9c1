"""Summarising a store, and `summary.csv`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from joblib import Parallel, delayed
from pyarrow import csv

from simstudy import atomic
from simstudy.engine.store.columns import ARROW_TYPES, parameter_column, per_parameter, result_types
from simstudy.engine.store.replicates import Store
from simstudy.engine.store.schema import Span, group_keys, with_counts
from simstudy.errors import InputError
from simstudy.files.writing import FORMULA_START
from simstudy.results import windows
from simstudy.results.declared import check_types, default_measures
from simstudy.results.evaluate import FAILURES, NUMBERS, Spread, arrays, evaluate
from simstudy.results.measure import Z95, Measure
from simstudy.results.windows import Windows
from simstudy.results.windows import failed_rows as failed_rows

_NEEDS_APOSTROPHE = f"^({FORMULA_START}|')"


def summarise(
    store: Store,
    groups: pa.Table,
    measures: Sequence[Measure],
    *,
    workers: int = 1,
    spread: Spread | None = None,
) -> pd.DataFrame:
    """The lines of `summary.csv` for each group's first `replicates` replicates, all of which must be stored.

    The work goes to `spread`, or else to threads. The result is the same to the last bit on any `workers`.
    """
    measures = measures or stored_defaults(store)
    parts = [_lines(store, groups, measures, workers, spread), _seconds(store, groups, measures)]
    lines = pd.concat([part for part in parts if len(part)] or parts[:1]).sort_values("group", kind="stable")
    table = groups.drop_columns(["arm_id", "replicates"]).take(lines["group"].to_numpy())
    if parameter_column(store.results):
        table = table.append_column("parameter", pa.array(lines["parameter"], pa.string()))
    return pd.concat([table.to_pandas(), lines[["measure", *NUMBERS]].reset_index(drop=True)], axis=1)


def so_far(store: Store, groups: pa.Table) -> pa.Table:
    """The groups, with `replicates` cut at the first that is not stored. `summarise` leaves out those with none."""
    wanted = zip(group_keys(groups), groups["replicates"].to_pylist(), strict=True)
    counts = [next((gap.start for gap in store.ledger.missing(Span(key, 0, n))), n) for key, n in wanted]
    return with_counts(groups.drop_columns("replicates"), counts)


def stored_defaults(store: Store) -> list[Measure]:
    """The measures of a scanned store whose study declares none."""
    return default_measures(store.results, store.axes | store.methods)


def _lines(
    store: Store, groups: pa.Table, measures: Sequence[Measure], workers: int, spread: Spread | None
) -> pd.DataFrame:
    """Evaluate the measures and `failures`, in one pass for each way in which they need their rows."""
    check_types(measures, store.axes | store.methods | store.results)
    every = [*store.axes, *store.methods, *store.results]
    passes: dict[tuple[bool, bool], dict[Measure, list[str]]] = {}
    for measure in (*measures, FAILURES):
        columns = every if measure.kind == "custom" and not measure.inputs else measure.columns
        by_parameter = any(per_parameter(store.results.get(name, "")) for name in columns)
        passes.setdefault((by_parameter, bool(measure.statistic)), {})[measure] = columns
    parts = []
    for (_, whole), chosen in passes.items():
        tasks = windows.tasks(
            store,
            groups,
            list(dict.fromkeys(name for columns in chosen.values() for name in columns)),
            references=list(dict.fromkeys(m.reference for m in chosen if m.reference)),
            complete=any(measure.complete for measure in chosen),
            whole=whole,
            workers=workers,
        )
        parts.append(evaluate(list(chosen), tasks, spread or partial(_in_threads, 1 if whole else workers)))
    if len(parts) == 1:
        return parts[0]
    lines = pd.concat(parts, ignore_index=True)
    rank = pd.Index([measure.name for measure in (*measures, FAILURES)]).get_indexer(lines["measure"])
    return lines.take(np.lexsort((rank, lines["group"])))


def _in_threads(workers: int, function: Any, tasks: list[Any]) -> list[Any]:
    return Parallel(min(workers, len(tasks)), backend="threading")(map(delayed(function), tasks))


def seconds_name(store: Store, taken: Sequence[str]) -> str:
    """The name of the measure of time, which gives way to a study's own `seconds`."""
    return "analyse_seconds" if "seconds" in (*taken, *store.results) else "seconds"


@np.errstate(all="ignore")
def _seconds(store: Store, groups: pa.Table, measures: Sequence[Measure]) -> pd.DataFrame:
    """The mean time that `analyse` took for a replicate, in each group that was timed."""
    if not (timed := store.catalogue.seconds):
        return pd.DataFrame()
    count, total, squares = np.array([timed.get(key, (0, 0, 0)) for key in group_keys(groups)], float).T
    mean = total / count
    error = np.sqrt(np.maximum(squares / count - mean**2, 0) / (count - 1))
    shown = np.minimum(count.astype(np.int64), groups["replicates"].to_numpy())
    numbers = dict(zip(NUMBERS, (mean, error, mean - Z95 * error, mean + Z95 * error, shown), strict=True))
    name = seconds_name(store, [measure.name for measure in measures])
    return pd.DataFrame({"group": np.arange(len(count)), "measure": name, "parameter": None, **numbers})[
        shown > 0
    ]


def estimates(measure: Measure, rows: pa.Table, settings: Mapping[str, Any]) -> pd.DataFrame:
    """The lines of one measure, for rows of one cell and arm as `tabulate` gives them.

    There is one line, or one for each `parameter`, or none if the measure does not apply.
    """
    types = result_types(rows.schema)
    columns = [*settings, *types] if measure.kind == "custom" and not measure.inputs else measure.columns
    stored = [name for name in dict.fromkeys(columns) if name in types]
    names = parameter_column(types) if any(per_parameter(types[name]) for name in stored) else None
    levels = arrays(pa.table({n: [v] for n, v in settings.items()}), settings.keys() & set(columns))
    one = Windows({"group": np.array([0]), "length": np.array([len(rows)])}, levels, {}, names)
    chunk = one.chunk(rows.select([*stored, "error", *([names] if names else [])]))
    return evaluate([replace(measure, complete=False)], [lambda: [chunk]])


def worst_errors(
    store: Store,
    groups: pa.Table,
    measures: Sequence[Measure],
    workers: int = 1,
    spread: Spread | None = None,
) -> dict[str, float]:
    """By cell_id, the largest Monte Carlo error over the arms and parameters, or infinity if it is not known.

    An arm is judged by the first of the measures that applies to it: in a null cell, by size.
    """
    measures = measures or stored_defaults(store)
    for tried in (measures[:1], measures):
        lines = _lines(store, groups, tried, workers, spread)
        lines = lines[lines["measure"] == lines.groupby("group")["measure"].transform("first")]
        if len(measures) == 1 or not (lines["measure"] == "failures").any():
            break
    cells = groups["cell_id"].to_numpy()[lines["group"]]
    return pd.Series(_cautious(lines, measures)).groupby(cells).max().to_dict()


def _cautious(lines: pd.DataFrame, measures: Sequence[Measure]) -> np.ndarray:
    """Monte Carlo errors that luck in a small round cannot make too small.

    A rate's is taken at the point of its Wilson interval nearest a half. Values that have not varied yet
    are treated like a rate of zero, which this leaves with an error of 1.96 over the number of replicates.
    """
    count, error = lines["replicates"].to_numpy(), lines["mcse"].to_numpy()
    is_rate = lines["measure"].isin([measure.name for measure in measures if measure.is_rate])
    share = np.where(is_rate, np.clip(0.5, lines["lower"], lines["upper"]), 0)
    error = np.where(is_rate, np.sqrt(share * (1 - share) / count), np.where(error == 0, Z95 / count, error))
    return np.where(np.isnan(error) | (lines["measure"] == "failures"), np.inf, error)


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
    types = {"cell_id": "str", "parameter": "str", **design, "measure": "str", **numbers, "replicates": "int"}
    options = csv.ConvertOptions(
        column_types={name: ARROW_TYPES[dtype] for name, dtype in types.items()},
        null_values=[""],
        strings_can_be_null=True,
        quoted_strings_can_be_null=False,
    )
    try:
        table = csv.read_csv(
            path, parse_options=csv.ParseOptions(newlines_in_values=True), convert_options=options
        )
        table = table.select([n for n in table.column_names if n in types])
        table.select([name for name in types if name != "parameter"])
    except (pa.ArrowInvalid, KeyError):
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
