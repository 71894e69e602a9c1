"""From a run's summary to the views that a user asked for: some levels, some measures, and averages."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from simstudy.data.cells import shown
from simstudy.engine.design.axes import config_name, python_name
from simstudy.errors import InputError, listing, option, unknown
from simstudy.results.labels import codes, is_numeric, levels_of
from simstudy.results.loading import matching
from simstudy.results.measure import Z95, Measure, wilson
from simstudy.results.run import Run
from simstudy.results.summary import seconds_name
from simstudy.results.view import View

DRAW = "draw"
"""The axis that numbers the draws of a random population. Results are averaged over it unless it is named."""


@dataclass(frozen=True, kw_only=True)
class Choices:
    """What a user asked of a report, with axes under the names that tables give them. See `report`."""

    where: Mapping[str, Any] = field(default_factory=dict)
    measures: tuple[str, ...] = ()
    average_over: tuple[str, ...] = ()
    x: str | None = None
    facet: tuple[str, ...] = ()
    rows: tuple[str, ...] = ()
    columns: tuple[str, ...] = ()

    @property
    def lays_out_table(self) -> bool:
        """Whether one table of all the measures is wanted, besides that of each."""
        return bool(self.rows or self.columns or self.measures)

    @classmethod
    def checked(cls, run: Run, *, where: Mapping[str, Any], x: str | None, **lists: Any) -> "Choices":
        """Take each list as one name or several, and refuse names that the run does not have."""
        known = [*axes_of(run), *run.methods]

        def axes(typed: Any, *more: str) -> tuple[str, ...]:
            names = [name if name in known else python_name(name) for name in _listed(typed)]
            for name in set(names) - {*known, *more}:
                raise unknown("axis", config_name(name), map(config_name, [*known, *more]))
            return tuple(dict.fromkeys(names))

        measures = [measure["name"] for measure in (*run.measures, timing_of(run))]
        for name in set(_listed(lists["measures"])) - set(measures):
            raise unknown("measure", name, measures)
        choices = cls(
            where={axes(name)[0]: levels for name, levels in where.items()},
            measures=tuple(dict.fromkeys(_listed(lists["measures"]))),
            x=axes(x)[0] if x else None,
            **{name: axes(lists[name]) for name in ("average_over", "facet")},
            **{name: axes(lists[name], "measure") for name in ("rows", "columns")},
        )
        for first, second in [("x", "facet"), ("rows", "columns"), *_NOT_AVERAGED]:
            if both := set(_listed(getattr(choices, first))) & set(_listed(getattr(choices, second))):
                names = listing(map(config_name, both))
                raise InputError(f"{names} cannot be in both {option(first)} and {option(second)}")
        return choices


EVERYTHING = Choices()
_NOT_AVERAGED = [(name, "average_over") for name in ("x", "facet", "rows", "columns")]


def _listed(names: str | Sequence[str] | None) -> list[str]:
    return [names] if isinstance(names, str) else list(names or ())


def axes_of(run: Run) -> list[str]:
    """The columns of the summary that tell cells apart, with `parameter` if the study has parameters."""
    return run.axes + ["parameter"] * ("parameter" in run.summary and "parameter" not in run.design)


def timing_of(run: Run) -> dict[str, Any]:
    """The description of the measure that the engine adds: the seconds that `analyse` takes."""
    name = seconds_name(run.folder.store(), [measure["name"] for measure in run.measures])
    return Measure(name=name, kind="seconds", inputs=()).describe()


def views(run: Run, choices: Choices = EVERYTHING) -> dict[str, View]:
    """Each measure that has a value somewhere, the main one first. The timing must be asked for."""
    axes, methods = axes_of(run), run.methods
    levels = {name: _levels(run, name) for name in axes + methods}
    summary = _with_failures(run, selected(run, run.summary, choices.where))
    by_name = dict(list(summary.groupby("measure")))
    lost = summary[(summary["measure"] == "failures") & (summary["estimate"] == summary["replicates"])]
    lost = lost.assign(estimate=np.nan, mcse=np.nan, lower=np.nan, upper=np.nan, replicates=0)
    described = {measure["name"]: measure for measure in (*run.measures, timing_of(run))}
    found: dict[str, View] = {}
    for name in [name for name in choices.measures or [*described][:-1] if name in by_name]:
        lines, measure = by_name[name], described[name]
        keep = lines["estimate"].notna()
        if measure["reference"]:  # an arm's comparison with itself says nothing
            keep &= ~np.all([lines[n] == level for n, level in measure["reference"].items()], axis=0)
        if keep.any():
            its_lost = lost.assign(measure=name) if len(lost) else None
            view = _averaged(View(measure, lines, axes, methods, levels, lost=its_lost).only(keep), choices)
            found |= {name: view} if len(view.lines) else {}
    if choices.measures and not found:
        raise InputError(f"no cell chosen has a value of {listing(choices.measures)}")
    return found


def for_figures(view: View, choices: Choices) -> View:
    """With `facet`, only the axes named and the main one make panels, and all the rest tell curves apart."""
    if not choices.x and not choices.facet:
        return view
    axes = [*view.all_axes, *[name for name in view.all_methods if name == choices.x]]
    if choices.facet:
        along = choices.x or replace(view, all_axes=[n for n in axes if n not in choices.facet]).along
        axes = [*choices.facet, *filter(None, [along])]
        return replace(view, all_axes=axes, all_methods=_without(axes, view), x=along)
    return replace(view, all_axes=axes, all_methods=_without(axes, view), x=choices.x)


def _without(axes: Sequence[str], view: View) -> list[str]:
    return [name for name in (*view.all_methods, *view.axes) if name not in axes]


def selected(run: Run, table: pd.DataFrame, where: Mapping[str, Any]) -> pd.DataFrame:
    """The rows at these levels: one, or a list, for each axis. Rows that concern no parameter stay."""
    wanted = {name: _typed_levels(run, name, levels) for name, levels in where.items() if name in table}
    if "parameter" in wanted and table["parameter"].isna().any():
        wanted["parameter"].append(None)
    return table[matching(table, wanted)] if wanted else table


def _typed_levels(run: Run, name: str, typed: Any) -> list[Any]:
    """Split text such as `50,100` into levels, unless it is one, and read numbers as numbers."""
    known = [shown(level) for level in _levels(run, name)]
    levels = [shown(level) for level in (typed if isinstance(typed, list | tuple) else [typed])]
    levels = [each for text in levels for each in ([text] if text in known else text.split(","))]
    if is_numeric(run.summary[name]):
        return [shown(pd.to_numeric(level, errors="coerce")) or level for level in levels]
    return levels


def _levels(run: Run, name: str) -> Any:
    return levels_of(run.design[name] if name in run.design else run.summary[name].dropna())


def _with_failures(run: Run, summary: pd.DataFrame) -> pd.DataFrame:
    """Give each line the number of its cell and arm's replicates that `failed`."""
    counts = summary["estimate"].where(summary["measure"] == "failures", 0)
    if not counts.any():
        return summary.assign(failed=0)
    group = codes(summary, ["cell_id", *run.methods])
    return summary.assign(failed=np.bincount(group, counts)[group].astype(int))


def _averaged(view: View, choices: Choices) -> View:
    named = [choices.x, *choices.facet, *choices.rows, *choices.columns, *choices.average_over]
    if DRAW in view.axes and DRAW not in named:
        view = average(view, [DRAW])
    return average(view, choices.average_over) if choices.average_over else view


def average(view: View, names: Sequence[str]) -> View:
    """The plain mean of a measure over some axes. Arms are averaged over the levels that they share.

    The Monte Carlo error treats the cells as independent, and the parameters or arms of one cell as perfectly
    correlated, which is the most that it can be. Over draws it is the error between them, which includes
    the error within each.
    """
    names = [name for name in names if name in view.axes or name in view.methods]
    # A column that only repeats an averaged one, as `true_k` repeats `k`, goes with it.
    gone = [
        n
        for n in (*view.all_axes, *view.all_methods)
        if any(view.lines[n].equals(view.lines[m]) for m in names)
    ]
    axes, methods = (
        [name for name in each if name not in gone] for each in (view.all_axes, view.all_methods)
    )
    lines = _shared_within(view.lines, axes, gone)
    if not names or lines.empty:
        return replace(view, lines=lines)
    group = codes(lines, axes + methods)
    grouped, cells = lines.groupby(group), lines.groupby([group, lines["cell_id"]])
    count, estimate = grouped.size().to_numpy(), grouped["estimate"].mean().to_numpy()
    summed = cells["mcse"].sum().where(cells["mcse"].count() == cells.size()).pow(2)
    error, critical = np.sqrt(np.bincount(summed.index.get_level_values(0), summed)) / count, np.array(Z95)
    if DRAW in names:
        error = np.where(count > 1, grouped["estimate"].std().to_numpy() / np.sqrt(count), error)
        critical = np.where(count > 1, special.stdtrit(np.maximum(count - 1, 1), 0.975), Z95)
    totals = cells[["replicates", "failed"]].max().groupby(level=0).sum()
    lower, upper = estimate - critical * error, estimate + critical * error
    if view.measure["is_rate"]:  # an error of 0 would claim too much where no event, or every one, occurred
        pooled = wilson(estimate, totals["replicates"].to_numpy())
        ends = (estimate == 0) | (estimate == 1)
        lower, upper = np.where(ends, pooled, np.clip([lower, upper], 0, 1))
    firsts = grouped.head(1)[[*axes, *methods, "measure"]].reset_index(drop=True)
    means = firsts.assign(estimate=estimate, mcse=error, lower=lower, upper=upper, **totals)
    if isinstance(nominal := view.measure["nominal"], str) and nominal in gone:
        means[nominal] = grouped[nominal].mean()
    means["cell_id"] = grouped["cell_id"].first()
    view = replace(view, lines=means, all_axes=axes, all_methods=methods, averaged=(*view.averaged, *names))
    return _with_lost_failures(view)


def _with_lost_failures(view: View) -> View:
    """Count the failures of the lost cells with those of the averages that they belong to."""
    if view.lost is None:
        return view
    group = codes(view.with_lost(view.lines), [*view.all_axes, *view.all_methods])
    own, others = np.split(group, [len(view.lines)])
    failed = np.bincount(group, [*view.lines["failed"], *view.lost["failed"]]).astype(int)
    lost = view.lost.assign(failed=failed[others])[~np.isin(others, own) & ~pd.Index(others).duplicated()]
    lines = view.lines.assign(failed=failed[own])
    return replace(view, lines=lines, lost=lost[lines.columns] if len(lost) else None)


def _shared_within(lines: pd.DataFrame, kept: Sequence[str], gone: Sequence[str]) -> pd.DataFrame:
    """For each combination of the `kept` axes, the levels of those `gone` that all of its arms have."""
    outer, inner = codes(lines, kept), codes(lines, [*kept, *gone])
    arms_here = np.bincount(inner)[inner]
    most = pd.Series(arms_here).groupby(outer).transform("max").to_numpy()
    return lines[arms_here == most].reset_index(drop=True)
