"""Axes: what a study lets a design vary, and how each value is checked."""

import hashlib
import json
import math
from collections.abc import Callable, Hashable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np

from simstudy.errors import InputError, unknown

REQUIRED: Any = ...


@dataclass(frozen=True)
class Axis:
    """One dimension of a design.

    Attributes:
        parse: Turns a value as typed into its canonical form, or raises `InputError`. It returns a list
            for a value that stands for several levels.
        dtype: The type of the stored column.
        default: A value, a list of values, `REQUIRED`, or None for an axis that is left unset.
        if_ignored: The reason for refusing a grid that gives this axis several levels, although the study's
            `resolve` sets it to None in every cell. Without a reason, those cells are merged.
        objects: For an axis made by `named`, the object that each label stands for.
    """

    parse: Callable[[Any], Any]
    dtype: type
    default: Any = REQUIRED
    if_ignored: str | None = None
    objects: Mapping[str, Any] | None = field(default=None, repr=False, compare=False)

    def argument(self, level: Any) -> Any:
        """What a study's functions receive for a level: the object that it names, or else the level."""
        return level if self.objects is None or level is None else self.objects[level]


@dataclass(frozen=True)
class Level:
    """A value with settings of its own, such as a band graph and its width, or a matrix."""

    kind: str
    options: Mapping[str, Any] = field(default_factory=dict, compare=False)
    name: str | None = field(default=None, compare=False)
    key: str = field(init=False, repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "key", self.kind + json.dumps(self.options, sort_keys=True))

    @cached_property
    def label(self) -> str:
        """How tables show the level. It plays no part in the level's identity."""
        if self.name or not self.options:
            return self.name or self.kind
        shown = ", ".join(f"{option}={value}" for option, value in self.options.items())
        return f"{self.kind}({shown if len(shown) <= 40 else self.digest})"

    @property
    def digest(self) -> str:
        return hashlib.sha256(self.key.encode()).hexdigest()[:6]

    def as_typed(self) -> Any:
        """The level as a config file would give it."""
        named = {"name": self.name} if self.name else {}
        return {"kind": self.kind, **self.options, **named} if self.options or named else self.kind


def config_name(axis: str) -> str:
    """Configs say `N`; tables and Python say `n_obs`, since SQL engines cannot tell `N` from `n`."""
    return "N" if axis == "n_obs" else axis


def python_name(axis: str) -> str:
    return "n_obs" if axis == "N" else axis


def whole(default: Any = REQUIRED, *, low: float = -(2**63), high: float = 2**63 - 1) -> Axis:
    """An axis of whole numbers from `low` to `high`.

    >>> whole(10, low=2).parse(1e2)
    100
    """

    def parse(value: Any) -> int:
        if _number(value) != int(value):
            raise InputError(f"{value!r} is not a whole number")
        if not low <= value <= high:
            raise InputError(f"{value!r} is " + (f"below {low:,}" if value < low else f"above {high:,}"))
        return int(value)

    return Axis(parse, int, default)


def real(
    default: Any = REQUIRED, *, low: float = -math.inf, high: float = math.inf, closed: bool = True
) -> Axis:
    """An axis of finite numbers between `low` and `high`, which are allowed themselves if `closed`.

    >>> real(0.5, low=0, high=1).parse(0.1 + 0.2)
    0.3
    """

    def parse(value: Any) -> float:
        number = _number(value)
        if not (low <= number <= high if closed else low < number < high):
            left, right = "[]" if closed else "()"
            raise InputError(f"{value!r} is outside {left}{low:g}, {high:g}{right}")
        return float(f"{number:.15g}") + 0.0  # 0.1 + 0.2 from a range is the 0.3 that a user types

    return Axis(parse, float, default)


def flag(default: Any = REQUIRED) -> Axis:
    """An axis that is true or false.

    >>> flag(False).parse(True)
    True
    """

    def parse(value: Any) -> bool:
        if not isinstance(value, bool):
            raise InputError(f"{value!r} is neither true nor false")
        return value

    return Axis(parse, bool, default)


def text(default: Any = REQUIRED) -> Axis:
    """An axis of any labels.

    >>> text("usual").parse(2020)
    '2020'
    """

    def parse(value: Any) -> str:
        if not isinstance(value, str | Real) or isinstance(value, bool):
            raise InputError(f"{value!r} is not text")
        return str(value)

    return Axis(parse, str, default)


def choice(names: Iterable[str], default: Any = REQUIRED) -> Axis:
    """An axis of labels from a fixed list.

    >>> choice(["mean", "median"], "mean").parse("median")
    'median'
    """
    known = list(names)

    def parse(value: Any) -> str:
        if value not in known:
            raise unknown("value", value, known)
        return value

    return Axis(parse, str, default)


def named(objects: Mapping[Any, Any], default: Any = REQUIRED) -> Axis:
    """An axis of any objects, such as estimators or vectors. By default, all of them are run.

    Designs and tables use the labels, and the study's functions receive the objects.

    >>> beta = named({"sparse": [1, 0, 0], "dense": [1, 1, 1]})
    >>> beta.default, beta.argument("dense")
    (['sparse', 'dense'], [1, 1, 1])
    """
    if not (isinstance(objects, Mapping) and objects):
        raise InputError('named takes a dict from each label to its object, such as {"ols": model}')
    labelled = {text().parse(label): each for label, each in objects.items()}
    by_content: dict[Hashable, str] = {}

    def parse(value: Any) -> str:
        if isinstance(value, str | Real) and str(value) in labelled:
            return str(value)
        if not by_content:  # a table of scenarios may hold the object itself
            by_content.update({content_of(each): label for label, each in reversed(labelled.items())})
        if content_of(value) not in by_content:
            raise unknown("value", value, labelled)
        return by_content[content_of(value)]

    return Axis(parse, str, list(labelled) if default is REQUIRED else default, objects=labelled)


def content_of(level: Any) -> Hashable:
    """A key that is the same for equal numbers, texts or arrays, and otherwise for the same object alone."""
    if isinstance(level, str | Real | list | tuple | np.ndarray):
        with suppress(ValueError, TypeError):  # it is ragged, or its items have no hash
            array = np.asarray(level)
            content = array.shape, tuple(array.ravel().tolist())
            hash(content)
            if np.array_equal(array, array):  # so it has no NaN
                return content
    return id(level)


def kinds(known: Mapping[str, Mapping[str, Axis]], default: Any = REQUIRED) -> Axis:
    """An axis of `Level`s, typed as `band` or `{kind: band, width: 3}`. `known` gives each kind's options.

    A level keeps only the options that differ from their defaults, so a new option changes no `cell_id`.

    >>> kinds({"band": {"width": whole(2)}}).parse({"kind": "band", "width": 3}).label
    'band(width=3)'
    """

    def parse(value: Any) -> Level:
        typed = dict(value) if isinstance(value, Mapping) else {"kind": value}
        if "kind" not in typed:
            raise InputError(f"{value!r} needs a 'kind', one of: {', '.join(known)}")
        kind, name = choice(known).parse(typed.pop("kind")), typed.pop("name", None)
        for option in typed:
            if option not in known[kind]:
                raise unknown(f"option of {kind}", option, [*known[kind], "name"])
        options = {}
        for option, axis in known[kind].items():
            if option not in typed and axis.default is REQUIRED:
                raise InputError(f"{kind} needs {option!r}")
            try:
                if option in typed and (parsed := axis.parse(typed[option])) != axis.default:
                    options[option] = parsed
            except InputError as error:
                raise InputError(f"{option} of {kind}: {error}") from None
        return Level(kind, options, name and str(name))

    return Axis(parse, str, default)


def inferred(default: Any) -> Axis:
    """The axis that a bare default means. A list of labels allows only those, and any other its type."""
    if isinstance(default, Axis):
        return default
    if isinstance(default, Mapping):
        return named(default)
    several = isinstance(default, list | tuple | range)
    values = list(default) if several else [default]
    default = values if several else default
    for dtype, axis in ((bool, flag), (int, whole), (Real, real), (str, text)):
        if values and all(isinstance(value, dtype) for value in values):
            return choice(values, default) if several and dtype is str else axis(default)
    raise InputError(
        f"the default {default!r:.80} must be a number, a label, true or false, or a list of one kind. "
        'Give other objects a label each, as in simstudy.axes.named({"first": ..., "second": ...}).'
    )


def _number(value: Any) -> float:
    if isinstance(value, str):
        raise InputError(f"{value!r} is text, not a number")
    if isinstance(value, bool) or not isinstance(value, Real) or not -1e308 < float(value) < 1e308:
        raise InputError(f"{value!r} is not a finite number")
    return value  # type: ignore[return-value]
