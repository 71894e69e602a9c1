"""A hash of what a kernel is compiled from, which names its entry in the cache.

It covers the kernel's bytecode and all that the bytecode names: helpers, constants and named tuples.
Docstrings, comments, line numbers and the rest of the package do not count.
"""

import dis
import hashlib
from collections.abc import Iterator
from functools import cache
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np
from numba.core.dispatcher import Dispatcher

_LIBRARIES = ("numpy", "numba")  # whose versions stand for their code


def fingerprint(*values: Any) -> str:
    """Hash functions, with all that they use, and any further values that decide how they compile."""
    digest = hashlib.sha256()
    for part in _parts(values, (), set()):
        digest.update(repr(part).encode())
    return digest.hexdigest()[:20]


def _parts(value: Any, names: tuple[str, ...], seen: set[FunctionType]) -> Iterator[Any]:
    """Describe a value by things whose `repr` is the same in every process.

    `names` are those in the code that uses the value. Of a module, only the attributes so named count.
    """
    if isinstance(value, Dispatcher):
        yield from _parts((value.py_func, value.targetoptions), names, seen)
    elif isinstance(value, FunctionType):
        yield from _function_parts(value, seen)
    elif isinstance(value, ModuleType):
        yield value.__name__
        if not value.__name__.startswith(_LIBRARIES):
            used = [vars(value).get(name) for name in names]
            yield from _parts([each for each in used if not isinstance(each, ModuleType)], names, seen)
    elif isinstance(value, type):
        yield value.__module__, value.__qualname__, getattr(value, "_fields", ())
    elif isinstance(value, np.ndarray):
        yield value.dtype.str, value.shape, value.tobytes()
    elif isinstance(value, dict):
        yield from _parts(sorted(value.items()), names, seen)
    elif isinstance(value, set | frozenset):
        yield sorted(map(repr, value))
    elif isinstance(value, tuple | list):
        yield len(value), getattr(value, "_fields", ())
        for item in value:
            yield from _parts(item, names, seen)
    else:
        yield value


def _function_parts(function: FunctionType, seen: set[FunctionType]) -> Iterator[Any]:
    yield function.__module__, function.__qualname__
    if function in seen or function.__module__.startswith(_LIBRARIES):
        return
    seen.add(function)
    for code in _nested(function.__code__):
        constants = [None if c is function.__doc__ or isinstance(c, CodeType) else c for c in code.co_consts]
        used = [function.__globals__.get(name) for name in _global_names(code)]
        enclosed = [cell.cell_contents for cell in function.__closure__ or ()]
        yield code.co_code, code.co_names, code.co_varnames
        yield from _parts((constants, used, enclosed, function.__defaults__), code.co_names, seen)


@cache
def _global_names(code: CodeType) -> list[str]:
    """The global variables that the code reads. Its `co_names` has the names of attributes too."""
    return sorted({step.argval for step in dis.get_instructions(code) if step.opname == "LOAD_GLOBAL"})


def _nested(code: CodeType) -> Iterator[CodeType]:
    """The code, and that of the functions and comprehensions inside it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)
