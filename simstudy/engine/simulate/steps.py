"""Calling a study's `generate` and `analyse` for one block of a cell's replicates."""

from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from functools import partial
from typing import Any

import numpy as np

from simstudy.engine.design.axes import python_name
from simstudy.engine.design.study import Settings, Study, key, values
from simstudy.engine.simulate.outcomes import describe, snapshot
from simstudy.engine.simulate.streams import stream
from simstudy.engine.simulate.values import SCALARS
from simstudy.engine.simulate.watch import Step, attempt


class Steps:
    """A study's two functions, bound to one cell and its arms. In a plain study, a block is one replicate.

    `generate` and `analyse` call the study directly. `run` adds error handling, timing and supervision.

    Attributes:
        each_arm: Each arm's analysis, with the `seconds` of its calls.
        sizes: The number of replicates in each of those calls.
    """

    def __init__(self, study: Study, seed: int, cell: Settings, arms: Sequence[Settings]) -> None:
        self.study, self.cell, self.arms, self.block = study, cell, arms, study.block(cell)
        self._seed, self._cell_id = seed, key(cell)
        self.vectorised, self.together = study.vectorised, "arms" in study.parameters["analyse"]
        self.wants_rng = "rng" in study.parameters["analyse"]
        self._generate = self._bound("generate", {})
        self._analysers = [self._bound("analyse", {**values(arm), "arms": [arm]}) for arm in arms]
        self._drawing = self._step(self.generate, "generate")
        self._all_arms = self._step(partial(self._call, self._bound("analyse", {"arms": list(arms)})), "all")
        self.each_arm = [self._step(self._analyse, f"arm {key(arm)}", arm) for arm in arms]
        self.sizes: list[int] = []

    def _bound(self, step: str, extra: Mapping[str, Any]) -> Callable[..., Any]:
        offered = {**values(self.cell), "cell": self.cell, **extra}
        wanted = [name for name in self.study.parameters[step] if python_name(name) in offered]
        return partial(getattr(self.study, step), **{name: offered[python_name(name)] for name in wanted})

    def _step(self, function: Callable[..., Any], name: str, arm: Settings | str = "") -> Step:
        cell = self.cell
        return Step(function, name, lambda: f"{key(cell)} " + ", ".join(filter(None, (str(cell), str(arm)))))

    def generate(self, block: int, size: int) -> Any:
        rng = stream(self._seed, self._cell_id, block)
        return self._generate(rng, size=size) if self.vectorised else self._generate(rng)

    def analyse(self, data: Any, block: int, arm: int) -> Any:
        result = self._call(self._analysers[arm], block, data)
        return result[0] if self.together else result

    def _call(self, analyse: Callable[..., Any], block: int, data: Any) -> Any:
        if self.wants_rng:
            return analyse(data, rng=stream(self._seed, self._cell_id, block, "analyse"))
        return analyse(data)

    def _analyse(self, block: int, data: Any, arm: int) -> Any:
        """`analyse` as a `Step` calls it. The usual case takes the shortest way."""
        if self.wants_rng or self.together:
            return self.analyse(data, block, arm)
        return self._analysers[arm](data)

    def run(self, block: int, size: int, caught: list[Any]) -> list[tuple[Any, str | None]]:
        """Return each arm's result, or the exception that it raised, with its first warning.

        `caught` is the list to which Python appends warnings.
        """
        data = self._drawing(block, size)
        drawing = _first(caught) if caught else None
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

    def _copy(self, data: Any, block: int, size: int, caught: list[Any]) -> Any:
        """Data that one arm may sort in place. What has no copy, such as an iterator, is drawn again."""
        own = attempt(_copied, data)
        return self._drawn_again(block, size, caught) if isinstance(own, BaseException) else own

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
    return data if type(data) in SCALARS else deepcopy(data)
