"""Statistics that need all of a group's rows at once, with their Monte Carlo errors."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from simstudy.errors import InputError
from simstudy.results.measure import Z95

RESAMPLES = 200


def median(values: np.ndarray) -> tuple[float, float]:
    """The median, and its standard error from the width of its distribution-free 95% interval.

    That interval runs between the quantiles at 1/2 ± z/(2√R), for R values.
    """
    half = min(Z95 / (2 * len(values) ** 0.5), 0.5)
    lower, upper = np.quantile(values, [0.5 - half, 0.5 + half])
    error = (upper - lower) / (4 * half * len(values) ** 0.5) if len(values) > 1 else np.nan
    return float(np.median(values)), error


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
