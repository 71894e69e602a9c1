"""A study in a form that workers can be sent."""

import io
import pickle
import sys
import threading
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, fields, replace
from functools import cached_property, lru_cache
from types import FunctionType, ModuleType
from typing import Any

import cloudpickle

from simstudy.engine.design.study import Study
from simstudy.engine.simulate.streams import GLOBAL_GENERATORS
from simstudy.errors import InputError
from simstudy.userstudy.sources import is_library

LOADING = threading.RLock()
"""Held while a study is loaded or pickled, since both change what the process has imported or registered."""
_CACHED_FUNCTION = type(lru_cache(len))


@dataclass(frozen=True, kw_only=True)
class Portable(Study):
    """A study that pickles as a recipe for building it again.

    Attributes:
        recipe: Returns a function and its arguments, which build the study in another process.
        libraries: The packages that a user's study imports. None for a built-in study.
        objects: The hash of each object that a user's study uses, and that its version leaves out.
        unsteady: Loads a study's file again, and returns those `objects` that differ at every load.
    """

    recipe: Callable[[], tuple[Any, ...]]
    libraries: Collection[str] | None = None
    objects: Mapping[str, str] = field(default_factory=dict)
    unsteady: Callable[[], set[str]] = set

    def __reduce__(self) -> tuple[Any, ...]:
        return _built, (*self.recipe(), self.version)


def _built(build: Callable[..., Study], arguments: tuple[Any, ...], version: str) -> Study:
    """The sender's `version` is kept: after an edit has been admitted, it is that of the run's first rows."""
    return replace(build(*arguments), version=version)


def portable(study: Study, **more: Any) -> Portable:
    """The study, with the further attributes of a `Portable`."""
    return Portable(**{each.name: getattr(study, each.name) for each in fields(Study)}, **more)


def by_value(study: Study) -> tuple[Any, ...]:
    """The recipe of a study that is an object: its own pickle."""
    with LOADING:
        pickler = _Pickler(content := io.BytesIO())
        try:
            pickler.dump(study)
            return _unpickled, (content.getvalue(),)
        except (TypeError, pickle.PicklingError) as error:
            raise InputError(f"the study {study.name} cannot be sent to workers ({error})") from None
        finally:
            for module in pickler.registered:
                cloudpickle.unregister_pickle_by_value(module)


def _unpickled(content: bytes) -> Portable:
    study = pickle.loads(content)
    return portable(study, recipe=lambda: (_unpickled, (content,)))


class _Pickler(cloudpickle.Pickler):
    """Pickles the user's modules by content, since a worker may be unable to import them.

    It also takes their `lru_cache` and `cached_property`, which cloudpickle alone cannot.
    """

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.registered: list[ModuleType] = []

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, _CACHED_FUNCTION) and not is_library(value.__module__):
            return _cached, (value.__wrapped__, value.cache_parameters())
        for number, generator in enumerate(GLOBAL_GENERATORS):
            if value is generator:
                return _global_generator, (number,)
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


def _global_generator(number: int) -> Any:
    return GLOBAL_GENERATORS[number]


def _cached(function: Callable[..., Any], options: dict[str, Any]) -> Callable[..., Any]:
    return lru_cache(**options)(function)
