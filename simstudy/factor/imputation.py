"""The covariances of incomplete rows, and the values at their gaps, for principal components."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from simstudy.errors import InputError, counted
from simstudy.factor.components import Scatter
from simstudy.factor.parallel_analysis import parallel_analysis
from simstudy.moments import of_rows

EM_VARIABLES = 200  # the most for which the saturated model is quick
EM_ROWS = 3  # the fewest for each variable, below which its correlations are far noisier than their pairs'
MOST_STEPS, TOLERANCE = 500, 1e-5


def completed(
    values: np.ndarray, weights: np.ndarray | None, names: Sequence[str]
) -> tuple[Scatter, list[str]]:
    """The scatter of rows (N, n) that may have NaN for missing, and notes on how any gaps were filled."""
    scatter = Scatter.of_rows(values, weights)
    assert scatter.means is not None
    if not np.isnan(scatter.means).any():
        return scatter, []
    gaps, (n_obs, n) = np.isnan(values), values.shape
    missing = f"{counted(int(gaps.sum()), 'value')} in {counted(int(gaps.any(axis=1).sum()), 'row')}"
    if weights is None and n <= EM_VARIABLES and n_obs >= EM_ROWS * n and (found := _by_em(values, names)):
        return found, [
            f"The gaps ({missing}) are assumed to be missing at random. The covariances are those of maximum "
            "likelihood (EM), and scores take each gap at its expected value."
        ]
    rows, count = _by_leading_components(values, weights)
    return Scatter.of_rows(rows, weights), [
        f"The gaps ({missing}) are assumed to be missing at random, and were filled from the means and the "
        f"leading {counted(count, 'component')}."
    ]


def _by_em(values: np.ndarray, names: Sequence[str]) -> Scatter | None:
    """The saturated normal model's (Dempster, Laird and Rubin 1977). None if the rows do not determine it."""
    moments, n_obs = of_rows(values, False, names), len(values)
    try:
        em = moments.em
    except InputError:
        return None
    scatter = Scatter.of_matrix(em.covariance * (n_obs / (n_obs - 1)))
    return replace(
        scatter, rows=em.last.completed, means=em.mean, noise=np.sqrt(n_obs / moments.joint_counts)
    )


def _by_leading_components(values: np.ndarray, weights: np.ndarray | None) -> tuple[np.ndarray, int]:
    """Fill the gaps by regularised iterative PCA (Josse and Husson 2012), for wide or collinear data.

    It uses the components that parallel analysis keeps while each gap is at its column's mean, and also
    returns their number. Each step refines their axes by one step of the power method.
    """
    gaps, means, deviations = np.isnan(values), np.nanmean(values, axis=0), np.nanstd(values, axis=0)
    rows = np.where(gaps, 0.0, (values - means) / deviations)
    start = Scatter.of_rows(rows, weights)
    eigenvalues, axes, _ = start.axes("correlation")
    count = parallel_analysis(eigenvalues, len(means), len(rows), noise=start.noise).keep
    axes = axes[:, :count]
    for _ in range(MOST_STEPS if count else 0):
        scatter = Scatter.of_rows(rows, weights)
        axes, singular, _ = np.linalg.svd(scatter.root.T @ (scatter.root @ axes), full_matrices=False)
        rest = (np.vdot(scatter.root, scatter.root) - singular.sum()) / max(scatter.rank - count, 1)
        shrunk = (rows - scatter.means) @ axes * np.maximum(1 - rest / singular, 0)
        change = (scatter.means + shrunk @ axes.T - rows)[gaps]
        rows[gaps] += change
        if np.sqrt(np.mean(change**2)) < TOLERANCE:
            break
    return np.where(gaps, means + rows * deviations, values), count
