"""Sample size: for each cell and arm of a design, the smallest N that reaches a given power."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from threadpoolctl import threadpool_limits
from tqdm import tqdm

from simstudy.engine.design.axes import config_name, python_name
from simstudy.engine.design.cells import Design, read_design
from simstudy.engine.design.config import Config
from simstudy.engine.design.study import Settings, key, labels
from simstudy.engine.execution.executors.local import LocalPool
from simstudy.engine.execution.simulate import Piece, Simulator
from simstudy.engine.store.schema import design_table
from simstudy.errors import InputError, unknown
from simstudy.results import declared
from simstudy.results.crossing import BELOW, CLOSE, Trial, crossing, next_size, side
from simstudy.results.evaluate import WINDOW, Chunk, arrays, moments_of
from simstudy.results.measures import Measure
from simstudy.results.summary import failed_rows
from simstudy.workflow.preparing import prepare
from simstudy.workflow.working import checked_columns

_FIRST_LOOK, _GROWTH = 50, 3
_UNMET = {"model_holds": "the model does not hold", "condition_holds": "the condition fails"}
Answer = tuple[int | None, int | None, int | None, str]


def plan(
    design: Any = None,
    *overrides: str | Sequence[str],
    power: float = 0.8,
    limit: int = 10_000,
    measure: str | None = None,
    axis: str = "N",
    progress: bool = True,
    **settings: Any,
) -> pd.DataFrame:
    """Find the smallest N that gives each cell and arm this power. Nothing is stored.

    Args:
        design: As for `simstudy.run`, and so are `overrides` and `settings`. Its levels of N are ignored, and
            its `replicates` is the most spent on one N, so that more of them narrow the interval.
        power: The rate to reach. A failed replicate counts as a miss.
        limit: The largest N to try.
        measure: The rate's name: by default `power`, or else the study's first rate with no nominal value.
        axis: The axis that is the sample size.
        progress: Whether to show a progress bar on standard error.

    Returns:
        The design columns, `n_obs`, its 95% interval `lower` to `upper`, and `status`: `found`, or why not.
    """
    if not 0.001 <= power <= 0.999:
        raise InputError(f"power must be from 0.001 to 0.999, such as 0.8, not {power:g}")
    if not (isinstance(limit, int) and 1 <= limit <= 10**9):
        raise InputError(f"limit must be a whole number from 1 to 1,000,000,000, not {limit}")
    axis, grid = config_name(axis), settings.get("grid") or {}
    grids = [{**each, axis: limit} for each in grid] if isinstance(grid, list) else {**grid, axis: limit}
    try:
        base, options = prepare(design, overrides, settings | {"grid": grids})
    except InputError as error:
        hint = " Name the sample size's axis with --axis." * (f"unknown axis {axis!r}" in str(error))
        raise InputError(f"{error}{hint}") from None
    if python_name(axis) not in base.study.axes or base.study.axes[python_name(axis)].dtype is not int:
        raise InputError(f"{axis} cannot be the sample size: that must be among `axes`, with whole numbers")
    simulator = Simulator(base.study, base.seed, checked_columns(base))
    most = min(base.replicates, math.ceil(power * (1 - power) / base.precision**2)) if base.precision else 0
    most = max(most or base.replicates, math.ceil(50 / min(power, 1 - power)))  # or no test could decide
    search = Search(simulator, _target(base, simulator.columns, measure), power, most, axis, limit)

    pool, cells = LocalPool(options.workers, threads=base.study.threads), _grids_by_cell(base, search)
    answers: dict[str, dict[Settings, Answer]] = {}
    with threadpool_limits(1), tqdm(total=len(cells), unit="cell", disable=not progress, delay=0.5) as bar:
        while left := [cell for cell in cells.items() if cell[0] not in answers]:
            for cell_id, found in pool.map(search, left, math.inf if answers else 0):
                answers[cell_id] = found
                bar.update()
    rows = [answers[key(cell)][arm] for cell, arms in base.cells.items() for arm in arms]
    table = pd.DataFrame(rows, columns=["n_obs", "lower", "upper", "status"])
    table = table.astype(dict.fromkeys(table.columns[:3], "Int64"))
    levels = design_table(base).drop_columns(["cell_id", "arm_id", python_name(axis)]).to_pandas()
    return pd.concat([levels.rename(columns={"n_obs": "N", "status": "status_level"}), table], axis=1)


def _target(design: Design, results: Mapping[str, str], name: str | None) -> Measure:
    study = design.study
    settings = {name: axis.dtype.__name__ for name, axis in {**study.axes, **study.methods}.items()}
    measures = study.measures or declared.default_measures(results, settings)
    rates = {m.name: m for m in measures if m.is_rate and not m.centred}
    if name and name not in rates:
        raise unknown("rate", name, rates)
    free = [m.name for m in rates.values() if m.nominal is None]
    if not (name or free or "power" in rates):
        raise InputError(
            f"the study {study.name} has no power or other rate to reach; declare one in `measures`"
        )
    return rates[name or ("power" if "power" in rates else free[0])]


def _grids_by_cell(design: Design, search: "Search") -> dict[str, list[Config]]:
    """Split the design into grids of one cell each, since a cell is resolved and checked anew at each N."""
    found, grids = defaultdict(list), design.config["grid"]
    for grid in grids if isinstance(grids, list) else [grids]:
        names = [name for name in grid if python_name(name) in design.study.axes]
        for levels in product(*(grid[name] for name in names)):
            single = grid | {name: [level] for name, level in zip(names, levels, strict=True)}
            found[key(search.cell_at([single], search.limit))].append(single)
    return found


@dataclass(frozen=True)
class Search:
    """Searches one cell, spending at `most` so many replicates on an N. Arms at one N share their draws."""

    simulator: Simulator
    measure: Measure
    power: float
    most: int
    axis: str
    limit: int

    def _design_at(self, grids: list[Config], size: int) -> Design:
        config = {
            "grid": [grid | {self.axis: size} for grid in grids],
            "executor": {"name": "local"},
            "workers": 1,
        }
        return read_design(config, self.simulator.study)[0]

    def cell_at(self, grids: list[Config], size: int) -> Settings:
        return next(iter(self._design_at(grids, size).cells))

    def __call__(self, task: tuple[str, list[Config]]) -> tuple[str, dict[Settings, Answer]]:
        cell_id, grids = task
        (arms,) = self._design_at(grids, self.limit).cells.values()
        trials: dict[Settings, dict[int, Trial]] = {arm: {} for arm in arms}
        unmet: dict[Settings, str] = {}
        failing: dict[Settings, str | None] = {}
        while wanted := self._wanted({arm: trials[arm] for arm in arms if arm not in unmet}):
            size, its_arms = max(wanted.items(), key=lambda item: (len(item[1]), -item[0]))
            try:
                cell = self.cell_at(grids, size)
            except InputError:  # too few observations for this cell
                for arm in its_arms:
                    trials[arm][size] = Trial(0, 0, BELOW)
                continue
            for arm, trial, rows in self._tried(cell, its_arms):
                if not trial.replicates and arm not in failing:
                    unmet[arm] = self._why_not(rows)
                all_failed = rows["error"].null_count == 0 and failing.get(arm, True)
                failing[arm], trials[arm][size] = rows["error"][0].as_py() if all_failed else None, trial
        return cell_id, {arm: self._answer(trials[arm], unmet.get(arm), failing.get(arm)) for arm in arms}

    def _wanted(self, trials: Mapping[Settings, Mapping[int, Trial]]) -> dict[int, list[Settings]]:
        wanted = defaultdict(list)
        for arm, its_trials in trials.items():
            if size := next_size(its_trials, self.limit):
                wanted[size].append(arm)
        return wanted

    def _tried(self, cell: Settings, arms: list[Settings]) -> Iterator[tuple[Settings, Trial, pa.Table]]:
        """Replicate each arm until its side of the target is clear. Yield it with its last rows."""
        block, done = self.simulator.study.block(cell), 0
        tally = {arm: np.zeros(2, int) for arm in arms}
        while tally:
            stop = max(_FIRST_LOOK, min(done * _GROWTH, done + WINDOW))
            stop = min(self.most, block * -(-stop // block))
            batch, _ = self.simulator([Piece(cell, tuple(tally), done, stop)], math.inf)
            for i, arm in enumerate(list(tally)):
                rows = batch.table.slice(i * (stop - done), stop - done)
                tally[arm] += self._counted(rows, labels(cell) | labels(arm))
                successes, replicates = tally[arm].tolist()
                found = side(successes, replicates, self.power, last=stop == self.most)
                if found != CLOSE or stop == self.most:
                    del tally[arm]
                    yield arm, Trial(successes, replicates, found), rows
            done = stop

    def _counted(self, rows: pa.Table, settings: Mapping[str, Any]) -> tuple[int, int]:
        """The successes, and the replicates that failed or to which the measure applies."""
        count, failed = len(rows), failed_rows(rows, len(rows))
        columns = {**arrays(rows, [name for name in self.measure.columns if name not in settings])}
        for name in settings.keys() & self.measure.columns:
            columns[name] = np.full(count, settings[name] or 0), np.full(count, settings[name] is not None)
        moments = moments_of(self.measure, Chunk(np.array([0]), np.array([count]), failed, {(): columns}))
        return int(moments.total[0, 0]), int(moments.count[0] + failed.sum())

    def _why_not(self, rows: pa.Table) -> str:
        for name, phrase in _UNMET.items():
            if (name, True) in self.measure.where and name in rows.column_names and not rows[name][0].as_py():
                return phrase
        return f"{self.measure.name} does not apply"

    def _answer(self, trials: Mapping[int, Trial], unmet: str | None, error: str | None) -> Answer:
        if unmet or error:
            return None, None, None, unmet or f"every replicate failed: {error}"
        found = crossing(trials, self.power)
        if found.size is None:
            return None, found.lower, None, f"no N up to the limit of {self.limit:,}"
        return *found, "found"
