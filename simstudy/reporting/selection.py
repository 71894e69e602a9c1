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
from simstudy.reporting.labels import is_numeric, levels_of
from simstudy.reporting.view import DRAW, EFFECTIVE, FAILED, FREEDOM, View, error_of_means
from simstudy.summary.grouping import codes
from simstudy.summary.loading import matching
from simstudy.summary.measure import TARGETS, Z95, Measure, wilson
from simstudy.summary.run import Run
from simstudy.summary.summarise import seconds_name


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
            for name in names:
                if name not in (*known, *more):
                    raise unknown("axis", config_name(name), map(config_name, [*known, *more]))
            return tuple(dict.fromkeys(names))

        measures = [*_described(run), *(measure["name"] for measure in (*run.measures, timing_of(run)))]
        for name in _listed(lists["measures"]):
            if name not in measures:
                raise unknown("measure", name, dict.fromkeys(measures))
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
    has_parameters = "parameter" in run.summary and "parameter" not in run.design
    return [*run.axes, "parameter"] if has_parameters else run.axes


def timing_of(run: Run) -> dict[str, Any]:
    """The description of the measure that the engine adds: the seconds that `analyse` takes."""
    name = seconds_name([*run.folder.results, *(measure["name"] for measure in run.measures)])
    return Measure(name=name, kind="seconds", inputs=()).describe()


def views(run: Run, choices: Choices = EVERYTHING) -> dict[str, View]:
    """Each measure that has a value somewhere, the main one first. The timing must be asked for."""
    axes, methods = axes_of(run), run.methods
    levels = {name: _levels(run, name) for name in axes + methods}
    summary = _with_failures(run, selected(run, run.summary, choices.where))
    # Python's strings make the many small selections that follow quicker than Arrow's do.
    summary = summary.astype({name: object for name in summary if summary[name].dtype.kind == "O"})
    by_name = dict(list(summary.groupby("measure")))
    described = _described(run)
    if choices.measures:
        described[timing_of(run)["name"]] = timing_of(run)
        described = {
            name: measure
            for chosen in choices.measures
            for name, measure in described.items()
            if chosen in (name, measure.get("family"))
        }
    found: dict[str, View] = {}
    for name in [name for name in described if name in by_name]:
        lines, measure = by_name[name], described[name]
        keep = lines["estimate"].notna()
        if measure["reference"]:  # an arm's comparison with itself says nothing
            keep &= ~np.all([lines[n] == level for n, level in measure["reference"].items()], axis=0)
        if keep.any():
            pooled = [axis for axis in measure.get("over", ()) if lines[axis].isna().all()]
            own = [[axis for axis in names if axis not in pooled] for names in (axes, methods)]
            lost = None if pooled else _lost(failures_of(summary), lines[keep])
            if pooled:
                lines = _with_pooled_failures(lines, failures_of(summary), [*own[0], *own[1]])
            view = View(measure, lines, own[0], own[1], levels, lost=lost)
            found[name] = _averaged(view.only(keep), choices)
    if choices.measures and not found:
        raise InputError(f"no cell chosen has a value of {listing(choices.measures)}")
    return found


def _described(run: Run) -> dict[str, dict[str, Any]]:
    """Each measure's description by its name in the summary, where frequencies have one for each label."""
    found, own = {}, {measure["name"] for measure in run.measures}
    for measure in run.measures:
        if measure["kind"] != "frequencies":
            found[measure["name"]] = measure
            continue
        for name in run.summary["measure"].unique():
            if name.startswith(f"{measure['name']}=") and name not in own:
                found[name] = measure | {"name": name, "family": measure["name"]}
    return found


def failures_of(summary: pd.DataFrame, *, of_parameters: bool = False) -> pd.DataFrame:
    """The lines that count the replicates which failed, or else those in which only one parameter did."""
    lines = summary[summary["measure"] == "failures"]
    if "parameter" not in lines or lines["parameter"].notna().all():  # then it is an axis like any other
        return lines[:0] if of_parameters else lines
    return lines[lines["parameter"].notna() == of_parameters]


def _lost(counts: pd.DataFrame, lines: pd.DataFrame) -> pd.DataFrame | None:
    """Empty lines for the cells and arms in which every replicate failed, by the summary's failure `counts`.

    A cell in which another arm succeeded, yet has none of the measure's `lines`, is not one of its cells.
    """
    lost = counts["estimate"] == counts["replicates"]
    if not lost.any():
        return None
    lost &= counts["cell_id"].isin(lines["cell_id"]) | ~counts["cell_id"].isin(counts["cell_id"][~lost])
    empty = dict.fromkeys(["estimate", "mcse", "lower", "upper"], np.nan)
    return (
        counts[lost].assign(**empty, replicates=0, measure=lines["measure"].iloc[0]) if lost.any() else None
    )


def for_figures(view: View, choices: Choices) -> View:
    """With `facet`, only the axes named and the main one make panels, and all the rest tell curves apart."""
    if not choices.x and not choices.facet:
        return view
    axes, along = [*view.all_axes, *(name for name in view.all_methods if name == choices.x)], choices.x
    if choices.facet:
        along = along or replace(view, all_axes=[name for name in axes if name not in choices.facet]).along
        axes = [*choices.facet, *filter(None, [along])]
    methods = [name for name in (*view.all_methods, *view.axes) if name not in axes]
    return replace(view, all_axes=axes, all_methods=methods, x=along)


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
    """Give each line the number of replicates that failed in its cell and arm, or for its parameter alone."""
    counts = summary["estimate"].where(summary["measure"] == "failures", 0)
    if not counts.any():
        return summary.assign(**{FAILED: 0})
    is_alone = summary.index.isin(failures_of(summary, of_parameters=True).index)
    group = codes(summary, ["cell_id", *run.methods])
    failed = np.bincount(group, counts.mask(is_alone, 0))[group]
    if is_alone.any():
        unit = codes(summary, ["cell_id", *run.methods, "parameter"])
        failed += np.bincount(unit, counts.where(is_alone, 0))[unit]
    return summary.assign(**{FAILED: failed.astype(int)})


def _with_pooled_failures(lines: pd.DataFrame, counts: pd.DataFrame, kept: Sequence[str]) -> pd.DataFrame:
    """Give each line of a measure that is `over` some axes the failures of all the rows that it pools."""
    group = codes(pd.concat([lines, counts]), [name for name in kept if counts[name].notna().any()])
    own, others = np.split(group, [len(lines)])
    return lines.assign(**{FAILED: np.bincount(others, counts["estimate"], group.max() + 1)[own].astype(int)})


def _averaged(view: View, choices: Choices) -> View:
    """Average over the draws last: every cell has the same draws, so only the draws are independent."""
    view = average(view, [name for name in choices.average_over if name != DRAW])
    laid_out = DRAW in (choices.x, *choices.facet, *choices.rows, *choices.columns)
    return view if laid_out else average(view, [DRAW])


def average(view: View, names: Sequence[str]) -> View:
    """The plain mean of a measure over some axes. Arms are averaged over the levels that they share."""
    every = [*view.all_axes, *view.all_methods]
    names = [name for name in names if name in every and view.lines[name].nunique(dropna=False) > 1]
    if not names:
        return view
    # A column that only repeats an averaged one, as `true_k` repeats `k`, goes with it.
    gone = [name for name in every if any(view.lines[name].equals(view.lines[each]) for each in names)]
    axes = [name for name in view.all_axes if name not in gone]
    methods = [name for name in view.all_methods if name not in gone]
    lines = _shared_within(view.lines, axes, gone)
    group = codes(lines, axes + methods)
    means = lines.groupby(group).head(1)[[*axes, *methods, "measure", "cell_id"]].reset_index(drop=True)
    means = means.join(_means(lines, group, over_draws=DRAW in names, is_rate=view.measure["is_rate"]))
    for target in map(view.measure.get, TARGETS):
        if isinstance(target, str) and target in lines and target not in means:
            means[target] = lines.groupby(group)[target].mean()
    averaged, partial = (*view.averaged, *names), view.is_partial or len(lines) < len(view.lines)
    return _with_lost_failures(
        replace(view, lines=means, all_axes=axes, all_methods=methods, averaged=averaged, is_partial=partial)
    )


def _means(lines: pd.DataFrame, group: np.ndarray, *, over_draws: bool, is_rate: bool) -> pd.DataFrame:
    """Each group's mean estimate, with its Monte Carlo error, its interval and its counts of replicates.

    Over draws the error is that between them, which includes the error within each.
    """
    estimates = lines["estimate"].groupby(group)
    count, estimate = estimates.size(), estimates.mean()
    by_cell = lines.groupby([group, lines["cell_id"]])[["replicates", FAILED]].max()
    totals = by_cell.groupby(level=0).sum()
    # A plain mean of cells is as precise as if each had the harmonic mean of their replicates.
    inverses = (1 / by_cell["replicates"]).groupby(level=0)
    totals[EFFECTIVE] = (inverses.size() / inverses.mean()).round().astype(int)
    error, critical = error_of_means(lines, group), Z95
    if over_draws:
        error = (estimates.std() / np.sqrt(count)).where(count > 1, error)
        totals[FREEDOM] = count.where(count > 1, totals["replicates"]) - 1
        critical = special.stdtrit(totals[FREEDOM].to_numpy(), 0.975)
    lower, upper = estimate - critical * error, estimate + critical * error
    if is_rate:  # an error of 0 would claim too much where no event, or every one, occurred
        pooled = wilson(estimate.to_numpy(), totals[EFFECTIVE].to_numpy())
        lower, upper = np.where(estimate.isin([0, 1]), pooled, np.clip([lower, upper], 0, 1))
    return pd.DataFrame({"estimate": estimate, "mcse": error, "lower": lower, "upper": upper}).join(totals)


def _with_lost_failures(view: View) -> View:
    """Count the failures of the lost cells with those of the averages that they belong to."""
    if view.lost is None:
        return view
    group = codes(view.with_lost(view.lines), [*view.all_axes, *view.all_methods])
    own, others = np.split(group, [len(view.lines)])
    failed = np.bincount(group, [*view.lines[FAILED], *view.lost[FAILED]]).astype(int)
    lines = view.lines.assign(**{FAILED: failed[own]})
    lost = view.lost.assign(**{FAILED: failed[others]}).reindex(columns=lines.columns)
    lost = lost[~np.isin(others, own) & ~pd.Index(others).duplicated()]
    return replace(view, lines=lines, lost=lost if len(lost) else None)


def _shared_within(lines: pd.DataFrame, kept: Sequence[str], gone: Sequence[str]) -> pd.DataFrame:
    """For each combination of the `kept` axes, the levels of those `gone` that all of its arms have."""
    outer, inner = codes(lines, kept), codes(lines, [*kept, *gone])
    arms_here = np.bincount(inner)[inner]
    most = pd.Series(arms_here).groupby(outer).transform("max").to_numpy()
    return lines[arms_here == most].reset_index(drop=True)
