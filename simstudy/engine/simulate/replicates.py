"""Drawing replicates, analysing them, and returning their rows."""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import chain
from operator import mul, truediv
from typing import Any, NamedTuple

from simstudy.engine.design.design import Design
from simstudy.engine.design.study import EachReplicate, Study
from simstudy.engine.execute import interrupts
from simstudy.engine.simulate import watch
from simstudy.engine.simulate.building import FaultyRow
from simstudy.engine.simulate.matching import compared
from simstudy.engine.simulate.outcomes import Outcome, nbytes, padded, tabulate
from simstudy.engine.simulate.steps import ArmResult, Steps
from simstudy.engine.simulate.streams import GlobalSeeding, global_state_restored
from simstudy.engine.simulate.warning_rules import WarningRules
from simstudy.engine.spans import Batch, Group, Seconds, Span, span_of_row
from simstudy.errors import InputError

BATCH_BYTES = 8_000_000
_ROW_BYTES = 16  # beside its results
_DRAWS_GLOBALLY = "draws from a global generator"
_outcome: Callable[[tuple[Any, ...]], Outcome] = partial(tuple.__new__, Outcome)  # a quicker `Outcome(...)`


class Timing(NamedTuple):
    """Of one span: the replicate before which work stopped, and the seconds that it took."""

    stop: int
    seconds: float


@dataclass
class _Budget:
    """The time and memory that one batch may still use."""

    deadline: float
    room: float

    def spent(self) -> bool:
        """A batch also ends after a call that crashed or hung, since each such call repeats the batch."""
        if self.deadline == math.inf:  # the caller wants all the spans
            return False
        return self.room <= 0 or watch.current.met_culprit or time.perf_counter() > self.deadline


def simulate(
    design: Design,
    columns: Mapping[str, str],
    spans: Sequence[Span],
    seconds: float = math.inf,
    make_steps: Callable[..., Steps] = Steps,
) -> tuple[Batch, list[Timing]]:
    """Compute the rows of the spans in this process, with a timing for each span that was begun.

    `columns` gives each result's type by name. Given `seconds`, stop after the block that uses up that time
    or `BATCH_BYTES` of memory.
    """
    study = design.study
    steps_for = partial(make_steps, study, design.seed)
    seeding = GlobalSeeding(active=not study.built_in, needed=_DRAWS_GLOBALLY in study.memo)
    tried_arms = study.memo.setdefault("arms tried with seeding", set())
    with study_conditions(study) as caught:
        if tried_arms.issuperset(spans[0].arms):
            seeding.only_watch()
        tried_arms.update(spans[0].arms)
        computed = _compute(study, steps_for, spans, seconds, seeding, caught)
        if seeding.missed_a_draw():
            computed = _compute(study, steps_for, spans, seconds, GlobalSeeding(), caught)
    if seeding.needed:
        study.memo[_DRAWS_GLOBALLY] = True
    done, outcomes, seconds_by_group, timings = computed
    if study.ragged:
        outcomes, columns = padded(outcomes, columns)
        study.require_free_names(columns)
    try:
        table = tabulate(outcomes, columns, compared(study.measures), inferred=study.columns is None)
    except FaultyRow as error:
        reason, row = error.args
        raise InputError(f"in {_place(row, done)}, {reason}") from None
    return Batch(done, table, seconds=seconds_by_group), timings


def _compute(
    study: Study,
    steps_for: Callable[..., Steps],
    spans: Sequence[Span],
    seconds: float,
    seeding: GlobalSeeding,
    caught: list[Any],
) -> tuple[list[Span], list[Outcome], dict[Group, Seconds], list[Timing]]:
    room = BATCH_BYTES if study.vectorised else BATCH_BYTES / 4  # Python values swell in `tabulate`
    budget = _Budget(time.perf_counter() + seconds, room)
    done, outcomes, timings = [], [], []
    times: dict[Group, tuple[list[float], list[int]]] = defaultdict(lambda: ([], []))
    for span in spans:
        began = time.perf_counter()
        steps = steps_for(span.cell, span.arms, seeding)
        by_arm, stop = _run_blocks(steps, span, budget, seeding, caught)
        parts = span._replace(stop=stop).by_arm()
        for part, own, step in zip(parts, by_arm, steps.each_arm, strict=True):
            done.append(part)
            outcomes += own
            if step.seconds and not steps.together:  # or no arm has a time of its own
                times[part.group][0].extend(step.seconds)
                times[part.group][1].extend(steps.sizes)
        timings.append(Timing(stop, time.perf_counter() - began))
        if budget.spent():
            break
    return done, outcomes, {group: _summed(*calls) for group, calls in times.items()}, timings


def _run_blocks(
    steps: Steps, span: Span, budget: _Budget, seeding: GlobalSeeding, caught: list[Any]
) -> tuple[list[list[Outcome]], int]:
    """Run at least one block of the span. Return each arm's outcomes, and the replicate to do next."""
    outcomes: list[Outcome] = []
    one_by_one: dict[int, list[Outcome]] = {}  # by the place in `outcomes` of each `EachReplicate`
    block, done, stop, weight = steps.block, span.start, span.stop, 0
    size, keep, vectorised = 1, range(1), steps.vectorised
    may_defer = vectorised or steps.together
    while done < stop:
        number = done // block
        if vectorised:
            keep = range(done % block, min(block, stop - number * block))
            size = keep.stop if steps.study.part_blocks else block
        began = time.perf_counter() if vectorised else math.inf
        results = steps.run(number, size, caught)
        if may_defer and any(type(result) is EachReplicate for result, _ in results):
            # To stop within a block means doing its shared work again, so go on until that is repaid.
            repaid = time.perf_counter() + 4 * (time.perf_counter() - began)
            longer = _Budget(max(budget.deadline, repaid), budget.room)
            keep, by_arm = _run_one_by_one(steps, number, keep, results, longer, seeding, caught)
            budget.room = longer.room
            one_by_one |= {len(outcomes) + arm: own for arm, own in by_arm.items()}
            results = [(None, None) if arm in by_arm else each for arm, each in enumerate(results)]
        for result, warning in results:
            outcomes.append(_outcome((result, warning, size, keep, vectorised)))
        if not weight or number % 64 == 0:  # weighing every result would slow a quick study
            weight = sum(nbytes(result) + _ROW_BYTES * size for result, _ in results)
            seeding.stop_unless_needed()
        budget.room -= weight
        done += len(keep)
        interrupts.check()
        if budget.spent():
            break
    arms = len(span.arms)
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


def _summed(seconds: list[float], sizes: list[int]) -> Seconds:
    """Sum up calls of `analyse`, given the seconds that each took and the replicates in each.

    >>> _summed([2.0, 4.0], [2, 2])
    (4, 6.0, 10.0)
    """
    return sum(sizes), sum(seconds), sum(map(truediv, map(mul, seconds, seconds), sizes))


def _place(row: int, batch_spans: Sequence[Span]) -> str:
    """Name the replicate, cell and arm of one row of a batch."""
    span = span_of_row(batch_spans, row)
    return ", ".join([f"replicate {span.start}", *filter(None, map(str, (span.cell, *span.arms)))])


@contextmanager
def study_conditions(study: Study) -> Iterator[list[Any]]:
    """Put the study's rules for warnings in force, and yield the list to which Python appends warnings."""
    rules = study.warning_rules or WarningRules()
    with rules.applied() as caught, global_state_restored():
        yield caught
