"""A grid's levels, and the cells and arms that are their combinations."""

import hashlib
import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import Any

from simstudy.engine.design.axes import REQUIRED, Axis, Level, config_name, python_name
from simstudy.engine.design.config import KEYS, Config, Inherited
from simstudy.engine.design.exclusion import Exclusion
from simstudy.engine.design.study import Settings, Study, values
from simstudy.errors import InputError, Problems, unknown

MAX_GROUPS = 2_000_000


@dataclass(frozen=True)
class Grid:
    """One grid of a design.

    Attributes:
        levels: The parsed levels of every axis of the study.
        replicates: The grid's own number of replicates, or None for the design's.
        swept: The axes to which the user gave several levels.
    """

    study: Study
    levels: Mapping[str, list[Any]]
    replicates: int | None
    swept: Collection[str]

    def combinations(self) -> list[dict[str, Any]]:
        """Every combination of the levels that shape the data, before the study resolves it."""
        return self._product(self.study.axes)

    @cached_property
    def arms(self) -> tuple[Settings, ...]:
        defaults = single_defaults(self.study.methods)
        return tuple(Settings(_canonical(each, defaults), each) for each in self._product(self.study.methods))

    def cells_at(
        self, settings: Mapping[str, Any], exclusion: Exclusion
    ) -> Iterator[tuple[Settings, tuple[Settings, ...]]]:
        """Yield the cell that one combination gives (or each, if it gives several), with the arms kept."""
        if not (kept := exclusion.kept(settings, self.arms)):  # before `resolve`, which may refuse them
            return
        resolved = self.study.resolve(dict(settings)) if self.study.resolve else settings
        given = {name: level for name, level in settings.items() if level is not None}
        for each in resolved if isinstance(resolved, list) else [resolved]:
            if not (isinstance(each, Mapping) and each.keys() >= settings.keys()):
                raise InputError(f"the study's `resolve` must return a dict of every axis, not {each!r:.60}")
            if arms := kept if each is settings else exclusion.kept({**each, **given}, self.arms):
                cell_id = hashlib.sha256(_canonical(each, self._defaults).encode()).hexdigest()[:16]
                yield Settings(cell_id, each), arms

    def ignored_axes(self, cells: Collection[Settings]) -> dict[str, str]:
        """The axes with an `if_ignored` reason that have several levels, but no value in any of the cells."""
        return {
            name: axis.if_ignored
            for name, axis in self.study.axes.items()
            if axis.if_ignored and len(self.levels[name]) > 1
            if cells and all(values(cell)[name] is None for cell in cells)
        }

    def as_typed(self, without: Collection[str]) -> Config:
        """The grid as a config file would give it."""
        typed = {
            config_name(name): [level.as_typed() if isinstance(level, Level) else level for level in levels]
            for name, levels in self.levels.items()
            if levels != [None] and name not in without
        }
        return {**typed, "replicates": self.replicates} if self.replicates else typed

    @cached_property
    def _defaults(self) -> dict[str, Any]:
        return single_defaults(self.study.axes)

    def _product(self, names: Collection[str]) -> list[dict[str, Any]]:
        return [
            dict(zip(names, each, strict=True)) for each in product(*(self.levels[name] for name in names))
        ]


def read_grids(typed: Sequence[Config], study: Study, problems: Problems) -> list[Grid]:
    """Parse the grids of a config. Bad levels are noted and left out, so that the rest can be checked."""
    grids = _with_distinct_labels([_read_grid(grid, study, problems) for grid in typed])
    groups = sum(math.prod(map(len, grid.levels.values())) for grid in grids)
    if groups > MAX_GROUPS:
        problems.add(f"the design has {groups:,} combinations of levels; the limit is {MAX_GROUPS:,}")
        problems.raise_any()
    return grids


def single_defaults(declared: Mapping[str, Axis]) -> dict[str, Any]:
    """Each default that is one level, parsed. The ids of cells and arms omit an axis at such a default."""
    return {
        name: axis.parse(axis.default)
        for name, axis in declared.items()
        if not (axis.default in (None, REQUIRED) or isinstance(axis.default, list))
    }


def _read_grid(grid: Config, study: Study, problems: Problems) -> Grid:
    declared, replicates = {**study.axes, **study.methods}, None
    for name in grid:
        if name == "exclude" and name not in declared:
            problems.add("`exclude` applies to all grids, so it belongs beside `grid`, not inside it")
        elif name != "replicates" and python_name(name) not in declared:
            problems.add(unknown("axis", name, [*map(config_name, declared), "replicates"]))
    if grid.get("replicates") is not None:
        with problems.noted("grid.replicates"):
            replicates = KEYS["replicates"].parse(grid["replicates"])
    typed = {name: grid.get(config_name(name)) for name in declared}
    levels = {name: _levels(name, axis, typed[name], problems) for name, axis in declared.items()}
    own = [name for name in declared if typed[name] is not None and not isinstance(typed[name], Inherited)]
    return Grid(study, levels, replicates, {name for name in own if len(levels[name]) > 1})


def _levels(name: str, axis: Axis, typed: Any, problems: Problems) -> list[Any]:
    typed, where = axis.default if typed is None else typed, f"grid.{config_name(name)}"
    if typed is REQUIRED or typed == []:
        problems.add(f"{where} needs at least one value: give it in the design, or as {where}=VALUE")
        return []
    levels: dict[Any, None] = {}
    for level in typed if isinstance(typed, list) else [typed]:
        with problems.noted(where):
            found = None if level is None and axis.default is None else axis.parse(level)
            levels.update(dict.fromkeys(found if isinstance(found, list) else [found]))
    return list(levels)


def _with_distinct_labels(grids: list[Grid]) -> list[Grid]:
    """Tell apart different levels that share a label, such as two files of one name."""
    meanings = defaultdict(set)
    for grid in grids:
        for name, levels in grid.levels.items():
            for level in levels:
                if isinstance(level, Level):
                    meanings[name, level.label].add(level)

    def distinct(name: str, level: Any) -> Any:
        clash = isinstance(level, Level) and len(meanings[name, level.label]) > 1
        return replace(level, name=f"{level.label} ({level.digest})") if clash else level

    return [
        replace(
            grid, levels={name: [distinct(name, v) for v in levels] for name, levels in grid.levels.items()}
        )
        for grid in grids
    ]


def _canonical(settings: Mapping[str, Any], defaults: Mapping[str, Any]) -> str:
    """Spell out the settings that differ from their defaults, so that a new axis renames nothing."""
    return ",".join(
        f"{name}={value.key if isinstance(value, Level) else value!r}"
        for name, value in sorted(settings.items())
        if value != defaults.get(name)
    )
