"""What a run says of its methods is true: conditions, bounds, fixed parameters and Monte Carlo errors."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import simstudy
from simstudy import InputError
from simstudy import measures as m
from simstudy.reporting import console
from simstudy.reporting.selection import views
from simstudy.summary.moments import Moments, RunningMoments

pytestmark = pytest.mark.usefixtures("unsupervised")


def uniform(measures, analyse=lambda p: {"p": p}, **more):
    def generate(rng, size):
        return rng.random(size)

    return SimpleNamespace(generate=generate, analyse=analyse, measures=measures, **more)


def said(run):
    return " ".join(console.render(run).split())


def lines(run, name):
    return run.summary[run.summary["measure"] == name]


def test_when_keeps_the_rows_that_it_names(run):
    chosen = {
        "one": (m.mean("p").when(ratio=1), "ratio == 1"),
        "true": (m.mean("p").when(ratio=True), "ratio != 0"),
        "false": (m.mean("p").when(ratio=False), "ratio == 0"),
        "size": (m.mean("p").when(N=30, method="b"), "n_obs == 30 and method == 'b'"),
        "axes": (m.mean("p").when("ratio == 1 and N > 20"), "ratio == 1 and n_obs > 20"),
        "results": (m.mean("p").when("p < 0.2 or method == 'a'"), "p < 0.2 or method == 'a'"),
        "label": (m.mean("p").when(side="low"), "side == 'low'"),
        "absent": (m.mean("p").when("gap < 2"), "p >= 0.3"),
    }

    def analyse(p):
        return {"p": p, "side": np.where(p < 0.5, "low", "high"), "gap": np.ma.masked_less(p, 0.3)}

    axes, methods = {"ratio": [0.0, 1.0, 4.0], "N": [10, 30]}, {"method": ["a", "b"]}
    measures = {name: measure for name, (measure, _) in chosen.items()}
    done = run(uniform(measures, analyse, axes=axes, methods=methods), replicates=50)
    for name, (_, query) in chosen.items():
        expected = done.rows().query(query).groupby(["cell_id", "method"], sort=False)["p"].mean()
        assert lines(done, name)["estimate"].tolist() == pytest.approx(expected.tolist()), name


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: m.mean("p").when(method="c"), "unknown value 'c'"),
        (lambda: m.mean("p").when(method=True), "needs a label"),
        (lambda: m.mean("p").when(p="> 1"), "holds no labels"),
        (lambda: m.mean("p").when(p=[1, 2]), "write a condition"),
        (lambda: m.mean("p").when("method == a"), "A label needs quotes"),
        (lambda: m.mean("p").when("p = 1"), "cannot read"),
        (lambda: m.mean("p").when(parameter="b"), "none of its results"),
        (lambda: m.mean("p", at_mots=1), "Did you mean 'at_most'"),
        (lambda: m.mean("p", at_most="alfa"), "unknown axis for its at_most"),
        (lambda: m.mean("p", tolerance=0.1), "needs a target"),
        (lambda: m.mean("p", at_least=2, at_most=1), "is above"),
        (lambda: m.rate("p", nominal=0.05, tolerance=0.5), "give 0.025"),
        (lambda: m.rate("p", at_most=5), "between 0 and 1"),
        (lambda: m.custom("c", len, over="methods"), "Did you mean 'method'"),
    ],
)
def test_measures_that_cannot_be_meant_are_refused(run, make, message):
    with pytest.raises(InputError, match=message):
        run(uniform([make()], methods={"method": ["a", "b"]}), replicates=5)


def test_a_size_is_counted_at_its_nominal_level(run):
    measures = [m.rejection_rate("p", nominal="alpha"), m.rejection_rate("p", nominal=0.2).named("fixed")]
    done = run(uniform(measures, methods={"alpha": [0.01, 0.1]}), replicates=2000)
    p = done.rows(where={"alpha": 0.1})["p"]
    assert lines(done, "rejection_rate")["estimate"].tolist() == [(p <= 0.01).mean(), (p <= 0.1).mean()]
    assert lines(done, "fixed")["estimate"].iloc[0] == (p <= 0.2).mean()
    assert "MISSED" not in said(done)


def test_a_power_is_counted_at_the_level_of_its_size(run):
    measures = [m.rejection_rate("p").named("power"), m.rejection_rate("p", nominal="alpha").named("size")]
    done = run(uniform(measures, methods={"alpha": [0.01, 0.2]}), replicates=500)
    assert lines(done, "power")["estimate"].tolist() == lines(done, "size")["estimate"].tolist()


def test_an_exact_method_meets_any_target_that_implies_its_level(run):
    measures = {
        "size": m.rejection_rate("p", at_most=0.01),
        "wald": m.wald_rejection_rate("z", "se", nominal=0.01),
        "covered": m.coverage("z", 0, "se", nominal=0.8),
    }
    done = run(uniform(measures, lambda p: {"p": p, "z": special.ndtri(p), "se": 1.0}), replicates=2000)
    assert "MISSED" not in said(done)
    with pytest.raises(InputError, match="cannot follow the axis alpha"):
        m.wald_rejection_rate("z", "se", nominal="alpha")


def test_a_method_that_breaks_a_bound_does_not_win(run):
    def generate(rng, size, nulls):
        return stats.norm.sf(rng.normal(np.repeat([0, 2.5], [nulls, 8]), 1, (size, nulls + 8)))

    def analyse(p, nulls, procedure):
        adjusted = {"BH": stats.false_discovery_control(p, axis=1), "Bonferroni": p * p.shape[1], "none": p}
        found = adjusted[procedure] <= 0.05
        false_share = found[:, :nulls].sum(1) / np.maximum(found.sum(1), 1)
        return {"tpr": found[:, nulls:].mean(1), "fdp": false_share}

    study = SimpleNamespace(
        generate=generate,
        analyse=analyse,
        axes={"nulls": [16, 24]},
        methods={"procedure": ["BH", "Bonferroni", "none"]},
        measures=[m.mean("tpr").named("power"), m.mean("fdp", at_most=0.05).named("FDR")],
    )
    done = run(study)
    text, fdr = said(done), views(done)["FDR"]
    assert set(fdr.arm[fdr.off]) == {"none"}
    assert "2 shared cells: “BH”" in text and "“none” has more, but misses its nominal FDR" in text


def test_targets_are_tested_on_the_sides_that_they_have(run):
    targets = {
        "bound": ({"nominal": 0.05}, {0.065, 0.1}),
        "band": ({"nominal": 0.05, "tolerance": 0.025}, {0.01, 0.1}),
        "bradley": ({"nominal": 0.05, "tolerance": "bradley"}, {0.01, 0.1}),
        "least": ({"at_least": 0.06}, {0.01, 0.035}),
        "both": ({"at_least": 0.02, "at_most": 0.07}, {0.01, 0.1}),
    }
    measures = {name: m.rejection_rate("p", "size_is", **target) for name, (target, _) in targets.items()}
    done = run(uniform(measures, methods={"size_is": [0.01, 0.035, 0.065, 0.1]}), replicates=10_000)
    for name, view in views(done).items():
        assert set(view.lines["size_is"][view.off]) == targets[name][1], name


def test_a_fixed_parameter_misses_nothing(run):
    def analyse(x):
        estimates = {"marker": 1.0, "free": x, "wrongly_fixed": 0.0}
        return {"est": estimates, "se": np.array([0, 1, 0]), "true": np.array([1 + 2e-16, 0, 1])}

    measures = [*m.estimator("est", "true", "se"), m.wald_rejection_rate("est", "se")]
    done = run(SimpleNamespace(generate=lambda rng: rng.normal(), analyse=analyse, measures=measures))
    found = views(done)
    assert all("marker" not in set(view.lines["parameter"][view.off]) for view in found.values())
    assert found["coverage"].lines["parameter"].tolist() == ["free", "wrongly_fixed"]
    assert found["coverage"].off.tolist() == [False, True]
    assert found["rejection_rate"].lines["parameter"].tolist() == ["free"]


def test_no_shares_of_variation_are_given_unless_the_design_is_crossed(run):
    study = uniform([m.rate("hit").named("power")], lambda p, N: {"hit": p < N / 50}, axes={"N": 1, "x": 0.5})
    scenarios = pd.DataFrame({"N": range(10, 40), "x": np.random.default_rng(0).random(30)})
    assert "Share of the variation" not in said(run(study, grid=scenarios, replicates=50))
    crossed = {"N": range(10, 40, 3), "x": [0.1, 0.2]}
    assert "Share of the variation" in said(run(study, grid=crossed, replicates=50))


def test_errors_of_spreads_hold_with_outliers():
    """Each group is one simulation, so the spread of the groups' values is their true error."""
    rng, groups, size = np.random.default_rng(1), 300, 1000
    wild = rng.normal(size=(groups, size)) * np.where(rng.random((groups, size)) < 0.04, 10, 1)
    data = pd.concat(
        pd.DataFrame({"b": b.ravel(), "se": 2.0, "method": method, "group": np.arange(b.size) // size})
        for method, b in {"wild": wild, "tame": wild.clip(-3, 3)}.items()
    ).rename_axis("rep")
    pairing = {"method": "method", "reference": "tame", "replicate": "rep"}
    found = simstudy.summarize(data, estimate="b", se="se", true=0, by="group", **pairing)
    for name in ("empirical_se", "model_se_error", "relative_precision"):
        own = found[(found["measure"] == name) & (found["method"] == "wild")]
        assert own["mcse"].mean() == pytest.approx(own["estimate"].std(), rel=4 / np.sqrt(2 * groups)), name


@pytest.mark.parametrize("seed", range(3))
def test_moments_added_in_parts_are_those_of_the_whole(seed):
    rng = np.random.default_rng(seed)
    lengths, into = rng.integers(1, 40, 30), rng.permutation(np.arange(30) % 3)
    terms = rng.standard_t(3, (2, lengths.sum())) + np.array([[1e6], [0]])
    valid = (rng.random(lengths.sum()) < 0.8) & np.repeat(np.arange(30) > 3, lengths)
    parts = Moments.of(list(terms), valid, lengths, squared=2)
    running = RunningMoments(parts)
    running.add(parts, into)
    found = running.result(3)
    for group in range(3):
        own = terms[:, valid & np.repeat(into == group, lengths)]
        own = np.vstack([own, (own - own.mean(axis=1, keepdims=True)) ** 2])
        np.testing.assert_allclose(found.mean[:, group], own.mean(axis=1), rtol=1e-7)
        np.testing.assert_allclose(found.scatter[..., group] / (own.shape[1] - 1), np.cov(own), rtol=1e-5)


def test_size_adjusted_power_undoes_a_wrong_standard_error(z_test, run):
    study = z_test(measures=[m.size_adjusted_power("p_value", {"shift": 0}), *z_test().measures[:2]])
    done = run(study, "grid.N=10", "grid.method=exact,rash", replicates=4000)
    exact, rash = lines(done, "size_adjusted_power").itertuples()
    assert exact.shift == 0.5 and exact.estimate == rash.estimate
    assert abs(exact.estimate - special.ndtr(0.5 * 10**0.5 - special.ndtri(0.95))) < 4 * exact.mcse
    assert "misses its nominal size" not in said(done)


def test_the_error_of_size_adjusted_power_includes_that_of_the_critical_value(z_test, run):
    axes = {"N": 10, "shift": [0.0, 0.5], "copy": range(150)}
    measures = [m.size_adjusted_power("p_value", {"shift": 0})]
    found = lines(
        run(z_test(axes=axes, measures=measures, block_size=500), "grid.method=exact", replicates=500),
        measures[0].name,
    )
    assert found["mcse"].mean() == pytest.approx(found["estimate"].std(), rel=4 / np.sqrt(300))


def test_a_ratio_of_rmses_by_formula_and_by_a_function_of_all_methods(z_test, run):
    def ratios(rows):
        rmse = ((rows["estimate"] - rows["shift"]) ** 2).groupby(rows["method"]).mean() ** 0.5
        return rmse / rmse["exact"]

    def agreement(rows):
        wide = rows.pivot(index="replicate", columns="method", values="p_value") < 0.05
        return (wide["exact"] == wide["rash"]).mean()

    measures = [
        m.custom("agreement", agreement, over="method"),
        m.rmse_ratio("estimate", "shift", {"method": "exact"}),
        m.custom("ratio", ratios, columns=["estimate", "shift"], over="method"),
    ]
    done = run(z_test(measures=measures), "grid.N=10", "grid.shift=0.5", replicates=300)
    formula, function = lines(done, "rmse_ratio"), lines(done, "ratio")
    assert function["estimate"].tolist() == pytest.approx(formula["estimate"].tolist())
    assert function["mcse"].iloc[2] == pytest.approx(formula["mcse"].iloc[2], rel=4 / np.sqrt(400))
    (line,) = lines(done, "agreement").itertuples()
    assert pd.isna(line.method) and line.estimate == agreement(done.rows())
    assert said(done).startswith(f"Agreement: {line.estimate:.3f}")


def test_a_measure_may_see_all_parameters_or_pick_one(run):
    def any_false(rows):
        return (rows["p"] < 0.05).groupby(rows["replicate"]).any().mean()

    measures = [
        m.custom("familywise", any_false, over="parameter"),
        m.custom("each", lambda rows: rows.groupby("parameter")["p"].max(), columns="p", over="parameter"),
        m.mean("p").when(parameter="1"),
    ]
    study = SimpleNamespace(generate=lambda rng: rng.random(3), analyse=lambda p: {"p": p}, measures=measures)
    done = run(study, replicates=60)
    rows = done.rows()
    assert lines(done, "familywise")["estimate"].item() == any_false(rows)
    assert lines(done, "familywise")["parameter"].isna().all()
    assert lines(done, "each")["estimate"].tolist() == rows.groupby("parameter")["p"].max().tolist()
    assert lines(done, "p")["parameter"].tolist() == ["1"]
    assert "Familywise: " in said(done)


def test_a_result_of_text_gets_its_frequencies(run):
    def analyse(p, cut):
        return {"chosen": np.where(p < cut, "small", "big"), "note": np.where(p < 0.5, "none", p.astype(str))}

    done = run(uniform([], analyse, axes={"cut": [0.0, 0.3]}), replicates=200)
    small = (done.rows(where={"cut": 0.3})["chosen"] == "small").mean()
    assert lines(done, "chosen=small")["estimate"].tolist() == [0, small]
    assert list(views(done)) == ["chosen=big", "chosen=small", "note=none", "note=(others)"]
    assert "Share with chosen=big" in said(done)


def test_long_text_gets_no_frequencies(run):
    def analyse(p):
        return {"u": p, "log": np.full(len(p), "a long line " * 50)}

    done = run(uniform([], analyse), replicates=200)
    assert not done.summary["measure"].str.startswith("log").any() and len(lines(done, "u_mean"))


def test_a_nan_fails_only_its_own_parameter(run):
    def analyse(x, method):
        se = np.where((x > 0.7) & (method == "frail") & [False, True], np.nan, 1.0)
        return {"est": x + (method == "frail"), "se": se}

    bias = m.bias("est", 0)
    study = SimpleNamespace(
        generate=lambda rng: rng.random(2),
        analyse=analyse,
        methods={"method": ["sound", "frail"]},
        measures=[bias, *m.complete_cases(bias), m.difference(bias, {"method": "frail"})],
    )
    done = run(study, replicates=100)
    lost = (done.rows(where={"method": "sound"}).query("parameter == '1'")["est"] > 0.7).sum()
    assert lines(done, "bias")["replicates"].tolist() == [100, 100, 100, 100 - lost]
    for name in ("bias_complete", "bias_difference"):
        assert lines(done, name)["replicates"].tolist() == [100, 100 - lost] * 2
    failures = lines(done, "failures").fillna({"parameter": ""})
    assert failures[["parameter", "estimate"]].to_numpy().tolist() == [["", 0], ["", 0], ["1", lost]]
    text = said(done)
    assert (
        f"had a NaN {lost} times" in text
        and f"Up to {lost}% of a cell's replicates failed under “frail”" in text
    )


def p_value_study(z_test, alpha, *, uses_alpha, declared):
    def analyse(mean):
        return {"p_value": 0.03 + 0 * mean}

    return z_test(
        analyse=(lambda mean, alpha: analyse(mean)) if uses_alpha else analyse,
        methods={"alpha": alpha},
        measures=[m.rejection_rate("p_value")] if declared else [],
    )


@pytest.mark.parametrize(
    ("alpha", "uses_alpha", "declared", "rates"),
    [
        ([0.01, 0.05], False, True, [0, 1]),
        ([0.01, 0.05], False, False, [0, 1]),
        (0.05, True, True, [0, 1]),
        (0.05, True, False, [0, 1]),
        ([0.01, 1.0], True, True, [1, 1]),
    ],
)
def test_an_axis_alpha_is_the_level_only_if_it_must_be(z_test, run, alpha, uses_alpha, declared, rates):
    study = p_value_study(z_test, alpha, uses_alpha=uses_alpha, declared=declared)
    summary = run(study, "grid.alpha=0.01,0.05", replicates=5).summary.query("measure == 'rejection_rate'")
    assert summary.groupby("alpha")["estimate"].mean().tolist() == rates


@pytest.mark.parametrize(("alpha", "declared"), [([0.01, 0.1], True), ([0.01, 0.1], False), ([1, 10], False)])
def test_an_axis_alpha_that_may_be_a_penalty_is_not_taken_for_the_level(z_test, run, alpha, declared):
    with pytest.raises(InputError, match="may be the tests' level or something else"):
        run(p_value_study(z_test, alpha, uses_alpha=True, declared=declared))
