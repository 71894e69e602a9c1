"""The test of fit that `check` shows beside its verdict: the default test of `fit`, with limited work."""

from typing import TYPE_CHECKING

import numpy as np

from simstudy.data.names import default_names
from simstudy.factor.estimation.exploratory import edge_array
from simstudy.factor.estimation.solution import Specification, model_edges, solve
from simstudy.factor.inference.assessment import Assessment, FitTest
from simstudy.factor.inference.choices import default_method
from simstudy.factor.inference.freedom import MAX_PARAMETERS, counted_df, freedom, parameter_count
from simstudy.moments import Moments
from simstudy.sem.confirmatory import factor_model
from simstudy.sem.model import Model

if TYPE_CHECKING:
    import networkx as nx

QUICK_WORK = 5e10  # the floating-point operations that `goodness_of_fit` may spend on Newton steps
QUICK_STEPS = 8, 600  # but no fewer steps than this, and no more
QUICK_ENTRIES = 2000  # the most variables and edges that it takes on


def goodness_of_fit(
    moments: Moments, k: int, graph: "nx.Graph | None" = None, model: Model | None = None
) -> FitTest | None:
    """The default test of `fit` for k factors and a residual graph, or for a confirmatory model.

    None if no degrees of freedom are left, or if Θ has more than `QUICK_ENTRIES` free entries.
    The work is limited, so a very large model may come back not converged, with χ² too high.
    """
    n, method = len(moments.names), default_method([moments])
    model = model and factor_model(model)
    edges = model_edges(model) if model else edge_array(graph)
    count = parameter_count(n, k, len(edges), model)
    direct = bool(model) or method == "dwls"
    if n + len(edges) > QUICK_ENTRIES or (direct and count > MAX_PARAMETERS) or (k >= n and not model):
        return None
    if not model and counted_df(n, k, len(edges)) <= 0:
        generic = np.random.default_rng(0).standard_normal((n, k))
        if freedom(generic, edges).df <= 0:
            return None
    work = (30 + k) * n**3 + (n + len(edges)) ** 3 / 3 + 200 * (k + 1) * len(edges) ** 2
    steps = int(np.clip(QUICK_WORK / work, *QUICK_STEPS))
    solution = solve(moments, Specification(k, method, edges, model, steps=steps, compiled=False))
    return Assessment(fitted=solution).fit_test if solution.df > 0 else None


def fit_test(covariance: np.ndarray, n_obs: int, k: int, graph: "nx.Graph | None" = None) -> FitTest | None:
    """`goodness_of_fit` for a matrix: the likelihood ratio test, corrected for the size of the sample.

    >>> fit_test(np.full((4, 4), 0.5) + np.eye(4) / 2, 100, 1).df
    2
    """
    n = len(covariance)
    moments = Moments(tuple(default_names(n)), n_obs, None, np.zeros(n, bool), np.asarray(covariance))
    return goodness_of_fit(moments, k, graph)
