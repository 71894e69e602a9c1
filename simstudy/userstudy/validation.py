"""Reading a study's names from a module or object, and refusing the mistakes that show without running it."""

import dis
import inspect
import os
import symtable
import sys
from collections.abc import Mapping
from dataclasses import fields, replace
from functools import lru_cache
from types import FunctionType, MethodType, SimpleNamespace
from typing import Any

import numpy as np

from simstudy.engine.design.study import Revision, Study
from simstudy.errors import InputError, Problems
from simstudy.summary import declared
from simstudy.userstudy.r.method import RMethod
from simstudy.userstudy.version import reachable

_SET_BY_LOADER = ("name", "version", "parameters", "design", "built_in")
_NAMES = [field.name for field in fields(Study) if field.name not in _SET_BY_LOADER]
_HOOKS = {"resolve": ("settings",), "check": ("cell", "arms"), "cost": ("cell", "arms")}
_SLIPS = {"axis": "axes", "method": "methods", "measure": "measures"}
_RESULT_TYPES = (bool, int, float, str, list[bool], list[int], list[float], list[str])
_GENERATORS = {"default_rng", "RandomState", "Random"}


def checked(source: Any, name: str, version: str) -> Study:
    """Read a study from a module or object, and raise one `InputError` that lists its problems."""
    given = {each: getattr(source, each) for each in _NAMES if hasattr(source, each)}
    given = {each: value for each, value in given.items() if not _is_stray(source, each, value)}
    if "analyse" not in given and hasattr(source, "analyze"):
        given["analyse"] = source.analyze
    given |= {each: value.as_step() for each, value in given.items() if isinstance(value, RMethod)}
    revisions = given.get("revisions")
    if not (isinstance(revisions, list | tuple) and all(isinstance(each, Revision) for each in revisions)):
        given["revisions"] = ()  # a variable of the user's that only shares the name
    given["built_in"] = inspect.ismodule(source) and source.__name__.startswith("simstudy.studies.")
    problems = Problems()
    for each, value in given.items():
        if wanted := _wanted(each, value):
            problems.add(
                f"in the study {name}, `{each}` must be {wanted}. If it is something else, rename it."
            )
    for slip, each in _SLIPS.items():
        if each not in given and isinstance(getattr(source, slip, None), dict | list):
            problems.add(f"the study {name} has `{slip}`, which simstudy would ignore. Call it `{each}`.")
    problems.raise_any()
    study = Study.of(SimpleNamespace(**given), name=name, version=version)
    if _bypasses_rng(study.generate):
        raise InputError(
            f"in the study {name}, `generate` draws from a generator of its own, so its replicates would "
            "repeat, or could not be reproduced. Draw from its first argument, `rng`."
        )
    return replace(study, measures=declared.measures_of(study))


def _is_stray(source: Any, name: str, value: Any) -> bool:
    """Whether one of a study's optional names is only an import, such as `simstudy.identifiability.check`.

    A hook counts if the study's module defines it, or if it is imported from another study along with that
    study's `generate`, `analyse` or `axes`. Any other name counts if its value is of the right kind.
    """
    if inspect.ismodule(value):
        return True
    misfit = _wanted(name, value) or (name in ("axes", "methods", "measures") and callable(value))
    if not (inspect.ismodule(source) and (name in _HOOKS or misfit)):
        return False
    functions = [value, getattr(source, "generate", None), getattr(source, "analyse", None)]
    homes = [source, *(sys.modules.get(getattr(each, "__module__", "")) for each in functions)]
    return not any(
        getattr(home, name, None) is value and _assigns(home, name) and _shares_a_part(source, home)
        for home in homes
    )


def _shares_a_part(study: Any, other: Any) -> bool:
    parts = [name for name in ("generate", "analyse", "axes") if hasattr(study, name)]
    return any(getattr(study, name) is getattr(other, name, None) for name in parts)


def _assigns(module: Any, name: str) -> bool:
    """Whether the module's own source defines or assigns this name. Without source, it is taken to."""
    try:
        return name in _assigned_names(module.__loader__.get_source(module.__name__))
    except (AttributeError, ImportError, SyntaxError, TypeError):
        return True


@lru_cache(maxsize=8)
def _assigned_names(source: str) -> set[str]:
    symbols = symtable.symtable(source, "study", "exec").get_symbols()
    return {symbol.get_name() for symbol in symbols if symbol.is_assigned()}


def _wanted(name: str, value: Any) -> str | None:
    """What an optional name must be, if this value is not that."""
    if name in _HOOKS and value is not None:
        try:
            inspect.signature(value).bind(*_HOOKS[name])
        except (TypeError, ValueError):
            return f"a function of ({', '.join(_HOOKS[name])})"
    if name == "columns" and value is not None:
        typed = isinstance(value, Mapping) and all(t in _RESULT_TYPES for t in value.values())
        return None if typed else "a dict from each result to bool, int, float, str or list[float]"
    if name == "block_size" and not (callable(value) or (isinstance(value, int) and value > 0)):
        return "a positive whole number, or a function of the cell"
    if name == "depends":
        paths = value if isinstance(value, list | tuple) else [value]
        return None if all(isinstance(path, str | os.PathLike) for path in paths) else "a list of files"
    if name == "why_not" and not isinstance(value, Mapping):
        return "a dict from a result's name to a phrase"
    return "true or false" if name in ("threads", "part_blocks") and not isinstance(value, bool) else None


def _bypasses_rng(generate: Any) -> bool:
    """Whether `generate` ignores the generator that it is given, and makes or holds one of its own."""
    return not _reads_first_argument(generate) and any(
        isinstance(part, np.random.Generator)
        or (isinstance(part, FunctionType) and not _GENERATORS.isdisjoint(part.__code__.co_names))
        for _, part in reachable([generate])
    )


def _reads_first_argument(function: Any) -> bool:
    """False only if a plain function or method ignores its first argument, or overwrites it unread."""
    if not isinstance(function, FunctionType | MethodType):
        return True
    code, place = function.__code__, isinstance(function, MethodType)
    if code.co_argcount <= place or code.co_varnames[place] in code.co_cellvars:
        return True
    for step in dis.get_instructions(code):
        names = step.argval if isinstance(step.argval, tuple) else (step.argval,)  # some steps take two
        if "_FAST" in step.opname and code.co_varnames[place] in names:
            return "LOAD" in step.opname
    return False
