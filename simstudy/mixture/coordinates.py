"""Sphering the rows for a fit, and turning its parameters θ into a `Mixture` in the data's units."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from simstudy.data import require_independent
from simstudy.mixture.em.layout import ANGLES, FACTOR, LOCATION, ROOTS, SLANT, Problem, read_nu
from simstudy.mixture.families import Family
from simstudy.mixture.model import Mixture, polar_rotation


@dataclass(frozen=True)
class Sphering:
    """y = centre + spread · (factor z), with `factor` (p, p) lower triangular. z has no units."""

    centre: np.ndarray
    spread: np.ndarray
    factor: np.ndarray

    @classmethod
    def of(cls, values: np.ndarray, names: Sequence[str]) -> "Sphering":
        """Estimate it so that neither outliers nor ties can spoil it. Collinear columns are refused."""
        centre = np.array([_middle(column) for column in values.T])
        deviations = values - centre
        spread = np.array([_middle(np.abs(column[column != 0])) for column in deviations.T])
        deviations /= spread
        squares = np.einsum("ia,ia->i", deviations, deviations)
        reach = 25.0 * len(names)
        weights = reach / np.maximum(squares, reach)
        covariance = np.atleast_2d(np.cov(deviations.T, aweights=weights, ddof=0))
        require_independent(covariance, names)
        return cls(centre, spread, np.linalg.cholesky(covariance))

    def apply(self, values: np.ndarray) -> np.ndarray:
        return (values - self.centre) @ (np.linalg.inv(self.factor) / self.spread).T

    def mixture(self, family: Family, problem: Problem, theta: np.ndarray) -> Mixture:
        """θ in the data's units, with components in rising order of their location on the first variable."""
        g, p = len(theta) - 1, len(self.centre)
        order = np.argsort(theta[:g, LOCATION, 0], kind="stable")
        components, back = theta[order, :, :p], self.spread[:, None] * self.factor
        inverse = np.linalg.inv(components[:, FACTOR:])
        lower, slant = back @ inverse, np.einsum("jab,ja->jb", inverse, components[:, SLANT])
        chances = theta[[*order, g], ROOTS][:, order] ** 2
        chances /= chances.sum(axis=1, keepdims=True)
        return Mixture(
            family.name,
            locations=self.centre + components[:, LOCATION] @ back.T,
            scales=lower @ lower.mT,
            skewness=np.einsum("jab,jb->ja", polar_rotation(lower), slant) if family.skewed else None,
            nu=read_nu(problem, theta[g, ANGLES])[: len(family.law.names)],
            weights=chances[g],
            transition=chances[:g] if len(problem.opens) else None,
        )


def _middle(values: np.ndarray) -> float:
    """The upper median, which is one of the values."""
    return np.partition(values, len(values) // 2)[len(values) // 2]
