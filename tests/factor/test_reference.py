"""Published data, against R, psych and lavaan."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from simstudy import factor
from simstudy.factor.estimation.exploratory import NO_EDGES, profile_problem
from simstudy.factor.estimation.profile import evaluate
from simstudy.factor.rotation import rotate
from simstudy.scaling import standardised

pytestmark = pytest.mark.reference

CASES = ["fa_ability_k2", "fa_harman23_k3_heywood", "fa_harman74_k4", "fa_holzinger_k3"]
ROTATIONS = {
    "unrotated": {"rotation": "none"},
    "varimax": {},
    "varimax_no_kaiser": {"rotation": "raw_varimax"},
    "promax": {"rotation": "promax"},
    "promax_power_3": {"rotation": "promax", "power": 3},
    "promax_normalised_target": {"rotation": "normalised_promax"},
}
OUR_NAMES = {
    "pattern": "loadings",
    "chi_square_bartlett": "chi_square",
    "p_value_bartlett": "p_value",
    "chi_square_n_minus_1": "chi_square_uncorrected",
    "p_value_n_minus_1": "p_value_uncorrected",
    "lambda_lambda_t": "common_covariance",
    "theta": "residual_covariance",
    "variable_component_correlations": "correlations",
}


def load(reference, name):
    case = json.loads((reference / "multivariate" / f"{name}.json").read_text())
    given = case["input"]
    data = pd.read_csv(reference / "multivariate" / given["file"], index_col=given.get("label_column"))
    n_obs = None if given["type"] == "observations" else case["n_obs"]
    return case, {"data": data, "n_obs": n_obs, "columns": case["variables"]}


def compare(result, expected, *, skip=(), tolerance=1e-6):
    for name in expected.keys() - {*skip}:
        limit = 1e-9 if name == "discrepancy" else tolerance
        assert_allclose(getattr(result, OUR_NAMES.get(name, name)), expected[name], 0, limit, err_msg=name)


@pytest.mark.parametrize("compiled", [True, False])
@pytest.mark.parametrize("method", ["ml", "uls", "gls", "principal_axis"])
@pytest.mark.parametrize("name", CASES)
def test_estimates(reference, name, method, compiled):
    case, given = load(reference, name)
    expected = case[method] if "discrepancy" in case[method] else case["uls"]  # psych has no bound
    for label in ROTATIONS.keys() & expected.keys():
        result = factor.fit(
            **given, k=case["n_factors"], method=method, compiled=compiled, test="normal", **ROTATIONS[label]
        )
        compare(result, expected[label], skip=["sum_squared_pattern", "sum_squared_structure"])
    compare(
        result,
        expected,
        skip=[*ROTATIONS, "at_lower_bound", "initial_communalities", "first_iteration_loadings"],
    )
    assert result.converged
    assert list(result.heywood) == expected["at_lower_bound"]


@pytest.mark.parametrize("name", CASES)
def test_first_principal_axis_iteration(reference, name):
    case, given = load(reference, name)
    expected, k = case["principal_axis"], case["n_factors"]
    correlation = standardised(factor.fit(**given, k=k).sample.covariance)[0]
    start = 1 / np.diag(np.linalg.inv(correlation))
    point = evaluate(profile_problem(correlation, None, k, "principal_axis", NO_EDGES), start)
    loadings = point.axes[:k].T * np.sqrt(1 - point.roots[:k])
    assert_allclose(1 - start, expected["initial_communalities"], atol=1e-6)
    assert_allclose(rotate(loadings, "none")[0], expected["first_iteration_loadings"], atol=1e-6)


def test_scores(reference):
    case, given = load(reference, "fa_holzinger_k3")
    for label, by_method in case["ml_scores"].items():
        result = factor.fit(**given, k=3, **ROTATIONS[label])
        for method, expected in by_method.items():
            assert_allclose(result.score_weights(method), expected["weights"], atol=1e-6)
            assert_allclose(result.scores(method)[:10], expected["first_10_rows"], atol=1e-6)


@pytest.mark.parametrize("seed", range(3))
def test_the_default_finds_the_best_minimum(reference, seed):
    given = load(reference, "fa_holzinger_k3")[1]
    assert factor.fit(**given, k=4, seed=seed).discrepancy == pytest.approx(0.017250372, abs=1e-8)


@pytest.mark.parametrize("name", ["cr_democracy_all_k2", "cr_democracy_y_k1"])
def test_correlated_residuals(reference, name):
    case, given = load(reference, name)
    result, expected = factor.fit(**given, k=case["n_factors"], edges=case["edges"]), case["ml"]
    compare(result, expected, skip=["theta_min_eigenvalue", "chi_square_n", "p_value_n"])
    assert result.n_obs * result.discrepancy == pytest.approx(expected["chi_square_n"], abs=1e-6)
    compare(factor.fit(**given, k=case["n_factors"]), case["ml_without_edges"])


@pytest.mark.parametrize("on", ["covariance", "correlation"])
def test_principal_components(reference, on):
    case, given = load(reference, "pca_usarrests")
    result = factor.pca(**given, on=on)
    compare(result, case[on], skip=["scores_first_10_rows"], tolerance=1e-8)
    compare(result, {name: case[name] for name in ("means", "standard_deviations")}, tolerance=1e-8)
    assert_allclose(result.scores()[:10], case[on]["scores_first_10_rows"], atol=1e-8)
