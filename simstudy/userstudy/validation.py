"""Reading a study's names from a module or object, and refusing the mistakes that show without running it."""

import inspect
import os
import symtable
import sys
from collections.abc import Iterable, Mapping
from dataclasses import fields, replace
from functools import lru_cache
from numbers import Integral
from types import SimpleNamespace
from typing import Any

import pandas as pd

from simstudy.engine.design import scenarios
from simstudy.engine.design.axes import python_name
from simstudy.engine.design.study import Revision, Study
from simstudy.errors import Problems
from simstudy.summary import declared
from simstudy.userstudy.r.method import RMethod

_SET_BY_LOADER = ("name", "version", "parameters", "design", "built_in", "warning_rules")
_NAMES = [field.name for field in fields(Study) if field.name not in _SET_BY_LOADER]
_HOOKS = {"resolve": ("settings",), "check": ("cell", "arms"), "cost": ("cell", "arms")}
_SLIPS = {"axis": "axes", "method": "methods", "measure": "measures"}
_RESULT_TYPES = (bool, int, float, str, list[bool], list[int], list[float], list[str])


def checked(source: Any, name: str, version: str) -> Study:
    """Read a study from a module or object, and raise one `InputError` that lists its problems."""
    given = _given(source)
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
    if isinstance(given.get("volatile"), str):
        given["volatile"] = [given["volatile"]]
    given |= _own_design(source, given)
    given["built_in"] = inspect.ismodule(source) and source.__name__.startswith("simstudy.studies.")
    study = Study.of(SimpleNamespace(**given), name=name, version=version)
    return replace(study, measures=declared.measures_of(study))


def _given(source: Any) -> dict[str, Any]:
    """The names of a study that the source has, less those that it uses for something else."""
    given = {each: getattr(source, each) for each in _NAMES if hasattr(source, each)}
    given = {each: value for each, value in given.items() if not _is_stray(source, each, value)}
    if "analyse" not in given and hasattr(source, "analyze"):
        given["analyse"] = source.analyze
    given |= {each: value.as_step() for each, value in given.items() if isinstance(value, RMethod)}
    is_taken = "prepared" in _arguments(given, ("generate", "analyse"))
    if not (is_taken or isinstance(given.get("prepare"), RMethod)):
        given.pop("prepare", None)
    if not callable(given.get("parameter_labels")):  # a study may have a list of this name for its own use
        given.pop("parameter_labels", None)
    revisions = given.get("revisions")
    if not (isinstance(revisions, list | tuple) and all(isinstance(each, Revision) for each in revisions)):
        given.pop("revisions", None)
    return given


def _arguments(given: Mapping[str, Any], functions: Iterable[str]) -> set[str]:
    """The names that these functions take after their first argument. One that takes any has "cell"."""
    signatures = [inspect.signature(given[name]) for name in functions if callable(given.get(name))]
    arguments = [each for signature in signatures for each in list(signature.parameters.values())[1:]]
    return {"cell" if each.kind is each.VAR_KEYWORD else python_name(each.name) for each in arguments}


def _own_design(source: Any, given: Mapping[str, Any]) -> dict[str, Any]:
    """The `design` and `axes` of a study whose `grid` is a table of scenarios. Any other has no design."""
    grid, axes, methods = getattr(source, "grid", None), given.get("axes", {}), given.get("methods", {})
    if not (isinstance(grid, pd.DataFrame) and isinstance(axes, Mapping) and isinstance(methods, Mapping)):
        return {}
    used = _arguments(given, ("prepare", "generate", "analyse")) | set(map(python_name, [*axes, *methods]))
    names_a_column = not used.isdisjoint(python_name(str(column)) for column in grid.columns)
    if not (names_a_column or ("cell" in used and not axes)):
        return {}
    numbers = {name: getattr(source, name, None) for name in ("replicates", "seed")}
    return {
        "design": {"grid": grid} | {name: int(n) for name, n in numbers.items() if isinstance(n, Integral)},
        "axes": {**scenarios.axes_of(grid, [*axes, *methods]), **axes},
    }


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
    if name == "volatile":
        names = value if isinstance(value, list | tuple | set) else [value]
        return None if all(isinstance(each, str) for each in names) else "a list of the names of results"
    if name == "why_not" and not isinstance(value, Mapping):
        return "a dict from a result's name to a phrase"
    return "true or false" if name in ("part_blocks", "ragged") and not isinstance(value, bool) else None
