"""What a performance measure is: terms taken from each row, and a formula in their means and covariances."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from numbers import Real
from statistics import NormalDist
from typing import Any, Literal, TypedDict

import numpy as np

from simstudy.engine.design.conditions import Condition
from simstudy.errors import InputError, unknown
from simstudy.summary.moments import Moments

Source = str | float
"""A column (a result, or a numeric axis) or a constant."""
Estimate = tuple[np.ndarray, np.ndarray]
"""Each group's estimate, and its Monte Carlo error."""
Z95 = NormalDist().inv_cdf(0.975)


class Target(TypedDict, total=False):
    """What a sound method's value is, which the report tests. Each but `tolerance` is a number or an axis.

    Attributes:
        nominal: The value itself. For a rate it is an upper bound, or if over a half, a lower one.
        at_most, at_least: Bounds. A method that breaks one is passed over in the ranking.
        tolerance: How far the value may lie from its target, to either side. For a rate, `"bradley"` is the
            liberal band of Bradley (1978): half of α.
    """

    nominal: Source | None
    at_most: Source | None
    at_least: Source | None
    tolerance: float | Literal["bradley"] | None


TARGETS = ("nominal", "at_least", "at_most")


def itself(*values: np.ndarray) -> Sequence[np.ndarray]:
    return values


def average(m: Moments) -> Estimate:
    return m.mean[0], np.sqrt(m.covariance() / m.count)


@dataclass(frozen=True, kw_only=True)
class Measure:
    """One line of `summary.csv` for each cell and arm, and for each parameter if an input has parameters.

    Attributes:
        kind: The function that made it, which tells the report how to draw it.
        inputs: The sources that `terms` receives, as arrays.
        terms: Gives the per-row quantities whose moments `formula` needs.
        formula: Gives the estimate and its Monte Carlo error.
        statistic: For a measure that is no function of moments, this replaces `formula`. It receives the
            first term of whole groups and their sizes, or for `custom` one group's rows, and gives the
            estimate and its error.
        joint: For a measure that is `over` some axes, this replaces `formula`. It receives the rows of all
            their levels, and gives an estimate and its error for each level, or under None for them all.
        squared: For how many of the first terms `formula` needs the squared deviations too.
        applies: Says from the moments in which groups the measure means anything.
        where: For each column, the value that a row must have to count. True stands for "not zero".
        conditions: What else a row must meet.
        complete: Whether a row counts only if every arm of its cell succeeded in that replicate.
        reference: The settings of the arm to compare with. `terms` then receives that arm's inputs too,
            for the same replicates.
        centred: Whether `terms` also receives the group's mean of the first input less the second.
        nominal, at_least, at_most, tolerance: See `Target`.
        lacks_alpha: Whether it is a rejection rate whose level, its second input, is only the default.
        is_rate: Whether it is a proportion, and so has a Wilson interval.
        detail: Whatever else defines it, as text. A stored summary is out of date when this changes.
        figure: For a `distribution`, how to draw it.
    """

    name: str
    kind: str
    inputs: tuple[Source, ...]
    terms: Callable[..., Sequence[np.ndarray]] = itself
    formula: Callable[[Moments], Estimate] = average
    statistic: Callable[..., tuple[Any, Any]] | None = None
    over: tuple[str, ...] = ()
    joint: Callable[[Any], Mapping[Any, tuple[float, float]]] | None = None
    squared: int = 0
    applies: Callable[[Moments], np.ndarray] | None = None
    where: tuple[tuple[str, Any], ...] = ()
    conditions: tuple[Condition, ...] = ()
    complete: bool = False
    reference: tuple[tuple[str, Any], ...] = ()
    centred: bool = False
    nominal: Source | None = None
    at_least: Source | None = None
    at_most: Source | None = None
    tolerance: float | str | None = None
    lacks_alpha: bool = False
    is_rate: bool = False
    detail: str = ""
    figure: Mapping[str, Any] = field(default_factory=dict, compare=False)

    def named(self, name: str) -> "Measure":
        """The same measure under another name."""
        return replace(self, name=name)

    def when(self, /, *conditions: str, **levels: bool | float | str) -> "Measure":
        """Count only some rows, as in `.when(ratio=1)` or `.when("ratio == 1 and N > 20")`.

        A number or a label must equal the column. True means any value but zero, and False means zero.
        """
        levels = {name: v.item() if isinstance(v, np.generic) else v for name, v in levels.items()}
        for name, level in levels.items():
            if not isinstance(level, Real | str):
                raise InputError(
                    f"when({name}=...) takes a number, a label, True or False. For anything else, write a "
                    f'condition, such as when("{name} in (1, 2)").'
                )
        conditions_now = (*self.conditions, *map(Condition, conditions))
        return replace(self, where=(*self.where, *levels.items()), conditions=conditions_now)

    def aimed(self, target: Target) -> "Measure":
        """The measure with a target, once that has been checked."""
        given: dict[str, Any] = {name: value for name, value in target.items() if value is not None}
        for name, value in given.items():
            if name not in Target.__annotations__:
                raise unknown(f"keyword of {self.kind}", name, Target.__annotations__)
            if isinstance(value, bool) or not isinstance(value, Real | str):
                raise InputError(f"{name} must be a number or the name of an axis, not {value!r}")
            if self.is_rate and not isinstance(value, str) and not 0 <= float(value) <= 1:
                raise InputError(f"{name} of a rate must be between 0 and 1, not {value!r}")
        aimed = replace(
            self, **{name: v.item() if isinstance(v, np.generic) else v for name, v in given.items()}
        )
        if aimed.tolerance is not None:
            aimed._check_tolerance()
        if (
            isinstance(aimed.at_least, Real)
            and isinstance(aimed.at_most, Real)
            and aimed.at_most < aimed.at_least
        ):
            raise InputError(f"at_least={aimed.at_least} is above at_most={aimed.at_most}")
        return aimed

    def _check_tolerance(self) -> None:
        if all(getattr(self, name) is None for name in TARGETS):
            raise InputError("a tolerance needs a target: give nominal, at_most or at_least too")
        if self.is_rate and self.tolerance == "bradley":
            return
        if not isinstance(self.tolerance, Real) or not 0 <= self.tolerance < (
            0.5 if self.is_rate else np.inf
        ):
            raise InputError(
                f"tolerance is a distance from the target, in the measure's units, not {self.tolerance!r}. "
                'For rates from 0.025 to 0.075 at a nominal 0.05, give 0.025 or "bradley".'
            )

    @property
    def reads_all(self) -> bool:
        """Whether it is a custom measure that names no columns."""
        return self.kind == "custom" and not self.inputs

    @property
    def required(self) -> list[str]:
        """The columns in which a row must have a value to count."""
        inputs = [source for source in self.inputs if isinstance(source, str)]
        return inputs + [name for name, _ in self.where]

    @property
    def columns(self) -> list[str]:
        return self.required + [name for condition in self.conditions for name in condition.names]

    def interval(self, estimate: Any, error: Any, count: Any) -> Estimate:
        """The ends of the 95% interval: Wilson's for a rate, and otherwise the normal one."""
        if self.is_rate:
            return wilson(estimate, count)
        lower, upper = estimate - Z95 * error, estimate + Z95 * error
        if self.kind == "size_adjusted_power":
            return np.maximum(lower, 0), np.minimum(upper, 1)
        return lower, upper

    def describe(self) -> dict[str, Any]:
        """What a report needs to know, as JSON can hold it."""
        plain = ("name", "kind", *TARGETS, "tolerance", "is_rate", "complete", "detail")
        return {name: getattr(self, name) for name in plain} | {
            "inputs": list(self.inputs),
            "over": list(self.over),
            "reference": dict(self.reference),
            "where": dict(self.where),
            "conditions": [condition.text for condition in self.conditions],
            "figure": dict(self.figure),
        }


def wilson(share: np.ndarray, count: np.ndarray) -> Estimate:
    """The two ends of Wilson's 95% interval for a proportion."""
    weight = Z95**2 / count
    half = np.sqrt(weight * share * (1 - share) + weight**2 / 4)
    lower, upper = ((share + weight / 2 + sign * half) / (1 + weight) for sign in (-1, 1))
    return np.where(share == 0, 0.0, lower), np.where(share == 1, 1.0, upper)
