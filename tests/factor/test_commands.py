from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from simstudy import factor
from simstudy.factor.populations import simple, two_indicators


@pytest.fixture
def data(cli):
    rng = np.random.default_rng(0)
    values = rng.standard_normal((200, 2)) @ simple(8, 2).T + rng.standard_normal((200, 8))
    frame = pd.DataFrame(values, pd.Index([f"p{i}" for i in range(200)], name="person"), [*"abcdefg", "$h^$"])
    frame.iloc[1, 0] = np.nan
    frame.to_csv("data.csv")
    return frame


def test_factor_gives_what_python_gives(cli, data):
    Path("edges.csv").write_text("a,b\n")
    options = ["-k", 2, "--edges", "edges.csv", "--rotation", "promax"]
    printed = cli(
        "fit", "factor", "data.csv", *options, "--scores", "s.csv", "--plot", "f.svg", "--json"
    ).json
    result = factor.fit(data, 2, edges=[("a", "b")], rotation="promax")
    assert printed["variables"] == list(data)
    for name in ("loadings", "uniquenesses", "factor_correlations", "discrepancy", "df"):
        assert_allclose(printed[name], getattr(result, name), atol=1e-6)
    saved = pd.read_csv("s.csv", index_col=0)
    assert list(saved.index[:2]) == ["p0", "p1"]
    assert_allclose(saved, result.scores(), atol=1e-6)
    assert "Biplot" in Path("f.svg").read_text()
    text = cli("fit", "factor", "data.csv", *options).out
    assert all(part in text for part in ("Factor correlations", "a ~~ b", "on 12 df", "by fiml"))


def test_not_identified_is_a_verdict(cli):
    loadings = two_indicators(6, 2)
    pd.DataFrame(loadings @ loadings.T + np.eye(6), columns=[*"abcdef"]).to_csv("m.csv", index=False)
    printed = cli("fit", "factor", "m.csv", "-k", 2, "--n-obs", 100)
    assert printed.status == 0
    assert "not identified, so no estimates are given.\nOther residuals for a, b would" in printed.out
    assert cli("fit", "factor", "m.csv", "-k", 2, "--n-obs", 100, "--json").json["loadings"] is None


def test_the_command_python_and_json_share_one_headline(cli, data):
    result = factor.fit(data, 1)
    assert result.headline.startswith("The model DOES NOT FIT")
    assert cli("fit", "factor", "data.csv", "-k", 1, "--json").json["headline"] == result.headline
    assert result.headline in cli("fit", "factor", "data.csv", "-k", 1).out
    assert result.headline in str(result)


def test_a_range_prints_one_table(cli, data):
    printed = cli("fit", "factor", "data.csv", "-k", "1-6", "--save", "t.csv", "--plot", "p.svg")
    assert "suggests 2 factors" in printed.out
    assert "From k = 5 on" in printed.out
    saved = pd.read_csv("t.csv", index_col="k")
    assert list(saved.index) == [1, 2, 3, 4]
    assert saved.loc[2, "chi_square"] == pytest.approx(factor.fit(data, 2).chi_square, abs=1e-3)
    found = cli("fit", "factor", "data.csv", "-k", "1,2", "--json").json
    assert (found["suggested"], [each["df"] for each in found["fits"]]) == (2, [20, 13])


def test_a_model_file_gives_the_variables_in_its_own_order(cli, data):
    Path("m.lav").write_text("Odd =~ g + e + c + a\nEven =~ b + d + f\n")
    found = cli("fit", "factor", "data.csv", "--model", "m.lav", "--json").json
    assert (found["variables"], found["factors"]) == ([*"gecabdf"], ["Odd", "Even"])
    assert (np.array(found["loadings"]) > 0).tolist() == (np.array(found["loading_se"]) > 0).tolist()
    assert np.count_nonzero(found["loadings"]) == 7
    assert found["identified"] is True


def test_exclude_takes_variables_out_of_a_model(cli, data):
    data.assign(a=1).to_csv("data.csv")
    whole, rest = (
        "F =~ A + c + e + g; G =~ b + d + f; A ~~ b; c ~~ d",
        "F =~ c + e + g; G =~ b + d + f; c ~~ d",
    )
    for command in (["fit", "factor", "data.csv", "--json"], ["check", "data.csv", "--json"]):
        assert "--exclude" in cli(*command, "--model", whole).err
        assert cli(*command, "--model", whole, "--exclude", "a").json == cli(*command, "--model", rest).json
        assert "two indicators of G" in cli(*command, "--model", whole, "--exclude", "a,b,d").err


def test_pca_gives_what_python_gives(cli, data):
    saving = ["--scores", "s.csv", "--reconstruction", "r.csv", "--plot", "p.svg", "--components", 3]
    printed = cli("fit", "pca", "data.csv", "--on", "covariance", *saving, "--json").json
    result = factor.pca(data, on="covariance")
    assert_allclose(printed["eigenvalues"], result.eigenvalues)
    assert_allclose(printed["eigenvectors"], result.eigenvectors)
    assert_allclose(pd.read_csv("s.csv", index_col=0), result.scores(3))
    assert_allclose(pd.read_csv("r.csv", index_col=0), result.reconstruction(3))
    assert "suggests keeping 2" in cli("fit", "pca", "data.csv").out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("factor -k 5", "The largest k that would do is 4"),
        ("factor -k 40", "The largest k that would do is 4"),
        (
            "factor -k 4 --edges 1-2,3-4,5-6",
            "3 correlated residuals: the degrees of freedom would be negative",
        ),
        ("factor -k 1 --columns a,b", "needs at least 3 variables"),
        ("factor -k 0", "at least 1"),
        ("factor -k 2 --method mle", "Did you mean 'ml'"),
        ("factor -k 2 --rotation equamax", "unknown rotation"),
        ("factor -k 2 --starts 0", "starts must be"),
        ("factor -k 2 --power nan", "power must"),
        ("factor -k 2 --method principal_axis --edges a~~b", "fits no correlated residuals"),
        ("factor -k 2 --edges a~~z", "unknown edge variable 'z'"),
        ("factor -k 2 --scores ./data.csv", "overwrite the input"),
        ("factor", "give the number of factors"),
        ("factor -k 3-1", "several as in 1-3,5"),
        ("factor -k 1.5", "several as in 1-3,5"),
        ("factor -k 6-8", "The largest k that would do is 4"),
        ("factor -k 1-2 --scores s.csv", "one number of factors"),
        ("factor -k 2 --test exact", "unknown test"),
        ("factor -k 2 --test small_sample", "only for ml on complete"),
        ("factor -k 2 --method uls --se normal", "does not hold for uls"),
        ("factor --model F=~a+b+c -k 2", "the model has 1"),
        ("factor --model F=~a+b+c --rotation promax", "cannot be used with a model"),
        ("factor --model F=~a+b+c --edges a~~b", "cannot be used with a model"),
        ("factor --model F=~a+b+c --columns a,b,c", "cannot be used with a model"),
        ("factor --model F=~a+b+z", "unknown column 'z'"),
        ("factor --model F=~a+b", "it has 4 parameters"),
        ("factor --model F=~a+b;G=~c+d;H=~F+G", "second-order"),
        ("pca --reconstruction data.csv", "overwrite the input"),
        ("pca --scores s.csv --reconstruction s.csv", "two outputs"),
        ("pca --components 9", "from 1 to 8"),
        ("pca --on ranks", "unknown matrix"),
    ],
)
def test_bad_input_is_named(cli, data, arguments, message):
    printed = cli("fit", *arguments.split(), "data.csv")
    assert printed.status == 2
    assert message in printed.err
