"""`blocks` and `expected`: their splits, p-values, level and certificates."""

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from scipy import linalg, stats

from simstudy import InputError
from simstudy.factor import populations
from simstudy.factor.wishart import draw_covariances
from simstudy.identifiability import check
from simstudy.identifiability.minor_graph import apart, minor_graph
from simstudy.identifiability.rank_tests.samples import Samples
from simstudy.identifiability.three_blocks import blocks, thirds
from simstudy.identifiability.three_blocks.expected import Expected
from simstudy.kernels import lanes
from tests.identifiability import oracle
from tests.identifiability.models import random_model
from tests.identifiability.test_check import simple_sample, words


def plain_p_value(correlation, n_obs, block, inside, outside):
    """The Beta test of the least canonical correlation between two sets of combinations."""
    a, f = list(block.members), list(block.free)
    left, right = inside.T @ correlation[a][:, a] @ inside, outside.T @ correlation[f][:, f] @ outside
    cross = inside.T @ correlation[a][:, f] @ outside
    square = linalg.eigvalsh(cross.T @ np.linalg.solve(left, cross), right)[0]
    d, k = cross.shape
    return stats.beta.sf(square, (d - k + 1) / 2, (n_obs - d - k) / 2)


def plain_components(m, k):
    w = m[:, linalg.qr(m + 1e-10 * np.diag(np.linspace(1, 0, len(m))), pivoting=True)[2][:k]]
    for _ in range(16):
        w = np.linalg.qr(m @ w).Q
    return w


def plain_thirds_p_value(correlation, n_obs, block, unjoined, k):
    masked = correlation * (unjoined | np.eye(len(unjoined), dtype=bool))
    inside, outside = (plain_components(masked[np.ix_(side, side)], k) for side in block)
    narrow, size = plain_p_value(correlation, n_obs, block, inside, outside), len(block.members)
    if size == k:
        return narrow
    return min(narrow / 0.9, plain_p_value(correlation, n_obs, block, np.eye(size), outside) / 0.1, 1)


def assert_is_split(graph, k, sides):
    for members, free in sides:
        assert len(members) >= k and set(free) == set(oracle.free_set(graph, members))
        assert all(set(other) <= set(free) for other, _ in sides if other != members)
    assert len(sides) == 3 and set().union(*(free for _, free in sides)) == set(graph)


@pytest.mark.parametrize(("n", "k"), [(5, 1), (8, 2), (13, 3), (24, 2)])
def test_splits_are_valid_and_p_values_are_the_plain_formulas(n, k):
    rng = np.random.default_rng(n)
    loadings, graph, theta = random_model(rng, n, k, edges=n // 4)
    draws = stats.wishart.rvs(69, loadings @ loadings.T / 4 + theta, size=19, random_state=rng)
    samples, unjoined = Samples.of(draws, 70), apart(graph)
    splits = thirds.splits_of(unjoined, k)
    for split in splits:
        assert_is_split(graph, k, split)
    for block in splits[0]:
        plain = [plain_thirds_p_value(each, 70, block, unjoined, k) for each in samples.correlations]
        squares = thirds.squares(block, unjoined, k, lanes.pack(samples.correlations))[:, :19]
        np.testing.assert_allclose(thirds.p_values(block, k, 70, squares), plain, 1e-6)
    expected = Expected.of(unjoined, loadings)
    for block, found in zip(expected.split, expected.test(samples).p_values, strict=True):
        weights = [loadings[list(side)] for side in block]
        plain = [plain_p_value(each, 70, block, *weights) for each in samples.correlations]
        np.testing.assert_allclose(found, plain, 1e-6)


@pytest.mark.parametrize("n_obs", [25, 2000])
@pytest.mark.parametrize("rank_lost", [1, 2])
def test_the_level_holds_where_factors_rest_on_too_few_cross_loadings(rank_lost, n_obs):
    rng, (n, k), size = np.random.default_rng(rank_lost), (12, 3), 512
    loadings = 0.6 * populations.simple(n, k - rank_lost)
    loadings = np.pad(loadings, ((0, 0), (0, rank_lost)))
    loadings[: 2 * rank_lost, -rank_lost:] = rng.uniform(0.3, 0.55, (2 * rank_lost, rank_lost))
    sigma = loadings @ loadings.T
    np.fill_diagonal(sigma, 1)
    samples = Samples(draw_covariances(rng, np.linalg.cholesky(sigma), n_obs, size), n_obs, size)
    graph, guess = minor_graph(nx.empty_graph(n), k), loadings + 0.05 * populations.simple(n, k)
    found = blocks.certify(graph, samples, 0.05), Expected.of(graph.unjoined, guess).certify(samples, 0.05)
    assert np.mean(found, axis=1).max() < 0.05 + 3 * np.sqrt(0.05 * 0.95 / size)


def test_many_factors_with_three_indicators_each_have_a_split():
    split = Expected.of(~np.eye(24, dtype=bool), populations.simple(24, 8)).split
    assert all(sorted(v % 8 for v in block.members) == list(range(8)) for block in split)


@pytest.mark.parametrize(("n", "graph"), [(9, nx.path_graph), (16, nx.empty_graph), (5, nx.empty_graph)])
def test_check_certifies_the_samples_that_a_study_does(n, graph):
    matrices = np.array([np.cov(simple_sample(n, 2, 24, seed=seed).T) for seed in range(6)])
    for matrix in matrices:
        result = check(matrix, 2, n_obs=24, edges=graph(n), method="blocks")
        if result.p_value < 0.99:
            levels = result.p_value * np.array([0.999, 1.001])
            found = [blocks.certify(minor_graph(graph(n), 2), Samples.of(matrix, 24), a)[0] for a in levels]
            assert found == [False, True]


@pytest.mark.parametrize("method", ["blocks", "expected"])
def test_a_reader_can_verify_the_certificate_and_recovery_is_exact(method):
    loadings, graph, theta = random_model(np.random.default_rng(1), 14, 2, edges=5)
    guess = {"expected": loadings.round(1)} if method == "expected" else {}
    result = check(loadings @ loadings.T + theta, 2, edges=graph, n_obs=500, method=method, **guess)
    splits = result.to_dict()["certificate"]["splits"]
    assert (result.verdict, result.method, len(splits)) == ("identified", method, 1 if guess else 4)
    for split in splits:
        assert_is_split(result.graph, 2, [(link["from"], link["to"]) for link in split])
        assert max(link["p_value"] for link in split) < result.alpha
    np.testing.assert_allclose(result.theta, theta, atol=1e-9)
    assert result.table()["split"].count() == 3 * (1 if guess else 64)
    assert "Split 1" in str(result) and len(result.plot().axes[1].lines) == 3 * len(splits)


def test_expected_loadings_are_matched_by_name_and_a_wrong_guess_shows_nothing(cli):
    names = [*"abcdefghi"]
    pd.DataFrame(simple_sample(9, 3, 150), columns=names).to_csv("data.csv", index=False)
    pd.DataFrame(populations.simple(9, 3), names, ["A", "B", "C"]).iloc[::-1].to_csv("right.csv")
    pd.DataFrame(np.repeat(np.eye(3), 3, axis=0), names, ["A", "B", "C"]).to_csv("wrong.csv")
    found = cli("check", "data.csv", "--expected", "right.csv", "--json").json
    assert (found["verdict"], found["method"], found["k"]) == ("identified", "expected", 3)
    assert "without seeing these data" in found["assumptions"][0]
    printed = words(cli("check", "data.csv", "--expected", "wrong.csv").out)
    assert printed.startswith("NOT SHOWN") and "far from those expected" in printed


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "expected", "expected": None, "k": 2}, "needs the loadings"),
        ({"method": "wald"}, "cannot be used with"),
        ({"criterion": "cover"}, "its own criterion"),
        ({"k": 3}, "there are 2 factors"),
        ({"expected": np.ones((5, 2))}, "5 rows"),
        ({"expected": pd.DataFrame(np.ones((6, 2)), [*"abcdef"])}, "no row for x1"),
        ({"expected": np.ones((6, 2))}, "three blocks"),
        ({"expected": populations.missing_factor(6, 2)}, "factor 2 .* no indicator"),
        ({"edges": "1-2, 2-3, 3-4"}, "three blocks"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(InputError, match=message):
        check(np.eye(6), **{"n_obs": 50, "expected": populations.simple(6, 2)} | options)
