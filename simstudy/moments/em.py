"""The maximum-likelihood mean and covariance matrix of incomplete rows, by the EM algorithm.

The algorithm is that of Dempster, Laird and Rubin (1977). `em_estimates` has the sampling errors.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol, TypeVar

import numpy as np

from simstudy.errors import InputError
from simstudy.moments.patterns import Expectation, Patterns

EXACT_VARIABLES = 50
"""The information matrix has side n(n + 3)/2, so it is formed only up to this n."""
_LEAST_UNEXPLAINED = 1e-8


class NotConverged(InputError):
    """The likelihood of the incomplete rows has no maximum that EM can find."""


class _EStep(Protocol):
    @property
    def log_likelihood(self) -> float: ...


Result = TypeVar("Result", bound=_EStep)


def em(values: np.ndarray) -> "Em":
    """Fit the saturated normal model to `values` (N, n), which has NaN for missing.

    >>> em(np.array([[0, 0], [1, 2], [2, 1], [3, 3], [9, np.nan]])).mean.round(3)
    array([3. , 2.7])
    """
    patterns = Patterns(values)
    with np.errstate(all="ignore"):
        ones = np.ones(len(values))
        mean = ones @ np.where(patterns.missing, 0, values) / patterns.answers
        scale = np.sqrt(ones @ np.where(patterns.missing, 0, values - mean) ** 2 / patterns.answers)
    if not (scale > 0).all():
        raise NotConverged("EM needs two different values in each column")

    def step(at: np.ndarray) -> tuple[Expectation, np.ndarray]:
        found = patterns.expect(at[0], at[1:])
        if not (found.precision.diagonal() * at[1:].diagonal()).max() < 1 / _LEAST_UNEXPLAINED:
            raise np.linalg.LinAlgError
        return found, _stacked(found.mean, (found.covariance + found.covariance.T) / 2)

    start, units = _stacked(mean, np.diag(scale**2)), _stacked(scale, scale * scale[:, None])
    try:
        return Em(squarem(step, start, units))
    except np.linalg.LinAlgError:
        raise NotConverged(
            "EM did not converge: the covariance matrix became singular. Either a column is a combination of "
            "others, or too few rows have the same columns filled in"
        ) from None


def squarem(
    step: Callable[[np.ndarray], tuple[Result, np.ndarray]],
    point: np.ndarray,
    units: np.ndarray,
    *,
    tolerance: float = 1e-8,
    cycles: int = 300,
) -> Result:
    """Iterate EM, extrapolating from every two steps (Varadhan and Roland 2008), and return the last E step.

    Args:
        step: Gives the E step at a point, and the next point. It raises `LinAlgError` at an impossible one.
        point: The start.
        units: The scale of each of its entries. It stops once no step is above `tolerance` of those.
    """
    for _ in range(cycles):
        found, once = step(point)
        if abs((once - point) / units).max() < tolerance:
            return found
        found, twice = step(once)
        move, curve = once - point, twice - 2 * once + point
        length = max(1.0, float(np.linalg.norm(move / units) / (np.linalg.norm(curve / units) + 1e-300)))
        try:
            leap, point = step(point + 2 * length * move + length**2 * curve)
            if leap.log_likelihood < found.log_likelihood - 1e-6:
                point = twice
        except np.linalg.LinAlgError:
            point = twice
    raise NotConverged(
        f"EM did not converge in {3 * cycles} steps: too few rows have the same columns filled in"
    )


def _stacked(mean: np.ndarray, covariance: np.ndarray) -> np.ndarray:
    return np.concatenate([mean[None], covariance])


@dataclass(frozen=True)
class Em:
    """The estimates. `last` is the E step at the maximum."""

    last: Expectation

    @property
    def mean(self) -> np.ndarray:
        return self.last.mean

    @cached_property
    def covariance(self) -> np.ndarray:
        """(n, n), with divisor N."""
        return (self.last.covariance + self.last.covariance.T) / 2

    @property
    def log_likelihood(self) -> float:
        return self.last.log_likelihood

    @property
    def completed(self) -> np.ndarray:
        """The rows (N, n), with each gap at its expected value."""
        return self.last.completed

    @property
    def exact(self) -> bool:
        """Whether there are few enough variables to form the information matrix."""
        return len(self.mean) <= EXACT_VARIABLES
