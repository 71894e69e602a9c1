"""Summarising a store, and `summary.csv`."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from simstudy import atomic
from simstudy.engine.store.columns import ARROW_TYPES, parameter_column, per_parameter, result_types
from simstudy.engine.store.replicates import Store
from simstudy.engine.store.schema import Span, group_keys, with_counts
from simstudy.errors import InputError
from simstudy.files.writing import FORMULA_START
from simstudy.results import windows
from simstudy.results.declared import check_types, default_measures
from simstudy.results.evaluate import FAILURES, NUMBERS, Lines, Spread, evaluate
from simstudy.results.measure import Z95, Measure
from simstudy.results.windows import Windows

_NEEDS_APOSTROPHE = f"^({FORMULA_START}|')"


def summarise(
    store: Store,
    groups: pa.Table,
    measures: Sequence[Measure],
    *,
    workers: int = 1,
    spread: Spread = map,
) -> pd.DataFrame:
    """The lines of `summary.csv` for each group's first `replicates` replicates, all of which must be stored.

    `spread` runs the tasks, of which there are enough for `workers`. Neither changes a bit of the result.
    """
    measures = measures or stored_defaults(store)
    lines = _in_order(
        [*_passes(store, groups, measures, workers, spread), _seconds(store, groups, measures)], measures
    )
    table = groups.drop_columns(["arm_id", "replicates"]).take(lines["group"])
    for name in ["parameter", "measure"] if parameter_column(store.results) else ["measure"]:
        table = table.append_column(name, pa.array(lines[name], pa.string()))
    return table.to_pandas().assign(**{name: lines[name] for name in NUMBERS})


def so_far(store: Store, groups: pa.Table) -> pa.Table:
    """The groups, with `replicates` cut at the first that is not stored. A group with none gets no lines."""
    wanted = zip(group_keys(groups), groups["replicates"].to_pylist(), strict=True)
    counts = [next((gap.start for gap in store.ledger.missing(Span(key, 0, n))), n) for key, n in wanted]
    return with_counts(groups.drop_columns("replicates"), counts)


def stored_defaults(store: Store) -> list[Measure]:
    """The measures of a scanned store whose study declares none."""
    return default_measures(store.results, store.axes | store.methods)


def _passes(
    store: Store, groups: pa.Table, measures: Sequence[Measure], workers: int, spread: Spread
) -> Iterator[Lines]:
    """Evaluate the measures and `failures`, in one pass for each way in which they need their rows."""
    types = store.axes | store.methods | store.results
    check_types(measures, types)
    passes: dict[tuple[bool, bool], list[Measure]] = defaultdict(list)
    for measure in (*measures, FAILURES):
        by_parameter = any(per_parameter(types[name]) for name in _columns(measure, types))
        passes[by_parameter, bool(measure.statistic)].append(measure)
    for (_, whole), chosen in passes.items():
        tasks = windows.tasks(
            store,
            groups,
            list(dict.fromkeys(name for measure in chosen for name in _columns(measure, types))),
            references=list(dict.fromkeys(measure.reference for measure in chosen if measure.reference)),
            complete=any(measure.complete for measure in chosen),
            whole=whole,
            workers=workers,
        )
        yield evaluate(chosen, tasks, spread)


def _columns(measure: Measure, every: Iterable[str]) -> list[str]:
    """A custom measure that names no columns receives them all."""
    return list(every) if measure.kind == "custom" and not measure.inputs else measure.columns


def _in_order(parts: Sequence[Lines], measures: Sequence[Measure]) -> Lines:
    """Join lines in the order of the groups and then of the measures, with `failures` and `seconds` last."""
    lines = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    rank = {measure.name: i for i, measure in enumerate((*measures, FAILURES))}
    codes, names = pd.factorize(lines["measure"])
    ranks = np.array([rank.get(name, len(rank)) for name in names], np.int64)[codes]
    order = np.argsort(lines["group"] * (len(rank) + 1) + ranks, kind="stable")
    return {name: column[order] for name, column in lines.items()}


def seconds_name(store: Store, taken: Sequence[str]) -> str:
    """The name of the measure of time, unless a result or one of the measures `taken` is called `seconds`."""
    return "analyse_seconds" if "seconds" in (*taken, *store.results) else "seconds"


@np.errstate(all="ignore")
def _seconds(store: Store, groups: pa.Table, measures: Sequence[Measure]) -> Lines:
    """The mean time that `analyse` took for a replicate, in each group that was timed."""
    name, timed = seconds_name(store, [measure.name for measure in measures]), store.catalogue.seconds
    sums = [timed.get(key, (0, 0, 0)) for key in group_keys(groups)] if timed else np.zeros((len(groups), 3))
    count, total, squares = np.array(sums, float).T
    mean = total / count
    error = np.sqrt(np.maximum(squares / count - mean**2, 0) / (count - 1))
    shown = np.minimum(count.astype(np.int64), groups["replicates"].to_numpy())
    group = np.flatnonzero(shown)
    numbers = zip(NUMBERS, (mean, error, mean - Z95 * error, mean + Z95 * error, shown), strict=True)
    labels = {"measure": np.full(len(group), name, object), "parameter": np.full(len(group), None)}
    return {"group": group, **labels} | {column: values[group] for column, values in numbers}


def estimates(measure: Measure, rows: pa.Table, settings: Mapping[str, Any]) -> Lines:
    """The lines of one measure, for rows of one cell and arm as `tabulate` gives them.

    There is one line, or one for each `parameter`, or none if the measure does not apply.
    """
    types = result_types(rows.schema)
    columns = dict.fromkeys(_columns(measure, [*settings, *types]))
    stored = [name for name in columns if name in types]
    names = parameter_column(types) if any(per_parameter(types[name]) for name in stored) else None
    levels = {
        name: (np.array([settings[name] or 0]), np.array([settings[name] is not None]))
        for name in columns
        if name in settings
    }
    one = Windows({"group": np.array([0]), "length": np.array([len(rows)])}, levels, {}, names)
    chunk = one.chunk(rows.select([*stored, "error", *([names] if names else [])]))
    return evaluate([measure], [lambda: [chunk]])


def worst_errors(
    store: Store, groups: pa.Table, measures: Sequence[Measure], workers: int = 1, spread: Spread = map
) -> dict[str, float]:
    """By cell_id, the largest Monte Carlo error over the arms and parameters, or infinity if it is not known.

    An arm is judged by the first of the measures that applies to it: in a null cell, by size.
    """
    measures = measures or stored_defaults(store)
    for tried in (measures[:1], measures):
        lines = pd.DataFrame(_in_order(list(_passes(store, groups, tried, workers, spread)), tried))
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
