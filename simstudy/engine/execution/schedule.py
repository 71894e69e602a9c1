"""Dividing work by its cost: into tasks for workers, and into shares for shards and Slurm."""

import heapq
from collections.abc import Iterator, Sequence

from simstudy.engine.design.cells import Design
from simstudy.engine.design.study import key
from simstudy.engine.execution.costs import Costs
from simstudy.engine.execution.executors import Pool
from simstudy.engine.execution.simulate import Piece
from simstudy.engine.execution.worker import Task

SHORTEST_SECONDS, LONGEST_SECONDS = 0.02, 2.0
_OVERRUN = 4  # a worker leaves a task that takes this many times as long as predicted


def _head(piece: Piece, length: float, block: int) -> Piece:
    """The start of a piece, about `length` replicates long and ending with a block."""
    stop = piece.start - piece.start % block + max(1, round(length / block)) * block
    return piece if stop >= piece.stop else piece._replace(stop=stop)


def cut(piece: Piece, length: float, block: int) -> Iterator[Piece]:
    """Cut a piece at block boundaries into parts of about `length` replicates."""
    while piece.start < piece.stop:
        yield (part := _head(piece, length, block))
        piece = piece._replace(start=part.stop)


def tasks(pieces: Sequence[Piece], costs: Costs, pool: Pool) -> Iterator[Task]:
    """Cut and pack pieces into tasks, each by the timings known when it is asked for.

    Tasks start short and grow as work is timed. They shrink again at the end, so that workers end together.
    """
    packed: list[Piece] = []
    left, room, seconds = sum(map(costs.estimate, pieces)), 0.0, 0.0
    for piece in pieces:
        block, estimate = costs.study.block(piece.cell), costs.estimate(piece) / (piece.stop - piece.start)
        while piece.start < piece.stop:
            pace = costs.pace(piece)
            if not packed:
                seconds = min(left * pace / (2 * pool.workers), costs.spent, LONGEST_SECONDS)
                room = seconds = max(seconds, SHORTEST_SECONDS)
            packed.append(part := _head(piece, room / (estimate * pace), block))
            cost = estimate * (part.stop - part.start)
            room, left = room - cost * pace, left - cost
            piece = Piece(piece.cell, piece.arms, part.stop, piece.stop)
            if room <= 0.3 * seconds or not costs.spent:
                yield Task(packed, _OVERRUN * seconds)
                packed = []
    if packed:
        yield Task(packed, _OVERRUN * seconds)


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
