"""How many replicates each cell and arm gets, and which are still to do.

Without `precision` there is one round, of all the replicates. With it, a cell's next round follows from the
Monte Carlo error of its last, so the answer depends on the design alone.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import compress

import numpy as np

from simstudy.engine.design.design import Design
from simstudy.engine.design.study import key
from simstudy.engine.execute import missing
from simstudy.engine.execute.pool import Pool
from simstudy.engine.execute.runner import Runner
from simstudy.engine.spans import Batch, Span
from simstudy.engine.store.index import Index
from simstudy.engine.store.schema import design_table, offsets, with_counts
from simstudy.engine.store.store import Store
from simstudy.summary.summarise import worst_errors

_FIRST_ROUND = 100
_LEAST_GROWTH, _MOST_GROWTH = 1.1, 8.0


def compute_share(
    share: Sequence[Span], pool: Pool, store: Store, writer: str, progress: bool, tried: Sequence[Batch] = ()
) -> tuple[list[Span], int]:
    """Compute the share's missing rows, round by round, and store them with the trial's.

    Return its spans at their final length, and the number of new rows. `writer` names the journals.
    """
    finished, waiting = list[Span](), first_rounds(pool.design, share)
    with Runner(pool, store, writer, progress) as runner:
        if tried:
            runner.keep(tried)
        while True:
            settled, waiting = follow_rounds(pool.design, waiting, store, pool)
            finished += settled
            if not waiting:
                return finished, runner.rows
            runner.compute_missing(waiting)


def first_rounds(design: Design, share: Sequence[Span]) -> list[Span]:
    """With `precision`, each span of the share must hold all its replicates."""
    return [_grown(design, span, _FIRST_ROUND) if design.precision else span for span in share]


def is_in_first_round(design: Design, span: Span) -> bool:
    """Whether the design needs these replicates, whatever the others turn out to be."""
    (first,) = first_rounds(design, [missing.first_round(design, span)])
    return span.stop <= min(first.stop, design.study.probe(span.cell))


def follow_rounds(
    design: Design, rounds: Sequence[Span], store: Store, pool: Pool | None = None
) -> tuple[list[Span], list[Span]]:
    """Follow the rounds through the stored rows, as far as those go.

    Return the spans that are finished, at their final length, and the rounds that are waiting for rows.
    """
    finished: list[Span] = []
    waiting: list[Span] = []
    while rounds and store.index:
        is_waiting = _lack_rows(design, rounds, store.index)
        waiting += compress(rounds, is_waiting)
        rounds = list(compress(rounds, ~is_waiting))
        stopped = missing.given_up(design, rounds, store.index)
        finished += [missing.first_round(design, span) for span in missing.only_arms(rounds, stopped)]
        unsure: list[Span] = []
        for span in missing.only_arms(rounds, ~stopped):
            may_grow = design.precision and span.stop < missing.cap(design, span)
            (unsure if may_grow else finished).append(span)
        rounds = []
        for span, excess in _errors_over_precision(design, unsure, store, pool).items():
            if excess <= 1:
                finished.append(span)
            else:
                growth = min(max(min(excess, 1e9) ** 2, _LEAST_GROWTH), _MOST_GROWTH)
                rounds.append(_grown(design, span, int(span.stop * growth)))
    return finished, [*waiting, *rounds]


def outstanding(design: Design, store: Store) -> list[Span]:
    """The work that is left. With `precision`, that is all up to the cap in each cell not yet settled."""
    _, waiting = follow_rounds(design, first_rounds(design, missing.whole(design)), store)
    capped = [span._replace(stop=missing.cap(design, span)) for span in waiting]
    return missing.lacking(design, capped, store.index)


def _lack_rows(design: Design, spans: Sequence[Span], index: Index) -> np.ndarray:
    """For each span, whether an arm lacks some of it, or lacks the rows that say whether to give it up."""
    wanted = index.keys_of(spans)
    lacks = (index.count_missing(wanted) > 0) & ~missing.given_up(design, spans, index)
    if not missing.start_well(wanted, index).all():
        firsts = index.keys_of([missing.first_round(design, span) for span in spans])
        lacks |= ~index.any_succeeded(firsts) & (index.count_missing(firsts) > 0)
    return np.logical_or.reduceat(lacks, offsets(np.array([len(span.arms) for span in spans])))


def _grown(design: Design, span: Span, replicates: int) -> Span:
    """The span with at least this many replicates, in whole blocks, up to the cap."""
    block = design.study.block(span.cell)
    return span._replace(stop=min(missing.cap(design, span), block * -(-replicates // block)))


def _errors_over_precision(
    design: Design, spans: Sequence[Span], store: Store, pool: Pool | None
) -> dict[Span, float]:
    """Each span's largest Monte Carlo error, divided by `precision`. It is infinite if not yet known."""
    by_cap = defaultdict(list)
    ratios: dict[Span, float] = {}
    for span in spans:  # spans of one cell have different caps, and are judged apart
        by_cap[missing.cap(design, span)].append(span)
    for alike in by_cap.values():
        groups = design_table(replace(design, cells={span.cell: span.arms for span in alike}))
        groups = with_counts(groups, [span.stop for span in alike for _ in span.arms])
        workers, spread = (pool.workers, pool.map) if pool else (1, map)
        errors = worst_errors(store, groups, design.study.measures, workers, spread)
        ratios |= {span: errors[key(span.cell)] / (design.precision or 1) for span in alike}
    return ratios
