"""Which replicates a ledger lacks, and which arms are given up. These functions only read.

An arm is given up in a cell if it fails in every replicate of the cell's first round, `Study.probe`.
"""

from collections import defaultdict
from collections.abc import Iterable

from simstudy.engine.design.cells import Design
from simstudy.engine.design.study import Settings, key
from simstudy.engine.simulate.replicates import Piece
from simstudy.engine.store.ledger import Entry, Ledger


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


def _first_entries(piece: Piece, ledger: Ledger) -> list[Entry | None]:
    """Each arm's first entry. As a rule that is all it has, which makes a design of many cells quick."""
    cell_id, find = key(piece.cell), ledger.entries.get
    return [entries[0] if (entries := find((cell_id, key(arm)))) else None for arm in piece.arms]


def _has_success(first: Entry | None) -> bool:
    return first is not None and first.start == 0 and first.failed < first.stop


def is_done(piece: Piece, ledger: Ledger) -> bool:
    """A quick test, which may miss a piece: whether each arm's first entry holds it all, with a success."""
    return all(
        first and _has_success(first) and first.stop >= piece.stop for first in _first_entries(piece, ledger)
    )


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
    if not any(first and first.failed for first in _first_entries(piece, ledger)):
        return ()
    spans = Piece(piece.cell, piece.arms, 0, design.study.probe(piece.cell)).spans()
    return tuple(arm for arm, span in zip(piece.arms, spans, strict=True) if ledger.all_failed(span))


def without(piece: Piece, arms: tuple[Settings, ...]) -> list[Piece]:
    """A list of the piece less these arms, which is empty if they are all its arms."""
    if not arms:
        return [piece]
    kept = tuple(arm for arm in piece.arms if arm not in arms)
    return [piece._replace(arms=kept)] if kept else []


def lacking(design: Design, pieces: Iterable[Piece], ledger: Ledger) -> list[Piece]:
    """What the ledger lacks of the pieces, leaving out arms that are given up."""
    if not ledger.entries:
        return list(pieces)
    return [kept for gap in gaps(pieces, ledger) for kept in without(gap, given_up(design, gap, ledger))]


def split_first_rounds(design: Design, pieces: Iterable[Piece]) -> tuple[list[Piece], list[Piece]]:
    """The parts of the pieces that lie in their cells' first rounds, and the parts after those."""
    firsts, later = [], []
    for cell, arms, start, stop in pieces:
        middle = min(max(start, design.study.probe(cell)), stop)
        if start < middle:
            firsts.append(Piece(cell, arms, start, middle))
        if middle < stop:
            later.append(Piece(cell, arms, middle, stop))
    return firsts, later


def undecided(design: Design, pieces: Iterable[Piece], ledger: Ledger) -> list[Piece]:
    """The first rounds of the arms that have shown no success in theirs, each once."""
    arms_of: dict[tuple[Settings, int], dict[Settings, None]] = defaultdict(dict)
    for piece in pieces:
        if all(map(_has_success, _first_entries(piece, ledger))):
            continue
        first = first_round(design, piece)
        for arm, span in zip(piece.arms, first.spans(), strict=True):
            if not ledger.any_succeeded(span):
                arms_of[piece.cell, first.stop][arm] = None
    return [Piece(cell, tuple(arms), 0, stop) for (cell, stop), arms in arms_of.items()]
