import numpy as np
import pytest
from numpy.testing import assert_allclose

from simstudy import InputError, factor
from simstudy.factor.populations import simple


def rows(n_obs, n, seed=0):
    return np.random.default_rng(seed).standard_normal((n_obs, n))


@pytest.mark.parametrize("on", ["correlation", "covariance"])
@pytest.mark.parametrize(
    "data", [rows(50, 5) * np.arange(1, 6) + 9, rows(6, 20), rows(40, 3) @ rows(3, 5, 1)]
)
def test_components_diagonalise_and_rebuild_tall_wide_and_collinear_data(data, on):
    result = factor.pca(data, on=on)
    matrix = np.corrcoef(data.T) if on == "correlation" else np.cov(data.T)
    assert_allclose(result.loadings @ result.loadings.T, matrix, atol=1e-10)
    assert_allclose(result.scores().cov(), np.diag(result.eigenvalues), atol=1e-10)
    assert_allclose(result.reconstruction(len(result.eigenvalues)), data, atol=1e-10)
    assert_allclose(result.eigenvectors.max(axis=0), abs(result.eigenvectors).max(axis=0))
    assert_allclose(result.correlations[:, 0], np.corrcoef(data.T, result.scores()["PC1"])[-1, :-1])
    lost = (data - result.reconstruction(2)) / (result.standard_deviations if on == "correlation" else 1)
    assert lost.var().sum() == pytest.approx(result.eigenvalues[2:].sum())


def test_small_eigenvalues_survive_unlike_units():
    data = rows(100, 3) @ rows(3, 3, 1) * [1e-5, 1, 1e5]
    determinant = np.linalg.det(np.corrcoef(data.T)) * data.var(axis=0, ddof=1).prod()
    assert factor.pca(data, on="covariance").eigenvalues.prod() == pytest.approx(determinant, rel=1e-5)


def test_a_matrix_gives_the_components_of_its_observations_but_no_scores():
    data = rows(50, 4)
    result = factor.pca(np.cov(data.T), n_obs=50)
    assert_allclose(result.loadings, factor.pca(data).loadings)
    with pytest.raises(InputError, match="need the observations"):
        result.scores()


def test_principal_axes_of_a_batch_are_those_of_each_matrix():
    batch = np.array([np.cov(rows(9, 4, seed).T) for seed in range(3)])
    for together, alone in zip(factor.principal_axes(batch), factor.principal_axes(batch[1]), strict=True):
        assert_allclose(together[1], alone)


@pytest.mark.parametrize("on", ["correlation", "covariance"])
def test_parallel_analysis_counts_the_factors(on):
    data = (rows(300, 3, 1) @ simple(12, 3).T + rows(300, 12)) * np.logspace(0, 3, 12)
    assert factor.pca(data, on=on).parallel.keep == 3


@pytest.mark.parametrize("shape", [(30, 6), (6, 15)])
def test_noise_passes_the_first_threshold_one_time_in_twenty(shape):
    threshold = factor.pca(rows(*shape)).parallel.thresholds[0]
    largest = [np.linalg.eigvalsh(np.corrcoef(rows(*shape, seed).T))[-1] for seed in range(1000)]
    assert np.mean(largest > threshold) == pytest.approx(0.05, abs=3 * np.sqrt(0.0475 * (1 / 1000 + 1 / 500)))


@pytest.mark.parametrize("shape", [(400, 40), (60, 120)], ids=["tall", "wide"])
def test_rows_with_gaps_are_all_used(shape):
    whole = rows(shape[0], 4, 1) @ simple(shape[1], 4).T * [np.linspace(0.7, 1.3, shape[1])] + rows(*shape)
    gapped = np.where(np.random.default_rng(2).random(shape) < 0.05, np.nan, whole)
    result, complete = factor.pca(gapped), factor.pca(whole)
    assert (result.n_obs, result.parallel.keep) == (shape[0], 4)
    assert_allclose(result.eigenvalues[:4], complete.eigenvalues[:4], rtol=0.1)
    missed = (result.reconstruction(4) - complete.reconstruction(4)).to_numpy()
    assert missed.std() < 0.15


def test_gaps_alone_make_no_component():
    gapped = (np.where(rows(200, 20, seed + 99) > 0.5, np.nan, rows(200, 20, seed)) for seed in range(12))
    assert sum(factor.pca(each).parallel.keep > 0 for each in gapped) <= 3


@pytest.mark.parametrize("on", ["correlation", "covariance"])
def test_new_rows_are_scored_as_the_fitted_ones_were(on):
    data = rows(80, 2, 1) @ simple(6, 2).T + rows(80, 6) * np.arange(1, 7) + 5
    data[:3, 1] = data[2, 4] = np.nan
    result = factor.pca(data, on=on)
    assert_allclose(result.predict(data[:5], 3), result.scores(3)[:5], atol=1e-6)
    assert factor.pca(data, on=on, missing="listwise").n_obs == 77


def test_whole_weights_give_the_components_of_repeated_rows():
    data, weights = rows(60, 4) @ rows(4, 4, 1), np.tile([1, 3], 30)
    weighted = factor.pca(dict(zip("abcd", data.T, strict=True)) | {"w": weights}, weights="w")
    assert_allclose(weighted.loadings, factor.pca(np.repeat(data, weights, axis=0)).loadings)


@pytest.mark.parametrize("origin", [4, 30, 1e5])
def test_no_digits_are_lost_to_large_means(origin):
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(500, 6)) @ rng.normal(size=(6, 6))
    moved = factor.pca(rows + origin * rows.std(axis=0))
    np.testing.assert_allclose(moved.eigenvalues, factor.pca(rows).eigenvalues, rtol=1e-9)
