"""The criterion `fill`: against its plain definition, and against what is known of small graphs."""

import json
from pathlib import Path

import networkx as nx
import numpy as np
import pytest

import simstudy
from simstudy.identifiability import p_values
from simstudy.identifiability._kernels import bits
from simstudy.identifiability.judge import CRITERIA, judge
from simstudy.identifiability.minor_graph import apart, minor_graph
from simstudy.identifiability.minor_tests import MinorTests
from simstudy.identifiability.recovery import recover
from simstudy.identifiability.truth import Truth
from simstudy.scaling import standardised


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
    ("n", "k", "density"), [(7, 1, 0.5), (6, 2, 0.15), (8, 2, 0.25), (8, 3, 0.03), (66, 1, 0.88)]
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


def verify(blocks, graph):
    """Check a certificate as a reader would."""
    known = apart(graph)
    for block in blocks:
        for each, link in zip((block.s, block.t), block.links, strict=True):
            assert each in link[:2] and apart(graph)[np.ix_(link.source, link.target)].all()
            assert link.p_value < 0.05
        assert known[np.ix_(block.s, block.t)].all()
        assert all(known[v, block.s].all() and known[w, block.t].all() for v, w in block.fixes)
        for v, w in block.fixes:
            known[v, w] = known[w, v] = True
    assert known.all()


@pytest.mark.parametrize("method", ["exact", "pooled"])
def test_a_certificate_can_be_verified_and_recovers_the_parameters(method):
    rng, by_blocks = np.random.default_rng(1), 0
    for graph in [each for each in nx.graph_atlas_g()[19::3] if each.number_of_edges() <= 7]:
        loadings = rng.normal(size=(len(graph), 2))
        theta = np.eye(len(graph)) + 0.2 * nx.to_numpy_array(graph)
        sigma = loadings @ loadings.T + theta
        rank_test = p_values.RankTest(standardised(sigma)[0], 10**14, method)
        found, simpler = (MinorTests(rank_test, graph, 2, each, 0.05) for each in ("fill", "closure"))
        proof = found.certificate
        assert (found.p_value < 0.05) == bool(proof and not proof.unreached)
        if simpler.p_value < 0.05:
            assert proof == simpler.certificate
        elif found.p_value < 0.05:
            verify(proof.blocks, graph)
            np.testing.assert_allclose(recover(sigma, proof, found.k).theta, theta, atol=1e-7)
            assert len(proof.blocks) <= 2 * len(graph)
            by_blocks += 1
    assert by_blocks > 10


def test_fill_certifies_no_population_with_a_second_solution():
    cases = json.loads((Path(__file__).parent / "cases/unrestricted.json").read_text("utf-8"))
    cases = [case for case in cases if case["answer"] in ("several", "infinite", "not identified")]
    for case in cases:
        graph = nx.empty_graph(case["n"])
        graph.add_edges_from((i - 1, j - 1) for i, j in case["edges"])
        generic = np.random.default_rng(0).normal(size=(case["n"], case["k"]))
        loadings = np.array(case.get("loadings", generic))
        sigma = loadings @ loadings.T + case.get("theta", np.eye(case["n"]))
        assert not Truth(minor_graph(graph, case["k"]), sigma, True).condition_holds("fill")
    assert len(cases) > 30


def test_the_search_certifies_a_dense_graph_in_which_it_finds_no_odd_cycle():
    graph, loadings = nx.gnp_random_graph(30, 0.3, seed=0), np.random.default_rng(0).normal(size=(30, 5))
    sigma = loadings @ loadings.T + np.eye(30) + 0.1 * nx.to_numpy_array(graph)
    rank_test = p_values.RankTest(standardised(sigma)[0], 10**12, "pooled")
    found = MinorTests(rank_test, graph, 5, "fill", 0.05)
    assert not found.p_values.graph.whole and found.p_value < 0.05
    np.testing.assert_allclose(
        recover(sigma, found.certificate, 5).loadings ** 2 @ np.ones(5), (loadings**2).sum(1)
    )


@pytest.mark.parametrize(("criterion", "low", "high"), [("closure", 0, 0), ("fill", 0.8, 1)])
def test_fill_has_power_where_closure_has_none(criterion, low, high, tmp_path):
    loadings = [[0.8, 0.1], [0.1, 0.8], [0.75, -0.35], [0.55, 0.6], [-0.35, 0.75]]
    grid = {"k": 2, "N": 1000, "graph": [{"edges": [[1, 2]]}], "loadings": [{"matrix": loadings}]}
    design = {"replicates": 200, "grid": grid | {"method": "focused", "criterion": criterion}}
    run = simstudy.run(design, out=tmp_path, report=False, progress=False, workers=1)
    assert low <= simstudy.load(run)["certified"].mean() <= high
