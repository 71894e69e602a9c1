"""Incomplete rows under a normal law: the likelihood, its derivatives, and the expected missing values.

With P = Σ⁻¹, the values m that a row lacks have conditional covariance C = (P_mm)⁻¹, padded here with zeros.
K = P − PCP is then the padded inverse of the covariance matrix of the values that the row has. The row's
scores for μ and Σ are r = K(x − μ) and (rr' − K)/2.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from simstudy.kernels.jit import kernel, leaf


class Patterns:
    """Rows (N, n) with NaN for missing, grouped by the values that they lack.

    Attributes:
        gaps: (patterns, n), true where a pattern lacks a value.
        which: (N,), each row's pattern.
        counts: (patterns,), the number of rows of each.

    >>> rows = Patterns(np.array([[1.0, np.nan], [2.0, 1.0]]))
    >>> rows.expect(np.zeros(2), np.array([[1.0, 0.5], [0.5, 1.0]])).completed
    array([[1. , 0.5],
           [2. , 1. ]])
    """

    def __init__(self, values: np.ndarray) -> None:
        self.missing = np.ascontiguousarray(np.isnan(values))
        self.values, packed = np.where(self.missing, 0.0, values), np.packbits(self.missing, axis=1)
        self.order = np.lexsort(packed.T)
        packed = packed[self.order]
        starts = np.flatnonzero(np.r_[True, (packed[1:] != packed[:-1]).any(axis=1)])
        self.gaps, self.counts = self.missing[self.order[starts]], np.diff(starts, append=len(values))
        self.which = np.empty(len(values), int)
        self.which[self.order] = np.repeat(np.arange(len(starts)), self.counts)

    def expect(self, mean: np.ndarray, covariance: np.ndarray) -> "Expectation":
        """The E step at this μ and Σ. Raises `LinAlgError` unless Σ is positive definite."""
        log_determinant = 2 * np.log(np.linalg.cholesky(covariance).diagonal()).sum()
        precision, deviations = np.linalg.inv(covariance), self.values - mean
        log_gaps, conditional, _ = self.complete(deviations, precision)
        (n_obs, n), scatter = deviations.shape, deviations.T @ deviations
        deviance = n_obs * log_determinant + log_gaps + np.vdot(precision, scatter)
        deviance += (n_obs * n - self.counts @ self.gaps.sum(axis=1)) * math.log(2 * math.pi)
        shift = np.ones(n_obs) @ deviations / n_obs
        expected = (scatter + conditional) / n_obs - np.outer(shift, shift)
        return Expectation(
            self, -deviance / 2, mean + shift, expected, mean, precision, deviations, conditional
        )

    def complete(
        self, deviations: np.ndarray, precision: np.ndarray, middle: np.ndarray | None = None
    ) -> tuple[float, np.ndarray, np.ndarray]:
        """Overwrite the gaps in `deviations` (N, n) with their regression on the rest of each row.

        Returns the sums over the rows of log |P_mm|, of C, and of C `middle` C.
        """
        n = len(precision)
        deviations[self.missing] = 0
        sums, middle = np.zeros((2, n, n)), np.empty((0, n)) if middle is None else middle
        scratch = np.empty(n, np.uint64), np.empty((4, n, n))
        rows = (self.gaps, self.counts, self.order)
        log_gaps = _complete(*rows, precision, middle, deviations @ precision, *scratch, deviations, sums)
        return log_gaps, sums[0], sums[1]


@dataclass(frozen=True)
class Expectation:
    """An E step at μ = `centre` and Σ = `precision`⁻¹.

    Attributes:
        mean: The expected mean of the complete rows.
        covariance: Their expected covariance matrix, with divisor N.
        deviations: (N, n), the rows less μ, with each gap at its expected value.
        conditional: The sum of C over the rows.
    """

    patterns: Patterns
    log_likelihood: float
    mean: np.ndarray
    covariance: np.ndarray
    centre: np.ndarray
    precision: np.ndarray
    deviations: np.ndarray
    conditional: np.ndarray

    @property
    def completed(self) -> np.ndarray:
        return self.centre + self.deviations

    @cached_property
    def residuals(self) -> np.ndarray:
        """r, (N, n)."""
        return np.where(self.patterns.missing, 0.0, self.deviations @ self.precision)

    @property
    def total_precision(self) -> np.ndarray:
        """The sum of K over the rows."""
        return len(self.deviations) * self.precision - self.precision @ self.conditional @ self.precision

    def precisions(self, chosen: np.ndarray | slice = slice(None)) -> np.ndarray:
        """K for each pattern, or for the chosen ones: (patterns, n, n)."""
        gaps = self.patterns.gaps[chosen]
        found = np.empty((len(gaps), *self.precision.shape))
        _precisions(gaps, self.precision, np.empty(gaps.shape[1]), found)
        return found

    def information(self, d_mean: np.ndarray, d_covariance: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The observed information times a direction (δ, Δ), as a vector (n,) and a symmetric matrix (n, n).

        With w = K(δ + Δr), these are Σ w, and Σ (wr' + rw' − KΔK)/2.
        """
        precision, moved = self.precision, d_mean + self.residuals @ d_covariance
        middle = precision @ d_covariance @ precision
        around = self.patterns.complete(moved, precision, middle)[2]
        half = precision @ (moved.T @ self.residuals + self.conditional @ middle)
        return precision @ moved.sum(axis=0), (
            half + half.T - len(moved) * middle - precision @ around @ precision
        ) / 2


@leaf
def _sweep(matrix: np.ndarray, size: int, p: int, column: np.ndarray) -> float:
    """Sweep a symmetric matrix on place p and return the pivot. Sweeping all gives minus its inverse."""
    pivot = matrix[p, p]
    for i in range(size):
        column[i] = matrix[p, i]
    for i in range(size):
        factor = column[i] / pivot
        for j in range(size):
            matrix[i, j] -= factor * column[j]
    for i in range(size):
        matrix[i, p] = matrix[p, i] = column[i] / pivot
    matrix[p, p] = -1 / pivot
    return pivot


@leaf
def _multiply(left: np.ndarray, right: np.ndarray, size: int, out: np.ndarray) -> None:
    for i in range(size):
        for j in range(size):
            out[i, j] = 0.0
        for p in range(size):
            factor = left[i, p]
            for j in range(size):
                out[i, j] += factor * right[p, j]


@kernel
def _complete(
    gaps: np.ndarray,
    counts: np.ndarray,
    order: np.ndarray,
    precision: np.ndarray,
    middle: np.ndarray,
    pulls: np.ndarray,
    places: np.ndarray,
    space: np.ndarray,
    deviations: np.ndarray,
    sums: np.ndarray,
) -> float:
    """`pulls` is `deviations` P, with zeros in the gaps, so the gaps' expected values are −C `pulls`."""
    minus_c, block, product, column = space[0], space[1], space[2], space[3, 0]
    log_gaps, stop = 0.0, 0
    for pattern in range(len(gaps)):
        size = 0
        for i in range(gaps.shape[1]):
            places[size] = i
            size += gaps[pattern, i]
        for i in range(size):
            for j in range(size):
                minus_c[i, j] = precision[places[i], places[j]]
        for p in range(size):
            log_gaps += counts[pattern] * math.log(_sweep(minus_c, size, p, column))
        start, stop = stop, stop + counts[pattern]
        for t in order[start:stop]:
            for i in range(size):
                total = 0.0
                for j in range(size):
                    total += minus_c[i, j] * pulls[t, places[j]]
                deviations[t, places[i]] = total
        for i in range(size):
            for j in range(size):
                sums[0, places[i], places[j]] -= counts[pattern] * minus_c[i, j]
        if len(middle):
            for i in range(size):
                for j in range(size):
                    block[i, j] = middle[places[i], places[j]]
            _multiply(minus_c, block, size, product)
            _multiply(product, minus_c, size, block)
            for i in range(size):
                for j in range(size):
                    sums[1, places[i], places[j]] += counts[pattern] * block[i, j]
    return log_gaps


@kernel
def _precisions(gaps: np.ndarray, precision: np.ndarray, column: np.ndarray, found: np.ndarray) -> None:
    """Sweeping P on a pattern's gaps leaves K in the other rows and columns."""
    n = len(precision)
    for pattern in range(len(gaps)):
        matrix = found[pattern]
        for i in range(n):
            for j in range(n):
                matrix[i, j] = precision[i, j]
        for p in range(n):
            if gaps[pattern, p]:
                _sweep(matrix, n, p, column)
                for i in range(n):
                    matrix[i, p] = matrix[p, i] = 0.0
