"""From a config to cells and arms, all checked before any work starts."""

import hashlib
import math
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import Any

from joblib import cpu_count

from simstudy.engine.design import axes
from simstudy.engine.design.axes import REQUIRED, Axis, Level, config_name
from simstudy.engine.design.config import Config
from simstudy.engine.design.executor_options import read_executor
from simstudy.engine.design.study import Settings, Study
from simstudy.engine.design.yamls import to_yaml
from simstudy.errors import InputError, Problems, unknown

MAX_GROUPS = 2_000_000
Grid = dict[str, list[Any]]


@dataclass(frozen=True)
class Design:
    """All that a run's results depend on.

    Attributes:
        replicates: The number of replicates in every grid that does not set its own. See `replicates_of`.
        cells: Each cell's arms, in the order of the grids.
        config: The design as `config.yaml` stores it.
        timeout: The seconds that one method may take on one replicate, or None for no limit.
        own_replicates: The number of replicates of each (cell, arm) whose grid sets its own.
    """

    study: Study
    seed: int
    replicates: int
    precision: float | None
    cells: Mapping[Settings, tuple[Settings, ...]]
    config: Config
    timeout: float | None = None
    own_replicates: Mapping[tuple[Settings, Settings], int] = field(default_factory=dict)

    def replicates_of(self, cell: Settings, arm: Settings) -> int:
        """The number of replicates that this cell and arm get, or with `precision`, the most."""
        return (
            self.own_replicates.get((cell, arm), self.replicates) if self.own_replicates else self.replicates
        )

    def parts(self) -> Iterator[tuple[Settings, tuple[Settings, ...], int]]:
        """Yield (cell, arms, replicates): once for each cell, or more often if its arms differ in number."""
        for cell, arms in self.cells.items():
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


def _shard(value: Any) -> tuple[int, int]:
    match = re.fullmatch(r"(\d+)/(\d+)", str(value))
    if not match or not 1 <= int(match[1]) <= int(match[2]) <= 100_000:
        raise InputError(f"{value!r} must be I/M with 1 <= I <= M <= 100,000, such as 3/8")
    return int(match[1]), int(match[2])


_KEYS = {
    "seed": axes.whole(2011, low=0),
    "replicates": axes.whole(1000, low=1, high=10**10),
    "precision": axes.real(None, low=0, closed=False),
    "timeout": axes.real(None, low=0, high=1e9, closed=False),
    "trust_edits": axes.flag(False),
    "out": axes.text("runs/design"),
    "workers": axes.whole(None, low=1, high=4096),
    "shard": Axis(_shard, str, None),
    "report": axes.flag(True),
}


def read_design(config: Config, study: Study) -> tuple[Design, Options]:
    """Check a composed config against its study, and raise one `InputError` that lists every problem."""
    problems = Problems()
    top = _top_level(config, study, problems)
    executor = read_executor(config.get("executor"), problems)
    if top["shard"] and executor.get("name") == "slurm":
        problems.add("executor=slurm divides the work itself: set executor.tasks, and leave out `shard`")
    grids = _distinct_labels([_levels(grid, study, problems) for grid in config["grid"]])
    groups = sum(math.prod(map(len, grid.values())) for grid in grids)
    if groups > MAX_GROUPS:
        problems.add(f"the design has {groups:,} combinations of levels; the limit is {MAX_GROUPS:,}")
        problems.raise_any()
    cells = _cells(grids, study, problems)
    problems.raise_any()

    typed = [
        {
            config_name(name): [_as_typed(v) for v in levels]
            for name, levels in grid.items()
            if levels != [None]
        }
        for grid in grids
    ]
    resolved = {
        "study": config["study"] if isinstance(config.get("study"), str) else study.name,
        **{
            name: top[name]
            for name in ("seed", "replicates", "precision", "timeout")
            if top[name] is not None
        },
        "grid": typed[0] if len(typed) == 1 else typed,
    }
    design = Design(study, top["seed"], top["replicates"], top["precision"], cells, resolved, top["timeout"])
    out, workers = Path(top["out"]).expanduser(), top["workers"] or cpu_count()
    return design, Options(out, workers, executor, top["shard"], top["report"], top["trust_edits"])


def _top_level(config: Config, study: Study, problems: Problems) -> dict[str, Any]:
    known = ["study", "grid", "executor", *_KEYS]
    for name in config:
        if name not in known and axes.python_name(name) in {**study.axes, **study.methods}:
            problems.add(f"unknown key {name!r}. It is an axis: did you mean 'grid.{name}'?")
        elif name not in known:
            problems.add(unknown("key", name, known))
    top = {name: axis.default for name, axis in _KEYS.items()}
    for name, axis in _KEYS.items():
        if config.get(name) is not None:
            with problems.noted(name):
                top[name] = axis.parse(config[name])
    return top


def _levels(grid: Config, study: Study, problems: Problems) -> Grid:
    """Parse each axis of a grid. Bad levels are left out, so that the rest can still be checked."""
    declared = {**study.axes, **study.methods}
    for name in grid:
        if axes.python_name(name) not in declared:
            problems.add(unknown("axis", name, map(config_name, declared)))
    parsed: Grid = {}
    for name, axis in declared.items():
        typed, where = grid.get(config_name(name)), f"grid.{config_name(name)}"
        typed = axis.default if typed is None else typed
        if typed is REQUIRED or typed == []:
            problems.add(f"{where} needs at least one value")
            typed = []
        levels: dict[Any, None] = {}
        for level in typed if isinstance(typed, list) else [typed]:
            with problems.noted(where):
                found = None if level is None and axis.default is None else axis.parse(level)
                levels.update(dict.fromkeys(found if isinstance(found, list) else [found]))
        parsed[name] = list(levels)
    return parsed


def _distinct_labels(grids: list[Grid]) -> list[Grid]:
    """Tell apart different levels that share a label, such as two files of one name."""
    meanings = defaultdict(set)
    for grid in grids:
        for name, levels in grid.items():
            for level in levels:
                if isinstance(level, Level):
                    meanings[name, level.label].add(level)

    def distinct(name: str, level: Any) -> Any:
        clash = isinstance(level, Level) and len(meanings[name, level.label]) > 1
        return replace(level, name=f"{level.label} ({level.digest})") if clash else level

    return [{name: [distinct(name, v) for v in levels] for name, levels in grid.items()} for grid in grids]


def _cells(grids: list[Grid], study: Study, problems: Problems) -> dict[Settings, tuple[Settings, ...]]:
    merged: dict[Settings, dict[Settings, None]] = defaultdict(dict)
    cell_defaults, arm_defaults = _defaults(study.axes), _defaults(study.methods)
    for grid in grids:
        arms = {
            Settings(_canonical(each, arm_defaults), each): None for each in _product(grid, study.methods)
        }
        for settings in _product(grid, study.axes):
            with problems.noted():
                settings = study.resolve(settings) if study.resolve else settings
                cell_id = hashlib.sha256(_canonical(settings, cell_defaults).encode()).hexdigest()[:16]
                merged[Settings(cell_id, settings)].update(arms)
    cells = {cell: tuple(arms) for cell, arms in merged.items()}
    if study.check:
        for cell, its_arms in cells.items():
            with problems.noted():
                study.check(cell, its_arms)
    return cells


def _product(grid: Grid, names: Mapping[str, Axis]) -> list[dict[str, Any]]:
    return [dict(zip(names, levels, strict=True)) for levels in product(*(grid[name] for name in names))]


def _defaults(declared: Mapping[str, Axis]) -> dict[str, Any]:
    single = {
        n: a
        for n, a in declared.items()
        if not (a.default in (None, REQUIRED) or isinstance(a.default, list))
    }
    return {name: axis.parse(axis.default) for name, axis in single.items()}


def _canonical(settings: Mapping[str, Any], defaults: Mapping[str, Any]) -> str:
    """Spell out the settings that differ from their defaults, so that a new axis renames nothing."""
    return ",".join(
        f"{name}={value.key if isinstance(value, Level) else value!r}"
        for name, value in sorted(settings.items())
        if value != defaults.get(name)
    )


def _as_typed(level: Any) -> Any:
    return level.as_typed() if isinstance(level, Level) else level
