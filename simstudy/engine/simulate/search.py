"""Trying a study's first replicates, to find its result columns or the mistake that makes it fail."""

import itertools
import re
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any

from simstudy.engine.design.design import Design
from simstudy.engine.design.study import Settings, Study, key
from simstudy.engine.simulate import values
from simstudy.engine.simulate.matching import require_matching
from simstudy.engine.simulate.outcomes import Outcome, TimedOut, describe
from simstudy.engine.simulate.replicates import study_conditions
from simstudy.engine.simulate.steps import Steps
from simstudy.engine.simulate.watch import Died
from simstudy.engine.store.columns import (
    Types,
    UnequalColumns,
    declared_types,
    per_parameter,
    require_no_clash,
    wider,
)
from simstudy.errors import InputError, listing, unknown

_FURTHER_TRIES = 20
_CALLS_FOR_A_MISTAKE = 50
_MISTAKES = (AttributeError, LookupError, NameError, NotImplementedError, TypeError)
"""Errors that as a rule come from a slip in the code, and not from an unlucky sample."""
_SINGLE = "single"
Cell = tuple[Settings, tuple[Settings, ...]]
"""A cell and its arms."""


@dataclass
class ColumnSearch:
    """The search for a replicate that works, which tries the first of every cell, then the second, and so on.

    Attributes:
        first_error: Set once a replicate has failed for all arms, before any has worked.
        working: The first cell in which a replicate worked.
        columns: Each result's type by name. It is set when the search is over.
        tries, calls, lost: The blocks that have failed, their calls, and those that crashed or timed out.
        mistakes: For each arm, the slips by which it has failed. None stands for any other error.
    """

    cells: Sequence[Cell]
    first_error: str | None = None
    working: Cell | None = None
    columns: Types | None = None
    tries: int = 0
    calls: int = 0
    lost: int = 0
    mistakes: dict[str, set[str | None]] = field(default_factory=dict)

    @classmethod
    def of(cls, design: Design) -> "ColumnSearch":
        return cls(
            [(cell, tuple(sorted(design.cells[cell], key=key))) for cell in sorted(design.cells, key=key)]
        )


def declared_columns(study: Study) -> Types | None:
    """Each result's type by name, if the study declares them."""
    return None if study.columns is None else _named_well(declared_types(study.columns), study)


def continue_search(design: Design, search: ColumnSearch) -> ColumnSearch:
    """Go on until the search is over, or until its first error, which the caller can then show."""
    study, seen = design.study, _Seen()
    declared = declared_columns(study)
    with study_conditions(study):
        for (cell, arms), block in islice(_turns(study, search.cells), search.tries, None):
            steps = Steps(study, design.seed, cell, arms)
            outcomes = _first_outcomes(steps, block)
            if any(_has_results(outcome) for outcome in outcomes):
                search.working = cell, arms
                if declared is not None:
                    return replace(search, columns=declared)
                seen.add(steps, outcomes)
                found = _settled_types(design, search, seen, steps, block)
                return replace(search, columns=_named_well(found, study))
            _note_failures(search, arms, outcomes)
            if search.calls >= _CALLS_FOR_A_MISTAKE and _is_one_mistake(search):
                raise InputError(
                    f"the study {study.name} has failed in all of its first {search.calls} calls. "
                    + _reason(steps, block, outcomes[0].result)
                )
            if search.first_error is None:
                where, error = design.place(cell, arms[0]), _failure(outcomes[0].result)
                return replace(search, first_error=f"Replicate 0{where} failed: {error}")
            is_costly = search.lost > _FURTHER_TRIES and block > 0  # each lost call costs a process
            if is_costly or (declared and (search.lost or search.calls >= _CALLS_FOR_A_MISTAKE)):
                break
        if declared:  # the run can go ahead, and store the failures
            return replace(search, columns=declared)
        reason = _reason(steps, block, outcomes[0].result)
    raise InputError(f"the study {study.name} gave no dict of results in any cell. {reason}")


def _turns(study: Study, cells: Sequence[Cell]) -> Iterator[tuple[Cell, int]]:
    """Each cell with each block of its first round, taking the cells in turn."""
    for block in itertools.count():
        if block > 1:
            cells = [(cell, arms) for cell, arms in cells if block * study.block(cell) < study.probe(cell)]
        if not cells:
            return
        yield from ((each, block) for each in cells)


def _first_outcomes(steps: Steps, block: int) -> list[Outcome]:
    """Each arm's outcome in a block, or in its first replicate if the arm takes them one by one."""
    size = 1 if steps.study.part_blocks and steps.study.columns else steps.block  # shapes need a whole one
    results = steps.run(block, size, [])
    outcomes = [Outcome(result, size=size, block=steps.vectorised) for result, _ in results]
    for arm, (result, _) in steps.run_replicate(block * steps.block, results, []):
        outcomes[arm] = Outcome(result)
    return outcomes


def _has_results(outcome: Outcome) -> bool:
    return isinstance(outcome.result, Mapping) and bool(outcome.result)


def _failure(result: Any) -> str:
    if isinstance(result, BaseException):
        return describe(result)
    return f"analyse returned {type(result).__name__}, not a dict of results"


def _note_failures(search: ColumnSearch, arms: Sequence[Settings], outcomes: Sequence[Outcome]) -> None:
    results = [outcome.result for outcome in outcomes]
    search.tries += 1
    search.calls += len(results)
    search.lost += all(isinstance(result, TimedOut | Died) for result in results)
    for arm, result in zip(arms, results, strict=True):
        is_mistake = isinstance(result, _MISTAKES) or not isinstance(result, BaseException)
        mistake = re.sub(r"\w*\d\w*", "", _failure(result)) if is_mistake else None
        search.mistakes.setdefault(key(arm), set()).add(mistake)


def _is_one_mistake(search: ColumnSearch) -> bool:
    """Whether each arm has always failed by the same slip."""
    return all(len(each) == 1 and None not in each for each in search.mistakes.values())


def _named_well(columns: Types, study: Study) -> Types:
    study.require_free_names(columns)
    for name in study.volatile:
        if name not in columns and not study.ragged:
            raise unknown("result in `volatile`", name, columns)
    require_no_clash(columns, [name.lower() for name in (*study.axes, *study.methods)])
    return columns


def _settled_types(design: Design, search: ColumnSearch, seen: "_Seen", steps: Steps, block: int) -> Types:
    """The first replicate that works settles the types, unless a result of it is an array of length 1.

    That may be a number, or the parameters of a model that has more of them in other cells or replicates.
    """
    later = ((steps, number) for number in range(block + 1, _FURTHER_TRIES + 1))
    others = (
        (Steps(design.study, design.seed, cell, arms), 0) for cell, arms in search.cells if cell != steps.cell
    )
    for each, number in chain(later, islice(others, 10 * _FURTHER_TRIES)):
        if _SINGLE not in seen.types.values():
            break
        seen.add(each, _first_outcomes(each, number))
    suffix = "[]" if seen.counts == {1} else ""  # beside a dict of one parameter, they are that parameter
    return {n: seen.singles[n] + suffix if dtype == _SINGLE else dtype for n, dtype in seen.types.items()}


class _Seen:
    """The types of the results so far. An array of length 1 is `_SINGLE`, with its own type in `singles`.

    `counts` holds the numbers of parameters that the other results of single replicates have had.
    """

    def __init__(self) -> None:
        self.types: Types = {}
        self.singles: Types = {}
        self.counts: set[int] = set()
        self._first: Settings | None = None

    def add(self, steps: Steps, outcomes: Sequence[Outcome]) -> None:
        """Note the types of each arm's results."""
        for arm, outcome in zip(steps.arms, outcomes, strict=True):
            if not _has_results(outcome):
                continue
            result = outcome.result
            if self.types and result.keys() != self.types.keys() and not steps.study.ragged:
                if self._first == arm:
                    continue
                first = f"{listing(self.types)} for {self._first}"
                raise UnequalColumns(f"the study returns {first}, but {listing(result)} for {arm}")
            self._first = self._first or arm
            require_matching(steps.study.measures, result, outcome.size if outcome.block else None)
            types = _block_types(result, outcome.size) if outcome.block else self._types(result)
            for name, dtype in types.items():
                before = self.types.get(name, "unknown")
                longer = before == _SINGLE and per_parameter(dtype)
                self.types[name] = dtype if longer else wider(before, dtype) or before

    def _types(self, result: Mapping[str, Any]) -> Types:
        found = {}
        for name, value in result.items():
            found[name], count = _type(partial(values.stack, [value], "unknown"))
            if count == 1 and not isinstance(value, dict | list | values.Floats):
                found[name], self.singles[name] = _SINGLE, found[name][:-2]
            elif count is not None:
                self.counts.add(count)
        return found


def _block_types(result: Mapping[str, Any], size: int) -> Types:
    """A vector whose length is not `size` is taken for parameters only if another result has as many."""
    found = {name: _type(partial(values.of_block, value, size, "unknown")) for name, value in result.items()}
    vectors = [
        name for name, value in result.items() if getattr(value, "ndim", 0) == 1 or type(value) is list
    ]
    counts = {count for name, (_, count) in found.items() if name not in vectors}
    return {
        name: dtype if count in counts else dtype.removesuffix("[]") for name, (dtype, count) in found.items()
    }


def _type(read: Callable[[], Any]) -> tuple[str, int | None]:
    """The type of the value that `read` gives, and its number of parameters if it has any."""
    try:
        value = read()
    except values.Misfit:
        return "unknown", None
    count = len(value.names) if isinstance(value, values.Parameters) else None
    return values.type_of(value) or "unknown", count


def _reason(steps: Steps, block: int, result: Any) -> str:
    """What a replicate does in place of giving results, and on which line of the study."""
    if isinstance(result, TimedOut):  # calling the study again would hang
        return f"{describe(result)}. Raise `timeout`, and move any import to the top of the study's file."
    if isinstance(result, Died):  # or crash
        return describe(result)
    try:
        return f"analyse returned {steps.results(block, steps.block, 0)!r:.60}"
    except (Exception, SystemExit) as error:
        return _place(traceback.extract_tb(error.__traceback__)) + describe(error)


def _place(frames: Sequence[traceback.FrameSummary]) -> str:
    """The last frame in the first file that the engine called."""
    outside = [frame for frame in frames if Path(frame.filename).parent != Path(__file__).parent]
    own = [frame for frame in outside if frame.filename == outside[0].filename]
    return f"{own[-1].filename}, line {own[-1].lineno}: " if own else ""
