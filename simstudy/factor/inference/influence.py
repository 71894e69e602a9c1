"""How each unit moves the fit: the sums behind the scaled χ² and the robust standard errors.

A unit is a row, or a cluster of rows. Unit t moves the fitted matrix by ψ_t, so that the matrix's sampling
covariance is Σ_t ψ_t ψ_t'. Under the estimator's inner product (`inner_products.py`), the residual e_t is the
part of ψ_t that the model cannot follow, and

    t₁ = N Σ_t ⟨e_t, e_t⟩        t₂ = N² Σ_st ⟨e_s, e_t⟩²

are the mean and half the variance of the statistic T (Satorra and Bentler 1994). Units are taken in blocks.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property, lru_cache

import numpy as np
from scipy.linalg.lapack import dpstrf

from simstudy.factor.inference.fitted import (
    Fitted,
    Group,
    Metric,
    is_by_pairs,
    observed_moments,
    observed_shares,
)
from simstudy.factor.inference.inner_products import InnerProduct, MatrixProduct, symmetric
from simstudy.moments import Moments

BLOCK_VALUES = 4_000_000  # of ψ, at once
MOST_UNITS = 1000  # in a block
EXACT_WORK = 2e10  # the most multiplications that t₂ may take before it is estimated from blocks of units
EXACT_VALUES = 25_000_000


class GroupInfluence(ABC):
    """The ψ_t of one group's `count` units, each with `size` coordinates."""

    count: int
    size: int

    @abstractmethod
    def measured(self, units: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The coordinates (units, size) and the slopes (units, q) of these units, in ascending order."""

    def products(self, units: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """⟨ψ_s, ψ_t⟩ (units, units), and the slopes."""
        coordinates, slopes = self.measured(units)
        return coordinates @ coordinates.T, slopes

    def slopes(self, units: np.ndarray) -> np.ndarray:
        return self.measured(units)[1]

    @property
    def is_sampled(self) -> np.ndarray:
        """(count,), true for the units that are rows or clusters."""
        return np.ones(self.count, bool)

    @property
    def block_size(self) -> int:
        return int(np.clip(BLOCK_VALUES // self.size, 32, MOST_UNITS))


class CorrelationInfluence(GroupInfluence):
    """ψ_t as `moments` gives it, for any kind of correlation.

    Further units, after the sample's, carry the rest of the correlations' covariance: the doubt about the
    respondents' scale and, with `floor`, what each variance lacks of the one that the model gives it. A path
    model has units, so there ψ also `rescales` the continuous columns.
    """

    def __init__(self, group: Group, product: InnerProduct, *, floor: bool) -> None:
        self.group, self.product, moments = group, product, group.moments
        self.rescales = group.paths is not None and not moments.ordinal.all()
        self.condensed = None if self.rescales else _condensed(moments)
        self.sampled = moments.n_units if self.condensed is None else self.condensed.shape[1]
        self.lacking = moments.lacking(group.implied) if floor else np.zeros(0)
        self.raised = np.flatnonzero(self.lacking)
        self.first_raised = self.sampled + int(moments.doubt.any())
        self.count = self.first_raised + len(self.raised)
        self.size = math.comb(len(moments.names) + 1, 2) if self.rescales else product.size

    @property
    def is_sampled(self) -> np.ndarray:
        return np.arange(self.count) < self.sampled

    def measured(self, units: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        changes = self._of_correlations(units)
        if not self.rescales:
            return self.product.of_pairs(changes)
        stretch = np.zeros((len(units), len(self.group.implied)))
        real = units[units < self.sampled]
        stretch[: len(real)] = self._of_deviations[real]
        rescaled = self.group.implied * (stretch[:, :, None] + stretch[:, None])
        return self.product.of_matrices(symmetric(changes, stretch.shape[1]) + rescaled)

    def _of_correlations(self, units: np.ndarray) -> np.ndarray:
        moments = self.group.moments
        real, doubt, raised = np.split(units, np.searchsorted(units, [self.sampled, self.first_raised]))
        sampled = np.zeros((len(moments.doubt), 0))
        if len(real):
            sampled = moments.influence(real) if self.condensed is None else self.condensed[:, real]
        if len(real) == len(units):
            return sampled
        changes = np.hstack([sampled, np.zeros((len(sampled), len(units) - len(real)))])
        pairs = self.raised[raised - self.first_raised]
        changes[:, len(real) : len(real) + len(doubt)] = moments.doubt[:, None]
        changes[pairs, np.arange(len(units) - len(pairs), len(units))] = np.sqrt(self.lacking[pairs])
        return changes

    @cached_property
    def _of_deviations(self) -> np.ndarray:
        """Each unit's relative influence (units, n) on the standard deviations of the continuous columns."""
        moments = self.group.moments
        assert moments.values is not None
        (means, deviations), shares = observed_moments(moments), observed_shares(moments)
        squares = np.nan_to_num((moments.values - means) / deviations) ** 2
        return moments.by_unit(shares * (squares - 1) / 2 * ~moments.ordinal)


@lru_cache(maxsize=1)
def _condensed(moments: Moments) -> np.ndarray | None:
    """At most as many columns as there are pairs, with the same ψψ' as the rows. None if that saves no work.

    Every sum over the rows depends only on ψψ', so the test, the errors and the indices share these columns.
    """
    n_obs, pairs = moments.n_obs, math.comb(len(moments.names), 2)
    if moments.clusters is not None or n_obs < 2 * pairs or n_obs * pairs**2 / 2 > EXACT_WORK:
        return None
    blocks = np.array_split(np.arange(n_obs), -(-n_obs * pairs // BLOCK_VALUES))
    factor, order, rank, _ = dpstrf(sum(psi @ psi.T for psi in map(moments.influence, blocks)))
    return np.triu(factor[:rank]).T[np.argsort(order)]


class MomentInfluence(GroupInfluence):
    """ψ_t from the influence on the means and covariances of `moments`, which are in these `units`."""

    def __init__(self, group: Group, moments: Moments, units: np.ndarray, product: MatrixProduct) -> None:
        self.group, self.moments, self.units, self.product = group, moments, units, product
        self.count, self.size = moments.n_units, product.size

    def measured(self, units: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        n, target, found = len(self.units), self.group.target, self.moments.moment_influence(units).T
        i, j = np.triu_indices(n)
        changes = np.zeros((len(units), *target.shape))
        changes[:, i, j] = changes[:, j, i] = found[:, n:] / (self.units[i] * self.units[j])
        if self.group.has_means:
            by_means = (found[:, :n] / self.units)[:, :, None] * target[n]
            changes[:, :n] += by_means
            changes[:, :, :n] += by_means.mT
        return self.product.of_matrices(changes)


class RowInfluence(GroupInfluence):
    """ψ_t = (z_t z_t' − their mean) / N, for independent rows z (N, n). That form makes every sum cheaper."""

    def __init__(self, rows: np.ndarray, product: MatrixProduct) -> None:
        self.product, self.count, self.size = product, len(rows), product.size
        self.white = rows @ (product.whitener.T / math.sqrt(len(rows)))
        self.mean = self.white.T @ self.white / len(rows)

    @property
    def block_size(self) -> int:
        return MOST_UNITS

    @cached_property
    def _mean_slopes(self) -> np.ndarray:
        return self.product.slopes(self.mean)

    def slopes(self, units: np.ndarray) -> np.ndarray:
        jacobian, in_frame = self.product.jacobian, self.product.frame.T @ self.white[units].T
        return jacobian.by_parameters((in_frame[jacobian.u] * in_frame[jacobian.v]).T) - self._mean_slopes

    def measured(self, units: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        white, (i, j) = self.white[units].T.copy(), np.triu_indices(len(self.mean))
        coordinates = white[i] * white[j] - self.mean[i, j, None]
        coordinates[i == j] *= math.sqrt(0.5)
        return coordinates.T, self.slopes(units)

    def products(self, units: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        white = self.white[units]
        with_mean = ((white @ self.mean) * white).sum(axis=1) - np.vdot(self.mean, self.mean) / 2
        return ((white @ white.T) ** 2 - with_mean - with_mean[:, None]) / 2, self.slopes(units)


class StackedInfluence(GroupInfluence):
    """The units of several groups, one group after another. Each group has coordinates of its own."""

    def __init__(self, parts: Sequence[GroupInfluence], parameters: int) -> None:
        self.parts, self.parameters = parts, parameters
        self.count, self.size = sum(part.count for part in parts), sum(part.size for part in parts)

    @property
    def is_sampled(self) -> np.ndarray:
        return np.concatenate([part.is_sampled for part in self.parts])

    def measured(self, units: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        coordinates, slopes = np.zeros((len(units), self.size)), np.empty((len(units), self.parameters))
        first_unit = first_column = 0
        for part in self.parts:
            own = (first_unit <= units) & (units < first_unit + part.count)
            if own.any():
                columns = slice(first_column, first_column + part.size)
                coordinates[own, columns], slopes[own] = part.measured(units[own] - first_unit)
            first_unit, first_column = first_unit + part.count, first_column + part.size
        return coordinates, slopes


class Influence:
    """The influence of all of a fit's units, under a metric. `floor` is as in `CorrelationInfluence`."""

    def __init__(self, fitted: Fitted, metric: Metric, *, floor: bool = False) -> None:
        parts = [
            _of_group(group, product, fitted.estimator, divisor, floor)
            for group, product, divisor in zip(fitted.groups, metric.products, fitted.divisors, strict=True)
        ]
        self.units = parts[0] if len(parts) == 1 else StackedInfluence(parts, len(metric.root))
        self.root, self.n_obs, self.divisor = metric.root, fitted.n_obs, fitted.divisor

    def blocks(self, most: int | None = None) -> Iterator[np.ndarray]:
        """The units in blocks of at most `most`, dealt at random, since a file may be sorted."""
        count, most = self.units.count, most or self.units.block_size
        if count <= most:
            return iter([np.arange(count)])
        return map(np.sort, np.array_split(np.random.default_rng(0).permutation(count), -(-count // most)))

    def spread(self) -> np.ndarray:
        """The covariance (rank, rank) of the estimates, in the coordinates of `root`."""
        total = np.zeros((len(self.root),) * 2)
        for slopes in map(self.units.slopes, self.blocks()):
            total += slopes.T @ slopes
        return self.root.T @ total @ self.root * (self.n_obs / self.divisor)

    def traces(self, own_share: float = 1.0) -> tuple[float, float]:
        """t₁ and t₂. In t₂, the terms with s = t of the sample's units count only by `own_share`."""
        count, width = self.units.count, self.units.size + self.root.shape[1]
        by_columns = width < count and count * width**2 / 2 < EXACT_WORK
        squares, others = self._by_columns() if by_columns else self._by_pairs()
        second = others + np.where(self.units.is_sampled, own_share, 1.0) @ squares**2
        return float(self.n_obs * squares.sum()), float(self.n_obs**2 * second)

    def _by_columns(self) -> tuple[np.ndarray, float]:
        """Each ⟨e_t, e_t⟩, and the sum of ⟨e_s, e_t⟩² over s ≠ t. It suits many units of few coordinates."""
        width = self.units.size + self.root.shape[1]
        # ⟨e_s, e_t⟩ is the product of the whole changes less that of the parts that the model follows.
        signs = np.where(np.arange(width) < self.units.size, 1.0, -1.0)
        total, squares = np.zeros((width, width)), np.empty(self.units.count)
        for units in self.blocks():
            coordinates, slopes = self.units.measured(units)
            both = np.hstack([coordinates, slopes @ self.root])
            total += both.T @ both
            squares[units] = both**2 @ signs
        return squares, signs @ total**2 @ signs - squares @ squares

    def _by_pairs(self) -> tuple[np.ndarray, float]:
        """The same. A large problem estimates the sum from the pairs of units within blocks."""
        count, width = self.units.count, self.units.size + self.root.shape[1]
        at_once = count * max(count, width) < EXACT_VALUES and count**2 * width / 2 < EXACT_WORK
        squares, others, pairs = np.empty(count), 0.0, 0
        for units in self.blocks(count if at_once else None):
            products, slopes = self.units.products(units)
            followed = slopes @ self.root
            products -= followed @ followed.T
            squares[units] = products.diagonal()
            others += np.vdot(products, products) - squares[units] @ squares[units]
            pairs += len(units) * (len(units) - 1)
        return squares, others * count * (count - 1) / pairs


def _of_group(
    group: Group, product: InnerProduct, estimator: str, divisor: int, floor: bool
) -> GroupInfluence:
    """Choose the form of ψ.

    FIML takes the rows as its last E step completed them. That leaves out how the parameters' errors reach
    the completed values, which makes t₁ a little too large, and the test a little conservative.
    """
    moments = group.moments
    if moments.kind == "latent" or is_by_pairs(moments, estimator):
        return CorrelationInfluence(group, product, floor=floor)
    assert isinstance(product, MatrixProduct)
    if group.full:
        last = group.full.expectation
        rows = last.completed if group.has_means else last.deviations
        if not moments.is_simple:
            return MomentInfluence(group, replace(moments, values=rows), np.ones(rows.shape[1]), product)
    elif moments.is_simple and moments.kind == "pearson":
        rows = standard_rows(moments) * math.sqrt(divisor / (moments.n_obs - 1))
    else:
        return MomentInfluence(group, moments, np.sqrt(moments.covariance.diagonal()), product)
    return RowInfluence(np.column_stack([rows, np.ones(len(rows))]) if group.has_means else rows, product)


def standard_rows(moments: Moments) -> np.ndarray:
    """The rows (N, n), centred and divided by their standard deviations."""
    assert moments.values is not None
    return (moments.values - moments.mean) * moments.covariance.diagonal() ** -0.5
