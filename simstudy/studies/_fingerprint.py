"""A version for a study that is an object: a hash of its code and of all that the code refers to.

File names, line numbers and addresses play no part, so a new process or kernel gives the same version.
The user's functions, classes and modules count by content, and those of libraries by name.
"""

import dis
import hashlib
import pickle
import re
import sys
import sysconfig
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import pandas as pd

_FILLERS = {"append", "extend", "setdefault"}
_GENERATORS = {"default_rng", "RandomState", "Random"}
_FIRST_SEEN: dict[int, tuple[Any, int]] = {}  # by id: a container that the study fills, and its length then
_BOOKKEEPING = {"__module__", "__doc__", "__dict__", "__weakref__", "__firstlineno__", "__qualname__"}
_BOOKKEEPING |= {"__slotnames__", "__annotations__", "__dataclass_fields__", "__dataclass_params__"}
_BOOKKEEPING |= {"_abc_impl"}


def is_library(module: str | None) -> bool:
    """Whether the module is Python's, ours or an installed one, and so not part of the user's study."""
    if module is None or module == "__main__":
        return False
    if module.partition(".")[0] in {*sys.stdlib_module_names, "simstudy"}:
        return True
    return _is_installed(Path(getattr(sys.modules.get(module), "__file__", None) or ""))


def _is_installed(file: Path) -> bool:
    installed = not {"site-packages", "dist-packages"}.isdisjoint(file.parts)
    return installed or file.is_relative_to(sysconfig.get_path("stdlib"))


class Fingerprint:
    """Hashes whatever is added. `modules` gathers the names of the user's modules that it came from."""

    def __init__(self) -> None:
        self.modules: set[str] = set()
        self._hash = hashlib.sha256()
        self._seen: dict[int, tuple[int, Any]] = {}

    @property
    def digest(self) -> str:
        return self._hash.hexdigest()[:16]

    @property
    def reached(self) -> list[Any]:
        """The objects that were hashed, other than numbers, text and tuples."""
        return [value for _, value in self._seen.values()]

    def add(self, *values: Any) -> "Fingerprint":
        for value in values:
            if value is None or type(value) in (bool, int, float, complex, str, bytes):
                self._hash.update(f"{value!r},".encode())
            elif isinstance(value, tuple):
                self.add("tuple", len(value), *value)
            elif isinstance(value, frozenset):
                self.add(*self._parts(value))
            elif id(value) in self._seen:
                self.add("again", self._seen[id(value)][0])
            else:
                self._seen[id(value)] = len(self._seen), value  # kept alive, so that no other takes its id
                self.add(type(value).__name__, *self._parts(value))
        return self

    def _parts(self, value: Any) -> Any:
        _, length = _FIRST_SEEN.get(id(value), (None, None))
        if isinstance(value, set | frozenset):
            return sorted(Fingerprint().add(item).digest for item in value)
        if isinstance(value, Mapping):
            return list(value.items())[:length]
        if isinstance(value, list):
            return [tuple(value[:length])]
        if isinstance(value, np.ndarray):
            return value.shape, _content(np.asarray(value)), getattr(value, "mask", None)
        if isinstance(value, pd.DataFrame | pd.Series):
            table = pd.DataFrame(value)
            return table.index.to_numpy(), *((name, column.to_numpy()) for name, column in table.items())
        if isinstance(value, CodeType):
            return value.co_code, value.co_consts, value.co_names, value.co_varnames, value.co_exceptiontable
        if isinstance(value, MethodType):
            return value.__func__, value.__self__
        if isinstance(value, ModuleType):
            return self._module(value)
        if isinstance(value, FunctionType):
            return self._function(value)
        if isinstance(value, type):
            return self._class(value)
        return self._object(value)

    def _is_own(self, module: str | None) -> bool:
        if is_library(module):
            return False
        self.modules.add(str(module))
        return True

    def _module(self, module: ModuleType) -> Any:
        if not self._is_own(module.__name__):
            return [module.__name__]
        return sorted((name, value) for name, value in vars(module).items() if not name.startswith("__"))

    def _function(self, function: FunctionType) -> Any:
        code, cells = function.__code__, {}
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # a variable that has no value yet
                cells[name] = cell.cell_contents
        if not self._is_own(function.__globals__.get("__name__")):
            # A library's closure may hold the user's settings, or a function of theirs that it decorates.
            return function.__module__, function.__qualname__, *cells.values()
        loaded = {step.argval for step in _steps(code) if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")}
        used = {
            name: function.__globals__[name]
            for name in loaded - {"__name__", "__file__"}
            if name in function.__globals__
        } | cells
        return code, function.__defaults__, function.__kwdefaults__, *_constants(used, code), *_imported(code)

    def _class(self, kind: type) -> Any:
        if not self._is_own(kind.__module__):
            return kind.__module__, kind.__qualname__
        names = vars(kind).keys() - _BOOKKEEPING - _unread_design(kind)
        return kind.__bases__, *((name, vars(kind)[name]) for name in sorted(names))

    def _object(self, value: Any) -> Any:
        kind = type(value)
        if isinstance(value, property):
            return [value.fget]
        if isinstance(value, cached_property):
            return [value.func]
        if isinstance(value, np.random.RandomState):
            return []  # SciPy's distributions hold the global generator, whose state is no part of them
        if isinstance(value, re.Pattern):
            return value.pattern, value.flags
        if callable(value) and hasattr(value, "__wrapped__"):  # cached, compiled, static and the like
            return [value.__wrapped__]
        if self._is_own(kind.__module__) and hasattr(value, "__dict__"):
            names = {
                name for name in vars(value) if not isinstance(getattr(kind, name, None), cached_property)
            }
            return kind, *((name, vars(value)[name]) for name in sorted(names - _unread_design(kind)))
        try:
            recipe = value.__reduce_ex__(4)
        except (TypeError, ValueError, AttributeError, RuntimeError, pickle.PicklingError):
            return [kind]  # a lock or an open file, which has no content to speak of
        return (
            [recipe]
            if isinstance(recipe, str)
            else [list(x) if isinstance(x, Iterator) else x for x in recipe]
        )


def _content(array: np.ndarray) -> Any:
    """Floats count to seven digits, so that a matrix factorised on another processor is the same matrix."""
    if array.dtype.hasobject:
        return array.tolist()
    if array.dtype.kind == "f":
        size = np.abs(array)
        noise = 1e-14 * size.max(where=np.isfinite(array), initial=0)
        fraction, exponent = np.frexp(np.where(size <= noise, 0.0, array))
        array = np.ldexp(fraction.astype(np.float32).astype(float), exponent)
    return array.dtype.str, hashlib.sha256(array.tobytes()).digest()


def _unread_design(kind: type) -> set[str]:
    """A study's levels and measures change no stored row, unless its own methods read them."""
    if not hasattr(kind, "generate"):
        return set()
    members = [(name, item) for base in kind.__mro__ for name, item in vars(base).items()]
    codes = [item.__code__ for name, item in members if isinstance(item, FunctionType) and name != "__init__"]
    return {"axes", "methods", "measures"} - {
        step.argval for code in codes for step in _steps(code) if step.opname == "LOAD_ATTR"
    }


def _steps(code: CodeType) -> Iterator[dis.Instruction]:
    """The instructions of a function and of those defined inside it."""
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _steps(constant)


def bypasses_rng(generate: Any) -> bool:
    """Whether `generate` ignores the generator that it is given, and makes or holds one of its own."""
    return not _reads_first_argument(generate) and any(
        isinstance(part, np.random.Generator)
        or (isinstance(part, CodeType) and not _GENERATORS.isdisjoint(part.co_names))
        for part in Fingerprint().add(generate).reached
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


def _imported(code: CodeType) -> list[ModuleType]:
    """The user's modules that the code imports as it runs."""
    found = []
    for name in [step.argval for step in _steps(code) if step.opname == "IMPORT_NAME"]:
        with suppress(ImportError, ValueError):  # the study will meet that error itself, or handle it
            spec = find_spec(package := name.partition(".")[0])
            if spec and not (is_library(package) or _is_installed(Path(spec.origin or ""))):
                found.append(import_module(name))
    return found


def _constants(variables: Mapping[str, Any], code: CodeType) -> list[tuple[str, Any]]:
    """The variables, less any that the code assigns. What it adds to a log or memo will not count."""
    steps = list(_steps(code))
    assigned = {step.argval for step in steps if step.opname in ("STORE_GLOBAL", "STORE_DEREF")}
    for step, second, third in zip(steps, steps[1:], steps[2:], strict=False):
        value = variables.get(step.argval) if step.opname in ("LOAD_GLOBAL", "LOAD_DEREF") else None
        grown = second.opname in ("LOAD_METHOD", "LOAD_ATTR") and second.argval in _FILLERS
        stored = third.opname == "STORE_SUBSCR"
        if isinstance(value, list | dict) and (grown or stored):
            _FIRST_SEEN.setdefault(id(value), (value, len(value)))
    return [(name, variables[name]) for name in sorted(variables.keys() - assigned)]
