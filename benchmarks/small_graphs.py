"""Decide every residual graph on at most seven variables, and compare the counts with the known ones."""

from collections import Counter

import networkx as nx

from simstudy.identifiability.algebraic import decide_graph

ANSWERS = ("identified", "several", "infinite")
EXPECTED = {1: (924, 4, 324), 2: (190, 19, 1043), 3: (7, 3, 1242)}


def counts(k: int, largest: int = 7) -> tuple[int, ...]:
    """How many graphs on 1 to `largest` variables get each of `ANSWERS`. Isomorphic graphs count once."""
    graphs = [graph for graph in nx.graph_atlas_g() if 1 <= len(graph) <= largest]
    found = Counter(decide_graph(graph, k, details=False).answer for graph in graphs)
    return tuple(found[answer] for answer in ANSWERS)
