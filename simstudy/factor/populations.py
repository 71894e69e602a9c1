"""Factor models to draw data from: Σ = ΛΛ' + Θ, with Θ non-zero off its diagonal only on a graph's edges."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import networkx as nx
import numpy as np

from simstudy.errors import InputError
from simstudy.scaling import standardised

MIN_EIGENVALUE = 1e-8


@dataclass(frozen=True, eq=False)
class Population:
    """`loadings` is Λ (n, k), on uncorrelated factors, and `theta` is Θ (n, n).

    >>> with_unit_variances(0.6 * simple(2, 1), np.eye(2)).covariance
    array([[1.  , 0.36],
           [0.36, 1.  ]])
    """

    loadings: np.ndarray
    theta: np.ndarray

    @cached_property
    def covariance(self) -> np.ndarray:
        return self.loadings @ self.loadings.T + self.theta

    @cached_property
    def root(self) -> np.ndarray:
        """The lower Cholesky factor of Σ."""
        return np.linalg.cholesky(self.covariance)

    @cached_property
    def rank(self) -> int:
        """The number of factors that Λ really has."""
        loadings = self.loadings / np.sqrt(np.diag(self.covariance))[:, None]
        return int((np.linalg.svdvals(loadings) > 1e-10).sum())

    def follows(self, k: int, graph: nx.Graph) -> bool:
        """Whether Σ follows the model with this residual graph and at most k factors."""
        return self.rank <= k and all(graph.has_edge(i, j) for i, j in np.argwhere(np.triu(self.theta, 1)))


def _joining(n: int, joined: Callable[[np.ndarray, np.ndarray], np.ndarray]) -> nx.Graph:
    graph, pairs = nx.empty_graph(n), np.transpose(np.triu_indices(n, 1))
    graph.add_edges_from(pairs[joined(*pairs.T)].tolist())
    return graph


def band_graph(n: int, width: int = 2) -> nx.Graph:
    return _joining(n, lambda i, j: j - i <= width)


def block_graph(n: int, size: int = 3) -> nx.Graph:
    return _joining(n, lambda i, j: i // size == j // size)


def random_graph(n: int, density: float = 0.2, seed: int = 0) -> nx.Graph:
    return nx.gnp_random_graph(n, density, seed)


GRAPHS: dict[str, Callable[..., nx.Graph]] = {
    "empty": nx.empty_graph,
    "pairs": lambda n: block_graph(n, 2),
    "path": nx.path_graph,
    "cycle": lambda n: nx.cycle_graph(n) if n > 2 else nx.path_graph(n),
    "star": lambda n: nx.star_graph(n - 1),
    "band": band_graph,
    "blocks": block_graph,
    "random": random_graph,
}
"""Residual graphs on the variables 0 to n − 1."""


def simple(n: int, k: int) -> np.ndarray:
    """Variable i loads on factor i mod k alone."""
    return np.eye(k)[np.arange(n) % k] if k else np.zeros((n, 0))


def zero_row(n: int, k: int) -> np.ndarray:
    """Simple, but the last variable loads on nothing."""
    return np.vstack([simple(n - 1, k), np.zeros(k)])


def two_indicators(n: int, k: int) -> np.ndarray:
    """Only the first two variables load on the last factor. The rest take the other factors in turn."""
    return np.block([[np.zeros((2, k - 1)), np.ones((2, 1))], [missing_factor(n - 2, k)]])


def missing_factor(n: int, k: int) -> np.ndarray:
    """Simple on the first k − 1 factors. Nothing loads on the last."""
    return np.hstack([simple(n, k - 1), np.zeros((n, 1))])


def random_loadings(n: int, k: int, seed: int = 0) -> np.ndarray:
    """Rows that point in uniformly random directions."""
    directions = np.random.default_rng(seed).standard_normal((n, k))
    return directions / np.linalg.norm(directions, axis=1, keepdims=True)


LOADINGS: dict[str, Callable[..., np.ndarray]] = {
    "simple": simple,
    "zero_row": zero_row,
    "two_indicators": two_indicators,
    "missing_factor": missing_factor,
    "random": random_loadings,
}
"""Loadings (n, k) whose rows have length 1 or 0, to be multiplied by the strength."""


def with_correlated_factors(loadings: np.ndarray, correlation: float) -> np.ndarray:
    """The loadings L (n, k) on uncorrelated factors with LL' = ΛΦΛ', where Φ has this off its diagonal.

    >>> with_correlated_factors(simple(2, 2), 0.6)
    array([[1. , 0. ],
           [0.6, 0.8]])
    """
    k = loadings.shape[1]
    if 1 + (k - 1) * correlation <= MIN_EIGENVALUE:
        raise InputError(
            f"{k} factors need a factor_correlation above {-1 / (k - 1):.4g}, not {correlation:g}"
        )
    return loadings @ np.linalg.cholesky(np.where(np.eye(k), 1, correlation))


def residual_correlations(graph: nx.Graph, correlation: float) -> np.ndarray:
    """Θ on the correlation scale, with the same correlation on every edge."""
    adjacency = nx.to_numpy_array(graph, nodelist=range(len(graph)))
    correlations = np.eye(len(graph)) + correlation * adjacency
    if np.linalg.eigvalsh(correlations)[0] <= MIN_EIGENVALUE:
        spectrum = np.linalg.eigvalsh(adjacency)
        raise InputError(
            f"Θ is not positive definite at residual_correlation={correlation:g}, which on this graph must "
            f"lie strictly between {-1 / spectrum[-1]:.4g} and {-1 / spectrum[0]:.4g}"
        )
    return correlations


def with_unit_variances(loadings: np.ndarray, correlations: np.ndarray) -> Population:
    """The population with Θ_ii = 1 − |λ_i|² and these residual correlations."""
    unique = 1 - (loadings**2).sum(axis=1)
    if unique.min() <= MIN_EIGENVALUE:
        raise InputError(
            f"Θ is not positive definite: the squared loadings of variable {unique.argmin() + 1} add up to "
            f"{1 - unique.min():.4g}, which must be under its variance of 1 unless you give `theta`"
        )
    return Population(loadings, correlations * np.sqrt(np.outer(unique, unique)))


def with_theta(loadings: np.ndarray, theta: np.ndarray) -> Population:
    """The population with this Θ. Raises `InputError` unless it is symmetric and positive definite."""
    n = len(loadings)
    if theta.shape != (n, n):
        raise InputError(f"theta is {theta.shape[0]} by {theta.shape[1]}, but there are {n} variables")
    if np.diag(theta).min() <= 0:
        raise InputError(
            f"Θ is not positive definite: its diagonal entry {np.diag(theta).argmin() + 1} is not positive"
        )
    correlations = standardised(theta)[0]
    if len(uneven := np.argwhere(abs(correlations - correlations.T) > 1e-9)):
        i, j = uneven[0]
        raise InputError(f"theta is not symmetric: row {i + 1}, column {j + 1} differs from its mirror image")
    if (smallest := np.linalg.eigvalsh(correlations)[0]) <= MIN_EIGENVALUE:
        raise InputError(
            f"Θ is not positive definite: as correlations, its smallest eigenvalue is {smallest:.3g}"
        )
    if (np.diag(theta) <= MIN_EIGENVALUE * (loadings**2).sum(axis=1)).any():
        raise InputError("Θ is too small beside the loadings: Σ would be singular to working precision")
    return Population(loadings, (theta + theta.T) / 2)
