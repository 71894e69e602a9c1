"""Summarising a store: the lines of `summary.csv`, and the errors by which `precision` is judged."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from simstudy import atomic
from simstudy.engine.store.columns import parameter_column
from simstudy.engine.store.schema import with_counts
from simstudy.engine.store.store import Store
from simstudy.summary.declared import default_measures
from simstudy.summary.evaluate import NUMBERS, Lines, Spread
from simstudy.summary.lines import expanded, in_order, labelled, passes
from simstudy.summary.measure import Z95, Measure
from simstudy.summary.summary_file import as_csv

LINES_IN_A_TASK = 4000
_LONGEST_LABEL = 200  # bytes. Longer text, such as a log, has no frequencies worth counting


def summarise(store: Store, groups: pa.Table, measures: Sequence[Measure]) -> pd.DataFrame:
    """The lines of `summary.csv` for each group's first `replicates` replicates, all of which are stored."""
    lines = _lines(store, groups, measures, 1, map)
    return labelled(groups.drop_columns(["arm_id", "replicates"]), lines).to_pandas()


def save_summary(
    store: Store, groups: pa.Table, measures: Sequence[Measure], path: Path, workers: int, spread: Spread
) -> None:
    """Write what `summarise` gives as a CSV file. `spread` runs the tasks, on so many `workers`."""
    lines = _lines(store, groups, measures, workers, spread)
    (labels,) = groups.drop_columns(["arm_id", "replicates"]).combine_chunks().to_batches()
    tasks = []
    for start in range(0, len(lines["group"]), LINES_IN_A_TASK):
        some = {name: column[start : start + LINES_IN_A_TASK] for name, column in lines.items()}
        first, last = some["group"][[0, -1]]
        packed = labels[first : last + 1].serialize()  # pickling a slice would send all the rows
        tasks.append((packed, some | {"group": some["group"] - first}))
    header = as_csv(labelled(pa.table(labels), {name: column[:0] for name, column in lines.items()}))
    atomic.replace(path, b"".join([header, *spread(partial(_text, labels.schema.remove_metadata()), tasks)]))


def _text(schema: pa.Schema, task: tuple[pa.Buffer, Lines]) -> bytes:
    labels, lines = task
    return as_csv(labelled(pa.table(pa.ipc.read_record_batch(labels, schema)), lines), header=False)


def _lines(
    store: Store, groups: pa.Table, measures: Sequence[Measure], workers: int, spread: Spread
) -> Lines:
    """All lines, in order. They have a `parameter` only if some result has parameters."""
    measures = expanded(store, groups, measures or stored_defaults(store))
    parts = [*passes(store, groups, measures, workers, spread), _seconds(store, groups, measures)]
    lines = in_order(parts, measures)
    if not parameter_column(store.results):
        del lines["parameter"]
    return lines


def so_far(store: Store, groups: pa.Table) -> pa.Table:
    """The groups, with `replicates` cut at the first that is not stored. A group with none gets no lines."""
    unbroken, _ = store.index.counts(groups)
    return with_counts(
        groups.drop_columns("replicates"), np.minimum(unbroken, groups["replicates"].to_numpy())
    )


def stored_defaults(store: Store) -> list[Measure]:
    """The measures of a store whose study declares none."""
    # A list of truth values is stored as numbers once a parameter has failed by NaN, and still gets a rate.
    truths = {name: dtype for name, dtype in store.manifest["results"].items() if dtype == "bool[]"}
    results = {
        name: dtype
        for name, dtype in store.results.items()
        if dtype != "str" or store.index.width(name) <= _LONGEST_LABEL
    }
    return default_measures(results | truths, store.axes | store.methods)


def seconds_name(taken: Sequence[str]) -> str:
    """The name of the measure of time, unless a result or measure of the study has `taken` it."""
    return "analyse_seconds" if "seconds" in taken else "seconds"


@np.errstate(all="ignore")
def _seconds(store: Store, groups: pa.Table, measures: Sequence[Measure]) -> Lines:
    """The mean time that `analyse` took for a replicate, in each group that was timed."""
    name = seconds_name([*store.results, *(measure.name for measure in measures)])
    count, total, squares = store.seconds(groups)
    mean = total / count
    error = np.sqrt(np.maximum(squares / count - mean**2, 0) / (count - 1))
    shown = np.minimum(count.astype(np.int64), groups["replicates"].to_numpy())
    group = np.flatnonzero(shown)
    numbers = zip(NUMBERS, (mean, error, mean - Z95 * error, mean + Z95 * error, shown), strict=True)
    labels = {"measure": np.full(len(group), name, object), "parameter": np.full(len(group), None)}
    return {"group": group, **labels} | {column: values[group] for column, values in numbers}


def worst_errors(
    store: Store, groups: pa.Table, measures: Sequence[Measure], workers: int = 1, spread: Spread = map
) -> dict[str, float]:
    """By cell_id, the largest Monte Carlo error over the arms and parameters, or infinity if it is not known.

    An arm is judged by the first of the measures that applies to it: in a null cell, by size.
    """
    measures = expanded(store, groups, measures or stored_defaults(store))
    measures = [measure for measure in measures if not measure.over]  # they need cells that may be done
    for tried in (measures[:1], measures):
        lines = pd.DataFrame(in_order(list(passes(store, groups, tried, workers, spread)), tried))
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
