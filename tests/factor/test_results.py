"""What a fit says beyond its estimates: its headline, its advice, and its scores for new rows."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from simstudy import InputError, factor
from simstudy.errors import ConvergenceWarning
from simstudy.factor.estimation import fiml
from simstudy.factor.populations import simple
from simstudy.identifiability import check
from tests.factor.test_inference import MODEL, draw


def population(n, k, correlation=0.0, edges=()):
    loadings = 0.7 * simple(n, k)
    sigma = loadings @ np.where(np.eye(k), 1, correlation) @ loadings.T
    np.fill_diagonal(sigma, 1)
    for i, j, covariance in edges:
        sigma[[i, j], [j, i]] += covariance
    return sigma


def named(rows):
    return pd.DataFrame(rows, columns=[f"x{i + 1}" for i in range(rows.shape[1])])


def test_the_headline_names_an_improper_solution():
    beyond = factor.fit(population(8, 2, 1.05), model=MODEL, n_obs=200)
    assert "IMPROPER: A and B have a correlation of 1.050" in beyond.headline
    assert "certify the model" not in str(beyond)
    heywood = factor.fit([[1, 0.8, 0.7], [0.8, 1, 0.5], [0.7, 0.5, 1]], 1, n_obs=200)
    assert "IMPROPER: the residuals of x1" in heywood.headline
    assert not factor.fit(population(8, 2, 0.5), model=MODEL, n_obs=200).improper


def test_the_headline_says_that_the_scale_was_allowed_for_or_that_the_estimates_are_biased():
    answers = np.digitize(draw("t", 3000, k=1) * np.tile([1, -1], 4), [0.25, 0.8, 1.3, 1.8]) * np.tile(
        [1, -1], 4
    )
    assert "allows for the respondents' scale" in factor.fit(answers, 1).headline
    assert "scale" not in factor.fit(answers, 1, latent="normal").headline
    skipped = np.digitize(draw("normal", 1000, k=1), [-1, 0, 1]).astype(float)
    skipped[skipped[:, 0] < 2, 5:] = np.nan
    assert "biased" in factor.fit(skipped, 1).headline
    assert "biased" in factor.fit(skipped, [1, 2]).headline


def test_equal_loadings_are_equal_in_the_variables_own_units():
    units = np.array([1, 1, 1, 3.0])
    sigma = population(4, 1) * np.outer(units, units)
    equal = factor.fit(sigma, model="A =~ x1 + a*x2 + a*x3 + x4", n_obs=500)
    assert (equal.df, equal.chi_square) == (3, pytest.approx(0, abs=1e-6))
    assert_allclose(equal.loadings, 0.7, atol=1e-6)
    assert_allclose(equal.common_covariance + equal.residual_covariance, sigma, atol=1e-6)
    assert "identified for almost all values" in equal.headline
    assert factor.fit(sigma, model="A =~ x1 + x2 + a*x3 + a*x4", n_obs=500).p_value < 1e-6


@pytest.mark.parametrize(
    "asked", [{"k": 2, "edges": "1-2"}, {"model": f"{MODEL}; x1 ~~ x2"}], ids=["k", "model"]
)
def test_the_errors_of_residual_correlations_are_those_of_refitting(asked):
    sigma, (i, j), slopes = population(8, 2, 0.3, [(0, 1, 0.15)]), np.triu_indices(8), []

    def fit(matrix):
        return factor.fit(matrix, n_obs=201, starts=1, matrix="covariance", **asked)

    for a, b in zip(i, j, strict=True):
        change = np.zeros((8, 8))
        change[a, b] = change[b, a] = 1e-3
        slopes.append(
            (fit(sigma + change).residual_correlations - fit(sigma).residual_correlations)[0] / 1e-3
        )
    wishart = (sigma[i][:, i] * sigma[j][:, j] + sigma[i][:, j] * sigma[j][:, i]) / 200
    assert fit(sigma).residual_correlation_se == pytest.approx(np.sqrt(slopes @ wishart @ slopes), rel=5e-3)
    assert f"({fit(sigma).residual_correlation_se[0]:.3f})" in str(fit(sigma))


@pytest.mark.parametrize("kind", ["normal", "opposed", "missing"])
@pytest.mark.parametrize("asked", [{"k": 2}, {"model": MODEL}], ids=["k", "model"])
def test_a_poor_fit_names_the_missing_edge(asked, kind):
    rng = np.random.default_rng(0)
    rows = rng.multivariate_normal(np.zeros(8), population(8, 2, 0.3, [(0, 1, 0.12)]), 2000)
    if kind == "opposed":
        rows = np.digitize(rows, [-1, 0, 0.7])
    elif kind == "missing":
        rows[rng.random(rows.shape) < 0.05] = np.nan
    poor = factor.fit(rows, **asked)
    freed = factor.fit(rows, **({"k": 2, "edges": "1-2"} if "k" in asked else {"model": f"{MODEL}; x1~~x2"}))
    best = poor.releases.iloc[0]
    assert (best["lhs"], best["op"], best["rhs"]) == ("x1", "~~", "x2")
    assert best["chi_square_fall"] == pytest.approx(poor.chi_square - freed.chi_square, rel=0.3)
    assert best["estimate"] == pytest.approx(
        freed.residual_covariance[0, freed.variables.index("x2")], rel=0.25
    )
    assert "x1 ~~ x2" in str(poor)
    assert freed.releases.empty == (freed.p_value >= 0.05)


def test_an_edge_that_would_spoil_identification_is_not_offered():
    """One degree of freedom is left. Some edges would take it and leave several solutions."""
    loadings = np.random.default_rng(0).uniform(-0.55, 0.55, (7, 3))
    sigma = loadings @ loadings.T
    np.fill_diagonal(sigma, 1)
    sigma[[0, 6], [6, 0]] += 0.02
    poor = factor.fit(sigma, 3, edges="1-2, 2-3", n_obs=10**8)
    assert poor.p_value < 0.001

    def generic(lhs, rhs):
        return check(k=3, n=7, edges=f"x1~~x2, x2~~x3, {lhs}~~{rhs}").generic

    assert generic("x1", "x4") == "several"
    assert len(poor.releases)
    assert all(generic(*pair) == "identified" for pair in poor.releases[["lhs", "rhs"]].to_numpy())


@pytest.mark.parametrize("kind", ["normal", "opposed", "missing"])
@pytest.mark.parametrize("method", ["regression", "bartlett"])
def test_new_rows_are_scored_as_the_fitted_ones_were(kind, method):
    frame = named(draw(kind, 300))
    fit = factor.fit(frame.fillna(-99), model=MODEL, na=[-99])
    new = frame.iloc[[7, 3], ::-1].fillna(-99).assign(remark="text")
    assert_allclose(fit.predict(new, method), fit.scores(method).iloc[[7, 3]])
    assert list(fit.predict(new).index) == [7, 3]
    assert_allclose(fit.predict(frame[list(fit.variables)].to_numpy()[:1]), fit.scores()[:1])
    with pytest.raises(InputError, match="unknown column 'x1'"):
        fit.predict(frame.drop(columns="x1"))


def test_an_answer_beyond_the_fitted_ones_is_refused():
    frame = named(draw("opposed", 300))
    with pytest.raises(InputError, match="'x2' has the answer 9"):
        factor.fit(frame, 2).predict(frame.assign(x2=9))


@pytest.mark.parametrize("kind", ["normal", "opposed"])
@pytest.mark.parametrize("method", ["regression", "bartlett"])
def test_determinacy_is_the_correlation_of_the_scores_with_the_factors(kind, method):
    rows, factors = draw(kind, 8000, with_factors=True)
    fit = factor.fit(rows, model=MODEL)
    seen = np.corrcoef(fit.scores(method).T, factors.T).diagonal(2)
    assert_allclose(fit.determinacy(method), seen, atol=0.015)


def test_the_weights_give_the_scores():
    rows = draw("normal", 200)
    fit = factor.fit(rows, 2, rotation="oblimin")
    standard = (rows - rows.mean(axis=0)) / rows.std(axis=0, ddof=1)
    assert_allclose(standard @ fit.to_dict()["score_weights"], fit.scores())


def test_a_fit_that_stops_early_warns(monkeypatch):
    monkeypatch.setattr(fiml, "MOST_CYCLES", 1)
    for asked in ({"k": 2}, {"k": [1, 2]}, {"model": MODEL}):
        with pytest.warns(ConvergenceWarning):
            assert not factor.fit(draw("missing", 200), **asked).converged


@pytest.mark.parametrize("asked", [{"k": 1}, {"k": [1, 2]}, {"model": MODEL}])
def test_a_result_survives_pickling(asked):
    fit = factor.fit(draw("opposed", 200), **asked)
    printed = json.dumps(fit.to_dict(), allow_nan=False)
    assert json.dumps(pickle.loads(pickle.dumps(fit)).to_dict()) == printed


def test_a_sole_indicator_is_its_factor_and_no_heywood_case():
    rows = draw("normal", 300)
    fit = factor.fit(rows, model="A =~ x1 + x3 + x5; B =~ x2")
    assert (fit.improper, fit.determinacy()[1]) == ((), pytest.approx(1))
    assert np.corrcoef(fit.scores("bartlett")["B"], rows[:, 1])[0, 1] == pytest.approx(1)
    assert fit.to_dict()["uniquenesses"][3] == 0
