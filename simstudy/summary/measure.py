"""What a performance measure is: terms taken from each row, and a formula in their means and covariances."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from statistics import NormalDist
from typing import Any

import numpy as np

from simstudy.summary.moments import Moments

Source = str | float
"""A column (a result, or a numeric axis) or a constant."""
Estimate = tuple[np.ndarray, np.ndarray]
"""Each group's estimate, and its Monte Carlo error."""
Z95 = NormalDist().inv_cdf(0.975)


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
        statistic: For a measure that is no function of moments, this replaces `formula`. It receives all
            of one group's first term at once, or for `custom` its rows, and gives the estimate and its error.
        where: For each column, the truth value that a row must have to count.
        complete: Whether a row counts only if every arm of its cell succeeded in that replicate.
        reference: The settings of the arm to compare with. `terms` then receives that arm's inputs too,
            for the same replicates.
        centred: Whether `terms` also receives the group's mean of the first input less the second.
        nominal: The value that a perfect method would have, if there is one.
        is_rate: Whether it is a proportion, and so has a Wilson interval.
        detail: Whatever else defines it, as text. A stored summary is out of date when this changes.
    """

    name: str
    kind: str
    inputs: tuple[Source, ...]
    terms: Callable[..., Sequence[np.ndarray]] = itself
    formula: Callable[[Moments], Estimate] = average
    statistic: Callable[[Any], tuple[float, float]] | None = None
    where: tuple[tuple[str, bool], ...] = ()
    complete: bool = False
    reference: tuple[tuple[str, Any], ...] = ()
    centred: bool = False
    nominal: Source | None = None
    is_rate: bool = False
    detail: str = ""

    def named(self, name: str) -> "Measure":
        """The same measure under another name."""
        return replace(self, name=name)

    def when(self, **conditions: bool) -> "Measure":
        """Count only the rows in which these columns have these truth values."""
        return replace(self, where=(*self.where, *conditions.items()))

    @property
    def columns(self) -> list[str]:
        inputs = [source for source in self.inputs if isinstance(source, str)]
        return inputs + [name for name, _ in self.where]

    def describe(self) -> dict[str, Any]:
        """What a report needs to know, as JSON can hold it."""
        plain = ("name", "kind", "nominal", "is_rate", "complete", "detail")
        nested = {"inputs": list(self.inputs), "reference": dict(self.reference), "where": dict(self.where)}
        return {name: getattr(self, name) for name in plain} | nested


def wilson(share: np.ndarray, count: np.ndarray) -> Estimate:
    """The two ends of Wilson's 95% interval for a proportion."""
    weight = Z95**2 / count
    half = np.sqrt(weight * share * (1 - share) + weight**2 / 4)
    lower, upper = ((share + weight / 2 + sign * half) / (1 + weight) for sign in (-1, 1))
    return np.where(share == 0, 0.0, lower), np.where(share == 1, 1.0, upper)
