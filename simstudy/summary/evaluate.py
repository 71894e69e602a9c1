"""Applying measures to rows that arrive in chunks, from a store or from any table."""

from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from simstudy.engine.design.conditions import Condition
from simstudy.engine.store.schema import offsets
from simstudy.summary.measure import Measure, wilson
from simstudy.summary.moments import Moments, RunningMoments

CHUNK_ROWS = 1 << 17
"""About how many rows make a chunk."""
_RUNS_HELD = 5_000
FAILURES = Measure(name="failures", kind="failures", inputs=())
PARAMETER_FAILURES = Measure(name="failures", kind="parameter_failures", inputs=())
"""The replicates that succeeded but for one parameter. Only a parameter that has some gets a line."""
NUMBERS = ("estimate", "mcse", "lower", "upper", "replicates")
Columns = Mapping[str, tuple[np.ndarray, np.ndarray | None]]
"""For each name, the values and whether each is present: None if all are."""
Reference = tuple[tuple[str, Any], ...]


@dataclass(frozen=True)
class Chunk:
    """Runs of rows, laid end to end. Run i has `lengths[i]` rows of `groups[i]`, and of `parameters[i]`.

    `columns[()]` holds their values, and `columns[reference]` those of that arm in the same replicates.
    `complete` says of each row whether every arm succeeded in its replicate, and `lost` whether its own
    parameter failed in a replicate that did not.
    """

    groups: np.ndarray
    lengths: np.ndarray
    failed: np.ndarray
    columns: Mapping[Reference, Columns]
    parameters: np.ndarray | None = None
    complete: np.ndarray | None = None
    lost: np.ndarray | None = None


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


class _Units(dict[tuple[int, str | None], int]):
    """Numbers each *unit*, which is a group and one of its parameters, in the order in which they appear."""

    def numbers(self, groups: np.ndarray, parameters: np.ndarray) -> np.ndarray:
        units = zip(groups.tolist(), parameters.tolist(), strict=True)
        return np.array([self.setdefault(unit, len(self)) for unit in units], np.int32)


def evaluate(measures: Sequence[Measure], tasks: Sequence[Task], spread: Spread = map) -> Lines:
    """One line for each `group`, `measure` and `parameter` that any row bears on, in that order.

    The result depends on how each group's rows are cut into runs, but not on how runs are packed into tasks.
    If a measure has a `statistic`, each group and parameter must be one run.
    """
    if not tasks:
        types = {"group": int, "measure": object, "parameter": object, **dict.fromkeys(NUMBERS, float)}
        return {name: np.empty(0, dtype) for name, dtype in (types | {"replicates": int}).items()}
    first = [replace(m, terms=_error) if m.centred else m for m in measures]
    known = _Units()
    totals, by_task = _totals(first, [(task, None) for task in tasks], known, spread)
    if centred := [i for i, measure in enumerate(measures) if measure.centred]:
        # These need a second pass, since their terms depend on the mean error that the first pass found.
        centres = np.array([totals[i].mean[0] for i in centred])
        work = [(task, centres[:, units]) for task, units in zip(tasks, by_task, strict=True)]
        for i, moments in zip(
            centred, _totals([measures[i] for i in centred], work, known, spread)[0], strict=True
        ):
            totals[i] = moments
    groups_of_units = np.array([group for group, _ in known], np.int64)
    names_of_units = np.array([name for _, name in known], object)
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


def _totals(
    measures: Sequence[Measure], work: list[Any], known: _Units, spread: Spread
) -> tuple[list[Any], list[np.ndarray]]:
    """Each measure's moments or statistics for every unit, and the unit of each run of each task.

    The runs are added up as they arrive, so that memory does not grow with the replicates.
    """
    totals: list[Any] = []
    by_task, waiting, held = [], [], 0
    for runs in spread(partial(_runs_of_task, measures), work):
        by_task.append(known.numbers(runs.groups, runs.parameters))
        waiting.append(runs.found)
        held += len(runs.groups)
        if held < _RUNS_HELD and len(by_task) < len(work):
            continue
        found, units = _joined(waiting), np.concatenate(by_task[-len(waiting) :])
        totals = totals or [RunningMoments(each) if isinstance(each, Moments) else [] for each in found]
        for total, each in zip(totals, found, strict=True):
            if isinstance(each, Moments):
                total.add(each, units)
            else:
                total.append(each)
        waiting, held = [], 0
    return [
        np.concatenate(each) if isinstance(each, list) else each.result(len(known)) for each in totals
    ], by_task


def _joined(parts: Sequence[list[Any]]) -> list[Any]:
    """For each measure, the moments or statistics of all the parts' runs."""
    return [
        Moments.joined(each) if isinstance(each[0], Moments) else np.concatenate(each)
        for each in zip(*parts, strict=True)
    ]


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
    groups, names, by_chunk = zip(*parts, strict=True)
    return _Runs(np.concatenate(groups), np.concatenate(names), _joined(by_chunk))


@np.errstate(all="ignore")
def _moments(measure: Measure, chunk: Chunk, centres: np.ndarray | None) -> Moments:
    """The moments of the measure's terms in each run of a chunk, over the rows that count."""
    if measure.kind == "failures":
        return Moments.of([chunk.failed], np.ones_like(chunk.failed), chunk.lengths)
    if measure.kind == "parameter_failures":
        lost = np.zeros_like(chunk.failed) if chunk.lost is None else chunk.lost
        return Moments.of([lost], ~chunk.failed, chunk.lengths)
    extra = [] if centres is None else [np.repeat(centres, chunk.lengths)]
    return Moments.of(*_terms(measure, chunk, extra), chunk.lengths, measure.squared)


def counted(measure: Measure, chunk: Chunk) -> np.ndarray:
    """Which rows count: those that succeeded, have the measure's columns, and meet its conditions."""
    valid = chunk.complete.copy() if measure.complete and chunk.complete is not None else ~chunk.failed
    if chunk.lost is not None:
        valid &= ~chunk.lost
    for reference in dict.fromkeys([(), measure.reference]):
        columns = chunk.columns[reference]
        if chunk.parameters is not None and "parameter" in measure.columns:
            columns = {"parameter": (chunk.parameters.repeat(chunk.lengths), None), **columns}
        for name in measure.required:
            if (present := columns[name][1]) is not None:
                valid &= present
        # The reference arm has other settings than those which pick the arm to compare with it.
        keep_chosen(valid, measure, columns, ignored=dict(reference))
    return valid


def keep_chosen(valid: np.ndarray, measure: Measure, columns: Columns, ignored: Container[str] = ()) -> None:
    """Unmark the rows that the measure's `when` leaves out, apart from its terms on `ignored` columns."""
    for name, wanted in measure.where:
        if name not in ignored:
            values = columns[name][0]
            valid &= (values.astype(bool, copy=False) if isinstance(wanted, bool) else values) == wanted
    for condition in measure.conditions:
        if not any(name in ignored for name in condition.names):
            rows = np.flatnonzero(valid)
            valid[rows] = _holds(condition, taken({n: columns[n] for n in condition.names}, rows), len(rows))


def _holds(condition: Condition, columns: Columns, length: int) -> np.ndarray:
    """Whether it holds in each row. It is evaluated only where a value changes, which axes seldom do."""
    changes = np.arange(length) == 0
    for each in (array for pair in columns.values() for array in pair if array is not None):
        changes[1:] |= each[1:] != each[:-1]
    at = np.flatnonzero(changes)
    levels = {
        name: (values if present is None else np.ma.array(values, mask=~present)).tolist()
        for name, (values, present) in taken(columns, at).items()
    }
    found = [condition.holds({name: each[i] for name, each in levels.items()}) for i in range(len(at))]
    return np.array(found, bool)[changes.cumsum() - 1]


def _terms(measure: Measure, chunk: Chunk, extra: list[np.ndarray]) -> tuple[list[np.ndarray], np.ndarray]:
    """The measure's terms in each row, and which rows count."""
    valid = counted(measure, chunk)
    inputs = [
        chunk.columns[reference][source][0] if isinstance(source, str) else np.float64(source)
        for reference in dict.fromkeys([(), measure.reference])
        for source in measure.inputs
    ]
    if measure.kind not in ("rate", "frequencies"):
        inputs = [each.astype(float, copy=False) for each in inputs]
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
        values, valid = frame_of(measure, chunk), counted(measure, chunk)
    else:
        (values, *_), valid = _terms(measure, chunk, [])
    counts = np.add.reduceat(valid, offsets(chunk.lengths), dtype=np.int64)
    found, used = np.zeros((len(counts), 3)), counts > 0
    if measure.kind == "custom":
        rows = np.split(np.flatnonzero(valid), counts.cumsum()[:-1])
        for run in np.flatnonzero(used):
            found[run, :2] = measure.statistic(values.take(rows[run]).reset_index(drop=True))
    else:
        found[used, 0], found[used, 1] = measure.statistic(values[valid], counts[used])
    found[:, 2] = np.where(np.isnan(found[:, 0]), 0, counts)
    return found


def frame_of(measure: Measure, chunk: Chunk) -> Any:
    """What a measure's function receives: a DataFrame, with NaN where a value does not apply."""
    columns, frame = chunk.columns[()], {}
    wanted = [*measure.columns, *measure.over, "replicate"]
    for name in columns if measure.reads_all else [name for name in wanted if name in columns]:
        values, present = columns[name]
        if present is not None and not (present | chunk.failed).all():
            values = np.where(present, values, np.nan)
        frame[name] = values
    return pd.DataFrame(frame)


@np.errstate(all="ignore")
def _line(measure: Measure, found: Any) -> tuple[np.ndarray, ...]:
    """The `NUMBERS` of each group and parameter, from its moments or statistics. No rows mean no line."""
    if measure.name == "failures":
        failed, share, count = found.total[0], found.mean[0], found.count
        lower, upper = wilson(share, count)
        listed = count if measure.kind == "failures" else np.where(failed > 0, count, 0)
        return failed, np.sqrt(count * share * (1 - share)), count * lower, count * upper, listed
    estimate, error, count = found.T if measure.statistic else (*measure.formula(found), found.count)
    listed = np.where(measure.applies(found), count, 0) if measure.applies else count
    return estimate, error, *measure.interval(estimate, error, count), listed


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
