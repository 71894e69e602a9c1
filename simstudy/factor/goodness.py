"""How well a fitted model does: the χ² test, RMSEA and the log-likelihood."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from scipy.special import chdtrc

from simstudy.factor.discrepancy import traces
from simstudy.factor.estimation import NO_EDGES, Estimate, edge_array, estimate
from simstudy.factor.freedom import complement, counted_df, freedom, information
from simstudy.scaling import standardised

if TYPE_CHECKING:
    import networkx as nx

QUICK_WORK = 5e10  # what `fit_test` may spend, in the units of `step_work`
QUICK_STEPS = 8, 600  # but no fewer steps than this, and no more
QUICK_ENTRIES = 2000  # the most variables and edges that it takes on


@dataclass(frozen=True)
class FitTest:
    """The χ² test of k factors and a residual graph against any covariance matrix."""

    chi_square: float
    df: int
    p_value: float
    rmsea: float
    converged: bool


def fit_test(covariance: np.ndarray, n_obs: int, k: int, graph: "nx.Graph | None" = None) -> FitTest | None:
    """The likelihood ratio test with Bartlett's correction, at the Jacobian's rank. It compiles nothing.

    None if no degrees of freedom are left, or if Θ has more than `QUICK_ENTRIES` free entries.
    The work is limited, so a very large model may come back not converged, with χ² too high.
    """
    n, edges = len(covariance), edge_array(graph)
    if k >= n or n + len(edges) > QUICK_ENTRIES:
        return None
    if counted_df(n, k, len(edges)) <= 0:
        generic = np.random.default_rng(0).standard_normal((n, k))
        if freedom(generic, edges).df <= 0:
            return None
    steps = int(np.clip(QUICK_WORK / step_work(n, k, len(edges)), *QUICK_STEPS))
    found = estimate(standardised(covariance)[0], k, "ml", edges, steps=steps, compiled=False)
    statistic = bartlett_multiplier(n_obs, n, k) * found.discrepancy
    return judged(statistic, freedom(found.loadings, edges).df, n_obs, found.converged)


def step_work(n: int, k: int, edges: int) -> float:
    """Roughly what one uncompiled Newton step costs, in floating-point operations."""
    return (30 + k) * n**3 + (n + edges) ** 3 / 3 + 200 * (k + 1) * edges**2


def bartlett_multiplier(n_obs: int, n: int, k: int) -> float:
    return max(n_obs - 1 - (2 * n + 5) / 6 - 2 * k / 3, 1.0)


def judged(statistic: float, df: int, n_obs: int, converged: bool) -> FitTest:
    """Refer a statistic to χ². RMSEA is √(max(χ² − df, 0) / (df (N − 1)))."""
    if df <= 0:
        return FitTest(statistic, df, math.nan, math.nan, converged)
    rmsea = math.sqrt(max(statistic - df, 0) / (df * (n_obs - 1)))
    return FitTest(statistic, df, float(chdtrc(df, statistic)), rmsea, converged)


def chi_square(found: Estimate, correlation: np.ndarray, n_obs: int, method: str) -> float:
    """The method's statistic, which for normal data from the model tends to χ²."""
    if method == "ml":
        return bartlett_multiplier(n_obs, *found.loadings.shape) * found.discrepancy
    return (n_obs - 1) * (found.discrepancy if method == "gls" else residual_discrepancy(found, correlation))


def residual_discrepancy(found: Estimate, correlation: np.ndarray) -> float:
    """Browne's normal-theory statistic over N − 1, which holds for any consistent estimator.

    It is the least ½ tr[(Σ⁻¹(R − Σ − D))²] over the changes D that the model allows to first order.
    """
    basis = complement(found.loadings)
    weight = basis @ np.linalg.solve(basis.T @ found.theta @ basis, basis.T)
    weighted = weight @ (correlation - found.fitted)
    score = traces(weighted @ weight, NO_EDGES)
    absorbed = score @ np.linalg.lstsq(information(weight, NO_EDGES), score, rcond=1e-12)[0]
    return max(float((weighted * weighted.T).sum() - absorbed) / 2, 0.0)


def log_likelihood(fitted: np.ndarray, correlation: np.ndarray, scale: np.ndarray, n_obs: int) -> float:
    """The normal log-likelihood of the observations at their mean and the fitted Σ, given the divisor N."""
    log_det = np.linalg.slogdet(fitted)[1] + 2 * np.log(scale).sum()
    constant = len(scale) * math.log(2 * math.pi * (n_obs - 1) / n_obs)
    return float(-n_obs / 2 * (constant + log_det + np.linalg.solve(fitted, correlation).trace()))
