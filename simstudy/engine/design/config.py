"""Composing a config from a preset or file, the files in its `defaults`, and overrides."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from simstudy.engine.design.axes import config_name
from simstudy.engine.design.overrides import bounded, read_override
from simstudy.engine.design.scenarios import as_grids
from simstudy.engine.design.yamls import read_yaml
from simstudy.errors import InputError, listing, unknown

_PACKAGE = Path(__file__).parents[2]
CONF = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parent / "conf"

STUDY_SUFFIXES = (".py", ".R", ".r")

Config = dict[str, Any]


class Inherited(list[Any]):
    """An axis's levels as a preset or a stored run gives them, so that the user did not type them."""


def presets() -> dict[str, str]:
    """Each preset's name, with the comment on its first line."""
    files = sorted(CONF.glob("*.yaml"))
    return {file.stem: file.read_text("utf-8").partition("\n")[0].lstrip("# ") for file in files}


def compose(
    source: str | Path | Mapping[str, Any],
    overrides: Iterable[str] = (),
    base: Mapping[str, Any] | None = None,
    /,
    **settings: Any,
) -> Config:
    """Return the config as plain data, with `grid` a list of grids.

    Keyword `settings` apply after the overrides. Paths in a file are relative to that file.

    >>> config = compose("quick", ["grid.N=50,100"], replicates=10)
    >>> config["grid"][0]["N"], config["replicates"]
    ([50, 100], 10)
    """
    if isinstance(source, Mapping):
        config = {"out": "runs/design", "grid": [{}]} | _plain(base or {})
        _extend(config, _plain(source), Path.cwd(), ())
    else:
        config = _from_file(_find(source), _plain(base or {}))
    changes = [*map(read_override, overrides), *_plain(settings).items()]
    for key, value in sorted(changes, key=lambda change: change[0] != "executor"):
        _assign(config, key, value)
    if "${" in repr(config):
        config = _interpolated(config)
    if isinstance(config.get("study"), str):  # so that the stored config runs from any folder
        config["study"] = _anchored(config["study"], Path.cwd(), "study")
    return config


def _find(source: str | Path) -> Path:
    path = Path(source)
    if str(source) in presets():
        return CONF / f"{source}.yaml"
    if path.is_file():
        return path
    if (path / "config.yaml").is_file():
        return path / "config.yaml"
    if path.suffix or len(path.parts) > 1:
        raise InputError(f"there is no design file {path}")
    raise unknown("preset", str(source), presets())


def _from_file(path: Path, base: Config) -> Config:
    config: Config = {"out": str(path.parent) if _is_stored(path) else f"runs/{path.stem}", "grid": [{}]}
    config |= base
    if path.suffix in STUDY_SUFFIXES:
        return config | {"study": str(path.resolve())}
    _extend_from_file(config, path.resolve(), ())
    return config


def _is_stored(path: Path) -> bool:
    return path.name == "config.yaml" and (path.parent / "manifest.json").exists()


def _extend_from_file(config: Config, path: Path, including: tuple[Path, ...]) -> None:
    """`including` holds the files whose `defaults` led to this one."""
    if path in including:
        chain = " -> ".join(file.name for file in (*including, path))
        raise InputError(f"defaults: {path} extends itself ({chain})")
    own = read_yaml(path)
    if not isinstance(own, dict) or not any(value is not None for value in own.values()):
        raise InputError(f"{path} must hold keys with values, such as `study:` and `grid:`")
    own = _anchored(own, path.parent)
    if path.parent == CONF.resolve() or _is_stored(path):
        grids = [
            {axis: Inherited(levels) if isinstance(levels, list) else levels for axis, levels in grid.items()}
            for grid in _grids(own.get("grid"))
        ]
        own["grid"] = grids[0] if len(grids) == 1 and not _is_stored(path) else grids
    if _is_stored(path) and str(own.get("study")).endswith(STUDY_SUFFIXES):
        own["study"] = str(_after_moving(Path(own["study"]), path.parent))
    _extend(config, own, path.parent, (*including, path))


def _after_moving(study: Path, run: Path) -> Path:
    """Find a stored run's study file, which may have moved along with the run.

    If it is gone, try the end of its old path under each folder above the run, the longest end first.
    """
    ends = [Path(*study.parts[start:]) for start in range(1, len(study.parts))]
    places = [study, *(folder / end for end in ends for folder in run.parents)]
    return next((place for place in places if place.is_file()), study)


def _extend(config: Config, own: Config, folder: Path, including: tuple[Path, ...]) -> None:
    """Apply each entry of `defaults` in turn, then the design's own keys, or those where `_self_` stands."""
    defaults = own.pop("defaults", None) or []
    defaults = defaults if isinstance(defaults, list) else [defaults]
    for entry in defaults if "_self_" in defaults else [*defaults, "_self_"]:
        if entry == "_self_":
            for key, value in own.items():
                _assign(config, str(key), value)
        elif isinstance(entry, dict) and [str(group).split()[-1:] for group in entry] == [["executor"]]:
            _assign(config, "executor", _executor(next(iter(entry.values())), folder))
        else:
            _extend_from_file(config, _default_file(str(entry), folder), including)


def _default_file(name: str, folder: Path) -> Path:
    file = name if name.endswith((".yaml", ".yml")) else f"{name}.yaml"
    for place in (CONF, folder):
        if (place / file).is_file():
            return (place / file).resolve()
    raise InputError(f"defaults: there is no {file} in {folder}. The presets are: {listing(presets(), 20)}.")


def _executor(name: Any, folder: Path) -> Any:
    """What `executor: NAME` in `defaults` means: one of ours, or the user's own `executor/NAME.yaml`."""
    file = f"executor/{name}.yaml"
    return read_yaml(folder / file) if (folder / file).is_file() and not (CONF / file).is_file() else name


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
    """Set one key. An axis is set in every grid, a list of grids replaces them, and options add to others."""
    group, _, inner = key.partition(".")
    if key == "grid" and isinstance(value, dict):
        for axis, levels in value.items():
            _assign(config, f"grid.{axis}", levels)
    elif key == "grid":
        config["grid"] = _grids(value)
    elif group == "grid":
        for grid in config["grid"]:
            grid[config_name(inner)] = value
    elif group == "executor":
        if inner:
            option, _, flag = inner.partition(".")
            value = {option: {flag: value} if flag else value}
        config["executor"] = _executor_options(config.get("executor") or {"name": "local"}, value)
    else:
        config[key] = value


def _executor_options(earlier: Config, chosen: Any) -> Config:
    """`chosen` is a name or a dict of options. The earlier options stay unless it names another executor."""
    options = chosen if isinstance(chosen, dict) else {"name": chosen}
    if options.get("name", earlier["name"]) != earlier["name"]:
        return options
    if isinstance(earlier.get("sbatch"), dict) and isinstance(options.get("sbatch"), dict):
        options = options | {"sbatch": earlier["sbatch"] | options["sbatch"]}
    return earlier | options


def _interpolated(config: Config) -> Config:
    """Replace each `${key}` with that key's value."""
    from omegaconf import OmegaConf
    from omegaconf.errors import OmegaConfBaseException

    single = len(config["grid"]) == 1  # so that ${grid.n} works
    tree = config | {"grid": config["grid"][0]} if single else config
    try:
        node = OmegaConf.create(_sealed(tree), flags={"allow_objects": True})
        resolved = _opened(OmegaConf.to_container(node, resolve=True))
    except OmegaConfBaseException as error:
        raise InputError(f"the design cannot be read: {error}") from None
    return resolved | {"grid": _grids(resolved["grid"])}


class _Sealed:
    """A value that OmegaConf must pass on unchanged, such as a matrix, which it would convert slowly."""

    def __init__(self, value: Any) -> None:
        self.value = value


def _sealed(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _sealed(item) for name, item in value.items()}
    if isinstance(value, list):
        whole = isinstance(value, Inherited) or (value and isinstance(value[0], list))
        return _Sealed(value) if whole and "${" not in repr(value) else [_sealed(item) for item in value]
    return value if isinstance(value, str | int | float | None) else _Sealed(value)


def _opened(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _opened(item) for name, item in value.items()}
    if isinstance(value, list):
        return [_opened(item) for item in value]
    return value.value if isinstance(value, _Sealed) else value
