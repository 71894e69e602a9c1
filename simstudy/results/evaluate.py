"""Applying measures to rows that arrive in chunks, from a store or from any table."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from joblib import Parallel, delayed

from simstudy.results.measures import Z95, Measure, bias, wilson
from simstudy.results.moments import Moments

Columns = Mapping[str, tuple[np.ndarray, np.ndarray]]
"""For each name, the values and whether each is present."""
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
    plain = [
        replace(bias("", 0), inputs=m.inputs, terms=lambda x, t, *_: [x - t], where=m.where)
        if m.centred
        else m
        for m in measures
    ]
    *moments, failed = _gather(plain, {}, chunks, groups, workers)
    if again := [i for i, measure in enumerate(measures) if measure.centred]:
        centres = {j: moments[i].mean[0] for j, i in enumerate(again)}
        second = _gather([measures[i] for i in again], centres, chunks, groups, workers)
        for i, found in zip(again, second, strict=False):
            moments[i] = found
    with np.errstate(all="ignore"):
        tables = [_lines(measure, found) for measure, found in zip(measures, moments, strict=True)]
        share = failed.mean[0]
        bounds = [failed.count * bound for bound in wilson(share, failed.count)]
        error = np.sqrt(failed.count * share * (1 - share))
        tables.append(_table("failures", failed.total[0], error, *bounds, failed.count))
    table = pd.concat(tables, ignore_index=True)
    return table[table["replicates"] > 0].sort_values("group", kind="stable", ignore_index=True)


def _gather(
    measures: Sequence[Measure], centres: Mapping[int, np.ndarray], chunks: Chunks, groups: int, workers: int
) -> list[Moments]:
    """Each measure's moments, then those of failure. Chunks are absorbed in order, so sums round alike."""

    def moments_of(read: Callable[[], Chunk]) -> tuple[np.ndarray, list[Moments]]:
        chunk = read()
        with np.errstate(all="ignore"):
            found = [_moments(measure, chunk, centres.get(i)) for i, measure in enumerate(measures)]
        return chunk.groups, [*found, Moments.of([chunk.failed], np.ones_like(chunk.failed), chunk.lengths)]

    totals: list[Moments] = []
    parallel = Parallel(workers, backend="threading", return_as="generator", batch_size=1)
    for which, found in parallel(delayed(moments_of)(read) for read in chunks()):
        totals = totals or [Moments.empty(len(each.total), groups) for each in found]
        for total, each in zip(totals, found, strict=True):
            with np.errstate(all="ignore"):
                total.absorb(which, each)
    return totals or [Moments.empty(2, groups) for _ in range(len(measures) + 1)]


def _moments(measure: Measure, chunk: Chunk, centre: np.ndarray | None) -> Moments:
    valid, inputs = ~chunk.failed, []
    for reference in dict.fromkeys([(), measure.reference]):
        columns = chunk.columns[reference]
        for name in measure.columns:
            valid &= columns[name][1]
        for name, wanted in measure.where:
            valid &= columns[name][0].astype(bool, copy=False) == wanted
        inputs += [columns[s][0] if isinstance(s, str) else np.float64(s) for s in measure.inputs]
    if centre is not None:
        inputs.append(np.repeat(centre[chunk.groups], chunk.lengths))
    terms = measure.terms(*(x if measure.kind == "rate" else x.astype(float, copy=False) for x in inputs))
    for term in terms:
        if term.dtype != bool:
            valid &= ~np.isnan(term)
    return Moments.of(terms, valid, chunk.lengths)


def _lines(measure: Measure, moments: Moments) -> pd.DataFrame:
    estimate, error = measure.formula(moments)
    bounds = (
        wilson(estimate, moments.count)
        if measure.is_rate
        else (estimate - Z95 * error, estimate + Z95 * error)
    )
    return _table(measure.name, estimate, error, *bounds, moments.count)


def _table(name: str, *values: np.ndarray) -> pd.DataFrame:
    columns = dict(zip(("estimate", "mcse", "lower", "upper", "replicates"), values, strict=True))
    return pd.DataFrame({"group": np.arange(len(values[0])), "measure": name, **columns})
