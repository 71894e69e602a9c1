"""Computing a few stored replicates again, to find edits that a study's version cannot see."""

import math
import os
import pickle
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from random import Random
from types import FrameType
from typing import Any

import numpy as np

from simstudy.engine.design.cells import Design
from simstudy.engine.design.study import Settings, key
from simstudy.engine.execute.guard import Guard
from simstudy.engine.simulate import watch
from simstudy.engine.simulate.replicates import Piece, Simulator
from simstudy.engine.store.columns import result_schema
from simstudy.engine.store.provenance import Provenance
from simstudy.engine.store.replicates import Store
from simstudy.engine.store.schema import TIMED_OUT, Span
from simstudy.userstudy.version import reachable

SECONDS = 2.0
UNREPEATABLE = (
    "the study draws from a generator other than `rng`, so its rows cannot be computed again, "
    "and an edit would go unnoticed"
)
_REPLICATES, _LEAST_IN_A_CELL, _FINISHED_CELLS, _ROWS_READ = 24, 3, 20, 256
# Relative tolerances: against stored rows, and between immediate replays, where a clock has barely moved.
_ROUNDING, _LAST_DIGITS = 1e-6, 1e-13
Row = dict[str, Any]
Sample = tuple[Piece, list[Row]]
"""Replicates of one cell, and their stored rows: those of each arm in turn."""


def spot_check(design: Design, store: Store, record: Provenance, *, strict: bool) -> str | None:
    """Describe the first stored value that does not come out again, or return None.

    If the cause is a random generator of the study's own, the description is `UNREPEATABLE`. The check stops
    before `SECONDS` have passed, but not before it has tried each arm once.

    Args:
        strict: Whether an arm that has only failed must fail again. Otherwise only successes are tried.
    """
    cells = _cells_to_try(design, store, record)
    untried = {arm for arms in cells.values() for arm in arms}
    deadline, seconds = time.perf_counter() + SECONDS, 0.0
    with Guard(design) as guard:

        def replayed(piece: Piece) -> list[Row]:
            nonlocal deadline, seconds
            rows, seconds, starting = guard(_replayed, store.results, piece)
            deadline += starting
            return rows

        for piece, stored in _samples(design, cells, store, strict):
            if time.perf_counter() + seconds > deadline and untried.isdisjoint(piece.arms):
                if untried:
                    continue
                break
            untried.difference_update(piece.arms)
            new = replayed(piece)
            if unequal(stored, new, _ROUNDING) and guard(bypasses_rng, store.results, piece):
                return UNREPEATABLE
            for i, name in differences(stored, new, partial(replayed, piece))[:1]:
                arm, offset = divmod(i, piece.stop - piece.start)
                where = ", ".join(filter(None, map(str, (piece.cell, piece.arms[arm]))))
                return (
                    f"replicate {piece.start + offset}{' at ' * bool(where)}{where} now gives "
                    f"{name} = {new[i].get(name)!r:.100}, where {stored[i].get(name)!r:.100} is stored"
                )
    return None


def differences(
    stored: Sequence[Row], new: Sequence[Row], again: Callable[[], Sequence[Row]], *, exact: bool = False
) -> list[tuple[int, str]]:
    """The row and column of each new value that is not the stored one, to rounding unless `exact`.

    A column that differs between immediate replays, such as a timing, does not count. `again` replays.

    >>> stored, new = [{"mean": 1.0, "took": 0.5}], [{"mean": 2.0, "took": 0.6}]
    >>> differences(stored, new, lambda: [{"mean": 2.0, "took": 0.7}])
    [(0, 'mean')]
    """
    found, began = unequal(stored, new, 0 if exact else _ROUNDING), time.perf_counter()
    for _ in range(5):  # two quick timings can be equal by chance
        if found and time.perf_counter() - began < 0.2:
            unsteady = {name for _, name in unequal(new, again(), 0 if exact else _LAST_DIGITS)}
            found = [(i, name) for i, name in found if name not in unsteady]
    return found


def bypasses_rng(design: Design, columns: Mapping[str, str], piece: Piece) -> bool:
    """Whether computing the piece advances a generator that the study holds, or seeds one from the system.

    Results that differ between replays are then random. Otherwise they are taken for timings.
    """
    parts = [part for _, part in reachable([design.study.generate, design.study.analyse])]
    held = [part for part in parts if type(part) in (np.random.Generator, np.random.RandomState, Random)]
    before, seeded = pickle.dumps(held), False

    def notice(frame: FrameType, event: str, called: Any) -> None:
        nonlocal seeded
        seeded |= called is os.urandom

    sys.setprofile(notice)
    try:
        _replayed(design, columns, piece)
    finally:
        sys.setprofile(None)
    return seeded or pickle.dumps(held) != before


def unequal(first: Sequence[Row], second: Sequence[Row], tolerance: float) -> list[tuple[int, str]]:
    """The row and column of each value that differs by more than the relative `tolerance`.

    Warnings and the wording of errors count only at a tolerance of 0. A row that timed out never does.
    """
    found, exact = [], not tolerance
    for i, (one, other) in enumerate(zip(first, second, strict=True)):
        errors = [one.get("error"), other.get("error")]
        if any(str(error).startswith(TIMED_OUT) for error in errors):
            continue
        if errors.count(None) == 1:
            found.append((i, "error"))
            continue
        names = [name for name in {**one, **other} if exact or name not in ("error", "warning")]
        found += [(i, name) for name in names if not _same(one.get(name), other.get(name), tolerance)]
    return found


def _same(one: Any, other: Any, tolerance: float) -> bool:
    if isinstance(one, dict) and isinstance(other, dict):
        return _same([*one.items()], [*other.items()], tolerance)
    if isinstance(one, list | tuple) and isinstance(other, list | tuple):
        return len(one) == len(other) and all(_same(a, b, tolerance) for a, b in zip(one, other, strict=True))
    if isinstance(one, float) and isinstance(other, float) and one != other:
        both_nan = math.isnan(one) and math.isnan(other)
        return both_nan or math.isclose(one, other, rel_tol=tolerance, abs_tol=tolerance * 1e-6)
    return one == other


def _replayed(design: Design, columns: Mapping[str, str], piece: Piece) -> tuple[list[Row], float, float]:
    """Return the rows, their seconds, and the further seconds of one-off work, such as starting R."""
    before = watch.current.untimed_seconds
    batch, (timing,) = Simulator(design.study, design.seed, columns)([piece], math.inf)
    starting = watch.current.untimed_seconds - before
    return batch.table.to_pylist(), timing.seconds - starting, starting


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
