"""`pooled`: one test for each vertex I, of whether the block between I and its whole free set F has rank k.

It depends only on q = |F| and on r, the k-th canonical correlation of X_I and X_F (Hotelling, 1936).
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from simstudy.identifiability._kernels.vertex_tests import keep_vertices, vertex_correlations
from simstudy.identifiability.minor_graph import MinorGraph
from simstudy.identifiability.rank_tests.beta import Beta
from simstudy.identifiability.rank_tests.method import Tested, VertexMethod
from simstudy.identifiability.rank_tests.samples import Samples


def null_law(k: int, q: Any, n_obs: int) -> Beta:
    """Under the hypothesis, r² is stochastically at most Beta((q − k + 1)/2, (ν − q)/2), where ν = N − 1."""
    return Beta((q - k + 1) / 2, (n_obs - 1 - q) / 2)


def correlations(graph: MinorGraph, sample: Samples) -> np.ndarray:
    """Each vertex's r in one sample."""
    return vertex_correlations(graph, sample.packs, sample.inverse_packs)


def test(graph: MinorGraph, sample: Samples, level: float | None = None) -> Tested:
    r = correlations(graph, sample)
    return Tested(null_law(graph.k, graph.free_sizes, sample.n_obs).upper_tail(r**2), r)


@lru_cache(maxsize=256)
def critical_squares(k: int, n: int, n_obs: int, level: float) -> np.ndarray:
    """The r² above which a vertex is kept, for each q from 0 to n − 1."""
    return null_law(k, np.arange(n), n_obs).upper_point(level)


def keep(graph: MinorGraph, samples: Samples, levels: Sequence[float]) -> np.ndarray:
    bounds = [critical_squares(graph.k, graph.n, samples.n_obs, level) for level in levels]
    return keep_vertices(graph, samples.packs, np.array(bounds))


def cost(graph: MinorGraph, n_obs: int) -> float:
    return (0.1 * graph.n**3 + 2 * graph.vertex_count * graph.k**3) * 1e-9


METHOD = VertexMethod(test=test, keep=keep, cost=cost)
