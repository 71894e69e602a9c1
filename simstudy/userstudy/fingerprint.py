"""Hashing the code, data and other objects that a user's functions reach.

Paths, line numbers and addresses play no part, so a new process or a moved project gives the same hashes.
"""

import copyreg
import hashlib
import os
import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property, partial
from pathlib import PureWindowsPath
from random import Random
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import pandas as pd

from simstudy.userstudy.r.method import RMethod
from simstudy.userstudy.reach import (
    fields_of,
    is_holder,
    is_initialiser,
    is_own,
    own_functions,
    reachable,
    tree_of,
    without_cached,
)
from simstudy.userstudy.syntax import names_read, names_uninitialised, names_written, outline

DATA = (np.ndarray, pd.DataFrame, pd.Series, RMethod)
_GENERATORS = (np.random.Generator, np.random.RandomState, Random)
_SIMPLE = frozenset({int, float, str, bool, type(None)})
_FULL_PATH = re.compile(r"(\.|[A-Za-z]:)?/|(\.|[A-Za-z]:)\\")
_TEMPORARY_NAME = re.compile(r"^tmp\w{8}")


class Reached:
    """All that the user's code can get to from some `roots`.

    Attributes:
        values: Each value, with the name that leads to it, or "".
        scratch: The names that the code writes to, such as those of buffers and caches.
        constants: The `values` that the code reads but never writes to, less those of `ignored` names.
    """

    def __init__(self, roots: Sequence[Any], ignored: Collection[str] = ()) -> None:
        self.values = reachable(roots)
        self._trees = {f: tree_of(f.__code__) for f in own_functions(value for _, value in self.values)}
        parsed = {function: tree for function, tree in self._trees.items() if tree}
        written = names_written(tree for function, tree in parsed.items() if not is_initialiser(function))
        self.scratch = {name.lstrip(".") for name in written | names_uninitialised(parsed.values())}
        self._read = {"", *(name.lstrip(".") for name in names_read(parsed.values()))}
        self.constants = [
            (name, value)
            for name, value in self.values
            if isinstance(value, RMethod) or (name in self._read and name not in self.scratch)
            if name not in ignored
        ]

    def code_hash(self) -> str:
        """Hash the functions and the plain constants. A function without source counts as it is compiled."""
        code = [outline(tree) if tree else _compiled(f.__code__) for f, tree in self._trees.items()]
        data = [(name, canonical(value)) for name, value in self.constants if is_plain(value)]
        return digest(sorted({digest(each) for each in (*code, *data)}))

    def object_hashes(self, *, plain_too: bool = False) -> dict[str, str]:
        """A hash for each name of the other constants, such as frozen distributions and estimators."""
        found = defaultdict(set)
        for name, value in self.constants:
            if plain_too if is_plain(value) else not self._counts_by_its_parts(value):
                found[name].add(self.state_hash(value))
        return {name: digest(sorted(hashes)) for name, hashes in found.items()}

    def _counts_by_its_parts(self, value: Any) -> bool:
        """Whether what matters of the value is among the `values`. Of a holder, that is what is named."""
        if isinstance(value, FunctionType | ModuleType | type):
            return is_own(value)
        if isinstance(value, MethodType | partial | property | cached_property | classmethod | staticmethod):
            return True
        return is_holder(value) and not self._read.isdisjoint(fields_of(value))

    def state_hash(self, value: Any) -> str:
        """Hash all that pickling would keep of an object. One that cannot be pickled counts by its type."""
        try:
            return digest(_state(value, self.scratch, {}))
        except Exception:  # an object may refuse to be pickled with any error
            return digest(_name_of(type(value)))


def whole_hash(value: Any) -> str:
    """Hash a function or other object with all that it reaches."""
    reached = Reached([value])
    return digest([reached.code_hash(), sorted(reached.object_hashes().items()), reached.state_hash(value)])


def _state(value: Any, scratch: Collection[str], under_way: dict[int, int]) -> Any:
    """An object as nested lists. `under_way` has the depth of each object that holds it, to end a cycle."""
    if id(value) in under_way:
        return "cycle", under_way[id(value)]
    if is_plain(value):
        return canonical(value)
    if isinstance(value, _GENERATORS):  # whose state moves with every draw
        return type(value).__name__
    if isinstance(value, FunctionType | type) and is_own(value):
        return Reached(_members(value) if isinstance(value, type) else [value]).code_hash()
    if isinstance(value, FunctionType | ModuleType | type | np.ufunc):
        return _name_of(value)
    inner = partial(_state, scratch=scratch, under_way=under_way | {id(value): len(under_way)})
    if type(value) is dict:
        return [(inner(name), inner(item)) for name, item in value.items() if name not in scratch]
    if type(value) in (list, tuple):
        return list(map(inner, value))
    if type(value) in (set, frozenset):
        return sorted(digest(inner(item)) for item in value)
    return list(map(inner, _parts(value)))


def _parts(value: Any) -> list[Any]:
    """What an object is built from."""
    if callable(value) and hasattr(value, "__wrapped__"):  # such as a cached or compiled function
        return [value.__wrapped__]
    if hasattr(value, "get_params"):  # an estimator in scikit-learn's style, which is the same once fitted
        return [type(value), value.get_params(deep=False)]
    reduce = copyreg.dispatch_table.get(type(value))
    reduced: Any = reduce(value) if reduce else value.__reduce_ex__(4)
    if isinstance(reduced, str):  # the name of a global
        return [reduced]
    build, arguments, state, items, pairs = (*reduced, None, None, None)[:5]
    state = without_cached(state, type(value)) if isinstance(state, dict) else state
    return [build, arguments, state, list(items or ()), list(pairs or ())]


def _members(kind: type) -> list[Any]:
    """The methods and constants of a user's class, without what Python adds, such as its docstring."""
    members = [each for owner in filter(is_own, kind.__mro__) for each in vars(owner).items()]
    return [value for name, value in members if isinstance(value, FunctionType) or not name.startswith("__")]


def _name_of(value: Any) -> str:
    return getattr(value, "__qualname__", value.__name__)


def _compiled(code: Any) -> Any:
    if isinstance(code, CodeType):
        return code.co_code, code.co_names, [_compiled(each) for each in code.co_consts]
    return sorted(map(repr, code)) if isinstance(code, frozenset) else code


def is_plain(value: Any) -> bool:
    """Whether this is a number, text, array, table or R function, or a container of only those."""
    if isinstance(value, dict):
        return all(map(is_plain, (*value, *value.values())))
    if isinstance(value, list | tuple | set | frozenset):
        return _SIMPLE.issuperset(map(type, value)) or all(map(is_plain, value))
    return value is None or isinstance(value, (int, float, str, bytes, np.generic, os.PathLike, *DATA))


def canonical(value: Any) -> Any:
    """Plain data in a form whose `repr` is the same wherever the project lies, and on any processor."""
    if isinstance(value, float):  # the simple kinds come first, for the sake of long lists
        return f"{value:.7e}"
    if type(value) is str:
        return _without_folder(value)
    if isinstance(value, int) or value is None:
        return value
    if isinstance(value, Mapping):
        return list(map(canonical, value.items()))
    if isinstance(value, list | tuple):
        return list(map(canonical, value))
    if isinstance(value, set | frozenset):
        return sorted(repr(canonical(item)) for item in value)
    if isinstance(value, pd.DataFrame | pd.Series):
        columns = [(name, column.to_numpy()) for name, column in pd.DataFrame(value).items()]
        return canonical([value.index.to_numpy(), columns])
    if isinstance(value, np.ndarray | np.generic):
        array = np.asarray(value)
        content = canonical(array.tolist()) if array.dtype.hasobject else _array_hash(array)
        return array.shape, content, canonical(getattr(value, "mask", None))
    if isinstance(value, RMethod):
        return value.function, value.code
    if isinstance(value, str | os.PathLike):
        return _without_folder(str(value))
    return value if isinstance(value, bytes) else type(value).__name__


def _without_folder(text: str) -> str:
    """Of a full path only a file's name counts, since folders differ between machines and may be temporary.

    >>> _without_folder("./tmpk2_9xq1a/in.txt"), _without_folder("./tmpk2_9xq1a"), _without_folder("y ~ a/b")
    ('in.txt', '', 'y ~ a/b')
    """
    if not _FULL_PATH.match(text):
        return text
    path = PureWindowsPath(text)  # which takes either slash
    return _TEMPORARY_NAME.sub("", path.name) if path.suffix else ""


def _array_hash(array: np.ndarray) -> str:
    """Floats count to seven digits, so that a matrix factorised on another processor is the same matrix."""
    if array.dtype.kind == "f":
        size = np.abs(array)
        noise = 1e-14 * size.max(where=np.isfinite(array), initial=0)
        fraction, exponent = np.frexp(np.where(size <= noise, 0.0, array))
        array = np.ldexp(fraction.astype(np.float32).astype(float), exponent)
    return array.dtype.str + hashlib.sha256(array.tobytes()).hexdigest()


def digest(value: Any) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:16]
