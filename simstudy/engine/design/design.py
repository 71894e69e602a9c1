"""A design: the cells and arms that a config stands for, all checked before any work starts."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from joblib import cpu_count

from simstudy.engine.design import axes
from simstudy.engine.design.config import KEYS, TOP_LEVEL, Config
from simstudy.engine.design.exclusion import Exclusion
from simstudy.engine.design.executors import read_executor
from simstudy.engine.design.grid import Grid, read_grids
from simstudy.engine.design.study import Settings, Study, place
from simstudy.engine.design.yamls import to_yaml
from simstudy.errors import InputError, Problems, unknown

_STORED = ("seed", "replicates", "precision", "timeout", "complete_cases")
Cells = dict[Settings, tuple[Settings, ...]]


@dataclass(frozen=True)
class Design:
    """All that a run's results depend on.

    Attributes:
        replicates: The number of replicates in every grid that does not set its own. See `replicates_of`.
        cells: Each cell's arms, in the order of the grids.
        config: The design as `config.yaml` stores it.
        timeout: The seconds that one method may take on one replicate, or None for no limit.
        own_replicates: The number of replicates of each (cell, arm) whose grid sets its own.
        grids: The grids that the cells came from.
        exclusion: The conditions under which a combination of levels is left out.
        fixed: The axes that have one level in the whole design.
    """

    study: Study
    seed: int
    replicates: int
    precision: float | None
    cells: Mapping[Settings, tuple[Settings, ...]]
    config: Config
    timeout: float | None = None
    own_replicates: Mapping[tuple[Settings, Settings], int] = field(default_factory=dict)
    grids: Sequence[Grid] = ()
    exclusion: Exclusion = field(default_factory=Exclusion)
    fixed: Collection[str] = ()

    def place(self, cell: Settings, arm: Settings) -> str:
        """Words such as " at N=20, method=welch" for a message, naming only the axes that vary."""
        return place(cell, arm, without=self.fixed)

    def replicates_of(self, cell: Settings, arm: Settings) -> int:
        """The number of replicates that this cell and arm get, or with `precision`, the most."""
        if not self.own_replicates:  # which spares hashing each of a large design's groups
            return self.replicates
        return self.own_replicates.get((cell, arm), self.replicates)

    def parts(self) -> Iterator[tuple[Settings, tuple[Settings, ...], int]]:
        """Yield (cell, arms, replicates): once for each cell, or more often if its arms differ in number."""
        for cell, arms in self.cells.items():
            if not self.own_replicates:
                yield cell, arms, self.replicates
                continue
            counts = [self.replicates_of(cell, arm) for arm in arms]
            for count in dict.fromkeys(counts):
                yield cell, tuple(arm for arm, own in zip(arms, counts, strict=True) if own == count), count

    @property
    def rows(self) -> int:
        return sum(len(arms) * replicates for _, arms, replicates in self.parts())

    @cached_property
    def text(self) -> str:
        """The design as a YAML file."""
        return to_yaml(self.config)


@dataclass(frozen=True)
class Options:
    """Where and how a design is run, none of which changes a result. `shard` is (I, M), counted from 1."""

    out: Path
    workers: int
    executor: Config
    shard: tuple[int, int] | None
    report: bool
    trust_edits: bool = False
    overwrite: bool = False


def read_design(config: Config, study: Study) -> tuple[Design, Options]:
    """Check a composed config against its study, and raise one `InputError` that lists every problem."""
    problems = Problems()
    top = _top_level(config, study, problems)
    executor = read_executor(config.get("executor"), problems)
    if top["shard"] and executor.get("name") == "slurm":
        problems.add("executor=slurm divides the work itself: set executor.tasks, and leave out `shard`")
    if top["complete_cases"]:
        if not study.measures:
            problems.add("complete_cases applies to the study's `measures`, so the study must list them")
        study = replace(study, measures=[replace(measure, complete=True) for measure in study.measures])
    exclusion = Exclusion()
    with problems.noted("exclude"):
        exclusion = Exclusion.read(config.get("exclude"), [*study.axes, *study.methods])
    grids = read_grids(config["grid"], study, problems)
    by_grid = [_cells_of(grid, exclusion, problems) for grid in grids]
    typed = [
        grid.as_typed(without=_ignored(grid, own, problems)) for grid, own in zip(grids, by_grid, strict=True)
    ]
    cells = _merged(pair for own in by_grid for pair in own.items())
    if study.check:
        for cell, arms in cells.items():
            with problems.noted():
                study.check(cell, arms)
    problems.raise_any()
    if not cells:
        raise InputError(f"exclude: no cell is left after leaving out {exclusion}")

    resolved = {
        "study": config["study"] if isinstance(config.get("study"), str) else study.name,
        **{name: top[name] for name in _STORED if top[name] is not None and top[name] is not False},
    }
    if exclusion.conditions:
        resolved["exclude"] = config["exclude"]
    resolved["grid"] = typed[0] if len(typed) == 1 else typed
    levels = {name: {level for grid in grids for level in grid.levels[name]} for name in grids[0].levels}
    design = Design(
        study,
        cells=cells,
        config=resolved,
        own_replicates=_own_replicates(grids, by_grid, top["replicates"]),
        grids=grids,
        exclusion=exclusion,
        fixed=[name for name in levels if len(levels[name]) == 1],
        **{name: top[name] for name in ("seed", "replicates", "precision", "timeout")},
    )
    out, workers = Path(top["out"]).expanduser(), top["workers"] or cpu_count()
    flags = {name: top[name] for name in ("report", "trust_edits", "overwrite")}
    return design, Options(out, workers, executor, top["shard"], **flags)


def _top_level(config: Config, study: Study, problems: Problems) -> dict[str, Any]:
    for name in config:
        if name not in TOP_LEVEL and axes.python_name(name) in {**study.axes, **study.methods}:
            problems.add(f"unknown key {name!r}. It is an axis: did you mean 'grid.{name}'?")
        elif name not in TOP_LEVEL:
            problems.add(unknown("key", name, TOP_LEVEL))
    top = {name: axis.default for name, axis in KEYS.items()}
    for name, axis in KEYS.items():
        if config.get(name) is not None:
            with problems.noted(name):
                top[name] = axis.parse(config[name])
    return top


def _cells_of(grid: Grid, exclusion: Exclusion, problems: Problems) -> Cells:
    found: list[tuple[Settings, tuple[Settings, ...]]] = []
    for settings in grid.combinations():
        with problems.noted():
            found += grid.cells_at(settings, exclusion)
    return _merged(found)


def _merged(pairs: Iterable[tuple[Settings, tuple[Settings, ...]]]) -> Cells:
    """Join the arms of cells that came out the same."""
    cells: Cells = {}
    for cell, arms in pairs:
        cells[cell] = tuple(dict.fromkeys(cells[cell] + arms)) if cell in cells else arms
    return cells


def _ignored(grid: Grid, cells: Cells, problems: Problems) -> Collection[str]:
    """The axes whose levels all give the same cells. That is a problem if the user typed those levels."""
    ignored = grid.ignored_axes(cells)
    for name, reason in ignored.items():
        if name in grid.swept:
            problems.add(f"grid.{name} has several levels, which would all give the same cell: {reason}")
    return ignored


def _own_replicates(
    grids: Sequence[Grid], by_grid: Sequence[Cells], default: int
) -> dict[tuple[Settings, Settings], int]:
    """A cell and arm that several grids hold gets the largest of their numbers of replicates."""
    counts: dict[tuple[Settings, Settings], int] = {}
    if any(grid.replicates for grid in grids):
        for grid, cells in zip(grids, by_grid, strict=True):
            for group in ((cell, arm) for cell, arms in cells.items() for arm in arms):
                counts[group] = max(counts.get(group, 0), grid.replicates or default)
    return {group: count for group, count in counts.items() if count != default}
