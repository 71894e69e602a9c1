"""The statistic in which the latent and EM tests end, and how their focused and wide forms are combined.

The block between I and F has rank under k if some combination of its rows is zero. Let g be the combination
that comes nearest, with sampling covariance Ω, and let the rows of C be k − 1 others. Then

    T = min over c of (g − C'c)' Ω⁻¹ (g − C'c)

is asymptotically χ² with q − k + 1 degrees of freedom. The *wide* test uses all q columns of F. The *narrow*
test uses k combinations W of them (see `focused`), and so has one degree of freedom.
"""

import numpy as np

from simstudy.identifiability.minor_graph import MinorGraph

_RIDGE = 1e-9


def distance(g: np.ndarray, omega: np.ndarray, others: np.ndarray) -> np.ndarray:
    """T, (V,), from g (V, q), Ω (V, q, q) and C (V, k − 1, q). Padding with zeros changes nothing."""
    deviations = np.sqrt(omega.diagonal(axis1=1, axis2=2))[..., None] + 1e-150
    root = np.linalg.cholesky(omega / deviations / deviations.mT + _RIDGE * np.eye(g.shape[1]))
    white = np.linalg.solve(root, np.concatenate([others.mT, g[..., None]], axis=2) / deviations)
    return np.linalg.qr(white, mode="r")[:, -1, -1] ** 2


def free_lists(graph: MinorGraph) -> tuple[np.ndarray, np.ndarray]:
    """The variables of each free set, (V, largest q), and a mask of the places that are not padding."""
    most = graph.free_sizes.max(initial=graph.k)
    places = np.argsort(~graph.free, axis=1, kind="stable")[:, :most]
    return np.ascontiguousarray(places), np.arange(most) < graph.free_sizes[:, None]
