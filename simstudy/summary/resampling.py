"""Statistics that need all of a group's rows at once, with their Monte Carlo errors."""

import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import pandas as pd

from simstudy.engine.store.schema import ranges
from simstudy.errors import InputError
from simstudy.summary.measure import Z95

RESAMPLES = 200


def medians(values: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each group's median, and its standard error from the width of its distribution-free 95% interval.

    That interval runs between the quantiles at 1/2 ± z/(2√R), for R values. The groups follow one another in
    `values`, with these positive `counts`.
    """
    ordered, starts = values.astype(float), counts.cumsum() - counts
    for start, count in zip(starts.tolist(), counts.tolist(), strict=True):
        ordered[start : start + count].sort()

    def quantiles(share: np.ndarray | float) -> np.ndarray:
        place, weight = np.divmod(share * (counts - 1), 1)
        below = starts + place.astype(int)
        between = (1 - weight) * ordered[below] + weight * ordered[below + (weight > 0)]
        return np.where(weight > 0, between, ordered[below])

    half = np.minimum(Z95 / (2 * np.sqrt(counts)), 0.5)
    errors = (quantiles(0.5 + half) - quantiles(0.5 - half)) / (4 * half * np.sqrt(counts))
    return quantiles(0.5), np.where(counts > 1, errors, np.nan)


def bootstrap(name: str, function: Callable[[Any], Any], rows: pd.DataFrame) -> tuple[float, float]:
    """A function of a DataFrame, and its standard deviation over resamples of the rows (Efron, 1979).

    The resamples depend only on the number of rows, so the error is the same in every run.
    """

    def of(taken: np.ndarray) -> float:
        sample = rows.take(taken)
        sample.index = rows.index
        with _blamed(name, "one number"):
            return _number(function(sample))

    with warnings.catch_warnings(action="ignore"):
        if np.isnan(estimate := of(np.arange(len(rows)))) or len(rows) == 1:
            return estimate, np.nan
        return estimate, float(np.nanstd([*map(of, _resamples(len(rows)))], ddof=1))


def joint_bootstrap(
    name: str, function: Callable[[Any], Any], rows: pd.DataFrame
) -> dict[Any, tuple[float, float]]:
    """As `bootstrap`, for rows in the order of their `replicate`. Each replicate's rows stay together.

    The function gives a number for each level, or else one number, which is returned under None.
    """
    _, firsts, sizes = np.unique(rows["replicate"], return_index=True, return_counts=True)

    def of(sample: pd.DataFrame) -> dict[Any, float]:
        with _blamed(name, "one number, or a dict or Series with one for each level"):
            found = function(sample)
            by_level = found if isinstance(found, Mapping | pd.Series) else {None: found}
            return {level: _number(value) for level, value in by_level.items()}

    def resampled(taken: np.ndarray) -> pd.DataFrame:
        sample = rows.take(ranges(firsts[taken], sizes[taken])).reset_index(drop=True)
        sample["replicate"] = np.repeat(np.arange(len(taken)), sizes[taken])
        return sample

    with warnings.catch_warnings(action="ignore"):
        estimates = of(rows.copy())
        if len(sizes) == 1 or np.isnan([*estimates.values()]).all():
            return {level: (estimate, np.nan) for level, estimate in estimates.items()}
        again = [of(resampled(taken)) for taken in _resamples(len(sizes))]
        return {
            level: (estimate, float(np.nanstd([each.get(level, np.nan) for each in again], ddof=1)))
            for level, estimate in estimates.items()
        }


def _resamples(count: int) -> Iterator[np.ndarray]:
    rng = np.random.default_rng(0)
    return (rng.integers(count, size=count) for _ in range(RESAMPLES))


def _number(value: Any) -> float:
    return np.nan if value is None else float(value)


@contextmanager
def _blamed(name: str, wanted: str) -> Iterator[None]:
    """Report an error in a user's function as that of its measure."""
    try:
        yield
    except Exception as error:
        raise InputError(
            f"the measure {name} must give {wanted}, but raised {type(error).__name__}: {error}. "
            "The stored rows are safe: mend it, and run the same command again."
        ) from error


def adjusted_power(p_values: np.ndarray, null: np.ndarray, alpha: float) -> tuple[float, float]:
    """The share of p-values below the α quantile of those under the `null`, which are sorted, and its error.

    The error adds that of the share to that of the quantile. The latter is read from the shares at the ends
    of the quantile's distribution-free 95% interval.
    """

    def power(rank: float) -> float:
        return float(np.mean(p_values < null[int(np.clip(rank, 0, len(null) - 1))]))

    rank, half = alpha * len(null) * (1 + 1e-12), Z95 * (alpha * (1 - alpha) * len(null)) ** 0.5
    share, of_quantile = power(rank), (power(rank + half + 0.5) - power(rank - half + 0.5)) / (2 * Z95)
    return share, (share * (1 - share) / len(p_values) + of_quantile**2) ** 0.5
