"""How each unit moves the fit: the sums behind the scaled χ² and the robust standard errors.

A unit is a row, or a cluster of rows. Unit t moves the fitted matrix by ψ_t, so that the matrix's sampling
covariance is Σ_t ψ_t ψ_t'. Under the estimator's inner product (`inner_products.py`), the residual e_t is the
part of ψ_t that the model cannot follow, and

    t₁ = N Σ_t ⟨e_t, e_t⟩        t₂ = N² Σ_st ⟨e_s, e_t⟩²

are the mean and half the variance of the statistic T (Satorra and Bentler 1994). Units are taken in blocks.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import replace
from functools import cached_property

import numpy as np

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
from simstudy.moments.pair_estimates import entries_of

BLOCK_VALUES = 1_000_000  # of ψ, at once
MOST_UNITS = 1000  # in a block
EXACT_WORK = 2e10  # the most multiplications that t₂ may take before it is estimated from blocks of units
EXACT_VALUES = 25_000_000
FLOOR_UNITS = 256  # the most units that carry the floor


class GroupInfluence(ABC):
    """The ψ_t of one group's `count` units, each with `size` coordinates under the inner `product`.

    The first `sampled` units are rows or clusters.
    """

    product: InnerProduct
    count: int
    sampled: int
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
    def block_size(self) -> int:
        return min(max(BLOCK_VALUES // self.size, 32), MOST_UNITS)

    def blocks(self, most: int | None = None) -> list[np.ndarray]:
        """The units in blocks of at most `most`, dealt at random, since a file may be sorted."""
        most = most or self.block_size
        if self.count <= most:
            return [np.arange(self.count)]
        dealt = np.random.default_rng(0).permutation(self.count)
        return [np.sort(units) for units in np.array_split(dealt, -(-self.count // most))]

    @cached_property
    def parameters(self) -> np.ndarray:
        """The numbers of the parameters that this group's matrix depends on."""
        jacobian = self.product.jacobian
        if jacobian.chain is None or jacobian.chain.ndim == 1:
            return np.arange(len(jacobian.u))
        return np.flatnonzero(jacobian.chain.any(axis=0))

    @cached_property
    def slope_products(self) -> np.ndarray:
        """The sum over the units of the outer products of their slopes, in those `parameters`."""
        total = np.zeros((len(self.parameters),) * 2)
        for units in self.blocks():
            slopes = self.slopes(units).take(self.parameters, axis=1)
            total += slopes.T @ slopes
        return total

    def residual_products(self, root: np.ndarray) -> tuple[np.ndarray, float]:
        """Each ⟨e_t, e_t⟩, and the sum of ⟨e_s, e_t⟩² over s ≠ t. `root` is the metric's."""
        width = self.size + root.shape[1]
        by_columns = width < self.count and self.count * width**2 / 2 < EXACT_WORK
        return self._by_columns(root) if by_columns else self._by_pairs(root)

    def _by_columns(self, root: np.ndarray) -> tuple[np.ndarray, float]:
        """The way for many units of few coordinates."""
        width = self.size + root.shape[1]
        # ⟨e_s, e_t⟩ is the product of the whole changes less that of the parts that the model follows.
        signs = np.where(np.arange(width) < self.size, 1.0, -1.0)
        total, squares = np.zeros((width, width)), np.empty(self.count)
        for units in self.blocks():
            coordinates, slopes = self.measured(units)
            both = np.hstack([coordinates, slopes @ root])
            total += both.T @ both
            squares[units] = both**2 @ signs
        return squares, signs @ total**2 @ signs - squares @ squares

    def _by_pairs(self, root: np.ndarray) -> tuple[np.ndarray, float]:
        """The way for few units. A large problem estimates the sum from the pairs of units within blocks."""
        count, width = self.count, self.size + root.shape[1]
        at_once = count * max(count, width) < EXACT_VALUES and count**2 * width / 2 < EXACT_WORK
        squares, others, pairs = np.empty(count), 0.0, 0
        for units in self.blocks(count if at_once else None):
            products, slopes = self.products(units)
            followed = slopes @ root
            products -= followed @ followed.T
            squares[units] = products.diagonal()
            others += np.vdot(products, products) - squares[units] @ squares[units]
            pairs += len(units) * (len(units) - 1)
        return squares, others * count * (count - 1) / pairs


class CorrelationInfluence(GroupInfluence):
    """ψ_t as `moments` gives it, for any kind of correlation.

    Further units follow the sample's. For the test of fit they carry the `floor`: what each variance lacks of
    the one that the model gives it. For standard errors one carries the doubt about the respondents' scale,
    which the test leaves to its `second_look`. A path model keeps the scales of its continuous columns, so
    there ψ also `rescales` them.
    """

    def __init__(self, group: Group, product: InnerProduct, *, floor: bool) -> None:
        self.group, self.product, moments = group, product, group.moments
        self.rescales = group.paths is not None and not moments.ordinal.all()
        self.condensed = None if self.rescales else moments.condensed_influence
        self.sampled = moments.units.count if self.condensed is None else self.condensed.shape[1]
        self.further = _floor_units(moments.lacking(group.implied)) if floor else moments.doubt[:, None]
        self.count = self.sampled + self.further.shape[1]
        self.size = math.comb(len(moments.names) + 1, 2) if self.rescales else product.size

    def measured(self, units: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        real, further = units[units < self.sampled], units[units >= self.sampled] - self.sampled
        changes = self.further[:, further]
        if len(real):
            sampled = (
                self.group.moments.influence(real) if self.condensed is None else self.condensed[:, real]
            )
            changes = np.hstack([sampled, changes]) if len(further) else sampled
        if not self.rescales:
            return self.product.of_pairs(changes)
        stretch = np.zeros((len(units), len(self.group.implied)))
        stretch[: len(real)] = self._of_deviations[real]
        rescaled = self.group.implied * (stretch[:, :, None] + stretch[:, None])
        return self.product.of_matrices(symmetric(changes, stretch.shape[1]) + rescaled)

    @cached_property
    def _of_deviations(self) -> np.ndarray:
        """Each unit's relative influence (units, n) on the standard deviations of the continuous columns."""
        moments = self.group.moments
        (means, deviations), shares = observed_moments(moments), observed_shares(moments)
        squares = np.nan_to_num((moments.rows - means) / deviations) ** 2
        return moments.units.totals(shares * (squares - 1) / 2 * ~moments.ordinal)


def _floor_units(lacking: np.ndarray) -> np.ndarray:
    """Columns (pairs, count) that add `lacking` to the variances. Many pairs share, with random signs."""
    raised = np.flatnonzero(lacking)
    signs = np.random.default_rng(0).choice([-1, 1], len(raised)) if len(raised) > FLOOR_UNITS else 1
    columns = np.zeros((len(lacking), min(len(raised), FLOOR_UNITS)))
    columns[raised, np.arange(len(raised)) % FLOOR_UNITS] = signs * np.sqrt(lacking[raised])
    return columns


class MomentInfluence(GroupInfluence):
    """ψ_t from the influence on the means and covariances of `moments`, whose columns have these `scales`."""

    def __init__(self, group: Group, moments: Moments, scales: np.ndarray, product: MatrixProduct) -> None:
        self.group, self.moments, self.scales, self.product = group, moments, scales, product
        self.count, self.sampled, self.size = moments.units.count, moments.units.count, product.size

    def measured(self, units: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        n, target, found = len(self.scales), self.group.target, self.moments.moment_influence(units).T
        i, j = entries_of(n)
        changes = np.zeros((len(units), *target.shape))
        changes[:, i, j] = changes[:, j, i] = found[:, n:] / (self.scales[i] * self.scales[j])
        if self.group.has_means:
            by_means = (found[:, :n] / self.scales)[:, :, None] * target[n]
            changes[:, :n] += by_means
            changes[:, :, :n] += by_means.mT
        return self.product.of_matrices(changes)


class RowInfluence(GroupInfluence):
    """ψ_t = w_t (z_t z_t' − their mean) / N, for independent rows z (N, n) whose weights w average 1.

    That form makes every sum cheaper.
    """

    product: MatrixProduct

    def __init__(self, rows: np.ndarray, weights: np.ndarray | None, product: MatrixProduct) -> None:
        self.product, self.count, self.sampled, self.size = product, len(rows), len(rows), product.size
        self.weights = np.ones(len(rows)) if weights is None else weights
        self.white = rows @ product.whitener.T * np.sqrt(self.weights / len(rows))[:, None]
        self.mean = self.white.T @ self.white / len(rows)

    @property
    def block_size(self) -> int:
        return MOST_UNITS

    @cached_property
    def _mean_slopes(self) -> np.ndarray:
        return self.product.slopes(self.mean)

    def slopes(self, units: np.ndarray) -> np.ndarray:
        jacobian, in_frame = self.product.jacobian, self.product.frame.T @ self.white[units].T
        uncentred = jacobian.by_parameters((in_frame[jacobian.u] * in_frame[jacobian.v]).T)
        return uncentred - self.weights[units, None] * self._mean_slopes

    def measured(self, units: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        white, (i, j) = self.white[units].T.copy(), entries_of(len(self.mean))
        coordinates = white[i] * white[j] - self.mean[i, j, None] * self.weights[units]
        coordinates[i == j] *= math.sqrt(0.5)
        return coordinates.T, self.slopes(units)

    def products(self, units: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        white, weights = self.white[units], self.weights[units]
        with_mean = np.vecdot(white @ self.mean, white) - weights * np.vdot(self.mean, self.mean) / 2
        centring = np.column_stack([with_mean, weights]) @ np.array([weights, with_mean])
        return ((white @ white.T) ** 2 - centring) / 2, self.slopes(units)


class Influence:
    """The influence of all of a fit's units, under a metric. `floor` is as in `CorrelationInfluence`."""

    def __init__(self, fitted: Fitted, metric: Metric, *, floor: bool = False) -> None:
        self.groups = [
            _of_group(group, product, fitted.estimator, divisor, floor)
            for group, product, divisor in zip(fitted.groups, metric.products, fitted.divisors, strict=True)
        ]
        self.root, self.n_obs, self.divisor = metric.root, fitted.n_obs, fitted.divisor

    def spread(self) -> np.ndarray:
        """The covariance (rank, rank) of the estimates, in the coordinates of `root`."""
        total = np.zeros((len(self.root),) * 2)
        for group in self.groups:
            total[np.ix_(group.parameters, group.parameters)] += group.slope_products
        return self.root.T @ total @ self.root * (self.n_obs / self.divisor)

    def traces(self, own_share: float = 1.0) -> tuple[float, float]:
        """t₁ and t₂. In t₂, the terms with s = t of the sample's units count only by `own_share`."""
        first, second = 0.0, self._between_groups() if len(self.groups) > 1 else 0.0
        for group in self.groups:
            squares, others = group.residual_products(self._root_within(group))
            is_sampled = np.arange(group.count) < group.sampled
            first += squares.sum()
            second += max(others, 0.0) + np.where(is_sampled, own_share, 1.0) @ squares**2
        return float(self.n_obs * first), float(self.n_obs**2 * second)

    def _root_within(self, group: GroupInfluence) -> np.ndarray:
        """A root that is the same for one group's slopes, and no wider than its number of parameters."""
        if len(group.parameters) >= self.root.shape[1]:
            return self.root
        root = np.zeros((len(self.root), len(group.parameters)))
        root[group.parameters] = np.linalg.qr(self.root[group.parameters].T).R.T
        return root

    def _between_groups(self) -> float:
        """Σ ⟨e_s, e_t⟩² over the units of different groups, which only shared parameters connect."""
        total = np.square(self.spread() * (self.divisor / self.n_obs)).sum()
        for group in self.groups:
            root = self._root_within(group)[group.parameters]
            total -= np.square(root.T @ group.slope_products @ root).sum()
        return max(float(total), 0.0)  # rounding can make it negative where a fit has diverged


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
        if moments.clusters is not None:
            return MomentInfluence(group, replace(moments, values=rows), np.ones(rows.shape[1]), product)
    else:
        shrink = (moments.n_obs - 1) / divisor if moments.kind == "pearson" else 1.0  # to the fit's divisor
        if moments.clusters is not None or moments.incomplete:
            return MomentInfluence(group, moments, np.sqrt(moments.covariance.diagonal() * shrink), product)
        rows = standard_rows(moments) / math.sqrt(shrink)
    if group.has_means:
        rows = np.column_stack([rows, np.ones(len(rows))])
    return RowInfluence(rows, moments.weights, product)


def standard_rows(moments: Moments) -> np.ndarray:
    """The rows (N, n), centred and divided by their standard deviations."""
    return (moments.rows - moments.mean) * moments.covariance.diagonal() ** -0.5
