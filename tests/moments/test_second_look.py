"""The default test of fit keeps true models on hard data, and still rejects false ones."""

import numpy as np
import pandas as pd
import pytest

from benchmarks import laws
from simstudy import data, factor, moments, sem
from simstudy.factor.inference import choices
from simstudy.factor.populations import simple
from simstudy.identifiability import check
from simstudy.moments.leverage import dominant_rows
from simstudy.moments.units import Units

ONE, TWO, THREE = (0.7 * simple(n, k) for n, k in ((6, 1), (10, 2), (10, 3)))
MODEL = "A =~ x1 + x3 + x5 + x7 + x9; B =~ x2 + x4 + x6 + x8 + x10"


def draw(law, loadings, n_obs, seed=0):
    return law(np.random.default_rng(seed), loadings, n_obs)


@pytest.mark.parametrize(
    ("law", "loadings", "n_obs", "words"),
    [
        (laws.items(laws.flat), ONE, 5000, "non-normal variables"),
        (laws.items(laws.skewed), THREE, 10_000, "non-normal variables"),
        (laws.binary(laws.heavy), TWO, 10_000, "non-normal variables"),
        (laws.outliers, THREE, 150, "without 3 dominant rows"),
    ],
)
def test_a_true_model_that_the_plain_test_rejects_is_kept(law, loadings, n_obs, words):
    rows, k = draw(law, loadings, n_obs), loadings.shape[1]
    default, plain = (factor.fit(rows, k, test=test) for test in ("auto", "scaled"))
    assert plain.p_value < 0.02 and default.p_value > 0.05
    assert words in default.fit_test.description and not plain.fit_test.caution
    assert (default.rmsea, default.cfi) == (plain.rmsea, plain.cfi)
    assert words in default.headline and f"χ² = {plain.chi_square:.1f}" in default.headline
    assert default.chi_square >= default.df or "dominant" in words


def test_a_range_of_k_says_which_tests_took_a_second_look():
    comparison = factor.fit(draw(laws.items(laws.flat), ONE, 5000), [1, 2])
    assert ["second look" in each for each in comparison.table()["problems"]] == [True, False]
    assert "without normality.\nThat of k = 1 is a second look" in str(comparison)


def test_a_cross_loading_of_binary_items_is_not_put_down_to_an_absurd_skewness():
    pattern = 0.7 * simple(12, 3)
    pattern[0] = 0.5, 0.35, 0
    loadings, rejected = pattern @ np.linalg.cholesky(0.35 + 0.65 * np.eye(3)), 0
    model = "A =~ x1 + x4 + x7 + x10; B =~ x2 + x5 + x8 + x11; C =~ x3 + x6 + x9 + x12"
    for seed in range(30):
        cuts = np.random.default_rng(seed).uniform(-1.2, 1.2, 12)
        rejected += (
            factor.fit(1.0 * (draw(laws.normal, loadings, 3000, seed) > cuts), model=model).p_value < 0.05
        )
    assert rejected >= 20  # the rate is about 0.85


def test_skewed_correlated_factors_of_unequal_items_are_kept_by_fit_sem():
    sizes = np.linspace(0.55, 0.85, 10) * np.resize([1, 1, -1], 10)
    loadings = sizes[:, None] * simple(10, 2) @ np.linalg.cholesky([[1, 0.3], [0.3, 1]])
    rows = np.digitize(draw(laws.skewed, loadings, 30_000), laws.SKEWED)
    assert sem.fit(rows, MODEL).p_value > 0.05 and sem.fit(rows, MODEL, latent="normal").p_value < 1e-4


@pytest.mark.parametrize("law", [laws.items(), laws.items(laws.flat), laws.items(laws.skewed), laws.outliers])
def test_an_omitted_factor_or_edge_is_still_found(law):
    merged = TWO @ np.linalg.cholesky([[1, 0.7], [0.7, 1]])
    edge = np.column_stack([ONE, 0.5 * np.isin(range(6), (0, 3))])
    assert all(factor.fit(draw(law, loadings, 5000), 1).p_value < 1e-3 for loadings in (merged, edge))


def test_a_varying_scale_behind_binary_items_does_not_hide_an_omitted_edge():
    edge = np.column_stack([ONE, 0.5 * np.isin(range(6), (0, 3))])
    fits = [factor.fit(draw(laws.binary(laws.heavy), edge, 10_000, seed), 1) for seed in range(10)]
    assert sum(fit.p_value < 0.05 for fit in fits) >= 7


def test_a_factor_of_the_mirrored_items_is_found_if_their_tables_look_normal():
    loadings = np.column_stack([ONE, 0.5 * (np.arange(6) % 4 > 1), 0.5 * (np.arange(6) % 4 < 2)])
    assert factor.fit(draw(laws.items(), loadings, 5000), 1).p_value < 1e-3


def test_a_very_large_cluster_does_not_reject_a_true_model():
    schools, rejected = np.r_[np.zeros(390, int), np.arange(390) // 10 + 1], np.zeros(2)
    for seed in range(40):
        rows = 0.8 * draw(laws.normal, ONE, 780, seed) + 0.6 * draw(laws.normal, ONE, 40, 99 + seed)[schools]
        fit = factor.fit(pd.DataFrame(rows).add_prefix("v").assign(school=schools), 1, cluster="school")
        rejected += [fit.statistic.p_value < 0.05, fit.p_value < 0.05]
    assert rejected[0] > 6 and rejected[1] <= 4


@pytest.mark.parametrize(("n", "n_obs"), [(6, 150), (24, 100), (24, 40)])
def test_normal_rows_have_no_dominant_ones(n, n_obs):
    rows = draw(laws.normal, 0.7 * simple(n, 2), n_obs)
    assert dominant_rows(rows, np.zeros(n, bool), None, Units(n_obs)).sum() <= (n_obs < 2 * n)


@pytest.mark.parametrize("law", [laws.items(), laws.skewed])
def test_a_few_rows_that_are_never_asked_do_not_reject_a_true_model(law):
    assert factor.fit(draw(laws.gaps(law, "skip", 0.04), ONE, 10_000), 1).p_value > 0.05


def test_a_few_unasked_rows_that_hold_much_of_the_variance_are_said_to_bias_the_fit():
    fit = factor.fit(draw(laws.gaps(laws.skewed, "skip", 0.02), ONE, 10_000), 1)
    assert "expect some bias" in " ".join(fit.notes)


@pytest.mark.parametrize(("gaps", "reversed_items"), [(False, []), (True, []), (False, [1, 4, 7])])
def test_straight_liners_are_left_out_and_still_scored(gaps, reversed_items):
    law = laws.careless(laws.items(), 0.05, straight=True)
    rows = draw(laws.gaps(law, "chance") if gaps else law, TWO, 4000)
    rows[:, reversed_items] = 4 - rows[:, reversed_items]
    fit = factor.fit(rows, model=MODEL)
    assert 4000 - fit.n_obs == pytest.approx(200, abs=45) and len(fit.scores()) == 4000
    assert fit.p_value > 0.01 and "same answer to every item" in " ".join(fit.notes)
    assert factor.fit(rows, model=MODEL, latent="normal").p_value < 1e-6


def test_a_column_on_another_scale_does_not_hide_straight_liners():
    rows = draw(laws.careless(laws.items(), 0.05, straight=True), TWO, 4000)
    education = np.random.default_rng(1).integers(1, 9, 4000)
    assert moments.choose(data.sample(np.column_stack([rows, education]))).n_obs == pytest.approx(
        3800, abs=45
    )


@pytest.mark.parametrize("cuts", [laws.SKEWED, laws.EVEN])
@pytest.mark.parametrize("latent", [laws.normal, laws.heavy, laws.skewed])
def test_honest_rows_that_answer_alike_are_kept(latent, cuts):
    rows = np.digitize(draw(latent, ONE, 3000), cuts)
    assert (np.ptp(rows, axis=1) == 0).sum() > 30 and moments.choose(data.sample(rows)).n_obs == 3000


def test_many_small_groups_do_not_reject_a_true_model():
    rows = laws.skewed(np.random.default_rng(0), TWO, 800, df=8)
    frame = pd.DataFrame(rows, columns=[f"x{i + 1}" for i in range(10)])
    fit = sem.fit(frame.assign(site=np.arange(800) // 50), MODEL, group="site", starts=1, compiled=True)
    assert fit.statistic.p_value < 0.1 < fit.p_value and "small sample" in fit.fit_test.description


@pytest.mark.parametrize("design", [{}, {"weights": "extra"}, {"cluster": "extra"}])
def test_check_leaves_out_straight_liners_too(design):
    frame = pd.DataFrame(draw(laws.careless(laws.items(), 0.05, straight=True), ONE, 2000)).add_prefix("v")
    result = check(frame.assign(extra=1 + np.arange(2000) % 50) if design else frame, 1, **design)
    assert result.certified and not result.misfit and result.n_obs < 1950
    assert "same answer to every item" in " ".join(str(result).split())


def test_the_second_look_makes_no_fit_that_would_be_refused(monkeypatch):
    rows = draw(laws.outliers, THREE, 150)
    assert factor.fit(rows, 3).fit_test.caution
    monkeypatch.setattr(choices, "is_definite", lambda sample: sample.n_obs == 150)
    assert not factor.fit(rows, 3).fit_test.caution


def test_groups_with_unlike_gaps_are_described_once():
    frame = pd.DataFrame(draw(laws.gaps(laws.normal, "chance"), ONE, 900)).add_prefix("v")
    fit = sem.fit(frame.assign(site=np.arange(900) % 5), "F =~ v0 + v1 + v2 + v3", group="site")
    assert fit.correlation.count("missing") == 1 and "those of group" in fit.correlation
