"""Calling a method that is added to a built-in study: a user's, or one of ours written like it."""

import inspect
from collections.abc import Callable, Collection, Mapping
from copy import deepcopy
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from simstudy.engine.design.axes import config_name, python_name
from simstudy.engine.design.study import EachReplicate, Settings, values
from simstudy.errors import InputError, listing, unknown


@dataclass(frozen=True)
class OwnFunction:
    """A function that receives some arguments by position, and then the axes that it names.

    Attributes:
        role: What messages call it, such as "the method mine".
        wanted: The names of the arguments that it receives by keyword.
        pending: Those of them that have no default, and that only a design can make axes.
    """

    role: str
    function: Callable[..., Any]
    wanted: tuple[str, ...]
    pending: tuple[str, ...] = ()

    @classmethod
    def of(
        cls, role: str, function: Any, leading: tuple[str, ...], known: Collection[str], *, more: bool = False
    ) -> "OwnFunction":
        """Check that the function takes the `leading` arguments, and needs no others but the `known` ones.

        With `more`, a design may add axes, so other arguments are left to `require`.
        """
        if not callable(function):
            raise InputError(f"{role} must be a function, not {function!r:.60}")
        try:
            signature = inspect.signature(function)
            taken = signature.bind_partial(*leading).arguments
        except ValueError:
            raise InputError(
                f"{role} does not name its arguments; call it from a function of yours"
            ) from None
        except TypeError:
            raise InputError(f"{role} must start with the arguments ({', '.join(leading)})") from None
        wanted, pending = [], []
        for name, parameter in signature.parameters.items():
            if name in taken or parameter.kind is parameter.VAR_POSITIONAL:
                continue
            if parameter.kind is parameter.VAR_KEYWORD:
                named = {"rng", "size", *map(python_name, signature.parameters)}
                wanted += [axis for axis in known if axis not in named]
            elif python_name(name) in known:
                wanted.append(name)
            elif more and name != "size":
                wanted.append(name)
                if parameter.default is parameter.empty:
                    pending.append(name)
            elif parameter.default is parameter.empty:
                raise unknown(f"argument of {role}", name, map(config_name, known))
        return cls(role, function, tuple(wanted), tuple(pending))

    def require(self, known: Collection[str]) -> None:
        """Refuse a `pending` argument that is none of the design's axes."""
        for name in self.pending:
            if name not in known:
                raise unknown(f"argument of {self.role}", name, map(config_name, known))

    def bound(self, *settings: Settings, **supplied: Any) -> Callable[..., Any]:
        """The function, given those of the settings and the `supplied` values that it names."""
        offered = {name: value for each in settings for name, value in values(each).items()} | supplied
        names = [name for name in self.wanted if python_name(name) in offered]
        return partial(self.function, **{name: offered[python_name(name)] for name in names})


@dataclass(frozen=True)
class Scoring:
    """How a study hands its data to an added method, and judges what comes back.

    Attributes:
        sample: `sample(data, cell, place)` is what the method gets for the replicate at `place` in the block.
        score: `score(found, data, cell, place)` removes the `estimates` from the dict that the method
            returned, and gives the results that follow from them and from the truth. It may name `arm`.
        columns: The study's results. The method may also return any of these itself.

    For a method that takes a whole block, `place` is None.
    """

    sample: Callable[..., Any]
    score: Callable[..., Mapping[str, Any]]
    estimates: Collection[str]
    columns: Collection[str]

    def results(
        self, method: OwnFunction, data: Any, cell: Settings, arm: Settings, rng: np.random.Generator | None
    ) -> dict[str, Any] | EachReplicate:
        """What `analyse` returns for the method's arm. One that names `size` gets the block in one call."""
        if "size" in method.wanted:
            return self._results(method, data, cell, arm, None, deepcopy(rng), size=data.size)
        return EachReplicate(partial(self._results, method, data, cell, arm))

    @cached_property
    def _score_takes_arm(self) -> bool:
        return "arm" in inspect.signature(self.score).parameters

    def _results(
        self, method: OwnFunction, data: Any, cell: Any, arm: Any, place: int | None, rng: Any, **size: int
    ) -> dict[str, Any]:
        found = method.bound(cell, arm, rng=rng, **size)(self.sample(data, cell, place))
        if not isinstance(found, Mapping) or not found:
            what = "an empty dict" if isinstance(found, Mapping) else type(found).__name__
            example = next(iter([*self.estimates, *self.columns]))
            raise TypeError(
                f'{method.role} returned {what}, not a dict of results such as {{"{example}": ...}}'
            )
        found = dict(found)
        of_arm = {"arm": arm} if self._score_takes_arm else {}
        scored = self.score(found, data, cell, place, **of_arm)
        if strange := [name for name in found if name not in self.columns]:
            raise ValueError(
                f"{method.role} returned {listing(map(repr, strange))}. Declare a new result in `columns`, "
                f"or choose from: {listing([*self.estimates, *self.columns], 20)}"
            )
        return {**dict.fromkeys(self.columns), **scored, **found}


def checked_array(name: str, given: Any, shape: tuple[int, ...] | None = None) -> np.ndarray:
    """A copy of what a user's function returned under this name, as finite floats, and of this shape."""
    try:
        found = np.asarray_chkfinite(given, float).copy()
    except (TypeError, ValueError):
        raise InputError(f"`{name}` must hold finite numbers") from None
    if shape is not None and found.shape != shape:
        raise InputError(f"`{name}` must have the shape {shape}, not {found.shape}")
    return found
