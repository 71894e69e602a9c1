"""`extend`: a built-in study with a user's methods or population added (docs/extend.md).

Besides a study's usual names, a built-in study's module offers

- `sample`, `score` and `estimates`, for added methods (see `_own.Scoring`);
- `own_population(cell, **parts)`, which checks a user's population and builds the study's truth from it, and
  `population_axes`, the axes that this replaces. The truth comes back to the study as `cell.own_population`;
- in the flagship only, `with_own_parts`, for a user's rank test or criterion.
"""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from importlib import import_module
from typing import Any
from uuid import uuid4

import joblib
import numpy as np

from simstudy.engine.design.axes import Axis, inferred, python_name
from simstudy.engine.design.study import EachReplicate, Settings, place, values
from simstudy.engine.execute import launch
from simstudy.errors import InputError, checked_keywords, listing, unknown
from simstudy.studies import built_in
from simstudy.studies._own import OwnFunction, Scoring

Functions = Mapping[str, Callable[..., Any]]
_FLAGSHIP = "identifiability"
_INHERITED = ("block_size", "more_axes", "why_not", "revisions")


@checked_keywords
def extend(
    study: str,
    *,
    methods: Functions | None = None,
    rank_tests: Functions | None = None,
    criteria: Functions | None = None,
    population: Callable[..., Mapping[str, Any]] | None = None,
    axes: Mapping[str, Any] | None = None,
    columns: Mapping[str, Any] | None = None,
    measures: Sequence[Any] = (),
    volatile: Sequence[str] = (),
) -> "Extension":
    """Add your own methods, or your own population, to a built-in study.

    Each function also receives the axes that it names. A method or rank test may name `rng`.

    Args:
        study: The name of a built-in study.
        methods: New levels of the axis `method`. Each is `f(sample, ...)`, and returns a dict of results.
        rank_tests: For `identifiability`, more levels of `method`. `f(sample, subset, free, ...)` returns the
            p-value of the hypothesis that the covariances between two lists of variables have rank under k.
        criteria: For `identifiability`, new levels of `criterion`. `f(kept, ...)` says whether a networkx
            graph of the kept tests certifies the model.
        population: `f(...)` returns a dict of the true parameters, in place of the study's own axes for them.
        axes: New axes for these functions, each with its default.
        columns: New results that the methods return, each with its type.
        measures: What to summarise besides the study's own measures.
        volatile: Those of the new results that cannot be repeated, such as a time.

    >>> study = extend("identifiability", methods={"always": lambda sample: {"certified": True}})
    >>> study.methods["method"].default
    ['wald', 'always']
    """
    if not isinstance(study, str) or study not in built_in():
        raise unknown("built-in study", study, built_in())
    if (rank_tests or criteria) and study != _FLAGSHIP:
        raise InputError(f"`rank_tests` and `criteria` belong to the study {_FLAGSHIP}, not to {study}")
    given = {
        "methods": methods,
        "rank_tests": rank_tests,
        "criteria": criteria,
        "axes": axes,
        "columns": columns,
    }
    for keyword, value in given.items():
        if value is not None and not (
            isinstance(value, Mapping) and all(isinstance(key, str) for key in value)
        ):
            raise InputError(f'`{keyword}` must be a dict with names as its keys, such as {{"mine": ...}}')
    if not isinstance(measures, list | tuple):
        raise InputError('`measures` must be a list, such as [mean("mine")]')
    added = {keyword: dict(value or {}) for keyword, value in given.items()}
    return Extension(
        study, added | {"population": population, "measures": list(measures), "volatile": volatile}
    )


class Extension:
    """A study that passes the built-in methods to the built-in study, and the added ones to their functions.

    Attributes:
        objects: The user's functions by role. With `base_version`, they make the study's version.
    """

    def __init__(self, name: str, added: dict[str, Any]) -> None:
        self.name, self._added = name, added
        launch.preload([f"simstudy.studies.{name}"])
        self._base: Any = import_module(f"simstudy.studies.{name}")
        self.base_version = str(self._base.version)
        for inherited in _INHERITED:
            if hasattr(self._base, inherited):
                setattr(self, inherited, getattr(self._base, inherited))
        if taken := listing(column for column in added["columns"] if column in self._base.columns):
            raise InputError(f"the study {name} already has the result {taken}; leave it out of `columns`")
        self.columns = {**self._base.columns, **added["columns"]}
        self.measures = [*self._base.measures, *added["measures"]]
        self.volatile = added["volatile"]
        self._declare_axes()
        self._read_functions()
        self._scoring = Scoring(self._base.sample, self._base.score, self._base.estimates, self.columns)
        self._built_in_cell = lru_cache(maxsize=64)(self._with_population)
        vectorised = "size" in inspect.signature(self._base.generate).parameters
        self.generate = self._generate_block if vectorised else self._generate_one
        self.part_blocks = getattr(self._base, "part_blocks", False) and not any(
            "size" in method.wanted for method in self._methods.values()
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return Extension, (self.name, self._added)

    def __repr__(self) -> str:
        return f"<the study {self.name}, with {listing(self.objects) or 'nothing added'}>"

    def _declare_axes(self) -> None:
        """A new axis shapes the data if the population names it. Otherwise it is one of the methods' axes."""
        self.axes = {python_name(name): inferred(axis) for name, axis in self._base.axes.items()}
        self.methods = dict(self._base.methods)
        new = {python_name(name): inferred(default) for name, default in self._added["axes"].items()}
        if taken := listing(name for name in new if name in self.axes or name in self.methods):
            raise InputError(f"the study {self.name} already has {taken}; give your axis another name")
        self._population, self._replaced = None, {}
        if self._added["population"] is not None:
            if not hasattr(self._base, "own_population"):
                raise InputError(f"the study {self.name} takes your population as its axis `population`")
            self._population = OwnFunction.of(
                "the population", self._added["population"], (), self.axes | new
            )
            named = set(map(python_name, self._population.wanted))
            for name in set(self._base.population_axes) - named:
                axis = self.axes.pop(name)
                self._replaced[name] = None if axis.default is None else axis.parse(axis.default)
            self.axes |= {name: new.pop(name) for name in list(new) if name in named}
        self.methods |= new
        if both := listing(self._added["methods"].keys() & self._added["rank_tests"].keys()):
            raise InputError(f"{both} is in both `methods` and `rank_tests`")
        own_methods = [*self._added["methods"], *self._added["rank_tests"]]
        for name, levels in (("method", own_methods), ("criterion", list(self._added["criteria"]))):
            if levels:
                self.methods[name] = _with_levels(name, self.methods[name], levels)

    def _read_functions(self) -> None:
        def read(keyword: str, role: str, leading: tuple[str, ...], *extra: str) -> dict[str, OwnFunction]:
            known = [*self.axes, *self.methods, *extra]
            return {
                name: OwnFunction.of(f"the {role} {name}", function, leading, known, more=has_more_axes)
                for name, function in self._added[keyword].items()
            }

        has_more_axes = hasattr(self._base, "more_axes")
        of_blocks = ["size"] if self.name == _FLAGSHIP else []
        self._methods = read("methods", "method", ("sample",), "rng", *of_blocks)
        self._rank_tests = read("rank_tests", "rank test", ("sample", "subset", "free"), "rng")
        self._criteria = read("criteria", "criterion", ("kept",))
        every = [
            *self._methods.values(),
            *self._rank_tests.values(),
            *self._criteria.values(),
            self._population,
        ]
        self.objects = {each.role: each.function for each in every if each}

    def resolve(self, settings: dict[str, Any]) -> list[dict[str, Any]]:
        resolved = (
            self._base.resolve(self._replaced | settings) if hasattr(self._base, "resolve") else settings
        )
        cells = resolved if isinstance(resolved, list) else [resolved]
        return [{name: level for name, level in cell.items() if name not in self._replaced} for cell in cells]

    def check(self, cell: Settings, arms: Sequence[Settings]) -> None:
        for arm in arms:
            if arm.method in self._methods:
                self._methods[arm.method].require([*values(cell), *values(arm)])
        cell, ours = self._built_in_cell(cell), [arm for arm in arms if not self._is_added(arm)]
        if hasattr(self._base, "check"):
            self._base.check(cell, ours)
            if len(ours) < len(arms):
                self._base.check(cell, [])  # the limits that no particular method lifts

    def _generate_one(self, rng: np.random.Generator, cell: Settings) -> Any:
        return self._base.generate(rng, self._built_in_cell(cell))

    def _generate_block(self, rng: np.random.Generator, cell: Settings, size: int) -> Any:
        return self._base.generate(rng, self._built_in_cell(cell), size)

    def analyse(
        self, data: Any, cell: Settings, arms: Sequence[Settings], rng: np.random.Generator
    ) -> list[Any]:
        cell = self._built_in_cell(cell)
        found = {arm: self._analyse_added(data, cell, arm, rng) for arm in arms if self._is_added(arm)}
        if ours := [arm for arm in arms if arm not in found]:
            seeded = {"rng": rng} if "rng" in inspect.signature(self._base.analyse).parameters else {}
            for arm, results in zip(ours, self._base.analyse(data, cell, ours, **seeded), strict=True):
                found[arm] = self._padded(results)
        return [found[arm] for arm in arms]

    def _is_added(self, arm: Settings) -> bool:
        if arm.method in self._methods or arm.method in self._rank_tests:
            return True
        return bool(self._criteria) and arm.criterion in self._criteria and self._base.takes_criterion(arm)

    def _analyse_added(self, data: Any, cell: Settings, arm: Settings, rng: np.random.Generator) -> Any:
        if arm.method in self._methods:
            return self._scoring.results(self._methods[arm.method], data, cell, arm, rng)
        own_parts = self._rank_tests.get(arm.method), self._criteria.get(arm.criterion)
        return self._padded(self._base.with_own_parts(data, cell, arm, *own_parts))

    def _padded(self, results: Any) -> Any:
        """The built-in study's results, with None for each added column."""
        if isinstance(results, EachReplicate):
            return EachReplicate(lambda index, rng: self._padded(results.analyse(index, rng)))
        return {**dict.fromkeys(self.columns), **results} if isinstance(results, Mapping) else results

    def _with_population(self, cell: Settings) -> Settings:
        """The cell as the built-in study needs it. A new key keeps caches from mistaking it."""
        if self._population is None:
            return cell
        settings = self._replaced | dict(values(cell))
        for name, axis in self.axes.items():  # `check` gets a named level's label, and the steps its object
            if axis.objects and isinstance(label := settings[name], str):
                settings[name] = axis.objects.get(label, label)
        build = partial(self._base.own_population, Settings(uuid4().hex, settings))
        try:
            population = build(**_parts(self._population.bound(**settings), build))
        except InputError as error:
            raise InputError(f"the population{place(cell)}: {error}") from None
        return Settings(uuid4().hex, settings | {"own_population": population})


def _parts(population: Callable[[], Any], build: Callable[..., Any]) -> Mapping[str, Any]:
    """What a user's population returns. It must suit the study's `build`, and be the same at every call."""
    try:
        parts, again = population(), population()
    except Exception as error:
        raise InputError(f"it raised {type(error).__name__}: {error}") from error
    signature = inspect.signature(build)
    try:
        signature.bind(**parts)
    except TypeError:
        found = listing(parts) if isinstance(parts, Mapping) else type(parts).__name__
        raise InputError(f"it must return a dict of {listing(signature.parameters)}, not {found}") from None
    if joblib.hash(parts) != joblib.hash(again):
        raise InputError("it differs from call to call. Seed its random numbers, as with default_rng(1)")
    return parts


def _with_levels(name: str, axis: Axis, levels: list[str]) -> Axis:
    """An axis of labels with further levels, which also join its default."""

    def parse(value: Any) -> Any:
        try:
            return value if value in levels else axis.parse(value)
        except InputError as error:
            raise InputError(f"{error} Your own are: {listing(levels)}.") from None

    for level in levels:
        try:
            axis.parse(level)
        except InputError:
            continue
        raise InputError(f"the study already has a {name} called {level!r}; give yours another name")
    defaults = axis.default if isinstance(axis.default, list) else [axis.default]
    return replace(axis, parse=parse, default=[*defaults, *levels])
