"""Summarising a store: the lines of `summary.csv`, and the errors by which `precision` is judged."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from simstudy import atomic
from simstudy.engine.store.columns import parameter_column, per_parameter, result_types
from simstudy.engine.store.replicates import Store
from simstudy.engine.store.schema import with_counts
from simstudy.summary.declared import check_types, default_measures
from simstudy.summary.evaluate import FAILURES, NUMBERS, Lines, Spread, arrays, evaluate
from simstudy.summary.measure import Z95, Measure
from simstudy.summary.summary_file import as_csv
from simstudy.summary.tasks import tasks_for
from simstudy.summary.windows import WINDOW_FIELDS, Windows

LINES_IN_A_TASK = 4000
_TASKS_FOR_EACH_WORKER = 4


def summarise(
    store: Store, groups: pa.Table, measures: Sequence[Measure], *, workers: int = 1, spread: Spread = map
) -> pd.DataFrame:
    """The lines of `summary.csv` for each group's first `replicates` replicates, all of which must be stored.

    `spread` runs the tasks, on so many `workers`. Neither changes a bit of the result.
    """
    lines = _lines(store, groups, measures, workers, spread)
    return _labelled(groups.drop_columns(["arm_id", "replicates"]), lines).to_pandas()


def save_summary(
    store: Store,
    groups: pa.Table,
    measures: Sequence[Measure],
    path: Path,
    *,
    workers: int = 1,
    spread: Spread = map,
) -> None:
    """Write what `summarise` gives as a CSV file, whole or not at all. The workers make the text too."""
    lines = _lines(store, groups, measures, workers, spread)
    (labels,) = groups.drop_columns(["arm_id", "replicates"]).combine_chunks().to_batches()
    tasks = []
    for start in range(0, len(lines["group"]), LINES_IN_A_TASK):
        some = {name: column[start : start + LINES_IN_A_TASK] for name, column in lines.items()}
        first, last = some["group"][[0, -1]]
        packed = labels[first : last + 1].serialize()  # pickling a slice would send all the rows
        tasks.append((packed, some | {"group": some["group"] - first}))
    header = as_csv(_labelled(pa.table(labels), {name: column[:0] for name, column in lines.items()}))
    atomic.replace(path, b"".join([header, *spread(partial(_text, labels.schema.remove_metadata()), tasks)]))


def _text(schema: pa.Schema, task: tuple[pa.Buffer, Lines]) -> bytes:
    labels, lines = task
    return as_csv(_labelled(pa.table(pa.ipc.read_record_batch(labels, schema)), lines), header=False)


def _lines(
    store: Store, groups: pa.Table, measures: Sequence[Measure], workers: int, spread: Spread
) -> Lines:
    """All lines, in order. They have a `parameter` only if some result has parameters."""
    measures = measures or stored_defaults(store)
    parts = [*_passes(store, groups, measures, workers, spread), _seconds(store, groups, measures)]
    lines = _in_order(parts, measures)
    if not parameter_column(store.results):
        del lines["parameter"]
    return lines


def _labelled(labels: pa.Table, lines: Lines) -> pa.Table:
    """The lines, each with the row of `labels` that its `group` names."""
    table = labels.take(lines["group"])
    if "parameter" in lines:
        table = table.append_column("parameter", pa.array(lines["parameter"], pa.string()))
    table = table.append_column("measure", pa.array(lines["measure"], pa.string()))
    for name in NUMBERS:
        table = table.append_column(name, pa.array(lines[name], from_pandas=True))  # NaN becomes empty
    return table


def so_far(store: Store, groups: pa.Table) -> pa.Table:
    """The groups, with `replicates` cut at the first that is not stored. A group with none gets no lines."""
    unbroken, _ = store.catalogue.counts(groups)
    return with_counts(
        groups.drop_columns("replicates"), np.minimum(unbroken, groups["replicates"].to_numpy())
    )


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
        is_slow = any(measure.kind == "custom" for measure in chosen)  # its bootstrap repays small tasks
        tasks = tasks_for(
            store,
            groups,
            list(dict.fromkeys(name for measure in chosen for name in _columns(measure, types))),
            references=list(dict.fromkeys(measure.reference for measure in chosen if measure.reference)),
            complete=any(measure.complete for measure in chosen),
            whole=whole,
            at_least=_TASKS_FOR_EACH_WORKER * workers if is_slow and workers > 1 else 1,
        )
        yield evaluate(chosen, tasks, spread)


def _columns(measure: Measure, every: Iterable[str]) -> list[str]:
    """A custom measure that names no columns receives them all."""
    return list(every) if measure.kind == "custom" and not measure.inputs else measure.columns


def _in_order(parts: Sequence[Lines], measures: Sequence[Measure]) -> Lines:
    """Join lines in the order of the groups and then of the measures, with `failures` and `seconds` last."""
    parts = [part for part in parts if len(part["group"])] or parts[:1]
    if len(parts) == 1:
        return parts[0]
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
    name = seconds_name(store, [measure.name for measure in measures])
    count, total, squares = store.catalogue.seconds(store.catalogue.numbers(groups))
    mean = total / count
    error = np.sqrt(np.maximum(squares / count - mean**2, 0) / (count - 1))
    shown = np.minimum(count.astype(np.int64), groups["replicates"].to_numpy())
    group = np.flatnonzero(shown)
    numbers = zip(NUMBERS, (mean, error, mean - Z95 * error, mean + Z95 * error, shown), strict=True)
    labels = {"measure": np.full(len(group), name, object), "parameter": np.full(len(group), None)}
    return {"group": group, **labels} | {column: values[group] for column, values in numbers}


def estimates(
    measure: Measure,
    rows: pa.Table,
    settings: Mapping[str, Any],
    others: Sequence[tuple[pa.Table, Mapping[str, Any]]] = (),
) -> Lines:
    """The lines of one measure, for rows of one cell and arm as `tabulate` gives them.

    There is one line, or one for each `parameter`, or none if the measure does not apply. A paired or
    complete-case measure needs the `others`: further arms' rows of the same replicates, with their settings.
    """
    table = pa.concat_tables([rows, *(each for each, _ in others)], promote_options="permissive")
    arms, types = [settings, *(each for _, each in others)], result_types(table.schema)
    columns = dict.fromkeys(_columns(measure, [*settings, *types]))
    stored = [name for name in columns if name in types]
    names = parameter_column(types) if any(per_parameter(types[name]) for name in stored) else None
    wanted = [name for name in columns if name in settings]
    levels = arrays(pa.table({name: [arm[name] for arm in arms] for name in wanted}), wanted)
    reference = {**settings, **dict(measure.reference)}
    partner = arms.index(reference) if reference in arms else -1
    partners = {measure.reference: np.full(len(arms), partner)} if measure.reference else {}
    slab = np.zeros(len(arms), WINDOW_FIELDS)
    slab["group"] = slab["arm"] = np.arange(len(arms))
    slab["length"], slab["arms"] = len(rows), len(arms)
    windows = Windows(slab, levels, partners, names, measure.complete)
    chunks = list(windows.chunks(table.select([*stored, "error", *([names] if names else [])])))
    lines = evaluate([measure], [lambda: chunks])
    return {name: column[lines["group"] == 0] for name, column in lines.items()}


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
