"""The minor graph: its vertices are k-subsets I of the variables, and its edges the minors det Σ_IJ.

It is Stafeev's (2011). I and J are joined if they share no variable and no residual edge.
"""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from math import comb
from typing import Any

import numpy as np

from simstudy.errors import InputError
from simstudy.kernels.jit import inline, leaf, plain_kernel

MAX_K = 8
MAX_VERTICES = 1_500_000
MAX_EDGES = 12_000_000
_MAX_FREE_SET_BYTES = 200_000_000


class TooLarge(InputError):
    """The minor graph has more vertices or edges than can be listed."""


@dataclass(frozen=True, eq=False)
class MinorGraph:
    """The minor graph, or the part of it on some of its vertices.

    Attributes:
        members: (V, k). The variables of each vertex, increasing, with the rows in lexicographic order.
        free: (V, n). Whether a variable is in the free set F(I): outside I, with no residual edge to it.
        unjoined: (n, n). Whether two variables are distinct and have no residual edge.
        whole: Whether every vertex is there.
    """

    members: np.ndarray
    free: np.ndarray
    unjoined: np.ndarray
    whole: bool = True

    @property
    def k(self) -> int:
        return self.members.shape[1]

    @property
    def n(self) -> int:
        return self.free.shape[1]

    @property
    def vertex_count(self) -> int:
        return len(self.members)

    @cached_property
    def free_sizes(self) -> np.ndarray:
        return self.free.sum(axis=1)

    @cached_property
    def edge_count(self) -> int:
        """|E|. For the whole graph it is counted without listing: I is joined to every k-subset of F(I)."""
        if not self.whole:
            return len(self.edges)
        return sum(comb(q, self.k) * int(times) for q, times in enumerate(np.bincount(self.free_sizes))) // 2

    @cached_property
    def edges(self) -> np.ndarray:
        """(E, 2). The two ends of each edge, the lesser first, in lexicographic order."""
        self.require_listable()
        edges = np.empty((self.edge_count if self.whole else comb(self.vertex_count, 2), 2), np.int32)
        return edges[: _list_edges(self.members, self.free, np.empty_like(self.members), edges)]

    @cached_property
    def edge_starts(self) -> np.ndarray:
        """(V + 1,). The edges whose lesser end is v are those from entry v up to entry v + 1."""
        return np.searchsorted(self.edges[:, 0], np.arange(self.vertex_count + 1)).astype(np.uint64)

    def blocks(self, matrix: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """The k × k blocks of a matrix (n, n) between the vertices numbered in `rows` and in `columns`."""
        return matrix[self.members[rows, :, None], self.members[columns, None, :]]

    def part(self, chosen: np.ndarray) -> "MinorGraph":
        """The part on the vertices marked in `chosen`, (V,)."""
        return MinorGraph(self.members[chosen], self.free[chosen], self.unjoined, whole=False)

    @property
    def listable(self) -> bool:
        """Whether the edge tests fit in memory. They hold the edges, and k × k values for each vertex."""
        return not self.whole or max(self.edge_count, 2 * self.members.size * self.k) <= MAX_EDGES

    def require_listable(self) -> None:
        if not self.listable:
            raise TooLarge(
                f"with n={self.n} and k={self.k} the minor graph has {self.vertex_count:,} vertices and "
                f"{self.edge_count:,} edges. The methods wald and exact take at most "
                f"{MAX_EDGES // (2 * self.k**2):,} and {MAX_EDGES:,}; pooled and focused list no edges"
            )


def apart(graph: Any) -> np.ndarray:
    """(n, n). Whether two variables are distinct and not joined in a residual graph on 0 to n − 1."""
    unjoined = ~np.eye(len(graph), dtype=bool)
    for i, j in graph.edges:
        unjoined[i, j] = unjoined[j, i] = False
    return unjoined


def minor_graph(graph: Any, k: int, most: int = MAX_VERTICES) -> MinorGraph:
    """The minor graph of a networkx residual graph. Raises `TooLarge` beyond `most` vertices.

    >>> import networkx as nx
    >>> petersen = minor_graph(nx.empty_graph(5), k=2)
    >>> petersen.vertex_count, petersen.edge_count
    (10, 15)
    """
    return _minor_graph(apart(graph).tobytes(), len(graph), k, most)


@lru_cache(maxsize=16)
def _minor_graph(packed: bytes, n: int, k: int, most: int) -> MinorGraph:
    """Grow the subsets by one variable at a time, dropping those whose free set is already too small."""
    unjoined = np.frombuffer(packed, bool).reshape(n, n)
    members, free = np.empty((1, 0), np.int32), np.ones((1, n), bool)
    most = min(most, _MAX_FREE_SET_BYTES // n)
    for size in range(k):
        lowest = members[:, -1] + 1 if size else np.zeros(1, int)
        choices = np.maximum(n - (k - size - 1) - lowest, 0)
        if choices.sum() > most:
            raise TooLarge(
                f"with n={n} and k={k} the minor graph has over {most:,} possible vertices, the limit"
            )
        parent = np.repeat(np.arange(len(members)), choices)
        added = np.arange(len(parent)) - (choices.cumsum() - choices - lowest)[parent]
        free = free[parent] & unjoined[added]
        roomy = free.sum(axis=1) >= k
        members, free = np.column_stack([members[parent], added])[roomy].astype(np.int32), free[roomy]
    return MinorGraph(members, free, unjoined)


def induced(unjoined: np.ndarray, subsets: np.ndarray) -> MinorGraph:
    """The part of the minor graph on those of these k-subsets that are vertices."""
    members = np.unique(np.sort(subsets, axis=1), axis=0).astype(np.int32)
    free = np.logical_and.reduce(unjoined[members], axis=1)
    valid = (free.sum(axis=1) >= members.shape[1]) & (np.diff(members, axis=1) > 0).all(axis=1)
    return MinorGraph(members[valid], free[valid], unjoined, whole=False)


@leaf
def find_skips(members: np.ndarray, count: int, skips: np.ndarray) -> None:
    """skips[v, p] is the first later vertex that differs from v in one of its members 0 to p."""
    for v in range(count - 1, -1, -1):
        same = v + 1 < count
        for p in range(members.shape[1]):
            same = same and members[v, p] == members[v + 1, p]
            skips[v, p] = skips[v + 1, p] if same else v + 1


@inline
def next_neighbour(
    members: np.ndarray, count: int, skips: np.ndarray, free: np.ndarray, v: int, w: int
) -> int:
    """The first vertex from `w` on that is joined to v, or `count` if there is none.

    It passes over all vertices that share a leading member outside F(v), by way of `skips`.
    """
    p = 0
    while w < count and p < members.shape[1]:
        if free[v, members[w, p]]:
            p += 1
        else:
            w, p = skips[w, p], 0
    return w


@plain_kernel
def _list_edges(members: np.ndarray, free: np.ndarray, skips: np.ndarray, edges: np.ndarray) -> int:
    count, listed = len(members), 0
    find_skips(members, count, skips)
    for v in range(count):
        w = next_neighbour(members, count, skips, free, v, v + 1)
        while w < count:
            edges[listed, 0], edges[listed, 1] = v, w
            listed += 1
            w = next_neighbour(members, count, skips, free, v, w + 1)
    return listed
