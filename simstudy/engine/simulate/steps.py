"""Calling a study's `generate` and `analyse` for one block of a cell's replicates."""

from collections.abc import Callable, Iterator, Sequence
from copy import deepcopy
from functools import cached_property, partial
from typing import Any

import numpy as np

from simstudy.engine.design.axes import python_name
from simstudy.engine.design.study import EachReplicate, Settings, Study, key, values
from simstudy.engine.simulate.outcomes import describe, snapshot
from simstudy.engine.simulate.preparation import preparation
from simstudy.engine.simulate.streams import GLOBAL_GENERATORS, GlobalSeeding, stream
from simstudy.engine.simulate.values import SCALARS
from simstudy.engine.simulate.watch import Step, as_failure

ArmResult = tuple[Any, str | None]
"""What an arm's analysis returned, or the exception that it raised, and its first warning."""


class Steps:
    """A study's functions, bound to one cell and its arms. In a plain study, a block is one replicate.

    `generate` and `analyse` call the study directly. `run` adds error handling, timing and supervision.

    Attributes:
        together: Whether the study analyses all arms in one call.
        each_arm: Each arm's analysis, with the `seconds` of its calls.
        sizes: The number of replicates in each of those calls.
    """

    def __init__(
        self,
        study: Study,
        seed: int,
        cell: Settings,
        arms: Sequence[Settings],
        seeding: GlobalSeeding | None = None,
    ) -> None:
        self.study, self.cell, self.arms, self.block = study, cell, arms, study.block(cell)
        self._seed, self._cell_id = seed, key(cell)
        self._seeding = seeding or GlobalSeeding(active=not study.built_in)
        self.vectorised, self.together = study.vectorised, "arms" in study.parameters["analyse"]
        self._wants_rng = "rng" in study.parameters["analyse"]
        self._to_prepare = study.prepare is not None
        self._preparing_warning: str | None = None
        self._bind_functions()
        self._words = f"{key(cell)} {cell}"
        self._drawing = Step(self.generate, "generate", self._words)
        self._all_arms = Step(self._analyse_all, "all", self._words)
        self.each_arm = self._step_for_each_arm(self.analyse, "arm")
        self.sizes: list[int] = []

    def _bind_functions(self, **prepared: Any) -> None:
        arms = [self.study.with_objects(arm) for arm in self.arms]
        self._generate = self._bound("generate", prepared)
        self._analysers = [self._bound("analyse", {**values(arm), "arms": [arm], **prepared}) for arm in arms]
        self._analyser_of_all = self._bound("analyse", {"arms": arms, **prepared})

    def _bound(self, step: str, extra: dict[str, Any]) -> Callable[..., Any]:
        """One of the study's functions, given those of the cell's settings and the `extra` that it names."""
        cell = self.study.with_objects(self.cell)
        offered = {**values(cell), "cell": cell, **extra}
        wanted = [name for name in self.study.parameters[step] if python_name(name) in offered]
        return partial(getattr(self.study, step), **{name: offered[python_name(name)] for name in wanted})

    def _step_for_each_arm(self, function: Callable[..., Any], name: str) -> list[Step]:
        opening = f"{self._words}, " if values(self.cell) else self._words
        return [Step(function, f"{name} {key(arm)}", f"{opening}{arm}") for arm in self.arms]

    def _prepare(self) -> None:
        prepared = preparation(self.study, self._bound("prepare", {}), self._seed, self._cell_id)
        if prepared.error is not None:
            raise prepared.error
        self._bind_functions(prepared=prepared.value)
        self._to_prepare, self._preparing_warning = False, prepared.warning

    def generate(self, block: int, size: int) -> Any:
        if self._to_prepare:
            self._prepare()
        if self._seeding.active:
            self._seeding.seed(self._seed, self._cell_id, block, "generate")
        rng = stream(self._seed, self._cell_id, block)
        return self._generate(rng, size=size) if self.vectorised else self._generate(rng)

    def analyse(self, block: int, data: Any, arm: int) -> Any:
        if not (self._wants_rng or self.together or self._seeding.active):  # the usual case, kept short
            return self._analysers[arm](data)
        result = self._call(self._analysers[arm], block, data)
        return result[0] if self.together else result

    def _analyse_all(self, block: int, data: Any) -> Any:
        return self._call(self._analyser_of_all, block, data)

    def _call(self, analyse: Callable[..., Any], block: int, data: Any) -> Any:
        if self._seeding.active:
            self._seeding.seed(self._seed, self._cell_id, block, "analyse")
        if self._wants_rng:
            return analyse(data, rng=stream(self._seed, self._cell_id, block, "analyse"))
        return analyse(data)

    def analyse_replicate(self, replicate: int, each: EachReplicate) -> Any:
        if self._seeding.active:
            self._seeding.seed(self._seed, self._cell_id, replicate, "replicate")
        return each.analyse(replicate % self.block, stream(self._seed, self._cell_id, replicate, "replicate"))

    def results(self, block: int, size: int, arm: int, index: int = 0) -> Any:
        """Draw and analyse a block, raising any error. Of an `EachReplicate`, do the one at `index`."""
        result = self.analyse(block, self.generate(block, size), arm)
        if type(result) is EachReplicate:
            return self.analyse_replicate(block * self.block + index, result)
        return result

    def run(self, block: int, size: int, caught: list[Any]) -> list[ArmResult]:
        """Draw a block, and analyse it for each arm. Python appends warnings to the list `caught`."""
        data = self._drawing(block, size)
        drawing = _first(caught) if caught else self._preparing_warning
        if isinstance(data, BaseException):
            return [(data, drawing)] * len(self.arms)
        if self.together and len(self.arms) > 1:
            results = self._all_arms(block, data)
            if not caught and isinstance(results, list) and len(results) == len(self.arms):
                return [(snapshot(result), drawing) for result in results]
            data = self._drawn_again(block, size, caught)  # to find which arm failed or warned, go one by one
        self.sizes.append(size)
        outcomes, last = [], len(self.arms) - 1
        for arm, step in enumerate(self.each_arm):
            own = data if arm == last else self._copy(data, block, size, caught)
            result = snapshot(step(block, own, arm))
            warning = _first(caught) if caught else None
            outcomes.append((result, drawing or warning))
        return outcomes

    def run_replicate(
        self, replicate: int, results: Sequence[ArmResult], caught: list[Any]
    ) -> Iterator[tuple[int, ArmResult]]:
        """For each arm whose result from `run` is an `EachReplicate`, yield its number and its result."""
        for arm, (each, earlier_warning) in enumerate(results):
            if type(each) is EachReplicate:
                result = snapshot(self._replicate_steps[arm](replicate, each))
                warning = _first(caught) if caught else None
                yield arm, (result, earlier_warning or warning)

    @cached_property
    def _replicate_steps(self) -> list[Step]:
        return self._step_for_each_arm(self.analyse_replicate, "replicate")

    def _copy(self, data: Any, block: int, size: int, caught: list[Any]) -> Any:
        """Data that one arm may sort in place. What has no copy, such as an iterator, is drawn again."""
        try:
            return _copied(data)
        except (Exception, SystemExit) as error:
            as_failure(error)
            return self._drawn_again(block, size, caught)

    def _drawn_again(self, block: int, size: int, caught: list[Any]) -> Any:
        data = self._drawing(block, size)
        caught.clear()
        return data


def _first(caught: list[Any]) -> str:
    """Empty the list of warnings, and return the first as text."""
    warning = describe(caught[0].message)
    caught.clear()
    return warning


def _copied(data: Any) -> Any:
    """A deep copy, made quickly for the usual arrays and tuples of them."""
    if type(data) is tuple:
        return tuple(map(_copied, data))
    if type(data) is np.ndarray and not data.dtype.hasobject:
        return data.copy("K")
    if type(data) in SCALARS:
        return data
    return deepcopy(data, {id(generator): generator for generator in GLOBAL_GENERATORS})
