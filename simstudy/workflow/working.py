"""Doing a share of a design's work, in this process or on a pool that it drives."""

import logging
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path

from simstudy import atomic
from simstudy.engine.design.cells import Design, Options
from simstudy.engine.execution import interrupts
from simstudy.engine.execution.executors import Pool, require
from simstudy.engine.execution.executors.local import LocalPool
from simstudy.engine.execution.runner import Runner
from simstudy.engine.execution.simulate import Piece, Simulator
from simstudy.engine.execution.trial import result_columns
from simstudy.engine.store.folder import Folder
from simstudy.engine.store.replicates import Store
from simstudy.engine.store.schema import Labeller, design_table
from simstudy.engine.store.writer import Writer
from simstudy.results.declared import check_columns
from simstudy.workflow.rounds import replicate

log = logging.getLogger("simstudy")


def work(
    design: Design, folder: Folder, store: Store, share: list[Piece], pool: Pool, name: str, progress: bool
) -> tuple[int, list[Piece]]:
    """Complete a share of the design. Return the rows computed, and the pieces as they finally stand."""
    writer = Writer(store, Labeller(design_table(design)), name)
    simulator = Simulator(design.study, design.seed, folder.results)
    with Runner(design, simulator, writer, pool, progress) as runner:
        done = replicate(runner, share)
    return runner.rows, done


def pool_for(design: Design, options: Options) -> AbstractContextManager[Pool]:
    if options.executor["name"] != "dask":
        return nullcontext(LocalPool(options.workers, threads=design.study.threads))
    require("distributed", "dask")
    from simstudy.engine.execution.executors.dask import connected

    return connected(options.executor)


def checked_columns(design: Design) -> dict[str, str]:
    """Each result's type, once it is known that the study's measures can use them."""
    columns = result_columns(design)
    check_columns(design.study, columns)
    return columns


@contextmanager
def resumable(run: Path) -> Iterator[None]:
    """Say how to go on after a signal, a full disk or a read-only folder."""
    try:
        with interrupts.watching(), atomic.explained(run):
            yield
    except (KeyboardInterrupt, interrupts.Terminated):
        log.warning(f"Stopped. Finished work is saved in {run}; run the same command again to go on.")
        raise
