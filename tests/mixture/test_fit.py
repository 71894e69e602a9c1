"""`fit`: what it finds, what it returns, and how it meets awkward data."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from simstudy.errors import ConvergenceWarning, InputError
from simstudy.mixture import FAMILIES, Mixture, fit

each_family = pytest.mark.parametrize("family", FAMILIES)
PLAIN = {"covariance": "free", "penalty": False}
each_search = pytest.mark.parametrize("search", [{}, PLAIN], ids=["staged", "multistart"])


@each_search
@each_family
def test_the_fit_beats_the_truth_by_as_much_as_chance_allows(family, search, population):
    truth = population(family)
    rows, _ = truth.sample(1500, 1)
    found = fit(rows, 2, family, **{"covariance": "free"} | search)
    assert found.converged
    assert 0 < 2 * (found.loglik - truth.log_density(rows).sum()) < stats.chi2(found.n_params).isf(0.001)
    assert found.loglik == pytest.approx(found.model.log_density(rows).sum(), abs=1e-6)
    assert found.bic - found.aic == pytest.approx(found.n_params * (np.log(1500) - 2))
    assert found.shares == pytest.approx(found.model.weights, abs=1e-4)
    assert found.classify(rows).posterior == pytest.approx(found.posterior)
    assert (found.predict(rows) == found.labels).all()


def test_one_normal_component_is_the_sample_mean_and_covariance():
    rows = np.random.default_rng(1).exponential(size=(80, 7))
    model = fit(rows, 1, "normal", **PLAIN).model
    assert model.locations[0] == pytest.approx(rows.mean(axis=0))
    assert model.scales[0] == pytest.approx(np.cov(rows.T, ddof=0))


@each_search
@each_family
def test_units_change_nothing(family, search, population):
    rows = np.column_stack([population(family).sample(600, 2)[0], np.random.default_rng(1).normal(size=600)])
    units, origin = np.array([1e-9, 1e9, 1e3]), np.array([0, 1e12, -5])
    plain, scaled = (fit(each, 2, family, starts=8, **search) for each in (rows, rows * units + origin))
    assert scaled.loglik + 600 * np.log(units).sum() == pytest.approx(plain.loglik, abs=1e-4)
    assert scaled.posterior == pytest.approx(plain.posterior, abs=2e-3)
    assert scaled.model.delta / units == pytest.approx(plain.model.delta, abs=2e-3)


def test_bic_chooses_the_family_and_g(population):
    found = fit(population("skew_t").sample(1500, 3)[0], range(1, 4), ["normal", "skew-t"], starts=8, **PLAIN)
    assert (found.family, found.g, len(found.candidates)) == ("skew_t", 2, 6)
    assert found.candidates.bic[0] == found.bic == found.candidates.bic.min()


@each_search
def test_large_data_are_scouted_on_a_sample_but_fitted_in_full(search, population):
    rows, _ = population("skew_normal").sample(30_000, 4)
    found = fit(rows, 2, "skew_normal", starts=4, **search)
    gain = found.loglik - population("skew_normal").log_density(rows).sum()
    assert 0 < 2 * gain < stats.chi2(found.n_params).isf(0.001)


@pytest.mark.parametrize("markov", [False, True])
@each_search
def test_a_class_too_rare_for_the_sample_is_found(search, markov):
    mixture = Mixture("normal", [[0, 0], [5, 0], [2, 14]], [np.eye(2)] * 3, weights=[0.6, 0.3996, 0.0004])
    rows, labels = mixture.sample(60_000, 1)
    found = fit(rows, 3, "normal", markov=markov, **search)
    assert ((found.labels == found.shares.argmin()) == (labels == 2)).all()


def test_new_rows_are_matched_by_name(clusters):
    found = fit(pd.DataFrame(clusters[0] * [1, -1], columns=["a", "b"]), 2, "normal", missing="listwise")
    new = pd.DataFrame({"note": ["x", "y", "x"], "b": [-6, 0, np.nan], "a": [6, 0, 0]})
    assert list(found.classify(new).rows) == [0, 1]
    assert list(found.predict(new[:2])) == [1, 0]
    assert list(found.predict([6, -6])) == list(found.predict(new.loc[0, ["b", "a"]])) == [1]
    with pytest.raises(InputError, match="lack a finite value"):
        found.predict(new)
    with pytest.raises(InputError, match="unknown column 'b'"):
        found.predict(new[["a"]])


@pytest.mark.parametrize(("family", "size"), [("normal", 1e3), ("t", 1e12), ("skew_t", 1e6)])
@each_search
def test_an_outlier_is_named_and_does_not_take_a_class(search, family, size, clusters):
    found = fit(np.vstack([clusters[0], [size, size]]), 2, family, starts=16, na="none", **search)
    assert (found.labels[:250] != clusters[1]).mean() < 0.03
    assert "Row 251 is an outlier" in found.notes[0]


def test_where_every_start_collapses_the_cause_is_named(clusters):
    rows, labels = clusters
    with pytest.raises(InputError, match=r"Row 251 is an outlier.*t or skew_t"):
        fit(np.vstack([rows, [1e12, 1e12]]), 2, "normal", na="none", **PLAIN)
    tied = np.column_stack([rows[:, 0], labels])
    with pytest.raises(InputError, match="'x2' has tied values: 150 of 250"):
        fit(tied, 2, "normal", **PLAIN)
    found = fit(tied, [1, 2], "normal", **PLAIN)
    assert found.g == 1
    assert "collapsed" in found.candidates.failure[1]


def test_starts_that_collapse_onto_ties_are_dropped(clusters):
    found = fit(clusters[0][:, 0].round(), 3, "normal", **PLAIN)
    assert found.dropped_starts > 0
    assert found.model.scales.min() > 0.05
    assert "tied values" in found.notes[0]


@each_search
def test_far_apart_and_small_classes_are_not_taken_for_collapse(search):
    mixture = Mixture("normal", [[0, 0], [1e6, 1e6]], [np.eye(2), np.eye(2) / 1e4], weights=[0.97, 0.03])
    rows, labels = mixture.sample(300, 1)
    assert (fit(rows, 2, "normal", **search).labels == labels).all()


def test_skewness_that_runs_to_infinity_is_halted_and_reported():
    rows = np.random.default_rng(1).exponential(size=200)
    found = fit(rows, 1, "skew_normal", **PLAIN)
    supremum = stats.halfnorm(rows.min(), np.sqrt(np.mean((rows - rows.min()) ** 2))).logpdf(rows).sum()
    assert found.converged and found.skewness_diverges
    assert supremum - 0.2 < found.loglik < supremum
    assert "runs to infinity" in found.notes[-1]
    penalised = fit(rows, 1, "skew_normal")
    assert penalised.converged and not penalised.skewness_diverges


@each_search
def test_a_fit_that_is_cut_short_says_so(search, population):
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        found = fit(population("skew_t").sample(500, 1)[0], 2, "skew_t", starts=1, max_iter=1, **search)
    assert not found.converged
    assert any("not converged" in note for note in found.notes)


@pytest.mark.filterwarnings("ignore::simstudy.errors.ConvergenceWarning")
@each_search
@each_family
def test_small_awkward_samples_give_finite_results_or_a_plain_error(family, search):
    rng = np.random.default_rng(7)
    for trial in range(12):
        rows = rng.standard_t(1 + trial % 3, (rng.integers(8, 40), rng.integers(1, 4))).round(trial % 3)
        try:
            found = fit(rows, 2, family, markov=trial % 2 == 1, starts=4, **search)
        except InputError as error:
            assert "collapsed" in str(error) or "too few rows" in str(error)
        else:
            assert np.isfinite(found.loglik)
            assert found.posterior.sum(axis=1) == pytest.approx(1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"g": 0}, "`g` must be a whole number"),
        ({"g": 2.5}, "`g` must be a whole number"),
        ({"g": range(1, 10**9)}, "from 1 to 50"),
        ({"g": []}, "at least one g"),
        ({"g": 6}, "too few rows for g = 6"),
        ({"g": 2, "family": "skewt"}, "Did you mean 'skew_t'"),
        ({"covariances": "free"}, "Did you mean 'covariance'"),
        ({"g": 2, "starts": 0, "tolerance": 0}, "2 problems"),
    ],
)
def test_bad_arguments_are_named(options, message, clusters):
    with pytest.raises(InputError, match=message):
        fit(clusters[0][:20], **options)


def test_collinear_columns_are_named(clusters):
    with pytest.raises(InputError, match="'x3' is a linear combination"):
        fit(np.column_stack([clusters[0], clusters[0].sum(axis=1)]), 2)
