"""The axes `items`, `missing`, `factor_correlation`, `scale` and `draws`."""

from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import simstudy
from simstudy import InputError, moments
from simstudy.studies import _populations
from simstudy.studies._draws import Draws

OPPOSED = {"kind": "ordinal", "thresholds": "opposed"}
MATRIX = {"matrix": [[0.8, 0], [0.6, 0], [0.6, 0.2], [0, 0.7], [0, 0.7], [0, 0.5]]}


def cell(**typed):
    typed = {name: axis.default for name, axis in _populations.AXES.items()} | {"n": 6, "k": 2} | typed
    parsed = {
        name: None if value is None else _populations.AXES[name].parse(value) for name, value in typed.items()
    }
    return SimpleNamespace(**_populations.resolve(parsed)[0])


def rows(size=1, **typed):
    return np.concatenate(list(Draws(np.random.default_rng(0), cell(**typed), size).rows()))


@pytest.fixture
def run(tmp_path_factory):
    def call(replicates=2, **grid):
        design = {"grid": {"n": 6, "k": 2, "N": 60} | grid, "replicates": replicates}
        return simstudy.run(
            design, out=tmp_path_factory.mktemp("run"), report=False, progress=False, workers=1
        )

    return call


def test_the_population_is_scaled_loadings_on_correlated_factors():
    found = _populations.population(cell(n_obs=50, loadings=MATRIX, scale=0.9, factor_correlation=0.4))
    loadings = 0.9 * np.array(MATRIX["matrix"])
    assert_allclose(found.covariance, np.where(np.eye(6), 1, loadings @ [[1, 0.4], [0.4, 1]] @ loadings.T))


def test_ordinal_items_have_the_latent_correlations_and_the_thresholds_whatever_the_variances():
    settings = {
        "n_obs": 40_000,
        "items": OPPOSED,
        "loadings": MATRIX,
        "theta": {"matrix": (np.eye(6) * 2).tolist()},
    }
    found, latent = (
        moments.of_rows(rows(**settings)[0], True),
        _populations.population(cell(**settings)).covariance,
    )
    assert_allclose(found.correlation, latent / np.sqrt(np.outer(*2 * [latent.diagonal()])), atol=0.03)
    assert_allclose(found.thresholds["x2"], [0.4, 0.8, 1.2, 1.6], atol=0.04)
    assert_allclose(found.thresholds["x3"], [-1.6, -1.2, -0.8, -0.4], atol=0.04)


@pytest.mark.parametrize(
    ("options", "cuts"),
    [({"categories": 3}, stats.norm.ppf([1 / 3, 2 / 3])), ({"thresholds": [-1, 0.5]}, [-1, 0.5])],
)
def test_the_shares_of_the_categories(options, cuts):
    answers = rows(n_obs=20_000, items={"kind": "ordinal", **options})
    assert_allclose([(answers <= 1).mean(), (answers <= 2).mean()], stats.norm.cdf(cuts), atol=0.012)


@pytest.mark.parametrize("kind", ["mcar", "mar"])
def test_the_share_missing_and_what_it_depends_on(kind):
    values = rows(n_obs=20_000, missing={"kind": kind, "rate": 0.25})[0]
    gaps, first = np.isnan(values), values[:, 0]
    assert gaps.mean() == pytest.approx(0.25, abs=0.007) and gaps[:, 0].any() == (kind == "mcar")
    difference = gaps[first > 0].mean() - gaps[first < 0].mean()
    assert difference == pytest.approx(0.25 if kind == "mar" else 0, abs=0.012)


@pytest.mark.parametrize(
    "settings", [{}, {"distribution": "skew_t"}, {"items": OPPOSED}, {"missing": 0.2}], ids=str
)
def test_rows_match_the_covariances_and_do_not_depend_on_the_size(settings):
    many = rows(70, n_obs=900, **settings)
    assert_array_equal(many[:3].round(9), rows(3, n_obs=900, **settings).round(9))
    if "missing" not in settings:
        draws = Draws(np.random.default_rng(0), cell(n_obs=900, **settings), 70)
        assert_allclose(draws.covariances, [np.cov(each.T) for each in many], atol=1e-10)


def test_draws_are_cells_that_differ_in_their_number_alone(run):
    graph, loadings = {"kind": "random", "density": 0.15, "draws": 4}, {"kind": "random", "draws": 4}
    found = run(graph=graph, loadings=loadings).rows()
    assert sorted(set(found["draw"])) == [1, 2, 3, 4] and found["cell_id"].nunique() == 4
    assert found["graph"].nunique() == found["loadings"].nunique() == 1 < found["tests"].nunique()
    fewer = run(graph=graph | {"draws": 2}, loadings=loadings | {"draws": 2}).rows()
    assert set(fewer["cell_id"]) < set(found["cell_id"])
    assert set(run(graph=graph, loadings=loadings, draw=3).rows()["cell_id"]) == set(
        found.query("draw == 3")["cell_id"]
    )


def test_the_papers_procedure_fails_on_skewed_items_and_ours_holds(run):
    grid = {"n": 8, "true_k": 1, "N": 2500, "items": OPPOSED, "criterion": "closure"}
    found = run(48, method=["wald", "focused_robust"], **grid).rows()
    certified = found.groupby("method", observed=True)["certified"].mean()
    assert (
        not found["condition_holds"].any() and certified["wald"] > 0.9 and certified["focused_robust"] < 0.15
    )


def test_degenerate_samples_are_not_failures(run):
    items = {"kind": "ordinal", "thresholds": [1.8]}
    found = run(16, N=30, items=items, missing=[0, 0.5], method=["wald", "focused_robust"]).rows()
    assert found["error"].isna().all() and not found["certified"].any()


@pytest.mark.parametrize(
    ("grid", "message"),
    [
        ({"loadings": MATRIX, "strength": [0.5, 0.7]}, "vary `scale`"),
        ({"items": {"kind": "ordinal", "thresholds": [1, 0]}}, "increasing"),
        ({"items": {"kind": "ordinal", "thresholds": [0, 1], "categories": 5}}, "make 3 categories"),
        ({"missing": 20}, "outside"),
        ({"missing": "mar"}, "needs 'rate'"),
        ({"missing": {"kind": "mar", "rate": 0.85}}, "under 0.833"),
        ({"k": 3, "n": 9, "factor_correlation": -0.5}, "above -0.5"),
        ({"scale": 2}, "not positive definite"),
        ({"draw": 2}, "draws: 20"),
    ],
)
def test_bad_levels_are_named(run, grid, message):
    with pytest.raises(InputError, match=message):
        run(**grid)
