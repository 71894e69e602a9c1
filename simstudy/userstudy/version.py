"""The version of a user's study: a hash of its code, its data and the files in `depends`.

Rows of different versions must not mix. What a version cannot see is left to `workflow/spot_check.py`.
Paths, line numbers and addresses play no part, so a new process or a moved project has the same version.
"""

import ast
import hashlib
import linecache
import os
import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property, lru_cache, partial
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import pandas as pd

from simstudy.errors import InputError
from simstudy.userstudy.r.method import RMethod
from simstudy.userstudy.sources import Sources, is_library
from simstudy.userstudy.syntax import DESIGN_NAMES, deciding_statements, names_read, names_written, outline

PREFIX = "source-"
"""Begins every version made here, which tells it from one that simstudy 0.1 made in another way."""
_DATA = (np.ndarray, pd.DataFrame, pd.Series, RMethod)


def version_of(content: str, depends: Any, folder: Path) -> str:
    """Join the hash of a study's content with that of the files that it depends on, relative to `folder`."""
    hashes = []
    for name in [depends] if isinstance(depends, str | os.PathLike) else depends:
        path = folder / Path(name).expanduser()
        if not path.exists():
            raise InputError(f"the study's `depends` names {path}, which does not exist")
        for file in sorted(filter(Path.is_file, path.rglob("[!.]*"))) if path.is_dir() else [path]:
            with file.open("rb") as opened:
                hashes.append(hashlib.file_digest(opened, "sha256").hexdigest())
    return PREFIX + _digest([content, hashes])


def file_hash(sources: Sources) -> str:
    """Hash executed files: their code, their top-level arrays and tables, and the plain values it reads."""
    trees = [ast.parse(source.text) for source in sources.files]
    kept = deciding_statements(trees)
    statements = [statement for body in kept for statement in body]
    functions = [
        n for each in statements for n in ast.walk(each) if isinstance(n, ast.FunctionDef | ast.Lambda)
    ]
    in_functions = names_read(functions)
    variables = {node.id for tree in trees for node in ast.walk(tree) if isinstance(node, ast.Name)}
    dropped = variables - {n.id for each in statements for n in ast.walk(each) if isinstance(n, ast.Name)}
    folder, parts = Path(sources.files[0].path).parent, []
    for source, body in zip(sources.files, kept, strict=True):
        read = in_functions if source is sources.files[0] else {name.lstrip(".") for name in in_functions}
        data = [
            (name, _plain(value, folder))
            for name, value in getattr(sys.modules.get(source.module), "__dict__", {}).items()
            if (name in read and not name.startswith("__") and _is_plain(value))
            or (name not in dropped and isinstance(value, _DATA))
        ]
        parts.append((source.module, _digest([outline(body), data])))
    return _digest(sorted(parts))


def object_hash(parts: Sequence[Any]) -> str:
    """Hash the user's functions that these lead to, and the plain values which those read but never assign.

    A function without source, such as one made by `exec`, counts by its compiled code alone.
    """
    found = reachable(parts)
    functions = [value for _, value in found if isinstance(value, FunctionType) and _is_own(value)]
    trees = {function: _tree(function.__code__) for function in functions}
    parsed = {function: tree for function, tree in trees.items() if tree}
    written = [names_written(tree) for function, tree in parsed.items() if "init__" not in function.__name__]
    constants = {"", *(name.lstrip(".") for name in names_read(parsed.values()))}.difference(*written)
    data = [
        (name, _plain(value, Path.cwd()))
        for name, value in found
        if isinstance(value, RMethod) or (name in constants and _is_plain(value))
    ]
    code = [outline(tree) if tree else _compiled(function.__code__) for function, tree in trees.items()]
    return _digest(sorted({_digest(each) for each in (*code, *data)}))


def reachable(roots: Sequence[Any]) -> list[tuple[str, Any]]:
    """Each value that the user's code can get to from `roots`, with the name that leads to it, or ""."""
    found: dict[tuple[str, int], Any] = {}
    names = {"__init__", "__post_init__", "__call__"}
    holders: list[Any] = []  # the user's modules, classes and instances, whose attributes count when named
    waiting = [("", root) for root in roots]
    while new := {(name, id(value)): value for name, value in waiting if (name, id(value)) not in found}:
        found |= new
        waiting = [each for value in new.values() for each in _contents(value)]
        for value in filter(_is_own, new.values()):
            if isinstance(value, FunctionType):
                names |= _names(value.__code__) - (DESIGN_NAMES if "init__" in value.__name__ else set())
            else:
                holders.append(value)
        waiting += [each for holder in holders for each in _attributes(holder, names)]
    return [(name, value) for (name, _), value in found.items()]


def _contents(value: Any) -> Iterator[tuple[str, Any]]:
    """What a function or container holds. A library's function may hold a user's that it decorates."""
    if isinstance(value, FunctionType):
        for name, cell in zip(value.__code__.co_freevars, value.__closure__ or (), strict=True):
            with suppress(ValueError):  # a variable that has no value yet
                yield name, cell.cell_contents
        if _is_own(value):
            used = _globals_named(value.__code__) & value.__globals__.keys()
            yield from ((name, value.__globals__[name]) for name in used)
            yield from (
                ("", item) for item in (*(value.__defaults__ or ()), *(value.__kwdefaults__ or {}).values())
            )
    elif isinstance(value, MethodType):
        yield from (("", value.__func__), ("self", value.__self__))
    elif isinstance(value, partial):
        yield from (("", value.func), ("", value.args), ("", value.keywords))
    elif isinstance(value, property | cached_property):
        yield "", value.fget if isinstance(value, property) else value.func
    elif isinstance(value, dict | list | tuple):
        items = value.values() if isinstance(value, dict) else value
        yield from (("", item) for item in items if callable(item) or _is_own(item))
    elif isinstance(value, classmethod) or (callable(value) and hasattr(value, "__wrapped__")):
        yield "", value.__wrapped__


def _attributes(holder: Any, names: set[str]) -> Iterator[tuple[str, Any]]:
    """The holder's attributes with these names. A cached property gives its function, never its value."""
    kind = holder if isinstance(holder, type) else type(holder)
    for owner in filter(_is_own, kind.__mro__):
        yield from ((name, value) for name, value in vars(owner).items() if name in names)
    for name, value in getattr(holder, "__dict__", {}).items():
        if name in names and not isinstance(getattr(kind, name, None), cached_property):
            yield name, value


def _is_own(value: Any) -> bool:
    if isinstance(value, ModuleType):
        return not is_library(value.__name__)
    if isinstance(value, FunctionType):
        return not is_library(value.__globals__.get("__name__"))
    return not is_library((value if isinstance(value, type) else type(value)).__module__)


def _names(code: CodeType) -> set[str]:
    """The globals and attributes named in a function, and in those defined inside it."""
    return set(code.co_names).union(*(_names(each) for each in code.co_consts if isinstance(each, CodeType)))


def _globals_named(code: CodeType) -> set[str]:
    """Leaves out attributes where the source tells them apart, so that `x.mean()` names no global `mean`."""
    tree = _tree(code)
    variables = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)} if tree else _names(code)
    return (variables & _names(code)) - {"__name__", "__file__"}


def _tree(code: CodeType) -> ast.AST | None:
    """A function's parsed source, or None if it has none. A lambda brings any others on its line."""
    return _tree_as_first_seen(code, id(code))


@lru_cache(maxsize=4096)
def _tree_as_first_seen(code: CodeType, identity: int) -> ast.AST | None:
    """Cached for each code object, so that editing its file without loading it again changes nothing."""
    linecache.checkcache(code.co_filename)
    functions = _functions_in("".join(linecache.getlines(code.co_filename)))
    found = functions.get((code.co_name, code.co_firstlineno))
    return ast.Module(found, []) if found else None


@lru_cache(maxsize=512)
def _functions_in(source: str) -> dict[tuple[str, int], list[Any]]:
    """The functions of a file or notebook cell, by their name and first line."""
    found: dict[tuple[str, int], list[Any]] = defaultdict(list)
    with suppress(SyntaxError, ValueError):
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.FunctionDef):
                first_line = node.decorator_list[0].lineno if node.decorator_list else node.lineno
                found[node.name, first_line].append(node)
            elif isinstance(node, ast.Lambda):
                found["<lambda>", node.lineno].append(node)
    return found


def _compiled(code: Any) -> Any:
    if isinstance(code, CodeType):
        return code.co_code, code.co_names, [_compiled(each) for each in code.co_consts]
    return sorted(map(repr, code)) if isinstance(code, frozenset) else code


def _is_plain(value: Any) -> bool:
    if isinstance(value, dict):
        return all(map(_is_plain, (*value, *value.values())))
    if isinstance(value, list | tuple | set | frozenset):
        return all(map(_is_plain, value))
    return value is None or isinstance(value, (int, float, str, bytes, np.generic, *_DATA))


def _plain(value: Any, folder: Path) -> Any:
    """Data in a form whose `repr` is the same wherever the project lies, and on any processor."""
    if isinstance(value, dict):
        return [_plain(item, folder) for item in value.items()]
    if isinstance(value, list | tuple):
        return [_plain(item, folder) for item in value]
    if isinstance(value, set | frozenset):
        return sorted(repr(_plain(item, folder)) for item in value)
    if isinstance(value, pd.DataFrame | pd.Series):
        columns = [(name, column.to_numpy()) for name, column in pd.DataFrame(value).items()]
        return _plain([value.index.to_numpy(), columns], folder)
    if isinstance(value, np.ndarray | np.generic | float):
        array = np.asarray(value)
        content = _plain(array.tolist(), folder) if array.dtype.hasobject else _array_hash(array)
        return array.shape, content, _plain(getattr(value, "mask", None), folder)
    if isinstance(value, RMethod):
        return value.function, value.code
    if isinstance(value, str):
        return value.removeprefix(str(folder))
    return value if isinstance(value, int | bytes | None) else type(value).__name__


def _array_hash(array: np.ndarray) -> str:
    """Floats count to seven digits, so that a matrix factorised on another processor is the same matrix."""
    if array.dtype.kind == "f":
        size = np.abs(array)
        noise = 1e-14 * size.max(where=np.isfinite(array), initial=0)
        fraction, exponent = np.frexp(np.where(size <= noise, 0.0, array))
        array = np.ldexp(fraction.astype(np.float32).astype(float), exponent)
    return array.dtype.str + hashlib.sha256(array.tobytes()).hexdigest()


def _digest(value: Any) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:16]
