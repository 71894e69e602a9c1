"""Walking the edges {I, J} of the minor graph, for 16 replicates at once.

Edge tests depend on S only through the canonical correlations r_1 ≥ … ≥ r_k of X_I and X_J. With W_I the
inverse Cholesky factor of S_II and M = W_I S_IJ W_J', the r_i² are the eigenvalues of MM'.
"""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from simstudy.identifiability._kernels import bits
from simstudy.identifiability._kernels.vertex_tests import keep_vertices
from simstudy.identifiability.minor_graph import MinorGraph
from simstudy.kernels import lanes
from simstudy.kernels.jit import inline, leaf_kernel
from simstudy.kernels.lanes import local, splat, sqrt, view
from simstudy.kernels.linalg import determinant, eigenvalues_exceed, of_size, symmetric_sums, tridiagonalise

_EDGES_PER_VERTEX = 6  # testing a vertex takes about as long as testing this many edges


class EdgeRule(NamedTuple):
    """Which edges to keep.

    Attributes:
        least_square: Keep an edge if r_k² exceeds this.
        weights: (k + 1,). If given, keep it if e_k > Σ_j weights[j] e_j instead, where e_j is the sum of all
            products of j of the r_i². That must imply r_k² > `least_square`.
        least_product: A bound that e_k = det M² exceeds in every kept edge, if it clears most null edges.
    """

    least_square: float
    weights: np.ndarray | None = None
    least_product: float = 0.0


def keep_edges(graph: MinorGraph, packs: np.ndarray, rules: list[EdgeRule]) -> tuple[np.ndarray, np.ndarray]:
    """Apply rules to every edge in every replicate.

    The rules with weights come first. Within each kind, a rule must keep whatever the next one keeps, so that
    the walk can leave an edge at the first rule that it fails.

    Returns bits: which edges are kept (rules, words, edges), and which minors are negative (words, edges).
    The signs are right for the kept edges only.
    """
    weights = np.array([rule.weights for rule in rules if rule.weights is not None]).reshape(-1, graph.k + 1)
    squares = np.array([rule.least_square for rule in rules if rule.weights is None], float)
    screen = _screen(graph, packs, min(rule.least_square for rule in rules))
    least_minor = 0.0
    if graph.k <= 2 or (screen == -1).all():  # a larger determinant pays only if no vertex was screened out
        least_minor = 0.99 * min(rule.least_product for rule in rules) ** 0.5  # a margin for rounding
    k, count = graph.k, graph.vertex_count
    answers = bits.blank(1 + len(rules), len(packs), len(graph.edges))
    scratch = lanes.empty(count * k, k), lanes.empty(graph.n, k), lanes.empty(count, 1)
    members, edges = graph.members.view(np.uint32), graph.edges.view(np.uint32)  # unsigned are quicker
    arrays = members, graph.free, edges, graph.edge_starts, bits.by_pack(screen)
    _walk(packs, arrays, float(least_minor), (weights, squares), bits.by_pack(answers), scratch, of_size(k))
    return answers[1:], answers[0]


def walk_cost(graph: MinorGraph, n_obs: int) -> float:
    """Roughly the seconds for one replicate."""
    return graph.edge_count * (0.12 * graph.k**3 + 0.3) * 1e-9


def _screen(graph: MinorGraph, packs: np.ndarray, least_square: float) -> np.ndarray:
    """Bits (words, vertices), clear only where no edge of the vertex can have r_k² > `least_square`.

    An edge's r_k is at most that of either end with its whole free set. An edge is spared if one end is
    clear in all 16 replicates of a pack. The screen is used if a trial suggests that this repays its cost.
    """
    bounds = np.full((1, graph.n), 0.99 * least_square)  # a margin for rounding
    cost = _EDGES_PER_VERTEX * graph.vertex_count
    if graph.edge_count > 2 * cost:
        passing = np.mean(keep_vertices(_some_vertices(graph), packs[:1], bounds) != 0)
        if graph.edge_count * (1 - passing**2) > cost:
            return keep_vertices(graph, packs, bounds)[0]
    return ~bits.blank(1, len(packs), graph.vertex_count)[0]


@lru_cache(maxsize=16)
def _some_vertices(graph: MinorGraph) -> MinorGraph:
    return graph.part(np.arange(graph.vertex_count) % 11 == 0)


@inline
def _whiten(covariance: Any, members: np.ndarray, v: int, whiteners: Any, root: Any, k: int) -> Any:
    """Store W_I in rows vk to vk + k − 1, and return its determinant.

    `root` is room for the Cholesky factor of S_II, with reciprocals on its diagonal.
    """
    product = splat(1.0)
    for i in range(k):
        for j in range(k):
            if j <= i:  # a loop of constant length unrolls
                rest = covariance[members[v, i], members[v, j]]
                for m in range(j):
                    rest -= root[i, m] * root[j, m]
                root[i, j] = 1.0 / sqrt(rest) if i == j else rest * root[j, j]
        scale = whiteners[v * k + i, i] = root[i, i]
        product *= scale
        for j in range(i):
            total = splat(0.0)
            for m in range(j, i):
                total -= root[i, m] * whiteners[v * k + m, j]
            whiteners[v * k + i, j] = total * scale
    return product


@inline
def _apply(
    whiteners: Any, v: int, source: Any, members: np.ndarray, column: int, out: Any, row: int, k: int
) -> None:
    """Set a row of `out` to W_I times the entries (I, column) of `source`, where I is vertex v."""
    for i in range(k):
        total = whiteners[v * k + i, 0] * source[members[v, 0], column]
        for m in range(1, k):
            if m <= i:
                total += whiteners[v * k + i, m] * source[members[v, m], column]
        out[row, i] = total


@inline
def _gram(cross: Any, gram: Any, k: int) -> None:
    """Set the lower triangle of `gram` to MM'."""
    for i in range(k):
        for j in range(k):
            if j <= i:
                total = cross[i, 0] * cross[j, 0]
                for m in range(1, k):
                    total += cross[i, m] * cross[j, m]
                gram[i, j] = total


@inline
def _apply_rules(tridiagonal: Any, rules: Any, answers: np.ndarray, at: Any, sums: Any, k: int) -> bool:
    """Store each rule's verdicts at `at` = (word, edge, pack). Return whether any keeps the edge."""
    (weights, squares), (word, edge, slot), any_kept = rules, at, False
    symmetric_sums(tridiagonal, sums, k)
    for rule in range(len(weights)):
        bound = splat(weights[rule, 0])
        for j in range(1, k + 1):
            bound += weights[rule, j] * sums[k, j]
        kept = sums[k, k] > bound
        if not kept:
            break
        answers[1 + rule, word, edge, slot], any_kept = kept, True
    for rule in range(len(squares)):
        kept = eigenvalues_exceed(tridiagonal, squares[rule], k)
        if not kept:
            break
        answers[1 + len(weights) + rule, word, edge, slot], any_kept = kept, True
    return any_kept


@leaf_kernel
def _walk(
    packs: np.ndarray, graph: Any, least_minor: float, rules: Any, answers: Any, scratch: Any, size: Any
) -> None:
    """Fill `answers` with the signs and then each rule's verdicts."""
    members, free, edges, starts, screen = graph
    k, whiteners, half, scales = len(size), view(scratch[0]), view(scratch[1]), view(scratch[2])
    root, cross, gram, sums = local(size), local(size), local(size), local((*size, 0))
    for p in range(len(packs)):
        covariance, word, slot = view(packs[p]), np.uint64(p // bits.PACKS), np.uint64(p % bits.PACKS)
        for v in range(len(members)):
            if screen[word, v, slot]:
                scales[v, 0] = _whiten(covariance, members, v, whiteners, root, k)
        for v in range(len(members)):
            passing = screen[word, v, slot]
            if not passing:
                continue
            for variable in range(members[v, 0], free.shape[1]):  # S_·I W_I' serves all the edges of I
                if free[v, variable]:
                    _apply(whiteners, v, covariance, members, variable, half, variable, k)
            for e in range(starts[v], starts[v + 1]):
                other = edges[e, 1]
                if not passing & screen[word, other, slot]:
                    continue
                often_kept = (answers[1, 0, e, 0] != 0) & (answers[1, 0, e, 1] != 0)  # in the first two packs
                if least_minor and not often_kept:  # det M alone is far quicker to find than M
                    for i in range(k):
                        for j in range(k):
                            cross[i, j] = half[members[other, i], j]
                    if not abs(determinant(cross, k)) * scales[other, 0] > least_minor:
                        continue
                for i in range(k):
                    _apply(whiteners, np.int64(other), half, members, i, cross, i, k)
                _gram(cross, gram, k)
                tridiagonalise(gram, k)
                if _apply_rules(gram, rules, answers, (word, e, slot), sums, k):
                    answers[0, word, e, slot] = splat(0.0) > determinant(cross, k)
