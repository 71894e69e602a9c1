import numpy as np
import pytest
from numpy.testing import assert_allclose

import simstudy
from simstudy.engine.design.study import Settings
from simstudy.errors import InputError
from simstudy.regression import METHODS, fit
from simstudy.studies import collinearity


def run(tmp_path, replicates, **grid):
    design = {"study": "collinearity", "replicates": replicates, "grid": grid}
    return simstudy.run(design, out=str(tmp_path), workers=1, report=False, progress=False)


def cell(structure="factor"):
    level = collinearity.axes["structure"].parse(structure)
    values = {"correlation": 0.8, "p": 6, "sparsity": 0.5, "signs": "alternating", "snr": 3.0, "n_obs": 50}
    return Settings("cell", {"structure": level, **values})


def test_least_squares_follows_theory(tmp_path):
    structures = ["equicorrelated", "autoregressive", "factor"]
    summary = run(tmp_path, 1200, structure=structures, p=4, N=20, method="ols").summary
    theory = {"bias": 0, "coverage": 0.95, "null_coverage_if_selected": 0.95, "relative_mse": 1}
    theory["prediction_error"] = (1 + 1 / 20) * (20 - 2) / (20 - 4 - 2)
    for measure, value in theory.items():
        rows = summary[summary["measure"] == measure]
        assert len(rows) == 3
        assert (abs(rows["estimate"] - value) < 3.5 * rows["mcse"]).all(), measure


def test_selection_spoils_coverage(tmp_path):
    summary = run(tmp_path, 500, p=6, N=40, snr=1, method="backward").summary.set_index("measure")
    assert summary.loc["coverage", "upper"] < 0.9
    assert summary.loc["null_coverage_if_selected", "upper"] < 0.9


@pytest.mark.parametrize(
    ("structure", "first_row"),
    [
        ("equicorrelated", [1, *[0.8] * 5]),
        ("autoregressive", 0.8 ** np.arange(6)),
        ("factor", [1, 0, 0, 0.8, 0, 0]),
    ],
)
def test_populations(structure, first_row):
    root, beta, _ = collinearity.truth(cell(structure))
    assert_allclose((root @ root.T)[0], first_row, atol=1e-12)
    assert_allclose(np.sum((beta @ root) ** 2), 3)
    assert list(np.sign(beta)) == [1, 0, -1, 0, 1, 0]


def test_a_replicate_is_what_fit_gives_and_its_prediction_error_is_exact():
    arms = [Settings(method, {"method": method, "criterion": "aic", "folds": 5}) for method in METHODS]
    data = collinearity.generate(np.random.default_rng(1), cell())
    rows = collinearity.analyse(data, cell(), arms, np.random.default_rng(2))
    fresh = [collinearity.generate(np.random.default_rng([3, i]), cell()) for i in range(1000)]
    x, y = (np.concatenate(part) for part in zip(*fresh, strict=True))
    for method, row in zip(METHODS, rows, strict=True):
        result = fit(*data, method=method, folds=5, seed=2)
        assert_allclose(row["first"], result.coefficients["x1"])
        assert_allclose(
            row["prediction_error"], np.mean((y - result.predict(x)) ** 2), rtol=4 * np.sqrt(2 / len(y))
        )


@pytest.mark.parametrize(
    ("grid", "message"),
    [({"p": 30, "N": 20}, "ols needs at least 32 rows"), ({"correlation": -0.5}, "cannot have correlation")],
)
def test_impossible_designs_are_refused(tmp_path, grid, message):
    with pytest.raises(InputError, match=message):
        run(tmp_path, 5, **grid)


def test_the_preset_runs(cli):
    assert cli("run", "collinearity", "replicates=2", "workers=1", "report=false", "out=here").status == 0
    rows = simstudy.load("here")
    assert set(rows["method"]) == set(METHODS)
    assert rows["error"].isna().all()
