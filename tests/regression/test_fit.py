"""Each method against a plain implementation, and the invariants that they share."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from sklearn.decomposition import PCA
from sklearn.linear_model import Lasso, LinearRegression, Ridge
from sklearn.model_selection import PredefinedSplit, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from simstudy.errors import InputError
from simstudy.regression import METHODS, fit
from simstudy.regression.lasso import _active_set, lasso, lasso_penalties
from simstudy.regression.methods import WIDE
from simstudy.regression.problem import Rows


def drawn(n_obs=60, p=7, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(n_obs, p)) + 3 * rng.normal(size=(n_obs, 1)) + rng.normal(size=p)
    return x, 2 + x[:, 0] - x[:, 2] + x[:, 3] / 2 + rng.normal(size=n_obs)


def plain(x, y):
    design = np.column_stack([np.ones(len(y)), x])
    b = np.linalg.lstsq(design, y)[0]
    return design, b, np.sum((y - design @ b) ** 2)


def plain_vifs(x):
    return np.diag(np.linalg.inv(np.atleast_2d(np.corrcoef(x.T))))


@pytest.mark.parametrize("n_obs", [9, 60, 5000])
def test_least_squares(n_obs):
    x, y = drawn(n_obs)
    design, b, rss = plain(x, y)
    df = n_obs - 8
    se = np.sqrt(rss / df * np.diag(np.linalg.inv(design.T @ design)))
    result = fit(x, y, level=0.9)
    expected = [b, se, 2 * stats.t.sf(abs(b / se), df), *stats.t.interval(0.9, df, b, se)]
    assert_allclose(result.table()[["estimate", "se", "p_value", "lower", "upper"]].T, expected, rtol=1e-8)
    assert_allclose(result.table()["standardised"][1:], b[1:] * x.std(axis=0) / y.std())
    assert_allclose(result.vif, plain_vifs(x))
    assert_allclose(result.correlation, np.corrcoef(x.T))
    assert_allclose(result.diagnostics.condition_number, np.linalg.cond(np.corrcoef(x.T)))
    assert_allclose(result.statistics["f_statistic"], (n_obs * y.var() - rss) / 7 / (rss / df))
    assert_allclose(result.statistics["mallows_cp"], 8)
    assert_allclose(result.predict(x), design @ b)


@pytest.mark.parametrize("criterion", ["aic", "bic", "cp", "adjusted_r2"])
@pytest.mark.parametrize("method", ["forward", "backward"])
@pytest.mark.parametrize("seed", range(3))
def test_stepwise_agrees_with_refitting_every_candidate(method, criterion, seed):
    x, y = drawn(30, seed=seed)

    def score(kept):
        rss, q = plain(x[:, sorted(kept)], y)[2], len(kept) + 1
        return {
            "aic": 30 * np.log(rss) + 2 * q,
            "bic": 30 * np.log(rss) + np.log(30) * q,
            "cp": rss / (plain(x, y)[2] / 22) + 2 * q,
            "adjusted_r2": rss / (30 - q),
        }[criterion]

    models = [set() if method == "forward" else set(range(7))]
    while True:
        kept = models[-1]
        best = min((kept | {j} if method == "forward" else kept - {j} for j in range(7)), key=score)
        if score(best) >= score(kept):
            break
        models.append(best)
    result = fit(x, y, method=method, criterion=criterion)
    assert result.selected == tuple(f"x{j + 1}" for j in sorted(kept))
    for model, (_, row) in zip(map(sorted, models), result.path.iterrows(), strict=True):
        assert_allclose(row.iloc[model], plain(x[:, model], y)[1][1:] * x[:, model].std(axis=0) / y.std())


@pytest.mark.parametrize("limit", [1.01, 5, None])
def test_vif_drops_the_worst_until_all_are_under_the_limit(limit):
    x, y = drawn()
    kept = list(range(7))
    while (vifs := plain_vifs(x[:, kept])).max() >= (limit or 10):
        del kept[np.flatnonzero(np.isclose(vifs, vifs.max()))[-1]]
    result = fit(x, y, method="vif", vif_limit=limit)
    assert result.selected == tuple(f"x{j + 1}" for j in kept)
    assert_allclose(result.coefficients.iloc[kept], plain(x[:, kept], y)[1][1:])


@pytest.mark.parametrize("shape", [(43, 7), (20, 30)], ids=["tall", "wide"])
@pytest.mark.parametrize("method", ["ridge", "lasso", "pcr"])
def test_cross_validation_scales_inside_each_fold(method, shape):
    x, y = drawn(*shape)
    x[0] *= 3
    result = fit(x, y, method=method, folds=4, seed=5)
    folds = PredefinedSplit(np.random.default_rng(5).permutation(len(y)) % 4)

    def model(setting):
        steps = {
            "ridge": [Ridge(setting)],
            "lasso": [Lasso(setting, tol=1e-13, max_iter=10**6)],
            "pcr": [PCA(int(setting), svd_solver="full"), LinearRegression()],
        }
        return make_pipeline(StandardScaler(), *steps[method])

    curve = result.validation["mse"]
    for setting in curve.index[[1, len(curve) // 2]]:
        assert_allclose(
            curve[setting], np.mean((y - cross_val_predict(model(setting), x, y, cv=folds)) ** 2), 1e-6
        )
    assert np.isclose(curve[result.penalty or result.components], curve.min(), rtol=1e-8)
    assert_allclose(
        result.predict(x), model(result.penalty or result.components).fit(x, y).predict(x), atol=1e-6
    )


@pytest.mark.parametrize("seed", range(12))
def test_the_lasso_is_optimal_with_ties_and_duplicates(seed):
    rng = np.random.default_rng(seed)
    x = rng.integers(0, 2, (12, 8 + seed)).astype(float)
    x[:2], x[:, 1] = [[0], [1]], x[:, 0]
    problem = Rows(x, x[:, :4].sum(axis=1) + rng.integers(0, 2, 12)).reduced()
    penalties = lasso_penalties(problem)
    for penalty, found in list(zip(penalties, lasso(problem, penalties), strict=True))[::9]:
        other = _active_set(problem.root, problem.target, penalty)
        losses = [problem.rss(c) / 24 + penalty * abs(c).sum() for c in (found, other)]
        assert_allclose(*losses, rtol=1e-7)


@pytest.mark.parametrize(
    "options",
    [
        {"method": "ridge", "penalty": 0},
        {"method": "lasso", "penalty": 0},
        {"method": "pcr", "components": 7},
        {"method": "pcr", "components": 7, "on": "covariance"},
    ],
)
def test_no_shrinkage_is_least_squares(options):
    x, y = drawn()
    assert_allclose(fit(x, y, **options).table()["estimate"], plain(x, y)[1], rtol=1e-7)


@pytest.mark.parametrize("method", METHODS)
def test_units_and_origins_change_nothing(method):
    x, y = drawn()
    units = 10.0 ** np.linspace(-9, 9, 7)
    usual, other = fit(x, y, method=method), fit((x + 1e5) * units, (y + 1e5) * 1e-9, method=method)
    assert usual.selected == other.selected
    assert_allclose(other.coefficients * units * 1e9, usual.coefficients, rtol=1e-6)
    assert ("p_value" in usual.table()) == (method == "ols")
    assert_allclose(usual.predict(x).mean(), y.mean())


@pytest.mark.parametrize("method", METHODS)
def test_exact_collinearity_is_named_and_never_blows_up(method):
    x, y = drawn()
    x[:, 6] = (x[:, 0] + x[:, 1]).round(6)
    message = "'x7' is a linear combination of 'x1', 'x2' "
    if method in ("ols", "backward"):
        with pytest.raises(InputError, match=message):
            fit(x, y, method=method)
        return
    result = fit(x, y, method=method, **({"penalty": 0} if method in ("ridge", "lasso") else {}))
    assert message in result.notes[0]
    assert result.coefficients.abs().max() < 3
    assert (result.diagnostics.rank, list(np.flatnonzero(np.isinf(result.vif)))) == (6, [0, 1, 6])


@pytest.mark.parametrize("method", METHODS)
def test_more_predictors_than_rows(method):
    x, y = drawn(40, 60)
    if method in WIDE:
        result = fit(x, y, method=method)
        assert result.statistics["r_squared"] > 0.3
        assert result.coefficients.abs().max() < 3
    else:
        with pytest.raises(InputError, match="62 rows for 60 predictors"):
            fit(x, y, method=method)


@pytest.mark.parametrize("method", METHODS)
def test_edge_cases(method):
    x, y = drawn()
    assert fit(x[:4, 0], y[:4], method=method).n_obs == 4
    x[:, 5] = np.eye(60)[9]  # constant in one training set
    assert np.isfinite(fit(x, y, method=method).coefficients).all()
    unrelated = fit([1.0, -1, 1, -1, 1, -1, 1, -1], [1.0, 1, -1, -1, 2, 2, -2, -2], method=method)
    assert_allclose(unrelated.coefficients, 0, atol=1e-12)
    assert unrelated.plot().axes


@pytest.mark.parametrize("method", ["forward", "backward"])
def test_a_perfect_fit_selects_no_more_than_it_needs(method):
    x, _ = drawn()
    result = fit(x, 3 * x[:, 1] + 1, method=method)
    assert result.selected == ("x2",)
    assert "exactly" in result.notes[0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "laso"}, "Did you mean 'lasso'"),
        ({"penalty": 1}, "`penalty` is for the method ridge or lasso"),
        ({"method": "ridge", "penalty": np.nan}, "`penalty` must be"),
        ({"method": "pcr", "components": 8}, "only 7 components"),
        ({"method": "vif", "vif_limit": 1}, "above 1"),
        ({"folds": 1, "level": 95}, "2 problems"),
        ({"columns": ["x1", "z"]}, "unknown column 'z'"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(InputError, match=message):
        fit(*drawn(), **options)


@pytest.fixture
def houses(tmp_path):
    x, y = drawn()
    frame = pd.DataFrame(x).add_prefix("v$").assign(price=y).rename_axis("id")
    frame.iloc[4, 1] = np.nan
    frame.to_csv(tmp_path / "houses.csv", sep=";", decimal=",")
    return frame


@pytest.mark.parametrize("method", METHODS)
def test_command(cli, houses, tmp_path, method):
    arguments = "fit", "regression", "houses.csv", "--response", "Price", "--method", method
    found, expected = cli(*arguments, "--json").json, fit(houses, "price", method=method)
    assert found["coefficients"] == pytest.approx(expected.coefficients.to_dict())
    assert found["vif"] == pytest.approx(expected.vif.to_dict())
    assert (found["selected"], found["n_obs"]) == (list(expected.selected), 59)
    printed = cli(*arguments, "--plot", "fit.svg").out
    assert "Dropped 1 incomplete row" in printed
    assert ("p_value" in printed) == (method == "ols")
    assert (tmp_path / "fit.svg").stat().st_size > 1000


def test_text_is_a_predictor_but_a_slip_or_free_text_is_an_error(cli, houses, tmp_path):
    def printed(town):
        houses.assign(town=town).to_csv(tmp_path / "houses.csv")
        return cli("fit", "regression", "houses.csv", "--response", "price", "--se", "hc3")

    out = printed(["none", "rural"] * 30).out
    assert all(part in out for part in ("townrural", "against its level 'none'", "HC3")), out
    assert "'town' has '3x' in the row" in printed(["1", "2", "3x"] * 20).err
    assert "60 different texts" in printed([f"t{i}" for i in range(60)]).err
    assert "both 'rural' and 'Rural'" in printed(["rural", "Rural", "town"] * 20).err
    assert "of townb, since each rests on one row" in printed(["a"] * 59 + ["b"]).out
