"""Densities against their defining integral, and samplers against the densities."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import linalg, special, stats

from simstudy.errors import InputError
from simstudy.mixture import FAMILIES, Mixture
from simstudy.mixture.plots import marginal

each_family = pytest.mark.parametrize("family", FAMILIES)


def atoms(family, nu):
    """Values of U and their log probabilities: exact, or Gauss–Legendre panels in log U."""
    if not nu:
        return np.ones(1), np.zeros(1)
    if family == "skew_cn":
        return np.array([nu[1], 1]), np.log([nu[0], 1 - nu[0]])
    nodes, weights = np.polynomial.legendre.leggauss(16)
    u = np.exp(np.arange(-70, 0 if family == "skew_slash" else 7, 0.125)[:, None] + (nodes + 1) / 16)
    law = stats.beta(nu[0], 1) if family == "skew_slash" else stats.gamma(nu[0] / 2, scale=2 / nu[0])
    return u.ravel(), (law.logpdf(u) + np.log(u * weights / 16)).ravel()


def slow_log_density(mixture, rows):
    u, log_chances = atoms(mixture.family, mixture.nu)
    z = (rows - mixture.locations[0]) @ linalg.inv(linalg.sqrtm(mixture.scales[0]))
    d, a = (z**2).sum(axis=1, keepdims=True), z @ mixture.skewness.T
    terms = log_chances + mixture.p / 2 * np.log(u / (2 * np.pi)) - u * d / 2 + special.log_ndtr(a * u**0.5)
    return np.log(2) - np.linalg.slogdet(mixture.scales[0])[1] / 2 + special.logsumexp(terms, axis=1)


@each_family
@pytest.mark.parametrize("p", [1, 2, 5, 11])
def test_the_density_is_its_defining_integral_far_into_the_tails(family, p):
    rng, kind = np.random.default_rng(p), FAMILIES[family]
    for low, high in [(0.6, 1), (1, 10), (10, 100)]:
        nu = (
            rng.uniform(0.02, 0.98, 2) if family == "skew_cn" else rng.uniform(low, high, len(kind.law.names))
        )
        root, skewness = rng.normal(size=(p, p + 2)), rng.normal(size=(1, p)) * low * 3 * kind.skewed
        mixture = Mixture(family, rng.normal(size=(1, p)), [root @ root.T], skewness, nu)
        rows = mixture.locations + rng.normal(size=(14, p)) * np.r_[0, np.geomspace(0.1, 1e7, 13)][:, None]
        assert mixture.log_density(rows) == pytest.approx(slow_log_density(mixture, rows), rel=1e-9, abs=1e-7)


@each_family
def test_the_sampler_agrees_with_the_density(family, population):
    mixture, n = population(family), 100_000
    edges, (nodes, weights) = np.arange(-4.0, 9.0), np.polynomial.legendre.leggauss(8)
    points = (edges[:-1, None] + (nodes + 1) / 2).ravel()
    grid = np.stack(np.meshgrid(points, points, indexing="ij"), axis=-1).reshape(-1, 2)
    density = np.exp(mixture.log_density(grid)).reshape(12, 8, 12, 8)
    expected = n * np.einsum("aibj,i,j->ab", density, weights, weights) / 4
    observed, busy = np.histogram2d(*mixture.sample(n, 1)[0].T, [edges, edges])[0], expected > 10
    cells = [np.append(counts[busy], n - counts[busy].sum()) for counts in (observed, expected)]
    assert stats.chisquare(*cells).pvalue > 0.001


@each_family
def test_moments_and_marginals_agree_with_the_sampler(family, population):
    mixture = population(family)
    if family in ("t", "skew_t", "skew_slash"):
        mixture = replace(mixture, nu=9)  # so that the sample covariance has a standard error
    rows, labels = mixture.sample(60_000, 2)
    centred = rows[labels == 1] - mixture.means[1]
    for terms in (centred, centred[:, :, None] * centred[:, None, :] - mixture.covariances[1]):
        assert (abs(terms.mean(axis=0)) < 4 * terms.std(axis=0) / np.sqrt(len(terms))).all()
    assert (
        stats.ks_2samp(rows[labels == 1, 1], marginal(mixture, 1, [1]).sample(30_000, 3)[0][:, 0]).pvalue
        > 0.001
    )


def test_heavy_tails_have_no_covariance(population):
    with pytest.raises(InputError, match="no finite covariance"):
        _ = replace(population("skew_t"), nu=2).covariances
    assert np.isnan(replace(population("skew_t"), nu=1).means).all()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"nu": ()}, "nu of the skew_t family"),
        ({"nu": -1}, "above 0"),
        ({"weights": [0.5, 0.6]}, "sum to 1"),
        ({"transition": [[1, 0], [1, 1]]}, "in each row"),
        ({"scales": np.ones((2, 2, 2))}, "positive definite"),
        ({"scales": [[[2, 1], [0, 2]]] * 2}, "symmetric"),
        ({"skewness": [1, 2]}, "shape"),
        ({"family": "t"}, "no skewness"),
    ],
)
def test_impossible_parameters_are_refused(change, message, population):
    with pytest.raises(InputError, match=message):
        replace(population("skew_t"), **change)
