"""A regression reduced by QR to a few rows, on which every method then works.

With Z the predictors centred and divided by their divisor-N standard deviations, and y centred,

    |y − Zc|² / N = |target − root c|²   for all c,

so root'root is the predictors' correlation matrix, though it is never formed to solve least squares.
With weights, the sums of squares, means and standard deviations are weighted. Without an intercept, nothing
is centred. The method is Golub's (1965).
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg.lapack import dgeqrt

from simstudy.data.dependence import UNEXPLAINED
from simstudy.factor.components import principal_axes

BLOCK = 2048  # rows factorised at a time, so that they stay in the processor's cache
PERFECT = 1e-24  # the share of the response's variance below which residuals are only rounding


@dataclass(frozen=True)
class ReducedProblem:
    """`root` is (m, p) and upper triangular, and `target` (m,), where m ≤ p + 1.

    `means` and `scales` (p,) are the predictors' means and divisor-N standard deviations. Each of `groups`
    lists two or more columns that selection adds or drops together: the dummies of one text predictor.
    """

    n_obs: int
    root: np.ndarray
    target: np.ndarray
    means: np.ndarray
    scales: np.ndarray
    response_mean: float
    intercept: bool = True
    groups: tuple[tuple[int, ...], ...] = ()

    @property
    def p(self) -> int:
        return self.root.shape[1]

    @property
    def saturated(self) -> bool:
        """Whether all the predictors together would leave no residual degrees of freedom."""
        return self.residual_df(self.p) <= 0

    def residual_df(self, slopes: int) -> int:
        """The degrees of freedom that this many slopes, and any intercept, leave."""
        return self.n_obs - slopes - self.intercept

    @cached_property
    def tss(self) -> float:
        """The response's sum of squares about its mean."""
        return self.n_obs * float(self.target @ self.target)

    @cached_property
    def axes(self) -> tuple[np.ndarray, np.ndarray]:
        """The correlation matrix's eigenvalues (r,) that are not zero, and their eigenvectors (p, r)."""
        return nonzero_axes(self.root, UNEXPLAINED)

    @property
    def rank(self) -> int:
        return len(self.axes[0])

    @cached_property
    def full_fit(self) -> tuple[float, int]:
        """The RSS and residual degrees of freedom with all predictors, independent or not."""
        if self.rank == self.p:
            return self.n_obs * float(np.sum(self.target[self.p :] ** 2)), self.residual_df(self.p)
        values, vectors = self.axes
        return self.rss(vectors @ (self.target @ self.root @ vectors / values)), self.residual_df(self.rank)

    def rss(self, scaled: np.ndarray) -> float:
        """The residual sum of squares for coefficients (p,) of Z."""
        return self.n_obs * float(np.sum((self.target - self.root @ scaled) ** 2))

    def in_units(self, scaled: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The intercept and slopes in the data's units, for coefficients (..., p) of Z."""
        slopes = scaled / self.scales
        return self.response_mean - slopes @ self.means, slopes


def nonzero_axes(root: np.ndarray, floor: float) -> tuple[np.ndarray, np.ndarray]:
    """The principal axes of root'root with eigenvalues above `floor`, largest first.

    They are computed from root root' where that is the smaller matrix.
    """
    wide = len(root) < root.shape[1]
    values, vectors = principal_axes(root @ root.T if wide else root.T @ root)
    values, vectors = values[values > floor], vectors[:, values > floor]
    return values, root.T @ vectors / np.sqrt(values) if wide else vectors


def triangle(rows: np.ndarray) -> np.ndarray:
    """The R of a Householder QR factorisation, which may overwrite `rows`."""
    size = min(rows.shape)
    return np.triu(dgeqrt(min(size, 16), rows, overwrite_a=True)[0][:size])


@dataclass(frozen=True)
class Rows:
    """Predictors `x` (N, p), a response `y` (N,), and any `weights` (N,), whose mean is 1."""

    x: np.ndarray
    y: np.ndarray
    weights: np.ndarray | None = None
    intercept: bool = True

    @cached_property
    def origin(self) -> np.ndarray:
        """What is taken from the predictors and the response before they are factorised, for accuracy."""
        if not self.intercept:
            return np.zeros(self.x.shape[1] + 1)
        return np.append(self.x.mean(axis=0), self.y.mean())

    def reduced(self) -> ReducedProblem:
        """The problem of regressing y on x, in all the rows."""
        return self.from_triangle(self.compressed(), len(self.y))

    def compressed(self, rows: np.ndarray | None = None) -> np.ndarray:
        """The R of the QR factorisation of [1, x − origin, y − origin], over the given `rows`.

        It has at most p + 2 rows, and the same weighted sums of squares and products as the data.
        """
        count, width = len(self.y if rows is None else rows), self.x.shape[1] + 2
        step = max(BLOCK, 8 * width)
        upper = np.empty((0, width))
        for start in range(0, count, step):
            part = slice(start, start + step) if rows is None else rows[start : start + step]
            stack = np.empty((len(upper) + min(step, count - start), width), order="F")
            stack[: len(upper)] = upper
            new = stack[len(upper) :]
            new[:, 0], new[:, 1:-1], new[:, -1] = 1.0, self.x[part], self.y[part]
            new[:, 1:] -= self.origin
            if self.weights is not None:
                new *= np.sqrt(self.weights[part, None])
            upper = triangle(stack)
        return upper

    def from_triangle(self, upper: np.ndarray, n_obs: int) -> ReducedProblem:
        """Centre and scale what `compressed` gave for `n_obs` rows. Its first row holds the means."""
        if self.intercept:
            shift, centred = upper[0, 1:] / upper[0, 0], upper[1:, 1:] / np.sqrt(n_obs)
        else:
            shift, centred = np.zeros_like(self.origin), triangle(upper[:, 1:].copy()) / np.sqrt(n_obs)
        scales = np.linalg.norm(centred[:, :-1], axis=0)
        # A predictor can be constant within a training set. An infinite scale keeps it out of that fit.
        scales[scales <= 1e-12 * np.abs(shift[:-1])] = np.inf
        means = self.origin + shift
        root, target = centred[:, :-1] / scales, centred[:, -1]
        return ReducedProblem(n_obs, root, target, means[:-1], scales, float(means[-1]), self.intercept)
