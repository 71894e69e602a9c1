"""What a worker does with a task: compute its rows, a batch at a time, and append them to its journal."""

import time
import uuid
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import NamedTuple

from simstudy.engine.design.design import Design
from simstudy.engine.simulate import watch
from simstudy.engine.simulate.replicates import simulate
from simstudy.engine.spans import Batch, Span, span_of_row
from simstudy.engine.store.journal import Journal, Staged
from simstudy.engine.store.schema import failures, lengths_of

BATCH_SECONDS = 0.25
_MOST_BYTES_RETURNED = 16_000_000


class Task(NamedTuple):
    """Spans to do in order. After `seconds` the worker reports what it has done, and leaves the rest."""

    spans: list[Span]
    seconds: float


@dataclass
class Report:
    """A worker's answer to a task.

    Attributes:
        done: For each part of a span that was computed: the span's position in the task, the part's start and
            stop, the seconds that it took, and each arm's number of failures.
        staged: The files that the worker has finished, for `Store.commit`.
        batches: The rows themselves, if the worker has no journal.
        first_error: The first failed row's span, of one arm and replicate, with its error.
    """

    done: list[tuple[int, int, int, float, list[int]]] = field(default_factory=list)
    staged: list[Staged] = field(default_factory=list)
    batches: list[Batch] = field(default_factory=list)
    first_error: tuple[Span, str] | None = None


def compute(
    columns: Mapping[str, str], journal: Journal | None, crowding: float, design: Design, task: Task
) -> Report:
    """Do a task, or as much of it as its time allows.

    Args:
        columns: Each result's type by name.
        journal: The command's journal, beside which this worker keeps its own. None if it is out of reach.
        crowding: How many workers share a core. Time is counted as if each had its own.
    """
    report = Report()
    deadline, left, position = time.monotonic() + task.seconds * crowding, task.spans, 0
    while left:
        batch, timings = simulate(design, columns, left, min(BATCH_SECONDS, task.seconds) * crowding)
        if journal:
            report.staged.extend(_own_journal(journal).append(batch))
        else:
            report.batches.append(batch)
        failed = failures(batch.table, lengths_of(batch.spans)).tolist()
        if any(failed) and not report.first_error:
            row = int(batch.table["error"].is_valid().to_numpy().argmax())
            report.first_error = span_of_row(batch.spans, row), batch.table["error"][row].as_py()
        of_arms = iter(failed)
        for i, (span, (stop, seconds)) in enumerate(zip(left, timings, strict=False), position):
            report.done.append((i, span.start, stop, seconds / crowding, [next(of_arms) for _ in span.arms]))
        left = remaining(task, report)
        position = len(task.spans) - len(left)
        is_full = sum(each.table.nbytes for each in report.batches) > _MOST_BYTES_RETURNED
        if time.monotonic() > deadline or is_full or watch.current.met_culprit:  # a crash repeats the task
            break
    return report


def remaining(task: Task, report: Report) -> list[Span]:
    """What a worker has left undone of a task."""
    position, _, stop, _, _ = report.done[-1]
    last, *later = task.spans[position:]
    return [last._replace(start=stop), *later] if stop < last.stop else later


@lru_cache(maxsize=1)
def _own_journal(commands: Journal) -> Journal:
    return replace(commands, worker=watch.current.worker or uuid.uuid4().hex[:12])
