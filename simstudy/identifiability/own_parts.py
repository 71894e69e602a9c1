"""A user's rank test or criterion, in the place of one of ours (docs/extend.md)."""

from collections.abc import Callable
from numbers import Real
from typing import Any

import networkx as nx
import numpy as np

from simstudy.identifiability.minor_graph import MinorGraph

Test = Callable[[list[int], list[int]], Any]
"""Given a vertex's variables and its free set, returns the p-value of a rank under k."""


def kept_vertices(graph: MinorGraph, test: Test, alpha: float) -> np.ndarray:
    """Which vertices the test keeps at Bonferroni's level, (V,)."""
    kept = np.zeros(graph.vertex_count, bool)
    for vertex, (members, free) in enumerate(zip(graph.members.tolist(), graph.free, strict=True)):
        p_value = test(members, np.flatnonzero(free).tolist())
        if not isinstance(p_value, Real) or isinstance(p_value, bool) or not 0 <= float(p_value) <= 1:
            raise ValueError(f"a rank test must return a p-value from 0 to 1, not {p_value!r:.60}")
        kept[vertex] = float(p_value) < alpha / graph.vertex_count
    return kept


def meets(
    criterion: Callable[[nx.Graph], Any], graph: MinorGraph, kept: np.ndarray, *, by_edge: bool
) -> bool:
    """Apply a user's criterion to the kept edges (E,) or vertices (V,).

    It gets a graph on tuples of variables. Each node has its free set as `free`, and the graph has the
    residual graph as `residual`.
    """
    edges = graph.edges[kept if by_edge else kept[graph.edges].all(axis=1)].tolist()
    names = [tuple(members) for members in graph.members.tolist()]
    vertices = np.unique(edges) if by_edge else np.flatnonzero(kept)
    found = nx.Graph(residual=nx.Graph(np.triu(~graph.unjoined, 1)))
    for vertex in vertices.astype(int):
        found.add_node(names[vertex], free=tuple(np.flatnonzero(graph.free[vertex]).tolist()))
    found.add_edges_from((names[v], names[w]) for v, w in edges)
    answer = criterion(found)
    if not isinstance(answer, bool | np.bool):
        raise TypeError(f"a criterion must return True or False, not {answer!r:.60}")
    return bool(answer)
