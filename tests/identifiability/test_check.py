"""Checking one sample: verdicts, certificates, recovery and the search."""

import json
from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd
import pytest

from simstudy import InputError
from simstudy.factor import populations
from simstudy.identifiability import check, closed_form
from simstudy.identifiability.judge import CRITERIA
from simstudy.identifiability.minor_graph import apart, induced
from simstudy.identifiability.rank_tests import METHODS
from simstudy.identifiability.rank_tests.wald import edge_statistics
from tests.identifiability import oracle
from tests.identifiability.models import draw, random_model

CASES = Path(__file__).with_name("cases")


def simple_sample(n, k, n_obs, *, kind=populations.simple, seed=0, graph=None, correlation=0.25):
    residuals = populations.residual_correlations(graph or nx.empty_graph(n), correlation)
    population = populations.with_unit_variances(0.75 * kind(n, k), residuals)
    return draw(np.random.default_rng(seed), population.loadings, population.theta, n_obs)


def words(result):
    return " ".join(str(result).split())


def assert_proves(result):
    """Verify a certificate as a reader would."""
    graph, proof = result.graph, result.certificate.graph
    for source, target, p_value in result.certificate.edges(data="p_value"):
        assert p_value < result.alpha
        assert set(target) <= set(oracle.free_set(graph, source))
    if "blocks" in proof:
        assert_blocks_prove(proof["blocks"], graph, result.k)
        return
    cycle, steps = proof["cycle"], proof["steps"]
    assert len(cycle) % 2 == 1
    assert [link["to"] for link in cycle] == [link["from"] for link in cycle[1:] + cycle[:1]]
    known = {name for link in cycle for name in link["from"]}
    for step in steps:
        assert known >= set(step["from"])
        assert set(step["reaches"]) <= set(oracle.free_set(graph, step["from"]))
        assert result.criterion != "cover" or set(step["reaches"]) <= set(step["to"])
        known.update(step["reaches"])
    assert known == set(graph)


def assert_blocks_prove(blocks, graph, k):
    known = nx.complement(graph)
    for block in blocks:
        for side, link in zip((block["s"], block["t"]), block["links"], strict=True):
            assert side in (link["from"], link["to"])
            assert len(link["from"]) == k
        assert all(known.has_edge(s, t) for s in block["s"] for t in block["t"])
        for v, w in block["fixes"]:
            assert set(block["s"]) <= set(known[v]) and set(block["t"]) <= set(known[w])
        known.add_edges_from(block["fixes"])
    assert all(known.has_edge(v, w) for v in graph for w in graph)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("criterion", CRITERIA)
def test_p_values_are_the_oracles_and_the_decisions_is_the_least_that_certifies(method, criterion):
    graph = nx.Graph({0: [1], 1: [], 2: [], 3: [4], 4: [], 5: [], 6: [], 7: []})
    rows = simple_sample(8, 2, 250, graph=graph)
    rows[7] *= 5
    result = check(rows, 2, edges=graph, method=method, criterion=criterion, alpha=0.5)
    p = oracle.p_values(rows, graph, 2, method)
    np.testing.assert_allclose(result.table()["p_value"], list(p.values()), rtol=1e-6)
    for factor, expected in ((1.0001, True), (0.9999, False)):
        kept = [test for test, value in p.items() if value * len(p) < result.p_value * factor]
        assert (
            oracle.meets(oracle.kept_graph(graph, 2, kept, METHODS[method].by_edge), graph, criterion)
            == expected
        )
    assert result.trimmed == ((8,) if METHODS[method].needs_rows else ())
    assert_proves(result)


@pytest.mark.parametrize("k", [1, 2, 3, 4])
def test_recovery_is_exact_at_the_population(k):
    rng, recovered = np.random.default_rng(k), 0
    for _ in range(12):
        loadings, graph, theta = random_model(
            rng, 2 * k + int(rng.integers(1, 5)), k, edges=int(rng.integers(4))
        )
        for criterion in CRITERIA:
            result = check(
                loadings @ loadings.T + theta,
                k,
                edges=graph,
                n_obs=10**9,
                method="pooled",
                criterion=criterion,
            )
            if result.certified:
                recovered += 1
                assert_proves(result)
                np.testing.assert_allclose(
                    result.loadings @ result.loadings.T, loadings @ loadings.T, atol=1e-9, rtol=0
                )
                np.testing.assert_allclose(result.theta, theta, atol=1e-9, rtol=0)
    assert recovered >= 4


def test_a_certificate_that_only_fill_finds_is_printed_and_drawn():
    loadings = 0.8 * np.array([[1, 0], [0, 1], [0.9, 0.4], [0.7, -0.7], [0.3, 0.9]])
    rows = draw(np.random.default_rng(0), loadings, 0.3 * np.eye(5), 1000)
    assert check(rows, 2, edges="1-2", criterion="closure").reason == "graph"
    result = check(rows, 2, edges="1-2")
    assert result.verdict == "identified"
    assert_proves(result)
    np.testing.assert_allclose(result.loadings @ result.loadings.T, loadings @ loadings.T, atol=0.15)
    blocks = result.certificate.graph["blocks"]
    assert all(f"S = {{{', '.join(block['s'])}}}" in str(result) for block in blocks)
    numbers = [text.get_text() for text in result.plot().axes[1].texts]
    assert (len(numbers), set(numbers)) == (7, {str(step + 1) for step in range(len(blocks))})


def test_without_a_certificate_the_graph_is_decided():
    rows = simple_sample(6, 2, 500)
    several, infinite = check(rows, 3), check(rows, 4)
    assert (several.verdict, several.generic, several.certifiable) == ("not_shown", "several", False)
    assert (infinite.verdict, infinite.repair["add_variables"]) == ("not_identified", 2)
    assert "More rows would not help" in words(several)


def test_each_reason_for_showing_nothing():
    assert check(simple_sample(6, 3, 500), 3).reason == "graph"
    short = simple_sample(8, 2, 500, kind=populations.two_indicators)
    assert check(short, 2, criterion="closure").reason == "no_odd_cycle"
    assert (check(short, 2).reason, check(short, 2).unreached) == ("unreached", ("x1", "x2"))
    assert "More rows could help" in words(check(short, 2))
    weak = simple_sample(8, 2, 500, kind=populations.zero_row)
    result = check(weak, 2, criterion="cover")
    assert (result.verdict, result.reason, result.unreached) == ("not_shown", "unreached", ("x8",))
    assert "do not fix x8" in words(result)
    assert check(weak, 2).verdict == "identified"
    assert closed_form(np.eye(5), 1, nx.empty_graph(5), 100) is None


@pytest.mark.parametrize(
    ("n", "k", "graph", "certifiable"),
    [
        (5, 2, None, True),
        (4, 2, None, False),
        (6, 1, nx.star_graph(5), False),
        (6, 1, nx.complete_graph(6), False),
        (100, 6, nx.path_graph(100), True),
        (100, 6, nx.star_graph(99), False),
    ],
)
def test_a_graph_alone(n, k, graph, certifiable):
    result = check(None, k, n=n, edges=graph)
    assert (result.certifiable, result.certified) == (certifiable, False)
    assert (result.certificate is not None) == certifiable
    assert ("Enough data could certify it" in words(result)) == certifiable


@pytest.mark.parametrize(
    ("n", "k", "method"), [(8, 2, "robust"), (8, 2, "wald"), (8, 2, "pooled"), (60, 4, "robust")]
)
def test_a_false_model_is_rejected_by_a_cycle_that_checks_out(n, k, method):
    rows = simple_sample(n, k + 1, 3000, kind=populations.random_loadings)
    result = check(rows, k, method=method)
    assert result.verdict == "model_rejected"
    cov = pd.DataFrame(np.cov(rows.T), result.variables, result.variables)
    signs = [np.sign(np.linalg.det(cov.loc[list(e["from"]), list(e["to"])])) for e in result.negative_cycle]
    assert signs == [link["sign"] for link in result.negative_cycle]
    assert np.prod(signs) == -1


@pytest.mark.parametrize(
    ("method", "criterion"), [("robust", "closure"), ("pooled", "cover"), ("exact", "cover")]
)
def test_large_models_are_searched(method, criterion):
    graph = nx.gnp_random_graph(45, 0.05, seed=1)
    result = check(
        simple_sample(45, 5, 1500, graph=graph, correlation=0.15),
        5,
        edges=graph,
        method=method,
        criterion=criterion,
    )
    assert (result.verdict, result.searched) == ("identified", True)
    assert "searched" in str(result)
    assert_proves(result)


def test_the_search_finds_longer_cycles_where_no_triangle_fits():
    loadings = np.random.default_rng(0).normal(size=(22, 8))
    result = check(loadings @ loadings.T + np.eye(22), 8, n_obs=5000, method="pooled")
    assert (result.verdict, result.searched) == ("identified", True)
    assert len(result.certificate.graph["cycle"]) >= 5
    np.testing.assert_allclose(result.theta, np.eye(22), atol=1e-9)


def test_a_failed_search_claims_only_that():
    result = check(
        simple_sample(45, 5, 800, kind=populations.two_indicators), 5, method="robust", criterion="closure"
    )
    assert (result.verdict, result.reason, result.certifiable) == ("not_shown", "no_odd_cycle", True)
    assert "The search did not try every subset" in words(result)


def test_heavy_tails_fool_pooled_but_not_the_default():
    draws, fooled = 50, {"pooled": 0, None: 0}
    for seed in range(draws):
        rows = simple_sample(8, 2, 500, kind=populations.two_indicators, seed=seed)
        rows /= np.sqrt(np.random.default_rng([seed, 1]).chisquare(5, (500, 1)))
        for method in fooled:
            fooled[method] += check(rows, 2, method=method).verdict != "not_shown"
    assert fooled["pooled"] / draws > 0.3
    assert fooled[None] / draws < 0.05 + 3 * np.sqrt(0.05 * 0.95 / draws)


def test_an_item_that_one_row_endorses_is_no_indicator():
    rows = simple_sample(5, 1, 200)
    rows[:, 4] = np.arange(200) == 17
    result = check(rows, 1)
    assert result.table()["kept"].tolist() == [True] * 4 + [False]
    result = check(rows, 1, correlation="pearson")
    assert (result.kept, result.trimmed, result.verdict) == (0, (18,), "not_shown")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"k": 9}, "from 1 to 8"),
        ({"alpha": 1}, "alpha"),
        ({"method": "poled"}, "Did you mean 'pooled'"),
        ({"method": "robust"}, "needs the observations"),
        ({"edges": "x1~~x9"}, "x9"),
        ({"n": 100}, "The sample size is `n_obs`"),
        ({"k": None}, "number of factors"),
        ({"k": True}, "whole number"),
        ({"ordinal": ["x1"]}, "needs the observations"),
        ({"missing": "fiml"}, "listwise"),
        ({"loadings": np.ones((4, 1))}, "either data or `loadings`"),
        ({"model": "F =~ x1 + x2 + x3", "edges": "1-2"}, "`edges` cannot be used with `model`"),
        ({"model": "F =~ x1 + x2 + x3", "k": 2}, "`k=2` was given, but"),
        ({"model": "F =~ x1 + x2 + x9"}, "x9"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(InputError, match=message):
        check(np.eye(4), **{"k": 1, "n_obs": 50} | options)


def test_the_command(cli, tmp_path):
    pd.DataFrame(simple_sample(7, 2, 300), columns=[*"abcdef", "=$g"]).to_csv("data.csv", index=False)
    found = cli("check", "data.csv", "-k", 2, "--edges", "a~~b", "--json").json
    assert (found["verdict"], found["method"], found["criterion"]) == ("identified", "focused_robust", "fill")
    assert found["fit"]["df"] == 7
    printed = cli("check", "data.csv", "-k", 2, "--method", "wald", "--save", "t.csv", "--plot", "p.png")
    assert "2-factor model is true" in " ".join(printed.out.split())
    table = pd.read_csv("t.csv")
    assert table["kept"].equals((table["lower"] > 0) | (table["upper"] < 0))
    assert (tmp_path / "p.png").stat().st_size > 10_000
    assert cli("check", "data.csv", "-k", 2, "--save", "data.csv").status == 2
    assert cli("check", "-n", 5, "-k", 2, "--json").json["certifiable"]


def test_skewed_items_from_one_factor_are_not_certified_for_two(cli):
    file = CASES / "likert_one_factor.csv"
    assert cli("check", file, "-k", 2, "--json").json["verdict"] == "not_shown"
    one = cli("check", file, "-k", 1, "--latent", "normal", "--json").json
    assert (one["headline"][:13], one["ordinal"], one["fit"]["df"]) == ("IDENTIFIED at", one["variables"], 35)
    assert one["fit"]["chi_square"] == pytest.approx(36.7, abs=0.05)
    assert "polychoric" in one["correlations"] and "cut at thresholds" in one["assumptions"][1]
    for forced in (["--correlation", "pearson"], ["--method", "robust"]):
        fooled = cli("check", file, "-k", 2, *forced, "--json").json
        assert (fooled["certified"], fooled["ordinal"]) == (True, [])
        assert "taken as continuous" in fooled["notes"][-1]
    assert "use focused_robust" in cli("check", file, "-k", 2, "--method", "wald", "--ordinal", "x1:x3").err


def test_incomplete_rows_are_used_unless_they_are_dropped_on_request():
    rows = pd.read_csv(CASES / "mar.csv")
    used = check(rows, 1)
    assert (used.verdict, used.n_obs, used.misfit) == ("identified", 1000, False)
    assert "missing at random" in words(used)
    for dropping in ({"missing": "listwise"}, {"method": "focused"}):
        dropped = check(rows, 1, **dropping).to_dict()
        assert (dropped["n_obs"], dropped["dropped"]) == (695, 305)
    assert check(rows, model="F =~ x1 + x2 + x3 + x4").verdict == "identified"
    rows.iloc[7] *= 20
    assert check(rows.to_numpy(), 1).trimmed == (8,)


def test_the_variables_analysed_are_listed():
    result = check(simple_sample(8, 1, 200), 1, columns=["x2:x6"], exclude=["x4"])
    assert "Variables: x2, x3, x5, x6." in words(result)


@pytest.mark.reference
def test_the_reference_checks(cli, reference):
    data = reference / "multivariate"
    for case in json.loads((reference / "identifiability/checks.json").read_text())["checks"]:
        options = ["--n-obs", case["n_obs"]] * case["is_matrix"]
        options += ["--edges", data / case["edges"]] if case["edges"] else []
        options += ["--columns", ",".join(case["columns"])] if case["columns"] else []
        for method, expected in case["methods"].items():
            for criterion in ("cover", "closure"):
                chosen = ["--method", method, "--criterion", criterion, "--json"]
                found = cli("check", data / case["file"], "-k", case["k"], *options, *chosen).json
                assert (found["tests"], found["kept"]) == (expected["tests"], expected["kept"])
                assert found["certified"] == expected[criterion]["certified"]
                assert found["p_value"] == pytest.approx(expected[criterion]["p_value"], rel=1e-6, abs=0)
                assert found["sign_violation"] == expected.get("sign_violation", False)


@pytest.mark.reference
def test_the_reference_minors(reference):
    frame = pd.read_csv(reference / "multivariate/holzinger_swineford.csv")
    for case in json.loads((reference / "identifiability/checks.json").read_text())["holzinger_minors"]:
        ends = np.array([frame.columns.get_indexer(case[end]) for end in ("rows", "columns")])
        found = edge_statistics(induced(apart(nx.empty_graph(9)), ends), frame.cov().to_numpy(), len(frame))
        expected = [case["unbiased_minor"], case["variance"], case["z"], *case["canonical_correlations"]]
        np.testing.assert_allclose(
            [*found.minor, *found.variance, *found.z, *found.correlations[0]], expected, rtol=1e-6
        )


@pytest.mark.parametrize("method", ["wald", "focused"])
def test_the_sign_check_is_the_same_with_the_kernel_as_with_p_values(method, monkeypatch):
    rows = simple_sample(9, 3, 3000, kind=populations.random_loadings)
    by_p_values = check(rows, 2, method=method).negative_cycle
    monkeypatch.setattr("simstudy.identifiability.signs._FEW_EDGES", 0)
    assert by_p_values and check(rows, 2, method=method).negative_cycle == by_p_values
