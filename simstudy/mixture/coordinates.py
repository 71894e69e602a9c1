"""Freeing the rows of their units for a fit, and turning its parameters θ back into a `Mixture`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from simstudy.data import require_independent
from simstudy.errors import InputError
from simstudy.mixture.em.parameters import LOCATION, ROOTS, SLANT, WHITENER, read_nu
from simstudy.mixture.families import Family
from simstudy.mixture.model import Mixture, polar_rotation


@dataclass(frozen=True)
class Coordinates:
    """y = centre + spread · (factor z), with `factor` (p, p) lower triangular. z has no units."""

    centre: np.ndarray
    spread: np.ndarray
    factor: np.ndarray

    @classmethod
    def sphering(cls, values: np.ndarray, names: Sequence[str]) -> "Coordinates":
        """Standardise and decorrelate the rows (N, p), in a way that neither outliers nor ties spoil.

        Collinear columns are refused. Incomplete rows cannot be rotated, so they are only standardised.
        """
        centre = np.array([_middle(column) for column in values.T])
        spread = np.array([_middle(np.abs(column[column != 0])) for column in (values - centre).T])
        standardising = cls(centre, spread, np.eye(len(centre)))
        deviations = standardising.apply(values)
        squares = np.einsum("ia,ia->i", deviations, deviations)
        complete = ~np.isnan(squares)
        if complete.all():
            covariance = _resistant_covariance(deviations, squares)
            require_independent(covariance, names)
            return replace(standardising, factor=np.linalg.cholesky(covariance))
        deviations = deviations[complete]
        if len(deviations) > 2 * len(names) + 10 and np.ptp(deviations, axis=0).all():
            require_independent(_resistant_covariance(deviations, squares[complete]), names)
        return standardising

    def apply(self, values: np.ndarray) -> np.ndarray:
        """z for rows (N, p)."""
        if not np.tril(self.factor, -1).any():  # a product would spread each NaN along its row
            return (values - self.centre) / (self.spread * self.factor.diagonal())
        return (values - self.centre) @ (np.linalg.inv(self.factor) / self.spread).T

    def mixture(self, family: Family, theta: np.ndarray, *, markov: bool) -> Mixture | None:
        """θ in the data's units, with components in rising order of their location on the first variable.

        It is None if an outlier has stretched a Σ until it is all but singular.
        """
        g, p = len(theta) - 1, len(self.centre)
        order = np.argsort(theta[:g, LOCATION, 0], kind="stable")
        components, back = theta[order, :, :p], self.spread[:, None] * self.factor
        inverse = np.linalg.inv(components[:, WHITENER:])
        lower, slant = back @ inverse, np.einsum("jab,ja->jb", inverse, components[:, SLANT])
        chances = theta[[*order, g], ROOTS][:, order] ** 2
        chances /= chances.sum(axis=1, keepdims=True)
        try:
            return Mixture(
                family.name,
                locations=self.centre + components[:, LOCATION] @ back.T,
                scales=lower @ lower.mT,
                skewness=np.einsum("jab,jb->ja", polar_rotation(lower), slant) if family.skewed else None,
                nu=read_nu(family, theta),
                weights=chances[g],
                transition=chances[:g] if markov else None,
            )
        except InputError:
            return None


def pulled_in(rows: np.ndarray) -> np.ndarray:
    """Rows (N, p) with no value further from its column's middle 80% than that is wide, if it has a width."""
    low, high = np.quantile(rows, [0.1, 0.9], axis=0)
    reach = np.where(high > low, high - low, np.inf)
    return rows.clip(low - reach, high + reach)


def _middle(values: np.ndarray) -> float:
    """The upper median of the values that are not NaN, which is one of them."""
    rank = (len(values) - np.isnan(values).sum()) // 2
    return np.partition(values, rank)[rank]


def _resistant_covariance(deviations: np.ndarray, squares: np.ndarray) -> np.ndarray:
    """The covariance (p, p), with little weight on the rows whose sum of squares is far above the usual."""
    reach = 25.0 * deviations.shape[1]
    return np.atleast_2d(np.cov(deviations.T, aweights=reach / np.maximum(squares, reach), ddof=0))
