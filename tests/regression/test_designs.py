"""Weights, clusters, no intercept and new rows, against the textbook's matrix formulas."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.stats import ttest_1samp

from simstudy import InputError
from simstudy.regression import METHODS, fit


@pytest.fixture
def table():
    rng = np.random.default_rng(3)
    table = pd.DataFrame(rng.normal(2, 1, (90, 3)), columns=["a", "b", "c"])
    school = rng.integers(30, size=90)
    table["y"] = table["a"] - table["b"] + rng.normal(size=30)[school] + rng.normal(size=90)
    return table.assign(w=rng.uniform(0.5, 4, 90), school=[f"s{each}" for each in school])


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"se": "hc3"},
        {"weights": "w", "se": "robust"},
        {"weights": "w", "se": "hc3"},
        {"weights": "w", "se": "classical"},
        {"cluster": "school", "se": "robust"},
        {"weights": "w", "cluster": "school", "se": "robust"},
    ],
)
def test_estimates_and_errors_follow_their_formulas(table, options, intercept):
    result = fit(table, "y", columns=["a:c"], intercept=intercept, **options)
    x = np.column_stack([np.ones(90), table[["a", "b", "c"]]])[:, 1 - intercept :]
    y, w = table["y"].to_numpy(), table["w"].to_numpy() if "weights" in options else np.ones(90)
    bread = np.linalg.inv(x.T * w @ x)
    estimates = bread @ (x.T * w @ y)
    residuals, df = y - x @ estimates, 90 - x.shape[1]
    scores = x * (w * residuals)[:, None]
    if result.se == "classical":
        covariance = bread * (w @ residuals**2) / df
    elif result.se == "hc3":
        scores /= 1 - (w * np.sum(x @ bread * x, axis=1))[:, None]
        covariance = bread @ scores.T @ scores @ bread
    else:
        totals = (
            pd.DataFrame(scores).groupby(table["school" if "cluster" in options else "y"]).sum().to_numpy()
        )
        covariance = len(totals) / (len(totals) - 1) * 89 / df * bread @ totals.T @ totals @ bread
    assert result.se == options.get("se", "classical")
    assert_allclose(result.table()["estimate"], estimates)
    assert_allclose(result.table()["se"], np.sqrt(np.diag(covariance)))
    assert result.statistics["df_residual"] == (table["school"].nunique() - 1 if "cluster" in options else df)
    about = np.average(y, weights=w) * intercept
    assert result.statistics["r_squared"] == pytest.approx(1 - w @ residuals**2 / (w @ (y - about) ** 2))


@pytest.mark.parametrize("method", METHODS)
def test_every_method_passes_through_the_origin_if_asked(table, method):
    result = fit(table, "y", exclude=["w"], cluster="school", method=method, intercept=False)
    assert result.predict({"a": 0, "b": 0, "c": 0}) == [0]
    assert "(intercept)" not in str(result) and result.plot().axes


def test_without_an_intercept_the_first_factor_has_a_dummy_for_each_level():
    table = {"y": [1, 3, 6, 8, 7], "arm": ["a", "a", "b", "b", "b"]}
    result = fit(table, "y", intercept=False)
    assert result.coefficients.to_dict() == pytest.approx({"arma": 2, "armb": 7})
    assert result.predict({"arm": ["b", "a"]}) == pytest.approx([7, 2])


def test_rows_without_a_weight_or_cluster_are_dropped_and_a_negative_weight_refused(table):
    gaps = table.copy()
    gaps.loc[0, "w"], gaps.loc[1, "w"], gaps.loc[2, "school"] = 0, np.nan, "NA"
    result, clean = (fit(each, "y", weights="w", cluster="school") for each in (gaps, table[3:]))
    assert result.dropped == 3
    assert_allclose(result.table(), clean.table())
    with pytest.raises(InputError, match="weight -1 in row 1"):
        fit(table.assign(w=-1), "y", weights="w", cluster="school")


def test_new_rows_are_read_as_the_fit_read_its_own(table):
    table = table.assign(arm=["u", "v", "w"] * 30)[["a", "b", "arm", "y"]]
    result = fit(table, "y", na={"a": -99})
    new = {"a": [1, -99], "b": [-99, 2], "arm": ["v", "u"]}
    expected = result.intercept + result.coefficients @ [1, -99, 1, 0]
    assert_allclose(result.predict(new), [expected, np.nan])
    with pytest.raises(InputError, match="unknown column 'arm'"):
        result.predict({"a": [1], "b": [2]})


@pytest.mark.parametrize(("names", "response"), [(range(4), "x4"), ([10, 11, 12, 13], 13)])
def test_a_table_with_numbered_columns_can_be_predicted(table, names, response):
    numbered = table[["a", "b", "c", "y"]].set_axis(names, axis=1)
    assert fit(numbered, response).predict(numbered).mean() == pytest.approx(table["y"].mean())


def test_the_clusters_are_a_predictor_too_if_they_are_named():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.normal(size=30), "school": [*"abc"] * 10, "y": rng.normal(size=30)})
    assert fit(table, "y", cluster="school").predictors == ("x",)
    result = fit(table, "y", cluster="school", columns=["x", "school"])
    assert result.coefficients.to_dict() == pytest.approx(fit(table, "y").coefficients.to_dict())
    assert "schoolb, schoolc, since each rests on one cluster" in result.notes[-1]
    assert result.predict(table.iloc[3]) == pytest.approx(result.predict(table)[3])
    with pytest.raises(InputError, match="must form a table"):
        result.predict({"x": [1, 2], "school": ["a"]})


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("weights", [None, "w"])
def test_the_jackknife_is_the_spread_of_the_fits_without_each_cluster(table, weights, intercept):
    options = {"columns": ["a:c"], "weights": weights, "intercept": intercept}
    found = fit(table, "y", cluster="school", se="hc3", **options).table()
    without = [fit(table[table["school"] != each], "y", **options).table() for each in set(table["school"])]
    squares = sum((each["estimate"] - found["estimate"]) ** 2 for each in without)
    assert_allclose(found["se"], np.sqrt(squares * (len(without) - 1) / len(without)))


def clustered(rng, sizes):
    """Half of the clusters are treated, to no effect."""
    school, count = np.repeat(np.arange(len(sizes)), sizes), len(sizes)
    y = rng.normal(0, 0.5, count)[school] + rng.normal(size=len(school))
    return pd.DataFrame({"y": y, "x": rng.normal(size=len(y)), "treated": school % 2, "school": school})


def test_classical_errors_are_refused_with_clusters(table):
    with pytest.raises(InputError, match="cannot allow for"):
        fit(table, "y", cluster="school", se="classical")


def test_one_giant_cluster_leaves_the_test_its_level():
    rng, count = np.random.default_rng(0), 200
    fits = [fit(clustered(rng, [300] + [10] * 29), "y", cluster="school") for _ in range(count)]
    rate = np.mean([each.table().loc["treated", "p_value"] < 0.05 for each in fits])
    assert rate < 0.05 + 3 * np.sqrt(0.05 * 0.95 / count)


@pytest.mark.parametrize(("treated", "clusters"), [(2, 20), (3, 40)])
def test_a_treatment_of_few_clusters_leaves_the_test_its_level(treated, clusters):
    rng, count, rejected = np.random.default_rng(0), 400, 0
    for _ in range(count):
        table = clustered(rng, [10] * clusters)
        table["treated"] = 1.0 * (table["school"] < treated)
        rejected += fit(table, "y", cluster="school").table().loc["treated", "p_value"] < 0.05
    assert rejected / count < 0.05 + 3 * np.sqrt(0.05 * 0.95 / count)


def test_the_jackknife_of_equal_clusters_is_the_t_test_of_their_means():
    table = clustered(np.random.default_rng(4), [5] * 12)
    result = fit(table, "y", columns=["treated"], cluster="school", intercept=False, se="jackknife")
    expected = ttest_1samp(table[table["treated"] == 1].groupby("school")["y"].mean(), 0)
    assert_allclose(result.table().loc["treated", ["df", "t", "p_value"]], [5, *expected])
    assert "jackknife standard errors" in str(result)


def test_very_unequal_weights_leave_the_test_its_level():
    rng, count, rejected = np.random.default_rng(0), 400, 0
    for _ in range(count):
        table = {"y": rng.normal(size=30), "x": rng.normal(size=30), "w": rng.lognormal(size=30)}
        rejected += fit(table, "y", weights="w").table().loc["x", "p_value"] < 0.05
    assert rejected / count < 0.05 + 3 * np.sqrt(0.05 * 0.95 / count)


@pytest.mark.parametrize(("count", "kind"), [(200, "robust"), (30, "robust"), (6, "jackknife")])
def test_the_jackknife_is_the_default_only_where_it_matters(count, kind):
    assert fit(clustered(np.random.default_rng(1), [10] * count), "y", cluster="school").se == kind


@pytest.mark.parametrize("se", [None, "robust", "hc3", "jackknife"])
def test_a_coefficient_that_rests_on_one_cluster_has_no_test(se):
    table = clustered(np.random.default_rng(2), [10] * 30)
    result = fit(table.assign(treated=np.where(table["school"] == 3, 2, 1)), "y", cluster="school", se=se)
    assert result.table()["p_value"].notna().to_dict() == {"(intercept)": False, "x": True, "treated": False}
    assert "f_statistic" not in result.statistics
    assert "no test or interval of (intercept), treated" in str(result)
    assert result.plot().axes
