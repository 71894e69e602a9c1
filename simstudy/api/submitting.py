"""Sending to Slurm whatever is missing of a design and is not already in its queue."""

import logging
import time
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path

from simstudy.api.rounds import outstanding
from simstudy.api.working import resumable, work
from simstudy.engine.design.cells import Design
from simstudy.engine.design.config import Config
from simstudy.engine.execute import missing, schedule
from simstudy.engine.execute.costs import Costs
from simstudy.engine.execute.executors.local import LocalPool
from simstudy.engine.execute.executors.slurm import QueueUnknown, Slurm, Task
from simstudy.engine.execute.guard import Guard
from simstudy.engine.execute.runner import Workplace, progress_bar
from simstudy.engine.simulate.replicates import Piece
from simstudy.engine.store import provenance
from simstudy.engine.store.folder import Folder
from simstudy.engine.store.ledger import Ledger
from simstudy.engine.store.replicates import Store
from simstudy.engine.store.schema import Span, design_table
from simstudy.errors import InputError

log = logging.getLogger("simstudy")
_LONGEST_PAUSE = 30.0


def submit(design: Design, folder: Folder, store: Store, options: Config, progress: bool) -> bool:
    """Submit what is missing, and wait for it if asked to. Return whether all the rows are now stored."""
    slurm = Slurm(folder.path.resolve() / "slurm", options)
    queued = slurm.queued()  # before the store is read: a task stores its rows, and then leaves the queue
    left = _left(design, store, queued)
    if not left:
        return True
    if fresh := missing.gaps(left, _promised(queued)):
        if design.precision is not None:
            cells = {piece.cell for piece in fresh}
            fresh = [piece for piece in missing.whole(design) if piece.cell in cells]
        shares = [share for share in schedule.shares(design, fresh, options["tasks"]) if share]
        jobs = slurm.submit(shares, partial(_frozen, design, folder.path.resolve(), options["cores"]))
        log.info(f"Submitted {len(shares):,} task(s) as job {', '.join(jobs)}. Logs go to {slurm.folder}.")
    if queued:
        log.info(f"{len(queued):,} task(s) from before are still queued or running.")
    if not options["wait"]:
        log.info(
            f"Follow it with `simstudy status {folder.path}`. Run the same command again to resubmit "
            "anything that is lost, and at the end to summarise."
        )
        return False
    _wait(design, store, slurm, left, progress)
    if _left(design, store, {}):
        raise InputError(
            f"Slurm's tasks ended with work left: they were cancelled, ran out of time or memory, or failed. "
            f"Their logs are in {slurm.folder}. Run the same command again to submit what is missing."
        )
    return True


def _promised(queued: dict[str, list[Span]]) -> Ledger:
    """The rows that queued tasks will compute."""
    promised = Ledger()
    for span in chain.from_iterable(queued.values()):
        promised.cover(span)
    return promised


def _left(design: Design, store: Store, queued: dict[str, list[Span]]) -> list[Piece]:
    store.repair()
    store.adopt(lambda writer: writer not in queued)
    return outstanding(design, store)


def _wait(design: Design, store: Store, slurm: Slurm, left: Sequence[Piece], progress: bool) -> None:
    """Wait for the tasks, asking at growing intervals to spare Slurm's controller and the file server."""
    estimate, began = Costs(design.study).estimate, time.monotonic()
    total = sum(map(estimate, left))
    with progress_bar(progress, total) as bar:
        while _busy(slurm, left):
            try:
                time.sleep(min(0.5 + (time.monotonic() - began) / 20, _LONGEST_PAUSE))
            except KeyboardInterrupt:
                log.warning("Slurm's tasks go on. To end them, use scancel.")
                raise
            if progress:
                bar.update(total - sum(map(estimate, missing.gaps(left, store.tally()))) - bar.n)


def _busy(slurm: Slurm, left: Sequence[Piece]) -> bool:
    """Whether a queued task has some of this work. Those of an earlier design are not waited for."""
    try:
        promised = _promised(slurm.queued())
        return missing.count_rows(missing.gaps(left, promised)) < missing.count_rows(left)
    except QueueUnknown as error:
        log.warning(f"{error}. Still waiting.")
        return True


def _frozen(design: Design, run: Path, cores: int, share: list[Piece]) -> Task:
    """A task that carries its own cells and study, so that later edits to the design cannot reach it."""
    own = replace(design, cells={piece.cell: design.cells[piece.cell] for piece in share}, config={})
    return partial(_task, own, run, cores, share)


def _task(design: Design, run: Path, cores: int, share: list[Piece], name: str) -> None:
    with resumable(run), Guard(design) as guard, LocalPool(cores, threads=guard.threads) as pool:
        folder = Folder.existing(run, design) or Folder.open(run)
        provenance.note_processor(run)
        store = folder.store(timeout=design.timeout)
        store.repair(verify=design.precision is not None)
        store.adopt(lambda writer: writer == name)
        work(Workplace(guard, folder, store, design_table(design), progress=True), pool, share, name)
