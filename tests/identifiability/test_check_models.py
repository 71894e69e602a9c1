"""`check` on confirmatory models and given loadings, and what it tells a fit."""

import numpy as np
import pandas as pd
import pytest

from simstudy import InputError, data, moments
from simstudy.identifiability import check, identification
from simstudy.sem.reading import read_model
from tests.identifiability.models import draw
from tests.identifiability.test_check import CASES, assert_proves, words

TWO_BY_TWO = "A =~ x1 + x2; B =~ x3 + x4"
CROSS = "A =~ x1 + x2 + x5; B =~ x3 + x4 + x5"
MARKERS = "A =~ x1 + x3 + x4 + x5 + x6 + x7; B =~ x2 + x3 + x4 + x5 + x6 + x7"
TWO_INDICATORS = np.repeat([[0.7, 0], [0.3, 0.6]], [4, 2], axis=0)


def sample_of(loadings, correlation, n_obs, seed=0):
    """Rows from two factors with this correlation."""
    root = np.array([[1, 0], [correlation, np.sqrt(1 - correlation**2)]])
    return draw(np.random.default_rng(seed), loadings @ root, 0.4 * np.eye(len(loadings)), n_obs)


def simple(*sizes):
    return np.repeat(0.75 * np.eye(2), sizes, axis=0)


def cross():
    return np.vstack([simple(2, 2), [0.5, 0.5]])


def markers(first=0.8):
    angles = np.array([0.3, 1.2, -0.7, 0.8, 2.0])
    return np.vstack([np.diag([first, 0.8]), 0.8 * np.column_stack([np.cos(angles), np.sin(angles)])])


def test_two_indicators_a_factor_are_certified_under_their_model(cli):
    found = cli("check", CASES / "two_by_two.csv", "--model", CASES / "two_by_two.lav", "--json").json
    assert (found["verdict"], found["k"], found["factors"], found["tests"]) == (
        "identified",
        2,
        ["A", "B"],
        6,
    )
    pairs = found["certificate"]["pairs"]
    assert max(pair["p_value"] for pair in pairs) == found["p_value"]
    kept = {(*pair["from"], *pair["to"]) for pair in pairs}
    others = [f"x{i} ~~ x{j}" for i in range(1, 5) for j in range(i + 1, 5) if (f"x{i}", f"x{j}") not in kept]
    assert check(model="; ".join([TWO_BY_TWO, *others])).generic == "identified"
    assert cli("check", CASES / "two_by_two.csv", "-k", 2, "--json").json["verdict"] == "not_identified"


def test_a_wrong_pattern_has_one_headline_everywhere(cli):
    options = [CASES / "six.csv", "--model", CASES / "wrong_pattern.lav"]
    printed, found = cli("check", *options).out, cli("check", *options, "--json").json
    result = check(pd.read_csv(CASES / "six.csv"), model=CASES / "wrong_pattern.lav")
    assert printed == f"{result}\n"
    assert found["headline"] == printed.splitlines()[0] == "IDENTIFIED IF TRUE, BUT THE MODEL DOES NOT FIT."
    assert (found["fit"]["df"], found["variables"]) == (8, ["x1", "x2", "x4", "x3", "x5", "x6"])


def test_saving_the_tests_of_a_model_that_allows_none_says_so(cli):
    assert (
        "allows no test" in cli("check", CASES / "six.csv", "--model", "A =~ x1 + x2", "--save", "t.csv").err
    )


def test_a_model_is_not_taken_for_edges(cli):
    assert "--model" in cli("check", CASES / "six.csv", "-k", 2, "--edges", CASES / "two_by_two.lav").err


@pytest.mark.parametrize(("model", "loadings"), [(CROSS, cross()), (MARKERS, markers())])
def test_cross_loadings_are_certified_with_their_rank_conditions(model, loadings):
    result = check(sample_of(loadings, 0.4, 1000), model=model)
    assert (result.verdict, check(model=model).certifiable) == ("identified", True)
    assert result.certificate.graph["ranks"]
    assert len(result.table()) == result.tests + len(result.certificate.graph["ranks"])
    assert result.plot().axes[1].get_title().startswith("Certificate")
    if model == MARKERS:
        assert_proves(result)


@pytest.mark.parametrize(
    ("model", "loadings", "correlation", "reason"),
    [
        (TWO_BY_TWO, simple(2, 2), 0, "unreached"),  # uncorrelated factors need three indicators
        (CROSS, cross(), 1, "rank"),  # one factor, between whose two names x5 can divide its loading
        (MARKERS, markers(0), 0.4, "rank"),  # a marker that loads on nothing leaves an axis free
    ],
)
def test_degenerate_populations_are_certified_at_most_alpha_of_the_time(model, loadings, correlation, reason):
    draws, alpha = 60, 0.1
    results = [
        check(np.cov(sample_of(loadings, correlation, 500, seed).T), model=model, n_obs=500, alpha=alpha)
        for seed in range(draws)
    ]
    assert np.mean([each.certified for each in results]) < alpha + 3 * np.sqrt(alpha * (1 - alpha) / draws)
    assert {each.reason for each in results} - {None} == {reason}


def test_a_correlation_of_zero_does_not_stand_in_the_way():
    result = check(sample_of(simple(3, 3), 0, 500), model="A =~ x1 + x2 + x3; B =~ x4 + x5 + x6")
    assert (result.verdict, result.kept) == ("identified", 6)


def test_a_model_that_is_not_identified_names_its_parameters_and_saves_its_witness(cli):
    model = "A =~ a + b + c; B =~ d + e; A ~~ 0*B"
    found = cli("check", "--model", model, "--json", "--save", "w.csv", "--plot", "w.png").json
    assert (found["verdict"], found["undetermined"]) == ("not_identified", ["B=~d", "B=~e", "d~~d", "e~~e"])
    assert found["repair"] == {"drop_edges": [], "add_variables": 1, "add_to": ["B"]}
    saved = pd.read_csv("w.csv", index_col="parameter")[["first", "second"]]
    assert len(saved) == 10
    np.testing.assert_allclose(np.diff(saved.loc["B=~d"] * saved.loc["B=~e"]), 0, atol=1e-12)
    np.testing.assert_allclose(saved.loc["B=~d"] ** 2 + saved.loc["d~~d"], 1)


def test_given_loadings_from_files_with_labels(cli):
    names = [*"abcdef"]
    theta = pd.DataFrame(np.diag(np.arange(4, 10) / 10), names, names)
    theta.loc["a", "e"] = theta.loc["e", "a"] = 0.1
    pd.DataFrame(TWO_INDICATORS, names, ["F1", "F2"]).to_csv("loadings.csv")
    theta.iloc[::-1, ::-1].to_csv("theta.csv")
    found = cli("check", "--loadings", "loadings.csv", "--theta", "theta.csv", "--json").json
    assert (found["verdict"], found["at_loadings"], found["generic"]) == (
        *["not_identified"] * 2,
        "identified",
    )
    sigmas = [
        np.array(each["loadings"]) @ np.transpose(each["loadings"]) + each["theta"]
        for each in found["witness"]
    ]
    np.testing.assert_allclose(sigmas, [TWO_INDICATORS @ TWO_INDICATORS.T + theta] * 2, atol=1e-9, rtol=0)
    assert "1 pair of correlated residuals" in words(
        cli("check", "--loadings", "loadings.csv", "--theta", "theta.csv").out
    )
    assert cli("check", "--loadings", "loadings.csv", "--save", "loadings.csv").status == 2
    assert check(loadings=simple(3, 3), theta=np.full(6, 0.5)).headline == "IDENTIFIED AT THESE LOADINGS."


@pytest.mark.parametrize("units", [[1e6, 1, 1, 1e-5, 1, 1], [1e12, 1, 1, 1, 1, 1], [1e-9] * 3 + [1e3] * 3])
def test_the_units_of_given_loadings_change_no_answer(units):
    scale = np.array(units)[:, None]
    answers = [check(loadings=scale * each).at_loadings for each in (simple(3, 3), TWO_INDICATORS)]
    assert answers == ["identified", "not_identified"]


def test_rounding_error_in_theta_makes_no_edges():
    noise = 1e-16 * np.random.default_rng(0).normal(size=(6, 6))
    result = check(loadings=simple(3, 3), theta=0.4 * np.eye(6) + noise)
    assert (result.at_loadings, result.graph.number_of_edges()) == ("identified", 0)
    assert result.plot().axes[1].texts[0].get_text() == result.headline


def test_a_negative_variance_and_the_lack_of_a_test_of_fit_are_explained():
    printed = words(check(np.array([[1, 0.8, 0.8], [0.8, 1, 0.4], [0.8, 0.4, 1]]), 1, n_obs=1000))
    assert "θ is negative for x1," in printed and "no degrees of freedom left" in printed


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"theta": np.eye(5)}, "must be 6 × 6"),
        ({"theta": -np.eye(6)}, "positive definite"),
        ({"theta": np.tri(6)}, "symmetric"),
        ({"theta": np.eye(6) + 0.1, "edges": "1-2"}, "not zero at x1~~x3"),
        ({"loadings": [[1, np.nan]] * 6}, "missing"),
        ({"loadings": "loadings.csv"}, "matrix of numbers"),
        ({"loadings": np.ones((2, 9))}, "9 columns"),
        ({"loadings": pd.DataFrame(TWO_INDICATORS).assign(communality=0.5)}, "'communality', which would be"),
        ({"loadings": pd.DataFrame(TWO_INDICATORS, [*"abcde", "SS loadings"])}, "'SS loadings'"),
        ({"k": 3}, "`k=3` was given"),
        ({"n_obs": 100}, "`n_obs` needs data"),
        ({"loadings": None, "theta": np.eye(6), "n": 6, "k": 1}, "`theta` needs `loadings`"),
        ({"loadings": None, "n": 10**9, "k": 1}, "1 to 500 variables"),
    ],
)
def test_bad_questions_without_data_are_named(options, message):
    with pytest.raises(InputError, match=message):
        check(**{"loadings": TWO_INDICATORS} | options)


def test_a_fit_is_told_no_more_than_is_proved():
    found = moments.choose(data.sample(sample_of(simple(4, 2), 0.4, 1000)))
    weak = identification(found, 2)
    assert (weak.identified, weak.generic) == (False, "identified")
    assert "those of x5, x6" in weak.sentence
    assert (identification(found, 3).identified, identification(found, 3).generic) == (False, "several")
    assert identification(found, 2, model=read_model("A =~ x1 + x2 + x3 + x4; B =~ x5 + x6")).identified
