"""The shared inference on path models, with groups, means, gaps and clusters. `from_r/paths.R` ran lavaan."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from simstudy import InputError, moments
from simstudy.factor.inference.assessment import Assessment
from simstudy.sem.reading import read_model
from simstudy.sem.releases import releases
from simstudy.sem.solution import solve_model

FOLDER = Path(__file__).parent / "from_r"
LAVAAN = pd.read_csv(FOLDER / "paths.csv").set_index(["case", "what", "name"])["value"].sort_index()
HEAVY, INCOMPLETE, ORDINAL = (
    pd.read_csv(FOLDER / f"{name}.csv") for name in ("heavy", "incomplete", "ordinal")
)
ROW = np.arange(300)

PATHS = "A =~ x1 + x2 + x3; x4 ~ A + x8 + x9; x5 ~ x4"
MEDIATED = read_model("A =~ x1 + x2 + x3; x5 ~ A; x4 ~ x5")
GROUPED = read_model("A =~ x1 + x2 + x3; B =~ x5 + x4 + x6", group_equal="loadings,intercepts")
PLAIN, WITH_MEANS = read_model(PATHS), read_model(PATHS, means=True)
CASES = {
    "paths": (PLAIN, HEAVY, "ml", "normal", {}),
    "paths_scaled": (PLAIN, HEAVY, "ml", "scaled", {}),
    "paths_gls": (PLAIN, HEAVY, "gls", "normal", {}),
    "paths_fiml": (WITH_MEANS, INCOMPLETE, "ml", "normal", {}),
    "paths_fiml_robust": (WITH_MEANS, INCOMPLETE, "ml", "scaled", {}),
    "groups": (GROUPED, HEAVY, "ml", "normal", {}),
    "groups_scaled": (GROUPED, HEAVY, "ml", "scaled", {}),
    "groups_fiml": (GROUPED, INCOMPLETE, "ml", "normal", {}),
    "clusters": (WITH_MEANS, HEAVY, "ml", "scaled", {"clusters": ROW // 5}),
    "clusters_fiml": (WITH_MEANS, INCOMPLETE, "ml", "scaled", {"clusters": ROW // 5}),
    "weights": (PLAIN, HEAVY, "ml", "scaled", {"weights": 1.0 + ROW % 3}),
    "ordinal": (MEDIATED, ORDINAL, "dwls", "scaled", {"latent": "normal"}),
}


def assessed(model, frame, method, test, options):
    frame = frame[list(model.variables)]
    whole = moments.of_rows(frame.to_numpy(float), frame.nunique().to_numpy() < 9, model.variables, **options)
    samples = [whole.part(ROW < 180), whole.part(ROW >= 180)] if model.n_groups > 1 else [whole]
    found, fitted = solve_model(model, samples, method)
    fit = Assessment(fitted=fitted, asked_test=test, asked_se="robust" if test == "scaled" else "normal")
    errors = np.sqrt(np.diag(model.weights @ fit.parameter_covariance @ model.weights.T))
    return fit, pd.DataFrame({"estimate": model.values(found.parameters), "se": errors}, model.names)


# Where the means do not fit, lavaan's MLMV leaves their residuals out of the sandwich, and we do not.
SANDWICHES = {"groups_scaled": 0.05}


@pytest.mark.parametrize("case", CASES)
def test_a_path_model_agrees_with_lavaan(case):
    fit, table = assessed(*CASES[case])
    for (what, name), value in LAVAAN[case].items():
        tolerance = 1e-4 if what == "estimate" else SANDWICHES.get(case, 1e-4)
        if what in table:
            assert table[what][name] == pytest.approx(value, rel=tolerance, abs=2e-5), (what, name)
        elif what == "measure":
            assert getattr(fit, name) == pytest.approx(value, rel=tolerance, abs=2e-5), name


def test_releases_are_lavaan_s_modification_indices_among_identified_models():
    fit, _ = assessed(*CASES["paths"])
    found = releases(fit, PLAIN, lambda larger: "x5~~x8" not in larger.names)[:3]
    names = found["lhs"] + found["op"] + found["rhs"]
    assert_allclose(found["chi_square_fall"], LAVAAN["paths", "fall"][names], rtol=1e-5)
    assert_allclose(found["estimate"], LAVAAN["paths", "change"][names], rtol=1e-5)


def test_errors_of_mixed_columns_are_in_their_own_units():
    """The mediator x4 is ordinal, so its variance is held at 1."""
    model, rng, tables = read_model("A =~ x1 + x2 + x3; x4 ~ A; x5 ~ x4"), np.random.default_rng(0), []
    for _ in range(60):
        factor, *e = rng.normal(size=(6, 600))
        mediator = 0.6 * factor + 0.8 * e[3]
        frame = {
            "x1": np.digitize(0.8 * factor + 0.6 * e[0], [-0.5, 0.5]),
            "x2": 3 * factor + 2 * e[1] + 7,
            "x3": 0.6 * factor + 0.8 * e[2] > 0,
            "x4": np.digitize(mediator, [-0.5, 0.7]),
            "x5": 2 * mediator + e[4],
        }
        tables.append(assessed(model, pd.DataFrame(frame), "dwls", "scaled", {"latent": "normal"})[1])
    truth = pd.Series({"A=~x2": 3.75, "x4~A": 0.75, "x5~x4": 2, "x2~~x2": 4, "x5~~x5": 1})
    z = np.array([(table["estimate"][truth.index] - truth) / table["se"][truth.index] for table in tables])
    assert abs(z.mean(axis=0)).max() < 3.5 / 60**0.5
    assert_allclose(z.std(axis=0), 1, atol=3.5 / 120**0.5)


@pytest.mark.parametrize(
    ("frame", "method", "message"), [(ORDINAL, "ml", "no means"), (HEAVY, "gls", "needs")]
)
def test_means_need_ml_on_continuous_rows(frame, method, message):
    with pytest.raises(InputError, match=message):
        assessed(WITH_MEANS, frame, method, "normal", {})
