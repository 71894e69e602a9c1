"""The identifiability study, through `simstudy.run`."""

import numpy as np
import pandas as pd
import pytest

import simstudy

BASE = {"n": 6, "k": 1, "N": 60}


@pytest.fixture
def run(tmp_path_factory):
    def call(grid, replicates=64, **settings):
        out = tmp_path_factory.mktemp("run")
        design = {"grid": grid, "replicates": replicates}
        return simstudy.run(design, out=out, report=False, progress=False, **settings)

    return call


def in_order(run):
    return run.rows().sort_values(["cell_id", "method", "criterion", "alpha", "replicate"], ignore_index=True)


@pytest.mark.reference
def test_the_reference_rates(run, reference):
    expected = pd.read_csv(reference / "identifiability/rates.csv")
    axes = list(expected.columns[:10])
    rows = run(expected[axes].to_dict("records"), 10_000).rows()
    found = rows.groupby(axes)[["certified", "condition_holds", "sign_violation"]].mean().astype(float)
    found = found.loc[pd.MultiIndex.from_frame(expected[axes])].reset_index()
    assert (found["condition_holds"] == expected["condition_holds"]).all()
    for rate in ("certified", "sign_violation"):
        pooled = (found[rate] + expected[rate]) / 2
        assert found[rate].isna().equals(expected[rate].isna())
        assert not (
            abs(found[rate] - expected[rate]) > 3.7 * np.sqrt(2 * pooled * (1 - pooled) / 10_000)
        ).any()


def test_rows_do_not_depend_on_workers_order_or_other_arms(run):
    grid = {
        "n": [7, 12],
        "k": [1, 2],
        "N": [40, 90],
        "method": ["wald", "exact", "pooled"],
        "alpha": [0.01, 0.1],
    }
    plain = in_order(run(grid, 2500, workers=1))
    for workers in (2, 3):
        backwards = {axis: levels[::-1] for axis, levels in reversed(grid.items())}
        pd.testing.assert_frame_equal(in_order(run(backwards, 2500, workers=workers)), plain)
    fewer = in_order(run(grid | {"method": ["robust", "pooled"]}, 30)).query("method == 'pooled'")
    shared = plain.query("method == 'pooled' and replicate < 30")
    pd.testing.assert_frame_equal(fewer.reset_index(drop=True), shared.reset_index(drop=True))


@pytest.mark.parametrize("distribution", ["normal", "t"])
def test_robust_rows_are_a_prefix_and_keep_no_more_than_pooled(run, distribution):
    grid = BASE | {"method": ["pooled", "robust"], "distribution": distribution}
    few, many = (in_order(run(grid, count)) for count in (20, 900))
    pd.testing.assert_frame_equal(few, many.query("replicate < 20").reset_index(drop=True))
    kept = many.pivot(index="replicate", columns="method", values="kept")
    assert (kept["robust"] <= kept["pooled"]).all()
    assert 0 < kept["robust"].sum() < kept["pooled"].sum()


@pytest.mark.parametrize("change", [{"missing": 0.15}, {"items": {"kind": "ordinal", "categories": 2}}])
def test_samples_too_small_or_singular_keep_nothing_and_raise_nothing(run, change):
    rows = run(BASE | change | {"N": [8, 250], "method": ["exact", "robust", "focused"]}).rows()
    assert rows["error"].isna().all()
    certified = rows.groupby(["n_obs", "method"])["certified"].mean()
    assert certified[8].max() < 0.1 < certified[250].min()


def test_the_exact_tests_hold_the_familywise_error(run):
    grid = {"n": 7, "k": [1, 2], "loadings": ["missing_factor", "two_indicators"], "N": [12, 200]}
    summary = run(grid | {"method": ["exact", "pooled", "focused"], "alpha": 0.1}, 4000).summary
    errors = summary.query("measure == 'familywise_error'")["estimate"]
    assert 0.05 < errors.max() < 0.1 + 3.5 * np.sqrt(0.09 / 4000)
    assert set(summary["measure"]) == {"size", "familywise_error", "sign_violation_rate", "failures"}


@pytest.mark.parametrize(
    ("change", "model_holds", "condition_holds"),
    [
        ({"graph": "path"}, True, True),
        ({"loadings": "zero_row"}, True, False),
        ({"k": 2, "true_k": 1}, True, False),
        ({"true_k": 2}, False, False),
        ({"true_graph": "path"}, False, True),
        ({"true_graph": "path", "residual_correlation": 0}, True, True),
        ({"graph": {"kind": "blocks", "size": 6}}, True, False),
        ({"graph": {"kind": "blocks", "size": 6}, "method": ["pooled", "robust"]}, True, False),
        ({"n": 2, "k": 3}, True, False),
        ({"n": 70, "N": 100, "graph": "cycle"}, True, True),
        ({"n": 40, "k": 3, "graph": "band", "method": "pooled"}, True, True),
        ({"loadings": {"matrix": [[3]] * 6}, "theta": {"matrix": np.eye(6)}}, True, True),
    ],
)
def test_the_truth_of_a_cell(run, change, model_holds, condition_holds):
    rows = run(BASE | change, 16).rows()
    assert rows["error"].isna().all()
    assert set(rows["model_holds"]) == {model_holds}
    assert set(rows["condition_holds"]) == {condition_holds}
    assert not rows.query("tests == 0")["certified"].any()


def test_files_and_inline_values_are_one_cell(run, tmp_path):
    (tmp_path / "lambda.csv").write_text("item;F1\n" + "".join(f"x{i};0,7\n" for i in range(1, 7)))
    (tmp_path / "edges.csv").write_text("from,to\n5,3\n1,2\n")
    inline = {
        "loadings": {"matrix": [[0.7]] * 6},
        "graph": {"edges": [[1, 2], [3, 5]]},
        "strength": 0.1,
    }
    filed = {"loadings": {"file": tmp_path / "lambda.csv"}, "graph": {"file": tmp_path / "edges.csv"}}
    one, other = (run({"k": 1, "N": 60} | each).rows(["cell_id", "n", "kept"]) for each in (inline, filed))
    pd.testing.assert_frame_equal(one, other)
    assert len(one) == 64


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("grid.graph=pth", "Did you mean 'path'"),
        ("grid.N=8", "N=8 must be greater than n=8"),
        ("grid.alpha=1", "outside (0, 1)"),
        ("grid.graph=star grid.n=17", "not positive definite"),
        ("grid.strength=1", "not positive definite"),
        ("grid.loadings={matrix:[[0.5],[0.5]]}", "2 rows, but n=8"),
        ("grid.graph={edges:[[1,9]]}", "variable 9"),
        ("grid.n=60 grid.k=3", "pooled"),
        ("grid.n=60 grid.k=8", "limit"),
    ],
)
def test_bad_designs_are_refused_before_any_work(cli, tmp_path, override, message):
    printed = cli("run", "quick", *override.split())
    assert printed.status == 2
    assert message in printed.err
    assert not (tmp_path / "runs").exists()


def test_whole_decisions_hold_their_level_even_with_fewer_rows_than_variables(run):
    grid = {"n": 9, "k": 2, "loadings": "two_indicators", "strength": 0.9, "N": [8, 300], "alpha": 0.1}
    grid |= {"method": ["blocks", "expected"], "expected_loadings": ["simple", "random"]}
    sizes = run(grid, 1000).summary.query("measure == 'size'")["estimate"]
    assert len(sizes) == 8 and 0.02 < sizes.max() < 0.1 + 3.5 * np.sqrt(0.09 / 1000)


@pytest.mark.parametrize("change", [{"distribution": "t"}, {"items": "ordinal", "missing": 0.1}])
def test_expected_robust_holds_its_level_on_rows_that_are_not_normal(run, change):
    grid = {"n": 8, "k": 2, "loadings": ["simple", "two_indicators"], "N": 200, "method": "expected_robust"}
    rates = run(grid | change, 60).summary.set_index("measure")["estimate"]
    assert rates["power"] > 0.9 and rates["size"] < 0.05 + 3 * np.sqrt(0.05 * 0.95 / 60)


def test_whole_decisions_need_fewer_rows_than_focused(run):
    grid = {"n": 20, "k": 2, "graph": "pairs", "strength": 0.5, "N": 55, "criterion": "fill"}
    found = run(grid | {"method": ["focused", "blocks", "expected"]}, 400).summary
    power = found.query("measure == 'power'").set_index("method")["estimate"]
    assert power["focused"] + 0.1 < power["blocks"] == pytest.approx(0.8, abs=0.08)
    assert power["expected"] > 0.93
