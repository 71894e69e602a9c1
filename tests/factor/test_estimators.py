"""The estimators, against exact answers and a slow general-purpose optimiser."""

import networkx as nx
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize

from simstudy import InputError, factor
from simstudy.factor.estimation import profile
from simstudy.factor.estimation.exploratory import edge_array, estimate, profile_problem
from simstudy.factor.inference.freedom import counted_df, freedom
from simstudy.factor.populations import GRAPHS, LOADINGS, residual_correlations, with_unit_variances

METHODS = ("ml", "uls", "gls", "principal_axis")


def population(n, k, loadings="simple", graph="empty", strength=0.7):
    correlations = residual_correlations(GRAPHS[graph](n), 0.25)
    return with_unit_variances(strength * LOADINGS[loadings](n, k), correlations)


def correlations(truth, n_obs, seed=0):
    rows = np.random.default_rng(seed).standard_normal((n_obs, len(truth.theta))) @ truth.root.T
    return np.corrcoef(rows.T)


def by_definition(method, r, sigma):
    if method == "ml":
        ratio = np.linalg.solve(sigma, r)
        return np.trace(ratio) - np.linalg.slogdet(ratio)[1] - len(r)
    residual = np.linalg.solve(r, r - sigma) if method == "gls" else r - sigma
    return np.trace(residual @ residual) / 2


@pytest.mark.parametrize(
    ("method", "graph"),
    [(m, "empty") for m in METHODS] + [("ml", "path"), ("ml", "cycle"), ("uls", "path"), ("gls", "path")],
)
def test_a_population_is_recovered_in_its_own_units(method, graph):
    truth, scale = population(10, 2, "random", graph), np.logspace(-6, 6, 10)
    units = np.outer(scale, scale)
    result = factor.fit(truth.covariance * units, 2, n_obs=500, method=method, edges=GRAPHS[graph](10))
    assert (result.converged, result.has_estimates, result.heywood) == (True, True, ())
    assert result.chi_square == pytest.approx(0, abs=1e-9)
    assert_allclose(result.residual_covariance / units, truth.theta, atol=1e-8)
    assert_allclose(result.common_covariance / units, truth.loadings @ truth.loadings.T, atol=1e-8)


@pytest.mark.parametrize(("method", "graph"), [(m, "empty") for m in METHODS] + [("ml", "pairs")])
def test_a_general_optimiser_does_no_better(method, graph):
    truth, edges = population(6, 1, graph=graph), edge_array(GRAPHS[graph](6))
    r = correlations(truth, 100)
    found = estimate(r, 1, method, edges)

    def objective(x):
        return by_definition(method, r, np.outer(x[:6], x[:6]) + profile.residual_matrix(x[6:], edges))

    limits = [(0.3, 1)] * 12 + [(-0.29, 0.29)] * len(edges)
    slow = minimize(
        objective, np.r_[np.full(12, 0.6), np.zeros(len(edges))], method="SLSQP", bounds=limits, tol=1e-13
    )
    assert found.discrepancy == pytest.approx(by_definition(method, r, found.implied), abs=1e-12)
    assert slow.fun - 1e-7 < found.discrepancy <= slow.fun + 1e-12


@pytest.mark.parametrize("method", ["ml", "gls", "uls"])
def test_derivatives_match_finite_differences(method):
    r, edges = correlations(population(7, 2), 40), edge_array(nx.path_graph(4))
    problem = profile_problem(r, np.linalg.inv(np.linalg.cholesky(r)), 2, method, edges)
    theta = np.r_[np.linspace(0.4, 0.6, 7), 0.1, -0.05, 0.02]
    point = profile.evaluate(problem, theta)
    for a, shift in enumerate(1e-6 * np.eye(len(theta))):
        up, down = (profile.evaluate(problem, theta + sign * shift) for sign in (1, -1))
        change = profile.gradient(problem, up) - profile.gradient(problem, down)
        assert profile.gradient(problem, point)[a] == pytest.approx((up.value - down.value) / 2e-6, abs=1e-6)
        assert_allclose(profile.hessian(problem, point, True)[a], change / 2e-6, atol=1e-5)


@pytest.mark.parametrize("method", METHODS)
def test_a_heywood_case_stops_at_the_bound_and_is_named(method):
    r = np.array([[1, 0.8, 0.8, 0.6], [0.8, 1, 0.5, 0.4], [0.8, 0.5, 1, 0.4], [0.6, 0.4, 0.4, 1]])
    result = factor.fit(r, 1, n_obs=100, method=method)
    assert (result.heywood, result.uniquenesses[0], result.converged) == (("x1",), 0.005, True)


@pytest.mark.parametrize("seed", range(8))
def test_small_samples_converge_within_the_bound_whether_compiled_or_not(seed):
    r, edges = correlations(population(8, 2, graph="path"), 15, seed), edge_array(nx.path_graph(8))
    fast, plain = (estimate(r, 2, "ml", edges, starts=2, compiled=compiled) for compiled in (True, False))
    assert fast.converged
    assert np.linalg.eigvalsh(fast.theta)[0] >= 0.005 - 1e-12
    assert fast.discrepancy == pytest.approx(plain.discrepancy, abs=1e-8)
    assert fast.discrepancy == pytest.approx(by_definition("ml", r, fast.implied), abs=1e-9)


def test_on_the_curved_bound_the_gradient_is_a_multiplier():
    r, edges = correlations(population(8, 2, graph="path"), 15), edge_array(nx.path_graph(8))
    found = estimate(r, 2, "ml", edges)
    roots, vectors = np.linalg.eigh(found.theta)
    inverse = np.linalg.inv(found.implied)
    slope = profile.traces(inverse @ (found.implied - r) @ inverse, edges)
    active = vectors[:, roots < 0.005 + 1e-6].T
    normals = np.array(
        [profile.traces(np.outer(u, v) + np.outer(v, u), edges) for u in active for v in active]
    )
    multipliers = np.linalg.lstsq(normals.T, slope)[0]
    assert_allclose(multipliers @ normals, slope, atol=1e-5)
    assert np.linalg.eigvalsh(multipliers.reshape(len(active), -1))[0] > 0


def test_default_starts_find_minima_that_one_start_misses():
    samples = [correlations(population(9, 2), 100, seed) for seed in range(25)]
    one, default, many = (
        np.array([estimate(r, 3, starts=count, seed=seed).discrepancy for r in samples])
        for count, seed in ((1, 0), (None, 0), (100, 1))
    )
    assert (one > many + 1e-6).any()
    assert_allclose(default, many, atol=1e-8)


@pytest.mark.parametrize(
    ("truth", "k", "graph", "df", "undetermined"),
    [
        (population(8, 2, "two_indicators"), 2, "empty", 14, ("x1", "x2")),
        (population(6, 1, graph="star"), 1, "star", 5, tuple(f"x{i}" for i in range(1, 7))),
        (population(8, 2, "missing_factor"), 2, "empty", 20, ()),
    ],
)
def test_a_model_that_is_not_identified_has_a_test_but_no_estimates(truth, k, graph, df, undetermined):
    graph = GRAPHS[graph](len(truth.theta))
    result = factor.fit(truth.covariance, k, n_obs=200, edges=graph, rotation="promax")
    assert (result.identified, result.df, result.undetermined) == (False, df, undetermined)
    assert np.isnan(result.loadings).all()
    assert result.to_dict()["uniquenesses"] is None
    assert factor.fit_test(truth.covariance, 200, k, graph).df == df
    with pytest.raises(InputError, match="not identified"):
        result.score_weights()


@pytest.mark.parametrize("seed", range(10))
def test_df_is_that_of_the_whole_jacobian(seed):
    rng, n, k = np.random.default_rng(seed), 7, 2
    loadings = rng.standard_normal((n, k)) * (rng.random((n, k)) < 0.7)
    edges = edge_array(nx.gnp_random_graph(n, 0.4, seed))
    halves = [change.reshape(n, k) @ loadings.T for change in np.eye(n * k)]
    changes = [half + half.T for half in halves]
    changes += [profile.residual_matrix(unit, edges) for unit in np.eye(n + len(edges))]
    rank = np.linalg.matrix_rank(np.reshape(changes, (-1, n * n)))
    assert freedom(loadings, edges).df == n * (n + 1) // 2 - rank


def test_the_quick_test_is_the_fit_s_test():
    r, graph = correlations(population(9, 3, graph="pairs"), 300), GRAPHS["pairs"](9)
    quick, full = factor.fit_test(4 * r, 300, 2, graph), factor.fit(r, 2, n_obs=300, edges=graph)
    assert (quick.df, quick.converged) == (full.df, True)
    assert (quick.chi_square, quick.rmsea) == pytest.approx((full.chi_square, full.rmsea))
    assert quick.p_value < 1e-6


def test_the_quick_test_needs_degrees_of_freedom_by_rank_not_by_count():
    r, clique = correlations(population(8, 1), 100), nx.complete_graph(7)
    assert [factor.fit_test(r[:n, :n], 100, k) for n, k in ((3, 1), (6, 3), (8, 7), (2, 5))] == [None] * 4
    assert factor.fit_test(r, 100, 1, nx.complete_graph(8)) is None
    assert factor.fit_test(r, 100, 1, clique) is None
    clique.remove_edges_from([(0, 1), (1, 2), (2, 3), (3, 0)])
    assert counted_df(7, 1, clique.number_of_edges()) < 0
    assert factor.fit_test(r[:7, :7], 100, 1, clique).df == 1


def test_information_criteria_come_from_the_normal_density():
    rows = np.random.default_rng(1).standard_normal((80, 6)) @ population(6, 1).root.T * np.arange(1, 7)
    result, centred = factor.fit(rows, 1), rows - rows.mean(axis=0)
    sigma = (result.common_covariance + result.residual_covariance) * 79 / 80
    deviance = 80 * np.linalg.slogdet(2 * np.pi * sigma)[1] + (centred @ np.linalg.inv(sigma) * centred).sum()
    assert (result.aic, result.bic) == pytest.approx((deviance + 24, deviance + 12 * np.log(80)))
