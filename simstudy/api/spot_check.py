"""Computing a few stored replicates again, to find edits that a study's version cannot see."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from itertools import chain
from typing import NamedTuple

from simstudy.api.comparison import Row, advice_on, differences
from simstudy.engine.design.design import Design
from simstudy.engine.design.study import Settings, key, place
from simstudy.engine.execute import missing
from simstudy.engine.execute.pool import Pool
from simstudy.engine.simulate.observation import observe
from simstudy.engine.spans import Group, Span
from simstudy.engine.store.provenance import Provenance
from simstudy.engine.store.store import Store

SECONDS = 2.0
_ASKING_SECONDS = 0.004  # to read a sample and send it to the worker
_REPLICATES, _LEAST_IN_A_CELL, _FINISHED_CELLS, _ROWS_READ = 24, 3, 20, 256
# Relative tolerances: against stored rows, and between immediate replays, where a clock has barely moved.
_ROUNDING, _LAST_DIGITS = 1e-6, 1e-13


class Difference(NamedTuple):
    """A stored value that does not come out again. `advice` is set if it differs at every computation."""

    description: str
    advice: str | None


def spot_check(design: Design, store: Store, record: Provenance, *, strict: bool) -> Difference | None:
    """Find the first stored value that does not come out again, if there is one.

    The check stops before `SECONDS` have passed, but not before it has tried each arm once.

    Args:
        strict: Whether an arm that has only failed must fail again. Otherwise only successes are tried.
    """
    cells, volatile = _cells_to_try(design, store, record), design.study.volatile
    untried = {arm for arms in cells.values() for arm in arms}
    spent, seconds = 0.0, 0.0
    with Pool(design) as pool:
        for span in _samples(design, cells, store, strict):
            if spent + seconds > SECONDS and untried.isdisjoint(span.arms):
                if untried:
                    continue
                break
            untried.difference_update(span.arms)
            observed = pool.call(observe, store.results, [span], math.inf)
            stored, new = store.read(span).to_pylist(), observed.batch.table.to_pylist()
            seconds = observed.seconds
            spent += seconds + _ASKING_SECONDS
            if found := next(differences(stored, new, _ROUNDING, volatile), None):
                again = pool.simulate(store.results, [span])[0].table.to_pylist()
                unsteady = {name for _, name in differences(new, again, _LAST_DIGITS, volatile)}
                advice = advice_on(sorted(unsteady), volatile) if found[1] in unsteady else None
                return Difference(_described(span, stored, new, *found), advice)
    return None


def _described(span: Span, stored: list[Row], new: list[Row], row: int, name: str) -> str:
    arm, offset = divmod(row, span.stop - span.start)
    return (
        f"replicate {span.start + offset}{place(span.cell, span.arms[arm])} now gives "
        f"{name} = {new[row].get(name)!r:.100}, where {stored[row].get(name)!r:.100} is stored"
    )


def _cells_to_try(design: Design, store: Store, record: Provenance) -> dict[Settings, dict[Settings, Span]]:
    """For each arm, its newest stored rows. Cells that are to be extended come first, then a few others."""
    extended, finished, stored = {}, {}, store.index.stored()
    unfinished = {span.cell for span in store.index.missing(missing.whole(design))}
    seen: set[Settings] = set()
    for cell, arms in design.cells.items():
        newest = {arm: span for arm in arms if (span := _newest(cell, arm, stored, record))}
        if newest and (cell in unfinished or not seen.issuperset(newest)):
            extended[cell] = newest
        elif newest:
            finished[cell] = newest
        seen.update(newest)
    return extended | dict(list(finished.items())[:: max(1, math.ceil(len(finished) / _FINISHED_CELLS))])


def _newest(
    cell: Settings, arm: Settings, stored: Mapping[Group, list[tuple[int, int, int]]], record: Provenance
) -> Span | None:
    """The arm's last rows in the cell, if possible among rows of which some succeeded."""
    first = record.unchecked.get(f"{key(cell)}/{key(arm)}", 0)
    entries = [entry for entry in stored.get((key(cell), key(arm)), []) if entry[1] > first]
    if not entries:
        return None
    start, stop, _ = ([(start, stop, n) for start, stop, n in entries if n < stop - start] or entries)[-1]
    return Span(cell, (arm,), max(first, start, stop - _ROWS_READ), stop)


def _samples(
    design: Design, cells: Mapping[Settings, Mapping[Settings, Span]], store: Store, strict: bool
) -> Iterator[Span]:
    """Yield one replicate of each arm in each cell, then a second of each, and so on."""
    rounds = max(_LEAST_IN_A_CELL, _REPLICATES // max(len(cells), 1))
    later: list[list[Span]] = [[] for _ in range(rounds)]
    for cell, spans in cells.items():
        block = design.study.block(cell)
        errors = iter(store.read(store.index.keys_of([*spans.values()]), ["error"])["error"].to_pylist())
        arms_at: dict[tuple[int, int, int], list[Settings]] = defaultdict(list)
        for arm, span in spans.items():
            successes = [number for number in range(span.start, span.stop) if next(errors) is None]
            picked = successes[::-1][: rounds if block == 1 else 1] or ([span.start] if strict else [])
            for turn, number in enumerate(picked):
                start = max(span.start, number // block * block)  # a block is computed whole anyway
                arms_at[turn, start, number + 1].append(arm)
        for (turn, start, stop), arms in arms_at.items():
            if turn:
                later[turn].append(Span(cell, tuple(arms), start, stop))
            else:
                yield Span(cell, tuple(arms), start, stop)
    yield from chain.from_iterable(later)
