"""The fast path against the oracle, and against what must not change."""

from itertools import combinations, cycle
from math import perm
from types import SimpleNamespace

import networkx as nx
import numpy as np
import pytest

from simstudy.factor.wishart import draw_covariances, rows_with_covariance
from simstudy.identifiability import check
from simstudy.identifiability._kernels import bits
from simstudy.identifiability.judge import CRITERIA, judge
from simstudy.identifiability.minor_graph import TooLarge, minor_graph
from simstudy.identifiability.procedure import apply_rules, kept_tests
from simstudy.identifiability.rank_tests import METHODS, wald
from simstudy.identifiability.rank_tests.samples import Rows, Samples
from simstudy.identifiability.rank_tests.wald import edge_statistics
from simstudy.identifiability.truth import Truth
from simstudy.kernels import lanes
from tests.identifiability import oracle
from tests.identifiability.models import draw, random_model


def run_rules(graph, k, samples, rules, population):
    centred = samples - samples.mean(axis=1, keepdims=True)
    packs = lanes.pack(centred.mT @ centred / (samples.shape[1] - 1))
    block = SimpleNamespace(
        size=len(samples), packs=packs, rows=lambda: [samples], ordinal=None, complete=True
    )
    return apply_rules(
        Truth(minor_graph(graph, k), population, False),
        block,
        samples.shape[1],
        dict.fromkeys(rules, CRITERIA),
    )


def one_sample(rows):
    return Samples.of(np.cov(rows.T), len(rows), Rows(rows[None]))


def kept_by(graph, sample, method, alpha):
    [(_, kept, _)] = kept_tests(graph, sample, [(method, alpha)])
    return bits.from_bits(kept)[0].tolist()


def test_five_variables_and_two_factors_give_the_petersen_graph():
    assert nx.is_isomorphic(nx.Graph(minor_graph(nx.empty_graph(5), 2).edges.tolist()), nx.petersen_graph())


@pytest.mark.parametrize(
    ("n", "k", "density"), [(7, 1, 0.5), (9, 2, 0.3), (10, 3, 0.1), (70, 2, 0.85), (4, 3, 0), (6, 2, 1)]
)
def test_the_minor_graph_matches_its_definition(n, k, density):
    graph = nx.gnp_random_graph(n, density, seed=n)
    ours, theirs = minor_graph(graph, k), oracle.minor_graph(graph, k)
    assert list(map(tuple, ours.members)) == sorted(theirs)
    assert [list(map(tuple, ends)) for ends in ours.members[ours.edges]] == sorted(map(sorted, theirs.edges))
    assert ours.edge_count == theirs.number_of_edges()


def test_graphs_past_the_limit_are_refused():
    with pytest.raises(TooLarge, match="vertices"):
        minor_graph(nx.empty_graph(200), 6)
    with pytest.raises(TooLarge, match="pooled"):
        _ = minor_graph(nx.empty_graph(40), 3).edges


@pytest.mark.parametrize(
    ("n", "k", "edges"), [(6, 1, 3), (9, 1, 22), (7, 2, 2), (8, 2, 6), (8, 3, 2), (10, 4, 5), (12, 5, 7)]
)
def test_the_fast_path_keeps_and_decides_as_the_oracle_does(n, k, edges):
    rng, alpha, outcomes = np.random.default_rng([n, k]), 0.2, set()
    for true_k, n_obs in [(k, 60), (k, 400 * k), (k + 1, 3000)][: 3 if k < 4 else 2]:
        loadings, graph, theta = random_model(rng, n, true_k, edges=edges)
        samples = np.array([draw(rng, loadings, theta, n_obs) for _ in range(2 if k < 3 else 1)])
        samples[:, 0] *= 6
        found = run_rules(
            graph, k, samples, [(method, alpha) for method in METHODS], loadings @ loadings.T + theta
        )
        for (method, _), decisions in found.items():
            for r, rows in enumerate(samples):
                p = oracle.p_values(rows, graph, k, method)
                keeps = [value < alpha / len(p) for value in p.values()]
                kept = oracle.kept_graph(
                    graph, k, [t for t, keep in zip(p, keeps, strict=True) if keep], METHODS[method].by_edge
                )
                assert decisions["kept"][r] == sum(keeps)
                outcomes.add(sum(keeps))
                for criterion in CRITERIA:
                    assert decisions[criterion][r] == oracle.meets(kept, graph, criterion)
                ours, sample = minor_graph(graph, k), one_sample(rows)
                assert kept_by(ours, sample, method, alpha) == keeps
                np.testing.assert_allclose(METHODS[method].test(ours, sample)[0], [*p.values()], 1e-5, 1e-290)
                if METHODS[method].by_edge:
                    assert decisions["sign_violation"][r] == oracle.unbalanced(kept, np.cov(rows.T))
    assert len(outcomes) > 2


@pytest.mark.parametrize(
    ("n", "k", "density"), [(8, 1, 0.4), (7, 2, 0.1), (9, 2, 0.25), (9, 3, 0.03), (66, 1, 0.9)]
)
def test_the_criteria_match_networkx_on_any_kept_graph(n, k, density):
    rng, graph = np.random.default_rng(n), nx.gnp_random_graph(n, density, seed=1)
    ours = minor_graph(graph, k)
    vertices = list(map(tuple, ours.members.tolist()))
    edges = [(vertices[a], vertices[b]) for a, b in ours.edges]
    signs = rng.normal(size=(n, n)) * 0.3 + 1
    signs += signs.T
    negative = bits.to_bits(np.tile([np.linalg.det(signs[np.ix_(*edge)]) < 0 for edge in edges], (100, 1)))
    for tests, by_edge in ((edges, True), (vertices, False)):
        keeps = rng.random((100, len(tests))) < rng.random((100, 1))
        verdicts = judge(ours, bits.to_bits(keeps), negative if by_edge else None, ["cover", "closure"])
        for r, row in enumerate(keeps):
            kept = oracle.kept_graph(graph, k, [tests[t] for t in np.flatnonzero(row)], by_edge)
            assert verdicts["cover"][r] == oracle.meets(kept, graph, "cover")
            assert verdicts["closure"][r] == oracle.meets(kept, graph, "closure")
            assert verdicts["sign_violation"][r] == (by_edge and oracle.unbalanced(kept, signs))
        assert 0 < verdicts["closure"].sum() < 100


def test_eight_factors_have_the_oracles_p_values():
    rng = np.random.default_rng(8)
    loadings, graph, theta = random_model(rng, 17, 8, edges=4)
    cov, ours = np.cov(draw(rng, loadings, theta, 5000).T), minor_graph(graph, 8)
    by_wald, exact, pooled = (
        METHODS[m].test(ours, Samples.of(cov, 5000))[0] for m in ("wald", "exact", "pooled")
    )
    for e in rng.choice(ours.edge_count, 20):
        a, b = map(tuple, ours.members[ours.edges[e]])
        assert by_wald[e] == pytest.approx(oracle.wald(cov, a, b, 5000), rel=1e-6)
        assert exact[e] == pytest.approx(oracle.beta(cov, a, b, 5000), rel=1e-6)
        assert pooled[ours.edges[e, 0]] == pytest.approx(
            oracle.beta(cov, a, oracle.free_set(graph, a), 5000), rel=1e-6
        )


@pytest.mark.parametrize("k", [1, 2, 3])
def test_rescaling_relabelling_and_rotating_change_nothing(k):
    rng, n = np.random.default_rng(k), 2 * k + 4
    loadings, graph, theta = random_model(rng, n, k)
    samples = np.array([draw(rng, loadings, theta, 100 * k) for _ in range(20)])
    order, scale = rng.permutation(n), rng.choice([-1, 1], n) * 10 ** rng.uniform(-6, 6, n)
    turned = loadings @ np.linalg.qr(rng.normal(size=(k, k)))[0]
    rules = [(method, 0.05) for method in METHODS]
    plain = run_rules(graph, k, samples, rules, loadings @ loadings.T + theta)
    moved = run_rules(
        nx.relabel_nodes(graph, dict(zip(order, range(n), strict=True))),
        k,
        (samples * scale)[:, :, order],
        rules,
        ((turned @ turned.T + theta) * np.outer(scale, scale))[np.ix_(order, order)],
    )
    for rule in rules:
        assert plain[rule]["kept"].any()
        np.testing.assert_equal(plain[rule], moved[rule])


@pytest.mark.parametrize("k", [1, 2, 3])
def test_the_shortcut_under_the_model_finds_the_true_zeros(k):
    rng = np.random.default_rng(k)
    for _ in range(10):
        loadings, graph, theta = random_model(rng, 2 * k + 3, k, sparsity=0.4)
        sigma, ours = loadings @ loadings.T + theta, minor_graph(graph, k)
        ends = [tuple(map(tuple, pair)) for pair in ours.members[ours.edges]]
        nonzero = [oracle.canonical(sigma, a, b)[0][-1] > 1e-10 for a, b in ends]
        kept = nx.Graph(edge for edge, keep in zip(ends, nonzero, strict=True) if keep)
        for truth in (Truth(ours, sigma, True), Truth(ours, sigma, False)):
            assert (~truth.zero_edges).tolist() == nonzero
            for criterion in ("cover", "closure"):
                assert truth.condition_holds(criterion) == oracle.meets(kept, graph, criterion)


@pytest.mark.parametrize("k", [1, 2, 3])
def test_the_minor_is_unbiased_with_the_stated_variance(k):
    rng, draws, n_obs = np.random.default_rng(k), 200_000, 25
    loadings, _, theta = random_model(rng, 2 * k, k, edges=0, sparsity=0)
    sigma, graph = loadings @ loadings.T + theta, nx.empty_graph(2 * k)
    graph.add_edges_from([*combinations(range(k), 2), *combinations(range(k, 2 * k), 2)])
    exact = edge_statistics(minor_graph(graph, k), sigma, n_obs)
    samples = lanes.unpack(draw_covariances(rng, np.linalg.cholesky(sigma), n_obs, draws), draws)
    target = np.linalg.det(sigma[:k, k:])
    errors = np.linalg.det(samples[:, :k, k:]) * exact.minor[0] / target - target
    assert abs(errors.mean()) < 4 * errors.std() / np.sqrt(draws)
    assert abs((errors**2).mean() - exact.variance[0]) < 4 * (errors**2).std() / np.sqrt(draws)


def test_part_of_a_block_is_a_prefix_and_rows_reproduce_their_matrix():
    root = np.linalg.cholesky(np.eye(4) + 0.5)
    short, long = (
        lanes.unpack(draw_covariances(np.random.default_rng(1), root, 9, size), size) for size in (3, 50)
    )
    np.testing.assert_array_equal(short, long[:3])
    rows = rows_with_covariance(np.random.default_rng(2), short, 9)
    np.testing.assert_allclose([np.cov(each.T) for each in rows], short, atol=1e-12)


@pytest.mark.parametrize("method", ["wald", "exact"])
@pytest.mark.parametrize(("n", "k", "n_obs"), [(13, 2, 150), (12, 3, 400), (12, 4, 3000)])
def test_screening_vertices_loses_no_edge(method, n, k, n_obs):
    rng, graph = np.random.default_rng(n_obs), minor_graph(nx.empty_graph(n), k)
    loadings = np.eye(k)[np.arange(n) % k] * rng.uniform(0.3, 0.95, (n, 1))
    root = np.linalg.cholesky(loadings @ loadings.T + np.diag(1 - (loadings**2).sum(axis=1)))
    level, kept = 0.05 / graph.edge_count, 0
    for _ in range(40 if k < 4 else 12):
        sample = one_sample(rng.normal(size=(n_obs, n)) @ root.T)
        keeps = METHODS[method].test(graph, sample).p_values < level
        assert kept_by(graph, sample, method, 0.05) == keeps.tolist()
        kept += keeps.sum()
    assert kept


@pytest.mark.parametrize(("n", "k", "n_obs"), [(6, 1, 70), (8, 2, 70)])
def test_check_and_the_simulation_decide_the_same(n, k, n_obs):
    rng, verdicts = np.random.default_rng(n), set()
    loadings, graph, theta = random_model(rng, n, k, sparsity=0)
    samples = np.array([draw(rng, loadings, theta, n_obs) for _ in range(4)])
    samples[::2, :2] *= 4
    rules = [(method, alpha) for method in METHODS for alpha in (0.001, 0.1)]
    for (method, alpha), found in run_rules(graph, k, samples, rules, loadings @ loadings.T + theta).items():
        for r, (rows, criterion) in enumerate(zip(samples, cycle(["cover", "closure"]), strict=False)):
            checked = check(rows, k, edges=graph, method=method, criterion=criterion, alpha=alpha)
            assert (checked.certified, checked.kept) == (found[criterion][r], found["kept"][r])
            verdicts.add(checked.certified)
    assert verdicts == {False, True}


@pytest.mark.parametrize("k", [1, 2, 3, 5, 8])
def test_the_wald_test_keeps_no_edge_under_the_square_that_screens_it(k):
    """The bound is attained where the other canonical correlations are 1."""
    for n_obs in (2 * k + 2, 200, 100_000):
        least, dof = METHODS["wald"].rule(k, n_obs, 1e-3).least_square, n_obs - 1
        for share, kept in [(0.999, False), (1.001, least < 1)]:
            p = wald.coefficients(np.sqrt([[1.0] * (k - 1) + [min(share * least, 1)]]))[:, 0]
            variance = np.array(wald.variance_weights(k, dof), float) @ p / perm(dof, k)
            assert (wald.unbiasing_factor(k, dof) * np.sqrt(p[k] / variance) > 3.290527) == kept


@pytest.mark.parametrize("seed", range(6))
def test_nearly_collinear_variables_have_accurate_canonical_correlations(seed):
    rng, graph = np.random.default_rng(seed), minor_graph(nx.gnm_random_graph(10, 2, seed=seed), 3)
    rows = 30_000 * rng.normal(size=(200, 3))[:, np.arange(10) % 3] + rng.normal(size=(200, 10))
    rows -= rows.mean(axis=0)
    bases = [[np.linalg.qr(rows[:, each])[0] for each in sets] for sets in (graph.members, graph.free)]
    expected = [np.linalg.svdvals(own.T @ free)[-1] ** 2 for own, free in zip(*bases, strict=True)]
    found = METHODS["pooled"].test(graph, Samples.of(np.corrcoef(rows.T), 200)).correlations
    np.testing.assert_allclose(found**2, expected, atol=1e-4)
