"""Checking an executor's options, whose defaults are its file in `conf/executor/`."""

import re
from collections.abc import Callable
from typing import Any

from simstudy.engine.design import axes
from simstudy.engine.design.config import CONF, Config
from simstudy.engine.design.yamls import read_yaml
from simstudy.errors import InputError, Problems, unknown


def _matching(pattern: str, example: str) -> Callable[[Any], str]:
    def parse(value: Any) -> str:
        if not re.fullmatch(pattern, str(value)):
            raise InputError(f"{value!r} is not of the form {example}")
        return str(value)

    return parse


def _lines(value: Any) -> list[str]:
    return [axes.text().parse(line) for line in (value if isinstance(value, list) else [value])]


def _flags(value: Any) -> Config:
    if not isinstance(value, dict):
        raise InputError(f"{value!r} must map sbatch's options to their values, such as {{qos: long}}")
    return value


_PARSERS: dict[str, Callable[[Any], Any]] = {
    "name": str,
    "partition": axes.text().parse,
    "account": axes.text().parse,
    "time": _matching(r"(\d+-)?\d+(:\d+){0,2}", "90 (minutes), '12:00:00' or '2-00:00:00'"),
    "memory": _matching(r"(?i)\d+[KMGT]?B?", "4G or 500M"),
    "cores": axes.whole(low=1, high=4096).parse,
    "tasks": axes.whole(low=1, high=100_000).parse,
    "array_size": axes.whole(low=1).parse,
    "wait": axes.flag().parse,
    "setup": _lines,
    "sbatch": _flags,
    "address": axes.text().parse,
    "connect_timeout": axes.real(low=0, closed=False).parse,
    "timeout": axes.real(low=0, closed=False).parse,
}


def read_executor(chosen: Any, problems: Problems) -> Config:
    """`chosen` is a name, or a dict of options with the `name` among them. None stands for a default."""
    given = chosen if isinstance(chosen, dict) else {"name": chosen}
    files = {file.stem: file for file in sorted((CONF / "executor").glob("*.yaml"))}
    name = str(given.get("name") or "local")
    if name not in files:
        problems.add(unknown("executor", name, files))
        return {}
    options = read_yaml(files[name])
    for option, value in given.items():
        if option not in options:
            problems.add(unknown(f"option of the {name} executor", option, options))
        elif value is not None:
            with problems.noted(f"executor.{option}"):
                options[option] = _PARSERS[option](value)
    if name == "dask" and not given.get("address") and not options["address"]:
        problems.add("executor=dask needs the scheduler's address, as in executor.address=tcp://HOST:8786")
    return options
