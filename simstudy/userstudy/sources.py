"""A study's file and the modules beside it that it imports, read once.

Workers get this text, not the paths, so an edit during a run cannot reach them, and they need no shared disk.
"""

import ast
import os
import sys
import sysconfig
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache
from importlib.abc import MetaPathFinder, SourceLoader
from importlib.machinery import ModuleSpec
from importlib.util import spec_from_loader
from itertools import takewhile
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from simstudy.engine.simulate.outcomes import describe
from simstudy.errors import InputError

MAIN = "_simstudy_study"
_STDLIB = sysconfig.get_path("stdlib")
_executing = ContextVar("executing", default=False)


def is_library(module: str | None) -> bool:
    """Whether the module is Python's, ours or an installed one, and so not part of the user's study."""
    if module is None or module == "__main__":
        return False
    package = module.partition(".")[0]
    if package in sys.stdlib_module_names or package == "simstudy":
        return True
    names = getattr(sys.modules.get(package), "__dict__", {})
    places = names.get("__path__") or [names.get("__file__")]
    return all(place and _is_installed(str(place)) for place in places)


@cache
def _is_installed(place: str) -> bool:
    """Whether an installer put this top-level module or package there. An editable project is the user's."""
    path = Path(place)
    if {"site-packages", "dist-packages"} & set(path.parts) or path.is_relative_to(_STDLIB):
        return True
    records = (record.read_text("utf-8") for record in path.parent.glob("*.dist-info/RECORD"))
    starts = f"{path.name}/", f"{path.name},"
    return any(line.startswith(starts) for record in records for line in record.splitlines())


class Source(NamedTuple):
    module: str
    path: str
    text: bytes


@dataclass(frozen=True)
class Sources(MetaPathFinder, SourceLoader):  # type: ignore[misc]
    """The text of a study's files, its own first. It is also the importer that loads them from that text.

    Each load starts in the working `folder` of the first, since the study may move to another as it loads.
    """

    files: tuple[Source, ...]
    folder: str

    @classmethod
    def read(cls, path: Path) -> "Sources":
        if not path.is_file():
            raise InputError(f"there is no study file {path}")
        path = path.resolve()
        files = [Source(MAIN, str(path), path.read_bytes())]
        for source in files:  # which grows as imports are found
            for name in _imported(source):
                sibling = _sibling(path.parent, name)
                if sibling and all(name != known.module for known in files):
                    files.append(Source(name, str(sibling), sibling.read_bytes()))
        return cls(tuple(files), str(Path.cwd()))

    def execute(self) -> ModuleType:
        """Run the study's file, importing its siblings afresh. Later imports of those get this text too."""
        main = self.files[0].path
        if _executing.get():
            raise InputError(
                'a study must not run itself as it loads: put that under `if __name__ == "__main__":`'
            )
        earlier = [finder for finder in sys.meta_path if isinstance(finder, Sources)]
        stale = {source.module.partition(".")[0] for sources in (self, *earlier) for source in sources.files}
        for name in [name for name in sys.modules if name.partition(".")[0] in stale]:
            del sys.modules[name]
        sys.meta_path[:] = [self, *(finder for finder in sys.meta_path if finder not in earlier)]
        if str(Path(main).parent) not in sys.path:
            sys.path.append(str(Path(main).parent))
        with suppress(OSError):  # another machine may lack it
            os.chdir(self.folder)
        token = _executing.set(True)
        try:
            return __import__(MAIN)
        except (Exception, SystemExit) as error:
            raise InputError(self._explained(error)) from None
        finally:
            _executing.reset(token)

    @contextmanager
    def kept_apart(self) -> Iterator[None]:
        """After an `execute` in the body, give the caller's program its own modules and importers back."""
        packages = {source.module.partition(".")[0] for source in self.files[1:]}
        theirs = {name: each for name, each in sys.modules.items() if name.partition(".")[0] in packages}
        try:
            yield
        finally:
            sys.meta_path[:] = [finder for finder in sys.meta_path if finder is not self]
            for name, module in theirs.items():
                if name in sys.modules and not isinstance(getattr(module, "__loader__", None), Sources):
                    sys.modules[name] = module

    def imported(self) -> set[str]:
        """The top-level packages that the files import."""
        return {name.partition(".")[0] for source in self.files for name in _imported(source)}

    def opening_imports(self) -> list[str]:
        """The libraries that the study's file imports before it does anything else."""
        tree = ast.parse(self.files[0].text)
        statements = tree.body[1:] if ast.get_docstring(tree) else tree.body
        opening = takewhile(lambda each: isinstance(each, ast.Import | ast.ImportFrom), statements)
        own = {source.module.partition(".")[0] for source in self.files}
        names = _imports_in(ast.Module(list(opening), []), [MAIN])
        return list(takewhile(lambda name: name.partition(".")[0] not in own, names))

    def _explained(self, error: BaseException) -> str:
        """The error, with the file and line of the study at which it arose."""
        paths = [source.path for source in self.files]
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename in paths]
        where = f"{frames[-1].filename}, line {frames[-1].lineno}" if frames else paths[0]
        message = f"{where}: {error if isinstance(error, InputError) else describe(error)}"
        if isinstance(error, AttributeError) and isinstance(error.obj, list | dict):
            for name in ("measures", "axes"):
                if frames and f"{name}.{error.name}" in (frames[-1].line or ""):
                    message += (
                        f". By this line `{name}` is the study's own, and no longer simstudy's module: "
                        f"import that as `from simstudy import {name} as {name[0]}`."
                    )
        return message

    def find_spec(self, fullname: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        ours = any(source.module == fullname for source in self.files)
        return spec_from_loader(fullname, self) if ours else None

    def get_filename(self, fullname: str) -> str:
        return next(source.path for source in self.files if source.module == fullname)

    def get_data(self, path: str) -> bytes:
        return {source.path: source.text for source in self.files}.get(path) or b""


def _imported(source: Source) -> Iterator[str]:
    """Every name that an import statement anywhere in the file might load as a module."""
    try:
        tree = ast.parse(source.text, source.path)
    except (SyntaxError, ValueError) as error:
        line = f", line {error.lineno}" if isinstance(error, SyntaxError) and error.lineno else ""
        raise InputError(f"{source.path}{line}: {type(error).__name__}: {error.args[0]}") from None
    package = source.module.split(".")
    if source.path.endswith("__init__.py"):
        package.append("__init__")
    return _imports_in(tree, package)


def _imports_in(tree: ast.AST, package: list[str]) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import | ast.ImportFrom):
            base = []
            if isinstance(node, ast.ImportFrom):
                base = package[: -node.level] + (node.module.split(".") if node.module else [])
            for alias in node.names:
                parts = base + alias.name.split(".")
                yield from (".".join(parts[: i + 1]) for i in range(len(parts)))


def _sibling(folder: Path, name: str) -> Path | None:
    """The file that holds this module, unless that would hide a library."""
    base = folder.joinpath(*name.split("."))
    found = [path for path in (base / "__init__.py", base.with_name(f"{base.name}.py")) if path.is_file()]
    return found[0] if found and not is_library(name.partition(".")[0]) else None
