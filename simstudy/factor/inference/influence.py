"""How each row moves the fit: the sums behind the scaled χ² and the robust standard errors.

Row t moves the fitted matrix by ψ_t, so that its covariance is Σ_t ψ_t ψ_t'. Under the method's inner product
(`weights.py`), the residual e_t is the part of ψ_t that the model cannot follow, and

    t₁ = N Σ_t ⟨e_t, e_t⟩        t₂ = N² Σ_st ⟨e_s, e_t⟩²

are the mean and half the variance of the unadjusted statistic. Rows are taken a block at a time.
"""

import math
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
from scipy.linalg.lapack import dpotrf, dtrtrs

from simstudy.factor.estimation.solution import Solution
from simstudy.factor.inference.weights import MatrixWeights, PairWeights
from simstudy.factor.structure import structure_of
from simstudy.moments import Moments

BLOCK_VALUES = 4_000_000  # of ψ, at once
EXACT_WORK = 2e10  # the most multiplications that t₂ may take before it is estimated from blocks of rows
EXACT_VALUES = 25_000_000


class Influence:
    """The rows' influence, in blocks of `whole` (rows, size) and `slopes` (rows, q)."""

    n_obs: int
    size: int
    root: np.ndarray

    def coordinates(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """`whole` and `slopes`, for the rows at these positions."""
        raise NotImplementedError

    def products(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """⟨ψ_s, ψ_t⟩ (rows, rows), and `slopes`."""
        whole, slopes = self.coordinates(rows)
        return whole @ whole.T, slopes

    def slopes(self, rows: np.ndarray) -> np.ndarray:
        return self.coordinates(rows)[1]

    def blocks(self, most: int) -> Iterator[np.ndarray]:
        """The rows in blocks of at most `most`, dealt at random, since a file may be sorted."""
        order = np.random.default_rng(0).permutation(self.n_obs)
        return map(np.sort, np.array_split(order, -(-self.n_obs // most)))

    @property
    def block_rows(self) -> int:
        return int(np.clip(BLOCK_VALUES // self.size, 32, 1000))

    def spread(self) -> np.ndarray:
        """The covariance (rank, rank) of the estimates, in the coordinates of `root`."""
        total = np.zeros((len(self.root),) * 2)
        for slopes in map(self.slopes, self.blocks(self.block_rows)):
            total += slopes.T @ slopes
        return self.root.T @ total @ self.root * (self.n_obs / (self.n_obs - 1))

    def traces(self) -> tuple[float, float]:
        """t₁ and t₂. A large problem estimates the sum over s ≠ t from the pairs of rows within blocks."""
        n_obs, width = self.n_obs, self.size + self.root.shape[1]
        if width < n_obs and n_obs * width**2 / 2 < EXACT_WORK:
            total = np.zeros((width, width))
            for rows in self.blocks(self.block_rows):
                whole, slopes = self.coordinates(rows)
                both = np.hstack([whole, slopes @ self.root])
                total += both.T @ both
            # ⟨e_s, e_t⟩ is the product of the `whole` coordinates less that of the `followed` ones.
            signs = np.where(np.arange(width) < self.size, 1.0, -1.0)
            return n_obs * (signs @ total.diagonal()), n_obs**2 * (signs @ total**2 @ signs)
        at_once = n_obs * max(n_obs, width) < EXACT_VALUES and n_obs**2 * width / 2 < EXACT_WORK
        first = own = others = pairs = 0.0
        for rows in self.blocks(n_obs if at_once else self.block_rows):
            products, slopes = self.products(rows)
            followed = slopes @ self.root
            products -= followed @ followed.T
            squares = products.diagonal() @ products.diagonal()
            first, own = first + products.trace(), own + squares
            others += np.vdot(products, products) - squares
            pairs += len(rows) * (len(rows) - 1)
        return n_obs * first, n_obs**2 * (own + others * n_obs * (n_obs - 1) / pairs)


class CorrelationInfluence(Influence):
    """ψ_t as `moments` gives it, for any kind of correlation."""

    def __init__(self, moments: Moments, weights: MatrixWeights | PairWeights) -> None:
        self.moments, self.weights, self.root, self.n_obs = moments, weights, weights.root, moments.n_obs
        self.size = weights.size

    def coordinates(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self.weights.of_pairs(self.moments.influence(rows))


class CovarianceInfluence(Influence):
    """ψ_t = (z_t z_t' − their mean) / N, for centred rows z (N, n). That form makes every sum cheaper."""

    def __init__(self, rows: np.ndarray, weights: MatrixWeights) -> None:
        self.weights, self.root, self.n_obs = weights, weights.root, len(rows)
        self.size = weights.size
        self.white = rows @ (weights.whitener.T / math.sqrt(self.n_obs))
        self.mean = self.white.T @ self.white / self.n_obs

    @property
    def block_rows(self) -> int:
        return 1000

    @cached_property
    def _mean_slopes(self) -> Any:
        return self.weights.slopes(self.mean)

    def slopes(self, rows: np.ndarray) -> np.ndarray:
        structure, framed = self.weights.structure, self.weights.frame.T @ self.white[rows].T
        return (framed[structure.u] * framed[structure.v]).T - self._mean_slopes

    def coordinates(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        white, (i, j) = self.white[rows].T.copy(), np.triu_indices(len(self.mean))
        whole = white[i] * white[j] - self.mean[i, j, None]
        whole[i == j] *= math.sqrt(0.5)
        return whole.T, self.slopes(rows)

    def products(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        white = self.white[rows]
        with_mean = ((white @ self.mean) * white).sum(axis=1) - np.vdot(self.mean, self.mean) / 2
        return ((white @ white.T) ** 2 - with_mean - with_mean[:, None]) / 2, self.slopes(rows)


def matrix_weights(solution: Solution, inverse: np.ndarray | None, *, residuals_only: bool) -> MatrixWeights:
    """The inner product whose V⁻¹ is `inverse` (n, n), or by default that of the method.

    With `residuals_only`, an exploratory model's V is made to ignore Λ's columns. The residuals stay the
    same, and only the entries of Θ are left as parameters.
    """
    own, specification = inverse is None, solution.specification
    inverse, n = solution.inverse_weights if inverse is None else inverse, len(solution.target)
    basis = solution.freedom.beyond
    if basis is None or not residuals_only:
        whitener = np.linalg.inv(np.linalg.cholesky(inverse))
        return MatrixWeights(whitener, solution.parameters[0], solution.frame, solution.root if own else None)
    whitener = dtrtrs(dpotrf(basis.T @ inverse @ basis, lower=True)[0], basis.T, lower=True)[0]
    return MatrixWeights(whitener, structure_of(np.zeros((n, 0), bool), specification.edges), np.eye(n))


def influence(solution: Solution, *, residuals_only: bool = False) -> Influence:
    """The rows' influence on a fit. `residuals_only` is quicker, and is enough for `traces`.

    FIML takes the rows as its last E step completed them. That leaves out how the parameters' errors reach
    the completed values, which makes t₁ a little too large, and the test a little conservative.
    """
    moments, weights = solution.moments, solution.weights
    if weights is None and moments.kind != "pearson" and solution.method in ("uls", "principal_axis"):
        weights = np.ones_like(solution.target)
    if weights is not None:
        return CorrelationInfluence(
            moments, PairWeights(weights, solution.parameters[0], solution.frame, solution.root)
        )
    inner = matrix_weights(solution, None, residuals_only=residuals_only)
    if not solution.has_normal_theory:
        return CorrelationInfluence(moments, inner)
    if solution.full:
        return CovarianceInfluence(solution.full.expectation.deviations, inner)
    return CovarianceInfluence(standard_rows(moments), inner)


def standard_rows(moments: Moments) -> np.ndarray:
    """Complete rows (N, n), centred and divided by their standard deviations."""
    assert moments.values is not None
    return (moments.values - moments.values.mean(axis=0)) * moments.covariance.diagonal() ** -0.5
