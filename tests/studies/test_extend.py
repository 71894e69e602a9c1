"""A user's own methods, rank tests, criteria and populations in the built-in studies."""

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from scipy import linalg, stats

import simstudy
from simstudy import InputError, extend
from simstudy.measures import mean
from simstudy.studies.identifiability import DECISIONS

GRID = {"n": 6, "k": 2, "N": 90, "loadings": ["simple", "two_indicators"]}
RESULTS = ["certified", "model_holds", "condition_holds", "tests", "kept", "falsely_kept", "sign_violation"]


@pytest.fixture
def run(tmp_path_factory):
    def call(study, grid, replicates=24, **settings):
        design = {"study": study, "grid": grid, "replicates": replicates}
        settings = {"out": tmp_path_factory.mktemp("run"), "workers": 1, "report": False} | settings
        return simstudy.run(design, progress=False, **settings)

    return call


def results(found, columns=RESULTS, **levels):
    rows = found.rows().sort_values(["cell_id", "replicate"])
    for axis, level in levels.items():
        rows = rows[rows[axis] == level]
    assert len(rows) and rows["error"].isna().all(), rows["error"].dropna().head(1).tolist()
    return rows[columns].reset_index(drop=True)


def plain_pooled(sample, subset, free, k):
    s, q = sample.covariance, len(free)
    explained = s[subset][:, free] @ np.linalg.solve(s[free][:, free], s[free][:, subset])
    square = linalg.eigvalsh(explained, s[subset][:, subset])[0]
    return stats.beta.sf(square, (q - k + 1) / 2, (sample.n_obs - 1 - q) / 2)


def plain_cover(kept, n):
    parts = (kept.subgraph(part) for part in nx.connected_components(kept))
    return any(not nx.is_bipartite(part) and len(set().union(*part)) == n for part in parts)


def test_copies_of_our_rank_test_and_criterion_give_our_rows(run):
    study = extend("identifiability", rank_tests={"mine": plain_pooled}, criteria={"odd": plain_cover})
    found = run(study, GRID | {"method": ["wald", "pooled", "mine"]}, 12)
    ours = run("identifiability", GRID | {"method": ["wald", "pooled"]}, 12)
    assert results(ours, method="pooled")["certified"].any()
    for method, like in (("wald", "wald"), ("pooled", "pooled"), ("mine", "pooled")):
        for criterion in ("cover", "odd"):
            mine = results(found, method=method, criterion=criterion)
            pd.testing.assert_frame_equal(mine, results(ours, method=like))


def test_our_whole_decisions_take_the_same_door(run):
    study = extend("identifiability", methods={"again": DECISIONS["expected"]})
    found = run(study, GRID | {"method": ["expected", "again"]})
    pd.testing.assert_frame_equal(results(found, method="again"), results(found, method="expected"))


@pytest.mark.parametrize("change", [{}, {"items": "ordinal"}])
def test_a_decision_gets_the_sample_and_is_judged_against_identifiability(run, change):
    def mine(sample, N, cut):
        np.testing.assert_allclose(np.cov(sample.rows.T), sample.covariance, atol=1e-12)
        assert (len(sample.rows), sample.n_obs, sample.graph.number_of_edges()) == (N, N, 0)
        gap = sample.covariance[0, 2]
        sample.covariance[:] = sample.rows[:] = 0
        return {"certified": gap > cut, "gap": gap}

    more = {"axes": {"cut": 0.2}, "columns": {"gap": float}, "measures": [mean("gap")]}
    study = extend("identifiability", methods={"mine": mine, "twin": mine}, **more)
    found = run(study, GRID | change)
    pd.testing.assert_frame_equal(*(results(found, ["gap"], method=name) for name in ("mine", "twin")))
    rates = found.summary.query("method == 'mine'").set_index(["loadings", "measure"])["estimate"]
    assert rates["simple", "power"] > 0.8 and rates["two_indicators", "size"] < 0.3


def test_a_failure_marks_its_own_row_and_random_methods_resume_alike(run, tmp_path):
    def flaky(sample, rng):
        if rng.random() < 0.3:
            raise ArithmeticError("no luck")
        return {"certified": rng.random() < 0.5}

    study, grid = extend("identifiability", methods={"flaky": flaky}), GRID | {"loadings": "simple"}
    run(study, grid, 15, out=tmp_path)
    resumed, whole = run(study, grid, 40, out=tmp_path), run(study, grid, 40, workers=2)
    rows = [each.rows().sort_values(["method", "replicate"], ignore_index=True) for each in (resumed, whole)]
    pd.testing.assert_frame_equal(*rows)
    failed = rows[0].dropna(subset="error")
    assert 3 < len(failed) < 25 and set(failed["method"]) == {"flaky"}


def test_an_own_population_replaces_the_axes_that_it_does_not_name(run):
    def population(n, strength, weak):
        return {"loadings": np.r_[[strength] * 2, [weak] * (n - 2)]}

    study = extend("identifiability", population=population, axes={"weak": {"no": 0.0, "yes": 0.6}})
    rows = run(study, {"n": 6, "k": 1, "N": 200, "method": ["focused", "blocks"]}).rows()
    assert "loadings" not in rows and set(rows["strength"]) == {0.7}
    assert (rows["condition_holds"] == (rows["weak"] == "yes")).all()
    assert rows.groupby("weak")["certified"].mean().round().tolist() == [0, 1]


def test_an_added_estimator_is_scored_like_the_recovery_studys_own(run):
    def components(sample, k):
        deviations = np.sqrt(sample.covariance.diagonal())
        values, vectors = np.linalg.eigh(sample.covariance / np.outer(deviations, deviations))
        loadings = deviations[:, None] * vectors[:, -k:] * np.sqrt(values[-k:])
        return {"loadings": loadings, "theta": np.diag(deviations**2 - (loadings**2).sum(axis=1))}

    found = run(extend("recovery", methods={"mine": components}), GRID | {"method": ["pca", "mine"]}, 5)
    errors = ["common_error", "theta_error", "model_holds"]
    pd.testing.assert_frame_equal(*(results(found, errors, method=name) for name in ("mine", "pca")))


def test_an_added_estimator_of_a_structural_model_is_judged_by_parameter(run):
    def slope(sample):
        y, x = map(list(sample.variables).index, "yx")
        return {"estimate": {"y~x": sample.covariance[y, x] / sample.covariance[x, x]}}

    grid = {"population": "y ~ 0.4*x", "model": "y ~ x", "N": 50}
    summary = run(extend("sem", methods={"slope": slope}), grid).summary
    ours, mine = summary.query("measure == 'bias' and parameter == 'y~x'")["estimate"]
    assert mine == pytest.approx(ours, abs=1e-6)


def test_an_added_method_receives_the_values_that_a_population_names(run):
    def oracle(sample, b, c=0.0, offset=1.0):
        return {"estimate": {"y~x": b + c + offset}}

    grid = {
        "population": "y ~ b*x + c*z",
        "model": "y ~ x + z",
        "b": [0.2, 0.4],
        "c": 0.5,
        "method": "oracle",
    }
    summary = run(extend("sem", methods={"oracle": oracle}), grid, replicates=1).summary
    assert summary.query("measure == 'bias'")["estimate"].tolist() == pytest.approx([1.5, 1.5])
    with pytest.raises(InputError, match="unknown argument of the method oracle 'slope'"):
        run(extend("sem", methods={"oracle": lambda sample, slope: {}}), grid)


def test_a_method_that_returns_nothing_fails_and_says_so(run):
    study = extend("identifiability", methods={"silent": lambda sample: {}})
    (error,) = run(study, {"n": 6, "k": 1, "N": 50, "method": "silent"}, 2).rows()["error"].unique()
    assert 'returned an empty dict, not a dict of results such as {"certified": ...}' in error


def test_least_squares_by_hand_matches_ours_in_an_own_population(run):
    def by_hand(sample):
        fitted = np.linalg.lstsq(np.column_stack([np.ones(sample.n_obs), sample.x]), sample.y)[0]
        return {"intercept": fitted[0], "coefficients": fitted[1:]}

    def population(p):
        return {"covariance": np.eye(p) + 0.5, "coefficients": np.arange(3, 3 + p)}

    study = extend("collinearity", methods={"by_hand": by_hand}, population=population)
    found, columns = run(study, {"p": 3, "method": ["ols", "by_hand"]}), ["prediction_error", "first_true"]
    mine, ours = (results(found, columns, method=name) for name in ("by_hand", "ols"))
    pd.testing.assert_frame_equal(mine, ours)
    assert set(mine["first_true"]) == {3}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"study": "recover"}, "Did you mean 'recovery'"),
        ({"method": {}}, "Did you mean 'methods'"),
        ({"methods": print}, "must be a dict"),
        ({"methods": {"mine": 3}}, "must be a function"),
        ({"methods": {"wald": lambda sample: {}}}, "already has a method"),
        ({"methods": {"mine": lambda sample, alfa: {}}}, "Did you mean 'alpha'"),
        ({"rank_tests": {"mine": lambda sample: 1}}, "sample, subset, free"),
        ({"study": "collinearity", "criteria": {"mine": plain_cover}}, "belong to"),
        ({"axes": {"N": 3}}, "already has"),
        ({"columns": {"certified": float}}, "already has the result certified"),
        ({"methods": {"mine": dict}}, "does not name its arguments"),
        ({"measures": mean("kept")}, "must be a list"),
        ({"population": lambda: np.ones(6)}, "dict of loadings, theta, not ndarray"),
        ({"population": lambda: {"loadings": np.ones((5, 2))}}, "n=6 rows"),
        ({"population": lambda: {"loadings": np.random.default_rng().random(6)}}, "from call to call"),
        ({"population": lambda: 1 / 0}, "ZeroDivisionError"),
    ],
)
def test_mistakes_are_named(run, options, message):
    with pytest.raises(InputError, match=message):
        run(extend(**{"study": "identifiability"} | options), {"n": 6, "k": 2, "N": 50})
