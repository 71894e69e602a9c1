"""How many replicates each cell and arm gets. The answer depends on the design alone."""

from simstudy.engine import schedule
from simstudy.engine.runner import Runner
from simstudy.engine.simulate import Piece


def replicate(runner: Runner, share: list[Piece]) -> list[Piece]:
    """Complete the pieces, and return them as they finally stand: a failing arm ends with its first round."""
    runner.complete(share)
    design, done = runner.design, []
    for piece in share:
        alive = schedule.without_failing(design, [piece], runner.writer.ledger)
        failing = tuple(arm for arm in piece.arms if not alive or arm not in alive[0].arms)
        done += [*alive, Piece(piece.cell, failing, 0, schedule.first_round(design, piece.cell))]
    return done
