"""How collinear the predictors are."""

from dataclasses import dataclass, field

import numpy as np

from simstudy.regression.least_squares import least_squares
from simstudy.regression.problem import ReducedProblem


@dataclass(frozen=True)
class Diagnostics:
    """Measures of collinearity, from the predictors' correlation matrix root'root.

    `condition_number` is its largest eigenvalue over its smallest, and `vif` (p,) is 1/(1 − R²) for each
    predictor on the others. Exact collinearity makes them infinite.
    """

    rank: int
    condition_number: float
    vif: np.ndarray
    root: np.ndarray = field(repr=False)

    @property
    def correlation(self) -> np.ndarray:
        correlation = self.root.T @ self.root
        np.fill_diagonal(correlation, 1.0)
        return correlation


def diagnose(problem: ReducedProblem) -> Diagnostics:
    values, vectors = problem.axes
    if problem.rank < problem.p or problem.saturated:
        vif = np.where(dependent(vectors), np.inf, vectors**2 @ (1 / values))
    else:
        vif = least_squares(problem).vif
    condition = float(values[0] / values[-1]) if problem.rank == problem.p else np.inf
    return Diagnostics(problem.rank, condition, vif, problem.root)


def dependent(vectors: np.ndarray) -> np.ndarray:
    """Which predictors have a share in the null space, given the other eigenvectors (p, r)."""
    return 1 - np.sum(vectors**2, axis=1) > 1e-9
