"""Finding the functions and values that a user's code can reach, and the source of those functions."""

import ast
import linecache
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property, lru_cache, partial
from types import CodeType, FunctionType, MemberDescriptorType, MethodType, ModuleType, SimpleNamespace
from typing import Any

from simstudy.userstudy.sources import is_library
from simstudy.userstudy.syntax import DESIGN_ATTRIBUTES, without_annotations


def reachable(roots: Sequence[Any]) -> list[tuple[str, Any]]:
    """Each value that the user's code can get to from `roots`, with the name that leads to it, or ""."""
    found: dict[tuple[str, int], Any] = {}
    names = {"__init__", "__post_init__", "__call__"}
    holders: list[Any] = []  # those whose attributes are reached when some code names them
    waiting = [("", root) for root in roots]
    while new := {(name, id(value)): value for name, value in waiting if (name, id(value)) not in found}:
        found |= new
        waiting = [each for value in new.values() for each in _contents(value)]
        holders += filter(is_holder, new.values())
        for function in own_functions(new.values()):
            names |= _names(function.__code__) - (DESIGN_ATTRIBUTES if is_initialiser(function) else set())
        waiting += [each for holder in holders for each in _attributes(holder, names)]
    return [(name, value) for (name, _), value in found.items()]


def own_functions(values: Iterable[Any]) -> list[FunctionType]:
    return [value for value in values if isinstance(value, FunctionType) and is_own(value)]


def is_initialiser(function: FunctionType) -> bool:
    return function.__name__ in ("__init__", "__post_init__")


def is_holder(value: Any) -> bool:
    """Whether this is a namespace, or one of the user's modules, classes or instances."""
    return isinstance(value, SimpleNamespace) or (is_own(value) and not isinstance(value, FunctionType))


def _contents(value: Any) -> Iterator[tuple[str, Any]]:
    """What a function or container holds. A library's function may hold a user's that it decorates."""
    if isinstance(value, FunctionType):
        for name, cell in zip(value.__code__.co_freevars, value.__closure__ or (), strict=True):
            with suppress(ValueError):  # a variable that has no value yet
                yield name, cell.cell_contents
        if is_own(value):
            used = _globals_named(value.__code__) & value.__globals__.keys()
            yield from ((name, value.__globals__[name]) for name in used)
            yield from (
                ("", item) for item in (*(value.__defaults__ or ()), *(value.__kwdefaults__ or {}).values())
            )
    elif isinstance(value, MethodType):
        yield from (("", value.__func__), ("self" if is_own(value.__self__) else "", value.__self__))
    elif isinstance(value, partial):
        yield from (("", value.func), ("", value.args), ("", value.keywords))
    elif isinstance(value, property | cached_property):
        yield "", value.fget if isinstance(value, property) else value.func
    elif isinstance(value, dict | list | tuple):
        items = value.values() if isinstance(value, dict) else value
        others = (item for item in items if type(item) not in (int, float, str))  # of which there may be many
        yield from (("", item) for item in others if callable(item) or is_own(item))
    elif isinstance(value, classmethod) or (callable(value) and hasattr(value, "__wrapped__")):
        yield "", value.__wrapped__


def _attributes(holder: Any, names: set[str]) -> Iterator[tuple[str, Any]]:
    """The holder's attributes with these names. A cached property gives its function, never its value."""
    kind = holder if isinstance(holder, type) else type(holder)
    for owner in filter(is_own, kind.__mro__):
        yield from ((name, value) for name, value in vars(owner).items() if name in names)
    yield from ((name, value) for name, value in fields_of(holder).items() if name in names)


def fields_of(holder: Any) -> dict[str, Any]:
    """An object's own attributes, in its dict, its slots or a named tuple, less its cached properties."""
    kind, found = type(holder), dict(getattr(holder, "__dict__", {}))
    for owner in filter(is_own, kind.__mro__):
        slots = [name for name, each in vars(owner).items() if isinstance(each, MemberDescriptorType)]
        for name in (*slots, *vars(owner).get("_fields", ())):
            with suppress(AttributeError):  # a slot that has no value yet
                found[name] = getattr(holder, name)
    return without_cached(found, kind)


def without_cached(fields: dict[Any, Any], kind: type) -> dict[Any, Any]:
    """Leave out the values of cached properties, which appear only once they have been used."""
    return {n: v for n, v in fields.items() if not isinstance(getattr(kind, str(n), None), cached_property)}


def is_own(value: Any) -> bool:
    """Whether the user wrote this module, function or class, or the class of this object."""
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
    tree = tree_of(code)
    variables = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)} if tree else _names(code)
    return (variables & _names(code)) - {"__name__", "__file__"}


def tree_of(code: CodeType) -> ast.AST | None:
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
        for node in ast.walk(without_annotations(ast.parse(source))):
            if isinstance(node, ast.FunctionDef):
                first_line = node.decorator_list[0].lineno if node.decorator_list else node.lineno
                found[node.name, first_line].append(node)
            elif isinstance(node, ast.Lambda):
                found["<lambda>", node.lineno].append(node)
    return found
