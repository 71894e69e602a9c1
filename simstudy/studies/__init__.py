"""The built-in studies, one public module each, and the finding of a study by name, file or object."""

import hashlib
import inspect
import pkgutil
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

from simstudy.engine.study import Study
from simstudy.errors import unknown


def built_in() -> list[str]:
    return [module.name for module in pkgutil.iter_modules(__path__) if not module.name.startswith("_")]


def find_study(source: Any) -> Study:
    """`source` is a built-in study's name, the path of a Python file, or an object."""
    if isinstance(source, Study):
        return source
    if not isinstance(source, str):
        text = inspect.getsource(source.generate) + inspect.getsource(source.analyse)
        return Study.of(source, name=getattr(source, "__name__", "study"), version=_digest(text.encode()))
    if source.endswith(".py"):
        path = Path(source)
        module = ModuleType(path.stem)
        exec(compile(path.read_bytes(), source, "exec"), module.__dict__)
        return Study.of(module, name=path.stem, version=_digest(path.read_bytes()))
    if source not in built_in():
        raise unknown("study", source, [*built_in(), "FILE.py"])
    module = import_module(f"{__name__}.{source}")
    return Study.of(module, name=source, version=str(module.version))


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]
