"""`fit sem` against lavaan, and on data of each kind."""

import numpy as np
import pandas as pd
import pytest

from simstudy import InputError, sem
from simstudy.sem import newton
from simstudy.sem.estimation import augmented, task_of
from simstudy.sem.newton import GENERALISED, LIKELIHOOD, WEIGHTED
from simstudy.sem.scales import reflected
from tests.sem.models import CASES, LAVAAN, MODELS, model_named, options_of

MEDIATION = "m ~ a*x; y ~ b*m + x; indirect := a*b"
TWO = "A =~ x1 + x2 + x3; B =~ x4 + x5 + x6"


def rows_with_moments(sample, variables, rng):
    """Rows whose means, and covariances with the divisor N, are exactly a sample's."""
    white = rng.normal(size=(sample["N"], len(variables)))
    white = np.linalg.qr(white - white.mean(axis=0))[0] * sample["N"] ** 0.5
    return pd.DataFrame(
        white @ np.linalg.cholesky(sample["cov"]).T + (sample["mean"] or 0), columns=variables
    )


def data_of(name):
    fit, rng = LAVAAN["fits"][name], np.random.default_rng(0)
    parts = [
        rows_with_moments(each, fit["variables"], rng).assign(g=f"g{len(fit['samples']) - at}")
        for at, each in enumerate(fit["samples"])
    ]
    return pd.concat(parts, ignore_index=True)


def mediated(n_obs=400):
    rng = np.random.default_rng(1)
    x = rng.integers(0, 2, n_obs)
    m = 0.8 * x + rng.normal(size=n_obs)
    return pd.DataFrame({"x": x, "m": m, "y": 0.5 * m + rng.normal(size=n_obs)})


@pytest.mark.parametrize("name", LAVAAN["fits"])
def test_fits_match_lavaan(name):
    expected, group = LAVAAN["fits"][name], "g" if MODELS[name].get("groups") else None
    options = {"group": group, "test": "normal", "se": "normal", **options_of(name)}
    found = sem.fit(data_of(name), MODELS[name]["syntax"], **options).to_dict()
    assert (found["chi_square"], found["df"]) == (pytest.approx(expected["chisq"], abs=1e-5), expected["df"])
    ours, theirs = pd.DataFrame(found["parameters"]), pd.DataFrame(expected["parameters"])
    assert ours[["lhs", "op", "rhs", "group"]].equals(theirs[["lhs", "op", "rhs", "group"]])
    np.testing.assert_allclose(
        ours[["estimate", "se", "std_estimate", "std_se"]],
        theirs[["est", "se", "std_all", "std_all_se"]],
        atol=1e-5,
    )


@pytest.mark.parametrize("discrepancy", [LIKELIHOOD, GENERALISED, WEIGHTED])
@pytest.mark.parametrize(
    "text", ["F =~ a + c(l, l)*b + c; F ~ x + d; d ~ F; a ~~ x", "i =~ 1*a + t*b + u*c; u == 2*t + 1; i ~ 1"]
)
def test_derivatives_are_those_of_the_discrepancy(text, discrepancy):
    model, rng = sem.read_model(text), np.random.default_rng(0)
    shape = model.n_groups, len(model.variables), len(model.variables)
    roots, weights = rng.normal(size=shape), rng.uniform(1, 2, shape)
    matrices, centres = augmented(
        model, (roots @ roots.mT + np.eye(shape[1]))[None], rng.normal(size=(1, *shape[:2]))
    )
    task = task_of(model, rng.dirichlet(np.ones(model.n_groups)), discrepancy, weights + weights.mT)
    target = newton.target_of(task, matrices[0], centres[0])
    point = model.is_variance[model.leaders] + rng.uniform(0.1, 0.4, model.n_parameters)
    gradient, hessian = newton.derivatives(task, newton.evaluate(task, target, point), True)
    for a, step in enumerate(1e-6 * np.eye(len(point))):
        above, below = (newton.evaluate(task, target, point + sign * step) for sign in (1, -1))
        assert gradient[a] == pytest.approx((above.value - below.value) / 4e-6, rel=1e-5, abs=1e-6)
        slopes = newton.derivatives(task, above, False)[0] - newton.derivatives(task, below, False)[0]
        np.testing.assert_allclose(hessian[a], slopes / 2e-6, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("name", ["democracy_equal_loadings", "two_groups_scalar", "growth_latent_basis"])
def test_units_and_origins_change_no_test(name):
    data, options = data_of(name), {"group": "g" if "groups" in name else None, **options_of(name)}
    variables = list(model_named(name).variables)
    for scale, origin in ((1e-5, 0), (1e5, 3e8)):
        moved = data.assign(**(data[variables] * scale + origin))
        found = sem.fit(moved, MODELS[name]["syntax"], test="normal", **options)
        assert found.converged and found.has_estimates
        assert found.chi_square == pytest.approx(LAVAAN["fits"][name]["chisq"], abs=1e-3)


@pytest.mark.parametrize("seed", range(4))
def test_each_variable_may_have_units_of_its_own(seed):
    rng = np.random.default_rng(seed)
    factors = rng.normal(size=(300, 1)) + rng.normal(size=(300, 3))
    data = pd.DataFrame(factors.repeat(3, axis=1) + rng.normal(size=(300, 9))).add_prefix("x")
    model = "A =~ x0 + x1 + x2; B =~ x3 + x4 + x5; C =~ x6 + x7 + x8; G =~ A + B + C"
    plain, scaled = (sem.fit(each, model) for each in (data, data * 10 ** rng.uniform(-5, 5, 9)))
    assert scaled.converged and scaled.chi_square == pytest.approx(plain.chi_square)
    assert scaled.table()["std_se"].to_numpy() == pytest.approx(plain.table()["std_se"], abs=1e-6)


def test_a_binary_treatment_stays_a_number():
    data = mediated()
    result = sem.fit(data, MEDIATION)
    table, means = result.table(), data.groupby("x")["m"].mean()
    assert result.method == "ml" and table.loc["m~x", "estimate"] == pytest.approx(means[1] - means[0])
    a, b = (table.loc[name] for name in ("m~x", "y~m"))
    assert table.loc["indirect", "estimate"] == pytest.approx(a["estimate"] * b["estimate"])


def test_a_factor_without_indicators_is_fitted_by_its_paths():
    data = pd.read_csv(CASES / "scores.csv")
    result = sem.fit(
        data, "P =~ 0; P ~~ 1*P; x1 + x2 + x3 + x4 ~ P; x1 + x2 + x3 ~~ 0*x4; x1 ~~ 0*x2 + 0*x3; x2 ~~ 0*x3"
    )
    usual = sem.fit(data, "P =~ x1 + x2 + x3 + x4")
    assert (result.generic, result.chi_square) == ("identified", pytest.approx(usual.chi_square))


def test_gaps_get_full_information_and_intercepts():
    data = mediated()
    data.loc[data["m"] > 0.8, "y"] = np.nan
    result = sem.fit(data, "m ~ x; y ~ m + x", test="normal", se="normal")
    seen = data.dropna()  # these gaps leave the last regression to the complete rows
    slopes = np.linalg.lstsq(np.column_stack([seen[["m", "x"]], np.ones(len(seen))]), seen["y"])[0]
    assert (result.method, result.n_obs) == ("fiml", 400)
    np.testing.assert_allclose(result.table().loc[["y~m", "y~x", "y~1"], "estimate"], slopes, atol=1e-5)


def test_ordinal_indicators_are_fitted_on_their_latent_scale():
    rng = np.random.default_rng(0)
    x = rng.normal(size=3000)
    factor = 0.5 * x + 0.75**0.5 * rng.normal(size=3000)
    items = np.digitize(0.8 * factor[:, None] + 0.6 * rng.normal(size=(3000, 4)), [-0.5, 0.3, 1])
    data = pd.DataFrame(items, columns=[*"abcd"]).assign(x=10 * x, g=x > 0)
    result = sem.fit(data, "F =~ a + b + c + d; F ~ x")
    slope = result.table().loc["F~x"]
    assert result.method == "dwls" and abs(slope["estimate"] - 0.04) < 3.5 * slope["se"] < 0.01
    with pytest.raises(InputError, match="groups need continuous data"):
        sem.fit(data, "F =~ a + b + c + d", group="g")
    with pytest.raises(InputError, match="no means to model"):
        sem.fit(data, "i =~ 1*a + 1*b + 1*c", growth=True)


def test_clusters_and_weights_reach_the_errors():
    data = mediated(100)
    once = sem.fit(data, MEDIATION, se="robust").table()
    copies = pd.concat([data.assign(person=data.index)] * 4, ignore_index=True)
    clustered = sem.fit(copies, MEDIATION, cluster="person").table()
    np.testing.assert_allclose(clustered[["estimate", "se"]], once[["estimate", "se"]], rtol=0.02, atol=1e-9)
    weighted = sem.fit(data.assign(w=1 + (data.index < 50)), MEDIATION, weights="w").table()
    doubled = sem.fit(pd.concat([data, data[:50]], ignore_index=True), MEDIATION).table()
    np.testing.assert_allclose(weighted.loc["indirect", "estimate"], doubled.loc["indirect", "estimate"])


def test_the_command_prints_saves_and_draws(cli):
    arguments = ["fit", "sem", CASES / "phi_over_1.csv", "--model", TWO]
    printed = cli(*arguments, "--save", "t.csv", "--scores", "s.csv", "--plot", "p.png").out
    result = sem.fit(pd.read_csv(CASES / "phi_over_1.csv"), TWO)
    assert printed == f"{result}\n" and cli(*arguments, "--json").json == result.to_dict()
    assert "IMPROPER: A and B have a correlation of 1.012" in result.headline
    assert pd.read_csv("t.csv", index_col=0).loc["A~~B", "std_estimate"] == pytest.approx(1.012, abs=5e-4)
    assert pd.read_csv("s.csv").shape == (150, 3)


def test_scores_are_the_factors_regression_on_the_variables():
    data = data_of("growth_latent_basis")
    result = sem.fit(data, MODELS["growth_latent_basis"]["syntax"], growth=True)
    _, (covariance,), (means,) = result.model.implied(result.minimum.parameters)
    centred = data[list(result.variables)].to_numpy() - means[:4]
    expected = means[4:] + centred @ np.linalg.solve(covariance[:4, :4], covariance[:4, 4:])
    np.testing.assert_allclose(result.scores(), expected, atol=1e-6)


def test_a_script_names_its_groups_and_rows_keep_their_numbers():
    data = data_of("two_groups_scalar")
    data.loc[0, "g"] = None
    script = f"m <- '{TWO}'\ncfa(m, d, group = 'g', group.equal = c('loadings', 'intercepts'))"
    result = sem.fit(data, script)
    assert (result.groups, result.group_sizes, result.df) == (("g2", "g1"), (999, 600), 24)
    assert "Dropped 1 row without a group." in result.notes and "Loadings, group g1" in str(result)
    assert result.scores().index.tolist() == list(range(2, 1601))


def test_a_poor_fit_lists_only_paths_that_keep_the_model_identified():
    data = mediated().assign(y=lambda rows: rows["y"] + rows["x"])
    result = sem.fit(data, "m ~ x; y ~ m", test="normal")
    assert "DOES NOT FIT" in result.headline
    listed = result.releases.set_index(["lhs", "op", "rhs"])
    assert listed.loc[("y", "~", "x"), "estimate"] == pytest.approx(1, abs=0.3)
    assert ("x", "~", "y") not in listed.index  # as good a fit, but a loop with two solutions


def test_a_model_that_is_not_identified_gives_no_estimates():
    data = pd.read_csv(CASES / "scores.csv")
    result = sem.fit(data, f"{TWO}; G =~ A + B")
    assert (result.identified, result.undetermined) == (False, ("G=~B", "A~~A", "B~~B", "G~~G"))
    assert result.table().query("free")["estimate"].isna().all() and "no estimates" in str(result)
    with pytest.raises(InputError, match=r"7 parameters.*only 6 moments.*x2~x1"):
        sem.fit(data, "x1 ~ x3; x2 ~ x1 + x3; x1 ~~ x2")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"group": "nowhere"}, "unknown column"),
        ({"group": "m"}, "2 to 200 groups"),
        ({"group_equal": "loadings"}, "needs several groups"),
        ({"group": "x", "group_equal": "loading"}, "Did you mean 'loadings'"),
        ({"group": "x"}, "group 1: column 'x' is constant"),
        ({"model": "y ~ c(a, b)*m"}, "modifiers for 2 groups"),
        ({"model": "m ~~ 1*m + 5*y; y ~~ 1*y"}, "singular or indefinite"),
        ({"std": True}, "unknown keyword"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(InputError, match=message):
        sem.fit(mediated(), **{"model": MEDIATION} | options)


def three_factors(seed, loadings, correlation, n_obs=300):
    """Rows x1 to x9, of which each three measure one factor."""
    pattern = np.eye(3).repeat(3, axis=0) * np.reshape(loadings, (-1, 1))
    covariance = pattern @ (correlation + (1 - correlation) * np.eye(3)) @ pattern.T
    np.fill_diagonal(covariance, 1)
    rows = np.random.default_rng(seed).normal(size=(n_obs, 9)) @ np.linalg.cholesky(covariance).T
    return pd.DataFrame(rows, columns=[f"x{i + 1}" for i in range(9)])


@pytest.mark.parametrize("seed", [2, 9])
def test_a_marker_may_have_a_loading_near_zero_of_either_sign(seed):
    data = three_factors(seed, [0.03] + [0.7] * 8, 0.5)
    marked, standard = (sem.fit(data, TWO, std_lv=each, test="normal") for each in (False, True))
    assert marked.converged and marked.chi_square == pytest.approx(standard.chi_square)


def test_a_factor_that_explains_little_is_tried_on_other_variables():
    data, model = three_factors(2, 0.45, 0), "A =~ " + " + ".join(f"x{i + 1}" for i in range(9))
    one, default = (sem.fit(data, model, std_lv=True, test="normal", starts=each) for each in (1, None))
    assert (one.chi_square, default.chi_square) == pytest.approx((77.79, 74.90), abs=0.01)


def test_a_complete_group_is_fitted_as_if_alone_beside_an_incomplete_one():
    data = mediated(100).assign(g=np.arange(100) < 20)
    data.loc[90:, "y"] = np.nan
    both, alone = sem.fit(data, "y ~ m", group="g").table(), sem.fit(data[:20], "y ~ m").table()
    np.testing.assert_allclose(both.loc[alone.index, "estimate"], alone["estimate"], rtol=1e-6)


def test_an_ordinal_variable_keeps_its_variance_of_one_under_restrictions():
    data = three_factors(0, [0.8, 0.7, 0.5] * 3, 0.8).map(lambda x: np.digitize(x, [-0.5, 0.5]))
    result = sem.fit(data, "A =~ x1 + x2 + x3 + x4; x1 ~~ v*x1; x3 ~~ v*x3")
    variances = result.model.implied(result.minimum.parameters).covariance[0].diagonal()
    np.testing.assert_allclose(variances[:4], 1, atol=1e-3)


@pytest.mark.parametrize("method", ["dwls", "uls"])
def test_least_squares_on_mixed_data_does_not_depend_on_units(method):
    data = three_factors(0, 0.7, 0.5)
    data[["x1", "x2", "x4"]] = np.digitize(data[["x1", "x2", "x4"]], [-0.5, 0.5])
    plain, scaled = (sem.fit(data.assign(x5=unit * data["x5"]), TWO, method=method) for unit in (1, 100))
    assert scaled.chi_square == pytest.approx(plain.chi_square)
    slopes = [each.table().loc["B=~x5", ["estimate", "se"]].to_numpy(float) for each in (plain, scaled)]
    np.testing.assert_allclose(slopes[1], 100 * slopes[0])


def test_factors_that_share_loadings_are_reflected_together():
    model = sem.read_model("A =~ a*x1 + b*x2 + x3; B =~ a*x4 + b*x5 + x6; C =~ x7 + x8", std_lv=True)
    parameters, signs = np.random.default_rng(0).uniform(0.2, 0.8, model.n_parameters), np.ones((1, 11))
    signs[0, 8:] = -1
    opposite = model.rescaled(model.values(parameters), signs)[model.leaders]
    np.testing.assert_allclose(reflected(model, opposite), parameters)
