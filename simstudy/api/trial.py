"""The trial before a study's first rows: it finds their columns, and proves that replicates are repeatable.

The proof is an experiment. One worker computes a few replicates, and a fresh one computes them again in the
reverse order. A generator of the study's own, or anything else that one replicate leaves for the next, makes
the two differ. Replicates must also differ from each other, or their draws are all the same.
"""

import logging
import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import count, islice
from typing import Any

from simstudy.api.comparison import REMEDIES, Row, advice_on, are_close, differences
from simstudy.engine.design.design import Design
from simstudy.engine.design.study import Settings, Study, place, values
from simstudy.engine.execute.pool import Pool
from simstudy.engine.simulate.observation import Draws, Observed, observe
from simstudy.engine.simulate.search import Cell, ColumnSearch, continue_search, declared_columns
from simstudy.engine.spans import Batch, Span
from simstudy.engine.store.columns import Types
from simstudy.errors import InputError, listing
from simstudy.summary.declared import check_columns

log = logging.getLogger("simstudy")
_SHARE = 0.01  # of the run, for each of the two workers
_LEAST_SECONDS, _MOST_SECONDS = 0.04, 30.0
_LEAST_BLOCKS, _MOST_BLOCKS = 24, 200
_PART_OF_A_BLOCK = 16
_QUICK_DRAW_SECONDS, _SAME_DRAWS_SECONDS, _WORTH_KEEPING_SECONDS = 0.01, 5.0, 0.1
_TOLERANCE, _ROWS_COMPARED = 1e-9, 100
_AGAIN = "when it was computed again, in another process and order"
Observer = Callable[[Sequence[Span], float], Observed]
"""Has one worker compute some spans in turn, until that has taken some seconds."""


class Unrepeatable(InputError):
    """The study's replicates depend on each other, or cannot be computed again."""


def trial(design: Design, pool: Pool) -> tuple[Types, list[Batch]]:
    """Try a design's study on the pool's workers. Raises `InputError` if the study is unsound.

    Return each result's type by name, and any of the design's rows that were too slow to throw away.
    """
    study = design.study
    if study.built_in and (declared := declared_columns(study)):
        return declared, []
    with pool.borrowed(2) as workers:
        search = workers[0].call(continue_search, ColumnSearch.of(design))
        if search.columns is None:
            log.warning(f"{search.first_error.rstrip('.')}. Trying others.")
            pool.has_shown_a_failure = True
            search = workers[0].call(continue_search, search)
        check_columns(study, search.columns)
        if study.built_in or search.working is None:
            return search.columns, []

        first, second = (partial(worker.call, observe, search.columns) for worker in workers)
        cells = _cells_to_try(search.working, search.cells)
        forward = _observe_within_budget(design, cells, first, pool.workers)
        forward += _observe_the_untried(study, cells, forward, first)
        backward = [span for each in forward[::-1] for span in each.spans[::-1]]
        if "arms" not in study.parameters["analyse"]:  # or one call analyses them all, in the order given
            backward = [span._replace(arms=span.arms[::-1]) for span in backward]
        _require_agreement(study, forward, [second(backward, math.inf)])
        if any(replicates > 1 for _, _, replicates in design.parts()):
            _require_variety(study, _observe_until_varied(study, cells, forward, first))
    return search.columns, [each.batch for each in forward if _is_worth_keeping(each, design)]


def _cells_to_try(working: Cell, cells: Sequence[Cell]) -> list[Cell]:
    """The cell that is known to work, and each that brings a new arm or a new level of some axis."""
    chosen: list[Cell] = []
    seen: set[Any] = set()
    for cell, arms in [working, *cells]:
        traits = {*arms, *((name, repr(level)) for name, level in values(cell).items())}
        if not traits <= seen:
            chosen.append((cell, arms))
            seen |= traits
    return chosen


def _block(study: Study, cell: Cell, number: int) -> Span:
    block = study.block(cell[0])
    size = min(block, _PART_OF_A_BLOCK) if study.part_blocks else block
    return Span(*cell, number * block, number * block + size)


def _pairs(study: Study, cells: Sequence[Cell], start: int = 1) -> Iterator[Span]:
    """Two blocks of each cell, then the next two of each, and so on. Block 0 was the search's.

    One block alone would find a generator that only its cell uses in the same state in both workers.
    """
    for number in count(start, 2):
        for cell in cells:
            yield from (_block(study, cell, number), _block(study, cell, number + 1))


def _observe_within_budget(
    design: Design, cells: Sequence[Cell], observer: Observer, workers: int
) -> list[Observed]:
    """Compute one block, and as many more as a moment or a small share of the run allows."""
    blocks = sum(math.ceil(replicates / design.study.block(cell)) for cell, _, replicates in design.parts())
    wanted = max(_LEAST_BLOCKS, 2 * len(cells), int(_SHARE * blocks))
    spans = list(islice(_pairs(design.study, cells), min(wanted, blocks, _MOST_BLOCKS)))
    found = observer(spans, _LEAST_SECONDS)
    left, seconds_each = spans[len(found.spans) :], found.seconds / len(found.spans)
    seconds_left = min(_SHARE * blocks * seconds_each / workers, _MOST_SECONDS) - found.seconds
    if left and seconds_left > seconds_each:
        return [found, observer(left, seconds_left - seconds_each)]
    return [found]


def _observe_the_untried(
    study: Study, cells: Sequence[Cell], observed: Sequence[Observed], observer: Observer
) -> list[Observed]:
    """Compute a pair of blocks for each arm not yet tried. If drawing is quick, draw the cells left out."""
    spans = [span for each in observed for span in each.spans]
    tried_arms = {arm for span in spans for arm in span.arms}
    with_new_arms, left_out = [], []
    for cell, arms in cells[1:]:
        if new := tuple(arm for arm in arms if arm not in tried_arms):
            with_new_arms.append((cell, new))
            tried_arms.update(new)
        elif sum(span.cell == cell for span in spans) < 2:
            left_out.append((cell, ()))
    is_quick = not study.prepare and all(d.seconds < _QUICK_DRAW_SECONDS for d in observed[0].draws.values())
    found = []
    if with_new_arms:
        found.append(observer(list(islice(_pairs(study, with_new_arms), 2 * len(with_new_arms))), math.inf))
    if left_out and is_quick:
        pairs = islice(_pairs(study, left_out), min(2 * len(left_out), _MOST_BLOCKS))
        found.append(observer(list(pairs), _LEAST_SECONDS))
    return found


def _observe_until_varied(
    study: Study, cells: Sequence[Cell], earlier: Sequence[Observed], observer: Observer
) -> list[Observed]:
    """Add to the observations until two replicates differ, or until it is clear that none will."""
    observed = list(earlier)
    if not _shows_variety(study, observed):  # the data alone usually settle it
        observed.append(observer([_block(study, (cells[0][0], ()), 0)], math.inf))
    unused = 1 + max((block for each in earlier for _, block in each.draws), default=0)
    spans, seconds = list(islice(_pairs(study, cells, unused), _MOST_BLOCKS)), 0.0
    while spans and seconds < _SAME_DRAWS_SECONDS and not _shows_variety(study, observed):
        observed.append(observer(spans, _LEAST_SECONDS))
        spans, seconds = spans[len(observed[-1].spans) :], seconds + observed[-1].seconds
    return observed


def _is_worth_keeping(observed: Observed, design: Design) -> bool:
    spans = observed.batch.spans
    is_wanted = all(span.stop <= design.replicates_of(span.cell, span.arms[0]) for span in spans)
    return bool(spans) and is_wanted and observed.seconds > _WORTH_KEEPING_SECONDS


def _require_agreement(study: Study, first: Sequence[Observed], second: Sequence[Observed]) -> None:
    """Refuse a study whose results or data differ between two computations of the same blocks."""
    opening, rows_again = f"the study {study.name} is not repeatable", _rows(second)
    examples: dict[str, str] = {}
    for (cell, arm, start), rows in _rows(first).items():
        again = rows_again[cell, arm, start]
        for row, name in differences(rows, again, _TOLERANCE, study.volatile):
            both = f"{name} = {rows[row].get(name)!r:.100}, but {again[row].get(name)!r:.100}"
            examples.setdefault(name, f"replicate {start + row}{place(cell, arm)} gave {both} {_AGAIN}.")
    if examples:
        name, *others = examples
        also = f" The same goes for {listing(others)}." if others else ""
        raise Unrepeatable(f"{opening}: {examples[name]}{also} {advice_on([*examples], study.volatile)}")

    # A result that is true or false often agrees by chance, but the data would not.
    draws_again = _draws(second)
    for (cell, block), draw in _draws(first).items():
        numbers = draws_again[cell, block].numbers if (cell, block) in draws_again else []
        if draw.numbers and numbers and not are_close(draw.numbers, numbers, _TOLERANCE):
            where = f"replicate {block * study.block(cell)}{place(cell)}"
            raise Unrepeatable(f"{opening}: `generate` gave other data for {where} {_AGAIN}. {REMEDIES}")


def _require_variety(study: Study, observed: Sequence[Observed]) -> None:
    """Refuse a study that leaves `rng` alone, and whose data and results are the same in every replicate."""
    succeeded = [rows[0] for rows in _rows(observed).values() if rows[0]["error"] is None]
    if succeeded and not _shows_variety(study, observed):
        names = [name for name in succeeded[0] if name not in ("error", "warning", *study.volatile)]
        raise Unrepeatable(
            f"the study {study.name} gives the same data and the same {listing(names)} in every replicate, "
            "so its draws are all the same. Draw from `rng`, pass `rng=rng` to a function in R, and set no "
            "seed inside the study's functions. For a study that draws nothing, set replicates=1."
        )


def _shows_variety(study: Study, observed: Sequence[Observed]) -> bool:
    """Whether some cell has drawn from `rng`, or has had two blocks with different data or results."""
    marks = defaultdict(set)
    for each in observed:
        for (cell, _), draw in each.draws.items():
            marks[cell].add(draw.mark)
    if not marks or any(None in each or len(each) > 1 for each in marks.values()):
        return True
    first_rows: dict[tuple[Settings, Settings], list[Row]] = {}
    for (cell, arm, _), rows in _rows(observed).items():
        earlier = first_rows.setdefault((cell, arm), rows)
        if any(differences(earlier[: len(rows)], rows[: len(earlier)], _TOLERANCE, study.volatile)):
            return True
    return False


def _rows(observed: Sequence[Observed]) -> dict[tuple[Settings, Settings, int], list[Row]]:
    """The first rows of each block, by its cell, arm and first replicate."""
    found = {}
    for each in observed:
        row = 0
        for cell, (arm,), start, stop in each.batch.spans:
            found[cell, arm, start] = each.batch.table.slice(
                row, min(stop - start, _ROWS_COMPARED)
            ).to_pylist()
            row += stop - start
    return found


def _draws(observed: Sequence[Observed]) -> Draws:
    return {block: draw for each in observed for block, draw in each.draws.items()}
