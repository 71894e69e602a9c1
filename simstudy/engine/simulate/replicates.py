"""Drawing replicates, analysing them, and returning their rows."""

import math
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain
from typing import Any, NamedTuple

from simstudy.engine.design.study import EachReplicate, Settings, Study, key
from simstudy.engine.execute import interrupts
from simstudy.engine.simulate import watch
from simstudy.engine.simulate.building import FaultyRow
from simstudy.engine.simulate.matching import compared
from simstudy.engine.simulate.outcomes import Outcome, nbytes, padded, tabulate
from simstudy.engine.simulate.steps import ArmResult, Steps
from simstudy.engine.simulate.streams import GlobalSeeding, global_state_restored
from simstudy.engine.simulate.warning_rules import WarningRules
from simstudy.engine.store.schema import Batch, Group, Seconds, Span, lengths_of, offsets, timing
from simstudy.errors import InputError

BATCH_BYTES = 8_000_000
_ROW_BYTES = 16  # beside its results
_ONE_AT_A_TIME = threading.RLock()
_DRAWS_GLOBALLY = "draws from a global generator"


class Piece(NamedTuple):
    """Replicates `start` to `stop - 1` of a cell, for some of its arms."""

    cell: Settings
    arms: tuple[Settings, ...]
    start: int
    stop: int

    def spans(self) -> list[Span]:
        """The same replicates as the store names them: one span for each arm."""
        return [Span((key(self.cell), key(arm)), self.start, self.stop) for arm in self.arms]


class Timing(NamedTuple):
    """Of one piece: the replicate before which work stopped, and the seconds that it took."""

    stop: int
    seconds: float


@dataclass
class _Budget:
    """The time and memory that one batch may still use."""

    deadline: float
    room: float

    def spent(self) -> bool:
        """A batch also ends after a call that crashed or hung, since each such call repeats the batch."""
        return self.deadline < math.inf and (
            self.room <= 0 or watch.current.met_culprit or time.perf_counter() > self.deadline
        )


@dataclass(frozen=True)
class Simulator:
    """Computes rows in this process. `columns` gives each result's type by name."""

    study: Study
    seed: int
    columns: Mapping[str, str]
    make_steps: Callable[..., Steps] = Steps

    def __call__(self, pieces: Sequence[Piece], seconds: float = math.inf) -> tuple[Batch, list[Timing]]:
        """Return the rows of the pieces, and a timing for each piece that was begun.

        Given `seconds`, stop after the block that uses up that time or `BATCH_BYTES` of memory.
        """
        study = self.study
        seeding = GlobalSeeding(active=not study.built_in, needed=_DRAWS_GLOBALLY in study.memo)
        with study_conditions(study) as caught:
            computed = self._compute(pieces, seconds, seeding, caught)
            if seeding.missed_a_draw():
                computed = self._compute(pieces, seconds, GlobalSeeding(), caught)
        if seeding.needed:
            study.memo[_DRAWS_GLOBALLY] = True
        spans, outcomes, seconds_by_group, timings = computed
        columns = self.columns
        if study.ragged:
            outcomes, columns = padded(outcomes, columns)
            study.require_free_names(columns)
        try:
            table = tabulate(outcomes, columns, compared(study.measures), inferred=study.columns is None)
        except FaultyRow as error:
            reason, row = error.args
            raise InputError(f"in {_place(row, spans, pieces)}, {reason}") from None
        return Batch(spans, table, seconds=seconds_by_group), timings

    def _compute(
        self, pieces: Sequence[Piece], seconds: float, seeding: GlobalSeeding, caught: list[Any]
    ) -> tuple[list[Span], list[Outcome], dict[Group, Seconds], list[Timing]]:
        room = BATCH_BYTES if self.study.vectorised else BATCH_BYTES / 4  # Python values swell in `tabulate`
        budget = _Budget(time.perf_counter() + seconds, room)
        spans, outcomes, timings = [], [], []
        times: dict[Group, tuple[list[float], list[int]]] = defaultdict(lambda: ([], []))
        for piece in pieces:
            began = time.perf_counter()
            steps = self.make_steps(self.study, self.seed, piece.cell, piece.arms, seeding)
            by_arm, stop = _run_blocks(steps, piece, budget, seeding, caught)
            for span, own, step in zip(
                piece._replace(stop=stop).spans(), by_arm, steps.each_arm, strict=True
            ):
                spans.append(span)
                outcomes += own
                if step.seconds and not steps.together:  # or no arm has a time of its own
                    times[span.group][0].extend(step.seconds)
                    times[span.group][1].extend(steps.sizes)
            timings.append(Timing(stop, time.perf_counter() - began))
            if budget.spent():
                break
        return spans, outcomes, {group: timing(*calls) for group, calls in times.items()}, timings


def _run_blocks(
    steps: Steps, piece: Piece, budget: _Budget, seeding: GlobalSeeding, caught: list[Any]
) -> tuple[list[list[Outcome]], int]:
    """Run at least one block of the piece. Return each arm's outcomes, and the replicate to do next."""
    outcomes: list[Outcome] = []
    one_by_one: dict[int, list[Outcome]] = {}  # by the place in `outcomes` of each `EachReplicate`
    block, done, stop, weight = steps.block, piece.start, piece.stop, 0
    size, keep, vectorised = 1, range(1), steps.vectorised
    may_defer = vectorised or steps.together
    while done < stop:
        number = done // block
        if vectorised:
            keep = range(done % block, min(block, stop - number * block))
            size = keep.stop if steps.study.part_blocks else block
        results = steps.run(number, size, caught)
        if may_defer and any(type(result) is EachReplicate for result, _ in results):
            keep, by_arm = _run_one_by_one(steps, number, keep, results, budget, seeding, caught)
            one_by_one |= {len(outcomes) + arm: own for arm, own in by_arm.items()}
            results = [(None, None) if arm in by_arm else each for arm, each in enumerate(results)]
        for result, warning in results:
            outcomes.append(Outcome(result, warning, size, keep, vectorised))
        if not weight or number % 64 == 0:  # weighing every result would slow a quick study
            weight = sum(nbytes(result) + _ROW_BYTES * size for result, _ in results)
            seeding.stop_unless_needed()
        budget.room -= weight
        done += len(keep)
        interrupts.check()
        if budget.spent():
            break
    arms = len(piece.arms)
    if not one_by_one:
        return [outcomes[arm::arms] for arm in range(arms)], done
    lists = [one_by_one.get(i, [outcome]) for i, outcome in enumerate(outcomes)]
    return [list(chain.from_iterable(lists[arm::arms])) for arm in range(arms)], done


def _run_one_by_one(
    steps: Steps,
    block: int,
    keep: range,
    results: Sequence[ArmResult],
    budget: _Budget,
    seeding: GlobalSeeding,
    caught: list[Any],
) -> tuple[range, dict[int, list[Outcome]]]:
    """Analyse a block's replicates for the arms that take them singly. Return how far the budget went."""
    by_arm = defaultdict(list)
    for index in keep:
        for arm, (result, warning) in steps.run_replicate(block * steps.block + index, results, caught):
            by_arm[arm].append(Outcome(result, warning))
        if index == keep.start:
            seeding.stop_unless_needed()
            weight = sum(nbytes(own[0].result) for own in by_arm.values())
        budget.room -= weight
        interrupts.check()
        if budget.spent():
            break
    return range(keep.start, index + 1), by_arm


def _place(row: int, spans: Sequence[Span], pieces: Sequence[Piece]) -> str:
    """Name the replicate, cell and arm of one row of a batch."""
    settings = [(piece.cell, arm) for piece in pieces for arm in piece.arms]
    lengths = lengths_of(spans)
    nth = int(lengths.cumsum().searchsorted(row, "right"))
    replicate = spans[nth].start + row - offsets(lengths)[nth]
    return ", ".join([f"replicate {replicate}", *filter(None, map(str, settings[nth]))])


@contextmanager
def study_conditions(study: Study) -> Iterator[list[Any]]:
    """Put the study's rules for warnings in force, and yield the list to which Python appends warnings.

    Those rules and the global generators belong to the whole process, so a study in threads has neither.
    """
    if study.threads:
        yield []
        return
    rules = study.warning_rules or WarningRules()
    with _ONE_AT_A_TIME, rules.applied() as caught, global_state_restored():  # a Dask worker may have threads
        yield caught
