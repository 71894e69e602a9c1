"""Every estimator against R, on simulated data with text predictors. `from_r/make.R` made the values."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from simstudy.errors import InputError
from simstudy.files import read_table
from simstudy.regression import fit

FOLDER = Path(__file__).with_name("from_r")
R = json.loads((FOLDER / "expected.json").read_text())


@pytest.fixture(scope="module")
def data():
    return read_table(FOLDER / "data.csv")


def assert_model(result, coefficients):
    found = {"(Intercept)": result.intercept, **result.coefficients[list(result.selected)]}
    assert found == pytest.approx(coefficients, rel=1e-8)


def test_least_squares(data):
    result, expected = fit(data, "y"), dict(R["ols"])
    assert list(result.predictors) == R["names"]
    columns = ["estimate", "se", "t", "p_value", "lower", "upper"]
    assert_allclose(result.table()[columns], expected.pop("table"), rtol=1e-8)
    assert_allclose(result.vif, expected.pop("vif"), rtol=1e-8)
    assert {name: result.statistics[name] for name in expected} == pytest.approx(expected, rel=1e-8)


def test_hc3(data):
    result = fit(data, "y", se="hc3")
    assert_allclose(result.table()["se"], R["hc3"]["se"], rtol=1e-8)
    assert_allclose(result.statistics["f_statistic"], R["hc3"]["f_statistic"], rtol=1e-8)


@pytest.mark.parametrize("criterion", ["aic", "bic"])
@pytest.mark.parametrize("method", ["forward", "backward"])
def test_stepwise_selection_moves_whole_predictors(data, method, criterion):
    result, expected = fit(data, "y", method=method, criterion=criterion), R[method][criterion]
    assert list(result.steps["variable"][1:]) == expected["moves"]
    assert_model(result, expected["coefficients"])
    assert_allclose(result.statistics["aic"], expected["aic"], rtol=1e-8)
    assert len(result.path) == len(result.steps)
    assert_allclose(result.path.iloc[-1], result.table()["standardised"][1:], atol=1e-10)


def test_selection_by_generalised_vifs(data):
    result = fit(data, "y", method="vif", vif_limit=1.06)
    assert dict(result.steps[["variable", "vif"]].to_numpy()) == pytest.approx(R["vif"]["dropped"])
    assert_model(result, R["vif"]["coefficients"])


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("ridge", {"method": "ridge", "penalty": 5}),
        ("lasso", {"method": "lasso", "penalty": 0.08}),
        ("pcr_correlation", {"method": "pcr", "components": 4}),
        ("pcr_covariance", {"method": "pcr", "components": 4, "on": "covariance"}),
    ],
)
def test_shrinkage(data, name, options):
    assert_allclose(fit(data, "y", **options).table()["estimate"], R[name], rtol=1e-6)


@pytest.mark.parametrize("method", ["vif", "forward"])
def test_a_predictor_that_another_determines_in_part_is_never_split(data, method):
    coast = data["region"].where(data["region"] == "west", data["shift"])
    selected = fit(data.assign(coast=coast), "y", method=method).selected
    counts = [sum(name.startswith(term) for name in selected) for term in ("region", "coast")]
    assert sorted(counts) == [0, 3]


def test_levels_follow_a_categorical_and_the_complete_rows(data):
    shift = pd.Categorical(data["shift"], ["unused", "night", "late", "day"])
    result = fit(data.assign(shift=shift, a=data["a"].mask(data["band"] == "low")), "y")
    assert (result.levels["shift"], result.levels["band"]) == (("night", "late", "day"), ("mid", "top"))


def test_new_rows_are_coded_with_the_levels_of_the_fit(data):
    result = fit(data, "y")
    fitted = result.predict(data)
    assert_allclose(np.sum((data["y"] - fitted) ** 2), result.statistics["rss"])
    assert_allclose(result.predict(data.head(2).assign(band=[data["band"][0], None])), [fitted[0], np.nan])
    with pytest.raises(InputError, match="'centre'"):
        result.predict(data.assign(region="centre"))
