"""Computing the replicates that `plan`'s searches ask for, many searches at a time, on a pool of workers.

Each search sees only its own rows, which depend on the seed and the cell alone. So the answers are the same
on any number of workers, and arms that ask for the same replicates can share their draws.
"""

import math
from collections import defaultdict, deque
from collections.abc import Generator, Mapping, Sequence
from functools import partial

from simstudy.api.plan_search import Answer, Rows, Search, joined
from simstudy.engine.design.design import Design
from simstudy.engine.design.study import Settings
from simstudy.engine.execute import schedule
from simstudy.engine.execute.pool import Pool, progress_bar
from simstudy.engine.simulate.replicates import simulate
from simstudy.engine.spans import Span
from simstudy.engine.store.columns import parameter_column, per_parameter
from simstudy.summary.lines import columns_read

_ROWS_HELD, _TASK_ROWS = 20_000_000, 100_000


def run_searches(
    searches: Sequence[Search], columns: Mapping[str, str], pool: Pool, progress: bool
) -> list[Answer]:
    """Advance the searches in rounds: each asks for a span, and all the spans are computed together."""
    goal = searches[0].goal
    at_once = max(1, _ROWS_HELD // max(goal.most(search.replicates) for search in searches))
    wanted = columns_read(filter(None, [goal.measure, goal.size]), columns)
    compute = partial(_rows, columns, {*wanted, parameter_column(columns), "error"})
    waiting, answers = deque(enumerate(searches)), {}
    active: dict[int, tuple[Generator[Span, Rows, Answer], Span]] = {}

    def advance(i: int, search: Generator[Span, Rows, Answer], rows: Rows | None) -> None:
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
            parts = _parts(pool.design, [span for _, span in active.values()], pool.workers)
            computed = pool.map_unordered(compute, [part for each in parts.values() for part in each])
            tables = {part: dict(zip(part.arms, rows, strict=True)) for part, rows in computed}
            for i, (steps, span) in list(active.items()):
                own = [tables[part] for part in parts[span._replace(arms=())]]
                advance(i, steps, [joined(each[arm] for each in own) for arm in span.arms])
    return [answers[i] for i in range(len(searches))]


def parameters_of(search: Search, columns: Mapping[str, str], pool: Pool) -> Sequence[str | None]:
    """The parameters that the search's first replicates have, or [None] if its measure has none."""
    if not any(per_parameter(columns[name]) for name in columns_read([search.goal.measure], columns)):
        return [None]
    for point in search.scale.ladder():
        if cell := search.cell_at(search.scale.level(point)):
            batch, _ = pool.simulate(columns, [Span(cell, search.arms[:1], 0, 20)])
            lists = batch.table[parameter_column(columns)].combine_chunks()
            if names := lists.flatten().unique().to_pylist():
                return names
    return [None]


def _parts(design: Design, spans: Sequence[Span], workers: int) -> dict[Span, list[Span]]:
    """Join spans that differ only in their arms, and cut each for the workers. Keys have no arms."""
    shared: dict[Span, dict[Settings, None]] = defaultdict(dict)
    for span in spans:
        shared[span._replace(arms=())].update(dict.fromkeys(span.arms))
    count = math.ceil(4 * workers / max(len(shared), 1)) if workers > 1 else 1
    parts = {}
    for key, arms in shared.items():
        block = design.study.block(key.cell)
        length = block * math.ceil(min((key.stop - key.start) / count, _TASK_ROWS) / block)
        parts[key] = list(schedule.cut(key._replace(arms=tuple(arms)), length, block))
    return parts


def _rows(columns: Mapping[str, str], wanted: set[str | None], design: Design, span: Span) -> Rows:
    """Compute a span on a worker, and return the `wanted` columns of each arm's rows."""
    table = simulate(design, columns, [span])[0].table
    table = table.select([name for name in table.column_names if name in wanted])
    length = span.stop - span.start
    return [table.slice(i * length, length) for i in range(len(span.arms))]
