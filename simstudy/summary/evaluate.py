"""Applying measures to rows that arrive in chunks, from a store or from any table."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from simstudy.engine.store.schema import offsets
from simstudy.summary.measure import Z95, Measure, wilson
from simstudy.summary.moments import Moments

CHUNK_ROWS = 1 << 17
"""About how many rows make a chunk."""
FAILURES = Measure(name="failures", kind="failures", inputs=())
NUMBERS = ("estimate", "mcse", "lower", "upper", "replicates")
Columns = Mapping[str, tuple[np.ndarray, np.ndarray | None]]
"""For each name, the values and whether each is present: None if all are."""
Reference = tuple[tuple[str, Any], ...]


@dataclass(frozen=True)
class Chunk:
    """Runs of rows, laid end to end. Run i has `lengths[i]` rows of `groups[i]`, and of `parameters[i]`.

    `columns[()]` holds their values, and `columns[reference]` those of that arm in the same replicates.
    `complete` says of each row whether every arm succeeded in its replicate.
    """

    groups: np.ndarray
    lengths: np.ndarray
    failed: np.ndarray
    columns: Mapping[Reference, Columns]
    parameters: np.ndarray | None = None
    complete: np.ndarray | None = None


Task = Callable[[], Iterable[Chunk]]
"""Reads some chunks. It may be called twice, and in another process."""
Lines = dict[str, np.ndarray]
"""The columns `group`, `measure`, `parameter` and `NUMBERS`."""
Spread = Callable[[Callable[[Any], Any], list[Any]], Iterable[Any]]
"""Like `map`, but it may use other threads or processes."""


class _Runs(NamedTuple):
    """The group and parameter of some runs, and for each measure their `Moments` or their statistics."""

    groups: np.ndarray
    parameters: np.ndarray
    found: list[Any]

    @classmethod
    def joined(cls, parts: Sequence["_Runs"]) -> "_Runs":
        groups, parameters, found = zip(*parts, strict=True)
        by_measure = [
            Moments.joined(each) if isinstance(each[0], Moments) else np.concatenate(each)
            for each in zip(*found, strict=True)
        ]
        return cls(np.concatenate(groups), np.concatenate(parameters), by_measure)


def evaluate(measures: Sequence[Measure], tasks: Sequence[Task], spread: Spread = map) -> Lines:
    """One line for each `group`, `measure` and `parameter` that any row bears on, in that order.

    The result depends on how each group's rows are cut into runs, but not on how runs are packed into tasks.
    If a measure has a `statistic`, each group and parameter must be one run.
    """
    if not tasks:
        types = {"group": int, "measure": object, "parameter": object, **dict.fromkeys(NUMBERS, float)}
        return {name: np.empty(0, dtype) for name, dtype in (types | {"replicates": int}).items()}
    first = [replace(m, terms=_error) if m.centred else m for m in measures]
    by_task = list(spread(partial(_runs_of_task, first), [(task, None) for task in tasks]))
    runs = _Runs.joined(by_task)
    unit, groups_of_units, names_of_units = _units(runs.groups, runs.parameters)
    totals = [each.pooled(unit) if isinstance(each, Moments) else each for each in runs.found]
    if centred := [i for i, measure in enumerate(measures) if measure.centred]:
        # These need a second pass, since their terms depend on the mean error that the first pass found.
        centres = np.array([totals[i].mean[0][unit] for i in centred])
        shares = np.split(centres, np.cumsum([len(each.groups) for each in by_task])[:-1], axis=1)
        second = partial(_runs_of_task, [measures[i] for i in centred])
        runs = _Runs.joined(list(spread(second, list(zip(tasks, shares, strict=True)))))
        for i, moments in zip(centred, runs.found, strict=True):
            totals[i] = moments.pooled(unit)
    numbers = np.array([*map(_line, measures, totals)])  # (measures, NUMBERS, units)
    which, units = np.nonzero(numbers[:, -1])
    order = np.argsort(groups_of_units[units], kind="stable")
    which, units = which[order], units[order]
    return {
        "group": groups_of_units[units],
        "measure": np.array([measure.name for measure in measures], object)[which],
        "parameter": names_of_units[units],
        **dict(zip(NUMBERS, numbers[which, :, units].T, strict=True)),
        "replicates": numbers[which, -1, units].astype(np.int64),
    }


def _error(estimate: np.ndarray, true: np.ndarray, *_: np.ndarray) -> list[np.ndarray]:
    return [estimate - true]


def _units(groups: np.ndarray, names: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Number the runs by group and parameter as they first appear. Also give each number's group and name."""
    codes, distinct = pd.factorize(names)
    unit = pd.factorize(groups * (len(distinct) + 1) + codes)[0]
    firsts = np.unique(unit, return_index=True)[1]
    return unit, groups[firsts], names[firsts]


def _runs_of_task(measures: Sequence[Measure], work: tuple[Task, np.ndarray | None]) -> _Runs:
    """Apply the measures to a task's chunks. For centred measures, `work` has the centre of each run too."""
    (task, centres), parts, start = work, [], 0
    for chunk in task():
        stop = start + len(chunk.groups)
        own = [None] * len(measures) if centres is None else centres[:, start:stop]
        found = [
            _statistics(measure, chunk) if measure.statistic else _moments(measure, chunk, centre)
            for measure, centre in zip(measures, own, strict=True)
        ]
        parameters = np.full(len(chunk.groups), None) if chunk.parameters is None else chunk.parameters
        parts.append(_Runs(chunk.groups, parameters, found))
        start = stop
    return _Runs.joined(parts)


@np.errstate(all="ignore")
def _moments(measure: Measure, chunk: Chunk, centres: np.ndarray | None) -> Moments:
    """The moments of the measure's terms in each run of a chunk, over the rows that count."""
    if measure.kind == "failures":
        return Moments.of([chunk.failed], np.ones_like(chunk.failed), chunk.lengths)
    extra = [] if centres is None else [np.repeat(centres, chunk.lengths)]
    return Moments.of(*_terms(measure, chunk, extra), chunk.lengths)


def _counted(measure: Measure, chunk: Chunk) -> np.ndarray:
    """Which rows count: those that succeeded, have the measure's columns, and meet its conditions."""
    valid = chunk.complete.copy() if measure.complete and chunk.complete is not None else ~chunk.failed
    for reference in dict.fromkeys([(), measure.reference]):
        columns = chunk.columns[reference]
        for name in measure.columns:
            if (present := columns[name][1]) is not None:
                valid &= present
        for name, wanted in measure.where:
            holds = columns[name][0].astype(bool, copy=False)
            valid &= holds if wanted else ~holds
    return valid


def _terms(measure: Measure, chunk: Chunk, extra: list[np.ndarray]) -> tuple[list[np.ndarray], np.ndarray]:
    """The measure's terms in each row, and which rows count."""
    valid = _counted(measure, chunk)
    inputs = [
        chunk.columns[reference][source][0] if isinstance(source, str) else np.float64(source)
        for reference in dict.fromkeys([(), measure.reference])
        for source in measure.inputs
    ]
    inputs = inputs if measure.kind == "rate" else [each.astype(float, copy=False) for each in inputs]
    terms = [np.broadcast_to(term, valid.shape) for term in measure.terms(*inputs, *extra)]
    for term in terms:
        if term.dtype != bool:
            valid &= ~np.isnan(term)
    return terms, valid


@np.errstate(all="ignore")
def _statistics(measure: Measure, chunk: Chunk) -> np.ndarray:
    """(runs, 3): the estimate, its error, and the number of rows, which is 0 if there is no estimate."""
    assert measure.statistic
    if measure.kind == "custom":
        values, valid = _frame(chunk, measure.columns if measure.inputs else None), _counted(measure, chunk)
    else:
        (values, *_), valid = _terms(measure, chunk, [])
    found = np.zeros((len(chunk.lengths), 3))
    for i, (stop, length) in enumerate(zip(chunk.lengths.cumsum(), chunk.lengths, strict=True)):
        if len(rows := stop - length + np.flatnonzero(valid[stop - length : stop])):
            own = values.take(rows)
            estimate, error = measure.statistic(
                own.reset_index(drop=True) if measure.kind == "custom" else own
            )
            found[i] = estimate, error, 0 if np.isnan(estimate) else len(rows)
    return found


def _frame(chunk: Chunk, names: Iterable[str] | None) -> Any:
    """These columns of a chunk, or all, as a DataFrame with NaN where a value does not apply."""
    frame = {}
    for name in names or chunk.columns[()]:
        values, present = chunk.columns[()][name]
        if present is not None and not (present | chunk.failed).all():
            values = np.where(present, values, np.nan)
        frame[name] = values
    return pd.DataFrame(frame)


@np.errstate(all="ignore")
def _line(measure: Measure, found: Any) -> tuple[np.ndarray, ...]:
    """The `NUMBERS` of each group and parameter, from its moments or statistics."""
    if measure.kind == "failures":
        share, count = found.mean[0], found.count
        lower, upper = wilson(share, count)
        return found.total[0], np.sqrt(count * share * (1 - share)), count * lower, count * upper, count
    estimate, error, count = found.T if measure.statistic else (*measure.formula(found), found.count)
    if measure.is_rate:
        return estimate, error, *wilson(estimate, count), count
    return estimate, error, estimate - Z95 * error, estimate + Z95 * error, count


def packed(slabs: np.ndarray, sizes: np.ndarray, limit: float) -> list[tuple[int, int]]:
    """Cut some runs into ranges whose sizes add up to about `limit`. Runs of one slab stay together."""
    firsts = np.flatnonzero(np.diff(slabs, prepend=-1))
    cuts = firsts[np.flatnonzero(np.diff(offsets(sizes)[firsts] // limit, prepend=-1))]
    return list(pairwise([*cuts.tolist(), len(slabs)]))


def chunked(run: np.ndarray) -> Iterator[tuple[slice, np.ndarray, np.ndarray]]:
    """Sort rows by their `run`, a number from 0. Yield each chunk's runs, their lengths, and its rows."""
    order, lengths = np.argsort(run.astype(np.min_scalar_type(run.max())), kind="stable"), np.bincount(run)
    firsts = np.append(offsets(lengths), len(run))
    for start, stop in packed(np.arange(len(lengths)), lengths, CHUNK_ROWS):
        yield slice(start, stop), lengths[start:stop], order[firsts[start] : firsts[stop]]


def taken(columns: Columns, at: np.ndarray | slice, usable: np.ndarray | None = None) -> Columns:
    """The columns' values at some rows. Those that are not `usable` count as absent."""
    found = {}
    for name, (values, present) in columns.items():
        there = usable if present is None else present[at] if usable is None else present[at] & usable
        found[name] = values[at], there
    return found


def arrays(table: pa.Table, names: Iterable[str]) -> Columns:
    """Columns of an Arrow table, with zeros where they are null."""
    found = {}
    for name in names:
        column, present = table[name].combine_chunks(), None
        if column.null_count:
            column = column.cast(pa.float64()) if column.type == pa.null() else column
            present, column = truths(column.is_valid()), column.fill_null(pa.scalar(0).cast(column.type))
        found[name] = truths(column) if column.type == pa.bool_() else column.to_numpy(False), present
    return found


def truths(column: pa.BooleanArray) -> np.ndarray:
    """Unpack Arrow's bits, which NumPy does many times faster than `to_numpy`."""
    bits = np.unpackbits(np.frombuffer(column.buffers()[1], np.uint8), bitorder="little")
    return bits[column.offset : column.offset + len(column)].view(bool)
