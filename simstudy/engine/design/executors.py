"""Choosing an executor and checking its options, whose defaults are its file in `conf/executor/`."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from simstudy.engine.design import axes
from simstudy.engine.design.layers import Config, Layer, SearchPath, layers_of
from simstudy.engine.design.presets import CONF
from simstudy.engine.design.yamls import read_yaml
from simstudy.errors import InputError, Problems, unknown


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


def _matching(pattern: str, example: str) -> Callable[[Any], str]:
    def parse(value: Any) -> str:
        if not re.fullmatch(pattern, str(value)):
            raise InputError(f"{value!r} is not of the form {example}")
        return str(value)

    return parse


def _lines(value: Any) -> list[str]:
    return [axes.text().parse(line) for line in (value if isinstance(value, list) else [value])]


def _joined(value: Any) -> str:
    """A value or a list of them as sbatch takes it: `a,b`."""
    parts = value if isinstance(value, list) else [value]
    if not all(isinstance(part, str | int | float) and "\n" not in str(part) for part in parts):
        raise InputError(f"{value!r} must be one line of text, a number, or a list of those")
    return ",".join(map(str, parts))


def _memory(value: Any) -> str | None:
    if value is False or str(value).lower() == "none":
        return None
    return _matching(r"(?i)\d+[KMGT]?B?", "4G, 500M or null")(value)


def _flags(value: Any) -> Config:
    """sbatch's options by their long names, with `_` for `-`. Each value is text, or True for a bare flag."""
    if not isinstance(value, dict):
        raise InputError(f"{value!r} must map sbatch's options to their values, such as {{qos: long}}")
    flags = {str(name).lstrip("-").replace("-", "_"): each for name, each in value.items()}
    for name, own in {"array": "tasks", "wait": "wait"}.items():
        if flags.get(name):
            raise InputError(f"simstudy decides sbatch's --{name} itself; set executor.{own}")
    if flags.get("requeue") is False:
        flags["no_requeue"] = True
    return {
        name: each if each is True else _joined(each)
        for name, each in flags.items()
        if each is not False and each is not None and each != []
    }


_PARSERS: dict[str, Callable[[Any], Any]] = {
    "name": str,
    "partition": _joined,
    "account": _joined,
    "time": _matching(
        r"(?i)(\d+-)?\d+(:\d+){0,2}|unlimited|infinite", "90 (minutes), 12:00:00, 2-00:00:00 or UNLIMITED"
    ),
    "memory": _memory,
    "cores": axes.whole(low=1, high=4096).parse,
    "tasks": axes.whole(low=1, high=100_000).parse,
    "at_once": axes.whole(low=1).parse,
    "array_size": axes.whole(low=1).parse,
    "wait": axes.flag().parse,
    "setup": _lines,
    "sbatch": _flags,
    "address": axes.text().parse,
    "connect_timeout": axes.real(low=0, closed=False).parse,
    "timeout": axes.real(low=0, closed=False).parse,
}


def defaults_of(executor: str) -> Config:
    return read_yaml(CONF / "executor" / f"{executor}.yaml")


def read_executor(chosen: Any, problems: Problems) -> Config:
    """`chosen` is a name, or a dict of options with the `name` among them.

    None stands for an option's default, except that `memory: null` asks for no particular memory.
    """
    given = chosen if isinstance(chosen, dict) else {"name": chosen}
    files = sorted(file.stem for file in (CONF / "executor").glob("*.yaml"))
    name = str(given.get("name") or "local")
    if name not in files:
        problems.add(unknown("executor", name, files))
        return {}
    options = defaults_of(name)
    for option, value in given.items():
        if option not in options:
            problems.add(unknown(f"option of the {name} executor", option, options))
        elif value is not None or option == "memory":
            with problems.noted(f"executor.{option}"):
                options[option] = _PARSERS[option](value)
    if (
        name == "slurm"
        and options["at_once"]
        and options["at_once"] * options["array_size"] < options["tasks"]
    ):
        problems.add(
            f"executor.at_once={options['at_once']} is fewer than the arrays that {options['tasks']:,} tasks "
            "need, each of which runs at least one. Lower executor.tasks, or raise executor.array_size."
        )
    if name == "dask" and not given.get("address") and not options["address"]:
        problems.add("executor=dask needs the scheduler's address, as in executor.address=tcp://HOST:8786")
    return options
