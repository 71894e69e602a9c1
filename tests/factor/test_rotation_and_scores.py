import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from simstudy import factor
from simstudy.factor.populations import simple, zero_row
from simstudy.factor.rotation import ROTATIONS, congruence, procrustes, rotate


def orthogonal(k, seed=0):
    return np.linalg.qr(np.random.default_rng(seed).standard_normal((k, k)))[0]


@pytest.mark.parametrize("compiled", [True, False])
@pytest.mark.parametrize("rotation", sorted({*ROTATIONS} - {"none"}))
def test_simple_structure_is_found_in_order_and_sign(rotation, compiled):
    truth = zero_row(10, 3) * [0.8, 0.7, 0.5]
    pattern, phi = rotate(truth @ orthogonal(3), rotation, compiled=compiled)
    assert_allclose(pattern, truth, atol=1e-8)
    assert_allclose(phi, np.eye(3), atol=1e-8)


def test_varimax_leaves_a_stationary_point_that_is_not_a_maximum():
    truth = simple(6, 2) * 0.7
    assert_allclose(np.sort(rotate(truth @ [[1, 1], [1, -1]] / np.sqrt(2))[0]), np.sort(truth), atol=1e-9)


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("rotation", ROTATIONS)
def test_rotation_keeps_the_common_covariance(rotation, seed):
    loadings = np.random.default_rng(seed).uniform(-0.5, 0.5, (12, seed + 1))
    pattern, phi = rotate(loadings, rotation)
    assert_allclose(pattern @ phi @ pattern.T, loadings @ loadings.T, atol=1e-10)
    assert_allclose(np.diag(phi), 1)
    assert (np.diff((pattern**2).sum(axis=0)) <= 0).all()
    assert (pattern.sum(axis=0) > 0).all()


def test_procrustes_undoes_a_rotation():
    target = simple(8, 3)
    assert_allclose(congruence(procrustes(2 * target @ orthogonal(3), target), target), 1)


def test_scores_under_oblique_rotation_and_correlated_residuals():
    rng, n_obs = np.random.default_rng(3), 20_000
    factors = rng.multivariate_normal([0, 0], [[1, 0.5], [0.5, 1]], n_obs)
    residuals = 0.6 * rng.standard_normal((n_obs, 8))
    residuals[:, 2] += 0.8 * residuals[:, 0]
    data = pd.DataFrame(5 + 3 * (factors @ (simple(8, 2) * [0.9, 0.6]).T + residuals), np.arange(n_obs) + 7)
    result = factor.fit(data, 2, edges="1-3", rotation="promax")
    assert result.contributions.sum() == pytest.approx(result.communalities.sum())
    assert result.residual_correlations[0] == pytest.approx(0.8 / np.hypot(1, 0.8), abs=0.02)

    regression, bartlett = result.scores(), result.scores("bartlett")
    assert list(regression.index[:2]) == [7, 8]
    for scores, slopes in ((regression, (regression, factors)), (bartlett, (factors, bartlett))):
        assert_allclose(scores.mean(), 0, atol=1e-12)
        assert_allclose(np.linalg.lstsq(*slopes)[0], np.eye(2), atol=0.05)
    weights = result.score_weights("bartlett")
    least = np.linalg.inv(result.loadings.T @ np.linalg.solve(result.theta, result.loadings))
    assert_allclose(weights.T @ result.theta @ weights, least)
