"""Which executor a config chooses, with the options in its file and those that the design adds."""

from pathlib import Path
from typing import Any

from simstudy.engine.design.layers import Config, Layer, SearchPath, layers_of
from simstudy.engine.design.presets import CONF
from simstudy.errors import unknown


def chosen_executor(settings: list[Any], search: SearchPath) -> Config:
    """The chosen executor's file, under the design's own options.

    Each of the `settings` is an executor's name or file, or a dict of options. Options are dropped when
    another kind of executor is chosen after them.
    """
    chosen: Config = {"name": "local"}
    options: Config = {}
    for setting in settings:
        own = dict(setting) if isinstance(setting, dict) else {}
        name = own.pop("name", chosen["name"]) if isinstance(setting, dict) else setting
        if name != chosen["name"] or not isinstance(setting, dict):
            kind, chosen = chosen["name"], _executor_file(name or "local", search)
            if chosen["name"] != kind:
                options = {}
        options = _merged(options, own)
    return _merged(chosen, options)


def _executor_file(name: Any, search: SearchPath) -> Config:
    files = [name] if isinstance(name, Path) else search.matches(f"executor/{name}")
    if not files:
        raise unknown("executor", name, search.options("executor"))
    executors = SearchPath((files[0].parent, *search.folders, CONF / "executor"))
    options: Config = {"name": files[0].stem}
    for layer in layers_of(Layer.read(files[0]), executors, {}):
        options = _merged(options, layer.own)
    return options


def _merged(earlier: Config, later: Config) -> Config:
    """Join two sets of an executor's options, and within them those for sbatch."""
    if isinstance(earlier.get("sbatch"), dict) and isinstance(later.get("sbatch"), dict):
        later = later | {"sbatch": earlier["sbatch"] | later["sbatch"]}
    return earlier | later
