"""EM and L-BFGS from one start: they rise, and they end at a maximum."""

import numpy as np
import pytest
from scipy import optimize, stats

from simstudy.mixture import FAMILIES, Mixture, fit
from simstudy.mixture.em.acceleration import converge
from simstudy.mixture.em.covariances import forget_structure
from simstudy.mixture.em.iteration import run_em
from simstudy.mixture.em.parameters import CONVERGED, LOCATION, Estimate, specify, write_nu
from simstudy.mixture.em.tiles import tile_rows
from simstudy.mixture.em.workspace import workspace
from simstudy.mixture.evaluation import as_theta, e_step
from simstudy.mixture.multistart.quasi_newton import run_lbfgs
from simstudy.mixture.plots import marginal
from simstudy.mixture.structures import STRUCTURES

each_family = pytest.mark.parametrize("family", FAMILIES)
each_kind = pytest.mark.parametrize("kind", ["independent", "markov", "gaps"])


@pytest.fixture
def course(family, kind, population):
    """Data, a model, its workspace, and a poor start."""
    truth = population(family, [[0.9, 0.1], [0.2, 0.8]] if kind == "markov" else None)
    rows = truth.sample(1024, 5)[0]
    if kind == "gaps":
        rows[:150, 0] = rows[150:250, 1] = np.nan
    data = tile_rows(rows, np.arange(1024) % 100 == 0 if kind == "markov" else None)
    theta = as_theta(Mixture(family, [[1, 1], [2, 3]], [3 * np.eye(2)] * 2, truth.skewness / 3, truth.nu))
    write_nu(FAMILIES[family], theta, FAMILIES[family].law.guesses[0])
    return data, specify(FAMILIES[family]), workspace(data, 2), Estimate(theta)


@each_family
@each_kind
@pytest.mark.parametrize("run", [run_em, run_lbfgs])
def test_the_likelihood_never_falls(run, course):
    data, model, work, start = course
    logliks = [run(data, model._replace(moves_nu=False), work, start, steps).loglik for steps in range(12)]
    assert np.diff(logliks).min() > -1e-9
    assert logliks[-1] > logliks[0] + 50


@each_family
@each_kind
def test_both_end_at_the_same_maximum(course):
    data, model, work, _ = course
    top = run_lbfgs(data, model, work, run_em(*course, 3), 500, 1e-11)
    assert top.status == CONVERGED
    assert top.steps < 150
    by_em = converge(*course, 2000, 1e-11)
    assert by_em.status == CONVERGED
    assert by_em.loglik == pytest.approx(top.loglik, abs=1e-4)
    assert by_em.theta[:2, LOCATION] == pytest.approx(top.theta[:2, LOCATION], abs=5e-3)
    for place in np.argwhere(top.theta):
        for step in (-1e-3, 1e-3):
            theta = top.theta.copy()
            theta[tuple(place)] += step
            assert run_em(data, model, work, Estimate(theta)).loglik < top.loglik + 1e-7


def awkward_mixture(family, nu, rng):
    """Two components in five dimensions, with correlations, and skewness if the family has it."""
    roots = rng.normal(size=(2, 5, 8)) / 3
    skewness = rng.normal(size=(2, 5)) * FAMILIES[family].skewed
    return Mixture(family, 2 * rng.normal(size=(2, 5)), roots @ roots.mT, skewness, nu, [0.6, 0.4])


@each_family
def test_an_incomplete_row_has_the_density_of_its_observed_values(family, population):
    rng = np.random.default_rng(1)
    mixture = awkward_mixture(family, population(family).nu, rng)
    rows = mixture.sample(40, rng)[0]
    rows[:, 1:][rng.random((40, 4)) < 0.45] = np.nan
    expected = 0.0
    for row in rows:
        seen = np.flatnonzero(~np.isnan(row)).tolist()
        logs = [marginal(mixture, j, seen).log_density(row[seen])[0] for j in range(2)]
        expected += np.log(mixture.weights @ np.exp(logs))
    assert e_step(mixture, rows).loglik == pytest.approx(expected, abs=1e-7)


@pytest.mark.parametrize(
    ("family", "structure"),
    [
        (family, name)
        for name, each in STRUCTURES.items()
        for family in ["t", "skew_t"][: 1 + each.suits_skewness]
    ],
)
def test_no_step_lowers_the_penalised_likelihood_of_rounded_rows_with_gaps(family, structure):
    rng = np.random.default_rng(2)
    truth = awkward_mixture(family, 6, rng)
    rows = truth.sample(300, rng)[0].round()
    rows[rng.random(rows.shape) < 0.25] = np.nan
    data = tile_rows(rows, rounding=np.full(5, 0.1))
    model = specify(FAMILIES[family], STRUCTURES[structure], penalised=True)._replace(moves_nu=False)
    estimate, work, objectives = Estimate(as_theta(truth)), workspace(data, 2), []
    forget_structure(estimate.theta, 5)
    for _ in range(300):
        estimate = run_em(data, model, work, estimate, 1)
        objectives.append(estimate.objective)
    assert np.diff(objectives).min() > -1e-7
    assert objectives[-1] > objectives[0]


def _triangle(entries):
    lower = np.zeros((4, 4))
    lower[np.tril_indices(4)] = entries
    lower += np.eye(4)
    return lower @ lower.T


def _one_factor(x):
    spreads = np.exp(x[:8].reshape(2, 4))
    return spreads[:, :, None] * (np.outer(1 + x[8:], 1 + x[8:]) + np.eye(4)) * spreads[:, None]


# For each structure in four dimensions: its count of parameters, and the two covariances that they give.
COVARIANCES = {
    "equal_diagonal": (4, lambda x: [np.diag(np.exp(x))] * 2),
    "diagonal": (8, lambda x: [np.diag(np.exp(x[:4])), np.diag(np.exp(x[4:]))]),
    "factor": (12, _one_factor),
    "equal": (10, lambda x: [_triangle(x)] * 2),
    "proportional": (11, lambda x: [_triangle(x[1:]), np.exp(x[0]) * _triangle(x[1:])]),
    "free": (20, lambda x: [_triangle(x[:10]), _triangle(x[10:])]),
}


@pytest.mark.parametrize("structure", STRUCTURES)
def test_each_structure_reaches_the_maximum_that_a_general_optimiser_finds(structure):
    rows = Mixture("normal", [[0] * 4, [5] * 4], [np.eye(4) + 1, np.diag([1, 2, 3, 2]) + 1]).sample(150, 1)[0]
    found = fit(rows, 2, "normal", covariance=structure, penalty=False)
    count, covariances = COVARIANCES[structure]

    def deviance(x):
        laws = map(stats.multivariate_normal, found.model.locations, covariances(x))
        return -np.log(found.model.weights @ [law.pdf(rows) for law in laws]).sum()

    best = optimize.minimize(deviance, np.zeros(count), method="L-BFGS-B", tol=1e-10)
    assert found.loglik == pytest.approx(-best.fun, abs=1e-4)
    assert found.n_params == 9 + count
