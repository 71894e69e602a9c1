"""Deciding what is left to do, and dividing it by cost."""

import heapq
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from simstudy.engine.design.cells import Design
from simstudy.engine.design.study import Settings, key
from simstudy.engine.execution.costs import Costs
from simstudy.engine.execution.simulate import Piece
from simstudy.engine.store.ledger import Ledger
from simstudy.engine.store.schema import Span

TASK_ROWS = 125_000
_SHORTEST_SECONDS, _LONGEST_SECONDS = 0.02, 0.5


def whole(design: Design) -> list[Piece]:
    """All the work that a design can ask for."""
    return [Piece(cell, arms, 0, design.replicates) for cell, arms in design.cells.items()]


def missing(pieces: Iterable[Piece], ledger: Ledger) -> list[Piece]:
    """What the ledger lacks of these pieces. Arms that lack the same replicates stay together."""
    left = []
    for piece in pieces:
        gaps = defaultdict(list)
        for arm in piece.arms:
            for gap in ledger.missing(Span((key(piece.cell), key(arm)), piece.start, piece.stop)):
                gaps[gap.start, gap.stop].append(arm)
        left += [Piece(piece.cell, tuple(arms), *bounds) for bounds, arms in gaps.items()]
    return left


def count_rows(pieces: Iterable[Piece]) -> int:
    return sum((piece.stop - piece.start) * len(piece.arms) for piece in pieces)


def first_round(design: Design, cell: Settings) -> int:
    return min(design.study.probe(cell), design.replicates)


def without_failing(design: Design, pieces: Iterable[Piece], ledger: Ledger) -> list[Piece]:
    """Drop the arms whose whole first round failed."""
    alive = []
    for piece in pieces:
        probe = design.study.probe(piece.cell)
        arms = [
            arm for arm in piece.arms if not ledger.all_failed(Span((key(piece.cell), key(arm)), 0, probe))
        ]
        if arms:
            alive.append(piece._replace(arms=tuple(arms)))
    return alive


def lacking(design: Design, pieces: Iterable[Piece], ledger: Ledger) -> list[Piece]:
    """What the ledger lacks of the pieces, leaving out arms that were given up."""
    return without_failing(design, missing(pieces, ledger), ledger)


def undecided(design: Design, pieces: Iterable[Piece], ledger: Ledger) -> list[Piece]:
    """The first rounds of the arms that have yet to show a success in theirs."""
    arms_of: dict[Settings, dict[Settings, None]] = defaultdict(dict)
    for piece in pieces:
        arms_of[piece.cell].update(dict.fromkeys(piece.arms))
    rounds = []
    for cell, arms in arms_of.items():
        stop = first_round(design, cell)
        if doubtful := [
            arm for arm in arms if not ledger.any_succeeded(Span((key(cell), key(arm)), 0, stop))
        ]:
            rounds.append(Piece(cell, tuple(doubtful), 0, stop))
    return rounds


def _head(piece: Piece, length: float, block: int) -> Piece:
    """The start of a piece, about `length` replicates long and ending with a block."""
    stop = piece.start - piece.start % block + max(1, round(length / block)) * block
    return piece if stop >= piece.stop else piece._replace(stop=stop)


def cut(piece: Piece, length: float, block: int) -> Iterator[Piece]:
    """Cut a piece at block boundaries into parts of about `length` replicates."""
    while piece.start < piece.stop:
        yield (part := _head(piece, length, block))
        piece = piece._replace(start=part.stop)


def tasks(pieces: Sequence[Piece], costs: Costs, workers: int) -> Iterator[list[Piece]]:
    """Cut and pack pieces into tasks as they are asked for. Tasks shrink so that workers end together."""
    task: list[Piece] = []
    load, left = 0.0, sum(map(costs.estimate, pieces))
    for piece in pieces:
        while piece.start < piece.stop:
            pace = costs(piece) / costs.estimate(piece)
            seconds = min(max(left * pace / (4 * workers), _SHORTEST_SECONDS), _LONGEST_SECONDS)
            # The share of a task that one replicate takes up, by time or by rows.
            share = max(costs(piece) / (piece.stop - piece.start) / seconds, len(piece.arms) / TASK_ROWS)
            part = _head(piece, (1 - load) / share, costs.study.block(piece.cell))
            task.append(part)
            load, left = load + share * (part.stop - part.start), left - costs.estimate(part)
            piece = piece._replace(start=part.stop)
            if load >= 0.7 or not costs.measured:
                yield task
                task, load = [], 0.0
    if task:
        yield task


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
