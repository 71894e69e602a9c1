"""Walking the vertices I of the minor graph, for 16 replicates at once.

It finds r, the k-th canonical correlation of X_I and X_F, where F is the whole free set. With C the
covariance of X_I given X_F, the eigenvalues of S_II⁻¹ C are the 1 − r_i². So r² > θ exactly when
(1 − θ) S_II − C is positive definite.
"""

from functools import lru_cache
from typing import Any

import numpy as np

from simstudy.identifiability._kernels import bits
from simstudy.identifiability.minor_graph import MinorGraph
from simstudy.kernels import lanes, linalg
from simstudy.kernels.jit import inline, leaf_kernel
from simstudy.kernels.lanes import lane, local, view
from simstudy.kernels.linalg import invert, positive_definite


def keep_vertices(graph: MinorGraph, packs: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    """Whether r² > bounds[b, q], where q is the size of the free set: bits (bounds, words, vertices)."""
    return _walk(graph, packs, lanes.empty(graph.n, graph.n), bounds, np.empty((0, graph.k, graph.k)))


def vertex_correlations(graph: MinorGraph, pack: np.ndarray, inverse: np.ndarray) -> np.ndarray:
    """Each vertex's r in the first replicate, given one pack of S and one of S⁻¹, both (1, n, n, 16)."""
    members, conditional = graph.members, np.empty((graph.vertex_count, graph.k, graph.k))
    _walk(graph, pack, inverse[0], np.empty((0, graph.n)), conditional)
    whitener = np.linalg.inv(np.linalg.cholesky(pack[0, members[:, :, None], members[:, None, :], 0]))
    unexplained = np.linalg.eigvalsh(whitener @ conditional @ whitener.mT)[:, -1]
    return np.sqrt(np.clip(1 - unexplained, 0, 1))


@lru_cache(maxsize=16)
def _elimination_plan(graph: MinorGraph) -> tuple[np.ndarray, ...]:
    """Choose the shorter way to each C.

    Eliminating F from S gives C (`direct`). Eliminating I's residual neighbours from S⁻¹ gives C⁻¹.
    Returns each vertex's q and way, and where its variables to eliminate start in one long list.
    """
    direct = 2 * graph.free_sizes < graph.n - graph.k
    eliminated = graph.free == direct[:, None]
    np.put_along_axis(eliminated, graph.members, False, axis=1)
    counts = eliminated.sum(axis=1)
    others = np.broadcast_to(np.arange(graph.n, dtype=np.uint16), eliminated.shape)[eliminated]
    return graph.free_sizes, direct, np.r_[0, counts.cumsum()], others


def _walk(
    graph: MinorGraph, packs: np.ndarray, inverse: np.ndarray, bounds: np.ndarray, saved: np.ndarray
) -> np.ndarray:
    kept, plan = bits.blank(len(bounds), len(packs), graph.vertex_count), _elimination_plan(graph)
    scratch, size = (inverse, lanes.empty(graph.n, graph.n)), linalg.of_size(graph.k)
    if graph.vertex_count:
        _walk_packs(packs, graph.members, plan, bounds, bits.by_pack(kept), saved, scratch, size)
    return kept


@inline
def _eliminate(
    source: Any, members: np.ndarray, v: int, others: np.ndarray, block: Any, rest: Any, column: Any, k: int
) -> None:
    """Set `rest` to the Schur complement on vertex v, in the block of `source` on v and the `others`.

    Row p of `block` keeps pivot p's entries for v's members, then its reciprocal, then its entries for
    the earlier pivots.
    """
    for i in range(k):
        for j in range(k):
            rest[i, j] = source[members[v, max(i, j)], members[v, min(i, j)]]
    for p in range(len(others)):
        pivot = source[others[p], others[p]]
        for i in range(k):
            column[0, i] = source[others[p], members[v, i]]
        for m in range(p):
            entry = source[others[p], others[m]]
            for j in range(m):
                entry -= block[p, k + 1 + j] * block[m, k + 1 + j] * block[j, k]
            block[p, k + 1 + m], factor = entry, entry * block[m, k]
            pivot -= factor * entry
            for i in range(k):
                column[0, i] = column[0, i] - factor * block[m, i]
        scale = block[p, k] = 1.0 / pivot
        for i in range(k):
            block[p, i] = column[0, i]
            for j in range(k):
                rest[i, j] = rest[i, j] - column[0, max(i, j)] * scale * column[0, min(i, j)]


@leaf_kernel
def _walk_packs(
    packs: np.ndarray,
    members: np.ndarray,
    plan: Any,
    bounds: np.ndarray,
    kept: np.ndarray,
    saved: np.ndarray,
    scratch: Any,
    size: Any,
) -> None:
    """Fill `kept`. If `saved` has room, it gets each C, and the first scratch matrix already holds S⁻¹."""
    free_sizes, direct, starts, variables = plan
    n, k, inverse, block = packs.shape[1], len(size), view(scratch[0]), view(scratch[1])
    conditional, excess, column = local(size), local(size), local(size)
    for p in range(len(packs)):
        covariance = view(packs[p])
        if not len(saved):
            for i in range(n):
                for j in range(i + 1):
                    inverse[i, j] = covariance[i, j]
            invert(inverse, n)
        for v in range(len(members)):
            source = covariance if direct[v] else inverse
            others = variables[starts[v] : starts[v + 1]]
            _eliminate(source, members, v, others, block, conditional, column, k)
            if not direct[v]:
                invert(conditional, k)
            for level in range(len(bounds)):
                rest = 1 - bounds[level, free_sizes[v]]
                for i in range(k):
                    for j in range(k):
                        excess[i, j] = rest * covariance[members[v, i], members[v, j]] - conditional[i, j]
                kept[level, p // bits.PACKS, v, p % bits.PACKS] = positive_definite(excess, k)
            if len(saved):
                for i in range(k):
                    for j in range(k):
                        saved[v, i, j] = lane(conditional, i, j, 0)
