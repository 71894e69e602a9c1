"""The rank tests for ordinal and incomplete data, and the sign check on such data."""

import json
from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from simstudy import factor, moments
from simstudy.factor.populations import simple, two_indicators, with_correlated_factors
from simstudy.identifiability import check
from simstudy.identifiability._kernels import bits
from simstudy.identifiability.minor_graph import minor_graph
from simstudy.identifiability.rank_tests import em, focused_robust
from simstudy.identifiability.rank_tests.distance import distance
from simstudy.identifiability.rank_tests.em import EmTest
from simstudy.identifiability.rank_tests.latent import LatentTest
from simstudy.identifiability.rank_tests.samples import Rows, Samples

CASES = Path(__file__).parents[1] / "moments" / "cases"
RESIDUALS = nx.empty_graph(8)
RESIDUALS.add_edges_from([(0, 1), (1, 2), (4, 5)])


def draw(rng, pattern, n_obs, *, ordinal=False, missing=0.0):
    noise = np.sqrt(1 - 0.49 * pattern.sum(axis=1)) * rng.standard_normal((n_obs, len(pattern)))
    rows = 0.7 * rng.standard_normal((n_obs, pattern.shape[1])) @ pattern.T + noise
    if ordinal:
        sides = np.resize([1, 1, -1, -1], len(pattern))
        rows = sides * np.digitize(sides * rows, [0.4, 0.8, 1.2, 1.6]) * 1.0
    return np.where(rng.random(rows.shape) < missing, np.nan, rows)


def latent_p_values(values, graph, level=None):
    return LatentTest(values).p_values(graph, np.ones((len(values), graph.vertex_count), bool), level)


def test_the_distance_is_a_generalised_least_squares_residual():
    rng = np.random.default_rng(0)
    g, others, omega = rng.normal(size=5), rng.normal(size=(2, 5)), np.cov(rng.normal(size=(5, 9)))
    white = np.linalg.inv(np.linalg.cholesky(omega))
    padded = np.pad(g, (0, 2)), np.pad(omega, (0, 2)), np.pad(others, ((0, 0), (0, 2)))
    assert_allclose(
        distance(*(each[None] for each in padded)), np.linalg.lstsq(white @ others.T, white @ g)[1], 1e-6
    )


@pytest.mark.parametrize("k", [1, 2])
def test_the_latent_test_gives_the_values_of_a_direct_evaluation_in_any_batch(k):
    values, graph = pd.read_csv(CASES / "incomplete.csv").to_numpy(), minor_graph(RESIDUALS, k)
    found = latent_p_values(np.array([values[:, ::-1] % 2, values]), graph)[1]
    assert_allclose(found, json.loads((CASES / "latent_test.json").read_text())[str(k)], 1e-5)


def test_the_latent_test_ignores_increasing_transformations():
    values, graph = draw(np.random.default_rng(1), simple(8, 2), 300), minor_graph(RESIDUALS, 2)
    assert_allclose(*latent_p_values(np.array([values, np.exp(3 * values)]), graph))


def test_what_cannot_be_estimated_is_not_kept():
    values = draw(np.random.default_rng(2), simple(8, 1), 400, ordinal=True)
    apart, constant, graph = values.copy(), values.copy(), minor_graph(RESIDUALS, 1)
    apart[:200, 0] = apart[200:, 7] = np.nan
    constant[:, 0], constant[0, 1] = 1, np.nan
    found = latent_p_values(np.array([apart, constant]), graph)
    assert np.flatnonzero(found[0] > 0.01).tolist() == [0, 7] and np.flatnonzero(found[1] < 1).tolist() == [1]
    assert (EmTest(apart).p_values(graph) == 1).all() and (EmTest(constant).p_values(graph) == 1).all()


def test_the_em_test_of_one_covariance_uses_lavaans_standard_errors():
    values, fiml = (
        pd.read_csv(CASES / "incomplete.csv").to_numpy(),
        json.loads((CASES / "incomplete.json").read_text())["fiml"],
    )
    normal, sandwich = (
        (fiml["covariance"][0][5] / fiml[se][0][5]) ** 2 for se in ("se_observed", "se_sandwich")
    )
    both = (~np.isnan(values[:, 0] + values[:, 5])).sum()
    expected = max(
        stats.beta.sf(normal / 400, 0.5, 199.5),
        stats.beta.sf(sandwich / (both + sandwich), 0.5, (both - 1) / 2),
    )
    assert_allclose(focused_robust.edge_p_values(Rows(values[None]), np.array([[[0], [5]]])), expected, 5e-3)


@pytest.mark.parametrize("exact", [True, False], ids=["exact", "bounded"])
def test_the_em_test_holds_its_level_and_has_power(exact, monkeypatch):
    monkeypatch.setattr(moments.Em, "exact", exact)
    rng, graph, found = np.random.default_rng(3), minor_graph(nx.empty_graph(6), 2), []
    for _ in range(100):
        values = draw(rng, two_indicators(6, 2), 300, missing=0.1)
        values[values[:, 5] > 0.3, 2] = np.nan
        found.append(EmTest(values).p_values(graph))
    null, full = np.array(found)[:, 0], np.array(found)[:, 2]  # the vertices {1, 2} and {1, 4}
    assert np.mean(null < 0.1) < 0.1 + 3 * 0.03 and np.mean(full < 0.05) > 0.9


def test_the_em_test_trims_an_outlier():
    values, graph = (
        draw(np.random.default_rng(4), np.zeros((6, 1)), 200, missing=0.1),
        minor_graph(nx.empty_graph(6), 1),
    )
    values[7] = 30
    test = EmTest(values)
    assert np.flatnonzero(~test.stays).tolist() == [7] and test.p_values(graph).min() > 0.05


def test_the_em_test_gives_each_sample_its_own_p_values_in_a_batch():
    rng, graph = np.random.default_rng(9), minor_graph(RESIDUALS, 2)
    values = np.array([draw(rng, simple(8, 2), 120, missing=0.1) for _ in range(4)])
    values[1, :, 0], values[2, 5] = 1, 30  # EM fails on one, and another is trimmed
    alone = [EmTest(each) for each in values]
    assert [len(each.fits) for each in alone][1:3] == [0, 2]
    assert_allclose(em.p_values(values, graph), [each.p_values(graph) for each in alone], 1e-6)


@pytest.mark.parametrize(("ordinal", "missing"), [(True, 0.0), (True, 0.15), (False, 0.15)])
def test_a_simulation_keeps_the_vertices_that_check_does(ordinal, missing):
    rng, graph, marked = (
        np.random.default_rng(5),
        minor_graph(RESIDUALS, 2),
        np.ones(8, bool) if ordinal else None,
    )
    values = np.array([draw(rng, simple(8, 2), 150, ordinal=ordinal, missing=missing) for _ in range(4)])
    matrices = np.array([moments.of_rows(each, False).correlation for each in values])
    p_values = np.array(
        [
            focused_robust.test(graph, Samples.of(matrix, 150, Rows(each[None], marked))).p_values
            for matrix, each in zip(matrices, values, strict=True)
        ]
    )
    for levels in ([0.002], [0.01, 0.0001]):
        kept = bits.from_bits(
            focused_robust.keep(graph, Samples.of(matrices, 150, Rows(values, marked)), levels), 4
        )
        assert (kept == (p_values < np.array(levels)[:, None, None])).all() and 0.05 < kept.mean() < 0.95


@pytest.mark.parametrize("ordinal", [True, False])
def test_rows_too_sparse_for_em_still_get_an_answer(ordinal):
    values = draw(np.random.default_rng(8), simple(12, 1), 30, ordinal=ordinal, missing=0.3)
    result = check(values, 1)
    assert (result.verdict, result.reason, result.generic) == ("not_shown", "too_sparse", "identified")
    assert "EM did not converge" in " ".join(result.notes) and not result.table()["kept"].any()
    assert (result.to_dict()["fit"] is not None) == ordinal == ("No test of fit" not in str(result))
    if ordinal:
        assert "gaps are too many to certify" in str(factor.fit(values, 1, compiled=False))


@pytest.mark.filterwarnings("error")
def test_the_sign_check_confirms_nothing_if_trimming_leaves_a_constant_column():
    values = np.random.default_rng(7).normal(size=(400, 4)) @ (np.eye(4) - 0.22)
    values = np.c_[values, np.arange(400) == 0]
    assert check(values[:, :4], 1).verdict == "model_rejected"
    assert check(values, 1, correlation="pearson").verdict == "not_shown"


@pytest.mark.parametrize("missing", [0.0, 0.1])
def test_the_sign_check_spares_a_true_ordinal_model_and_rejects_a_false_one(missing):
    rng = np.random.default_rng(6)
    true = draw(rng, with_correlated_factors(simple(8, 2), 0.5), 20_000, ordinal=True, missing=missing)
    assert check(true, 2, correlation="pearson").verdict == "model_rejected"
    assert check(true, 2).verdict == "identified"
    angles = np.arange(6) * np.pi / 3
    false = np.c_[np.cos(angles), np.sin(angles)] @ rng.normal(size=(2, 1500)) + rng.normal(size=(6, 1500))
    false = np.where(rng.random(false.shape) < missing, np.nan, false.round().clip(-2, 2))
    assert check(false.T, 1).verdict == "model_rejected"


@pytest.mark.parametrize("unit", [1e-90, 1e90])
def test_incomplete_rows_give_the_same_p_value_in_any_units(unit):
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(100, 1)) + rng.normal(size=(100, 6))
    rows[rng.random(rows.shape) < 0.1] = np.nan
    usual = check(rows, k=1)
    assert usual.certified
    assert check(rows * unit, k=1).p_value == pytest.approx(usual.p_value, rel=1e-3)
