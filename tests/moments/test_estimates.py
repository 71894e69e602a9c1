"""The moments against lavaan's (see cases/make_reference.R), closed forms and the jackknife."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, optimize, stats

from simstudy import moments
from simstudy.moments.pair_estimates import entry_numbers

CASES = Path(__file__).parent / "cases"


def case(name):
    frame, lavaan = pd.read_csv(CASES / f"{name}.csv"), json.loads((CASES / f"{name}.json").read_text())
    return frame.to_numpy(float), frame.columns.isin(lavaan["ordinal"]), lavaan


def normal_rows(seed, n_obs, n, missing=0.0):
    rng = np.random.default_rng(seed)
    rows = 0.7 * rng.standard_normal((n_obs, 1)) + 0.7 * rng.standard_normal((n_obs, n))
    return np.where(rng.random(rows.shape) < missing, np.nan, rows)


@pytest.mark.parametrize("name", ["ordinal", "mixed", "incomplete"])
def test_latent_correlations_and_thresholds_are_lavaans(name):
    values, ordinal, lavaan = case(name)
    found = moments.of_rows(values, ordinal)
    assert_allclose(found.correlation, lavaan["correlations"], atol=1e-6)
    assert_allclose(np.hstack([*found.thresholds.values()]), [*lavaan["thresholds"].values()], atol=1e-8)


@pytest.mark.parametrize("name", ["ordinal", "incomplete"])
def test_polychoric_influences_give_lavaans_gamma(name):
    values, ordinal, lavaan = case(name)
    psi = moments.of_rows(values, ordinal).influence()
    assert_allclose(len(values) * psi @ psi.T, lavaan["gamma"], atol=1e-4)


def test_em_is_lavaans_fiml():
    values, _, lavaan = case("incomplete")
    found, right, at = moments.of_rows(values, False), lavaan["fiml"], 8 + entry_numbers(8)
    errors = found.pair_estimates
    assert_allclose(found.mean, right["mean"], atol=1e-4)
    assert_allclose(found.covariance, right["covariance"], atol=1e-4)
    assert_allclose(np.linalg.norm(errors.error_root, axis=1)[at], right["se_observed"], atol=1e-4)
    assert_allclose(np.linalg.norm(found.moment_influence(), axis=1)[at], right["se_sandwich"], atol=1e-4)


def bivariate_normal_cdf(x, y, rho):
    """By Plackett's identity. SciPy's own is a random estimate in some versions."""

    def density(r):
        return np.exp(-(x * x - 2 * r * x * y + y * y) / (2 - 2 * r * r)) / (2 * np.pi * np.sqrt(1 - r * r))

    return stats.norm.cdf(x) * stats.norm.cdf(y) + integrate.quad_vec(density, 0, rho, epsrel=1e-13)[0]


@pytest.mark.parametrize("rho", [-0.97, -0.5, 0.2, 0.8, 0.93])
def test_a_polychoric_correlation_maximises_the_likelihood(rho):
    rows = np.random.default_rng(1).multivariate_normal([0, 0], [[1, rho], [rho, 1]], 600, method="cholesky")
    answers = np.column_stack([np.digitize(rows[:, 0], [-1, 0.2, 1.3]), np.digitize(rows[:, 1], [-0.3, 0.5])])
    found, table = moments.of_rows(answers, True), stats.contingency.crosstab(*answers.T).count
    x, y = np.meshgrid(*(np.r_[-9, cuts, 9] for cuts in found.thresholds.values()), indexing="ij")

    def deviance(r):
        cells = np.diff(np.diff(bivariate_normal_cdf(x, y, r), axis=0), axis=1)
        return -(table * np.log(np.maximum(cells, 1e-300))).sum()

    best = optimize.minimize_scalar(
        deviance, bounds=(rho - 0.1, min(rho + 0.1, 0.99)), options={"xatol": 1e-8}
    )
    assert found.correlation[0, 1] == pytest.approx(best.x, abs=1e-6)


@pytest.mark.parametrize(("ordinal", "missing"), [(0, 0.0), (0, 0.2), (2, 0.0), (2, 0.2)])
def test_a_rows_influence_is_the_change_when_it_is_left_out(ordinal, missing):
    values, marked = normal_rows(2, 6000, 4, missing), np.arange(4) < ordinal
    values[:, marked] = np.clip(np.round(values[:, marked] + 0.3), -1, 2)
    found, upper = moments.of_rows(values, marked), np.triu_indices(4, 1)
    changes = [
        (found.correlation - moments.of_rows(np.delete(found.values, t, 0), marked).correlation)[upper]
        for t in range(8)
    ]
    psi = found.influence(np.arange(8)).T
    assert_allclose(found.influence()[:, :8], psi.T, atol=1e-12)
    assert_allclose(found.variances, (found.influence() ** 2).sum(axis=1))
    assert np.linalg.norm(psi - changes) < 0.07 * np.linalg.norm(psi)


def test_polyserial_influences_do_not_assume_a_normal_column():
    values, marked = normal_rows(6, 4000, 2), np.array([True, False])
    values = np.c_[np.digitize(values[:, 0], [0.3, 1]), np.exp(values[:, 1] / 2)]
    found = moments.of_rows(values, marked)
    left_out = [moments.of_rows(np.delete(values, t, 0), marked).correlation[0, 1] for t in range(8)]
    assert_allclose(found.influence()[0, :8], found.correlation[0, 1] - left_out, rtol=0.01, atol=5e-7)


def test_the_e_step_gives_the_likelihood():
    values, rng = normal_rows(3, 40, 5, 0.3), np.random.default_rng(0)
    values = values[~np.isnan(values).all(axis=1)]
    mean, covariance, patterns = rng.normal(size=5), np.eye(5) + 0.4, moments.Patterns(values)
    found = patterns.expect(mean, covariance)
    each = [
        stats.multivariate_normal(mean[seen], covariance[np.ix_(seen, seen)]).logpdf(row[seen])
        for row, seen in zip(values, ~np.isnan(values), strict=True)
    ]
    assert found.log_likelihood == pytest.approx(sum(each))
    assert_allclose(np.tensordot(patterns.counts, found.precisions(), 1), found.total_precision, atol=1e-10)


def test_em_ignores_units_and_the_order_of_rows():
    values, scale = normal_rows(5, 200, 4, 0.25), np.array([1e-6, 1, 1e3, 1e7])
    plain, other = moments.of_rows(values, False), moments.of_rows((values[::-1] + 1e6) * scale, False)
    assert_allclose(other.correlation, plain.correlation, atol=1e-7)
    assert_allclose(other.influence()[:, ::-1], plain.influence(), atol=1e-7)
