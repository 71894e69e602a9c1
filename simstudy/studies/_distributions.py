"""The `distribution` axis: observations from the mixture families, scaled to mean 0 and covariance I."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from simstudy.engine.design import axes
from simstudy.engine.design.axes import Level
from simstudy.mixture.families import FAMILIES

_SKEWNESS = {"skewness": axes.real(5.0, low=-1000, high=1000)}
_DF = {"df": axes.real(8.0, low=0, high=1e6, closed=False)}
# `skewness` is the length of λ. A share `contamination` of rows has its covariance divided by `precision`.
OPTIONS = {
    "normal": {},
    "t": _DF,
    "skew_normal": _SKEWNESS,
    "skew_t": _DF | _SKEWNESS,
    "skew_slash": {"nu": axes.real(3.0, low=0, high=1e6, closed=False)} | _SKEWNESS,
    "skew_cn": dict.fromkeys(("contamination", "precision"), axes.real(0.1, low=0, high=1, closed=False))
    | _SKEWNESS,
}


def family_axis(default: str, *, without: str = "") -> axes.Axis:
    """An axis of the families and their options, less the one named. It refuses an infinite covariance."""
    offered = {kind: {name: own[name] for name in own if name != without} for kind, own in OPTIONS.items()}
    kinds = axes.kinds(offered, default)

    def parse(value: Any) -> Level:
        level = kinds.parse(value)
        FAMILIES[level.kind].moments(shape(level)[1])
        return level

    return replace(kinds, parse=parse)


AXIS = family_axis("normal")


def shape(level: Level) -> tuple[float, tuple[float, ...]]:
    """The level's skewness and ν, with defaults filled in."""
    options = {name: level.options.get(name, axis.default) for name, axis in OPTIONS[level.kind].items()}
    return options.get("skewness", 0.0), tuple(options[name] for name in FAMILIES[level.kind].law.names)


def standardised(level: Level, rng: np.random.Generator, n_obs: int, n: int) -> np.ndarray:
    """Draw rows (n_obs, n) whose population mean is 0 and covariance I, equally skewed in every variable.

    With λ along the unit vector e = (1, ..., 1)/√n, the family's mean is me and its covariance vI − m²ee'.
    """
    family, (skewness, nu) = FAMILIES[level.kind], shape(level)
    shift, spread = family.moments(nu)
    axis = np.full(n, 1 / math.sqrt(n))
    rows = family.draw(rng, skewness * axis, nu, n_obs)
    if skewness:
        mean, along = shift * skewness / math.hypot(1, skewness), rows @ axis
        rows += ((along - mean) / math.sqrt(1 - mean**2 / spread) - along)[:, None] * axis[0]
    rows /= math.sqrt(spread)
    return rows
