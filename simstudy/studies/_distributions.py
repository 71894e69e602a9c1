"""The `distribution` axis: observations from the mixture families, scaled to mean 0 and covariance I."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from simstudy.engine.design import axes
from simstudy.engine.design.axes import Level
from simstudy.kernels.jit import kernel
from simstudy.kernels.variates import normal
from simstudy.mixture.families import BETA, FAMILIES, GAMMA, TWO_POINT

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
    """An axis of the families, with each option but `without`. It refuses an infinite covariance."""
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


def standardised(level: Level, rng: np.random.Generator, size: tuple[int, int, int]) -> np.ndarray:
    """Draw samples (replicates, N, n) with mean 0 and covariance I, equally skewed in each variable.

    With λ along the unit vector e = (1, ..., 1)/√n, the family's mean is me and its covariance vI − m²ee'.
    """
    family, (skewness, nu) = FAMILIES[level.kind], shape(level)
    shift, spread = family.moments(nu)
    mean, rows = shift * skewness / math.hypot(1, skewness), np.empty(size)
    _draw(rng, family.law.code, np.array(nu, float), family.skewed, float(skewness), mean, spread, rows)
    return rows


@kernel
def _draw(
    rng: Any,
    law: int,
    nu: np.ndarray,
    skewed: bool,
    skewness: float,
    mean: float,
    spread: float,
    out: np.ndarray,
) -> None:
    """Take from `rng` what `Family.draw` does, for one sample after another, and standardise it."""
    (n_obs, n), source = out.shape[1:], rng.bit_generator
    factors, e = np.ones(n_obs), 1 / math.sqrt(n)
    scale, stretch = 1 / math.sqrt(spread), 1 / math.sqrt(1 - mean**2 / spread)
    for rows in out:
        for t in range(n_obs):
            for i in range(n):
                rows[t, i] = normal(source)
        for t in range(n_obs):
            if law == GAMMA:
                factors[t] = 1 / math.sqrt(rng.gamma(nu[0] / 2, 2 / nu[0]))
            elif law == BETA:
                factors[t] = 1 / math.sqrt(rng.power(nu[0]))
            elif law == TWO_POINT:
                factors[t] = 1 / math.sqrt(nu[1]) if rng.random() < nu[0] else 1.0
        for t in range(n_obs):
            factor, shift, along = factors[t], 0.0, 0.0
            if skewed:
                for i in range(n):
                    along += rows[t, i]
                factor = math.copysign(factor, along * e * skewness - normal(source))
                along *= e * factor
                shift = ((along - mean) * stretch - along) * e
            for i in range(n):
                rows[t, i] = (rows[t, i] * factor + shift) * scale
