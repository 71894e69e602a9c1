"""Getting missing work done: handing tasks to a pool, and committing the files that its workers write."""

from collections.abc import Sequence
from contextlib import closing
from functools import partial
from typing import NamedTuple

import pyarrow as pa
from tqdm import tqdm

from simstudy.engine.design.study import key
from simstudy.engine.execute import missing, schedule
from simstudy.engine.execute.costs import Costs
from simstudy.engine.execute.executors import Pool, WorkersLost
from simstudy.engine.execute.guard import Guard
from simstudy.engine.execute.tasks_old import Report, Task, Worker
from simstudy.engine.simulate.replicates import Piece
from simstudy.engine.store.folder import Folder
from simstudy.engine.store.ledger import Entry, Ledger
from simstudy.engine.store.replicates import Store
from simstudy.engine.store.schema import Labeller
from simstudy.engine.store.writer import Writer

_BAR = "{percentage:3.0f}%|{bar}| {elapsed} elapsed, {remaining} left"


def progress_bar(shown: bool, total: float = 1) -> tqdm:
    bar = tqdm(total=total, bar_format=_BAR, disable=not shown, delay=0.5, smoothing=0, miniters=0)
    if shown and not bar.fp.isatty():
        bar.delay = bar.mininterval = bar.maxinterval = 10  # a log file wants few lines
    return bar


class Workplace(NamedTuple):
    """A design, under its guard, and where its rows go. `groups` is its design table."""

    guard: Guard
    folder: Folder
    store: Store
    groups: pa.Table
    progress: bool


class Runner:
    """A context in which to `complete` pieces. Leaving it, for whatever reason, stores what was finished.

    Attributes:
        name: What this command's checkpoints are called.
        rows: How many rows have been computed.
    """

    def __init__(self, place: Workplace, pool: Pool, name: str) -> None:
        guard, folder, self.store, groups, progress = place
        self.design, self.pool, self.name = guard.design, pool, name
        open_writer = partial(_open_writer, folder, self.design.timeout, groups, name)
        self._worker = Worker(guard, folder.results, open_writer if pool.shares_disk else None, pool.crowding)
        self._writer = self._worker.writer or open_writer()
        self._costs, self._bar = Costs(self.design.study), progress_bar(progress)
        self.rows = 0

    def __enter__(self) -> "Runner":
        return self

    def __exit__(self, kind: type | None, *error: object) -> None:
        if kind is None:
            self._bar.n = self._bar.total
        self._bar.close()
        if kind is not None:
            self.pool.close()
            self._worker.close()
            self._writer.flush()
            self.store.adopt(lambda writer: writer == self.name)

    def complete(self, pieces: Sequence[Piece]) -> None:
        """Compute and store what is missing of the pieces, or as much as is saved when workers die."""
        self.store.prove()
        try:
            self._compute(pieces)
            parts = [part for each in self.pool.flush(self._worker) for part in each]
            self._writer.flush()
            for part in [*parts, *self._writer.take_parts()]:
                self.store.commit_part(part)
        except WorkersLost:
            self._writer.flush()
            self._writer.take_parts()
            self.store.adopt(lambda writer: writer == self.name)

    def _compute(self, pieces: Sequence[Piece]) -> None:
        """First rounds come first, so that an arm which is given up gets no more replicates than those.

        One success settles that, so a shard that lacks the start of a cell seldom repeats more than a block.
        """
        design, done = self.design, self.store.ledger.tally()
        left = missing.lacking(design, pieces, done)
        self._costs.expect(left)
        firsts, later = missing.split_first_rounds(design, left)
        self._fill(firsts, done)
        if rounds := missing.undecided(design, pieces, done):
            blocks = [each._replace(stop=min(each.stop, design.study.block(each.cell))) for each in rounds]
            self._fill(missing.gaps(blocks, done), done)
            self._fill(missing.gaps(missing.undecided(design, rounds, done), done), done)
            later = missing.lacking(design, later, done)
            self._costs.expect(later)
        self._fill(later)

    def _fill(self, pieces: Sequence[Piece], done: Ledger | None = None) -> None:
        """Compute these pieces, in passes: a task that proves slow comes back with part of its work."""
        while pieces:
            tasks, pieces = schedule.tasks(pieces, self._costs, self.pool), []
            with closing(self.pool.unordered(self._worker, tasks, lambda: self._costs.left)) as answers:
                for task, report in answers:
                    self._store(report)
                    pieces += self._note(task, report, done)
                    self._costs.update()
                    self._bar.update(self._costs.share_done - self._bar.n)

    def _store(self, report: Report) -> None:
        for batch in report.batches:
            self._writer.add(batch)
        for part in [*report.parts, *self._writer.take_parts()]:
            self.store.commit_part(part)

    def _note(self, task: Task, report: Report, done: Ledger | None) -> list[Piece]:
        """Note what a worker did, in `done` too if it is given. Return what the worker left undone."""
        undone = task.pieces[len(report.progress) :]
        for piece, (stop, seconds, failures) in zip(task.pieces, report.progress, strict=False):
            if stop < piece.stop:
                undone.insert(0, piece._replace(start=stop))
                piece = piece._replace(stop=stop)
            if done is not None:
                for arm, failed in zip(piece.arms, failures, strict=True):
                    done.add((key(piece.cell), key(arm)), Entry(piece.start, stop, failed))
            self._costs.observe(piece, seconds)
            self.rows += (stop - piece.start) * len(piece.arms)
        return undone


def _open_writer(folder: Folder, timeout: float | None, groups: pa.Table, name: str) -> Writer:
    return Writer(folder.store(timeout=timeout), Labeller(groups), name)
