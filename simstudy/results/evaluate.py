"""Applying measures to rows that arrive in chunks, from a store or from any table."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from joblib import Parallel, delayed

from simstudy.results.measures import Z95, Measure, wilson
from simstudy.results.moments import Moments

WINDOW = 1 << 17
"""A group's rows are summed in runs of this many, so that sums round alike wherever the rows lie."""
Columns = Mapping[str, tuple[np.ndarray, np.ndarray | None]]
"""For each name, the values and whether each is present: None if all are."""
Reference = tuple[tuple[str, Any], ...]


@dataclass(frozen=True)
class Chunk:
    """Rows of distinct `groups`, laid end to end with these `lengths`.

    `columns[()]` holds their values, and `columns[reference]` those of that arm in the same replicates.
    """

    groups: np.ndarray
    lengths: np.ndarray
    failed: np.ndarray
    columns: Mapping[Reference, Columns]


Chunks = Callable[[], Iterable[Callable[[], Chunk]]]
"""Starts a pass over the rows, giving a function to read each chunk."""


def evaluate(measures: Sequence[Measure], chunks: Chunks, groups: int, *, workers: int = 1) -> pd.DataFrame:
    """One row for each `group` and measure that any replicate bears on, and for each group's `failures`."""
    first = [replace(m, terms=_error) if m.centred else m for m in measures]
    *moments, failed = _gather(first, {}, chunks, groups, workers)
    if again := [i for i, measure in enumerate(measures) if measure.centred]:
        centres = {j: moments[i].mean[0] for j, i in enumerate(again)}
        *second, _ = _gather([measures[i] for i in again], centres, chunks, groups, workers)
        for i, found in zip(again, second, strict=True):
            moments[i] = found
    with np.errstate(all="ignore"):
        lines = [*map(_line, measures, moments), _failures(failed)]
    estimate, mcse, lower, upper, count = (np.column_stack(each) for each in zip(*lines, strict=True))
    group, which = kept = np.nonzero(count)
    names = pd.Series([*(measure.name for measure in measures), "failures"]).array.take(which)
    values = {"estimate": estimate, "mcse": mcse, "lower": lower, "upper": upper, "replicates": count}
    return pd.DataFrame({"group": group, "measure": names} | {n: v[kept] for n, v in values.items()})


def _error(estimate: np.ndarray, true: np.ndarray, *_: np.ndarray) -> list[np.ndarray]:
    return [estimate - true]


def _gather(
    measures: Sequence[Measure], centres: Mapping[int, np.ndarray], chunks: Chunks, groups: int, workers: int
) -> list[Moments]:
    """Each measure's moments, then those of failure. Chunks are absorbed in order, so sums round alike."""

    def of_chunk(read: Callable[[], Chunk]) -> tuple[np.ndarray, list[Moments]]:
        chunk = read()
        found = [moments_of(measure, chunk, centres.get(i)) for i, measure in enumerate(measures)]
        return chunk.groups, [*found, Moments.of([chunk.failed], np.ones_like(chunk.failed), chunk.lengths)]

    totals: list[Moments] = []
    parallel = Parallel(workers, backend="threading", return_as="generator", batch_size=1)
    for which, found in parallel(delayed(of_chunk)(read) for read in chunks()):
        totals = totals or [Moments.empty(len(each.total), groups) for each in found]
        for total, each in zip(totals, found, strict=True):
            total.absorb(which, each)
    return totals or [Moments.empty(2, groups) for _ in range(len(measures) + 1)]


@np.errstate(all="ignore")
def moments_of(measure: Measure, chunk: Chunk, centre: np.ndarray | None = None) -> Moments:
    """The moments of the measure's terms in each group of a chunk, over the rows that count."""
    valid, inputs = ~chunk.failed, []
    for reference in dict.fromkeys([(), measure.reference]):
        columns = chunk.columns[reference]
        for name in measure.columns:
            if (present := columns[name][1]) is not None:
                valid &= present
        for name, wanted in measure.where:
            holds = columns[name][0].astype(bool, copy=False)
            valid &= holds if wanted else ~holds
        inputs += [columns[s][0] if isinstance(s, str) else np.float64(s) for s in measure.inputs]
    if centre is not None:
        inputs.append(np.repeat(centre[chunk.groups], chunk.lengths))
    terms = measure.terms(*(x if measure.kind == "rate" else x.astype(float, copy=False) for x in inputs))
    terms = [np.broadcast_to(term, valid.shape) for term in terms]
    for term in terms:
        if term.dtype != bool:
            valid &= ~np.isnan(term)
    return Moments.of(terms, valid, chunk.lengths)


def arrays(table: pa.Table, names: Iterable[str]) -> Columns:
    """Columns of an Arrow table, with zeros where they are null."""
    found = {}
    for name in names:
        column, present = table[name].combine_chunks(), None
        if column.null_count:
            present, column = truths(column.is_valid()), column.fill_null(pa.scalar(0).cast(column.type))
        found[name] = truths(column) if column.type == pa.bool_() else column.to_numpy(), present
    return found


def truths(column: pa.BooleanArray) -> np.ndarray:
    """Unpack Arrow's bits, which NumPy does many times faster than `to_numpy`."""
    bits = np.unpackbits(np.frombuffer(column.buffers()[1], np.uint8), bitorder="little")
    return bits[column.offset : column.offset + len(column)].view(bool)


def _line(measure: Measure, moments: Moments) -> tuple[np.ndarray, ...]:
    estimate, error = measure.formula(moments)
    if measure.is_rate:
        return estimate, error, *wilson(estimate, moments.count), moments.count
    return estimate, error, estimate - Z95 * error, estimate + Z95 * error, moments.count


def _failures(failed: Moments) -> tuple[np.ndarray, ...]:
    share, count = failed.mean[0], failed.count
    lower, upper = wilson(share, count)
    return failed.total[0], np.sqrt(count * share * (1 - share)), count * lower, count * upper, count
