"""Incomplete rows under a normal law: the likelihood, its scores, and the expected missing values.

With P = Σ⁻¹, the values m that a row lacks have conditional covariance C = (P_mm)⁻¹, padded here with zeros.
K = P − PCP is then the padded inverse of the covariance matrix of the values that the row has. The row's
scores for μ and Σ are r = K(x − μ) and (rr' − K)/2 (Little and Rubin 2002).
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg.lapack import dposv

from simstudy.kernels.jit import inline, leaf, leaf_kernel, summing


class Patterns:
    """Rows (N, n) with NaN for missing, grouped by the values that they lack.

    Attributes:
        gaps: (patterns, n), true where a pattern lacks a value.
        which: (N,), each row's pattern.
        counts: (patterns,), the number of rows of each.
        order: (N,), the rows, sorted by pattern.
        answers: (n,), the number of values in each column.

    >>> rows = Patterns(np.array([[1.0, np.nan], [2.0, 1.0]]))
    >>> rows.expect(np.zeros(2), np.array([[1.0, 0.5], [0.5, 1.0]])).completed
    array([[1. , 0.5],
           [2. , 1. ]])
    """

    def __init__(self, values: np.ndarray) -> None:
        self.values = np.require(values, float, ["C", "W"])
        self.missing = np.isnan(self.values)
        packed = np.packbits(self.missing, axis=1)
        self.order = np.lexsort(packed.T)
        packed = packed[self.order]
        starts = np.flatnonzero(np.append(True, (packed[1:] != packed[:-1]).any(axis=1)))
        self.gaps, self.counts = self.missing[self.order[starts]], np.diff(starts, append=len(values))
        self.which = np.empty(len(values), int)
        self.which[self.order] = np.repeat(np.arange(len(starts)), self.counts)
        self.answers = len(values) - self.counts @ self.gaps
        self._constant = int(self.answers.sum()) * math.log(2 * math.pi)

    def expect(self, mean: np.ndarray, covariance: np.ndarray) -> "Expectation":
        """The E step at this μ and Σ. Raises `LinAlgError` unless Σ is positive definite."""
        n_obs, n = self.values.shape
        root, inverse, failure = dposv(covariance, np.eye(n))
        if failure:
            raise np.linalg.LinAlgError
        precision, deviations = inverse.T, self.values - mean
        log_gaps, total, conditional = self.complete(deviations, precision)
        scatter, shift = deviations.T @ deviations, total / n_obs
        log_determinants = 2 * n_obs * np.log(root.diagonal()).sum() + log_gaps
        deviance = log_determinants + np.vdot(precision, scatter) + self._constant
        expected = (scatter + conditional) / n_obs - shift * shift[:, None]
        return Expectation(
            self, -deviance / 2, mean + shift, expected, mean, precision, deviations, conditional
        )

    def complete(self, deviations: np.ndarray, precision: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        """Overwrite the gaps in `deviations` (N, n) with their regression on the rest of each row.

        Returns the sums over the rows of log |P_mm|, of the completed rows, and of C.
        """
        n = len(precision)
        total, conditional = np.zeros(n), np.zeros((n, n))
        rows, scratch = (self.gaps, self.counts, self.order), (np.empty(n, np.uint64), np.empty((2, n, n)))
        return _complete(*rows, precision, *scratch, deviations, total, conditional), total, conditional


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

    def precisions(
        self, chosen: np.ndarray | slice = slice(None), frame: np.ndarray | None = None
    ) -> np.ndarray:
        """K for each pattern or for the chosen ones, (patterns, n, n). With a `frame` B = [I, ...], B'KB."""
        gaps = self.patterns.gaps[chosen]
        precision = self.precision if frame is None else frame.T @ self.precision @ frame
        found = np.empty((len(gaps), *precision.shape))
        _precisions(gaps, precision, np.empty(len(precision)), found)
        return found


@leaf
def sweep(matrix: np.ndarray, size: int, p: int, column: np.ndarray) -> float:
    """Sweep a symmetric matrix on place p and return the pivot. Sweeping all gives minus its inverse."""
    pivot, inverse = matrix[p, p], 1 / matrix[p, p]
    for i in range(size):
        column[i] = matrix[p, i]
    for i in range(size):
        factor = column[i] * inverse
        for j in range(size):
            matrix[i, j] -= factor * column[j]
    for i in range(size):
        matrix[i, p] = matrix[p, i] = column[i] * inverse
    matrix[p, p] = -inverse
    return pivot


@inline
def _take(matrix: np.ndarray, places: np.ndarray, size: int, block: np.ndarray) -> None:
    """Copy the rows and columns at the first `size` places into `block`."""
    for i in range(size):
        for j in range(size):
            block[i, j] = matrix[places[i], places[j]]


@inline
def _add_at(matrix: np.ndarray, places: np.ndarray, size: int, weight: float, block: np.ndarray) -> None:
    """Add weight × `block` to the rows and columns at the first `size` places."""
    for i in range(size):
        for j in range(size):
            matrix[places[i], places[j]] += weight * block[i, j]


@summing
def _fill(
    row: np.ndarray,
    places: np.ndarray,
    size: int,
    precision: np.ndarray,
    minus_c: np.ndarray,
    pulls: np.ndarray,
) -> None:
    """Set a row's gaps to their expected values, −CPd, where d is the row with zeros in its gaps."""
    for i in range(size):
        row[places[i]] = 0.0
    for i in range(size):
        pull = 0.0
        for j in range(len(row)):
            pull += precision[places[i], j] * row[j]
        pulls[i] = pull
    for i in range(size):
        value = 0.0
        for j in range(size):
            value += minus_c[i, j] * pulls[j]
        row[places[i]] = value


@leaf_kernel
def _complete(
    gaps: np.ndarray,
    counts: np.ndarray,
    order: np.ndarray,
    precision: np.ndarray,
    places: np.ndarray,
    space: np.ndarray,
    deviations: np.ndarray,
    total: np.ndarray,
    conditional: np.ndarray,
) -> float:
    minus_c, column = space[0], space[1, 0]
    log_gaps, stop = 0.0, 0
    for pattern in range(len(gaps)):
        size, count = 0, counts[pattern]
        for i in range(len(precision)):
            places[size] = i
            size += gaps[pattern, i]
        _take(precision, places, size, minus_c)
        for p in range(size):
            log_gaps += count * math.log(sweep(minus_c, size, p, column))
        start, stop = stop, stop + count
        for at in range(start, stop):
            row = deviations[order[at]]
            _fill(row, places, size, precision, minus_c, column)
            for i in range(len(row)):
                total[i] += row[i]
        _add_at(conditional, places, size, -count, minus_c)
    return log_gaps


@leaf_kernel
def _precisions(gaps: np.ndarray, precision: np.ndarray, column: np.ndarray, found: np.ndarray) -> None:
    """Sweeping P on a pattern's gaps leaves K in the other rows and columns."""
    n = len(precision)
    for pattern in range(len(gaps)):
        matrix = found[pattern]
        for i in range(n):
            for j in range(n):
                matrix[i, j] = precision[i, j]
        for p in range(gaps.shape[1]):
            if gaps[pattern, p]:
                sweep(matrix, n, p, column)
                for i in range(n):
                    matrix[i, p] = matrix[p, i] = 0.0
