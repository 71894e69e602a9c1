"""Dividing work by its cost: into tasks for workers, and into shares for shards and Slurm."""

import heapq
from collections.abc import Iterator, Sequence

from simstudy.engine.design.cells import Design
from simstudy.engine.design.study import key
from simstudy.engine.execute.costs import Costs
from simstudy.engine.execute.executors import Pool
from simstudy.engine.execute.tasks_old import Task
from simstudy.engine.simulate.replicates import Piece

FIRST_SECONDS, SHORTEST_SECONDS, LONGEST_SECONDS = 0.005, 0.02, 2.0
_OVERRUN = 4  # a worker leaves a task that takes this many times as long as predicted


def _stop_after(start: int, length: float, block: int) -> int:
    """The end of a block, about `length` replicates after `start`."""
    return start - start % block + max(1, round(length / block)) * block


def cut(piece: Piece, length: float, block: int) -> Iterator[Piece]:
    """Cut a piece at block boundaries into parts of about `length` replicates."""
    cell, arms, start, stop = piece
    while start < stop:
        end = min(stop, _stop_after(start, length, block))
        yield Piece(cell, arms, start, end)
        start = end


def tasks(pieces: Sequence[Piece], costs: Costs, pool: Pool) -> Iterator[Task]:
    """Cut and pack pieces into tasks, each by the timings known when it is asked for."""
    packed: list[Piece] = []
    kinds = [costs.kind(piece) for piece in pieces]
    left = sum(kind.estimate * (piece.stop - piece.start) for piece, kind in zip(pieces, kinds, strict=True))
    room = seconds = 0.0
    for (cell, arms, start, stop), kind in zip(pieces, kinds, strict=True):
        while start < stop:
            pace = kind.pace or costs.pace
            if not packed:
                room = seconds = _task_seconds(costs.spent, left * pace, pool.workers)
            end = min(stop, _stop_after(start, room / (kind.estimate * pace), kind.block))
            packed.append(Piece(cell, arms, start, end))
            estimate, start = kind.estimate * (end - start), end
            room, left = room - estimate * pace, left - estimate
            if room <= 0.3 * seconds or not costs.spent:
                yield Task(packed, _OVERRUN * seconds)
                packed = []
    if packed:
        yield Task(packed, _OVERRUN * seconds)


def _task_seconds(spent: float, left: float, workers: int) -> float:
    """Tasks start short, and grow as work is timed. They shrink at the end, so that workers end together.

    In a long job they do not shrink below a hundredth of the time that it has taken.
    """
    wanted = max(left / (2 * workers), spent / (100 * workers), SHORTEST_SECONDS)
    return min(wanted, max(spent, FIRST_SECONDS), LONGEST_SECONDS)


def shares(design: Design, pieces: Sequence[Piece], count: int) -> list[list[Piece]]:
    """Deal pieces into `count` shares of nearly equal estimated cost. With `precision`, cells stay whole."""
    estimate = Costs(design.study).estimate
    if design.precision is None and pieces:
        grain = sum(map(estimate, pieces)) / (16 * count)
        lengths = [(piece.stop - piece.start) * grain / estimate(piece) for piece in pieces]
        pieces = [
            part
            for piece, length in zip(pieces, lengths, strict=True)
            for part in cut(piece, length, design.study.block(piece.cell))
        ]
    dealt: list[list[Piece]] = [[] for _ in range(count)]
    loads = [(0.0, i) for i in range(count)]
    for piece in sorted(pieces, key=lambda piece: (-estimate(piece), key(piece.cell), piece.start)):
        load, lightest = loads[0]
        dealt[lightest].append(piece)
        heapq.heapreplace(loads, (load + estimate(piece), lightest))
    return dealt
