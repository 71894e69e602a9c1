"""Loading a user's study from a file or an object, with its version."""

import atexit
import gc
import inspect
import sys
import warnings
from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from simstudy.engine.design.study import Study
from simstudy.engine.execute import launch
from simstudy.engine.simulate.streams import global_state_restored
from simstudy.engine.simulate.warning_rules import NUMPY_DEFAULTS, WarningRules
from simstudy.errors import InputError, listing
from simstudy.userstudy.fingerprint import Reached, canonical, digest, is_plain
from simstudy.userstudy.portable import LOADING, Portable, by_value, portable
from simstudy.userstudy.r.method import RMethod
from simstudy.userstudy.reach import reachable
from simstudy.userstudy.revisions import engine_revisions
from simstudy.userstudy.sources import MAIN, Sources, is_library
from simstudy.userstudy.syntax import ROW_NAMES
from simstudy.userstudy.validation import checked
from simstudy.userstudy.version import file_content, object_hashes, version_of


class _Loaded(NamedTuple):
    """A study's file, once it has run.

    Attributes:
        source: What holds the study's names: the file's module, or the object that it calls `study`.
        study: The study, as yet without a version.
        code: The hash of the code.
        data: The top-level data, under the words by which a message names each.
    """

    source: Any
    study: Study
    code: str
    data: dict[str, Any]

    def data_hashes(self) -> dict[str, str]:
        return {words: digest(canonical(value)) for words, value in self.data.items()}

    def all_hashes(self) -> dict[str, str]:
        """Those of the data, and of every other object that the study's functions reach."""
        module = sys.modules[MAIN]
        top_level = {name for name, value in vars(module).items() if is_plain(value)}
        reached, added = _reached(self.source, self.study, top_level)
        return object_hashes(self.study, reached.object_hashes(plain_too=True), added) | self.data_hashes()


def from_file(path: Path) -> Portable:
    sources = Sources.read(path.expanduser())
    launch.preload(sources.opening_imports())
    atexit.unregister(gc.freeze)  # the command's quick exit, which would leave the study's files unflushed
    with LOADING, sources.kept_apart():
        loaded = _executed(sources)
        hashes = loaded.all_hashes()
        reached, _ = _reached(loaded.source, loaded.study)
    # The file's own hash leaves out `study = ...`, since adding a method to a built-in study is no edit.
    code = loaded.code if inspect.ismodule(loaded.source) else [loaded.code, reached.code_hash()]
    # Lone text is mostly a time, a host or a folder, which a worker may rightly see otherwise.
    expected = tuple(
        (words, hashes[words]) for words, each in loaded.data.items() if not isinstance(each, str)
    )

    def unsteady() -> set[str]:
        with LOADING, sources.kept_apart():
            again = _executed(sources)
            return _differing(hashes, again.all_hashes()) | _moving_numbers(loaded, again)

    return portable(
        _versioned(loaded.source, loaded.study, code, Path(sources.files[0].path).parent, reached),
        recipe=lambda: (_rebuilt, (sources, expected)),
        libraries=set(filter(is_library, sources.imported())),
        objects=hashes,
        unsteady=unsteady,
    )


def _executed(sources: Sources) -> _Loaded:
    """Run the files, with one thread as in a worker, and keep the warning filters that they set."""
    name = Path(sources.files[0].path).stem
    with (
        warnings.catch_warnings(),
        np.errstate(**NUMPY_DEFAULTS),
        threadpool_limits(1),
        global_state_restored(),
    ):
        # Forked workers would otherwise agree on an unseeded draw that no later run can repeat.
        np.random.seed()  # noqa: NPY002
        before = list(warnings.filters)
        module = sources.execute()
        rules = WarningRules.of(new for new in warnings.filters if all(new is not old for old in before))
    source = _instance(module.study, name) if _holds_a_study(module) else module
    return _Loaded(source, replace(checked(source, name, ""), warning_rules=rules), *file_content(sources))


def _holds_a_study(module: ModuleType) -> bool:
    """Whether the file's study is the object that it calls `study`, and not the file itself."""
    inner = getattr(module, "study", None)
    if inspect.ismodule(inner) or not hasattr(inner, "generate"):
        return False
    return hasattr(inner, "base_version") or not hasattr(module, "generate")


def _differing(first: Mapping[str, str], second: Mapping[str, str]) -> set[str]:
    return {words for words in first if first[words] != second.get(words)}


def _moving_numbers(first: _Loaded, second: _Loaded) -> set[str]:
    """The numbers that differ between two loads, as a clock's do, perhaps by less than a hash can see."""
    numbers = {words: value for words, value in first.data.items() if isinstance(value, float)}
    return {words for words, value in numbers.items() if repr(value) != repr(second.data.get(words))}


@lru_cache(maxsize=1)
def _rebuilt(sources: Sources, expected: tuple[tuple[str, str], ...]) -> Portable:
    """A worker's copy of the study. It must have the `expected` data, but for what differs at every load."""
    with LOADING:
        loaded = _executed(sources)
        hashes = loaded.data_hashes()
        if changed := _differing(dict(expected), hashes):
            first, loaded = loaded, _executed(sources)
            changed -= _differing(hashes, loaded.data_hashes()) | _moving_numbers(first, loaded)
    if changed:
        raise InputError(
            f"{sources.files[0].path} gave other values when a worker loaded it, for "
            f"{listing(sorted(changed))}. Leave its data files unchanged during a run, sort any list made "
            "from a set, and look up inside a function whatever differs between processes or machines."
        )
    return portable(loaded.study, recipe=lambda: (_rebuilt, (sources, expected)))


# Or the study would outlive Python's builtins, without which a file such as gzip's cannot be closed.
atexit.register(_rebuilt.cache_clear)


def from_object(source: Any) -> Portable:
    """`source` is a module, a class, or any object with a study's names."""
    name = getattr(source, "name", None) or getattr(source, "__name__", type(source).__name__)
    name = "study" if name in ("__main__", "SimpleNamespace") else str(name).rpartition(".")[2]
    folder = Path(getattr(source, "__file__", None) or "").parent
    if inspect.ismodule(source) and _holds_a_study(source):
        source = source.study
    source = _instance(source, name)
    study = replace(checked(source, name, ""), warning_rules=WarningRules.of(warnings.filters))
    reached, added = _reached(source, study)
    sent = replace(study, revisions=())  # which only the command needs
    modules = [value for _, value in reached.values + reachable([*added.values()]) if inspect.ismodule(value)]
    return portable(
        _versioned(source, study, reached.code_hash(), folder, reached),
        recipe=partial(by_value, sent),
        libraries={each.__name__.partition(".")[0] for each in modules if is_library(each.__name__)},
        objects=object_hashes(study, reached.object_hashes(), added),
    )


def _reached(source: Any, study: Study, ignored: Collection[str] = ()) -> tuple[Reached, Mapping[str, Any]]:
    """What the study's functions reach. For an extended built-in study, what was added to it instead."""
    if hasattr(source, "base_version") and hasattr(source, "objects"):
        return Reached([]), source.objects
    parts = [getattr(study, each, None) for each in ROW_NAMES]
    roots = [repr(part) if isinstance(part, dict) else part for part in parts]  # `columns` holds types
    return Reached(roots, ignored), {}


def _versioned(source: Any, study: Study, code: Any, folder: Path, reached: Reached) -> Study:
    version = version_of([code, str(getattr(source, "base_version", ""))], study.depends, folder)
    calls_r = any(isinstance(value, RMethod) for _, value in reached.values)
    return replace(study, version=version, revisions=[*study.revisions, *engine_revisions(study, calls_r)])


def _instance(source: Any, name: str) -> Any:
    """An instance of a class whose functions take `self`. Any other source stays as it is."""
    generate = getattr(source, "generate", None)
    takes_self = inspect.isfunction(generate) and list(inspect.signature(generate).parameters)[:1] == ["self"]
    if not (inspect.isclass(source) and takes_self):
        return source
    try:
        return source()
    except TypeError as error:
        raise InputError(f"pass an instance of the study {name}, since it needs arguments: {error}") from None
