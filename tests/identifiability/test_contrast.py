"""The rank test of ordinal, incomplete, weighted and clustered rows, and the sign check on such rows."""

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from benchmarks import laws
from simstudy import InputError, moments
from simstudy.factor.populations import simple, two_indicators, with_correlated_factors
from simstudy.identifiability import check
from simstudy.identifiability._kernels import bits
from simstudy.identifiability.minor_graph import minor_graph
from simstudy.identifiability.rank_tests import contrast, focused_robust
from simstudy.identifiability.rank_tests.contrast import ContrastTest
from simstudy.identifiability.rank_tests.samples import Rows, Samples

RESIDUALS = nx.empty_graph(8)
RESIDUALS.add_edges_from([(0, 1), (1, 2), (4, 5)])
GRAPH = minor_graph(RESIDUALS, 2)
TRUE, TOO_FEW = 0.7 * simple(8, 2), 0.7 * two_indicators(8, 2)


def draw(rng, pattern, n_obs, *, ordinal=False, missing=0.0):
    rows = (laws.items() if ordinal else laws.normal)(rng, 0.7 * pattern, n_obs)
    return np.where(rng.random(rows.shape) < missing, np.nan, rows)


def contrast_test(values, ordinal, **design):
    return ContrastTest(moments.of_rows(values, ordinal, latent="scaled", **design))


def plain_p_value(estimates, left, right):
    """The module's formulas, for orthonormal weights (n, k)."""
    w, upper, p_values = np.outer(estimates.carried, estimates.carried), np.triu_indices(8, 1), []
    for guide in (estimates.correlation, estimates.heavier):
        u, _, vt = np.linalg.svd(left.T @ (guide * w) @ right)
        weak = np.outer(left @ u[:, -1], right @ vt[-1])
        c = ((weak + weak.T) * w)[upper]
        value, covariance = c @ estimates.correlation[upper], estimates.sampling_covariance
        floor = estimates.floor(estimates.correlation - value * (weak + weak.T) / w)
        variance, diagonal = c @ covariance @ c, c**2 @ covariance.diagonal()
        variance += max(c**2 @ floor - diagonal, 0) * min(variance / diagonal, 1)
        z = (value - contrast.MARGIN * estimates.misfit * abs(c).sum()) / np.sqrt(variance)
        p_values.append(2 * stats.t.sf(max(z, 0), estimates.rows[c != 0].min() - 4))
    return max(p_values)


@pytest.mark.parametrize("forms_gamma", [True, False])
def test_the_kernels_give_the_formulas(forms_gamma, monkeypatch):
    monkeypatch.setattr(contrast, "_GAMMA_PAIRS", 2000 * forms_gamma)
    rng = np.random.default_rng(0)
    test = contrast_test(laws.gaps(laws.items(laws.skewed), "sum")(rng, TRUE, 1500), True)
    left, right = np.zeros((2, 5, 8, 2))
    left[:, :3], right[:, 3:] = (
        np.linalg.qr(TRUE[part] + rng.normal(0, 0.2, (5, len(TRUE[part]), 2)))[0] for part in np.s_[:3, 3:]
    )
    expected = [plain_p_value(test.estimates[0], *sides) for sides in zip(left, right, strict=True)]
    assert test.estimates[0].misfit > 0 and max(expected) < 1
    assert_allclose(test.p_values_between(left, right), expected, 1e-3)


def test_increasing_transformations_change_nothing_beside_an_ordinal_column():
    values = laws.one_binary()(np.random.default_rng(1), TRUE, 300)
    assert_allclose(
        *(contrast_test(each, np.arange(8) == 1).p_values(GRAPH) for each in (values, np.exp(3 * values)))
    )


@pytest.mark.parametrize("ordinal", [True, False])
def test_a_sample_that_check_would_refuse_keeps_nothing(ordinal):
    values = draw(np.random.default_rng(2), simple(8, 1), 400, ordinal=ordinal)
    apart, constant = values.copy(), values.copy()
    apart[:200, 0] = apart[200:, 7] = np.nan
    constant[:, 0], constant[0, 1] = 1, np.nan
    assert all((contrast_test(each, ordinal).p_values(GRAPH) == 1).all() for each in (apart, constant))


@pytest.mark.parametrize(
    ("law", "n_obs", "ordinal"),
    [
        (laws.items(laws.heavy), 2500, True),
        (laws.items(laws.skewed), 2500, True),
        (laws.binary(laws.heavy), 2500, True),
        (laws.careless(laws.items(), 0.05, straight=True), 2500, True),
        (laws.gaps(laws.items(), "block"), 2500, True),
        (laws.gaps(laws.skewed, "block"), 10_000, False),
        (laws.gaps(laws.normal, "sum"), 300, False),
    ],
)
def test_hard_laws_keep_the_level_and_have_power(law, n_obs, ordinal):
    rng, graph = np.random.default_rng(3), minor_graph(nx.empty_graph(8), 2)
    found = np.array([contrast_test(law(rng, TOO_FEW, n_obs), ordinal).p_values(graph) for _ in range(12)])
    both, one = found[:, 0] < 0.05 / 28, found[:, 1] < 0.05 / 28  # the vertices {1, 2} and {1, 3}
    assert both.sum() <= 1 and one.sum() >= 6


def test_clusters_keep_the_level_that_ignoring_them_loses():
    rng, graph, found = np.random.default_rng(4), minor_graph(nx.empty_graph(4), 1), []
    for _ in range(100):
        values = laws.clustered(rng, np.zeros((4, 1)), 800, size=20, share=0.4)
        designs = {}, {"clusters": np.arange(800) // 20}
        found.append([contrast_test(values, False, **each).p_values(graph) < 0.1 for each in designs])
    ignoring, allowing = np.mean(found, axis=(0, 2))
    assert ignoring > 0.3 and allowing < 0.1 + 3 * 0.02


def test_an_outlier_among_incomplete_rows_is_trimmed():
    values = draw(np.random.default_rng(4), np.zeros((6, 1)), 200, missing=0.1)
    values[7] = 30
    result = check(values, 1)
    assert result.trimmed == (8,) and result.table()["p_value"].min() > 0.05 / 6


@pytest.mark.parametrize(("ordinal", "missing"), [(True, 0.0), (True, 0.15), (False, 0.15)])
def test_a_simulation_keeps_the_vertices_that_check_does(ordinal, missing):
    rng = np.random.default_rng(5)
    values = np.array([draw(rng, simple(8, 2), 120, ordinal=ordinal, missing=missing) for _ in range(3)])
    edges = [(i + 1, j + 1) for i, j in RESIDUALS.edges]
    p_values = np.array([check(each, 2, edges=edges).table()["p_value"] for each in values])
    samples = Samples.of(np.full((3, 8, 8), np.nan), 120, Rows(values, np.ones(8, bool) if ordinal else None))
    for levels in ([0.002], [0.01, 0.0001]):
        kept = bits.from_bits(focused_robust.keep(GRAPH, samples, levels), 3)
        assert (kept == (p_values < np.array(levels)[:, None, None])).all() and 0.05 < kept.mean() < 0.95


@pytest.mark.parametrize("law", [laws.heavy, laws.gaps(laws.normal, "chance")])
def test_fixed_combinations_have_full_rank_only_where_both_factors_are(law):
    rng, sides = np.random.default_rng(6), np.zeros((2, 2, 8, 2))
    sides[0, :, :4], sides[1, :, 4:] = TRUE[:4], TRUE[4:]
    sides[1, 1, 4:] = [[1, 0], [0, 0], [0, 1], [0, 0]]  # two indicators of the first factor
    found = focused_robust.p_values_between(Rows(np.array([law(rng, TRUE, 400) for _ in range(40)])), *sides)
    assert (found[:, 0] < 0.01).mean() > 0.9 and (found[:, 1] < 0.1).mean() < 0.1 + 3 * 0.05


def test_rows_too_sparse_for_em_still_get_an_answer():
    result = check(draw(np.random.default_rng(8), simple(12, 1), 30, missing=0.3), 1)
    assert (result.verdict, result.reason, result.generic) == ("not_shown", "too_sparse", "identified")
    assert "EM did not converge" in " ".join(result.notes) and not result.table()["kept"].any()
    assert "No test of fit" in str(result)


@pytest.mark.parametrize("law", [laws.items(), laws.skewed])
def test_skip_logic_supports_no_verdict(law):
    result = check(laws.gaps(law, "skip")(np.random.default_rng(9), TRUE, 1500), 2)
    assert (result.verdict, result.reason) == ("not_shown", "unasked")
    assert "never asked" in result.headline and result.fit is None
    assert "x2, x4, x6" in " ".join(str(result).split())
    assert "are significant" not in str(result) and "check of signs" not in str(result)


def test_weights_undo_the_bias_of_sampling():
    rows = laws.oversampled(laws.normal)(np.random.default_rng(10), 0.7 * simple(8, 1), 20_000)
    table = pd.DataFrame(rows, columns=[*"abcdefgh", "w"])
    weighted = check(table, 1, weights="w")
    assert_allclose(weighted.loadings, 0.7, atol=0.04)
    assert check(table, 1, exclude=["w"]).loadings.min() > 0.8 and not weighted.misfit
    with pytest.raises(InputError, match="cannot allow for weights"):
        check(table, 1, weights="w", method="wald")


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


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("seed", range(24))
def test_any_mix_of_gaps_weights_clusters_and_outliers_gets_a_verdict_or_a_named_error(seed):
    rng, n_obs = np.random.default_rng(seed), [25, 60, 400][seed % 3]
    law = rng.choice(
        [laws.skewed, laws.items(), laws.binary(), laws.one_binary(), laws.sliders, laws.outliers]
    )
    law = laws.gaps(law, rng.choice(["none", "chance", "forms", "sum", "dropout", "skip"]))
    table = pd.DataFrame(law(rng, TRUE, n_obs), columns=[*"abcdefgh"])
    design = {"weights": rng.lognormal(0, 1.5, n_obs), "cluster": rng.integers(0, rng.integers(2, 40), n_obs)}
    design = {name: column for name, column in design.items() if rng.random() < 0.5}
    try:
        result = check(table.assign(**design), 2, na="none", **{name: name for name in design})
        assert 0 <= result.p_value <= 1 and "nan" not in str(result).split()
    except InputError as error:
        assert "'" in str(error)
