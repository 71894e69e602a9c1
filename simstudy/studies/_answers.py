"""The axes `items` and `missing`: how a population's latent values become the answers that are analysed."""

from collections.abc import Mapping
from itertools import pairwise
from typing import Any

import numpy as np
from scipy import special

from simstudy.engine.design.axes import Axis, Level, choice, kinds, real, whole
from simstudy.errors import InputError
from simstudy.moments.margins import MAX_CATEGORIES

_CATEGORIES = 5
_RATE = real(low=0, high=0.9)


def _thresholds(typed: Any) -> str | list[float]:
    if not isinstance(typed, list):
        return choice(["equal", "skewed", "opposed"]).parse(typed)
    cuts = [real(low=-8, high=8).parse(cut) for cut in typed]
    if not 0 < len(cuts) < MAX_CATEGORIES or any(low >= high for low, high in pairwise(cuts)):
        raise InputError(f"give 1 to {MAX_CATEGORIES - 1} increasing numbers, such as [-1, 0, 1.5]")
    return cuts


_ORDINAL = {
    "categories": whole(_CATEGORIES, low=2, high=MAX_CATEGORIES),
    "thresholds": Axis(_thresholds, str, "equal"),
}
_ITEMS = kinds({"continuous": {}, "ordinal": _ORDINAL})
_MECHANISMS = kinds({"mcar": {"rate": _RATE}, "mar": {"rate": _RATE}})


def _items(typed: Any) -> Level:
    level = _ITEMS.parse(typed)
    if not isinstance(cuts := level.options.get("thresholds"), list):
        return level
    if typed.get("categories", len(cuts) + 1) != len(cuts) + 1:
        raise InputError(f"{len(cuts)} thresholds make {len(cuts) + 1} categories, not {typed['categories']}")
    return Level(level.kind, {"thresholds": cuts}, level.name)


def _missing(typed: Any) -> Level:
    """A bare rate means missing completely at random, and is its own label."""
    level = _MECHANISMS.parse(typed if isinstance(typed, Mapping | str) else {"kind": "mcar", "rate": typed})
    rate = level.options["rate"]
    return level if level.kind == "mar" and rate else Level("mcar", {"rate": rate}, level.name or f"{rate:g}")


ITEMS = Axis(_items, str, "continuous")
MISSING = Axis(_missing, str, 0)


def thresholds(items: Level, n: int, k: int) -> np.ndarray:
    """Where each of n ordinal items is cut, (n, C − 1), in standard deviations from its mean.

    `equal` makes the C categories of a normal variable equally likely, and `skewed` cuts it at 2/C, 4/C, ...
    `opposed` mirrors those cuts in every second run of k items, so that each factor has both kinds.

    >>> thresholds(ITEMS.parse({"kind": "ordinal", "categories": 4, "thresholds": "opposed"}), 2, 1)
    array([[ 0.5,  1. ,  1.5],
           [-1.5, -1. , -0.5]])
    """
    kind, categories = items.options.get("thresholds", "equal"), items.options.get("categories", _CATEGORIES)
    if isinstance(kind, list):
        return np.tile(kind, (n, 1))
    shares = np.arange(1, categories) / categories
    cuts = special.ndtri(shares) if kind == "equal" else 2 * shares
    mirrored = (np.arange(n) // k % 2 == 1) & (kind == "opposed")
    return np.where(mirrored[:, None], -cuts[::-1], cuts)


def categorised(latent: np.ndarray, cuts: np.ndarray) -> np.ndarray:
    """The categories, from 1, of values (replicates, N, n) that are cut at `cuts` (n, C − 1)."""
    flat = latent.reshape(len(latent), -1)  # long rows compare much faster than rows of n
    codes = np.ones(flat.shape, np.uint8)
    for cut in cuts.T:
        codes += (flat > np.tile(cut, latent.shape[1])).view(np.uint8)
    return codes.reshape(latent.shape).astype(float)


def check_missing(missing: Level, n: int) -> None:
    """Raise `InputError` if the rate cannot be reached while the first variable stays complete."""
    if missing.kind == "mar" and missing.options["rate"] >= (n - 1) / n:
        raise InputError(
            f"missing={missing.label} keeps the first of n={n} variables complete, so its rate must be "
            f"under {(n - 1) / n:.3g}"
        )


def gaps(missing: Level, rng: np.random.Generator, rows: np.ndarray) -> np.ndarray:
    """Mark the values of `rows` (replicates, N, n) that go missing, a share `rate` of them on average.

    Under `mar` the first variable is complete, and the chance that another is missing rises in a straight
    line with the row's rank on the first, as steeply as the rate allows.
    """
    chance = missing.options["rate"]
    if missing.kind == "mar":
        from scipy.stats import rankdata

        n_obs, n = rows.shape[1:]
        mean, ranks = chance * n / (n - 1), rankdata(rows[:, :, :1], axis=1)
        chance = (mean + min(mean, 1 - mean) * (2 * ranks - n_obs - 1) / n_obs) * (np.arange(n) > 0)
    return rng.random(rows.shape) < chance
