"""Computing the replicates that `plan`'s searches ask for, many searches at a time, on a pool of workers.

Each search sees only its own rows, which depend on the seed and the cell alone. So the answers are the same
on any number of workers, and arms that ask for the same replicates can share their draws.
"""

import math
import time
from collections import defaultdict, deque
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

import pyarrow as pa

from simstudy.api.plan_search import Answer, Rows, Search, joined
from simstudy.engine.design.cells import Design
from simstudy.engine.design.study import Settings
from simstudy.engine.execute import schedule
from simstudy.engine.execute.executors import WorkersLost
from simstudy.engine.execute.executors.local import LocalPool
from simstudy.engine.execute.guard import Guard
from simstudy.engine.execute.runner import progress_bar
from simstudy.engine.simulate.replicates import Piece
from simstudy.engine.store.columns import parameter_column, per_parameter
from simstudy.summary.measure import Measure

_ROWS_HELD, _TASK_ROWS = 20_000_000, 100_000


def run_searches(
    searches: Sequence[Search], guard: Guard, columns: Mapping[str, str], pool: LocalPool, progress: bool
) -> list[Answer]:
    """Advance the searches in rounds: each asks for a piece, and all the pieces are computed together."""
    goal, began = searches[0].goal, time.monotonic()
    at_once = max(1, _ROWS_HELD // max(goal.most(search.replicates) for search in searches))
    task = _Task(guard, columns, (*_columns_read(goal.measure, columns), "error"))
    waiting, answers = deque(enumerate(searches)), {}
    active: dict[int, tuple[Generator[Piece, Rows, Answer], Piece]] = {}

    def advance(i: int, search: Generator[Piece, Rows, Answer], rows: Rows | None) -> None:
        try:
            active[i] = search, next(search) if rows is None else search.send(rows)
        except StopIteration as end:
            active.pop(i, None)
            answers[i] = end.value
            bar.update()

    with progress_bar(progress, len(searches)) as bar:
        while waiting or active:
            while waiting and len(active) < at_once:
                i, search = waiting.popleft()
                advance(i, search.run(), None)
            parts = _parts(guard.design, [piece for _, piece in active.values()], pool.workers)
            tables = _computed(task, [part for each in parts.values() for part in each], pool, began)
            for i, (steps, piece) in list(active.items()):
                own = [tables[part] for part in parts[piece._replace(arms=())]]
                advance(i, steps, [joined(each[arm] for each in own) for arm in piece.arms])
    return [answers[i] for i in range(len(searches))]


def _computed(
    task: "_Task", pieces: list[Piece], pool: LocalPool, began: float
) -> dict[Piece, dict[Settings, pa.Table]]:
    """Each piece's rows, by arm. The pool starts processes once the time spent shows the job to be long."""
    tables: dict[Piece, dict[Settings, pa.Table]] = {}
    while left := [piece for piece in pieces if piece not in tables]:
        with suppress(WorkersLost):  # the pool gives up after a few deaths
            for piece, rows in pool.unordered(task, left, lambda: time.monotonic() - began):
                tables[piece] = dict(zip(piece.arms, rows, strict=True))
    return tables


def parameters_of(search: Search, guard: Guard, columns: Mapping[str, str]) -> Sequence[str | None]:
    """The parameters that the search's first replicates have, or [None] if its measure has none."""
    if not any(per_parameter(columns.get(name, "")) for name in _columns_read(search.goal.measure, columns)):
        return [None]
    for point in search.scale.ladder():
        if cell := search.cell_at(search.scale.level(point)):
            batch, _ = guard.simulate(columns, [Piece(cell, search.arms[:1], 0, 20)])
            lists = batch.table[parameter_column(columns)].combine_chunks()
            if names := lists.flatten().unique().to_pylist():
                return names
    return [None]


def _columns_read(measure: Measure, columns: Mapping[str, str]) -> list[str]:
    """A custom measure that names no inputs may read any column."""
    return measure.columns if measure.inputs else list(columns)


def _parts(design: Design, pieces: Sequence[Piece], workers: int) -> dict[Piece, list[Piece]]:
    """Join pieces that differ only in their arms, and cut each for the workers. Keys have no arms."""
    shared: dict[Piece, dict[Settings, None]] = defaultdict(dict)
    for piece in pieces:
        shared[piece._replace(arms=())].update(dict.fromkeys(piece.arms))
    count = math.ceil(4 * workers / max(len(shared), 1)) if workers > 1 else 1
    return {
        key: list(_cut(key._replace(arms=tuple(arms)), count, design.study.block(key.cell)))
        for key, arms in shared.items()
    }


def _cut(piece: Piece, count: int, block: int) -> Iterator[Piece]:
    """About `count` parts, or more if they would be long."""
    length = block * math.ceil(min((piece.stop - piece.start) / count, _TASK_ROWS) / block)
    return schedule.cut(piece, length, block)


@dataclass(frozen=True)
class _Task:
    """Computes a piece on a worker, and returns the `wanted` columns of each arm's rows."""

    guard: Guard
    columns: Mapping[str, str]
    wanted: tuple[str, ...]

    def __call__(self, piece: Piece) -> Rows:
        table = self.guard.simulate(self.columns, [piece])[0].table
        wanted = {*self.wanted, parameter_column(self.columns)}
        table = table.select([name for name in table.column_names if name in wanted])
        length = piece.stop - piece.start
        return [table.slice(i * length, length) for i in range(len(piece.arms))]

    def close(self) -> None:
        self.guard.close()
