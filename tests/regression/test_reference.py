"""Longley's data and mtcars, against R."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose

from simstudy.files import read_table
from simstudy.regression import fit

pytestmark = pytest.mark.reference
MEASURES = ("rss", "r_squared", "adjusted_r_squared", "aic", "bic", "mallows_cp")


@pytest.fixture(params=["longley", "mtcars"])
def case(request, reference):
    expected = json.loads((reference / f"multivariate/reg_{request.param}.json").read_text())
    data = read_table(reference / "multivariate" / expected["input"]["file"])
    return expected, lambda **options: fit(data, expected["response"], **options)


def agrees(result, expected, rtol=1e-8):
    found = result.coefficients[expected.get("selected", list(result.predictors))]
    assert_allclose([result.intercept, *found], [expected["intercept"], *expected["coefficients"]], rtol=rtol)
    for name in set(MEASURES) & set(expected):
        assert_allclose(result.statistics[name], expected[name], rtol=rtol)


def test_least_squares(case):
    expected, result = case[0]["ols"], case[1]()
    agrees(result, expected)
    columns = {
        "se": "standard_errors",
        "t": "t_values",
        "p_value": "p_values",
        "standardised": "standardised_coefficients",
    }
    for ours, theirs in columns.items():
        assert_allclose(result.table()[ours].iloc[1:], expected[theirs], rtol=1e-8)
    assert_allclose(result.table()["se"].iloc[0], expected["intercept_standard_error"], rtol=1e-8)
    assert_allclose(result.vif, expected["vif"], rtol=1e-8)
    for name in ("f_statistic", "log_likelihood", "df_residual"):
        assert_allclose(result.statistics[name], expected[name], rtol=1e-8)
    assert_allclose(result.statistics["residual_se"], expected["residual_standard_error"], rtol=1e-8)


@pytest.mark.parametrize("method", ["forward", "backward"])
def test_stepwise_paths(case, method):
    expected, result = case[0][method], case[1](method=method)
    assert list(result.steps["variable"][1:]) == [step["variable"] for step in expected["path"][1:]]
    offset = result.n_obs * (np.log(2 * np.pi) + 1) + 2  # between R's AIC() and step()
    assert_allclose(result.steps["aic"] - offset, [step["aic_step"] for step in expected["path"]], rtol=1e-8)
    assert list(result.selected) == expected["final"]["selected"]
    agrees(result, expected["final"])


@pytest.mark.parametrize("on", ["correlation", "covariance"])
def test_principal_components(case, on):
    for expected in case[0][f"pcr_{on}"]:
        agrees(case[1](method="pcr", on=on, components=expected["n_components"]), expected)


@pytest.mark.parametrize("method", ["ridge", "lasso"])
def test_penalties(case, method):
    for expected in case[0][method]:
        result = case[1](method=method, penalty=expected["lambda"])
        agrees(result, expected, 1e-6 if method == "lasso" else 1e-8)
        assert list(result.selected) == expected.get("nonzero", case[0]["predictors"])
    assert method == "ridge" or np.isclose(result.path.index[0], case[0]["lasso_lambda_max"], rtol=1e-8)
