"""The study `sem`: its populations, its true values, and that it makes the fits of `fit sem`."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import simstudy
from simstudy import InputError, sem
from simstudy.studies import find_study
from simstudy.studies import sem as study
from tests.sem.models import MODELS

FACTORS = "A =~ 0.8*x1 + 0.7*x2 + -0.6*x3; B =~ -0.8*x4 + 0.7*x5 + 0.6*x6; A ~ 0.4*z; B ~ 0.5*A"
MODEL = "A =~ x1 + x2 + x3; B =~ x4 + x5 + x6; A ~ a*z; B ~ b*A; both := a*b"
GROUPS = "F =~ 1*x1 + 0.8*x2 + 0.7*x3 + 0.9*x4; F ~ c(0, 0.4)*1; x2 ~ 3*1"


def summary_of(tmp_path, replicates, study="sem", **grid):
    design = {"study": study, "replicates": replicates, "grid": grid}
    summary = simstudy.run(design, out=tmp_path / "run", workers=1, report=False).summary
    return summary.assign(parameter=summary["parameter"].fillna("")).set_index(["measure", "parameter"])


def settings_of(**typed):
    """A cell and an arm in one, as the engine would parse them."""
    axes = study.axes | study.methods
    typed = {name: typed.get(name, axis.default) for name, axis in axes.items()}
    return SimpleNamespace(
        **{name: value and axes[name].parse(value) for name, value in typed.items()}
        | {"missing": axes["missing"].parse(typed["missing"])}
    )


def test_the_preset_has_the_power_that_muthen_and_muthen_found(tmp_path):
    summary = simstudy.run(
        "sem", replicates=4000, grid={"N": 150}, out=tmp_path, workers=1, report=False
    ).summary
    found = summary[summary["parameter"] == "F1~~F2"].set_index("measure")
    for measure, expected in (("power", 0.81), ("bias", 0), ("coverage", 0.94)):
        assert abs(found.loc[measure, "estimate"] - expected) < 3.5 * found.loc[measure, "mcse"] + 0.003


@pytest.mark.parametrize(
    "typed",
    [
        {"population": FACTORS, "model": MODEL},
        {
            "population": FACTORS,
            "model": {"text": "A =~ x6 + x2 + x1 + x5; A ~ z", "std_lv": True},
            "method": "ml",
            "distribution": "t",
        },
        {
            "population": GROUPS,
            "model": {"text": "F =~ x1 + x2 + x3 + x4", "group_equal": ["loadings", "intercepts"]},
        },
        {"population": FACTORS, "model": MODEL, "distribution": "t"},
        {"population": FACTORS, "model": MODEL, "missing": 0.1},
        {"population": FACTORS, "model": MODEL, "items": "ordinal"},
    ],
)
def test_a_replicate_is_what_fit_sem_gives_for_its_rows(typed):
    both = settings_of(n_obs=300, **typed)
    draws = study.generate(np.random.default_rng(0), both, 3)
    (found,) = study.analyse(draws, both, [both])
    rows, options = draws.rows_at(2), dict(both.model.options)
    data = pd.DataFrame(np.vstack(rows), columns=draws.population.model.variables).assign(
        g=np.arange(len(rows)).repeat(300)
    )
    if draws.rows is None or both.method == "ml":
        options |= {"test": "normal", "se": "normal"}
    fit = sem.fit(data, options.pop("text"), group="g" if len(rows) > 1 else None, **options)
    table = fit.table().loc[list(found["estimate"])]
    ours = np.array([values[2] for values in found["estimate"].values()])
    np.testing.assert_allclose(abs(ours), abs(table["estimate"]), atol=1e-4)
    np.testing.assert_allclose(found["se"][2], table["se"], rtol=1e-3)
    for name in study.STATISTICS:
        if name == "srmr" and "missing" in typed:  # `fit sem` counts FIML's means among the residuals
            continue
        assert found[name][2] == pytest.approx(getattr(fit, name), rel=1e-3, abs=1e-5)
    first = study.analyse(study.generate(np.random.default_rng(0), both, 1), both, [both])[0]
    assert first["chi_square"][0] == found["chi_square"][0]


def true_values(**typed):
    both = settings_of(**typed)
    (found,) = study.analyse(study.generate(np.random.default_rng(0), both, 2), both, [both])
    return dict(zip(found["estimate"], found["true_value"][0], strict=True)), found["model_holds"]


def test_true_values_are_those_of_the_model_fitted_to_the_population():
    marked, holds = true_values(population=FACTORS, model=MODEL)
    assert holds and (marked["A=~x3"], marked["A~~A"], marked["x1~~x1"], marked["both"]) == (
        -0.75,
        0.64,
        1,
        -0.16,
    )
    standard, _ = true_values(population=FACTORS, model={"text": MODEL, "std_lv": True})
    assert (standard["B=~x4"], standard["B~A"]) == (-0.8, 0.5)
    omitted, holds = true_values(population="m ~ 0.5*x; y ~ 0.4*m + 0.3*x", model="m ~ x; y ~ m")
    assert not holds and omitted["y~m"] == pytest.approx(0.4 + 0.3 * 0.5 / 1.25)
    assert true_values(population="m ~ 0.5*x; y ~ 0.4*m", model="m ~ x; y ~ m + x")[0]["y~x"] == 0


def test_a_value_is_an_axis_along_which_plan_solves():
    design = {
        "study": "sem",
        "replicates": 1500,
        "grid": {"population": "y ~ b*x", "model": "y ~ x", "N": 200, "b": 0.3},
    }
    found = simstudy.plan(design, parameter="y~x", axis="b", workers=1).iloc[0]
    assert found["b"] == pytest.approx(2.8 / 200**0.5, abs=0.012)


def test_plan_takes_the_preset_with_another_population_and_a_parameter_by_its_label():
    grid = {"population": "y ~ 0.3*x", "model": "y ~ slope*x"}
    found = simstudy.plan("sem", grid=grid, replicates=250, parameter="slope", workers=1)
    assert found["parameter"].tolist() == ["y~x"]


@pytest.mark.parametrize("name", ["sem", simstudy.extend("sem")], ids=["built in", "extended"])
def test_any_name_in_a_population_can_be_an_axis(tmp_path, name):
    populations = ["m ~ a*x; y ~ b.1*m; y ~~ (1 - b.1^2)*y", "m ~ a*x; y ~ 0*m"]
    grid = {"population": populations, "model": "m ~ x; y ~ m", "a": 0.5, "b.1": [0.2, 0.4], "N": 10**6}
    found = simstudy.run(study=name, grid=grid, replicates=2, out=tmp_path, workers=1, report=False).summary
    errors = found.query("measure == 'model_se' and parameter == 'y~m'").sort_values("b.1")
    assert errors["b.1"].fillna(0).tolist() == [0.2, 0.4, 0]
    assert 1e3 * errors["estimate"].to_numpy() == pytest.approx(np.sqrt([0.96, 0.84, 1]) / 1.25**0.5, 0.01)


def test_small_samples_count_their_improper_and_unconverged_fits(tmp_path):
    found = summary_of(tmp_path, 256, population=FACTORS, model=MODEL, N=25)
    improper, failed = (
        found.loc[(name, ""), "estimate"] for name in ("improper_rate", "nonconvergence_rate")
    )
    assert 0.1 < improper < 0.7 and 0 < failed < 0.3
    assert found.loc[("power", "both"), "replicates"] == 256 * (1 - failed)


@pytest.mark.parametrize(
    ("grid", "message"),
    [
        (
            {"population": "A =~ x1 + 1*x2; B =~ x3 + 1*x4", "model": "A =~ x1 + x2; B =~ x3 + x4"},
            "not identified at the population: other values of A=~x2, B=~x4",
        ),
        ({"population": "x ~ 0*z; y ~ 0.5*x", "model": MODELS["instrument"]["syntax"]}, "y~x, x~~y fit"),
        (
            {
                "population": "y2 ~ 0.5*y1; y3 ~ 0.4*y2; y1 ~ -0.6*y3",
                "model": MODELS["loop_of_three"]["syntax"],
            },
            "a second solution",
        ),
        ({"population": "y ~ 0.3*x", "model": "y ~ w"}, "the population has no w"),
        ({"population": "y ~~ 1.2*x", "model": "y ~ x"}, "too large"),
        ({"population": "y ~ effect*x", "model": "y ~ x"}, "no value is given for effect"),
        ({"population": "y ~ alpha*x", "model": "y ~ x", "alpha": 0.3}, "choose another name"),
        ({"population": "y ~ 0.3*x", "model": "y ~ x", "effect": [0.1, 0.2]}, "unknown axis 'effect'"),
        ({"population": GROUPS, "model": "F =~ x1 + x2 + x3", "items": "ordinal"}, "need continuous items"),
    ],
)
def test_designs_are_refused_before_any_work(tmp_path, grid, message):
    with pytest.raises(InputError, match=message):
        summary_of(tmp_path, 10, **grid)
    assert not (tmp_path / "run").exists()


def test_multitrait_multimethod_loadings_that_are_all_equal_are_refused(tmp_path):
    model = MODELS["mtmm_ctcm"]["syntax"]
    population = model.replace("=~ ", "=~ 0.6*").replace("+ t", "+ 0.6*t")
    population += "; T1 ~~ 0.3*T2 + 0.3*T3; T2 ~~ 0.3*T3; M1 ~~ 0.2*M2 + 0.2*M3; M2 ~~ 0.2*M3"
    with pytest.raises(InputError, match="not identified at the population"):
        summary_of(tmp_path, 10, population=population, model=model)


@pytest.mark.parametrize(
    ("revision", "changed", "reason"),
    [
        ("second-look", {"missing": 0.1}, "second look"),
        (
            "tied-signs",
            {"model": "A =~ NA*x1 + a*x2 + x3; B =~ NA*x4 + a*x5 + x6; A ~~ 1*A; B ~~ 1*B"},
            "direct",
        ),
    ],
)
def test_a_run_from_before_a_revision_resumes_only_where_its_rows_are_the_same(
    tmp_path, revision, changed, reason
):
    current = find_study("sem")
    earlier = replace(current, revisions=[each for each in current.revisions if each.name != revision])

    def run(study, replicates, out, **grid):
        grid = {"population": FACTORS, "model": {"text": "A =~ x1 + x2 + x3", "std_lv": True}} | grid
        return simstudy.run(
            study, out=tmp_path / out, replicates=replicates, grid=grid, workers=1, report=False
        )

    run(earlier, 2, "same")
    assert run(current, 3, "same").computed == 1
    run(earlier, 2, "changed", **changed)
    with pytest.raises(InputError, match=reason):
        run(current, 3, "changed", **changed)
