"""Deciding what is left to do, and dividing it by cost."""

import heapq
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from simstudy.engine.design import Design
from simstudy.engine.ledger import Ledger
from simstudy.engine.schema import Span
from simstudy.engine.simulate import Piece, Timing
from simstudy.engine.study import Settings, Study, key

TASK_ROWS = 125_000
_GUESS_SECONDS = 1e-3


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


class Costs:
    """Seconds of work: the study's estimate at first, and measured times as they come in."""

    def __init__(self, study: Study) -> None:
        self.study = study
        self._measured: dict[tuple[Settings, int], float] = {}
        self._estimates: dict[tuple[Settings, tuple[Settings, ...]], float] = {}
        self._spent = self._expected = 0.0

    def estimate(self, piece: Piece) -> float:
        """The cost by the design alone, on which every process agrees."""
        which = piece.cell, piece.arms
        if which not in self._estimates:
            cost = self.study.cost
            self._estimates[which] = cost(*which) if cost else _GUESS_SECONDS * len(piece.arms)
        return self._estimates[which] * (piece.stop - piece.start)

    def __call__(self, piece: Piece) -> float:
        measured = self._measured.get((piece.cell, len(piece.arms)))
        if measured is not None and not self.study.cost:
            return measured * (piece.stop - piece.start)
        return self.estimate(piece) * (
            self._spent / self._expected if self._expected and not self.study.cost else 1
        )

    def observe(self, timing: Timing) -> None:
        piece = timing.piece
        self._measured[piece.cell, len(piece.arms)] = timing.seconds / (piece.stop - piece.start)
        self._spent += timing.seconds
        self._expected += self.estimate(piece)


def cut(piece: Piece, length: float, block: int) -> Iterator[Piece]:
    """Cut a piece at block boundaries into parts of about `length` replicates."""
    step, start = max(1, round(length / block)) * block, piece.start
    while start < piece.stop:
        stop = min(piece.stop, start - start % block + step)
        yield piece._replace(start=start, stop=stop)
        start = stop


def tasks(pieces: Sequence[Piece], costs: Costs, seconds: float) -> Iterator[list[Piece]]:
    """Cut and pack pieces into tasks of about `seconds` each, and of bounded size."""
    task: list[Piece] = []
    load = 0.0
    for piece in pieces:
        # The share of a task that one replicate takes up, by time or by rows.
        share = max(costs(piece) / (piece.stop - piece.start) / seconds, len(piece.arms) / TASK_ROWS)
        for part in cut(piece, 1 / share, costs.study.block(piece.cell)):
            task.append(part)
            load += share * (part.stop - part.start)
            if load >= 0.7:
                yield task
                task, load = [], 0.0
    if task:
        yield task


def shares(design: Design, pieces: Sequence[Piece], count: int) -> list[list[Piece]]:
    """Deal pieces into `count` shares of nearly equal estimated cost. With `precision`, cells stay whole."""
    estimate = Costs(design.study).estimate
    if design.precision is None:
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
