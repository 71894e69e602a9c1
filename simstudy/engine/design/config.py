"""Composing a config from a preset or file, Hydra's `defaults`, and overrides."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any

import yaml
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from simstudy.engine.design.axes import config_name
from simstudy.engine.design.yamls import read_yaml
from simstudy.errors import InputError, unknown

_PACKAGE = Path(__file__).parents[2]
CONF = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parent / "conf"
MAX_LEVELS = 1_000_000

Config = dict[str, Any]


def presets() -> dict[str, str]:
    """Each preset's name, with the comment on its first line."""
    files = sorted(CONF.glob("*.yaml"))
    return {file.stem: file.read_text("utf-8").partition("\n")[0].lstrip("# ") for file in files}


def compose(source: str | Path | Mapping[str, Any], overrides: Iterable[str] = (), **settings: Any) -> Config:
    """Return the config as plain data, with `grid` a list of grids.

    Keyword `settings` apply after the overrides. Paths in a file are relative to that file.
    """
    with _explained():
        if isinstance(source, Mapping):
            config = {"out": "runs/design", **_with_defaults(_plain(source), Path.cwd())}
        else:
            config = _from_file(_find(source))
        config["grid"] = _grids(config.get("grid"))
        changes = [*_parsed(overrides), *_plain(settings).items()]
        for key, value in sorted(changes, key=lambda change: change[0] != "executor"):
            _assign(config, key, value)
        if "${" in repr(config):
            config = _interpolated(config)
    if isinstance(config.get("study"), str):  # so that the stored config runs from any folder
        config["study"] = _anchored(config["study"], Path.cwd(), "study")
    return config


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except (yaml.YAMLError, OmegaConfBaseException, UnicodeDecodeError) as error:
        raise InputError(f"the design cannot be read: {error}") from None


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


def _from_file(path: Path) -> Config:
    if path.suffix == ".py":
        return {"study": str(path.resolve()), "out": f"runs/{path.stem}"}
    config = read_yaml(path)
    if not isinstance(config, dict) or not any(value is not None for value in config.values()):
        raise InputError(f"{path} must hold keys with values, such as `study:` and `grid:`")
    folder = path.resolve().parent
    stored = path.name == "config.yaml" and (folder / "manifest.json").exists()
    config = _anchored(_with_defaults(config, folder), folder)
    return {"out": str(path.parent) if stored else f"runs/{path.stem}", **config}


def _with_defaults(config: Config, folder: Path) -> Config:
    """Let Hydra compose the `defaults` list, from the presets and then the design's own folder."""
    if "defaults" not in config:
        return config
    import hydra
    from hydra.core.config_store import ConfigStore
    from hydra.errors import HydraException

    defaults = config["defaults"] if isinstance(config["defaults"], list) else [config["defaults"]]
    defaults = defaults if "_self_" in defaults else [*defaults, "_self_"]
    # OmegaConf cannot merge a grid into a list of grids, or a name into a group, so those two come after.
    own = {key: config[key] for key in ("grid", "executor") if key in config and defaults[-1] == "_self_"}
    node = {key: value for key, value in config.items() if key not in own}
    node |= {"defaults": defaults, "hydra": {"searchpath": [f"file://{folder}"]}}
    ConfigStore.instance().store("_simstudy_design", OmegaConf.create(node))
    try:
        with hydra.initialize_config_dir(str(CONF), version_base=None):
            composed: Any = OmegaConf.to_container(hydra.compose("_simstudy_design"))
    except (HydraException, ValueError) as error:
        reason = str(error).partition("\n")[0].removeprefix("In '_simstudy_design': ")
        raise InputError(f"defaults: {reason}. The presets are: {', '.join(presets())}.") from None
    composed["grid"] = _grids(composed.get("grid"))
    for key, value in own.items():
        _assign(composed, key, value)
    return composed


def _anchored(value: Any, folder: Path, key: str = "") -> Any:
    """Make the paths of input files absolute."""
    if isinstance(value, dict):
        return {name: _anchored(item, folder, name) for name, item in value.items()}
    if isinstance(value, list):
        return [_anchored(item, folder) for item in value]
    if isinstance(value, str) and (key == "file" or (key == "study" and value.endswith(".py"))):
        return value if "${" in value else str((folder / Path(value).expanduser()).resolve())
    return value


def _plain(value: Any) -> Any:
    """Copy data given in Python, with lists for arrays, tuples and ranges."""
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if hasattr(value, "to_numpy"):
        return value.to_numpy().tolist()
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, list | tuple | range):
        return [_plain(item) for item in _bounded(value)]
    return str(value) if isinstance(value, Path) else value


def _bounded(levels: Iterable[Any]) -> list[Any]:
    taken = list(islice(levels, MAX_LEVELS + 1))
    if len(taken) > MAX_LEVELS:
        raise InputError(f"an axis can have at most {MAX_LEVELS:,} levels")
    return taken


def _grids(grid: Any) -> list[Config]:
    grids = grid if isinstance(grid, list) else [grid or {}]
    if not grids or not all(isinstance(each, dict) for each in grids):
        raise InputError("grid must map axes to their values, or be a list of such grids")
    return [{config_name(axis): levels for axis, levels in each.items()} for each in grids]


def _parsed(overrides: Iterable[str]) -> Iterator[tuple[str, Any]]:
    """Read overrides with Hydra's grammar. A sweep becomes a list of levels, and `~key` becomes None."""
    for typed in overrides:
        from hydra.core.override_parser.overrides_parser import OverridesParser
        from hydra.errors import HydraException

        key, _, text = typed.partition("=")
        if key in ("out", "study", "shard") and text[:1] not in ("", "'", '"'):
            yield key, text  # a path needs no quoting
            continue
        try:
            override = OverridesParser.create().parse_override(typed)
            if override.is_sweep_override():
                value: Any = _bounded(override.sweep_iterator(override._convert_value))
            else:
                value = None if override.is_delete() else override.value()
        except HydraException as error:
            reason = str(error).partition("\n")[0].partition(" expecting ")[0]
            raise InputError(
                f"cannot read {typed!r} as key=value, with no spaces, such as grid.N=100,200 ({reason})"
            ) from None
        yield override.key_or_group, value


def _assign(config: Config, key: str, value: Any) -> None:
    group, _, inner = key.partition(".")
    if key == "grid" and isinstance(value, dict):
        for axis, levels in value.items():
            _assign(config, f"grid.{axis}", levels)
    elif key == "grid":
        config["grid"] = _grids(value)
    elif group == "grid":
        for grid in config["grid"]:
            grid[config_name(inner)] = value
    elif group == "executor" and (inner or (isinstance(value, dict) and "name" not in value)):
        chosen = config.get("executor") or "local"
        options: Config = chosen if isinstance(chosen, dict) else {"name": chosen}
        if inner.startswith("sbatch."):
            inner, value = "sbatch", {**(options.get("sbatch") or {}), inner.removeprefix("sbatch."): value}
        config["executor"] = options | ({inner: value} if inner else value)
    elif key == "executor" and isinstance(config.get(key), dict) and config[key].get("name") == value:
        pass  # naming the executor that the file already configures keeps its options
    else:
        config[key] = value


def _interpolated(config: Config) -> Config:
    single = len(config["grid"]) == 1  # so that ${grid.n} works
    tree = config | {"grid": config["grid"][0]} if single else config
    node = OmegaConf.create(_sealed(tree), flags={"allow_objects": True})
    resolved = _opened(OmegaConf.to_container(node, resolve=True))
    return resolved | {"grid": _grids(resolved["grid"])}


class _Sealed:
    """A matrix or a study, kept from OmegaConf, which would make a node of each number or field."""

    def __init__(self, value: Any) -> None:
        self.value = value


def _sealed(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _sealed(item) for name, item in value.items()}
    if isinstance(value, list):
        matrix = value and isinstance(value[0], list) and "${" not in repr(value)
        return _Sealed(value) if matrix else [_sealed(item) for item in value]
    return value if isinstance(value, str | int | float | None) else _Sealed(value)


def _opened(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _opened(item) for name, item in value.items()}
    if isinstance(value, list):
        return [_opened(item) for item in value]
    return value.value if isinstance(value, _Sealed) else value
