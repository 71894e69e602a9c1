"""Putting a column on the scale on which it is most nearly normal (Box and Cox, 1964).

The curves on offer are few and rigid on purpose: a flexible one could flatten two classes into one.
"""

import math
from collections.abc import Iterator, Sequence
from operator import attrgetter
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import boxcox, ndtr, ndtri

POWERS = (0, 1 / 7, 1 / 4, 1 / 3, 1 / 2)  # folded, 1/7 makes a uniform law all but normal
SHIFTS = (0.03, 0.1, 0.2, 0.4, 0.8, 2)  # of a logarithm's origin, in median distances from the end
SWEEPS = 10
KNEES = (0.5, 1, 2, 4)  # where the inverse hyperbolic sine bends, in median deviations


class Transformed(NamedTuple):
    """A column's values z (N,) on a new scale, Σ log dz/dy, and the parameters spent on the change.

    Normal scores also have `intervals` (2, N): the range of z that each value's `step` covers.
    """

    values: np.ndarray
    log_jacobian: float = 0.0
    n_params: int = 0
    intervals: np.ndarray | None = None
    step: float = 0.0

    @property
    def bic(self) -> float:
        """The column's BIC, on its old scale, if z is normal."""
        n = len(self.values)
        deviance = n * (1 + math.log(2 * math.pi * self.values.var())) - 2 * self.log_jacobian
        return deviance + (self.n_params + 2) * math.log(n)


def most_normal(column: np.ndarray, step: float, offsets: np.ndarray) -> Transformed:
    """The transformation with the best BIC, which may be none.

    The column (N,) was rounded to `step`. Each value stands for the point `offsets` (N,) into its interval.
    """
    unrounded = column + step * (offsets - 0.5)
    curves = (Transformed(z, np.log(slopes).sum(), 2) for z, slopes in _curves(unrounded))
    return min(Transformed(unrounded), _normal_scores(column, step, offsets), *curves, key=attrgetter("bic"))


def _normal_scores(column: np.ndarray, step: float, offsets: np.ndarray) -> Transformed:
    """Make the column exactly normal, at the price of a parameter for each step in its range."""
    in_steps = np.rint((column - column.min()) / step)
    _, levels, counts = np.unique(in_steps, return_inverse=True, return_counts=True)
    shares = counts / len(column)
    cumulative = np.r_[0, counts.cumsum()] / len(column)
    z = ndtri(cumulative[levels] + offsets * shares[levels])
    intervals = ndtri([cumulative[levels], cumulative[levels + 1]])
    log_slopes = np.log(shares[levels] / step) - _log_phi(z)
    return Transformed(z, log_slopes.sum(), max(round(np.ptp(column) / step) - 2, 0), intervals, step)


def joined(
    columns: Sequence[Transformed], seen: np.ndarray, labels: np.ndarray, rng: np.random.Generator
) -> Transformed:
    """Put the columns side by side, in the places (N, p) that were `seen`, and NaN elsewhere.

    Normal scores are drawn again within their intervals, given the row's label (N,) and its other values
    (Hoff, 2007). Drawn each on its own, correlated items would make a flat lump at their common floor.
    """
    z, bounds = np.zeros(seen.shape), np.multiply.outer([-np.inf, np.inf], np.ones(seen.shape))
    ordinal = [j for j, column in enumerate(columns) if column.intervals is not None]
    for j, column in enumerate(columns):
        z[seen[:, j], j] = column.values
        if j in ordinal:
            bounds[:, seen[:, j], j] = column.intervals
    log_jacobians = [column.log_jacobian for column in columns]
    for _ in range(SWEEPS if ordinal else 0):
        means = pd.DataFrame(z).groupby(labels).transform("mean").to_numpy()
        precision = np.linalg.pinv((z - means).T @ (z - means) / len(z))
        for j in ordinal:
            spread = precision[j, j] ** -0.5
            centre = z[:, j] - (z - means) @ precision[j] * spread**2
            low, high = ndtr((bounds[:, :, j] - centre) / spread)
            errors = ndtri((low + (high - low) * rng.random(len(z))).clip(1e-15, 1 - 1e-15))
            z[:, j] = (centre + spread * errors).clip(*bounds[:, :, j])
            log_slopes = np.log(spread * np.maximum(high - low, 1e-15) / columns[j].step) - _log_phi(errors)
            log_jacobians[j] = log_slopes[seen[:, j]].sum()
    return Transformed(np.where(seen, z, np.nan), sum(log_jacobians), sum(each.n_params for each in columns))


def _log_phi(z: np.ndarray) -> np.ndarray:
    return -(z**2 + math.log(2 * math.pi)) / 2


def _curves(column: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Each curve's values and slopes (N,).

    They are powers and logarithms of the distance from either end, powers folded to stretch both ends
    (Tukey, 1977), and inverse hyperbolic sines that draw both in (Johnson, 1949).
    """
    ordered = np.sort(column)
    above = column - ordered[0] + (ordered[5] - ordered[0]) / 5  # each end lies one gap beyond the data
    below = ordered[-1] - column + (ordered[-1] - ordered[-6]) / 5
    for power in POWERS:
        yield boxcox(above, power) - boxcox(below, power), above ** (power - 1) + below ** (power - 1)
    for sign, distance in ((1, above), (-1, below)):
        for power in POWERS:
            yield sign * boxcox(distance, power), distance ** (power - 1)
        for shift in np.multiply(SHIFTS, np.median(distance)):
            yield sign * np.log(distance + shift), 1 / (distance + shift)
    centred = column - np.median(column)
    for knee in np.multiply(KNEES, np.median(np.abs(centred))):
        yield np.arcsinh(centred / knee), 1 / np.hypot(centred, knee)
