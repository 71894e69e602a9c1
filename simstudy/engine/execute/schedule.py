"""Dividing work by its cost: into tasks for workers, and into shares for shards and Slurm."""

import heapq
from collections.abc import Callable, Iterator, Sequence

from simstudy.engine.design.design import Design
from simstudy.engine.design.study import key
from simstudy.engine.execute.costs import Costs
from simstudy.engine.execute.tasks import Task
from simstudy.engine.spans import Span

FIRST_SECONDS, SHORTEST_SECONDS, LONGEST_SECONDS = 0.005, 0.02, 2.0
_SECONDS_PER_WORKER = 0.002  # a few times what a task costs the command
_OVERRUN = 4  # a worker leaves a task that takes this many times as long as predicted


def _stop_after(start: int, length: float, block: int) -> int:
    """The end of a block, about `length` replicates after `start`."""
    return start - start % block + max(1, round(length / block)) * block


def cut(span: Span, length: float, block: int) -> Iterator[Span]:
    """Cut a span at block boundaries into parts of about `length` replicates."""
    cell, arms, start, stop = span
    while start < stop:
        end = min(stop, _stop_after(start, length, block))
        yield Span(cell, arms, start, end)
        start = end


def tasks(spans: Sequence[Span], costs: Costs, workers: Callable[[], int]) -> Iterator[Task]:
    """Cut and pack spans into tasks, each by the timings and the workers known when it is asked for."""
    packed: list[Span] = []
    kinds = [costs.kind(span) for span in spans]
    left = sum(kind.estimate * (span.stop - span.start) for span, kind in zip(spans, kinds, strict=True))
    room = seconds = 0.0
    for (cell, arms, start, stop), kind in zip(spans, kinds, strict=True):
        while start < stop:
            pace = kind.pace or costs.pace
            if not packed:
                room = seconds = _task_seconds(costs.spent, left * pace, workers())
            end = min(stop, _stop_after(start, room / (kind.estimate * pace), kind.block))
            packed.append(Span(cell, arms, start, end))
            estimate, start = kind.estimate * (end - start), end
            room, left = room - estimate * pace, left - estimate
            if room <= 0.3 * seconds or not costs.spent:
                yield Task(packed, _OVERRUN * seconds)
                packed = []
    if packed:
        yield Task(packed, _OVERRUN * seconds)


def _task_seconds(spent: float, left: float, workers: int) -> float:
    """Tasks start short, and grow as work is timed. They shrink at the end, so that workers end together.

    They do not shrink below a hundredth of the time that the job has taken, nor so far that the command
    could not keep many workers supplied.
    """
    if not spent:
        return FIRST_SECONDS
    shortest = max(SHORTEST_SECONDS, _SECONDS_PER_WORKER * workers, spent / (100 * workers))
    return min(max(min(left / (2 * workers), spent), shortest), LONGEST_SECONDS)


def shares(design: Design, spans: Sequence[Span], count: int) -> list[list[Span]]:
    """Deal spans into `count` shares of nearly equal estimated cost. With `precision`, cells stay whole."""
    estimate = Costs(design.study).estimate
    if design.precision is None and spans:
        grain = sum(map(estimate, spans)) / (16 * count)
        lengths = [(span.stop - span.start) * grain / estimate(span) for span in spans]
        spans = [
            part
            for span, length in zip(spans, lengths, strict=True)
            for part in cut(span, length, design.study.block(span.cell))
        ]
    dealt: list[list[Span]] = [[] for _ in range(count)]
    loads = [(0.0, i) for i in range(count)]
    for span in sorted(spans, key=lambda span: (-estimate(span), key(span.cell), span.start)):
        load, lightest = loads[0]
        dealt[lightest].append(span)
        heapq.heapreplace(loads, (load + estimate(span), lightest))
    return dealt
