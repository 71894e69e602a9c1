"""The built-in studies, one public module each, and the finding of a study by name, file or object."""

import os
import pkgutil
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

from simstudy.engine.design.study import Study
from simstudy.engine.execute import launch
from simstudy.errors import InputError, unknown
from simstudy.userstudy import load
from simstudy.userstudy.r import simdesign
from simstudy.userstudy.validation import checked


def built_in() -> list[str]:
    return [module.name for module in pkgutil.iter_modules(__path__) if not module.name.startswith("_")]


def find_study(source: Any) -> Study:
    """`source` is a built-in study's name, the path of a Python file or a SimDesign script, or an object.

    >>> list(find_study("identifiability").methods)
    ['method', 'criterion', 'alpha', 'expected_loadings']
    """
    if isinstance(source, Study):
        return source
    if not isinstance(source, str | os.PathLike):
        return load.from_object(source)
    name = os.fspath(source)
    if name.endswith(".py"):
        return load.from_file(Path(name))
    if name.lower().endswith(".r"):
        launch.preload([])
        return load.from_object(simdesign.study_of(Path(name)))
    if name not in built_in():
        raise unknown("study", name, [*built_in(), "FILE.py", "FILE.R"])
    launch.preload([f"{__name__}.{name}"])
    module = import_module(f"{__name__}.{name}")
    study = checked(module, name, str(module.version))
    return load.Portable(**vars(study), recipe=lambda: (_on_worker, (name, _edition(study))))


def _edition(study: Study) -> str:
    """The study's version, with the names of its revisions."""
    return "+".join([study.version, *(revision.name for revision in study.revisions)])


@cache
def _on_worker(name: str, edition: str) -> Study:
    """A worker has its own simstudy, which may have been upgraded while its task was queued."""
    study = find_study(name)
    if _edition(study) != edition:
        raise InputError(
            f"a worker has version {_edition(study)} of the {name} study, and this run has version "
            f"{edition}. Install the same simstudy on every machine."
        )
    return study
