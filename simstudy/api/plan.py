"""For each cell and arm, the level of one axis, such as N, at which a measure reaches a target."""

import inspect
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Unpack

import pandas as pd

from simstudy.api.plan_search import Answer, Goal, Scale, Search, arms_for
from simstudy.api.plan_work import parameters_of, run_searches
from simstudy.api.preparing import DesignKeys, config_and_study
from simstudy.api.trial import trial
from simstudy.engine.design.axes import config_name, python_name
from simstudy.engine.design.config import Config
from simstudy.engine.design.design import Design, read_design
from simstudy.engine.design.exclusion import Exclusion
from simstudy.engine.design.grid import Grid
from simstudy.engine.design.study import Settings, Study, values
from simstudy.engine.execute import launch
from simstudy.engine.execute.pool import Pool
from simstudy.engine.store.schema import design_table
from simstudy.errors import InputError, Problems, on_command_line, option, unknown
from simstudy.summary import declared
from simstudy.summary.measure import Measure

_SAMPLE_SIZES = ("N", "n", "sample_size")  # the first of these that a study has is its sample size
_VARIANCE = re.compile(r"(.+)~~\1(\.g\d+)?")  # as lavaan names one


def plan(
    design: Any = None,
    *overrides: str | Sequence[str],
    power: float | None = None,
    target: float | None = None,
    limit: float = 10_000,
    measure: str | None = None,
    parameter: str | Sequence[str] = (),
    axis: str | None = None,
    progress: bool = True,
    **settings: Unpack[DesignKeys],
) -> pd.DataFrame:
    """Find the smallest N, or level of another axis, at which each cell and method reaches a target.

    Nothing is stored. The measure must rise or fall steadily along the axis.

    Args:
        design: As for `simstudy.run`, and so are `overrides` and `settings`. Its `replicates` is the most
            spent on one level, so that more of them narrow the interval.
        power: The rate to reach, 0.8 by default. A replicate that fails or has no value counts as a miss.
        target: In place of `power`, the value of any measure to reach. Failed replicates are left out.
        limit: The largest level to try. A negative limit searches a real-valued axis downwards from 0.
        measure: The measure's name: by default `power`, or else the study's first rate with no nominal value.
        parameter: For a measure with parameters, the one to plan for, or several. By default, each in
            turn, apart from the power of a variance such as `x~~x`.
        axis: The axis to solve along, whose levels are whole or real numbers. By default it is the
            sample size: `N`, or else `n` or `sample_size`.
        progress: Whether to show a progress bar on standard error.

    Returns:
        The design columns, the level found, its 95% interval `lower` to `upper`, and `status`: `found`, or
        why not. If the test rejects too often there, `found` is followed by its size. The level's column is
        `n_obs` for an axis of whole numbers, and else has the axis's name.

    Examples:
        >>> from simstudy.measures import mean
        >>> class Width:
        ...     axes, measures = {"N": 10}, [mean("width")]
        ...     generate = lambda rng, N: N
        ...     analyse = lambda N: {"width": 3.92 / N**0.5}
        >>> plan(Width, measure="width", target=0.5, replicates=1, progress=False)
           n_obs  lower  upper status
        0     62     62     62  found
    """
    _check_keywords(settings)
    if not on_command_line.get():  # the command forks its own, once it has imported the libraries
        launch.start_server()
    config, study = config_and_study(design, overrides, settings)
    axis = axis or next((name for name in _SAMPLE_SIZES if python_name(name) in study.axes), "N")
    scale, start = _scale(config, study, config_name(axis), limit)
    grids = [grid | {scale.name: start} for grid in config["grid"]]
    base, options = read_design(config | {"grid": grids}, study)
    name = python_name(scale.name)
    if all(values(cell)[name] is None for cell in base.cells):
        raise InputError(
            f"{scale.name} has no effect here: {study.axes[name].if_ignored or 'the study ignores it'}"
        )
    with Pool(base, options.workers) as pool:
        columns, _ = trial(base, pool)
        goal = _goal(_measure(base.study, columns, measure), power, target, base.precision)
        if goal.is_power:
            goal = replace(goal, size=_size_of(goal.measure, base.study))
        scale = replace(scale, rises=goal.is_power and scale.name == "N")
        searches = [
            (i, replace(search, parameter=each, errors={}))
            for i, search in enumerate(_searches(base, goal, scale))
            for each in parameters_of(search, columns, pool)
        ]
        if parameter:
            searches = _of_parameters(searches, [parameter] if isinstance(parameter, str) else parameter)
        elif goal.is_power:  # nobody tests that a variance is 0, and its search ends among fits that fail
            others = [(i, each) for i, each in searches if not _VARIANCE.fullmatch(each.parameter or "")]
            searches = others or searches
        answers = run_searches([search for _, search in searches], columns, pool, progress)
    table = _table(base, searches, answers)
    table.attrs["given"] = [python_name(name) for grid in config["grid"] for name in grid]
    return table


def _check_keywords(settings: Mapping[str, Any]) -> None:
    own = inspect.signature(plan).parameters.values()
    known = [*(each.name for each in own if each.kind is each.KEYWORD_ONLY), *DesignKeys.__annotations__]
    for name in settings:
        if name.partition(".")[0] not in known:
            raise unknown("keyword", name, known)


def _of_parameters(searches: list[tuple[int, Search]], typed: Sequence[str]) -> list[tuple[int, Search]]:
    """The searches for some parameters, each given by its name or label. Spaces do not matter: `Y ~ M`."""
    names = [
        {search.parameter, search.parameter_labels.get(search.parameter or "")} for _, search in searches
    ]
    known = sorted(filter(None, set().union(*names)))
    if not known:
        measure = searches[0][1].goal.measure.name
        raise InputError(f"{measure} has no value for each parameter, so leave out {option('parameter')}")
    spelt = {"".join(name.split()): name for name in known} | {name: name for name in known}
    chosen = {name: spelt.get(name) or spelt.get("".join(name.split())) for name in map(str, typed)}
    for name, found in chosen.items():
        if found is None:
            raise unknown("parameter", name, known)
    return [each for each, own in zip(searches, names, strict=True) if not own.isdisjoint(chosen.values())]


def _table(base: Design, searches: list[tuple[int, Search]], answers: list[Answer]) -> pd.DataFrame:
    """Each answer, beside the levels of its cell and arm, which are that row of the design."""
    goal, scale = searches[0][1].goal, searches[0][1].scale
    name = python_name(scale.name)
    found = "n_obs" if isinstance(scale.step, int) else name
    table = pd.DataFrame(answers, columns=[found, "lower", "upper", "status"])
    table = table.astype(dict.fromkeys(table.columns[:3], "Int64" if isinstance(scale.step, int) else float))
    if scale.step < 0:
        table[["lower", "upper"]] = table[["upper", "lower"]].to_numpy()
    levels = design_table(base).drop_columns(["cell_id", "arm_id", name]).take([i for i, _ in searches])
    shown = levels.to_pandas().rename(columns={found: config_name(found), "status": "status_level"})
    if any(search.parameter is not None for _, search in searches):
        shown["parameter"] = [search.parameter for _, search in searches]
    table = pd.concat([shown, table], axis=1)
    table.attrs = {"axis": scale.name, "measure": goal.measure.name, "target": goal.target}
    return table


def _scale(config: Config, study: Study, name: str, limit: float) -> tuple[Scale, float]:
    """The levels to search, and the one at which to check the design.

    Whole numbers start at 64. Real ones start at the design's largest level, and have five digits of that.
    """
    if python_name(name) not in study.axes:
        hint = f"Name the axis to solve along with {option('axis')}."
        raise InputError(f"{unknown('axis of the data', name, map(config_name, study.axes))} {hint}")
    axis, problems = study.axes[python_name(name)], Problems()
    if axis.dtype is int:
        limit = int(limit) if isinstance(limit, float) and limit.is_integer() else limit
        problems.whole("limit", limit, 1, 10**9)
        problems.raise_any()
        return Scale(name, 1, min(64, int(limit)), int(limit), rises=False), limit
    if axis.dtype is not float:
        raise InputError(f"plan cannot solve along {name}, whose levels are not numbers")
    problems.real("limit", abs(limit), 0, closed=False)
    problems.raise_any()
    typed = [axis.default if grid.get(name) is None else grid[name] for grid in config["grid"]]
    levels = [level for each in typed for level in (each if isinstance(each, list) else [each])]
    levels = [level for level in levels if isinstance(level, int | float) and math.isfinite(level) and level]
    sign = -1 if limit < 0 or (levels and max(levels) < 0) else 1
    start = min(abs(limit), max((sign * level for level in levels if sign * level > 0), default=0.5))
    step = 10.0 ** (math.floor(math.log10(start)) - 4)
    scale = Scale(name, sign * step, round(start / step), round(abs(limit) / step), rises=False)
    return scale, scale.level(scale.first)


def _measure(study: Study, results: Mapping[str, str], name: str | None) -> Measure:
    settings = {name: axis.dtype.__name__ for name, axis in {**study.axes, **study.methods}.items()}
    measures = {m.name: m for m in study.measures or declared.default_measures(results, settings)}
    if name and name not in measures:
        raise unknown("measure", name, measures)
    rates = [
        m.name
        for m in measures.values()
        if m.is_rate and m.kind != "frequencies" and m.nominal is None and m.at_most is None
    ]
    if not (name or rates or "power" in measures):
        raise InputError(
            f"the study {study.name} has no power or other rate to reach. Declare one in `measures`, "
            f"or give {option('measure')} and {option('target')}."
        )
    chosen = measures[name or ("power" if "power" in measures else rates[0])]
    if chosen.over or chosen.kind == "frequencies":
        raise InputError(
            f"plan needs one value from each cell and method's own rows, which {chosen.name} is not"
        )
    return chosen


def _size_of(power: Measure, study: Study) -> Measure | None:
    """The study's measure that counts the same rejections as a power, under a null hypothesis."""
    for measure in study.measures:
        is_same_test = all(getattr(measure, n) == getattr(power, n) for n in ("kind", "inputs", "detail"))
        level = measure.nominal or measure.at_most or 1
        if is_same_test and (isinstance(level, str) or level <= 0.5) and _null_levels(measure, study):
            return measure
    return None


def _null_levels(size: Measure, study: Study) -> dict[str, Any]:
    """The levels that a size's `when` sets for the data: 0 for `shift`, given `when(shift=False)`."""
    levels = {}
    for name, level in size.where:
        if name in study.axes and (level is not True or study.axes[name].dtype is bool):
            levels[name] = study.axes[name].dtype(level)
    return levels


def _goal(measure: Measure, power: float | None, target: float | None, precision: float | None) -> Goal:
    if power is not None and target is not None:
        raise InputError(f"give {option('power')} or {option('target')}, not both")
    value = power if target is None else target
    if not measure.is_rate:
        if value is None or not math.isfinite(value):
            raise InputError(
                f"{measure.name} is not a rate, so give the value to reach as {option('target')}"
            )
        return Goal(measure, value, False, lambda replicates: max(replicates, 200))
    rate, problems = 0.8 if value is None else value, Problems()
    problems.real("power" if target is None else "target", rate, 0.001, 0.999)
    problems.raise_any()
    least = math.ceil(50 / min(rate, 1 - rate))  # with fewer, no test could decide
    enough = math.ceil(rate * (1 - rate) / precision**2) if precision else 10**10
    return Goal(measure, rate, target is None, lambda replicates: max(least, min(replicates, enough)))


def _searches(design: Design, goal: Goal, scale: Scale) -> Iterator[Search]:
    """One search for each cell and arm, in the design's order."""
    study = design.study
    origins: dict[Settings, tuple[Grid, dict[str, Any], int]] = {}
    for grid in design.grids:
        for settings in grid.combinations():
            if design.exclusion.kept(settings, grid.arms):
                for place, (cell, _) in enumerate(grid.cells_at(settings, Exclusion())):
                    origins.setdefault(cell, (grid, settings, place))

    def cell_at(cell: Settings, arm: Settings, null: dict[str, Any], level: float) -> Settings | None:
        grid, settings, place = origins[cell]
        levels = {python_name(scale.name): level} | null
        try:
            parsed = {name: study.axes[name].parse(each) for name, each in levels.items()}
            moved, _ = list(grid.cells_at(settings | parsed, Exclusion()))[place]
            if not null and not design.exclusion.kept(values(moved), (arm,)):
                return None
            if study.check:
                study.check(moved, (arm,))
        except InputError:
            return None
        return moved

    null = _null_levels(goal.size, study) if goal.size else {}
    for cell, arms in design.cells.items():
        for arm in arms:
            yield Search(
                design,
                goal,
                scale,
                cell_at=partial(cell_at, cell, arm, {}),
                null_cell_at=partial(cell_at, cell, arm, null),
                arms=arms_for(goal.measure, arm, arms),
                replicates=design.replicates_of(cell, arm),
                parameter_labels=study.parameter_labels(cell, arm) if study.parameter_labels else {},
            )
