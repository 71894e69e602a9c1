"""Getting missing work done: tasks go to a pool, and their rows to the writer."""

from collections.abc import Iterator, Sequence
from types import TracebackType

from threadpoolctl import threadpool_limits
from tqdm import tqdm

from simstudy.engine import schedule
from simstudy.engine.design import Design
from simstudy.engine.executors import Pool
from simstudy.engine.schema import Batch
from simstudy.engine.simulate import Piece, Simulator, Timing
from simstudy.engine.writer import Writer

_TASK_SECONDS = 0.5
_ROWS_IN_FLIGHT = 4_000_000
_BAR = "{percentage:3.0f}%|{bar}| {elapsed} elapsed, {remaining} left"


class Runner:
    """A context in which to `fill` pieces. Leaving it, for whatever reason, stores what was finished."""

    def __init__(
        self, design: Design, simulator: Simulator, writer: Writer, pool: Pool, progress: bool
    ) -> None:
        self.design, self.simulator, self.writer, self.pool = design, simulator, writer, pool
        self.costs = schedule.Costs(design.study)
        self.rows = 0
        self._progress = progress

    def __enter__(self) -> "Runner":
        self._limits = threadpool_limits(1)  # a threaded BLAS would round differently on another machine
        self._bar = tqdm(total=0, bar_format=_BAR, disable=not self._progress, delay=0.5, smoothing=0)
        if self._progress and not self._bar.fp.isatty():
            self._bar.mininterval = self._bar.maxinterval = 10  # a log file wants few lines
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self._bar.close()
        self._limits.restore_original_limits()
        self.writer.flush()

    def complete(self, pieces: Sequence[Piece]) -> None:
        """Do what is missing of the pieces, giving up on each arm whose whole first round fails."""
        ledger, design = self.writer.ledger, self.design
        left = schedule.without_failing(design, schedule.missing(pieces, ledger), ledger)
        self._bar.total = self._bar.n + sum(map(self.costs.estimate, left))
        cells = {piece.cell: piece.arms for piece in pieces}
        self._fill([Piece(cell, arms, 0, schedule.first_round(design, cell)) for cell, arms in cells.items()])
        self._fill(schedule.without_failing(design, left, ledger))

    def _fill(self, pieces: Sequence[Piece]) -> None:
        """Make passes until nothing is missing: a task that proves slow returns with part of its work."""
        while pieces := schedule.missing(pieces, self.writer.ledger):
            seconds = sum(map(self.costs, pieces))
            grain = min(_TASK_SECONDS, max(seconds / (16 * self.pool.workers), 0.01))
            tasks = schedule.tasks(pieces, self.costs, grain)
            if self.pool.shares_memory:
                results = self.pool.map(self._simulate_and_write, tasks, seconds)
            else:
                results = self.pool.map(self.simulator, _bounded(tasks), seconds)
            for batch, timings in results:
                if batch:
                    self.writer.add(batch)
                self._note(timings)

    def _simulate_and_write(self, task: list[Piece]) -> tuple[Batch | None, list[Timing]]:
        """Threads write for themselves, which spreads the encoding and keeps rows from piling up."""
        batch, timings = self.simulator(task)
        self.writer.add(batch)
        return None, timings

    def _note(self, timings: list[Timing]) -> None:
        done = 0.0
        for timing in timings:
            self.costs.observe(timing)
            self.rows += _rows(timing.piece)
            done += self.costs.estimate(timing.piece)
        self._bar.total = max(self._bar.total, self._bar.n + done)
        self._bar.update(done)


def _rows(piece: Piece) -> int:
    return (piece.stop - piece.start) * len(piece.arms)


def _bounded(tasks: Iterator[list[Piece]]) -> Iterator[list[Piece]]:
    """End a pass before more rows are under way than memory should hold, were the disk to fall behind."""
    rows = 0
    for task in tasks:
        yield task
        rows += sum(map(_rows, task))
        if rows > _ROWS_IN_FLIGHT:
            return
