"""A user's own study: checked, versioned by its content, and able to travel to any worker."""

import inspect
import io
import pickle
import sys
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields, replace
from functools import cached_property, lru_cache, partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import cloudpickle

from simstudy.engine.design.study import Settings, Study
from simstudy.errors import InputError, Problems
from simstudy.results import declared
from simstudy.studies._fingerprint import Fingerprint, bypasses_rng, is_library
from simstudy.studies._sources import Sources

_NAMES = [field.name for field in fields(Study) if field.name not in ("name", "version", "parameters")]
_HOOKS = {"resolve": ("settings",), "check": ("cell", "arms"), "cost": ("cell", "arms")}
_SLIPS = {"axis": "axes", "method": "methods", "measure": "measures"}
_LOADING = threading.RLock()


@dataclass(frozen=True, kw_only=True)
class Portable(Study):
    """Pickles as a recipe for building it again. `mismatch` says why a worker's copy must not be used."""

    recipe: Callable[[], tuple[Any, ...]]
    mismatch: str | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return self.recipe()

    def block(self, cell: Settings) -> int:
        if self.mismatch:  # raised as a task starts, since an error in unpickling would break the pool
            raise InputError(self.mismatch)
        return super().block(cell)


def from_file(path: Path) -> Portable:
    return _from_sources(Sources.read(path.expanduser()))


def _from_sources(sources: Sources) -> Portable:
    """The version covers the text, and the data that the files load or compute as they run."""
    with _LOADING:
        module, data = sources.execute(), sources.data()
    texts = sorted((source.module, source.text) for source in sources.files)
    version = Fingerprint().add(*texts, *data).digest
    study = checked(module, Path(sources.files[0].path).stem, version)
    return Portable(**vars(study), recipe=lambda: (_rebuilt, (sources, version)))


@lru_cache(maxsize=1)
def _rebuilt(sources: Sources, version: str) -> Portable:
    study = _from_sources(sources)
    mismatch = (
        f"{sources.files[0].path} gave other values when a worker loaded it. "
        "Seed any random numbers that it draws at the top level, and leave its data files unchanged."
    )
    return study if study.version == version else replace(study, mismatch=mismatch)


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
    # Levels and measures are left out: changing them alters no stored row. Single defaults do, since a
    # cell's name omits them.
    defaults = {
        n: a.default for n, a in {**study.axes, **study.methods}.items() if not isinstance(a.default, list)
    }
    deciding = ("generate", "analyse", "columns", "block_size", "part_blocks", "resolve")
    fingerprint = Fingerprint().add(defaults, *(getattr(study, each) for each in deciding))
    study = replace(study, version=fingerprint.digest)
    modules = fingerprint.add(study.measures, study.check, study.cost, study.axes, study.methods).modules
    return Portable(**vars(study), recipe=partial(_by_value, study, modules))


def _takes_self(kind: type) -> bool:
    generate = getattr(kind, "generate", None)
    return inspect.isfunction(generate) and list(inspect.signature(generate).parameters)[:1] == ["self"]


def _by_value(study: Study, modules: set[str]) -> tuple[Any, ...]:
    """Pickle the user's modules along with the study, since a worker may be unable to import them."""
    with _LOADING:
        names = modules.intersection(sys.modules) - cloudpickle.list_registry_pickle_by_value() - {"__main__"}
        for name in names:
            cloudpickle.register_pickle_by_value(sys.modules[name])
        try:
            _Pickler(content := io.BytesIO()).dump(study)
            return pickle.loads, (content.getvalue(),)
        except (TypeError, pickle.PicklingError) as error:
            raise InputError(
                f"the study {study.name} cannot be sent to workers ({error}); use workers=1"
            ) from None
        finally:
            for name in names:
                cloudpickle.unregister_pickle_by_value(sys.modules[name])


class _Pickler(cloudpickle.Pickler):
    """Also takes the user's `lru_cache` and `cached_property`, which cloudpickle alone cannot."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, type(_rebuilt)) and not is_library(value.__module__):
            return _cached, (value.__wrapped__, value.cache_parameters())
        if isinstance(value, cached_property):
            return cached_property, (value.func,), {"attrname": value.attrname}
        return super().reducer_override(value)


def _cached(function: Callable[..., Any], options: dict[str, Any]) -> Callable[..., Any]:
    return lru_cache(**options)(function)


def checked(source: Any, name: str, version: str) -> Study:
    """Read a study, refusing what is wrong with it that can be known without running it."""
    given = {each: getattr(source, each) for each in _NAMES if hasattr(source, each)}
    given = {each: value for each, value in given.items() if not inspect.ismodule(value)}
    if "analyse" not in given and hasattr(source, "analyze"):
        given["analyse"] = source.analyze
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
    study = Study.of(SimpleNamespace(**given), name=name, version=version)
    if bypasses_rng(study.generate):
        raise InputError(
            f"in the study {name}, `generate` draws from a generator of its own, so its replicates would "
            "repeat, or could not be reproduced. Draw from its first argument, `rng`."
        )
    return replace(study, measures=declared.measures_of(study))


def _wanted(name: str, value: Any) -> str | None:
    """What an optional name must be, if this value is not that."""
    if name in _HOOKS and value is not None:
        try:
            inspect.signature(value).bind(*_HOOKS[name])
        except (TypeError, ValueError):
            return f"a function of ({', '.join(_HOOKS[name])})"
    if name == "columns" and value is not None:
        typed = isinstance(value, Mapping) and all(t in (bool, int, float, str) for t in value.values())
        return None if typed else "a dict from each result's name to bool, int, float or str"
    if name == "block_size" and not (callable(value) or (isinstance(value, int) and value > 0)):
        return "a positive whole number, or a function of the cell"
    return "true or false" if name in ("threads", "part_blocks") and not isinstance(value, bool) else None
