"""Random factor models and samples for the tests."""

import networkx as nx
import numpy as np


def random_model(rng, n, k, *, edges=2, sparsity=0.25):
    """Loadings with some zeros, a residual graph, and a Θ on it."""
    loadings = rng.normal(size=(n, k)) * (rng.random((n, k)) > sparsity)
    graph = nx.gnm_random_graph(n, edges, seed=int(rng.integers(1 << 30)))
    adjacency = nx.to_numpy_array(graph)
    return loadings, graph, np.eye(n) + 0.8 * adjacency / max(1, adjacency.sum(axis=1).max())


def draw(rng, loadings, theta, n_obs):
    root = np.linalg.cholesky(loadings @ loadings.T + theta)
    return rng.standard_normal((n_obs, len(root))) @ root.T
