"""Walking the vertices I of the minor graph, for 16 replicates at once.

It finds r, the k-th canonical correlation of X_I and X_F, where F is the whole free set. If S_II = LL' and
Q is the inverse covariance of X_I given X_F, the eigenvalues of L'QL − I are the odds r_i² / (1 − r_i²).
"""

from functools import lru_cache
from typing import Any

import numpy as np

from simstudy.identifiability.batch import bits
from simstudy.identifiability.minor_graph import MinorGraph
from simstudy.kernels import lanes, linalg
from simstudy.kernels.jit import inline, leaf_kernel
from simstudy.kernels.lanes import local, splat, view
from simstudy.kernels.linalg import cholesky, eigenvalues_exceed, invert, record, tridiagonalise


def keep_vertices(graph: MinorGraph, packs: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    """Whether r² > bounds[b, q], where q is the size of the free set: bits (bounds, words, vertices)."""
    with np.errstate(divide="ignore"):
        odds = bounds / (1 - bounds)
    return _walk(graph, packs, lanes.empty(graph.n, graph.n), odds, np.empty((0, 2, graph.k)))


def vertex_correlations(graph: MinorGraph, pack: np.ndarray, inverse: np.ndarray) -> np.ndarray:
    """Each vertex's r in the first replicate, given one pack of S and one of S⁻¹, both (1, n, n, 16)."""
    bands = np.empty((graph.vertex_count, 2, graph.k))
    _walk(graph, pack, inverse[0], np.empty((0, graph.n)), bands)
    odds = linalg.eigenvalues(bands)[:, -1]
    return np.sqrt(odds / (1 + odds))


@lru_cache(maxsize=16)
def _elimination_plan(graph: MinorGraph) -> tuple[np.ndarray, ...]:
    """Choose the shorter way to each Q: eliminate F from S (`direct`), or I's residual neighbours from S⁻¹.

    Returns each vertex's q and way, and where its variables to eliminate start in one long list.
    """
    direct = 2 * graph.free_sizes < graph.n - graph.k
    eliminated = graph.free == direct[:, None]
    np.put_along_axis(eliminated, graph.members, False, axis=1)
    counts = eliminated.sum(axis=1)
    others = np.broadcast_to(np.arange(graph.n, dtype=np.uint16), eliminated.shape)[eliminated]
    return graph.free_sizes, direct, np.r_[0, counts.cumsum()], others


def _walk(
    graph: MinorGraph, packs: np.ndarray, inverse: np.ndarray, odds: np.ndarray, bands: np.ndarray
) -> np.ndarray:
    kept, plan = bits.blank(len(odds), len(packs), graph.vertex_count), _elimination_plan(graph)
    scratch, size = (inverse, lanes.empty(graph.n, graph.n)), linalg.of_size(graph.k)
    if graph.vertex_count:
        _walk_packs(packs, graph.members, plan, odds, bits.by_pack(kept), bands, scratch, size)
    return kept


@inline
def _eliminate(
    source: Any, members: np.ndarray, v: int, others: np.ndarray, block: Any, rest: Any, size: Any
) -> None:
    """Set `rest` to the Schur complement on vertex v, in the block of `source` on v and the `others`.

    Row p of `block` keeps pivot p's entries for v's members, then its reciprocal, then its entries for
    the earlier pivots.
    """
    k, column = len(size), local(size)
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


@inline
def _odds_matrix(root: Any, precision: Any, odds: Any, size: Any) -> None:
    """Set the lower triangle of `odds` to L'QL − I."""
    k, product = len(size), local(size)
    for j in range(k):
        for i in range(k):
            total = splat(0.0)
            for m in range(j, k):
                total += precision[i, m] * root[m, j]
            product[i, j] = total
        for i in range(j, k):
            total = splat(-1.0 if i == j else 0.0)
            for m in range(i, k):
                total += root[m, i] * product[m, j]
            odds[i, j] = total


@leaf_kernel
def _walk_packs(
    packs: np.ndarray,
    members: np.ndarray,
    plan: Any,
    bounds: np.ndarray,
    kept: np.ndarray,
    bands: np.ndarray,
    scratch: Any,
    size: Any,
) -> None:
    """Fill `kept`, and `bands` if it has room. In that case the first scratch matrix already holds S⁻¹."""
    free_sizes, direct, starts, variables = plan
    n, inverse, block = packs.shape[1], view(scratch[0]), view(scratch[1])
    root, precision, odds = local(size), local(size), local(size)
    for p in range(len(packs)):
        covariance = view(packs[p])
        if not len(bands):
            for i in range(n):
                for j in range(n):
                    inverse[i, j] = covariance[i, j]
            invert(inverse, n)
        for v in range(len(members)):
            source = covariance if direct[v] else inverse
            _eliminate(source, members, v, variables[starts[v] : starts[v + 1]], block, precision, size)
            if direct[v]:
                invert(precision, len(size))
            cholesky(covariance, members, v, root, size)
            _odds_matrix(root, precision, odds, size)
            tridiagonalise(odds, size)
            for level in range(len(bounds)):
                kept[level, p // bits.PACKS, v, p % bits.PACKS] = eigenvalues_exceed(
                    odds, bounds[level, free_sizes[v]], size
                )
            if len(bands):
                record(odds, bands, v, size)
