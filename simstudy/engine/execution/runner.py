"""Getting missing work done: tasks go to a pool, and their rows to the writer."""

import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import closing
from types import TracebackType

from threadpoolctl import threadpool_limits
from tqdm import tqdm

from simstudy.engine.design.cells import Design
from simstudy.engine.execution import schedule
from simstudy.engine.execution.costs import Costs
from simstudy.engine.execution.executors import Pool
from simstudy.engine.execution.simulate import Piece, Simulator, Timing
from simstudy.engine.store.schema import Batch
from simstudy.engine.store.writer import Writer

_ROWS_IN_FLIGHT = 4_000_000
_GRACE_SECONDS = 1.0
_BAR = "{percentage:3.0f}%|{bar}| {elapsed} elapsed, {remaining} left"


def progress_bar(shown: bool, total: float = 0) -> tqdm:
    bar = tqdm(total=total, bar_format=_BAR, disable=not shown, delay=0.5, smoothing=0, miniters=0)
    if shown and not bar.fp.isatty():
        bar.delay = bar.mininterval = bar.maxinterval = 10  # a log file wants few lines
    return bar


class Runner:
    """A context in which to `complete` pieces. Leaving it, for whatever reason, stores what was finished."""

    def __init__(
        self, design: Design, simulator: Simulator, writer: Writer, pool: Pool, progress: bool
    ) -> None:
        self.design, self.simulator, self.writer, self.pool = design, simulator, writer, pool
        self.costs = Costs(design.study)
        self.rows = 0
        self._progress, self._over = progress, False
        self._busy: set[int] = set()

    def __enter__(self) -> "Runner":
        self._limits = threadpool_limits(1)  # a threaded BLAS would round differently on another machine
        self._bar = progress_bar(self._progress)
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self._let_threads_end()
        if error is None:
            self._bar.total = self._bar.n
        self._bar.close()
        self._limits.restore_original_limits()
        self.writer.flush(self.pool.workers if self.pool.shares_memory else 1)

    def complete(self, pieces: Sequence[Piece]) -> None:
        """Do what is missing of the pieces, giving up on each arm whose whole first round fails.

        One success settles that, so a shard that lacks the start of a cell seldom repeats more than a block.
        """
        ledger, design = self.writer.ledger, self.design
        left = schedule.missing(pieces, ledger)
        self.costs.expect(schedule.without_failing(design, left, ledger))
        rounds = schedule.undecided(design, left, ledger)
        self._fill([each._replace(stop=min(each.stop, design.study.block(each.cell))) for each in rounds])
        self._fill(schedule.undecided(design, rounds, ledger))
        left = schedule.lacking(design, left, ledger)
        self.costs.expect(left)
        self._fill(left)

    def _fill(self, pieces: Sequence[Piece]) -> None:
        """Make passes until nothing is missing: a task that proves slow returns with part of its work."""
        while pieces := schedule.missing(pieces, self.writer.ledger):
            tasks = schedule.tasks(pieces, self.costs, self.pool.workers)
            if self.pool.shares_memory:
                results = self.pool.map(self._simulate_and_write, tasks, self.costs.left)
            else:
                results = self.pool.map(self.simulator, _bounded(tasks), self.costs.left)
            with closing(results):
                for batch, timings in results:
                    if batch:
                        self.writer.add(batch)
                    self._note(timings)

    def _simulate_and_write(self, task: list[Piece]) -> tuple[Batch | None, list[Timing]]:
        """Threads write for themselves, which spreads the encoding and keeps rows from piling up."""
        self._busy.add(threading.get_ident())
        try:
            batch, timings = self.simulator(task)
            if not self._over:
                self.writer.add(batch)
        finally:
            self._busy.discard(threading.get_ident())
        return None, timings

    def _let_threads_end(self) -> None:
        """After an error or a signal, wait a little for threads. One that is compiling is left behind."""
        deadline = time.monotonic() + _GRACE_SECONDS
        while self._busy - {threading.get_ident()} and time.monotonic() < deadline:
            time.sleep(0.01)
        self._over = True

    def _note(self, timings: list[Timing]) -> None:
        """The bar counts workers' seconds, so its time remaining allows for their number and for writing."""
        for timing in timings:
            self.costs.observe(timing)
        self.costs.update()
        self.rows += schedule.count_rows(timing.piece for timing in timings)
        spent = sum(timing.seconds for timing in timings)
        self._bar.total = self._bar.n + spent + self.costs.left
        self._bar.update(spent)


def _bounded(tasks: Iterator[list[Piece]]) -> Iterator[list[Piece]]:
    """End a pass before more rows are under way than memory should hold, were the disk to fall behind."""
    rows = 0
    for task in tasks:
        yield task
        rows += schedule.count_rows(task)
        if rows > _ROWS_IN_FLIGHT:
            return
