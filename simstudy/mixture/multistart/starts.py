"""Where climbs begin: fresh starts, and variations on the best point so far. All in sphered coordinates."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import count

import numpy as np

from simstudy.mixture.em.layout import (
    ANGLES,
    FACTOR,
    KAPPA,
    LOCATION,
    ROOTS,
    SLANT,
    TAU,
    WIDTH,
    Problem,
    Work,
    angles,
    blank_theta,
)
from simstudy.mixture.families import Family
from simstudy.mixture.multistart.kmeans import k_means
from simstudy.mixture.multistart.quasi_newton import UNFINISHED, Point, climb

_HALF_NORMAL_MEAN = math.sqrt(2 / math.pi)


@dataclass(frozen=True)
class Starter:
    """Makes starts for one problem. `factor` (p, p) turns its sphered rows into standardised columns."""

    family: Family
    problem: Problem
    work: Work
    factor: np.ndarray
    rng: np.random.Generator

    @property
    def g(self) -> int:
        return len(self.work.sums)

    @property
    def p(self) -> int:
        return len(self.factor)

    @cached_property
    def _columns(self) -> np.ndarray:
        """The rows as (p, N), padding included."""
        return self.problem.rows.transpose(1, 0, 2).reshape(self.p, -1)

    @cached_property
    def _standardised(self) -> tuple[np.ndarray, np.ndarray]:
        return self._view(self.factor)

    @cached_property
    def _sphered(self) -> tuple[np.ndarray, np.ndarray]:
        return self._view(np.eye(self.p))

    def _view(self, metric: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Choose a linear transformation for k-means, and return it with the transformed data (p, N).

        The p most extreme values at each end are pulled in, since so few rows cannot make a component.
        """
        columns = metric @ self._columns.compress(self.problem.present.ravel() > 0, axis=1)
        rank = min(self.p, columns.shape[1] // 4)
        low, high = np.sort(columns, axis=1)[:, [rank, -1 - rank]].T
        return metric, columns.clip(low[:, None], high[:, None], out=columns)

    def fresh(self, number: int) -> Point:
        """Start from k-means, or for variety from random rows, and let symmetric components settle."""
        g, p, careful = self.g, self.p, number % 4 == 0
        metric, columns = self._sphered if number % 3 == 2 else self._standardised
        rounds = 10 if careful else number % 4 // 3
        centres, _, distances = k_means(columns, g, self.rng, rounds=rounds, spread_out=number % 2 == 0)
        theta = blank_theta(g, p)
        theta[:g, LOCATION, :p] = np.linalg.solve(metric, centres.T).T
        theta[:g, FACTOR:, :p] = metric / math.sqrt(np.sort(distances)[len(distances) * 2 // 3] / p or 1.0)
        theta[:, ROOTS, :g] = 1.0
        theta[:g, ROOTS, :g] += number % 2 * np.eye(g)
        self._guess_nu(theta, 0 if careful else number // 2)
        return self._settled(theta, em=8 if careful else 3, noise=0.0 if number % 4 < 2 else 1.0)

    def variations(self, best: Point) -> Iterator[Point]:
        """Yield endless starts near a point: with other ν, then with one component reskewed or moved."""
        for guess in range(len(self.family.law.guesses)):
            yield Point(self._guess_nu(self._loosened(best), guess))
        for number in count():
            if self.family.skewed:
                yield self._turned(self._loosened(best), number % self.g, reverse=number < self.g)
            if self.g > 1:
                yield self._moved(self._loosened(best), number % self.g)
            elif not self.family.skewed:
                return

    def _guess_nu(self, theta: np.ndarray, number: int) -> np.ndarray:
        guesses = self.family.law.guesses
        theta[-1, ANGLES, :2] = angles(self.problem, guesses[number % len(guesses)])
        return theta

    def _loosened(self, point: Point) -> np.ndarray:
        """A copy of θ with its probabilities and ν lifted off their limits, where the gradient vanishes."""
        theta = point.theta.copy()
        roots = theta[:, ROOTS, : self.g]
        roots[:] = np.sqrt(roots**2 / (roots**2).sum(axis=1, keepdims=True) + 0.01)
        theta[-1, ANGLES] = np.arcsin(np.sin(theta[-1, ANGLES]).clip(-0.9, 0.9))
        return theta

    def _settled(self, theta: np.ndarray, *, em: int, noise: float) -> Point:
        """Run EM without skewness, then skew each component towards its third moments, plus noise.

        λ = 0 would not do as a start: it is a stationary point of the skew-normal likelihood.
        """
        point = climb(self.problem._replace(skewed=False), self.work, Point(theta), em=em)
        if self.family.skewed and point.status == UNFINISHED:
            components = point.theta[:-1, :, : self.p]
            whitened = components[:, FACTOR:] @ (self._columns - components[:, LOCATION, :, None])
            tiles = self.work.tiles.transpose(1, 0, 2)
            weights = tiles[..., TAU : TAU + WIDTH] * tiles[..., KAPPA : KAPPA + WIDTH] * self.problem.present
            squares = np.minimum(np.einsum("jai,jai->ji", whitened, whitened), 4.0 * self.p + 8)
            third = _unit(np.einsum("jai,ji->ja", whitened, weights.reshape(self.g, -1) * squares))
            _skew(components, third + noise * 2 * _unit(self.rng.standard_normal(third.shape)))
        return point

    def _turned(self, theta: np.ndarray, j: int, *, reverse: bool) -> Point:
        """Skew component j the other way, or in a random direction."""
        component = theta[j : j + 1, :, : self.p]
        old = _unskew(component)
        _skew(component, -old if reverse and old.any() else self.rng.standard_normal(old.shape))
        return Point(theta)

    def _moved(self, theta: np.ndarray, j: int) -> Point:
        """Take component j away, and split another in two along a random direction."""
        g, p = self.g, self.p
        _unskew(theta[:g, :, :p])
        other = (j + self.rng.integers(1, g)) % g
        shift = np.linalg.solve(theta[other, FACTOR:, :p], _unit(self.rng.standard_normal(p)))
        theta[j] = theta[other]
        theta[j, LOCATION, :p] += shift
        theta[other, LOCATION, :p] -= shift
        theta[:, ROOTS, j] = theta[:, ROOTS, other] = theta[:, ROOTS, other] / math.sqrt(2)
        return self._settled(theta, em=5, noise=0.0)


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / (np.sqrt((vectors**2).sum(axis=-1, keepdims=True)) + 1e-300)


def _skew(components: np.ndarray, directions: np.ndarray, size: float = 1.1) -> None:
    """Give symmetric components |λ| of about 2.4 along whitened directions, keeping mean and covariance."""
    offset = np.linalg.solve(components[:, FACTOR:], size * _unit(directions)[:, :, None])
    _restate(components, -offset, 1.0)
    delta = components[:, FACTOR:] @ offset / _HALF_NORMAL_MEAN
    slant = components[:, FACTOR:].mT @ delta / np.sqrt(np.abs(1 - delta.mT @ delta))
    components[:, SLANT] = slant[:, :, 0]


def _unskew(components: np.ndarray) -> np.ndarray:
    """Make components symmetric, keeping mean and covariance. Returns the whitened directions they had."""
    inverse = np.linalg.inv(components[:, FACTOR:])
    skewness = inverse.mT @ components[:, SLANT, :, None]
    offset = _HALF_NORMAL_MEAN * inverse @ skewness / np.sqrt(1 + skewness.mT @ skewness)
    _restate(components, offset, -1.0)
    components[:, SLANT] = 0.0
    return (components[:, FACTOR:] @ offset)[:, :, 0]


def _restate(components: np.ndarray, offset: np.ndarray, sign: float) -> None:
    """Add an offset o (g, p, 1) to μ, and sign · oo' to Σ."""
    factor = components[:, FACTOR:]
    whitened = factor @ offset
    change = np.linalg.cholesky(np.eye(offset.shape[1]) + sign * whitened @ whitened.mT)
    components[:, LOCATION] += offset[:, :, 0]
    components[:, FACTOR:] = np.tril(np.linalg.solve(change, factor))
