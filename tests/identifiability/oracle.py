"""The procedure written the slow, plain way: one SVD for each test, and networkx for the graph."""

from functools import lru_cache
from itertools import combinations
from math import factorial, perm

import networkx as nx
import numpy as np
from scipy import special

from tests.identifiability.test_fill import plain_fill


def free_set(graph, subset):
    return tuple(sorted(set(graph).difference(subset, *(graph[i] for i in subset))))


@lru_cache(maxsize=4)
def minor_graph(graph, k):
    subsets = combinations(sorted(graph), k)
    return nx.Graph((a, b) for a in subsets for b in combinations(free_set(graph, a), k))


def canonical(cov, a, b):
    """The canonical correlations, and the coefficients of both sets' variates."""
    left, right = (np.linalg.inv(np.linalg.cholesky(cov[np.ix_(s, s)])) for s in (a, b))
    u, r, vt = np.linalg.svd(left @ cov[np.ix_(a, b)] @ right.T)
    return r, left.T @ u, right.T @ vt.T


def wald(cov, a, b, n_obs):
    k, dof, r = len(a), n_obs - 1, canonical(cov, a, b)[0]
    p = [1.0]
    for each in r:
        p = np.convolve(p, [1 - each**2, each**2])
    bracket = p[k] * (perm(dof + 2, k) - perm(dof, k))
    bracket += sum(factorial(k - m) * perm(dof + 2, m) * p[m] for m in range(k))
    return 2 * special.ndtr(-np.sqrt(dof ** (2 * k) / perm(dof, k) * p[k] / bracket))


def beta(cov, a, b, n_obs):
    k, q = len(a), len(b)
    return special.betaincc((q - k + 1) / 2, (n_obs - 1 - q) / 2, canonical(cov, a, b)[0][-1] ** 2)


def score(rows, a, b):
    rows = rows - rows.mean(axis=0)
    _, left, right = canonical(np.cov(rows.T), a, b)
    m = (rows[:, a] @ left[:, -1:]) * (rows[:, b] @ right[:, len(a) - 1 :])
    statistic = m.sum(axis=0) @ np.linalg.solve(m.T @ m, m.sum(axis=0))
    return special.betaincc(m.shape[1] / 2, (len(rows) - m.shape[1]) / 2, statistic / len(rows))


def trimmed(rows):
    for _ in range(len(rows) // 10):
        (count, n), centred = rows.shape, rows - rows.mean(axis=0)
        leverage = (centred @ np.linalg.inv(centred.T @ centred) * centred).sum(axis=1)
        if leverage.max() <= max(
            0.2, (count - 1) / count * special.betainccinv(n / 2, (count - n - 1) / 2, 0.01 / count)
        ):
            break
        rows = np.delete(rows, leverage.argmax(), axis=0)
    return rows


def directions(cov, graph, free, k):
    """The W of `focused`, for standardised variables."""
    scales = np.sqrt(cov.diagonal())
    m = (cov / np.outer(scales, scales) * (1 - nx.to_numpy_array(graph, sorted(graph))))[np.ix_(free, free)]
    rest, chosen = m, []
    for _ in range(k):
        lengths = (rest**2).sum(axis=0)
        chosen.append(np.argmax(lengths >= (1 - 1e-9) * lengths.max()))
        column = rest[:, chosen[-1]]
        rest = rest - np.outer(column, column @ rest) / (column @ column)
    w = m[:, chosen]
    for _ in range(6):
        w = m @ np.linalg.qr(w)[0]
    return np.linalg.qr(w)[0]


def narrow(rows, graph, a):
    """The p-values of r and of the score test, for X_I against Z = X_F W."""
    k, free = len(a), free_set(graph, a)
    z = (rows / rows.std(axis=0))[:, free] @ directions(np.cov(rows.T), graph, free, k)
    both, ends = np.column_stack([rows[:, a], z]), (range(k), range(k, 2 * k))
    r = canonical(np.cov(both.T), *ends)[0][-1]
    return special.betaincc(1 / 2, (len(rows) - 2 * k) / 2, r**2), score(both, *ends)


def p_values(rows, graph, k, method):
    """By edge or by vertex, in lexicographic order."""
    cov, minors = np.cov(rows.T), minor_graph(graph, k)
    if method in ("wald", "exact"):
        test = wald if method == "wald" else beta
        return {(a, b): test(cov, a, b, len(rows)) for a, b in sorted(map(sorted, minors.edges))}
    found = {a: beta(cov, a, free_set(graph, a), len(rows)) for a in sorted(minors)}
    parts = (rows, trimmed(rows)) if "robust" in method else ()
    if parts:
        found = {a: max(p, *(score(part, a, free_set(graph, a)) for part in parts)) for a, p in found.items()}
    for a in found if "focused" in method else ():
        if len(free_set(graph, a)) > k:
            normal, scored = narrow(rows, graph, a)
            p = max(normal, scored, narrow(parts[1], graph, a)[1]) if "robust" in method else normal
            found[a] = min(p / 0.9, found[a] / 0.1, 1)
    return found


def kept_graph(graph, k, kept, by_edge):
    if by_edge:
        return nx.Graph(kept)
    return nx.Graph(minor_graph(graph, k).subgraph(kept))


def meets(kept, graph, criterion):
    if criterion == "fill":
        return bool(kept) and plain_fill(graph, np.array(list(kept)))
    for component in nx.connected_components(kept):
        if nx.is_bipartite(kept.subgraph(component)):
            continue
        known, before = set().union(*component), None
        while criterion == "closure" and known != before:
            before = set(known)
            usable = [vertex for vertex in kept if kept[vertex] and known.issuperset(vertex)]
            known = known.union(*(free_set(graph, vertex) for vertex in usable))
        if len(known) == len(graph):
            return True
    return False


def unbalanced(kept, cov):
    """Some cycle is negative exactly when one in a cycle basis is."""
    signs = {frozenset(edge): np.sign(np.linalg.det(cov[np.ix_(*edge)])) for edge in kept.edges}
    cycles = (nx.utils.pairwise(cycle, cyclic=True) for cycle in nx.cycle_basis(kept))
    return any(np.prod([signs[frozenset(edge)] for edge in cycle]) < 0 for cycle in cycles)
