"""Full-information maximum likelihood, for continuous rows with gaps.

EM alternates the expected moments of the complete rows with an ML fit to them (Rubin and Thayer 1982).
The rows are in standard units: less the means, and over the standard deviations, of the saturated model.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from simstudy.moments import Expectation, Moments, NotConverged, Patterns, squarem

MOST_CYCLES = 300
LEAST_UNEXPLAINED = 1e-8  # of a variable's variance, by the other variables

# The M step: from the G groups' covariances (G, n, n) and means (G, n), to those of the model fitted to them.
Refit = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]


@dataclass(frozen=True)
class FullInformation:
    """A group's last E step, in standard units, and the log-likelihood of its rows in their own units."""

    expectation: Expectation
    log_likelihood: float

    @property
    def covariance(self) -> np.ndarray:
        return self.expectation.covariance


@dataclass(frozen=True)
class _EStep:
    groups: list[Expectation]
    log_likelihood: float


def maximise(samples: Sequence[Moments], refit: Refit, cycles: int) -> tuple[list[FullInformation], bool]:
    """Run EM from the saturated model, and say whether it converged. The last `refit` gives the estimates."""
    deviations = [np.sqrt(moments.em.covariance.diagonal()) for moments in samples]
    patterns = [
        Patterns((moments.values - moments.mean) / own)
        for moments, own in zip(samples, deviations, strict=True)
    ]

    def expect(point: np.ndarray) -> _EStep:
        """Each group's `point` (G, 1 + n, n) is its means stacked on its covariances."""
        np.linalg.cholesky(point[:, 1:])  # an extrapolation that is not positive definite is rejected
        covariances, means = refit(point[:, 1:], point[:, 0])
        found = [rows.expect(*fit) for rows, *fit in zip(patterns, means, covariances, strict=True)]
        return _EStep(found, sum(each.log_likelihood for each in found))

    def step(point: np.ndarray) -> tuple[_EStep, np.ndarray]:
        found, following = expect(point), np.empty_like(point)
        for g, each in enumerate(found.groups):
            if not (each.precision.diagonal() * point[g, 1:].diagonal()).max() < 1 / LEAST_UNEXPLAINED:
                raise np.linalg.LinAlgError
            following[g, 0], following[g, 1:] = each.mean, (each.covariance + each.covariance.T) / 2
        return found, following

    start = np.array([np.vstack([np.zeros(len(each.names)), each.correlation]) for each in samples])
    try:
        last = squarem(step, start, np.ones_like(start), tolerance=1e-7, cycles=min(cycles, MOST_CYCLES))
        converged = True
    except (NotConverged, np.linalg.LinAlgError):
        last, converged = expect(start), False
    return [
        FullInformation(each, float(each.log_likelihood - each.patterns.answers @ np.log(own)))
        for each, own in zip(last.groups, deviations, strict=True)
    ], converged
