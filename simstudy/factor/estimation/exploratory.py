"""Estimating Λ and Θ from a correlation matrix."""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
from scipy.linalg.lapack import dpotrf, dtrtri

from simstudy.factor.estimation.profile import BOUND, ProfileProblem, residual_matrix
from simstudy.factor.estimation.starts import search

MOST_STARTS = 120  # unless the user asks for more
AXIS_ITERATIONS = 100
NO_EDGES = np.zeros((0, 2), np.int64)


@dataclass(frozen=True)
class Estimate:
    """Unrotated `loadings` (n, k), `phi` (k, k) and `theta` (n, n), on the scale of correlations."""

    loadings: np.ndarray
    phi: np.ndarray
    theta: np.ndarray
    discrepancy: float
    converged: bool
    starts: int

    @cached_property
    def implied(self) -> np.ndarray:
        """Σ (n, n)."""
        return self.loadings @ self.phi @ self.loadings.T + self.theta


def edge_array(graph: Any) -> np.ndarray:
    """The edges (e, 2) of a graph, a sequence of pairs or None, sorted."""
    pairs = sorted(map(sorted, getattr(graph, "edges", graph) or ()))
    return np.array(pairs, np.int64) if pairs else NO_EDGES


def estimate(
    correlation: np.ndarray,
    k: int,
    method: str = "ml",
    edges: np.ndarray = NO_EDGES,
    *,
    first: np.ndarray | None = None,
    starts: int | None = None,
    seed: int = 0,
    steps: int = 10**9,
    compiled: bool = True,
) -> Estimate:
    """Minimise the method's discrepancy, within about `steps` Newton steps. The arguments are not checked.

    `first` is a guess at Θ to start from. `starts` fixes the number of starts, in place of the adaptive rule.
    """
    root, indefinite = dpotrf(correlation, lower=True)
    if indefinite:  # as latent correlations may be. ULS fits them, and needs the root only for its starts
        ridge = 0.0 if method in ("ml", "gls") else 0.2 - np.linalg.eigvalsh(correlation)[0]
        root = np.linalg.cholesky(correlation + ridge * np.eye(len(root)))
    whitener = np.ascontiguousarray(dtrtri(root, lower=True)[0])
    problem = profile_problem(correlation, whitener, k, method, edges)
    ceilings = 1 / (whitener**2).sum(axis=0)  # 1 − R² of each variable on the others
    iterated = method == "principal_axis"
    shares = (
        np.ones((1, len(ceilings))) if iterated else _shares(len(ceilings), k, starts or MOST_STARTS, seed)
    )
    thetas = np.zeros((len(shares), len(ceilings) + len(edges)))
    thetas[:, : len(ceilings)] = np.maximum(shares * ceilings, BOUND * (1 + problem.linked))
    if first is not None:
        thetas = np.vstack([_admissible(first, thetas[0], edges), thetas[:-1]])
    iterations = AXIS_ITERATIONS if iterated else 0
    point, converged, used = search(problem, thetas, starts is None, steps, iterations, compiled=compiled)
    loadings = point.axes[:k].T * np.sqrt(np.maximum(1 - point.roots[:k], 0))
    if method in ("ml", "gls"):
        loadings = correlation @ loadings
    theta = residual_matrix(point.theta, edges)
    return Estimate(loadings, np.eye(k), theta, max(float(point.value), 0.0), bool(converged), used)


def profile_problem(
    correlation: np.ndarray, whitener: np.ndarray, k: int, method: str, edges: np.ndarray
) -> ProfileProblem:
    """Choose W, C and f as the table in `profile.py` does."""
    n = len(correlation)
    offset, linked = np.zeros((n, n)), np.zeros(n, bool)
    linked[edges] = True
    if method not in ("ml", "gls"):
        whitener = np.eye(n)
        offset += whitener - correlation
    precisions = np.minimum((whitener**2).sum(axis=0), 1 / BOUND if method == "ml" else np.inf)
    curvatures = np.concatenate([precisions**2, precisions[edges].prod(axis=1)])
    return ProfileProblem(
        whitener, whitener.T.copy(), offset, curvatures, edges, linked, int(k), method == "ml"
    )


@lru_cache(maxsize=32)
def _shares(n: int, k: int, count: int, seed: int) -> np.ndarray:
    """Starting uniquenesses (count, n), as shares of their ceilings.

    The first is Jöreskog's (1967). The rest alternate: uniform, or almost none for k random variables.
    """
    shares = np.random.default_rng(seed).random((count, n))
    shares[0] = 1 - k / (2 * n)
    ranks = shares[1::2].argsort(axis=1).argsort(axis=1)
    shares[1::2] = np.where(ranks < k, 0.01, 1.0)
    return shares


def _admissible(guess: np.ndarray, safe: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """The free entries of a guess at Θ, moved halfway to the start `safe` until they are within the bound."""
    theta = np.concatenate([guess.diagonal(), guess[edges[:, 0], edges[:, 1]]])
    if not np.isfinite(theta).all():
        return safe
    for _ in range(10):
        if np.linalg.eigvalsh(residual_matrix(theta, edges))[0] > 1.5 * BOUND:
            return theta
        theta = (theta + safe) / 2
    return safe


def at_bound(theta: np.ndarray) -> np.ndarray:
    """The Heywood cases: whether each variable has a part in an eigenvalue of Θ that is at the bound."""
    if np.count_nonzero(theta) == len(theta):
        return theta.diagonal() < BOUND + 1e-6
    roots, vectors = np.linalg.eigh(theta)
    parts = (vectors[:, roots < BOUND + 1e-6] ** 2).sum(axis=1)
    return parts > 0.01 * parts.max()
