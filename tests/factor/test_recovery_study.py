from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import simstudy
from simstudy.studies import find_study


@pytest.fixture
def run(cli):
    def call(*overrides):
        printed = cli("run", "recovery", "workers=1", "report=false", "out=run", "grid.n=8", *overrides)
        assert printed.status == 0, printed.err
        assert pd.read_parquet("run/replicates")["error"].isna().all()
        return (
            pd.read_csv("run/summary.csv")
            .dropna(subset="estimate")
            .set_index(["measure", "method"])
            .sort_index(kind="stable")
        )

    return call


def test_every_chi_square_holds_its_size(run):
    summary = run(
        "replicates=320", "grid.graph=empty", "grid.N=2000", "grid.alpha=0.2", "grid.method=ml,uls,gls"
    )
    sizes = summary.loc["size", "estimate"]
    assert len(sizes) == 3
    assert (abs(sizes - 0.2) < 3 * np.sqrt(0.2 * 0.8 / 320)).all()


def test_ignoring_edges_is_biased_and_rejected(run):
    summary = run("replicates=48", "grid.graph=pairs", "grid.N=2000")
    bias = summary.loc["edge_bias"]
    unbiased = abs(bias["estimate"]) < 3.5 * bias["mcse"]
    assert set(bias.index[unbiased]) == {"ml", "closed_form"}
    assert list(summary.loc["size"].index) == ["ml"]
    assert (summary.loc["power", "estimate"] == 1).all()
    assert summary.loc["theta_rmse", "estimate"].idxmin() == "ml"
    assert (summary.loc["congruence", "estimate"] > 0.99).all()


def test_replicates_without_an_estimate_are_counted(run):
    summary = run("replicates=16", "grid.graph=star", "grid.N=200", "grid.method=ml,closed_form,pca")
    assert dict(summary.loc["estimated_rate", "estimate"]) == {"ml": 0, "closed_form": 0, "pca": 1}
    assert list(summary.loc["common_rmse"].index) == ["pca"]


@pytest.mark.parametrize(("true_k", "test"), [(1, "size"), (3, "power")])
def test_the_wrong_number_of_factors(run, true_k, test):
    summary = run(
        "replicates=16", "grid.graph=empty", "grid.N=200", f"grid.true_k={true_k}", "grid.method=ml"
    )
    assert (test, "ml") in summary.index
    assert (summary.loc[("congruence", "ml"), "estimate"] > 0.95) == (true_k == 1)


def test_negative_degrees_of_freedom_are_refused_before_any_work(cli):
    printed = cli("run", "recovery", "grid.k=8")
    assert printed.status == 2
    assert "largest k that would do" in printed.err


def test_cfa_is_unbiased_and_covers_each_loading(run):
    summary = run(
        "replicates=320", "grid.graph=pairs", "grid.N=1000", "grid.factor_correlation=0.4", "grid.method=cfa"
    )
    bias, coverage = summary.loc[("loading_bias", "cfa")], summary.loc[("loading_coverage", "cfa")]
    assert list(bias["parameter"]) == [f"F{i % 2 + 1}=~x{i + 1}" for i in range(8)]
    assert (abs(bias["estimate"]) < 4 * bias["mcse"]).all()
    assert (abs(coverage["estimate"] - 0.95) < 3.5 * np.sqrt(0.95 * 0.05 / 320)).all()


def test_only_the_latent_methods_recover_ordinal_items(run):
    items = "grid.items={kind: ordinal, categories: 3, thresholds: skewed}"
    summary = run(
        "replicates=32",
        "grid.graph=empty",
        "grid.N=800",
        items,
        "grid.missing=0.1",
        "grid.method=ml,uls,dwls,cfa",
    )
    bias = summary.loc["communality_bias", "estimate"]
    assert (abs(bias[["dwls", "cfa"]]) < 0.02).all()
    assert (bias[["ml", "uls"]] < -0.08).all()
    assert set(summary.loc["size"].index) == {"ml", "dwls", "cfa"}


def test_a_sample_with_a_constant_item_has_no_estimate(run):
    items = "grid.items={kind: ordinal, categories: 2, thresholds: [1.5]}"
    summary = run("replicates=32", "grid.graph=empty", "grid.N=30", items, "grid.method=ml,pca,dwls,cfa")
    assert summary.loc["estimated_rate", "estimate"].between(0.01, 0.9).all()


@pytest.mark.parametrize(
    ("revision", "reason"), [("cfa-starts", "other starts"), ("second-look", "more starts")]
)
def test_a_run_from_before_a_revision_resumes_all_but_the_methods_that_changed(tmp_path, revision, reason):
    study = find_study("recovery")
    earlier = replace(study, revisions=[each for each in study.revisions if each.name != revision])

    def run(study, replicates, methods):
        grid = {"n": 6, "k": 1, "graph": "empty", "N": 200, "method": methods}
        return simstudy.run(study, out=tmp_path, replicates=replicates, grid=grid, workers=1, report=False)

    run(earlier, 2, ["pca", "cfa"])
    with pytest.raises(simstudy.InputError, match=f"method=cfa.*{reason}"):
        run(study, 3, ["pca", "cfa"])
    assert run(study, 3, ["pca"]).computed == 1
