"""The installed modules and compiled kernels that a worker has loaded, which the fork server can load too."""

import pickle
import site
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import suppress
from importlib import import_module
from importlib.util import find_spec
from typing import Any, NamedTuple


class Kernel(NamedTuple):
    """One variant of a kernel. Its `arguments` stay pickled, since reading them needs numba."""

    module: str
    name: str
    arguments: bytes


Library = str | Kernel
"""A module's name, or a kernel."""


def newly_loaded() -> Iterator[list[Library]]:
    """Yield what this process has loaded since the last yield. The first list is empty."""
    modules, variants = len(sys.modules), len(_variants())
    while True:
        new: list[Library] = []
        if len(sys.modules) > modules:  # seldom, since a fork copies each page of the server's that it reads
            new += list(sys.modules)[modules:]
        for kernel, arguments in _variants()[variants:]:
            with suppress(pickle.PicklingError, AttributeError):  # such as a local class of named tuples
                new.append(Kernel(kernel.__module__, kernel.__name__, pickle.dumps(arguments)))
        modules, variants = len(sys.modules), len(_variants())
        yield new


def _variants() -> list[tuple[Any, Any]]:
    return getattr(sys.modules.get("simstudy.kernels.jit"), "loaded", [])


def package_of(library: Library) -> str:
    return (library if isinstance(library, str) else library.module).partition(".")[0]


def load(library: Library) -> None:
    """Load a module or kernel, unless it is the user's own."""
    package = package_of(library)
    if package != "simstudy" and not _is_installed(find_spec(package)):
        return
    if isinstance(library, str):
        import_module(library)
    else:
        getattr(import_module(library.module), library.name).load(*pickle.loads(library.arguments))


def _is_installed(spec: Any) -> bool:
    folders = (sysconfig.get_path("stdlib"), site.getusersitepackages(), *site.getsitepackages())
    return spec is not None and str(spec.origin).startswith(folders)
