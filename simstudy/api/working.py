"""Doing a share of a design's work on a pool of workers."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from simstudy import atomic
from simstudy.api.rounds import first_rounds, follow
from simstudy.engine.design.cells import Design
from simstudy.engine.design.config import Config
from simstudy.engine.design.study import Settings
from simstudy.engine.execute import interrupts
from simstudy.engine.execute.executors import Pool, require
from simstudy.engine.execute.executors.local import LocalPool
from simstudy.engine.execute.guard import Guard
from simstudy.engine.execute.runner import Runner, Workplace
from simstudy.engine.simulate.replicates import Piece
from simstudy.engine.simulate.trial import result_columns
from simstudy.summary.declared import check_columns

log = logging.getLogger("simstudy")


def work(place: Workplace, pool: Pool, share: Sequence[Piece], name: str) -> tuple[int, list[Piece]]:
    """Complete a share of the design. Return the rows computed, and the pieces at their final length."""
    design = place.guard.design
    finished: list[Piece] = []
    check_columns(design.study, place.folder.results)  # measures may be new to an old run
    with Runner(place, pool, name) as runner:
        waiting = first_rounds(design, share)
        while True:
            standing = follow(design, waiting, place.store, pool)
            finished, waiting = finished + standing.finished, standing.waiting
            if not waiting:
                return runner.rows, finished
            runner.complete(waiting)


@contextmanager
def pool_for(executor: Config, local: LocalPool) -> Iterator[Pool]:
    if executor["name"] != "dask":
        yield local
        return
    require("distributed", "dask")
    from simstudy.engine.execute.executors.dask import connected

    with connected(executor, local) as pool:
        yield pool


def checked_columns(design: Design, guard: Guard | None = None) -> dict[str, str]:
    """Each result's type, once it is known that the study's measures can use them.

    `guard` is one for the same study, whose process then need not be started again.
    """
    if guard is None:
        with Guard(design) as own:
            return checked_columns(design, own)
    if design.study.columns is not None:
        columns = result_columns(design)
    elif design is guard.design:
        columns = guard(result_columns)
    else:
        columns = guard(_columns_of, design.cells)
    check_columns(design.study, columns)
    return columns


def _columns_of(design: Design, cells: Mapping[Settings, tuple[Settings, ...]]) -> dict[str, str]:
    return result_columns(replace(design, cells=cells))


@contextmanager
def resumable(run: Path) -> Iterator[None]:
    """Say how to go on after a signal, a full disk or a read-only folder."""
    try:
        with interrupts.watching(), atomic.explained(run):
            yield
    except (KeyboardInterrupt, interrupts.Terminated):
        log.warning(f"Stopped. Finished work is saved in {run}; run the same command again to go on.")
        raise
