"""Searching one axis, for one cell and arm, for the level at which a measure reaches its target.

A search is a generator. It yields the replicates that it needs next, and is sent their rows, so that
`plan_work.py` can compute those of many searches together.
"""

import math
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import chain, pairwise
from typing import Any, NamedTuple

import pyarrow as pa

from simstudy.engine.design.design import Design
from simstudy.engine.design.study import Settings, labels
from simstudy.engine.spans import Span
from simstudy.summary import crossing
from simstudy.summary.crossing import ABOVE, BELOW, CLOSE, Trial
from simstudy.summary.lines import estimates
from simstudy.summary.measure import Measure

_FIRST_RATE_LOOK, _FIRST_LOOK, _GROWTH = 50, 200, 2
Rows = list[pa.Table]
"""A span's rows, in one table for each of its arms."""
Measured = tuple[float, float, int]
"""An estimate, its Monte Carlo error, and the number of replicates that count."""
_Measures = dict[tuple[str, str | None], Measured]
"""By the measure's name and the parameter."""


@dataclass(frozen=True)
class Goal:
    """What to reach.

    Attributes:
        is_power: Whether a failed replicate counts as a miss. Otherwise it is left out, as in a summary.
        most: The most replicates to spend at one level, given the design's number.
        size: For a power, the study's measure of the same test's size, if it has one.
    """

    measure: Measure
    target: float
    is_power: bool
    most: Callable[[int], int]
    size: Measure | None = None


@dataclass(frozen=True)
class Scale:
    """The levels of an axis that can be tried: `step` times each whole number, or point, from 1 to `last`.

    Attributes:
        first: The point to try first.
        rises: Whether the measure is known to rise along the axis, as power does with N.
    """

    name: str
    step: float
    first: int
    last: int
    rises: bool

    def level(self, point: int) -> float:
        return point if isinstance(self.step, int) else float(f"{point * self.step:.12g}")

    def ladder(self) -> Iterator[int]:
        """Points ever further to each side of the first, and in the end both limits."""
        for factor in (1, 2, 4, 16, 256, 2**64):
            yield from (min(self.last, self.first * factor), max(1, self.first // factor))


class Answer(NamedTuple):
    level: float | None
    lower: float | None
    upper: float | None
    status: str


@dataclass
class Search:
    """`cell_at` gives the cell at a level of the axis, or None if the study or `exclude` rules that out.

    Attributes:
        null_cell_at: Gives that cell under the null hypothesis of the goal's `size`.
        arms: The arm to plan for, and then any others that the measure needs, such as its reference.
        parameter_labels: The study's other name for each parameter that has one.
        parameter: The parameter to plan for, if the measure has one value for each.
        errors: For each point tried, the error if every replicate failed there, and else None.
        measured: Every parameter's value, by measure, cell and replicates. One arm's searches share it.
    """

    design: Design
    goal: Goal
    scale: Scale
    cell_at: Callable[[float], Settings | None]
    null_cell_at: Callable[[float], Settings | None]
    arms: tuple[Settings, ...]
    replicates: int
    parameter_labels: Mapping[str, str]
    parameter: str | None = None
    errors: dict[int, str | None] = field(default_factory=dict)
    measured: dict[tuple[str, Settings, int], _Measures] = field(default_factory=dict)
    why_not: str | None = None

    def run(self) -> Generator[Span, Rows, Answer]:
        trials: dict[int, Trial] = {}
        while not self.why_not and (point := self._next_point(trials)):
            trials[point] = yield from self._trial(point)
        answer = self._answer(trials)
        if self.goal.size and answer.level is not None:
            caveat = yield from self._check_size(self.goal.size, answer.level)
            return answer._replace(status=answer.status + caveat)
        return answer

    def _check_size(self, size: Measure, level: float) -> Generator[Span, Rows, str]:
        """Words to add to the status if the test rejects a true null hypothesis too often at this level."""
        if (cell := self.null_cell_at(level)) is None:
            return ""
        tables = yield Span(cell, self.arms, 0, self.goal.most(self.replicates))
        rate, _, count = self._measured(size, cell, tables).get((size.name, self.parameter), (0, 0, 0))
        target: Any = size.nominal or size.at_most
        nominal = (labels(cell) | labels(self.arms[0]))[target] if isinstance(target, str) else target
        most = nominal + (nominal / 2 if size.tolerance == "bradley" else size.tolerance or 0)
        if count and crossing.rate_trial(round(rate * count), count, most, last=False).side == ABOVE:
            return f", but its size is {rate:.2g}, not {nominal:g}"
        return ""

    def _direction(self, trials: dict[int, Trial]) -> int | None:
        return 1 if self.scale.rises else crossing.direction(trials)

    def _next_point(self, trials: dict[int, Trial]) -> int | None:
        if trials and (direction := self._direction(trials)):
            return crossing.next_point(_rising(trials, direction), self.scale.last)
        points = chain(self.scale.ladder(), _towards_edges(trials))
        return next((point for point in points if point not in trials), None)

    def _trial(self, point: int) -> Generator[Span, Rows, Trial]:
        """Add replicates until the measure's side of the target is clear, or no more are allowed."""
        cell, goal = self.cell_at(self.scale.level(point)), self.goal
        if cell is None:
            return Trial(BELOW)
        study, most, done = self.design.study, goal.most(self.replicates), 0
        block, wanted = study.block(cell), _FIRST_RATE_LOOK if goal.measure.is_rate else _FIRST_LOOK
        tables: Rows = []
        while True:
            # A block that is begun is drawn again at the next look, so only a small start of one pays.
            is_small_start = study.part_blocks and 4 * wanted <= min(block, most)
            stop = wanted if is_small_start else min(most, block * math.ceil(wanted / block))
            new = yield Span(cell, self.arms, done, stop)
            tables = [joined(pair) for pair in zip(tables, new, strict=True)] if tables else new
            trial = self._judged(point, cell, tables, last=stop == most)
            if trial.side != CLOSE or stop == most:
                return trial
            done, wanted = stop, stop * _GROWTH

    def _judged(self, point: int, cell: Settings, tables: Rows, *, last: bool) -> Trial:
        goal, rows = self.goal, tables[0]
        measured = self._measured(goal.measure, cell, tables)
        estimate, error, count = measured.get((goal.measure.name, self.parameter), (math.nan, math.nan, 0))
        failed_alone, _, _ = measured.get(("failures", self.parameter), (0, 0, 0))
        failed = len(rows) - rows["error"].null_count + int(failed_alone)
        if not count and failed < len(rows) and not self.errors:
            self.why_not = self._why_not(rows)
        first_error = rows["error"][0].as_py() or f"{self.parameter} is NaN"
        self.errors[point] = first_error if failed == len(rows) else None
        if count and goal.measure.is_rate:
            trials = count
            if goal.is_power:  # what gave no value, such as a fit that did not converge, found no effect
                is_of_some_rows = goal.measure.where or goal.measure.conditions or goal.measure.complete
                trials = count + failed if is_of_some_rows else len(rows)
            return crossing.rate_trial(round(estimate * count), trials, goal.target, last=last)
        if count and math.isfinite(estimate + error):
            return crossing.estimate_trial(estimate, error, goal.target, last=last)
        return Trial(BELOW)

    def _measured(self, measure: Measure, cell: Settings, tables: Rows) -> _Measures:
        if (key := (measure.name, cell, len(tables[0]))) not in self.measured:
            own, *others = zip(tables, (labels(cell) | labels(arm) for arm in self.arms), strict=True)
            lines = estimates(measure, *own, others)
            numbers = zip(lines["estimate"], lines["mcse"], lines["replicates"], strict=True)
            names = zip(lines["measure"], lines["parameter"], strict=True)
            self.measured[key] = dict(zip(names, numbers, strict=True))
        return self.measured[key]

    def _why_not(self, rows: pa.Table) -> str:
        """Why the measure applies to none of these rows, in the study's words if it has any."""
        for name, phrase in self.design.study.why_not.items():
            needed = (name, True) in self.goal.measure.where and name in rows.column_names
            if needed and not any(rows[name].to_pylist()):
                return phrase
        return f"{self.goal.measure.name} does not apply"

    def _answer(self, trials: dict[int, Trial]) -> Answer:
        if self.why_not:
            return Answer(None, None, None, self.why_not)
        if self.errors and all(self.errors.values()):
            return Answer(None, None, None, f"every replicate failed: {[*self.errors.values()][-1]}")
        scale, name = self.scale, self.goal.measure.name
        is_size = self.goal.is_power and isinstance(scale.step, int)  # whose least valid level may be enough
        direction = self._direction(trials) or int(is_size)
        sides = {trial.side for trial in _known(trials).values()}
        loses_power = self.goal.is_power and direction < 0
        never_crosses = sides in ({ABOVE}, {BELOW}) and (not direction or sides == {direction} or loses_power)
        if never_crosses and not (is_size and direction > 0):
            return Answer(
                None, None, None, f"{name} stays {'above' if ABOVE in sides else 'below'} the target"
            )
        if not direction:
            return Answer(None, None, None, f"{name} does not change with {scale.name}")
        rising = _rising(trials, direction)
        ends = [point for point, trial in rising.items() if trial.side == ABOVE and math.isnan(trial.excess)]
        point, lower, upper = crossing.crossing({p: t for p, t in rising.items() if p not in ends})
        if point is None:
            limit = scale.level(min(ends, default=scale.last + 1) - 1)
            return Answer(None, scale.level(lower), None, f"no {scale.name} up to the limit of {limit:,.10g}")
        back = 1 if loses_power else 0  # a falling power is last enough one point earlier
        highest = None if upper is None else scale.level(upper - back)
        return Answer(scale.level(point - back), scale.level(lower - back), highest, "found")


def _known(trials: dict[int, Trial]) -> dict[int, Trial]:
    return {point: trial for point, trial in trials.items() if not math.isnan(trial.excess)}


def _towards_edges(trials: dict[int, Trial]) -> Iterator[int]:
    """Points halfway from the outermost that have an estimate to the next that have none."""
    known = _known(trials)
    for first, second in reversed(list(pairwise(sorted(trials)))):
        if (first in known) != (second in known):
            yield (first + second) // 2


def _rising(trials: dict[int, Trial], direction: int) -> dict[int, Trial]:
    """The trials as those of a rising measure.

    A point without an estimate, such as too small an N or a loading above 1, lies outside the range to be
    searched. It counts as `ABOVE` if it is past every point that has one, and else as `BELOW`.
    """
    known = _known(trials)
    outside = {point: Trial(ABOVE if point > max(known, default=math.inf) else BELOW) for point in trials}
    return outside | {point: trial if direction > 0 else trial.mirrored() for point, trial in known.items()}


def joined(tables: Iterable[pa.Table]) -> pa.Table:
    """Lay rows end to end. A result that is None throughout one table takes its type from the others."""
    return pa.concat_tables(tables, promote_options="permissive")


def arms_for(measure: Measure, arm: Settings, arms: tuple[Settings, ...]) -> tuple[Settings, ...]:
    """The arm, followed by the others of its cell whose rows the measure needs."""
    reference = labels(arm) | dict(measure.reference)
    return arm, *(
        other for other in arms if other != arm and (measure.complete or labels(other) == reference)
    )
