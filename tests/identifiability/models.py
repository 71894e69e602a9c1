"""Random factor models and samples for the tests."""

import networkx as nx
import numpy as np

from simstudy.identifiability.minor_graph import apart, induced


def random_model(rng, n, k, *, edges=2, sparsity=0.25):
    """Loadings with some zeros, a residual graph, and a Θ on it."""
    loadings = rng.normal(size=(n, k)) * (rng.random((n, k)) > sparsity)
    graph = nx.gnm_random_graph(n, edges, seed=int(rng.integers(1 << 30)))
    adjacency = nx.to_numpy_array(graph)
    return loadings, graph, np.eye(n) + 0.8 * adjacency / max(1, adjacency.sum(axis=1).max())


def least_favourable_null(n, k):
    """The vertex of the first k variables, and a root of a Σ in which its block has rank k − 1.

    Its other canonical correlations are all but 1: k − 1 of its members are nearly sums of free variables.
    """
    loadings = np.zeros((n, k))
    loadings[np.arange(k, n), np.arange(n - k) % k] = 0.7
    root = np.linalg.cholesky(loadings @ loadings.T + np.diag(1 - (loadings**2).sum(axis=1)))
    root[: k - 1] = 1e-3 * root[: k - 1] + loadings.T[: k - 1] @ root
    return induced(apart(nx.empty_graph(n)), np.arange(k)[None]), np.linalg.cholesky(root @ root.T)


def draw(rng, loadings, theta, n_obs):
    root = np.linalg.cholesky(loadings @ loadings.T + theta)
    return rng.standard_normal((n_obs, len(root))) @ root.T
