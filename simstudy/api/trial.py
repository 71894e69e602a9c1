"""The trial before a study's first rows: it finds their columns, and proves that replicates are repeatable.

The proof is an experiment. One process computes a few replicates, and a fresh one computes them again in
the reverse order. A generator of the study's own, or anything else that one replicate leaves for the next,
makes the two differ. Replicates must also differ from each other, or their draws are all the same.
"""

import logging
import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import count, islice
from typing import Any, NamedTuple

from simstudy.api.comparison import REMEDIES, Row, advice_on, are_close, differences
from simstudy.engine.design.cells import Design
from simstudy.engine.design.study import Settings, key, place, values
from simstudy.engine.execute.pool import Pool
from simstudy.engine.simulate.observation import Draw, Observed, draw_only, observe
from simstudy.engine.simulate.trial import Cell, Search, continue_search, result_columns
from simstudy.engine.spans import Batch, Span
from simstudy.engine.store.columns import Types
from simstudy.errors import InputError, listing
from simstudy.summary.declared import check_columns

log = logging.getLogger("simstudy")
_SHARE = 0.01  # of the run, for each of the two processes
_LEAST_SECONDS, _MOST_SECONDS = 0.04, 30.0
_LEAST_BLOCKS, _MOST_BLOCKS = 24, 200
_PART_OF_A_BLOCK, _ROWS_COMPARED = 16, 100
_SAME_DRAWS_SECONDS = 5.0
_WORTH_KEEPING_SECONDS = 0.1
_TOLERANCE = 1e-9
Call = Callable[..., Any]
"""`call(function, *arguments)` returns `function(design, *arguments)`, computed by one worker."""
Observer = Callable[[Sequence[Span], float], Observed]


class Unrepeatable(InputError):
    """The study's replicates depend on each other, or cannot be computed again."""


class Trial(NamedTuple):
    """Each result's type by name, and any of the design's rows that were too slow to throw away."""

    columns: Types
    rows: Sequence[Batch] = ()


def trial(design: Design, pool: Pool) -> Trial:
    """Try a design's study on the pool's workers. Raises `InputError` if the study is unsound."""
    if design.study.built_in and design.study.columns is not None:
        return Trial(result_columns(design))
    with pool.borrowed(2) as (first, second):
        return _trial(design, first.call, second.call, pool.workers)


def _trial(design: Design, first: Call, second: Call, workers: int) -> Trial:
    study = design.study
    search = first(continue_search, Search.of(design))
    if search.columns is None:
        log.warning(f"{search.first_error}. Trying others.")
        search = first(continue_search, search)
    columns = search.columns
    check_columns(study, columns)
    if study.built_in or search.working is None:
        return Trial(columns)

    cells = _cells_to_try(search.working, search.cells)
    observer = partial(first, observe, columns)
    forward = _observe_within_budget(design, cells, observer, workers)
    spans = [_reversed(span, design) for each in forward[::-1] for span in each.spans[::-1]]
    _require_repeatable(design, forward, _observe_all(spans, partial(second, observe, columns)))
    if any(replicates > 1 for _, _, replicates in design.parts()):
        _require_distinct_draws(design, cells, forward, first, observer)
    kept = [each for each in forward if each.seconds > _WORTH_KEEPING_SECONDS and _is_wanted(each, design)]
    return Trial(columns, [each.batch for each in kept])


def _cells_to_try(working: Cell, cells: Sequence[Cell]) -> list[Cell]:
    """The cell that is known to work, those that bring a new arm or level, and then some others."""
    seen: set[Any] = set()
    new, others = [], []
    for cell, arms in [working, *(each for each in cells if each[0] != working[0])]:
        traits = {*arms, *((name, repr(level)) for name, level in values(cell).items())}
        (others if traits <= seen else new).append((cell, arms))
        seen |= traits
    return new + others[:_MOST_BLOCKS]


def _spans(design: Design, cells: Sequence[Cell], first_block: int = 1) -> Iterator[Span]:
    """A block of each cell, then the next of each, and so on. Block 0 was the search's."""
    for number in count(first_block):
        for cell, arms in cells:
            block = design.study.block(cell)
            size = min(block, _PART_OF_A_BLOCK) if design.study.part_blocks else block
            yield Span(cell, arms, number * block, number * block + size)


def _observe_within_budget(
    design: Design, cells: Sequence[Cell], observer: Observer, workers: int
) -> list[Observed]:
    """Compute one block for each arm, and as many more as a moment or a small share of the run allows."""
    blocks = sum(math.ceil(replicates / design.study.block(cell)) for cell, _, replicates in design.parts())
    most = min(blocks, max(_LEAST_BLOCKS, min(int(_SHARE * blocks), _MOST_BLOCKS)))
    spans = list(islice(_spans(design, cells), most))
    found = [observer(spans, _LEAST_SECONDS)]
    done, seconds = len(found[0].spans), found[0].seconds
    allowed = min(_SHARE * blocks * seconds / done / workers, _MOST_SECONDS)
    if spans[done:] and allowed > seconds + seconds / done:
        found.append(observer(spans[done:], allowed - seconds))
    tried = {arm for each in found for span in each.spans for arm in span.arms}
    untried = []
    for span in islice(_spans(design, cells), len(cells)):
        if arms := tuple(arm for arm in span.arms if arm not in tried):
            untried.append(span._replace(arms=arms))
            tried.update(arms)
    return found + _observe_all(untried, observer)


def _observe_all(spans: Sequence[Span], observer: Observer) -> list[Observed]:
    return [observer(spans, math.inf)] if spans else []


def _reversed(span: Span, design: Design) -> Span:
    """The span with its arms in the other order, unless the study analyses them all in one call."""
    return span if "arms" in design.study.parameters["analyse"] else span._replace(arms=span.arms[::-1])


def _is_wanted(observed: Observed, design: Design) -> bool:
    return all(p.stop <= design.replicates_of(p.cell, arm) for p in observed.spans for arm in p.arms)


def _rows(observed: Sequence[Observed]) -> dict[tuple[Settings, Settings, int], list[Row]]:
    """The first rows of each block, by its cell, arm and first replicate."""
    found = {}
    for spans, batch, _, _ in observed:
        row = 0
        for cell, arms, start, stop in spans:
            for arm in arms:
                found[cell, arm, start] = batch.table.slice(
                    row, min(stop - start, _ROWS_COMPARED)
                ).to_pylist()
                row += stop - start
    return found


def _require_repeatable(design: Design, forward: Sequence[Observed], backward: Sequence[Observed]) -> None:
    study, again = design.study, _rows(backward)
    opening = f"the study {study.name} is not repeatable"
    elsewhere = "when it was computed again, in another process and order"
    examples = {}
    for (cell, arm, start), rows in _rows(forward).items():
        for row, name in differences(rows, again[cell, arm, start], _TOLERANCE, study.volatile):
            one, other = rows[row].get(name), again[cell, arm, start][row].get(name)
            example = (
                f"replicate {start + row}{place(cell, arm)} gave {name} = {one!r:.100}, but {other!r:.100}"
            )
            examples.setdefault(name, example)
    if examples:
        names = list(examples)
        others = f" The same goes for {listing(names[1:])}." if names[1:] else ""
        advice = advice_on(names, study.volatile)
        raise Unrepeatable(f"{opening}: {examples[names[0]]} {elsewhere}.{others} {advice}")
    # A result that is true or false often agrees by chance, but the data would not.
    draws, draws_again = (
        {k: v for each in both for k, v in each.draws.items()} for both in (forward, backward)
    )
    for cell, _, start in again:
        block = key(cell), start // study.block(cell)
        one, other = (each.get(block, Draw()).numbers for each in (draws, draws_again))
        if one and other and not are_close(one, other, _TOLERANCE):
            raise Unrepeatable(
                f"{opening}: `generate` gave other data for replicate {start}{place(cell)} {elsewhere}. "
                + REMEDIES
            )


def _require_distinct_draws(
    design: Design, cells: Sequence[Cell], forward: Sequence[Observed], first: Call, observer: Observer
) -> None:
    """Refuse a study whose data and results are the same in every replicate, and which leaves `rng` alone."""
    if _show_variety(forward, design):
        return
    span = forward[0].spans[0]
    earlier = first(draw_only, span._replace(start=0, stop=span.stop - span.start))
    if earlier.mark != forward[0].draws.get((key(span.cell), 1), Draw()).mark:
        return
    # The data are fixed, but the analysis may draw in a way that cannot be seen, as it does in R.
    observed = list(forward)
    later = 1 + max(block for each in forward for _, block in each.draws)
    spans = [p for cell in cells for p in islice(_spans(design, [cell], later), 2)]
    spans = (spans + list(islice(_spans(design, cells, later + 2), _MOST_BLOCKS)))[:_MOST_BLOCKS]
    while spans and sum(each.seconds for each in observed[len(forward) :]) < _SAME_DRAWS_SECONDS:
        observed.append(observer(spans, _LEAST_SECONDS))
        spans = spans[len(observed[-1].spans) :]
        if _show_variety(observed, design):
            return
    succeeded = [rows[0] for rows in _rows(observed).values() if rows[0]["error"] is None]
    if succeeded:
        names = [name for name in succeeded[0] if name not in ("error", "warning", *design.study.volatile)]
        raise Unrepeatable(
            f"the study {design.study.name} gives the same data and the same {listing(names)} in every "
            "replicate, so its draws are all the same. Draw from `rng`, pass `rng=rng` to a function in R, "
            "and set no seed inside the study's functions. For a study that draws nothing, set replicates=1."
        )


def _show_variety(observed: Sequence[Observed], design: Design) -> bool:
    """Whether some cell has drawn from `rng`, or has had two blocks with different data or results."""
    marks = defaultdict(set)
    for each in observed:
        for (cell_id, _), draw in each.draws.items():
            marks[cell_id].add(draw.mark)
    if not marks or any(None in each or len(each) > 1 for each in marks.values()):
        return True
    first_rows: dict[tuple[Settings, Settings], list[Row]] = {}
    for (cell, arm, _), rows in _rows(observed).items():
        earlier = first_rows.setdefault((cell, arm), rows)
        if any(differences(earlier[: len(rows)], rows[: len(earlier)], _TOLERANCE, design.study.volatile)):
            return True
    return False
