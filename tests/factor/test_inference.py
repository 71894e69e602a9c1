"""Tests of fit, standard errors, scores and advice, against brute force and against their promises."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from simstudy import InputError, data, factor, moments
from simstudy.factor.inference import influence, observed_information
from simstudy.factor.inference.chi_square import Statistic
from simstudy.factor.inference.goodness import goodness_of_fit
from simstudy.factor.inference.indices import rmsea_interval
from simstudy.factor.parallel_analysis import parallel_factors
from simstudy.factor.plots import spread
from simstudy.factor.populations import simple, two_indicators
from simstudy.sem.reading import read_model

MODEL = "A =~ x1 + x3 + x5 + x7; B =~ x2 + x4 + x6 + x8"


def draw(kind, n_obs, seed=0, n=8, k=2, correlation=0.3, with_factors=False):
    rng = np.random.default_rng(seed)
    factors = rng.standard_normal((n_obs, k)) @ np.linalg.cholesky(np.where(np.eye(k), 1, correlation)).T
    rows = 0.7 * factors @ simple(n, k).T + 0.51**0.5 * rng.standard_normal((n_obs, n))
    if kind == "t":
        rows /= np.sqrt(rng.chisquare(5, (n_obs, 1)) / 5)
    elif kind == "opposed":
        signs = np.where(np.arange(n) // k % 2, -1.0, 1.0)
        rows = 3 + signs * (np.searchsorted([0.25, 0.8, 1.3, 1.8], signs * rows) - 2)
    elif kind == "missing":
        rows[:, 1:][(rows[:, :1] > 0) & (rng.random((n_obs, n - 1)) < 0.5)] = np.nan
    return (rows, factors) if with_factors else rows


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("method", ["ml", "gls", "uls"])
def test_a_confirmatory_population_is_recovered(method, seed):
    """With reversed items, a cross-loading, an edge and arbitrary units."""
    rng = np.random.default_rng(seed)
    loadings = simple(9, 3) * rng.uniform(0.4, 0.75, (9, 1)) * np.r_[1, 1, 1, rng.choice([-1, 1], 6)][:, None]
    loadings[8, 0] = 0.3
    phi = np.corrcoef(rng.standard_normal((3, 12)))
    sigma = loadings @ phi @ loadings.T
    np.fill_diagonal(sigma, 1)
    sigma[[0, 1], [1, 0]] += 0.1
    model, units = (
        "A =~ x1 + x4 + x7 + x9; B =~ x2 + x5 + x8; C =~ x3 + x6 + x9; x1 ~~ x2",
        np.logspace(-3, 3, 9),
    )
    result = factor.fit(sigma * np.outer(units, units), model=model, n_obs=300, method=method)
    order = [int(name[1:]) - 1 for name in result.variables]
    assert_allclose(result.loadings, loadings[order], atol=1e-6)
    assert_allclose(result.factor_correlations, phi, atol=1e-6)
    total = result.common_covariance + result.residual_covariance
    assert_allclose(total / np.outer(units, units)[order][:, order], sigma[order][:, order], atol=1e-6)


def test_a_confirmatory_model_that_is_not_identified_has_no_estimates():
    result = factor.fit(draw("normal", 300), model="A =~ x1 + x3; B =~ x2 + x4 + x6; A ~~ 0*B")
    assert (result.identified, result.undetermined, result.df) == (False, ("x1", "x3"), 6)
    assert result.to_dict()["loading_se"] is None
    assert "no estimates" in result.headline


@pytest.mark.parametrize(
    ("method", "rotation"),
    [
        ("ml", "varimax"),
        ("ml", "none"),
        ("uls", "none"),
        ("uls", "promax"),
        ("gls", "normalised_promax"),
        ("ml", "raw_varimax"),
    ],
)
def test_standard_errors_are_those_of_refitting(method, rotation):
    loadings = simple(6, 2) * [0.8, 0.6] + np.random.default_rng(0).uniform(0, 0.2, (6, 2)) * (
        1 - simple(6, 2)
    )
    sigma, (i, j) = loadings @ loadings.T, np.triu_indices(6)
    np.fill_diagonal(sigma, 1)

    def fit(matrix):
        return factor.fit(matrix, 2, n_obs=201, method=method, rotation=rotation, starts=1)

    def values(matrix):
        result = fit(matrix)
        return np.vstack([result.loadings, result.factor_correlations])

    slopes = []
    for a, b in zip(i, j, strict=True):
        change = np.zeros((6, 6))
        change[a, b] = change[b, a] = 1e-4
        slopes.append((values(sigma + change) - values(sigma - change)) / 2e-4)
    wishart = (sigma[i][:, i] * sigma[j][:, j] + sigma[i][:, j] * sigma[j][:, i]) / 200
    expected, result = np.sqrt(abs(np.einsum("aif,ab,bif->if", slopes, wishart, slopes))), fit(sigma)
    assert_allclose(np.vstack([result.loading_se, result.factor_correlation_se]), expected, atol=2e-5)


@pytest.mark.parametrize("kind", ["t", "opposed", "missing"])
def test_the_default_test_and_intervals_hold_their_levels(kind):
    fits = [factor.fit(draw(kind, 400, seed), model=MODEL) for seed in range(64)]
    assert sum(fit.p_value < 0.2 for fit in fits) < 12.8 + 3 * 3.2
    assert sum(fit.p_value < 0.5 for fit in fits) > 32 - 3 * 4
    inside = [abs(fit.loadings.sum(axis=1) - 0.7) < 1.96 * fit.loading_se.sum(axis=1) for fit in fits]
    assert np.mean(inside) == pytest.approx(0.95, abs=0.035)
    assert factor.fit(draw(kind, 400), 1).p_value < 1e-3


@pytest.mark.parametrize("asked", [{"k": 1}, {"model": "F =~ " + " + ".join(f"x{i + 1}" for i in range(20))}])
def test_the_test_of_a_matrix_holds_its_level_with_few_rows(asked):
    matrices = [np.cov(draw("normal", 23, seed, 20, 1).T) for seed in range(60)]
    fits = [factor.fit(matrix, n_obs=23, starts=1, **asked) for matrix in matrices]
    assert sum(fit.p_value < 0.5 for fit in fits) == pytest.approx(30, abs=3 * 4)
    assert (fits[0].test, fits[0].se) == ("small_sample", "normal")
    assert factor.fit(matrices[0], n_obs=23, test="normal", **asked).chi_square > fits[0].chi_square
    bartlett, scaled = (
        factor.fit(matrices[0], n_obs=2000, test=t, **asked) for t in ("auto", "small_sample")
    )
    assert bartlett.test == "normal" and scaled.chi_square == pytest.approx(bartlett.chi_square, rel=2e-3)


def test_a_range_has_one_kind_of_test():
    matrix = np.cov(draw("normal", 200, 0, 20, 1).T)
    alone = {factor.fit(matrix, k, n_obs=34, starts=1).test for k in (1, 10)}
    together = {fit.test for fit in factor.fit(matrix, [1, 10], n_obs=34, starts=1).fits.values()}
    assert alone == {"small_sample", "normal"} and together == {"small_sample"}


def test_fiml_errors_do_not_depend_on_how_many_patterns_are_taken_at_once(monkeypatch):
    rows = draw("missing", 300)
    whole = factor.fit(rows, model=MODEL).loading_se
    monkeypatch.setattr(observed_information, "BLOCK_VALUES", 0)
    assert_allclose(factor.fit(rows, model=MODEL).loading_se, whole)


def test_standard_errors_are_robust_unless_the_rows_look_normal():
    assert [factor.fit(draw(kind, 400), 2).se for kind in ("normal", "t")] == ["normal", "robust"]
    assert factor.fit(np.exp(draw("normal", 400) / 4), 2).se == "robust"
    assert factor.fit(draw("t", 400), 2, test="normal").se == "normal"
    assert factor.fit(draw("normal", 400), 2, se="robust").se == "robust"


@pytest.mark.parametrize("kind", ["t", "opposed", "missing"])
def test_check_s_test_is_the_fit_s_test(kind):
    rows = draw(kind, 400)
    found, model = moments.choose(data.sample(rows, missing="keep")), read_model(MODEL)
    assert goodness_of_fit(found, 2).chi_square == pytest.approx(factor.fit(rows, 2).chi_square, abs=1e-4)
    ordered = moments.choose(data.sample(rows, missing="keep", columns=model.variables))
    expected = factor.fit(rows, model=model).chi_square
    assert goodness_of_fit(ordered, 2, model=model).chi_square == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(
    ("kind", "method"), [("t", "ml"), ("t", "uls"), ("opposed", "dwls"), ("opposed", "ml")]
)
def test_every_route_to_the_traces_agrees(kind, method, monkeypatch):
    solution = factor.fit(draw(kind, 1500), 2, method=method, edges="1-2", latent="normal").fitted
    rows = influence.Influence(solution, solution.metric)
    products, slopes = rows.groups[0].products(np.arange(rows.groups[0].count))
    followed = slopes @ rows.root
    products = 1500 * (products - followed @ followed.T)
    first, second = products.trace(), (products**2).sum()
    assert_allclose(rows.traces(), (first, second))
    assert_allclose(influence.Influence(solution, solution.residual_metric()).traces(), (first, second))
    monkeypatch.setattr(influence, "EXACT_WORK", 0)
    assert rows.traces() == (pytest.approx(first), pytest.approx(second, rel=0.1))


@pytest.mark.parametrize("ordinal", [0, 7], ids=["polyserial", "pearson"])
def test_a_pair_with_almost_no_rows_cannot_steer_a_fit(ordinal):
    for seed in range(4):
        rows = draw("normal", 400, seed)
        rows[:, ordinal] = np.digitize(rows[:, ordinal], [-1, 0, 1])
        rows[1:200, 0] = rows[200:, 2] = np.nan
        result = factor.fit(rows, model=MODEL)
        assert abs(result.loadings.sum(axis=1) - 0.7).max() < 0.2 and result.p_value > 0.001
    assert "Under 20 rows have values for both 'x1' and 'x3'." in result.notes


def test_a_rare_answer_among_continuous_columns_does_not_reject_a_true_model():
    samples = [draw("normal", 400, seed) for seed in range(10)]
    for rows in samples:
        rows[:, 0] = rows[:, 0] > np.sort(rows[:, 0])[-3]
    assert sum(factor.fit(rows, model=MODEL).p_value < 0.05 for rows in samples) <= 2


def test_an_indefinite_latent_matrix_is_fitted_by_dwls_and_refused_by_ml():
    rows = 1.0 * (draw("normal", 60, n=12) > 0.6)
    result = factor.fit(rows, 2)
    assert "not positive definite" in " ".join(result.notes)
    assert np.isfinite([result.p_value, result.cfi, *result.loading_se.ravel(), result.parallel.keep]).all()
    with pytest.raises(InputError, match="not positive definite"):
        factor.fit(rows, 2, method="ml")


def test_the_rmsea_interval_is_continuous_where_its_formula_changes():
    below, above = (rmsea_interval(Statistic(value, 0.0), 9000, 500) for value in (1e4 - 1e-6, 1e4))
    assert_allclose(below, above, rtol=1e-3)


@pytest.mark.parametrize("kind", ["missing", "opposed"])
def test_scores_of_incomplete_and_ordinal_rows_are_calibrated(kind):
    rows, factors = draw(kind, 8000, with_factors=True)
    result = factor.fit(rows, model=MODEL)
    regression, bartlett = result.scores().to_numpy(), result.scores("bartlett").dropna()
    assert_allclose(np.linalg.lstsq(regression, factors)[0], np.eye(2), atol=0.06)
    assert len(bartlett) > 7500
    scored = result.scores("bartlett").notna().all(axis=1)
    assert_allclose(np.linalg.lstsq(factors[scored], bartlett)[0], np.eye(2), atol=0.06)


def test_bartlett_gives_no_score_for_a_factor_without_answers():
    rows = draw("normal", 200)
    rows[0, ::2] = np.nan
    result = factor.fit(rows, model=MODEL)
    assert result.scores("bartlett").iloc[0].isna().tolist() == [True, False]
    assert result.scores().notna().all(axis=None)


@pytest.mark.parametrize(
    ("kind", "k", "correlation"), [("normal", 3, 0.5), ("t", 1, 0), ("opposed", 1, 0), ("missing", 2, 0.3)]
)
def test_parallel_analysis_counts_factors(kind, k, correlation):
    samples = (draw(kind, 500, seed, 12, k, correlation) for seed in range(3))
    assert [parallel_factors(moments.of_rows(rows, kind == "opposed")).keep for rows in samples] == [k] * 3


def test_no_field_claims_more_than_is_proved():
    rng = np.random.default_rng(0)
    weak = 0.75 * rng.standard_normal((1000, 2)) @ two_indicators(6, 2).T + 0.66 * rng.standard_normal(
        (1000, 6)
    )
    unproved = factor.fit(weak, 2)
    assert (unproved.identified, unproved.generic) == (None, "identified")
    assert "x1, x2" in unproved.identification
    rivals = factor.fit(pd.DataFrame(draw("normal", 500, 1, 6, 3)), 3)
    assert (rivals.identified, rivals.generic) == (False, "several")
    assert "one solution among possibly several" in unproved.headline
    assert np.isfinite(unproved.loadings).all()
    assert factor.fit(draw("normal", 1000), 2).identified is True


@pytest.mark.parametrize("seed", range(10))
def test_the_names_of_a_biplot_are_kept_apart(seed):
    rng = np.random.default_rng(seed)
    angles = rng.choice(rng.uniform(-3, 3, seed + 1), 36) + rng.normal(0, 0.01, 36)
    moved = np.sort(spread(angles, 0.16) % (2 * np.pi))
    assert np.diff(moved, append=moved[0] + 2 * np.pi).min() > 0.16 - 1e-9
    assert_allclose(np.exp(1j * spread(np.array([1.0, -2.0]), 0.16)), np.exp([1j, -2j]))


def test_parallel_analysis_leaves_out_minor_factors():
    rng = np.random.default_rng(0)
    minor = rng.standard_normal((3000, 10)) @ rng.normal(0, 0.08, (10, 25))
    assert factor.fit(draw("normal", 3000, 1, 25, 5) + minor, 5).parallel.keep == 5


def test_normal_rows_get_a_test_that_assumes_normality():
    """With 24 variables and 100 rows, the scaled test has far less power."""
    assert [factor.fit(draw("normal", size, 1, 24, 3), 3).test for size in (50, 100)] == [
        "small_sample",
        "normal",
    ]
    assert factor.fit(draw("t", 100, 1, 24, 3), 3).test == "scaled"


def clustered(seed, correlation, n=8):
    school = np.repeat(np.arange(40), 10)
    within, between = (draw("normal", size, seed + size, n, 2, correlation) for size in (400, 40))
    return pd.DataFrame(0.8 * within + 0.6 * between[school]).add_prefix("v").assign(school=school)


def test_the_test_of_clustered_rows_holds_its_level_and_keeps_its_power():
    p_values = np.array([factor.fit(clustered(seed, 0.3), 2, cluster="school").p_value for seed in range(64)])
    assert (p_values < 0.2).sum() == pytest.approx(12.8, abs=3 * 3.2)
    assert (
        np.median([factor.fit(clustered(seed, 0.3), 2, exclude=["school"]).p_value for seed in range(9)])
        < 0.1
    )
    assert factor.fit(clustered(0, 0.8, 24), 1, cluster="school").p_value < 0.05


@pytest.mark.parametrize("kind", ["normal", "opposed", "missing"])
def test_whole_weights_give_the_estimates_of_repeated_rows_but_larger_errors(kind):
    frame = pd.DataFrame(draw(kind, 600)).add_prefix("v").assign(w=np.tile([1, 1, 4], 200))
    options = {"missing": "pairwise", "latent": "normal", "method": "uls"}
    weighted = factor.fit(frame, 2, weights="w", **options)
    repeated = factor.fit(frame.loc[frame.index.repeat(frame["w"])].to_numpy()[:, :8], 2, **options)
    assert_allclose(weighted.loadings, repeated.loadings, atol=0.02)
    assert (weighted.loading_se / repeated.loading_se).mean() == pytest.approx(3**0.5, rel=0.1)


def test_ordinal_indices_are_those_of_the_uncut_variables():
    rows = draw("normal", 20_000, 0, 12, 2, 0.7)
    uncut, cut = factor.fit(rows, 1), factor.fit(1.0 * (rows > 0.5), 1, latent="normal")
    assert (cut.cfi, cut.rmsea) == pytest.approx((uncut.cfi, uncut.rmsea), abs=0.012)


def test_noisy_latent_correlations_do_not_make_a_true_model_look_poor():
    fits = [factor.fit(1.0 * (draw("normal", 200, seed, 20) > 0), 2, latent="normal") for seed in range(9)]
    assert np.median([fit.cfi for fit in fits]) > 0.95
