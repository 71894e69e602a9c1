"""The built-in studies, one public module each, and the finding of a study by name, file or object."""

import os
import pkgutil
from importlib import import_module
from pathlib import Path
from typing import Any

from simstudy.engine.study import Study
from simstudy.errors import unknown
from simstudy.studies import _own


def built_in() -> list[str]:
    return [module.name for module in pkgutil.iter_modules(__path__) if not module.name.startswith("_")]


def find_study(source: Any) -> Study:
    """`source` is a built-in study's name, the path of a Python file, or an object."""
    if isinstance(source, Study):
        return source
    if not isinstance(source, str | os.PathLike):
        return _own.from_object(source)
    name = os.fspath(source)
    if name.endswith(".py"):
        return _own.from_file(Path(name))
    if name not in built_in():
        raise unknown("study", name, [*built_in(), "FILE.py"])
    module = import_module(f"{__name__}.{name}")
    return _own.checked(module, name, str(module.version))
