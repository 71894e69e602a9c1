"""Sending to Slurm whatever is missing of a design and is not already in its queue."""

import logging
import time
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from simstudy.api.rounds import compute_share, outstanding
from simstudy.engine.design.config import Config
from simstudy.engine.design.design import Design
from simstudy.engine.execute import missing, schedule, slurm
from simstudy.engine.execute.costs import Costs
from simstudy.engine.execute.pool import Pool, progress_bar
from simstudy.engine.execute.runner import resumable
from simstudy.engine.spans import Span, count_rows
from simstudy.engine.store import provenance
from simstudy.engine.store.folder import Folder
from simstudy.engine.store.store import Store
from simstudy.errors import InputError

log = logging.getLogger("simstudy")
_LONGEST_PAUSE = 30.0


def submit(design: Design, store: Store, options: Config, progress: bool) -> bool:
    """Submit what is missing, and wait for it if asked to. Return whether all the rows are now stored."""
    run, logs = store.run.resolve(), store.run / "slurm"
    with slurm.submitting(run):
        queued = slurm.queued_tasks(run)  # before the store: a task stores its rows, then leaves the queue
        left = _left(design, store, queued)
        if fresh := slurm.queued_index(queued).missing(left):
            if design.precision is not None:
                cells = {span.cell for span in fresh}
                fresh = [span for span in missing.whole(design) if span.cell in cells]
            shares = [share for share in schedule.shares(design, fresh, options["tasks"]) if share]
            jobs = slurm.submit(run, shares, partial(_job, design, run, options["cores"]), options)
            log.info(f"Submitted {len(shares):,} task(s) as job {', '.join(jobs)}. Logs go to {logs}.")
    if not left:
        return True
    if queued:
        log.info(f"{len(queued):,} task(s) from before are still queued or running.")
    if not options["wait"]:
        log.info(
            f"Follow it with `simstudy status {store.run}`. Run the same command again to resubmit "
            "anything that is lost, and at the end to summarise."
        )
        return False
    _wait(design, store, left, progress)
    if _left(design, store, {}):
        raise InputError(
            f"Slurm's tasks ended with work left: they were cancelled, ran out of time or memory, or failed. "
            f"Their logs are in {logs}. Run the same command again to submit what is missing."
        )
    return True


def _left(design: Design, store: Store, queued: slurm.Queued) -> list[Span]:
    store.scan()
    store.verify()
    store.adopt(lambda writer: writer not in queued)
    return outstanding(design, store)


def _wait(design: Design, store: Store, left: Sequence[Span], progress: bool) -> None:
    """Wait for the tasks, asking at growing intervals to spare Slurm's controller and the file server."""
    estimate, began = Costs(design.study).estimate, time.monotonic()
    total = sum(map(estimate, left))
    with progress_bar(progress, total) as bar:
        while _is_queued(store.run, left):
            try:
                time.sleep(min(0.5 + (time.monotonic() - began) / 20, _LONGEST_PAUSE))
            except KeyboardInterrupt:
                log.warning("Slurm's tasks go on. To end them, use scancel.")
                raise
            if progress:
                bar.update(total - sum(map(estimate, store.saved().missing(left))) - bar.n)


def _is_queued(run: Path, left: Sequence[Span]) -> bool:
    """Whether a queued task has some of this work. Those of an earlier design are not waited for."""
    try:
        return count_rows(slurm.queued_index(slurm.queued_tasks(run)).missing(left)) < count_rows(left)
    except slurm.QueueUnknown as error:
        log.warning(f"{error}. Still waiting.")
        return True


def _job(design: Design, run: Path, cores: int, share: list[Span]) -> slurm.Job:
    """A task's job. It carries its own cells and study, so that later edits to the design cannot reach it."""
    own = replace(design, cells={span.cell: design.cells[span.cell] for span in share}, config={})
    return partial(_run_task, own, run, cores, share)


def _run_task(design: Design, run: Path, cores: int, share: list[Span], name: str) -> None:
    with resumable(run), Pool(design, cores) as pool:
        folder = Folder.existing(run, design) or Folder.open(run)
        provenance.note_processor(run)
        store = folder.store(design.timeout, repair=True)
        if design.precision:  # rounds read the stored rows
            store.verify()
        store.adopt(lambda writer: writer == name)
        compute_share(share, pool, store, name, progress=True)
