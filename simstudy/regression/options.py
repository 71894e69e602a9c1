"""Checking the options of `fit`."""

from numbers import Integral, Real
from typing import Any

import numpy as np

from simstudy.errors import Problems, unknown
from simstudy.regression.criteria import CRITERIA
from simstudy.regression.methods import METHODS, Settings

MOST_FOLDS = 1_000
_USED_BY = {
    "penalty": ("ridge", "lasso"),
    "components": ("pcr",),
    "on": ("pcr",),
    "criterion": ("forward", "backward"),
    "vif_limit": ("vif",),
}
_RANGES: dict[str, tuple[type, Any, str]] = {
    "penalty": (Real, lambda value: 0 <= value < np.inf, "a number from 0 up"),
    "components": (Integral, lambda value: value >= 1, "a whole number from 1 up"),
    "vif_limit": (Real, lambda value: value > 1, "a number above 1"),
    "folds": (Integral, lambda value: 2 <= value <= MOST_FOLDS, f"a whole number from 2 to {MOST_FOLDS:,}"),
    "seed": (Integral, lambda value: value >= 0, "a whole number from 0 up"),
    "level": (Real, lambda value: 0 < value < 1, "between 0 and 1"),
}


def checked(method: str, options: dict[str, Any], folds: int, seed: int, level: float) -> Settings:
    """Check the options. One that the method would ignore is an error."""
    problems = Problems()
    given = {name: value for name, value in options.items() if value is not None}
    values = given | {"method": method, "folds": folds, "seed": seed, "level": level}
    for name, known in {
        "method": METHODS,
        "criterion": CRITERIA,
        "on": ("correlation", "covariance"),
    }.items():
        if name in values and values[name] not in known:
            problems.add(unknown(_option(name), values[name], known))
    for name, (kind, allowed, wording) in _RANGES.items():
        if name in values and not (isinstance(values[name], kind) and allowed(values[name])):
            problems.add(f"{_option(name)} must be {wording}, not {values[name]!r}")
    for name in given:
        if method in METHODS and method not in _USED_BY[name]:
            problems.add(f"{_option(name)} is for --method {' or '.join(_USED_BY[name])}, not {method}")
    problems.raise_any()
    return Settings(given=given.pop("penalty", given.pop("components", None)), **given)


def _option(name: str) -> str:
    return "--" + name.replace("_", "-")
