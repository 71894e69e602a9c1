"""One test for each edge {I, J} of the minor graph: is det Σ_IJ zero?

Both methods depend on S only through the canonical correlations r_1 ≥ … ≥ r_k of X_I and X_J. With W_I the
inverse Cholesky factor of S_II and M = W_I S_IJ W_J', the r_i² are the eigenvalues of MM'.

- `wald`, the paper's: the unbiased minor over its estimated standard error is taken as normal.
- `exact`: under the hypothesis, r_k² is at most Beta(1/2, (ν − k)/2) in law.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from math import comb, factorial, perm
from typing import Any

import numpy as np
from scipy import special

from simstudy.identifiability.batch import bits
from simstudy.identifiability.batch.vertex_tests import odds_exceed
from simstudy.identifiability.minor_graph import MinorGraph
from simstudy.kernels import lanes, linalg
from simstudy.kernels.jit import inline, kernel
from simstudy.kernels.lanes import first, local, splat, view
from simstudy.kernels.linalg import (
    cholesky,
    determinant,
    eigenvalues_exceed,
    record,
    symmetric_sums,
    tridiagonalise,
)


@lru_cache(maxsize=256)
def variance_weights(k: int, dof: int) -> np.ndarray:
    """The c_j in Var D = det Σ_II · det Σ_JJ · Σ_j c_j e_j, where e_j sums the products of j of the r_i².

    Drton, Massam and Olkin (2008) give the last factor as

        [ P_k ((ν+2)_k − (ν)_k) + Σ_{m<k} (k−m)! (ν+2)_m P_m ] / (ν)_k,

    where P_m = Σ_j (−1)^(j−m) C(j, m) e_j is the coefficient of t^m in ∏(1 − r_i² + t r_i²).
    """
    of_p = [factorial(k - m) * perm(dof + 2, m) for m in range(k)] + [perm(dof + 2, k) - perm(dof, k)]
    of_e = [sum((-1) ** (j - m) * comb(j, m) * of_p[m] for m in range(j + 1)) for j in range(k + 1)]
    return np.array([weight / perm(dof, k) for weight in of_e])


def unbiasing_factor(k: int, dof: int) -> float:
    """The unbiased minor is D = det S_IJ · ν^k / (ν)_k."""
    return dof**k / perm(dof, k)


@dataclass(frozen=True)
class EdgeStatistics:
    """For each edge of one sample: the unbiased minor, its estimated variance, and the r_i (edges, k)."""

    minor: np.ndarray
    variance: np.ndarray
    correlations: np.ndarray
    dof: int

    @property
    def z(self) -> np.ndarray:
        return self.minor / np.sqrt(self.variance)

    def p_values(self, method: str) -> np.ndarray:
        if method == "wald":
            return 2 * special.ndtr(-abs(self.z))
        k = self.correlations.shape[1]
        return special.betainc((self.dof - k) / 2, 0.5, np.maximum(1 - self.correlations[:, -1] ** 2, 0))


def edge_statistics(graph: MinorGraph, covariance: np.ndarray, n_obs: int) -> EdgeStatistics:
    dof, edges = n_obs - 1, graph.edges
    bands, scaled = np.empty((len(edges), 2, graph.k)), np.empty((len(edges), 2))
    _run(graph, lanes.pack(covariance[None]), dof, np.empty(0), np.empty(0), bands, scaled)
    volumes = np.linalg.det(covariance[graph.members[:, :, None], graph.members[:, None, :]])[edges].prod(
        axis=1
    )
    minor = unbiasing_factor(graph.k, dof) * scaled[:, 0] * np.sqrt(volumes)
    return EdgeStatistics(minor, scaled[:, 1] * volumes, np.sqrt(linalg.eigenvalues(bands)), dof)


def keep_edges(
    graph: MinorGraph,
    packs: np.ndarray,
    n_obs: int,
    *,
    wald: Sequence[float] = (),
    exact: Sequence[float] = (),
) -> tuple[np.ndarray, np.ndarray]:
    """Test every edge in every replicate, at these levels per test, largest first. No p-value is needed.

    Returns bits: kept (levels, words, edges), the `wald` levels first, and negative (words, edges),
    which is right for the kept edges.
    """
    k, dof = graph.k, n_obs - 1
    wald_bounds = (special.ndtri(np.array(wald, float) / 2) / unbiasing_factor(k, dof)) ** 2
    exact_bounds = special.betainccinv(0.5, (dof - k) / 2, np.array(exact, float))
    answers = _run(graph, packs, dof, wald_bounds, exact_bounds, np.empty((0, 2, k)), np.empty((0, 2)))
    return answers[1:], answers[0]


def _hopeful(
    graph: MinorGraph, packs: np.ndarray, dof: int, wald: np.ndarray, exact: np.ndarray
) -> np.ndarray:
    """Bits (words, vertices), clear only where no edge of the vertex can be kept.

    An edge's r_k is at most that of either end with its whole free set. `exact` bounds r_k itself. So does
    `wald`, since the variance is at least (ν+2)_(k−1) P_(k−1) / (ν)_k, and P_(k−1) ≥ e_k (1 − r_k²) / r_k².
    This screen is used where it costs little beside the edges, and would clear most null vertices.
    """
    k, margin = graph.k, 0.99  # for rounding
    least_odds = min([*wald * perm(dof + 2, k - 1) / perm(dof, k), *exact], default=0.0) * margin
    if graph.edge_count > 16 * graph.vertex_count:
        by_chance = special.chdtrc(graph.free_sizes.mean() - k + 1, dof * least_odds)
        if by_chance < 1 / lanes.WIDTH:
            return odds_exceed(graph, packs, least_odds)
    return ~bits.blank(1, len(packs), graph.vertex_count)[0]


def _run(
    graph: MinorGraph, packs: np.ndarray, dof: int, wald: np.ndarray, exact: np.ndarray, *report: np.ndarray
) -> np.ndarray:
    k, edges = graph.k, graph.edges
    answers = bits.blank(1 + len(wald) + len(exact), len(packs), len(edges))
    scratch = lanes.empty(graph.vertex_count * k, k), lanes.empty(graph.n, k)
    rules = variance_weights(k, dof), wald, exact
    _test(
        packs,
        graph.members,
        graph.free,
        edges,
        bits.by_pack(_hopeful(graph, packs, dof, wald, exact)),
        *rules,
        bits.by_pack(answers),
        *report,
        *scratch,
        linalg.of_size(k),
    )
    return answers


@inline
def _whiten(covariance: Any, members: np.ndarray, v: int, whiteners: Any, size: Any) -> None:
    """Store W_I in rows vk to vk + k − 1, by forward substitution."""
    k, root = len(size), local(size)
    cholesky(covariance, members, v, root, size)
    for i in range(k):
        scale = whiteners[v * k + i, i] = 1.0 / root[i, i]
        for j in range(i):
            total = splat(0.0)
            for m in range(j, i):
                total -= root[i, m] * whiteners[v * k + m, j]
            whiteners[v * k + i, j] = total * scale


@inline
def _apply(
    whiteners: Any, v: int, source: Any, members: np.ndarray, column: int, out: Any, row: int, size: Any
) -> None:
    """Set a row of `out` to W_I times the entries (I, column) of `source`, where I is vertex v."""
    k = len(size)
    for i in range(k):
        total = whiteners[v * k + i, 0] * source[members[v, 0], column]
        for m in range(1, k):
            if m <= i:
                total += whiteners[v * k + i, m] * source[members[v, m], column]
        out[row, i] = total


@inline
def _gram(cross: Any, gram: Any, size: Any) -> None:
    """Set the lower triangle of `gram` to MM'."""
    for i in range(len(size)):
        for j in range(len(size)):
            if j <= i:
                total = cross[i, 0] * cross[j, 0]
                for m in range(1, len(size)):
                    total += cross[i, m] * cross[j, m]
                gram[i, j] = total


@kernel
def _test(
    packs: np.ndarray,
    members: np.ndarray,
    free: np.ndarray,
    edges: np.ndarray,
    hopeful: np.ndarray,
    weights: np.ndarray,
    wald: np.ndarray,
    exact: np.ndarray,
    answers: np.ndarray,
    bands: np.ndarray,
    scaled: np.ndarray,
    whitener_space: np.ndarray,
    half_space: np.ndarray,
    size: Any,
) -> None:
    """Fill `answers` with signs, then each rule's verdicts. Fill `bands` and `scaled` if not empty."""
    k, whiteners, half = len(size), view(whitener_space), view(half_space)
    cross, gram, sums = local(size), local(size), local((*size, 0))
    for p in range(len(packs)):
        covariance, word, slot, v = view(packs[p]), p // bits.PACKS, p % bits.PACKS, -1
        for w in range(len(members)):
            if hopeful[word, w, slot]:
                _whiten(covariance, members, w, whiteners, size)
        for e in range(len(edges)):
            if not hopeful[word, np.uint32(edges[e, 0]), slot] & hopeful[word, np.uint32(edges[e, 1]), slot]:
                continue
            if edges[e, 0] != v:  # S_·I W_I' serves all the edges of I
                v = edges[e, 0]
                for variable in range(members[v, 0], free.shape[1]):
                    if free[v, variable]:
                        _apply(whiteners, v, covariance, members, variable, half, variable, size)
            for i in range(k):
                _apply(whiteners, np.uint32(edges[e, 1]), half, members, i, cross, i, size)
            _gram(cross, gram, size)
            tridiagonalise(gram, size)
            symmetric_sums(gram, sums, size)
            variance, needs_sign = splat(weights[0]), len(bands) > 0
            for j in range(1, k + 1):
                variance += weights[j] * sums[k, j]
            for level in range(len(wald)):  # z² is e_k / variance, up to the unbiasing factor
                kept = sums[k, k] > wald[level] * variance
                if not kept:
                    break
                answers[1 + level, word, e, slot], needs_sign = kept, True
            for level in range(len(exact)):
                kept = eigenvalues_exceed(gram, exact[level], size)
                if not kept:
                    break
                answers[1 + len(wald) + level, word, e, slot], needs_sign = kept, True
            if needs_sign:
                minor = determinant(cross, size)
                answers[0, word, e, slot] = splat(0.0) > minor
                if len(bands):
                    record(gram, bands, e, size)
                    scaled[e, 0], scaled[e, 1] = first(minor), first(variance)
