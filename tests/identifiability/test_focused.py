"""`focused` and `focused_robust`: known p-values, their level, and the shortcuts that must change nothing."""

import json
from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd
import pytest

from simstudy.factor.wishart import draw_covariances
from simstudy.identifiability import check
from simstudy.identifiability._kernels import bits
from simstudy.identifiability._kernels.columns import standardise
from simstudy.identifiability._kernels.focus_bound import bound_squares
from simstudy.identifiability._kernels.focusing import focus
from simstudy.identifiability._kernels.scoring import score_statistics
from simstudy.identifiability.minor_graph import apart, induced, minor_graph
from simstudy.identifiability.rank_tests import METHODS
from simstudy.identifiability.rank_tests.samples import Rows, Samples
from tests.identifiability import oracle
from tests.identifiability.models import draw, least_favourable_null, random_model

CASES = Path(__file__).parent / "cases"


@pytest.mark.parametrize("case", json.loads((CASES / "focused.json").read_text()), ids=lambda c: c["file"])
@pytest.mark.parametrize("method", ["focused", "focused_robust"])
def test_the_decision_has_the_known_p_value(case, method):
    data, edges = pd.read_csv(CASES / case["file"]), case["edges"] or None
    found = check(data, case["k"], edges=edges, method=method, criterion="closure")
    assert (found.tests, found.kept) == (case[method]["tests"], case[method]["kept"])
    assert found.p_value == pytest.approx(case[method]["p_value"], rel=1e-6, abs=0)


@pytest.mark.parametrize(("n", "k"), [(5, 1), (9, 2), (10, 3)])
@pytest.mark.parametrize("spare_rows", [2, 200])
def test_the_level_holds_at_the_least_favourable_null(n, k, spare_rows):
    (graph, root), n_obs, size = least_favourable_null(n, k), n + spare_rows, 16_000
    samples = Samples(draw_covariances(np.random.default_rng(n), root, n_obs, size), n_obs, size)
    levels = np.array([0.05, 0.005])
    rates = bits.from_bits(METHODS["focused"].keep(graph, samples, levels), size).mean(axis=(1, 2))
    assert (levels / 4 < rates).all()
    assert (rates < levels + 3 * np.sqrt(levels / size)).all()


@pytest.mark.parametrize("seed", range(12))
def test_the_bounds_lie_on_their_side(seed):
    rng, k = np.random.default_rng(seed), 1 + seed % 4
    loadings, graph, theta = random_model(rng, n := 3 * k + 4, k, edges=seed % 5, sparsity=0.5)
    rows = np.array([draw(rng, loadings, theta, 3 * n) * rng.lognormal(size=(3 * n, 1)) for _ in range(3)])
    minors, columns = minor_graph(graph, k), standardise(rows)
    wanted = np.tile(minors.free_sizes > k, (3, 1))
    squares = focus(minors, columns.correlations, wanted).squares
    assert (squares <= bound_squares(minors, columns.correlations, wanted) + 1e-12).all()
    whole, bound = (
        score_statistics(columns, minors.members, minors.free, wanted, bound=b) for b in (False, True)
    )
    assert (bound[wanted] > 0).all()
    assert (bound <= whole * (1 + 1e-6)).all()


@pytest.mark.parametrize("method", ["robust", "focused", "focused_robust"])
def test_a_batch_keeps_what_the_p_values_say_on_a_model_that_is_screened(method):
    rng, n, n_obs, levels = np.random.default_rng(0), 24, 150, [1e-2, 1e-4]
    loadings = np.eye(2)[np.arange(n) % 2] * rng.uniform(0.55, 0.9, (n, 1))
    loadings[:2] = 0.3
    rows = np.array([draw(rng, loadings, np.diag(1 - (loadings**2).sum(1)), n_obs) for _ in range(5)])
    rows[3:, :3] *= 5
    graph, entry = minor_graph(nx.path_graph(n), 2), METHODS[method]
    kept = bits.from_bits(entry.keep(graph, Samples.of_rows(Rows(rows)), levels), len(rows))
    for r, each in enumerate(rows):
        sample = Samples.of_rows(Rows(each[None]))
        p_values = entry.test(graph, sample).p_values
        for level, its_kept in zip(levels, kept, strict=True):
            quick = entry.test(graph, sample, level).p_values
            assert its_kept[r].tolist() == (p_values < level).tolist() == (quick < level).tolist()
            assert (quick >= p_values * (1 - 1e-9)).all()
    assert 0 < kept[1].sum() < kept[0].sum() < kept[0].size


def test_an_induced_graph_of_a_large_model_has_the_oracles_p_values():
    rng, n, k = np.random.default_rng(1), 40, 2
    loadings, graph, theta = random_model(rng, n, k, edges=30)
    rows = draw(rng, loadings / 3, theta, 700) * np.r_[[6] * 4, [1] * 696][:, None]
    part = induced(apart(graph), rng.integers(n, size=(20, k)))
    found = METHODS["focused_robust"].test(part, Samples.of_rows(Rows(rows[None]))).p_values
    trimmed = oracle.trimmed(rows)
    for vertex, p in zip(map(tuple, part.members), found, strict=True):
        free = oracle.free_set(graph, vertex)
        narrow = max(*oracle.narrow(rows, graph, vertex), oracle.narrow(trimmed, graph, vertex)[1])
        scores = (oracle.score(each, vertex, free) for each in (rows, trimmed))
        wide = max(oracle.beta(np.cov(rows.T), vertex, free, len(rows)), *scores)
        assert p == pytest.approx(min(narrow / 0.9, wide / 0.1, 1), rel=1e-6)


@pytest.mark.parametrize("n_obs", [9, 16, 47, 160])
def test_trimming_drops_the_oracles_rows(n_obs):
    rows = np.random.default_rng(n_obs).standard_cauchy((8, n_obs, 5)) + 100
    for each, stays in zip(rows, Rows(rows).trimming[0], strict=True):
        np.testing.assert_array_equal(each[stays], oracle.trimmed(each))
