"""Where the search begins: fresh starts, and variations on the best estimate so far."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import count

import numpy as np

from simstudy.mixture.em.iteration import run_em
from simstudy.mixture.em.parameters import (
    ANGLES,
    LOCATION,
    ROOTS,
    UNFINISHED,
    WHITENER,
    Estimate,
    Specification,
    blank_theta,
    write_nu,
)
from simstudy.mixture.em.tiles import TiledRows
from simstudy.mixture.em.workspace import Workspace
from simstudy.mixture.families import Family
from simstudy.mixture.multistart.kmeans import k_means
from simstudy.mixture.reshaping import add_skewness, remove_skewness, third_moments, unit


@dataclass(frozen=True)
class Starts:
    """Makes starts for one model on sphered rows. `factor` (p, p) turns those into standardised columns."""

    family: Family
    data: TiledRows
    model: Specification
    work: Workspace
    factor: np.ndarray
    rng: np.random.Generator

    @property
    def g(self) -> int:
        return len(self.work.sums)

    @property
    def p(self) -> int:
        return len(self.factor)

    @cached_property
    def _standardised(self) -> tuple[np.ndarray, np.ndarray]:
        return self._view(self.factor)

    @cached_property
    def _sphered(self) -> tuple[np.ndarray, np.ndarray]:
        return self._view(np.eye(self.p))

    def _view(self, metric: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A linear transformation for k-means, with the transformed data (p, N).

        The p most extreme values at each end are pulled in, since so few rows cannot make a component.
        """
        columns = metric @ self.data.columns().compress(self.data.present.ravel() > 0, axis=1)
        rank = min(self.p, columns.shape[1] // 4)
        low, high = np.sort(columns, axis=1)[:, [rank, -1 - rank]].T
        return metric, columns.clip(low[:, None], high[:, None], out=columns)

    def fresh(self, number: int) -> Estimate:
        """Start from k-means, or for variety from random rows, and let symmetric components settle."""
        g, p, careful = self.g, self.p, number % 4 == 0
        metric, columns = self._sphered if number % 3 == 2 else self._standardised
        rounds = (10, 0, 0, 1)[number % 4]
        centres, _, distances = k_means(columns, g, self.rng, rounds=rounds, spread_out=number % 2 == 0)
        variance = np.sort(distances)[len(distances) * 2 // 3] / p or 1.0
        theta = blank_theta(g, p)
        theta[:g, LOCATION, :p] = np.linalg.solve(metric, centres.T).T
        theta[:g, WHITENER:, :p] = metric / math.sqrt(variance)
        theta[:, ROOTS, :g] = 1.0
        if number % 2:  # a chain whose labels persist
            theta[:g, ROOTS, :g] += np.eye(g)
        self._guess_nu(theta, 0 if careful else number // 2)
        return self._settled(theta, em=8 if careful else 3, noise=0.0 if number % 4 < 2 else 1.0)

    def variations(self, best: Estimate) -> Iterator[Estimate]:
        """Yield endless starts near an estimate: with other ν, then with one component reskewed or moved."""
        for guess in range(len(self.family.law.guesses)):
            yield Estimate(self._guess_nu(self._loosened(best), guess))
        for number in count():
            if self.family.skewed:
                yield self._reskewed(self._loosened(best), number % self.g, reverse=number < self.g)
            if self.g > 1:
                yield self._moved(self._loosened(best), number % self.g)
            elif not self.family.skewed:
                return

    def _guess_nu(self, theta: np.ndarray, number: int) -> np.ndarray:
        guesses = self.family.law.guesses
        write_nu(self.family, theta, guesses[number % len(guesses)])
        return theta

    def _loosened(self, estimate: Estimate) -> np.ndarray:
        """A copy of θ with its probabilities and ν lifted off their limits, where the gradient vanishes."""
        theta = estimate.theta.copy()
        roots = theta[:, ROOTS, : self.g]
        roots[:] = np.sqrt(roots**2 / (roots**2).sum(axis=1, keepdims=True) + 0.01)
        theta[-1, ANGLES] = np.arcsin(np.sin(theta[-1, ANGLES]).clip(-0.9, 0.9))
        return theta

    def _settled(self, theta: np.ndarray, *, em: int, noise: float) -> Estimate:
        """Run EM without skewness, then skew each component towards its third moments, plus noise."""
        symmetric = self.model._replace(skewed=False, moves_nu=False)
        estimate = run_em(self.data, symmetric, self.work, Estimate(theta), em)
        if self.family.skewed and estimate.status == UNFINISHED:
            components = estimate.theta[:-1, :, : self.p]
            directions = third_moments(self.data, self.work, components)
            add_skewness(
                components, directions + noise * 2 * unit(self.rng.standard_normal(directions.shape))
            )
        return estimate

    def _reskewed(self, theta: np.ndarray, j: int, *, reverse: bool) -> Estimate:
        """Skew component j the other way, or in a random direction."""
        component = theta[j : j + 1, :, : self.p]
        old = remove_skewness(component)
        add_skewness(component, -old if reverse and old.any() else self.rng.standard_normal(old.shape))
        return Estimate(theta)

    def _moved(self, theta: np.ndarray, j: int) -> Estimate:
        """Take component j away, and split another in two along a random direction."""
        g, p = self.g, self.p
        remove_skewness(theta[:g, :, :p])
        other = (j + self.rng.integers(1, g)) % g
        shift = np.linalg.solve(theta[other, WHITENER:, :p], unit(self.rng.standard_normal(p)))
        theta[j] = theta[other]
        theta[j, LOCATION, :p] += shift
        theta[other, LOCATION, :p] -= shift
        theta[:, ROOTS, j] = theta[:, ROOTS, other] = theta[:, ROOTS, other] / math.sqrt(2)
        return self._settled(theta, em=5, noise=0.0)
