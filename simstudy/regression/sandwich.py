"""Covariances of least squares that allow for unequal variances, sampling weights and clusters.

Each is (X'WX)⁻¹ M (X'WX)⁻¹, where M sums the outer products of the rows' scores w·e·x, for residuals e.

- `hc3` divides each score by 1 − h, for the row's leverage h (MacKinnon and White 1985).
- `robust` first adds the scores within each of G clusters (Liang and Zeger 1986), and multiplies M by
  G/(G − 1) · (N − 1)/(N − q) for q coefficients. Without clusters, each row is one.
"""

from collections.abc import Iterator

import numpy as np

from simstudy.errors import InputError, option
from simstudy.regression.least_squares import LeastSquares
from simstudy.regression.problem import BLOCK, ReducedProblem, Rows


def sandwich(
    kind: str, problem: ReducedProblem, fit: LeastSquares, data: Rows, clusters: np.ndarray | None
) -> np.ndarray:
    """The covariance (p + 1, p + 1) of the intercept and all slopes.

    It is computed for the orthonormal columns [1, (x − means)·spread]/√N, and then carried back.
    """
    spread = fit.inverse / problem.scales[:, None]
    blocks = _scores(problem, fit, data, spread, hc3=kind == "hc3")
    if clusters is None:
        count, middle = problem.n_obs, sum(scores.T @ scores for _, scores in blocks)
    else:
        count = clusters.max() + 1
        totals = np.zeros((count, problem.p + 1))
        for rows, scores in blocks:
            np.add.at(totals, clusters[rows], scores)
        middle = totals.T @ totals
    correction = 1.0 if kind == "hc3" else count / (count - 1) * (problem.n_obs - 1) / fit.df
    back = np.block([[1.0, -problem.means @ spread], [np.zeros((problem.p, 1)), spread]])
    return correction * back @ middle @ back.T


def _scores(
    problem: ReducedProblem, fit: LeastSquares, data: Rows, spread: np.ndarray, *, hc3: bool
) -> Iterator[tuple[slice, np.ndarray]]:
    """Each block of rows, with their scores (rows, p + 1) over N."""
    for start in range(0, problem.n_obs, BLOCK):
        rows = slice(start, start + BLOCK)
        weights = 1.0 if data.weights is None else data.weights[rows]
        whitened = (data.x[rows] - problem.means) @ spread
        residuals = data.y[rows] - problem.response_mean - whitened @ fit.rotated
        columns = np.column_stack([np.full(len(whitened), float(problem.intercept)), whitened])
        if hc3:
            leverages = weights * np.einsum("ij,ij->i", columns, columns) / problem.n_obs
            if leverages.max() > 1 - 1e-9:
                raise InputError(
                    f"{option('se', 'hc3')} is undefined here: a row has leverage 1, as the only row of a "
                    "level does. Merge that level with another, or leave the row out."
                )
            residuals /= 1 - leverages
        columns *= (weights * residuals / problem.n_obs)[:, None]
        yield rows, columns
