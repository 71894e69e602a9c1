"""Which replicates a ledger lacks, and which arms are given up. These functions only read.

An arm is given up in a cell if it fails in every replicate of the cell's first round, `Study.probe`.
"""

from collections import defaultdict
from collections.abc import Iterable

from simstudy.engine.design.cells import Design
from simstudy.engine.design.study import Settings
from simstudy.engine.execution.simulate import Piece
from simstudy.engine.store.ledger import Ledger


def whole(design: Design) -> list[Piece]:
    """All the work that a design can ask for."""
    return [Piece(cell, arms, 0, replicates) for cell, arms, replicates in design.parts()]


def count_rows(pieces: Iterable[Piece]) -> int:
    return sum((piece.stop - piece.start) * len(piece.arms) for piece in pieces)


def cap(design: Design, piece: Piece) -> int:
    """The design's number of replicates for a piece's arms, which is the same for all of them."""
    return design.replicates_of(piece.cell, piece.arms[0])


def first_round(design: Design, piece: Piece) -> Piece:
    return Piece(piece.cell, piece.arms, 0, min(design.study.probe(piece.cell), cap(design, piece)))


def gaps(pieces: Iterable[Piece], ledger: Ledger) -> list[Piece]:
    """What the ledger lacks of these pieces. Arms that lack the same replicates stay together."""
    left = []
    for piece in pieces:
        arms_of = defaultdict(list)
        for arm, span in zip(piece.arms, piece.spans(), strict=True):
            for gap in ledger.missing(span):
                arms_of[gap.start, gap.stop].append(arm)
        left += [Piece(piece.cell, tuple(arms), *bounds) for bounds, arms in arms_of.items()]
    return left


def given_up(design: Design, piece: Piece, ledger: Ledger) -> tuple[Settings, ...]:
    """Those of a piece's arms that are given up."""
    spans = Piece(piece.cell, piece.arms, 0, design.study.probe(piece.cell)).spans()
    return tuple(arm for arm, span in zip(piece.arms, spans, strict=True) if ledger.all_failed(span))


def without(piece: Piece, arms: tuple[Settings, ...]) -> list[Piece]:
    """A list of the piece less these arms, which is empty if they are all its arms."""
    kept = tuple(arm for arm in piece.arms if arm not in arms) if arms else piece.arms
    return [Piece(piece.cell, kept, piece.start, piece.stop)] if kept else []


def lacking(design: Design, pieces: Iterable[Piece], ledger: Ledger) -> list[Piece]:
    """What the ledger lacks of the pieces, leaving out arms that are given up."""
    return [kept for gap in gaps(pieces, ledger) for kept in without(gap, given_up(design, gap, ledger))]


def undecided(design: Design, pieces: Iterable[Piece], ledger: Ledger) -> list[Piece]:
    """The first rounds of the arms that have shown no success in theirs, each once."""
    arms_of: dict[tuple[Settings, int], dict[Settings, None]] = defaultdict(dict)
    for piece in pieces:
        first = first_round(design, piece)
        for arm, span in zip(piece.arms, first.spans(), strict=True):
            if not ledger.any_succeeded(span):
                arms_of[piece.cell, first.stop][arm] = None
    return [Piece(cell, tuple(arms), 0, stop) for (cell, stop), arms in arms_of.items()]
