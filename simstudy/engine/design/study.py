"""The protocol that every study follows, built in or the user's own."""

import inspect
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from operator import attrgetter
from typing import Any, NamedTuple

from simstudy.engine.design.axes import Axis, Level, config_name, inferred, python_name
from simstudy.errors import InputError, Problems, unknown

RESERVED = {
    *("cell_id", "arm_id", "replicate", "error", "warning"),
    *("measure", "mcse", "replicates"),
}
SUMMARY_COLUMNS = {"estimate", "lower", "upper"}
SUPPLIED = {"prepare": {"cell"}, "generate": {"cell", "size"}, "analyse": {"cell", "arms", "rng"}}


class Settings:
    """One value for each of some axes, read as attributes: a cell of the design, or an arm.

    A cell fixes how data are drawn. An arm fixes how they are analysed: a method, say, and its α.
    """

    def __init__(self, key: str, values: Mapping[str, Any]) -> None:
        self.__dict__.update(values)
        self._key, self._values = key, values

    def __getattr__(self, name: str) -> Any:
        """Only called for a name that is not stored, such as `N` for `n_obs`."""
        if python_name(name) not in self.__dict__:
            raise AttributeError(f"there is no axis {name!r}")
        return self.__dict__[python_name(name)]

    def __reduce__(self) -> tuple[Any, ...]:
        return Settings, (self._key, self._values)

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Settings) and self._key == other._key

    def __repr__(self) -> str:
        return ", ".join([f"{name}={value}" for name, value in labels(self).items() if value is not None])


key: Callable[[Settings], str] = attrgetter("_key")
"""Gives the `cell_id` of a cell, or the `arm_id` of an arm."""
values: Callable[[Settings], Mapping[str, Any]] = attrgetter("_values")
"""Gives the level of each axis of a cell or arm."""


def labels(settings: Settings) -> dict[str, Any]:
    """The settings as table columns hold them."""
    return {name: v.label if isinstance(v, Level) else v for name, v in values(settings).items()}


def place(*settings: Settings, without: Collection[str] = ()) -> str:
    """Words such as " at N=20, method=welch" for a message. Empty for a study without axes."""
    levels = {name: level for each in settings for name, level in labels(each).items() if level is not None}
    named = ", ".join(f"{config_name(name)}={levels[name]}" for name in levels if name not in without)
    return f" at {named}" if named else ""


@dataclass(frozen=True)
class Revision:
    """A change to the rows of some cells and arms, made after runs of the study were released.

    A run that stored such rows before the change still opens, but a design that needs them is refused.

    Attributes:
        name: Identifies the change in a run's `study.json`, so it must never be altered.
        reason: What changed, as a clause that the refusal quotes.
        applies: Takes a cell and an arm, and says whether their rows changed.
        shows_in: For a change to failed rows or rows with warnings only. It takes an Arrow table of such
            stored rows, and says whether any of them would now differ.
    """

    name: str
    reason: str
    applies: Callable[[Settings, Settings], bool] = lambda cell, arm: True
    shows_in: Callable[[Any], bool] | None = None


class EachReplicate(NamedTuple):
    """What `analyse` may return in place of a block's results, to have its replicates analysed one by one.

    `analyse(index, rng)` returns the results of the replicate with this index in the block. Each call is
    supervised, timed and seeded as in a study without blocks, so an error fails only its own row.
    """

    analyse: Callable[[int, Any], Mapping[str, Any]]


@dataclass(frozen=True, kw_only=True)
class Study:
    """A study is a module, or any object, with these names. Only the two functions are required.

    After its first argument, each function receives the axes that it names, or `cell` for all of them.

    Attributes:
        generate: `generate(rng, ...)` draws one replicate's data; with `size`, a block of that many.
        analyse: `analyse(data, ...)` returns a dict of results: scalars, or for a block, arrays of length
            `size`. None, or a masked entry, means "does not apply". NaN fails the replicate, or one
            parameter of it. With `arms` it analyses for all of them at once and returns a list of dicts.
            `rng` is a second stream.
        prepare: `prepare(rng, ...)` makes what a cell's replicates share. The others take it as `prepared`.
        volatile: The results that differ each time that they are computed, such as timings.
        ragged: Whether cells and arms may return different names. A result that is left out is then None.
        axes: What the data depend on: a default, or an `Axis`, for each name.
        more_axes: Takes a design's grids as typed, and returns further `axes`, whose names the user chose.
        methods: What only the analysis depends on. Every arm sees the same data.
        measures: What to summarise. The first is the main one, which `precision` controls.
        columns: The results' types (bool, int, float or str, or such as `list[float]` for a result with
            parameters). Found by a trial if left out.
        block_size: Replicates in a block, or a function of the cell, if `generate` takes `size`.
        part_blocks: Whether a smaller `size` gives the start of a larger one, which spares drawing the rest.
            Only for a study that never raises or warns, since either would mark a whole block.
        resolve: Takes a dict of a cell's settings, and returns it checked and completed. It may return a
            list of such dicts, if the settings stand for several cells.
        check: Takes a cell and its arms, and raises `InputError` if they cannot be run.
        cost: Takes a cell and its arms, and estimates the seconds for one replicate.
        depends: Files or folders that the functions read. Their content is part of the study's version.
        parameters: For each of the three functions, the arguments after the first that it receives.
        why_not: For a result that a measure's `when` needs to be true, what `plan` says where it is false.
        parameter_labels: Takes a cell and an arm, and gives some parameters a second name for `plan`.
        revisions: The changes to some of its rows since it was first released. A new `version` changes all.
        design: The study's own `grid`, `replicates` and `seed`, which a design may override.
        built_in: Whether the study is one of simstudy's own, with no function of a user's in it.
        warning_rules: The `WarningRules` that a user's study has set.
    """

    name: str
    version: str
    generate: Callable[..., Any]
    analyse: Callable[..., Any]
    prepare: Callable[..., Any] | None = None
    volatile: Sequence[str] = ()
    ragged: bool = False
    axes: Mapping[str, Axis] = field(default_factory=dict)
    more_axes: Callable[[Sequence[Mapping[str, Any]]], Mapping[str, Any]] | None = None
    methods: Mapping[str, Axis] = field(default_factory=dict)
    measures: Sequence[Any] = ()
    columns: Mapping[str, Any] | None = None
    block_size: int | Callable[[Settings], int] = 1000
    part_blocks: bool = False
    resolve: Callable[[dict[str, Any]], dict[str, Any] | list[dict[str, Any]]] | None = None
    check: Callable[[Settings, Sequence[Settings]], None] | None = None
    cost: Callable[[Settings, Sequence[Settings]], float] | None = None
    depends: Any = ()
    why_not: Mapping[str, str] = field(default_factory=dict)
    parameter_labels: Callable[[Settings, Settings], Mapping[str, str]] | None = None
    parameters: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    revisions: Sequence[Revision] = ()
    design: Mapping[str, Any] = field(default_factory=dict)
    built_in: bool = False
    warning_rules: Any = None

    @classmethod
    def of(cls, source: Any, *, name: str, version: str) -> "Study":
        """Read a study from a module or object, and check it."""
        given: dict[str, Any] = {
            f.name: getattr(source, f.name) for f in fields(cls) if hasattr(source, f.name)
        }
        given = {name: value for name, value in given.items() if not inspect.ismodule(value)}
        problems = Problems()
        for group in ("axes", "methods"):
            given[group] = _declared_axes(group, given.get(group, {}), problems)
        for axis in given["axes"].keys() & given["methods"].keys():
            problems.add(f"{axis!r} is in both `axes` and `methods`")
        shared = [*given["axes"], "prepared"] if given.get("prepare") else [*given["axes"]]
        known = {"generate": shared, "analyse": [*shared, *given["methods"]]}
        if given.get("prepare"):
            known["prepare"] = [*given["axes"]]
        parameters = {}
        for step, names in known.items():
            with problems.noted(f"the study {name}"):
                parameters[step] = _parameters(step, given.get(step), [*names, *SUPPLIED[step]])
        problems.raise_any()
        given.update(name=name, version=version, parameters=parameters)
        return cls(**given)

    def for_grids(self, grids: Sequence[Mapping[str, Any]]) -> "Study":
        """The study with the `more_axes` that these grids bring."""
        if self.more_axes is None:
            return self
        problems = Problems()
        added = _declared_axes("axes", self.more_axes(grids), problems)
        problems.raise_any()
        return replace(self, axes={**self.axes, **added})

    @property
    def vectorised(self) -> bool:
        return "size" in self.parameters["generate"]

    def block(self, cell: Settings) -> int:
        """How many replicates of this cell share one random stream."""
        if not self.vectorised:
            return 1
        if not callable(self.block_size):
            return self.block_size
        if key(cell) not in self._blocks:
            self._blocks[key(cell)] = self.block_size(cell)
        return self._blocks[key(cell)]

    @cached_property
    def _blocks(self) -> dict[str, int]:
        return {}

    @cached_property
    def memo(self) -> dict[str, Any]:
        """What this process has learnt or computed while running the study."""
        return {}

    @cached_property
    def named_axes(self) -> dict[str, Axis]:
        """The axes whose levels are labels for objects."""
        return {name: axis for name, axis in {**self.axes, **self.methods}.items() if axis.objects}

    def with_objects(self, settings: Settings) -> Settings:
        """A cell or arm as the study's functions see it, with each named level replaced by its object."""
        if not self.named_axes:
            return settings
        given = values(settings)
        objects = {
            name: axis.argument(given[name]) for name, axis in self.named_axes.items() if name in given
        }
        return Settings(key(settings), {**given, **objects})

    def require_free_names(self, results: Iterable[Any]) -> None:
        """Refuse a result that is named like an axis or a column of simstudy's, in any case."""
        taken = {name.lower() for name in (*RESERVED, *self.axes, *self.methods)}
        for name in results:
            if not isinstance(name, str) or name.lower() in taken:
                raise InputError(
                    f"the study returns {name!r}, which is an axis or a name simstudy uses; rename it"
                )

    def probe(self, cell: Settings) -> int:
        """How many replicates make a cell's first round. An arm that fails them all is given up.

        An arm that succeeds 5% of the time fails 200 in a row in 3.5 of 100,000 cells. One exception
        fails a whole block, so a study that may raise gets 15: if half do, the chance is about the same.
        """
        block = self.block(cell)
        return block * max(-(-200 // block), 1 if self.part_blocks else 15)


def _declared_axes(group: str, declared: Any, problems: Problems) -> dict[str, Axis]:
    if not isinstance(declared, Mapping):
        raise InputError(f"the study's `{group}` must be a dict from each name to its default")
    found = {}
    for name, default in declared.items():
        with problems.noted(f"the study's axis {name!r}"):
            if name in RESERVED.union(SUMMARY_COLUMNS, *SUPPLIED.values()):
                raise InputError("simstudy uses this name itself; choose another")
            found[python_name(name)] = inferred(default)
    return found


def _parameters(step: str, function: Any, known: list[str]) -> tuple[str, ...]:
    """The arguments, after the first, that the function wants."""
    if not callable(function):
        raise InputError(f"it has no function `{step}`")
    every = list(inspect.signature(function).parameters.values())
    if not every:
        raise InputError(f"`{step}` must take {'the data' if step == 'analyse' else 'rng'} first")
    wanted = []
    for parameter in every[1:]:
        if parameter.kind is parameter.VAR_KEYWORD:
            named = {python_name(other.name) for other in every}
            wanted += [name for name in known if name not in SUPPLIED[step] | named]
        elif python_name(parameter.name) in known:
            wanted.append(parameter.name)
        elif parameter.name == "prepared" and parameter.default is parameter.empty:
            raise InputError(f"`{step}` takes `prepared`, but there is no function `prepare` to make it")
        elif parameter.default is parameter.empty:
            raise unknown(f"argument of `{step}`", parameter.name, known)
    return tuple(wanted)
