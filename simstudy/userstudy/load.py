"""Loading a user's study from a file or an object, with its version, in a form that workers can be sent."""

import inspect
import io
import pickle
import sys
import threading
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

import cloudpickle

from simstudy.engine.design.study import Settings, Study
from simstudy.errors import InputError
from simstudy.userstudy.sources import Sources, is_library
from simstudy.userstudy.syntax import ROW_NAMES
from simstudy.userstudy.validation import checked
from simstudy.userstudy.version import file_hash, object_hash, reachable, version_of

_LOADING = threading.RLock()


@dataclass(frozen=True, kw_only=True)
class Portable(Study):
    """A study that pickles as a recipe for building it again.

    Attributes:
        recipe: Returns a function and its arguments, which build the study in another process.
        mismatch: Why a worker's copy must not be used, if it differs from the original.
        libraries: The packages that a user's study imports. None for a built-in study.
    """

    recipe: Callable[[], tuple[Any, ...]]
    mismatch: str | None = None
    libraries: Collection[str] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return _built, (*self.recipe(), self.version)

    def block(self, cell: Settings) -> int:
        if self.mismatch:  # raised as a task starts, since an error in unpickling would break the pool
            raise InputError(self.mismatch)
        return super().block(cell)


def _built(build: Callable[..., Study], arguments: tuple[Any, ...], version: str) -> Study:
    """The sender's `version` is kept: after an edit has been admitted, it is that of the run's first rows."""
    return replace(build(*arguments), version=version)


def from_file(path: Path) -> Portable:
    sources = Sources.read(path.expanduser())
    study, content = _executed(sources)
    return replace(study, version=version_of(content, study.depends, Path(sources.files[0].path).parent))


def _executed(sources: Sources) -> tuple[Portable, str]:
    """The study, as yet without a version, and the hash of its code and of the data that it loaded."""
    with _LOADING:
        module, content = sources.execute(), file_hash(sources)
        study = checked(module, Path(sources.files[0].path).stem, "")
    libraries = set(filter(is_library, sources.imported()))
    return Portable(
        **vars(study), recipe=lambda: (_rebuilt, (sources, content)), libraries=libraries
    ), content


@lru_cache(maxsize=1)
def _rebuilt(sources: Sources, expected: str) -> Portable:
    study, content = _executed(sources)
    mismatch = (
        f"{sources.files[0].path} gave other values when a worker loaded it. "
        "Seed any random numbers that it draws at the top level, and leave its data files unchanged."
    )
    return study if content == expected else replace(study, mismatch=mismatch)


def from_object(source: Any) -> Portable:
    """`source` is a module, a class, or any object with a study's names."""
    name = getattr(source, "name", None) or getattr(source, "__name__", type(source).__name__)
    name = "study" if name in ("__main__", "SimpleNamespace") else str(name).rpartition(".")[2]
    if inspect.isclass(source) and _takes_self(source):
        try:
            source = source()
        except TypeError as error:
            raise InputError(
                f"pass an instance of the study {name}, since it needs arguments: {error}"
            ) from None
    study = checked(source, name, "")
    parts = [getattr(study, each, None) for each in ROW_NAMES]
    parts = [repr(part) if isinstance(part, dict) else part for part in parts]  # `columns` holds types
    folder = Path(getattr(source, "__file__", None) or "").parent
    study = replace(study, version=version_of(object_hash(parts), study.depends, folder))
    modules = [value.__name__ for _, value in reachable(parts) if isinstance(value, ModuleType)]
    libraries = {module.partition(".")[0] for module in modules if is_library(module)}
    return Portable(**vars(study), recipe=partial(_by_value, study), libraries=libraries)


def _takes_self(kind: type) -> bool:
    generate = getattr(kind, "generate", None)
    return inspect.isfunction(generate) and list(inspect.signature(generate).parameters)[:1] == ["self"]


def _by_value(study: Study) -> tuple[Any, ...]:
    with _LOADING:
        pickler = _Pickler(content := io.BytesIO())
        try:
            pickler.dump(study)
            return _unpickled, (content.getvalue(),)
        except (TypeError, pickle.PicklingError) as error:
            raise InputError(
                f"the study {study.name} cannot be sent to workers ({error}); use workers=1"
            ) from None
        finally:
            for module in pickler.registered:
                cloudpickle.unregister_pickle_by_value(module)


def _unpickled(content: bytes) -> Portable:
    study = pickle.loads(content)
    return Portable(**vars(study), recipe=lambda: (_unpickled, (content,)))


class _Pickler(cloudpickle.Pickler):
    """Pickles the user's modules by content, since a worker may be unable to import them.

    It also takes their `lru_cache` and `cached_property`, which cloudpickle alone cannot.
    """

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.registered: list[ModuleType] = []

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, type(_rebuilt)) and not is_library(value.__module__):
            return _cached, (value.__wrapped__, value.cache_parameters())
        if isinstance(value, cached_property):
            return cached_property, (value.func,), {"attrname": value.attrname}
        if isinstance(value, ModuleType | FunctionType | type):
            self._register(value.__name__ if isinstance(value, ModuleType) else value.__module__)
        return super().reducer_override(value)

    def _register(self, name: str) -> None:
        known = {"__main__", *cloudpickle.list_registry_pickle_by_value()}
        if name in sys.modules and name not in known and not is_library(name):
            cloudpickle.register_pickle_by_value(sys.modules[name])
            self.registered.append(sys.modules[name])


def _cached(function: Callable[..., Any], options: dict[str, Any]) -> Callable[..., Any]:
    return lru_cache(**options)(function)
