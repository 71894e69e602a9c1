"""Checking the options of `fit`."""

from typing import Any

from simstudy.errors import Problems, option
from simstudy.regression.criteria import CRITERIA
from simstudy.regression.methods import METHODS, Settings

MOST_FOLDS = 1_000
_USED_BY = {
    "penalty": ("ridge", "lasso"),
    "components": ("pcr",),
    "on": ("pcr",),
    "criterion": ("forward", "backward"),
    "vif_limit": ("vif",),
    "se": ("ols",),
}


def checked(method: str, folds: int, seed: int, level: float, **options: Any) -> Settings:
    """Check the options. `options` that are not None must be ones that the method uses."""
    problems = Problems()
    given = {name: value for name, value in options.items() if value not in (None, "classical")}
    problems.choice("method", method, METHODS)
    problems.choice("criterion", options["criterion"], [None, *CRITERIA])
    problems.choice("on", options["on"], [None, "correlation", "covariance"])
    problems.choice("se", options["se"], [None, "classical", "hc3", "robust", "jackknife"])
    problems.real("penalty", given.get("penalty", 0), 0)
    problems.whole("components", given.get("components", 1), 1)
    problems.real("vif_limit", given.get("vif_limit", 10), 1, closed=False)
    problems.whole("folds", folds, 2, MOST_FOLDS)
    problems.whole("seed", seed, 0)
    problems.real("level", level, 0, 1, closed=False)
    for name in given:
        if method in METHODS and method not in _USED_BY[name]:
            problems.add(f"{option(name)} is for the method {' or '.join(_USED_BY[name])}, not {method}")
    problems.raise_any()
    given.pop("se", None)
    return Settings(fixed=given.pop("penalty", given.pop("components", None)), **given)
