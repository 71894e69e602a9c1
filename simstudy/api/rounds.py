"""How many replicates each cell and arm gets, and which are still to do. These functions only read.

Without `precision` there is one round, of all the replicates. With it, a cell's next round follows from the
Monte Carlo error of its last, so the answer depends on the design alone.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from simstudy.engine.design.cells import Design
from simstudy.engine.design.study import key
from simstudy.engine.execute import missing
from simstudy.engine.execute.executors import Pool
from simstudy.engine.simulate.replicates import Piece
from simstudy.engine.store.replicates import Store
from simstudy.engine.store.schema import design_table, with_counts
from simstudy.summary.summarise import worst_errors

_FIRST_ROUND = 100
_LEAST_GROWTH, _MOST_GROWTH = 1.1, 8.0


class Standing(NamedTuple):
    """Pieces that are `finished`, at their final length, and rounds that are `waiting` for rows."""

    finished: list[Piece]
    waiting: list[Piece]


def first_rounds(design: Design, share: Sequence[Piece]) -> list[Piece]:
    """With `precision`, each piece of the share must hold all its replicates."""
    return [_grown(design, piece, _FIRST_ROUND) if design.precision else piece for piece in share]


def follow(design: Design, rounds: Sequence[Piece], store: Store, pool: Pool | None = None) -> Standing:
    """Follow the rounds through the stored rows, as far as those go."""
    standing, ledger = Standing([], []), store.ledger
    if not ledger.entries:
        return Standing([], list(rounds))
    while rounds:
        unsure = []
        for piece in rounds:
            alive = [piece]
            if not missing.is_done(piece, ledger):
                stopped = missing.given_up(design, piece, ledger)
                alive = missing.without(piece, stopped)
                if missing.gaps(alive, ledger) or missing.gaps(
                    missing.undecided(design, alive, ledger), ledger
                ):
                    standing.waiting.append(piece)
                    continue
                if stopped:
                    standing.finished.append(missing.first_round(design, piece._replace(arms=stopped)))
            if design.precision and piece.stop < missing.cap(design, piece):
                unsure += alive
            else:
                standing.finished.extend(alive)
        rounds = []
        for piece, excess in _errors_over_precision(design, unsure, store, pool).items():
            if excess <= 1:
                standing.finished.append(piece)
            else:
                growth = min(max(min(excess, 1e9) ** 2, _LEAST_GROWTH), _MOST_GROWTH)
                rounds.append(_grown(design, piece, int(piece.stop * growth)))
    return standing


def outstanding(design: Design, store: Store) -> list[Piece]:
    """The work that is left. With `precision`, that is all up to the cap in each cell not yet settled."""
    waiting = follow(design, first_rounds(design, missing.whole(design)), store).waiting
    capped = [piece._replace(stop=missing.cap(design, piece)) for piece in waiting]
    return missing.lacking(design, capped, store.ledger)


def spread_over(pool: Pool | None, design: Design) -> dict[str, Any]:
    """The arguments that make a summary use the pool. Threads cannot share a custom measure."""
    threads = all(measure.kind != "custom" for measure in design.study.measures)
    return {"workers": pool.workers, "spread": partial(pool.map, threads=threads)} if pool else {}


def _grown(design: Design, piece: Piece, replicates: int) -> Piece:
    """The piece with at least this many replicates, in whole blocks, up to the cap."""
    block = design.study.block(piece.cell)
    return piece._replace(stop=min(missing.cap(design, piece), block * -(-replicates // block)))


def _errors_over_precision(
    design: Design, pieces: Sequence[Piece], store: Store, pool: Pool | None
) -> dict[Piece, float]:
    """Each piece's largest Monte Carlo error, divided by `precision`. It is infinite if not yet known."""
    by_cap = defaultdict(list)
    ratios: dict[Piece, float] = {}
    for piece in pieces:  # pieces of one cell have different caps, and are judged apart
        by_cap[missing.cap(design, piece)].append(piece)
    for alike in by_cap.values():
        groups = design_table(replace(design, cells={piece.cell: piece.arms for piece in alike}))
        groups = with_counts(groups, [piece.stop for piece in alike for _ in piece.arms])
        errors = worst_errors(store, groups, design.study.measures, **spread_over(pool, design))
        ratios |= {piece: errors[key(piece.cell)] / (design.precision or 1) for piece in alike}
    return ratios
