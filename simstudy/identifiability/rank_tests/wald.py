"""`wald`, Stafeev's (2011) test of an edge {I, J}: the unbiased minor over its standard error is normal.

Here ν = `dof` = N − 1, (x)_m is `perm(x, m)`, and r_1 ≥ … ≥ r_k are the canonical correlations of X_I
and X_J.
"""

from math import comb, factorial, perm
from typing import NamedTuple

import numpy as np
from scipy import special

from simstudy.identifiability._kernels.edge_tests import EdgeRule, walk_cost
from simstudy.identifiability.minor_graph import MinorGraph
from simstudy.identifiability.rank_tests import exact
from simstudy.identifiability.rank_tests.method import EdgeMethod, Tested
from simstudy.identifiability.rank_tests.samples import Samples


def unbiasing_factor(k: int, dof: int) -> float:
    """The unbiased minor is D = det S_IJ · ν^k / (ν)_k."""
    return dof**k / perm(dof, k)


def variance_weights(k: int, dof: int) -> list[int]:
    """The c_m in Var D = det Σ_II · det Σ_JJ · Σ_m c_m P_m / (ν)_k (Drton, Massam and Olkin, 2008)."""
    return [factorial(k - m) * perm(dof + 2, m) for m in range(k)] + [perm(dof + 2, k) - perm(dof, k)]


def coefficients(r: np.ndarray) -> np.ndarray:
    """P_m, the coefficient of t^m in ∏(1 − r_i² + t r_i²). From r (edges, k) to (k + 1, edges)."""
    p = np.zeros((r.shape[1] + 1, len(r)))
    p[0] = 1
    for square in r.T**2:
        p = (1 - square) * p + square * np.roll(p, 1, axis=0)
    return p


class EdgeStatistics(NamedTuple):
    """For each edge of one sample: D, its estimated variance, and the r_i (edges, k)."""

    minor: np.ndarray
    variance: np.ndarray
    correlations: np.ndarray

    @property
    def z(self) -> np.ndarray:
        return self.minor / np.sqrt(self.variance)


def edge_statistics(graph: MinorGraph, covariance: np.ndarray, n_obs: int) -> EdgeStatistics:
    """D and Var D, with the sample's S (n, n) in place of Σ."""
    k, dof, vertices = graph.k, n_obs - 1, np.arange(graph.vertex_count)
    r = exact.correlations(graph, covariance)
    determinants = np.linalg.det(graph.blocks(covariance, vertices, vertices))[graph.edges].prod(axis=1)
    minor = unbiasing_factor(k, dof) * np.linalg.det(graph.blocks(covariance, *graph.edges.T))
    variance = determinants * (np.array(variance_weights(k, dof), float) @ coefficients(r)) / perm(dof, k)
    return EdgeStatistics(minor, variance, r)


def test(graph: MinorGraph, sample: Samples, level: float | None = None) -> Tested:
    found = edge_statistics(graph, sample.covariances[0], sample.n_obs)
    return Tested(2 * special.ndtr(-abs(found.z)), found.correlations[:, -1])


def rule(k: int, n_obs: int, level: float) -> EdgeRule:
    """|z| > z_(level/2), rewritten as e_k > bound · Σ_m c_m P_m, which needs no eigenvalues.

    With e_j the sum of all products of j of the r_i², P_m = Σ_j (−1)^(j−m) C(j, m) e_j. Since also P_k = e_k
    and P_(k−1) = e_k Σ t_i, where t_i = (1 − r_i²) / r_i², a kept edge has 1 > bound · (c_k + c_(k−1) Σ t_i).
    That bounds r_k², and by the inequality of the means also e_k = 1 / ∏(1 + t_i).
    """
    dof, c = n_obs - 1, variance_weights(k, n_obs - 1)
    bound = (special.ndtri(level / 2) / unbiasing_factor(k, dof)) ** 2 / perm(dof, k)
    of_e = [sum((-1) ** (j - m) * comb(j, m) * c[m] for m in range(j + 1)) for j in range(k + 1)]
    odds, room = bound * c[k - 1], max(1 - bound * c[k], 0)
    least_square, least_product = odds / (odds + room), (k * odds / (k * odds + room)) ** k
    return EdgeRule(least_square, bound * np.array(of_e, float), least_product)


METHOD = EdgeMethod(test=test, rule=rule, cost=walk_cost)
