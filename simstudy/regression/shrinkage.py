"""Ridge regression (Hoerl and Kennard 1970) and principal components regression (Massy 1965).

Each gives coefficients (g, p) of Z for a grid of g settings.
"""

import numpy as np

from simstudy.regression.problem import ReducedProblem, nonzero_axes

GRID = 100  # penalties tried


def ridge(problem: ReducedProblem, penalties: np.ndarray) -> np.ndarray:
    """Minimise RSS + λ|c|²: c = V (D + λ/N)⁻¹ V'Z'y/N, where VDV' is the correlation matrix."""
    values, vectors = problem.axes
    along = problem.target @ problem.root @ vectors
    return along / (values + penalties[:, None] / problem.n_obs) @ vectors.T


def ridge_penalties(problem: ReducedProblem) -> np.ndarray:
    """The penalties to try: the largest shrinks every component to 1% or less, the smallest by under 0.1%."""
    values = problem.axes[0]
    return problem.n_obs * np.geomspace(100 * values[0], values[-1] / 1000, GRID)


def component_axes(problem: ReducedProblem, on: str) -> tuple[np.ndarray, np.ndarray]:
    """The variances (r,) of the principal components, and the weights (p, r) that make them from Z."""
    if on == "correlation":
        return problem.axes
    scales = np.where(np.isfinite(problem.scales), problem.scales, 0.0)
    order = np.argsort(-scales)  # small eigenvalues keep more digits when the large variances come first
    # Rounding swamps components that are this much smaller than the total variance.
    values, vectors = nonzero_axes((problem.root * scales)[:, order], 1e-13 * float(scales @ scales))
    return values[: problem.rank], scales[:, None] * vectors[np.argsort(order), : problem.rank]


def pcr(problem: ReducedProblem, counts: np.ndarray, on: str = "correlation") -> np.ndarray:
    """Regress on the first components. They are uncorrelated, so each adds a term of its own."""
    values, weights = component_axes(problem, on)
    terms = (weights * (problem.target @ problem.root @ weights / values)).T
    sums = np.cumsum(np.vstack([np.zeros(problem.p), terms]), axis=0)
    return sums[np.minimum(counts, len(values))]
