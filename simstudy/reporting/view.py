"""One measure of a run, with what the console, the figures and the page all need to know about it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from simstudy.engine.design.axes import config_name
from simstudy.reporting.labels import is_numeric, labelled, measure_label, varying
from simstudy.summary.grouping import codes

DRAW = "draw"
"""The axis that numbers the draws of a random population. Results are averaged over it unless it is named."""
# Columns that views add to the summary's. No axis can have these names.
FAILED, FREEDOM, EFFECTIVE = "(failed)", "(degrees of freedom)", "(effective replicates)"
COVERAGES = ("coverage", "interval_coverage", "bias_eliminated_coverage")
# A measure of one of these kinds, or whose name ends in one of these words, is better when it is lower.
_LOSSES = (
    "mse",
    "rmse",
    "rmse_ratio",
    "empirical_se",
    "error",
    "loss",
    "misclassification",
    "width",
    "seconds",
)
_ROUNDING = 1e-13  # a value this near its target meets it, however small its Monte Carlo error


def error_of_means(lines: pd.DataFrame, group: np.ndarray, *, independent: bool = True) -> pd.Series:
    """The Monte Carlo error of the mean estimate of each group, where groups are numbered from 0.

    The lines of one cell share their data, so their errors are added, which is the most that they can come
    to. So are those of different cells, if these are not `independent`.
    """
    cell = codes(lines.assign(**{"(group)": group}), ["(group)", "cell_id"] if independent else ["(group)"])
    by_cell = np.bincount(cell, lines["mcse"])
    variances = np.bincount(group[np.unique(cell, return_index=True)[1]], by_cell**2)
    return pd.Series(np.sqrt(variances) / np.bincount(group))


@dataclass(frozen=True)
class View:
    """One measure's values.

    Attributes:
        measure: Its description (see `Measure.describe`).
        lines: Its lines of `summary.csv`, one for each cell and arm, with the column `FAILED`, which counts
            the replicates that failed.
        all_axes: The columns that tell cells apart. A measure's `parameter` counts as one.
        all_methods: The columns that tell arms apart.
        levels: Each column's levels in the whole design, in order.
        averaged: The axes that the lines are averaged over.
        is_partial: Whether the averages leave out levels that some arm lacks.
        lost: Lines without a value for the cells and arms in which every replicate failed, if any did.
        x: The axis to draw curves along, if the user chose one.
    """

    measure: Mapping[str, Any]
    lines: pd.DataFrame
    all_axes: Sequence[str]
    all_methods: Sequence[str]
    levels: Mapping[str, Any]
    averaged: tuple[str, ...] = ()
    is_partial: bool = False
    lost: pd.DataFrame | None = None
    x: str | None = None

    @property
    def name(self) -> str:
        return self.measure["name"]

    @property
    def title(self) -> str:
        return measure_label(self.name, self.measure["kind"], self.measure["reference"])

    @property
    def capitalised(self) -> str:
        return self.title[:1].upper() + self.title[1:]

    @property
    def heading(self) -> str:
        """How a caption begins."""
        return self.capitalised + (f" ({self.scope})" if self.scope else "")

    @property
    def is_power(self) -> bool:
        """Whether it is named a power, and is a rate or else a mean of shares, as in multiple testing."""
        if self.measure["kind"] == "size_adjusted_power":
            return True
        is_share = self.measure["kind"] == "mean" and self.lines["estimate"].between(0, 1).all()
        return bool(self.measure["is_rate"] or is_share) and "power" in self.name.lower().split("_")

    @property
    def is_bounded(self) -> bool:
        """Whether the study gave it `at_most` or `at_least`."""
        return any(self._target(name) is not None for name in ("at_least", "at_most"))

    @property
    def is_level(self) -> bool:
        """Whether a method must hold it: a bounded measure, or a rate with a nominal value."""
        return self.is_bounded or (self.measure["is_rate"] and self.nominal is not None)

    @property
    def is_size(self) -> bool:
        """Whether it is a rate of errors that should not exceed its nominal value, as a test's size is."""
        is_rate = self.measure["is_rate"] and self.measure["kind"] not in COVERAGES
        nominal = self._target("nominal")
        return bool(is_rate and nominal is not None and not (nominal > 0.5).all())

    @property
    def is_scattered(self) -> bool:
        """Whether the settings have, on average, under half of the main axis's levels."""
        return self.along is not None and 2 * self._cells_in_a_setting < self.lines[self.along].nunique()

    @property
    def has_curves(self) -> bool:
        """Whether settings mostly have several levels of the main axis, as sampled scenarios do not."""
        return self.along is not None and self._cells_in_a_setting >= 1.5

    @cached_property
    def _cells_in_a_setting(self) -> float:
        return self.cell_count / (int(codes(self.lines, self.other_axes).max()) + 1)

    @cached_property
    def axes(self) -> list[str]:
        """The axes that tell these cells apart."""
        return varying(self.lines, self.all_axes)

    @cached_property
    def methods(self) -> list[str]:
        return varying(self.lines, self.all_methods)

    @cached_property
    def along(self) -> str | None:
        """The main axis: the one chosen, or else the numeric one with most levels, and of equals N."""
        if self.x in self.axes:
            return self.x
        columns = {name: self.lines[name] for name in self.axes}
        numeric = [name for name, column in columns.items() if is_numeric(column) and column.notna().all()]
        return max(numeric, key=lambda name: (columns[name].nunique(), name == "n_obs"), default=None)

    @property
    def other_axes(self) -> list[str]:
        """The axes besides the main one. Each combination of their levels is a *setting*."""
        return [name for name in self.axes if name != self.along]

    @cached_property
    def cell_number(self) -> np.ndarray:
        """Each line's cell, numbered from 0 in order of appearance."""
        return codes(self.lines, self.axes)

    @property
    def cell_count(self) -> int:
        return int(self.cell_number.max()) + 1

    @cached_property
    def cell(self) -> pd.Series:
        """Each line's cell in words."""
        return labelled(self.lines, self.axes)

    @cached_property
    def arm(self) -> pd.Series:
        """Each line's arm in words. It is empty if the design has only one."""
        labels = [name for name in self.all_methods if self.lines[name].dtype.kind == "O"]
        names = [
            n for n in self.all_methods if n in self.methods or (n in labels and len(self.levels[n]) > 1)
        ]
        return labelled(self.lines, names, bare=True)

    @cached_property
    def scope(self) -> str:
        """The levels that all these lines share, of axes that vary in the design, and any averaging."""
        numeric = [name for name in self.all_methods if self.lines[name].dtype.kind != "O"]
        names = [name for name in (*self.all_axes, *numeric) if len(self.levels[name]) > 1]
        fixed = [name for name in names if self.lines[name].nunique(dropna=False) == 1]
        averaged = "averaged over " + ", ".join(map(config_name, self.averaged)) if self.averaged else ""
        if self.is_partial:
            averaged += " where every method has a value"
        return ", ".join(filter(None, [labelled(self.lines.head(1), fixed).iloc[0], averaged]))

    def _target(self, name: str) -> np.ndarray | None:
        """Each line's `nominal`, `at_least` or `at_most`. A comparison has none: a tie is no aim."""
        given = self.measure.get(name)
        if given is None or self.measure["reference"]:
            return None
        if isinstance(given, str):
            return self.lines[given].to_numpy(float, na_value=np.nan) if given in self.lines else None
        return np.full(len(self.lines), float(given))

    @cached_property
    def nominal(self) -> np.ndarray | None:
        """The value that each line should have: the nominal one, or else its bound, or the middle of two."""
        if (nominal := self._target("nominal")) is not None:
            return nominal
        bounds = [each for each in map(self._target, ("at_least", "at_most")) if each is not None]
        return np.mean(bounds, axis=0) if bounds else None

    @cached_property
    def band(self) -> tuple[np.ndarray | None, np.ndarray | None]:
        """The least and the greatest value that each line may have, with None where there is no limit.

        Without a tolerance, a rate's nominal value is a bound: an upper one, like α, up to a half.
        """
        if self.nominal is None:
            return None, None
        tolerance = self.measure.get("tolerance")
        low, high = self._target("at_least"), self._target("at_most")
        if not self.is_bounded:
            low = high = self.nominal
            if self.measure["is_rate"] and self.measure["kind"] not in COVERAGES and tolerance is None:
                return (None, high) if self.is_size else (low, None)
        slack = np.minimum(self.nominal, 1 - self.nominal) / 2 if tolerance == "bradley" else tolerance or 0
        return None if low is None else low - slack, None if high is None else high + slack

    @cached_property
    def fault(self) -> str | None:
        """What a poor value is: `high`, `low`, `far` from the nominal one, or None if we cannot know."""
        if self.nominal is not None:
            low, high = self.band
            return "high" if low is None else "low" if high is None else "far"
        named = self.name.rpartition("_")[2] in _LOSSES and (self.lines["estimate"] >= 0).all()
        if self.measure["kind"] in _LOSSES or (named and self.measure["kind"] != "frequencies"):
            return "high"
        return "low" if self.is_power else None

    @cached_property
    def badness(self) -> pd.Series:
        """Orders the lines from the best to the worst. Where neither end is known to be worse, by value."""
        gap = self.lines["estimate"] - (0 if self.nominal is None else self.nominal)
        if self.fault == "high" and self.nominal is not None and (self.nominal > 0).all():
            gap = gap / self.nominal  # so that rates at different α compare
        return (gap.abs() if self.fault == "far" else -gap if self.fault == "low" else gap).fillna(-np.inf)

    @cached_property
    def off(self) -> np.ndarray:
        """Whether each line lies outside its `band` by more than chance explains."""
        return self.misses(0.05)

    def misses(self, level: float) -> np.ndarray:
        """Test each line against its `band`, at this level over all lines together (Bonferroni).

        Rates get exact binomial tests, and the rest t-tests.
        """
        limits = [(sign, limit) for sign, limit in zip((-1, 1), self.band, strict=True) if limit is not None]
        off = np.zeros(len(self.lines), bool)
        for sign, limit in limits:
            off |= self._p_value(limit, sign) < level / (len(limits) * len(self.lines))
        return off

    @property
    def worst(self) -> int:
        """The worst line of those that are `off`, if any is. A noisy line may be further out by chance."""
        return int((self.badness[self.off] if self.off.any() else self.badness).idxmax())

    def _p_value(self, limit: np.ndarray, sign: int) -> np.ndarray:
        """Test each line against a limit: an upper one if `sign` is 1, and a lower one if it is −1."""
        from scipy import special

        estimate, error, count = (self.lines[name].to_numpy() for name in ("estimate", "mcse", "replicates"))
        if self.measure["is_rate"]:
            count = np.asarray(self.lines.get(EFFECTIVE, count))
            events, rate = np.rint(estimate * count), limit.clip(0, 1)
            return special.bdtrc(events - 1, count, rate) if sign > 0 else special.bdtr(events, count, rate)
        with np.errstate(all="ignore"):
            t = np.where(abs(estimate - limit) < _ROUNDING, 0, (estimate - limit) / error)
        return special.stdtr(np.asarray(self.lines.get(FREEDOM, count - 1)), -sign * t)

    def errors_of_means(self, names: Sequence[str]) -> pd.Series:
        """The Monte Carlo error of the mean for each combination of these columns, in order of appearance."""
        return error_of_means(self.lines, codes(self.lines, names), independent=DRAW not in self.averaged)

    def with_lost(self, lines: pd.DataFrame) -> pd.DataFrame:
        """Add the `lost` lines to these, for a table, in which a method must not vanish where it fails."""
        return lines if self.lost is None else pd.concat([lines, self.lost], ignore_index=True)

    def only(self, keep: Any) -> "View":
        """The lines marked in `keep`."""
        return replace(self, lines=self.lines[keep].reset_index(drop=True))

    def at_usual_alpha(self) -> "View":
        """The lines at the α nearest 0.05, if α varies. Levels such as 1 or 10 are a penalty's instead."""
        if "alpha" not in self.methods or not is_numeric(alphas := self.lines["alpha"]):
            return self
        if alphas.min() <= 0 or alphas.max() >= 0.5:
            return self
        return self.only(alphas == alphas[(alphas - 0.05).abs().idxmin()])

    def comparable(self, most: int = 12) -> tuple["View", str]:
        """At `most` so many arms to set side by side, and a note of any left out.

        They are all at one α, unless they differ in nothing else.
        """
        view = self.at_usual_alpha() if len(self.methods) > 1 else self
        arms = view.arm.unique()
        if len(arms) <= most:
            return view, ""
        note = f"Only the first {most} of {len(arms):,} methods are shown."
        return view.only(view.arm.isin(arms[:most])), note

    def shared(self) -> "View":
        """The cells that all arms have, on which alone they can be compared.

        If there are none, the arms are those of the cells with most arms, and of these the commonest set.
        """
        arms = np.bincount(self.cell_number)[self.cell_number]
        view = self.only(arms == arms.max())
        if view.arm.nunique() == arms.max():
            return view
        sets = pd.factorize(view.arm.groupby(view.cell_number).agg(frozenset))[0]
        return view.only((sets == np.bincount(sets).argmax())[view.cell_number])
