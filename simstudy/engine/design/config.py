"""Composing a config from a preset or file, its `defaults`, the user's config groups, and overrides."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from simstudy.engine.design import axes
from simstudy.engine.design.axes import config_name
from simstudy.engine.design.executors import chosen_executor
from simstudy.engine.design.interpolation import interpolated
from simstudy.engine.design.layers import Config as Config
from simstudy.engine.design.layers import Layer, SearchPath, layers_of
from simstudy.engine.design.overrides import Override, Sweep, bounded, read_override
from simstudy.engine.design.presets import CONF
from simstudy.engine.design.scenarios import as_grids
from simstudy.errors import InputError, unknown

STUDY_SUFFIXES = (".py", ".R", ".r")


def _shard(value: Any) -> tuple[int, int]:
    match = re.fullmatch(r"(\d+)/(\d+)", str(value))
    if not match or not 1 <= int(match[1]) <= int(match[2]) <= 100_000:
        raise InputError(f"{value!r} must be I/M with 1 <= I <= M <= 100,000, such as 3/8")
    return int(match[1]), int(match[2])


KEYS = {
    "seed": axes.whole(2011, low=0),
    "replicates": axes.whole(1000, low=1, high=10**10),
    "precision": axes.real(None, low=0, closed=False),
    "timeout": axes.real(None, low=0, high=1e9, closed=False),
    "complete_cases": axes.flag(False),
    "trust_edits": axes.flag(False),
    "overwrite": axes.flag(False),
    "out": axes.text("runs/design"),
    "workers": axes.whole(None, low=1, high=4096),
    "shard": axes.Axis(_shard, str, None),
    "report": axes.flag(True),
}
TOP_LEVEL = ("study", "grid", "executor", "exclude", *KEYS)


class Inherited(list[Any]):
    """An axis's levels as a preset or a stored run gives them, so that the user did not type them."""


def compose(
    source: str | Path | Mapping[str, Any],
    overrides: Iterable[str | Override] = (),
    base: Mapping[str, Any] | None = None,
    /,
    config_dir: str | Path | None = None,
    **settings: Any,
) -> Config:
    """Return the config as plain data, with `grid` a list of grids. A file's paths start from its folder.

    Args:
        source: A design's name, its file, a study's file, a run's folder, or the config itself.
        overrides: As on the command line.
        base: What the design starts from: the scenarios that a study brings, say.
        config_dir: A folder of the user's designs and config groups.
        settings: Top-level keys, which apply after the overrides.

    >>> config = compose("quick", ["grid.N=50,100"], replicates=10)
    >>> config["grid"][0]["N"], config["replicates"]
    ([50, 100], 10)
    """
    design, search, out = _locate(source, config_dir)
    changes = [*map(read_override, overrides), *(Override(*each) for each in _plain(settings).items())]
    choices = {change.key: change.value for change in changes if _is_choice(change, search)}

    config: Config = {"out": out, "grid": [{}], "executor": []}
    for layer in [Layer(_plain(base or {})), *layers_of(design, search, choices)]:
        _apply(config, layer)
    for change in sorted(changes, key=lambda change: change.key != "executor"):  # it, and then its options
        if not _is_choice(change, search):
            _require_single(change, search)
            _assign(config, change.key, change.value)
    config["executor"] = chosen_executor(config["executor"], search)

    config = interpolated(config)
    if isinstance(config.get("study"), str):  # so that the stored config runs from any folder
        config["study"] = _anchored(config["study"], Path.cwd(), "study")
    return config


def _locate(source: Any, config_dir: str | Path | None) -> tuple[Layer, SearchPath, str]:
    """The design, where to look for the files that it names, and its default `out`.

    Those files lie beside the design's own, or if the user wrote none, in the current folder.
    """
    given = [] if config_dir is None else [Path(config_dir).expanduser().resolve()]
    if given and not given[0].is_dir():
        raise InputError(f"there is no folder {config_dir} to take configs from")
    from_here = SearchPath((*(given or [Path.cwd()]), CONF))
    if isinstance(source, Mapping):
        return Layer(_plain(source)), from_here, "runs/design"
    path = _find(Path(source), SearchPath((*given, CONF)))
    if _is_stored(path):
        return Layer.read(path.resolve()), from_here, str(path.parent)
    file = path.resolve()
    design = Layer({"study": str(file)}) if path.suffix in STUDY_SUFFIXES else Layer.read(file)
    beside = SearchPath(tuple(dict.fromkeys([file.parent, *given, CONF])))
    return design, from_here if file.parent == CONF else beside, f"runs/{path.stem}"


def _find(path: Path, search: SearchPath) -> Path:
    if str(path) in search.options(""):
        return search.matches(str(path))[0]
    for file in (path, path / "config.yaml", *SearchPath(search.folders[:-1]).matches(str(path))):
        if file.is_file():
            return file
    if path.suffix or len(path.parts) > 1:
        raise InputError(f"there is no design file {path}")
    raise unknown("preset", str(path), search.options(""))


def _is_stored(path: Path) -> bool:
    return path.name == "config.yaml" and (path.parent / "manifest.json").exists()


def _is_choice(change: Override, search: SearchPath) -> bool:
    """Whether an override picks a file of a config group, as `grid=small` does, and sets no key itself."""
    group, value = change.key.partition("@")[0], change.value
    if "." in group or not search.options(group):
        return False
    names = value if isinstance(value, list) and not isinstance(value, Sweep) else [value]
    if group in TOP_LEVEL and group != "grid":  # a folder may have such a name by chance
        return all(isinstance(name, str) and search.matches(f"{group}/{name}") for name in names)
    return value is None or all(isinstance(name, str) for name in names)


def _require_single(change: Override, search: SearchPath) -> None:
    """Refuse a sweep of a top-level key or a config group. An unknown key is left for the design to name."""
    key, value = change.key, change.value
    if not isinstance(value, Sweep) or "." in key or all(isinstance(each, dict) for each in value):
        return
    if key in TOP_LEVEL or search.options(key.partition("@")[0]):
        raise InputError(f"{key} has several values. For one run with each of them, add -m (--multirun).")


def _apply(config: Config, layer: Layer) -> None:
    """Lay one file's keys over the config."""
    file = layer.file
    own = layer.own
    if real := file and file.resolve():
        own = _anchored(own, real.parent)
        if real.parent == CONF or _is_stored(real):
            own = _inherited(own, real)
    if file and layer.package == "executor" == file.parent.name:
        _assign(config, "executor", file)
    elif layer.package:
        _assign(config, layer.package, own)
    else:
        for key, value in own.items():
            _assign(config, key, value)


def _inherited(own: Config, file: Path) -> Config:
    """The keys of a preset or a stored run, whose levels the user did not type."""
    grids = [
        {axis: Inherited(levels) if isinstance(levels, list) else levels for axis, levels in grid.items()}
        for grid in _grids(own.get("grid"))
    ]
    if not _is_stored(file):
        return own | {"grid": grids[0] if len(grids) == 1 else grids}
    if str(own.get("study")).endswith(STUDY_SUFFIXES):
        own["study"] = str(_after_moving(Path(own["study"]), file.parent))
    return own | {"grid": grids}


def _after_moving(study: Path, run: Path) -> Path:
    """Find a stored run's study file, which may have moved along with the run.

    If it is gone, try the end of its old path under each folder above the run, the longest end first.
    """
    ends = [Path(*study.parts[start:]) for start in range(1, len(study.parts))]
    places = [study, *(folder / end for end in ends for folder in run.parents)]
    return next((place for place in places if place.is_file()), study)


def _anchored(value: Any, folder: Path, key: str = "") -> Any:
    """Make the paths of input files absolute."""
    if isinstance(value, dict):
        return {name: _anchored(item, folder, name) for name, item in value.items()}
    if isinstance(value, list):
        return [_anchored(item, folder) for item in value]
    if isinstance(value, str) and (key == "file" or (key == "study" and value.endswith(STUDY_SUFFIXES))):
        return value if "${" in value else str((folder / Path(value).expanduser()).resolve())
    return value


def _plain(value: Any) -> Any:
    """Copy data given in Python, with lists for arrays, tuples and ranges."""
    if isinstance(value, Mapping):
        return {
            key: as_grids(item) if key == "grid" and isinstance(item, pd.DataFrame) else _plain(item)
            for key, item in value.items()
        }
    if hasattr(value, "to_numpy"):
        return value.to_numpy().tolist()
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, list | tuple | range):
        return [_plain(item) for item in bounded(value)]
    return str(value) if isinstance(value, Path) else value


def _grids(grid: Any) -> list[Config]:
    grids = grid if isinstance(grid, list) else [grid or {}]
    if not grids or not all(isinstance(each, dict) for each in grids):
        raise InputError("grid must map axes to their values, or be a list of such grids")
    return [{config_name(axis): levels for axis, levels in each.items()} for each in grids]


def _assign(config: Config, key: str, value: Any) -> None:
    """Set one key. An axis is set in every grid, and a list of grids replaces them.

    What is said of the executor is only collected, for `chosen_executor`.
    """
    group, _, inner = key.partition(".")
    if key == "grid" and isinstance(value, dict):
        for axis, levels in value.items():
            _assign(config, f"grid.{axis}", levels)
    elif key == "grid":
        config["grid"] = _grids(value)
    elif group == "grid":
        for grid in config["grid"]:
            grid[config_name(inner)] = value
    elif group == "executor" and inner:
        option, _, flag = inner.partition(".")
        config["executor"].append({option: {flag: value} if flag else value})
    elif group == "executor":
        config["executor"].append(value)
    else:
        config[key] = value
