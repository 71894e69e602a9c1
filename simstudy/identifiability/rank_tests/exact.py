"""`exact`: a test of an edge {I, J} that holds its level at every N, for normal data.

It depends only on r, the k-th canonical correlation of X_I and X_J (Hotelling, 1936).
"""

import numpy as np

from simstudy.identifiability._kernels.edge_tests import EdgeRule, walk_cost
from simstudy.identifiability.minor_graph import MinorGraph
from simstudy.identifiability.rank_tests.beta import Beta
from simstudy.identifiability.rank_tests.method import EdgeMethod, Tested
from simstudy.identifiability.rank_tests.samples import Samples

_EDGES_AT_ONCE = 1 << 14


def null_law(k: int, n_obs: int) -> Beta:
    """Under the hypothesis, r² is stochastically at most Beta(1/2, (ν − k)/2), where ν = N − 1."""
    return Beta(1 / 2, (n_obs - 1 - k) / 2)


def correlations(graph: MinorGraph, covariance: np.ndarray) -> np.ndarray:
    """Each edge's canonical correlations in one sample, (edges, k), the largest first."""
    vertices = np.arange(graph.vertex_count)
    whiteners = np.linalg.inv(np.linalg.cholesky(graph.blocks(covariance, vertices, vertices)))
    squares = np.empty((len(graph.edges), graph.k))
    for start in range(0, len(squares), _EDGES_AT_ONCE):
        part = slice(start, start + _EDGES_AT_ONCE)
        v, w = graph.edges[part].T
        cross = whiteners[v] @ graph.blocks(covariance, v, w) @ whiteners[w].mT
        squares[part] = np.linalg.eigvalsh(cross @ cross.mT)
    return np.sqrt(np.maximum(squares[:, ::-1], 0))


def test(graph: MinorGraph, sample: Samples, level: float | None = None) -> Tested:
    r = correlations(graph, sample.covariances[0])[:, -1]
    return Tested(null_law(graph.k, sample.n_obs).upper_tail(r**2), r)


def rule(k: int, n_obs: int, level: float) -> EdgeRule:
    return EdgeRule(float(null_law(k, n_obs).upper_point(level)))


METHOD = EdgeMethod(test=test, rule=rule, cost=walk_cost)
