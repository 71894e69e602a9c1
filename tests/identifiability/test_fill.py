"""The criterion `fill`: against its plain definition, and against what is known of small graphs."""

import networkx as nx
import numpy as np
import pytest

from simstudy.identifiability.batch import bits
from simstudy.identifiability.judge import CRITERIA, judge
from simstudy.identifiability.minor_graph import apart, minor_graph


def plain_fill(graph, kept_vertices):
    """The rule of docs/method.md, on a matrix of booleans."""
    known = apart(graph)
    members = np.eye(len(graph), dtype=bool)[kept_vertices].any(axis=1)
    full_rank = np.concatenate([members, known[kept_vertices].all(axis=1)]).astype(float)
    while True:
        partners = (full_rank @ ~known == 0).astype(float)
        block_is_known = full_rank @ (1 - partners).T == 0
        grown = known | (partners.T @ block_is_known @ partners > 0)
        if (grown == known).all():
            return known.all()
        known = grown


@pytest.mark.parametrize(
    ("n", "k", "density"), [(7, 1, 0.5), (6, 2, 0.15), (8, 2, 0.25), (8, 3, 0.03), (66, 1, 0.8)]
)
def test_fill_matches_its_definition_and_contains_closure(n, k, density):
    rng, graph = np.random.default_rng(n), nx.gnp_random_graph(n, density, seed=1)
    minors = minor_graph(graph, k)
    for by_edge in (False, True):
        tests = minors.edge_count if by_edge else minors.vertex_count
        keeps = rng.random((70, tests)) < rng.random((70, 1)) ** (3 if n > 8 else 1)
        kept = bits.to_bits(keeps)
        found = judge(minors, kept, np.zeros_like(kept) if by_edge else None, CRITERIA)
        vertices = [np.unique(minors.edges[row]) if by_edge else row for row in keeps]
        assert found["fill"][:70].tolist() == [plain_fill(graph, minors.members[each]) for each in vertices]
        assert (found["cover"] <= found["closure"]).all()
        assert 0 < found["fill"].sum() < 70


def test_fill_can_certify_twice_as_many_small_graphs_as_closure():
    counts = dict.fromkeys(["closure", "fill"], 0)
    for graph in nx.graph_atlas_g()[1:]:
        minors = minor_graph(graph, 2)
        found = judge(minors, np.ones((1, minors.vertex_count), np.int64), criteria=counts)
        counts = {name: count + found[name][0] for name, count in counts.items()}
    assert counts == {"closure": 91, "fill": 187}
