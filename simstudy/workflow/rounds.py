"""How many replicates each cell and arm gets. The answer depends on the design alone."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from simstudy.engine.design.cells import Design
from simstudy.engine.design.study import key
from simstudy.engine.execution import schedule
from simstudy.engine.execution.runner import Runner
from simstudy.engine.execution.simulate import Piece
from simstudy.engine.store.schema import design_table, with_counts
from simstudy.results import declared
from simstudy.results.measures import Z95, Measure
from simstudy.results.summary import summarise

_FIRST_ROUND = 100
_LEAST_GROWTH, _MOST_GROWTH = 1.1, 8.0


def replicate(runner: Runner, share: list[Piece]) -> list[Piece]:
    """Complete the pieces, and return them as they finally stand: a failing arm ends with its first round.

    With `precision`, each piece must be a whole cell, and ends as soon as it is precise enough.
    """
    design = runner.design
    declared.check_columns(design.study, runner.simulator.columns)  # measures may be new to an old run
    if design.precision is None:
        alive, failing = _completed(runner, share)
        return [*alive, *failing]
    done: list[Piece] = []
    active = [_grown(design, piece, _FIRST_ROUND) for piece in share]
    while active:
        alive, failing = _completed(runner, active)
        done += [*failing, *(piece for piece in alive if piece.stop == design.replicates)]
        alive, active = [piece for piece in alive if piece.stop < design.replicates], []
        for piece, error in zip(alive, _errors(runner, alive), strict=True):
            if error <= design.precision:
                done.append(piece)
            else:
                growth = min(max(min(error / design.precision, 1e9) ** 2, _LEAST_GROWTH), _MOST_GROWTH)
                active.append(_grown(design, piece, int(piece.stop * growth)))
    return done


def _completed(runner: Runner, pieces: list[Piece]) -> tuple[list[Piece], list[Piece]]:
    """Run the pieces. Return their arms that work, and the first rounds of those that were given up."""
    runner.complete(pieces)
    design, alive, failing = runner.design, [], []
    for piece in pieces:
        working = schedule.without_failing(design, [piece], runner.writer.ledger)
        alive += working
        if arms := tuple(arm for arm in piece.arms if not working or arm not in working[0].arms):
            failing.append(Piece(piece.cell, arms, 0, schedule.first_round(design, piece.cell)))
    return alive, failing


def _grown(design: Design, piece: Piece, replicates: int) -> Piece:
    """The piece with at least this many replicates, in whole blocks, up to the cap."""
    block = design.study.block(piece.cell)
    return piece._replace(stop=min(design.replicates, block * -(-replicates // block)))


def _errors(runner: Runner, pieces: list[Piece]) -> list[float]:
    """Each cell's largest Monte Carlo error over its arms, or infinity if that is not yet known.

    An arm is judged by the first of the study's measures that applies to it: in a null cell, by size.
    """
    if not pieces:
        return []
    runner.writer.flush()
    store = runner.writer.store
    groups = design_table(replace(runner.design, cells={piece.cell: piece.arms for piece in pieces}))
    groups = with_counts(groups, [piece.stop for piece in pieces for _ in piece.arms])
    measures, labels = (
        runner.design.study.measures or declared.stored_defaults(store.schema),
        ["cell_id", *runner.design.study.methods],
    )
    for tried in (measures[:1], measures):
        lines = summarise(store, groups, tried, workers=runner.pool.workers)
        lines = lines.drop_duplicates(labels)  # a group's lines are in the order of the measures
        if not (lines["measure"] == "failures").any():
            break
    worst = pd.Series(_cautious(lines, measures)).groupby(lines["cell_id"].to_numpy()).max()
    return [worst[key(piece.cell)] for piece in pieces]


def _cautious(lines: pd.DataFrame, measures: Sequence[Measure]) -> np.ndarray:
    """Monte Carlo errors that luck in a small round cannot make too small.

    A rate's is taken at the point of its Wilson interval nearest a half. Values that have not varied yet
    are treated like a rate of zero, which this leaves with an error of 1.96 over the number of replicates.
    """
    count, error = lines["replicates"].to_numpy(), lines["mcse"].to_numpy()
    is_rate = lines["measure"].isin([measure.name for measure in measures if measure.is_rate])
    share = np.where(is_rate, np.clip(0.5, lines["lower"], lines["upper"]), 0)
    error = np.where(is_rate, np.sqrt(share * (1 - share) / count), np.where(error == 0, Z95 / count, error))
    return np.where(np.isnan(error) | (lines["measure"] == "failures"), np.inf, error)
