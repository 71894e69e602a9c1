"""A run's summary, one measure at a time, with what the console, the figures and the page all ask of it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from simstudy.data.cells import shown
from simstudy.engine.design.axes import config_name, python_name
from simstudy.errors import InputError, unknown

if TYPE_CHECKING:
    from simstudy.results.run import Run

COVERAGES = ("coverage", "interval_coverage", "bias_eliminated_coverage")
_LOSSES = (
    "mse",
    "rmse",
    "empirical_se",
    "error",
    "loss",
    "misclassification",
)  # kinds, or a name's last word
_SPELLINGS = {word.lower(): word for word in ("SE", "SD", "MSE", "RMSE", "AIC", "BIC", "Rand")}


@dataclass(frozen=True)
class View:
    """The `lines` of `summary.csv` for one measure, with the design's axes, methods and `levels`."""

    measure: Mapping[str, Any]
    lines: pd.DataFrame
    all_axes: Sequence[str]
    all_methods: Sequence[str]
    levels: Mapping[str, Any]

    @property
    def name(self) -> str:
        return self.measure["name"]

    @property
    def title(self) -> str:
        """The name in words, with the unit or the arm that it is compared with."""
        words = [_SPELLINGS.get(word, word) for word in self.name.split("_")]
        against = ", ".join(map(shown, self.measure["reference"].values()))
        percent = self.measure["kind"] in ("model_se_error", "relative_precision")
        return " ".join(words) + (f" against {against}" if against else "") + (" (%)" if percent else "")

    @property
    def capitalised(self) -> str:
        return self.title[:1].upper() + self.title[1:]

    @property
    def heading(self) -> str:
        """How a caption begins."""
        return self.capitalised + (f" ({self.scope})" if self.scope else "")

    @cached_property
    def axes(self) -> list[str]:
        """The axes that tell these cells apart."""
        return varying(self.lines, self.all_axes)

    @cached_property
    def methods(self) -> list[str]:
        return varying(self.lines, self.all_methods)

    @cached_property
    def cell(self) -> pd.Series:
        """Each line's cell in words."""
        return labelled(self.lines, self.axes)

    @cached_property
    def arm(self) -> pd.Series:
        """Each line's arm in words. A lone arm goes by its labels."""
        text = [name for name in self.all_methods if self.lines[name].dtype.kind == "O"]
        names = [n for n in self.all_methods if n in self.methods or (n in text and len(self.levels[n]) > 1)]
        return labelled(self.lines, names or text, bare=True)

    @cached_property
    def scope(self) -> str:
        """The levels that all these lines share, of axes that vary in the design."""
        numeric = [name for name in self.all_methods if self.lines[name].dtype.kind != "O"]
        names = [name for name in (*self.all_axes, *numeric) if len(self.levels[name]) > 1]
        fixed = [name for name in names if self.lines[name].nunique(dropna=False) == 1]
        return labelled(self.lines.head(1), fixed).iloc[0]

    @cached_property
    def nominal(self) -> np.ndarray | None:
        """The value that each line should have, or stay within. A comparison has none: zero is no aim."""
        nominal = self.measure["nominal"]
        if nominal is None or self.measure["reference"]:
            return None
        if isinstance(nominal, str):
            return self.lines[nominal].to_numpy(float, na_value=np.nan) if nominal in self.lines else None
        return np.full(len(self.lines), float(nominal))

    @cached_property
    def fault(self) -> str | None:
        """What a poor value is: `high`, `low`, `far` from the nominal one, or None if we cannot know.

        A rate's nominal value is a bound: an upper one, like α, unless it is over a half.
        """
        if self.nominal is None:
            named = self.name.rpartition("_")[2] in _LOSSES and (self.lines["estimate"] >= 0).all()
            return (
                "high"
                if named or self.measure["kind"] in _LOSSES
                else "low"
                if self.name == "power"
                else None
            )
        if self.measure["is_rate"] and self.measure["kind"] not in COVERAGES:
            return "low" if (self.nominal > 0.5).all() else "high"
        return "far"

    @cached_property
    def badness(self) -> pd.Series:
        """Orders the lines from the best to the worst. Where neither end is known to be worse, by value."""
        gap = self.lines["estimate"] - (0 if self.nominal is None else self.nominal)
        if self.fault == "high" and self.nominal is not None and (self.nominal > 0).all():
            gap = gap / self.nominal  # so that rates at different α compare
        return (gap.abs() if self.fault == "far" else -gap if self.fault == "low" else gap).fillna(-np.inf)

    @cached_property
    def off(self) -> np.ndarray:
        """Whether each line misses its nominal value by more than chance explains.

        Rates get exact binomial tests and the rest t-tests, at 5% over all lines together (Bonferroni).
        """
        if self.nominal is None:
            return np.zeros(len(self.lines), bool)
        from scipy import special

        estimate, error, count = (self.lines[name].to_numpy() for name in ("estimate", "mcse", "replicates"))
        if self.measure["is_rate"]:
            events = np.rint(estimate * count)
            high = special.bdtrc(events - 1, count, self.nominal)
            low = special.bdtr(events, count, self.nominal)
        else:
            with np.errstate(all="ignore"):
                t = (estimate - self.nominal) / error
            high, low = special.stdtr(count - 1, -t), special.stdtr(count - 1, t)
        p_value = {"high": high, "low": low, "far": 2 * np.minimum(high, low)}[str(self.fault)]
        return p_value < 0.05 / len(self.lines)

    def only(self, keep: Any) -> "View":
        return replace(self, lines=self.lines[keep].reset_index(drop=True))

    def comparable(self, most: int = 12) -> tuple["View", str]:
        """The arms to set side by side, at `most` so many and all at one α, and a note of any left out."""
        view = self
        if "alpha" in self.methods and len(self.methods) > 1 and is_numeric(self.lines["alpha"]):
            usual = self.lines["alpha"][(self.lines["alpha"] - 0.05).abs().idxmin()]
            view = self.only(self.lines["alpha"] == usual)
        arms = view.arm.unique()
        if len(arms) <= most:
            return view, ""
        return view.only(
            view.arm.isin(arms[:most])
        ), f"Only the first {most} of {len(arms):,} arms are drawn."


def views(run: "Run", where: Mapping[str, Any] | None = None) -> dict[str, View]:
    """Each measure that has a value somewhere, the main one first. `where` keeps some levels of some axes."""
    manifest = run.folder.manifest
    by_name = dict(list(selected(run, run.summary, where).groupby("measure", sort=False)))
    axes, methods = [*manifest["axes"]], [*manifest["methods"]]
    levels, found = {name: levels_of(run.design[name]) for name in axes + methods}, {}
    for measure in run.measures:
        if measure["name"] not in by_name:
            continue
        view = View(measure, by_name[measure["name"]], axes, methods, levels)
        keep = view.lines["estimate"].notna()
        if measure["reference"]:  # an arm's comparison with itself says nothing
            keep &= ~np.all([view.lines[n] == level for n, level in measure["reference"].items()], axis=0)
        if keep.any():
            found[view.name] = view.only(keep)
    return found


def selected(run: "Run", table: pd.DataFrame, where: Mapping[str, Any] | None) -> pd.DataFrame:
    """The rows at these levels: one, or a list, for each axis named."""
    known = [*run.folder.manifest["axes"], *run.folder.manifest["methods"]]
    for name, wanted in (where or {}).items():
        if python_name(name) not in known:
            raise unknown("axis", name, map(config_name, known))
        levels = [shown(level) for level in run.design[python_name(name)].dropna().unique()]
        chosen = [shown(level) for level in (wanted if isinstance(wanted, list | tuple) else [wanted])]
        chosen = [each for typed in chosen for each in ([typed] if typed in levels else typed.split(","))]
        if is_numeric(run.design[python_name(name)]):
            chosen = [shown(pd.to_numeric(level, errors="coerce")) or level for level in chosen]
        for level in set(chosen) - set(levels):
            raise unknown(f"level of {name}", level, levels)
        table = table[table[python_name(name)].map(shown).isin(chosen)]
    if where and table.empty:
        raise InputError("no cell of the design has all of these levels together")
    return table


def is_numeric(column: pd.Series) -> bool:
    return column.dtype.kind in "if"


def levels_of(column: pd.Series) -> Any:
    """Numbers in rising order, and labels in the design's."""
    return np.unique(column) if is_numeric(column) else column.unique()


def codes(table: pd.DataFrame, names: Sequence[str]) -> np.ndarray:
    """Number the distinct rows of these columns, as they first appear."""
    if not names:
        return np.zeros(len(table), int)
    return table.groupby(list(names), sort=False, dropna=False).ngroup().to_numpy()


def varying(table: pd.DataFrame, names: Sequence[str]) -> list[str]:
    """The columns that vary, less any that only repeats an earlier one."""
    found: list[str] = []
    for name in names:
        if table[name].nunique(dropna=False) > 1 and not any(table[name].equals(table[n]) for n in found):
            found.append(name)
    return found


def labelled(table: pd.DataFrame, names: Sequence[str], *, bare: bool = False) -> pd.Series:
    """Each row's settings in words, such as `n=8, graph=path`. With `bare`, labels go without their axis."""
    if not names:
        return pd.Series("", table.index, dtype=object)
    number = codes(table, names)
    firsts = table[list(names)].iloc[np.unique(number, return_index=True)[1]].to_dict("records")
    return pd.Series(np.array([_label(row, bare) for row in firsts], object)[number], table.index)


def _label(row: Mapping[str, Any], bare: bool) -> str:
    return ", ".join(
        shown(level)
        if bare and isinstance(level, str) and not name.startswith("true_")
        else f"{config_name(name)}={shown(level)}"
        for name, level in row.items()
        if not pd.isna(level) and not (name.startswith("true_") and shown(level) == shown(row.get(name[5:])))
    )
