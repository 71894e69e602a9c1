"""Statistics that need all of a group's rows at once, with their Monte Carlo errors."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from simstudy.errors import InputError
from simstudy.summary.measure import Z95

RESAMPLES = 200


def median(values: np.ndarray) -> tuple[float, float]:
    """The median, and its standard error from the width of its distribution-free 95% interval.

    That interval runs between the quantiles at 1/2 ± z/(2√R), for R values.
    """
    count, ordered = len(values), np.sort(values)
    half = min(Z95 / (2 * count**0.5), 0.5)
    lower, upper = (_quantile(ordered, share) for share in (0.5 - half, 0.5 + half))
    return _quantile(ordered, 0.5), (upper - lower) / (4 * half * count**0.5) if count > 1 else np.nan


def _quantile(ordered: np.ndarray, share: float) -> float:
    """What `np.quantile` gives, which takes thirty times as long for a few values."""
    place, weight = divmod(share * (len(ordered) - 1), 1)
    below = float(ordered[int(place)])
    return (1 - weight) * below + weight * float(ordered[int(place) + 1]) if weight else below


def bootstrap(name: str, function: Callable[[Any], float], rows: Any) -> tuple[float, float]:
    """A function of a DataFrame, and its standard deviation over resamples of the rows.

    The resamples depend only on the number of rows, so the error is the same in every run.
    """

    def of(taken: np.ndarray) -> float:
        sample = rows.take(taken)
        sample.index = rows.index
        try:
            value = function(sample)
            return np.nan if value is None else float(value)
        except Exception as error:
            raise InputError(
                f"the measure {name} must give one number, but raised {type(error).__name__}: {error}. "
                "The stored rows are safe: mend it, and run the same command again."
            ) from error

    with warnings.catch_warnings(action="ignore"):
        if np.isnan(estimate := of(np.arange(len(rows)))) or len(rows) == 1:
            return estimate, np.nan
        rng = np.random.default_rng(0)
        again = [of(rng.integers(len(rows), size=len(rows))) for _ in range(RESAMPLES)]
        return estimate, float(np.nanstd(again, ddof=1))
