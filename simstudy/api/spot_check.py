"""Computing a few stored replicates again, to find edits that a study's version cannot see."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from simstudy.api.comparison import Row, advice_on, differences
from simstudy.engine.design.cells import Design
from simstudy.engine.design.study import Settings, key, place
from simstudy.engine.execute.pool import Pool
from simstudy.engine.simulate import watch
from simstudy.engine.simulate.replicates import Piece, Simulator
from simstudy.engine.store.columns import result_schema
from simstudy.engine.store.provenance import Provenance
from simstudy.engine.store.replicates import Store
from simstudy.engine.store.schema import Span

SECONDS = 2.0
_ASKING_SECONDS = 0.002  # to read a sample and send it to the worker
_REPLICATES, _LEAST_IN_A_CELL, _FINISHED_CELLS, _ROWS_READ = 24, 3, 20, 256
# Relative tolerances: against stored rows, and between immediate replays, where a clock has barely moved.
_ROUNDING, _LAST_DIGITS = 1e-6, 1e-13
Sample = tuple[Piece, list[Row]]
"""Replicates of one cell, and their stored rows: those of each arm in turn."""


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
        for piece, stored in _samples(design, cells, store, strict):
            if spent + seconds > SECONDS and untried.isdisjoint(piece.arms):
                if untried:
                    continue
                break
            untried.difference_update(piece.arms)
            new, seconds = pool.call(_replayed, store.results, piece)
            spent += seconds + _ASKING_SECONDS
            if found := next(differences(stored, new, _ROUNDING, volatile), None):
                again, _ = pool.call(_replayed, store.results, piece)
                unsteady = list(
                    dict.fromkeys(name for _, name in differences(new, again, _LAST_DIGITS, volatile))
                )
                advice = advice_on(unsteady, volatile) if found[1] in unsteady else None
                return Difference(_described(piece, stored, new, *found), advice)
    return None


def _described(piece: Piece, stored: list[Row], new: list[Row], row: int, name: str) -> str:
    arm, offset = divmod(row, piece.stop - piece.start)
    return (
        f"replicate {piece.start + offset}{place(piece.cell, piece.arms[arm])} now gives "
        f"{name} = {new[row].get(name)!r:.100}, where {stored[row].get(name)!r:.100} is stored"
    )


def _replayed(design: Design, columns: Mapping[str, str], piece: Piece) -> tuple[list[Row], float]:
    """Return the rows, and their seconds without one-off work, such as starting R."""
    before = watch.current.untimed_seconds
    batch, (timing,) = Simulator(design.study, design.seed, columns)([piece], math.inf)
    starting = watch.current.untimed_seconds - before
    return batch.table.to_pylist(), timing.seconds - starting


def _cells_to_try(design: Design, store: Store, record: Provenance) -> dict[Settings, dict[Settings, Span]]:
    """For each arm, its newest stored rows. Cells that are to be extended come first, then a few others."""
    extended, finished = {}, {}
    seen: set[Settings] = set()
    for cell, arms in design.cells.items():
        newest = {arm: span for arm in arms if (span := _newest((key(cell), key(arm)), store, record))}
        wanted = [Span((key(cell), key(arm)), 0, design.replicates_of(cell, arm)) for arm in arms]
        if newest and (any(map(store.ledger.missing, wanted)) or not seen.issuperset(newest)):
            extended[cell] = newest
        elif newest:
            finished[cell] = newest
        seen.update(newest)
    return extended | dict(list(finished.items())[:: max(1, math.ceil(len(finished) / _FINISHED_CELLS))])


def _newest(group: tuple[str, str], store: Store, record: Provenance) -> Span | None:
    """The group's last rows, if possible among rows of which some succeeded."""
    first = record.unchecked.get("/".join(group), 0)
    entries = list(store.ledger.within(Span(group, first, 2**62)))
    if not entries:
        return None
    entry = ([each for each in entries if each.failed < each.stop - each.start] or entries)[-1]
    return Span(group, max(first, entry.start, entry.stop - _ROWS_READ), entry.stop)


def _samples(
    design: Design,
    cells: Mapping[Settings, Mapping[Settings, Span]],
    store: Store,
    strict: bool,
) -> Iterator[Sample]:
    """Yield one replicate of each arm in each cell, then a second of each, and so on."""
    read = store.reader(result_schema(store.results).names)
    rounds = max(_LEAST_IN_A_CELL, _REPLICATES // max(len(cells), 1))
    later: list[list[Sample]] = [[] for _ in range(rounds)]
    for cell, spans in cells.items():
        block = design.study.block(cell)
        chosen: dict[tuple[int, int, int], dict[Settings, list[Row]]] = defaultdict(dict)
        for arm, span in spans.items():
            table = read([span])
            successes = [i for i, error in enumerate(table["error"].to_pylist()) if error is None]
            picked = successes[::-1][:rounds] or [0] * strict
            for turn, i in enumerate(picked if block == 1 else picked[:1]):
                start = max(span.start, (span.start + i) // block * block)  # a block is computed whole anyway
                stop = span.start + i + 1
                chosen[turn, start, stop][arm] = table[start - span.start : stop - span.start].to_pylist()
        for (turn, start, stop), rows in chosen.items():
            sample = Piece(cell, tuple(rows), start, stop), [row for each in rows.values() for row in each]
            if turn:
                later[turn].append(sample)
            else:
                yield sample
    yield from (sample for samples in later for sample in samples)
