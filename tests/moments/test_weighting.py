"""Allowing for the respondents' scale, for gaps that depend on answers, and for weights and clusters."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

from benchmarks import laws
from simstudy import data, moments
from simstudy.factor.inference.goodness import goodness_of_fit
from simstudy.factor.populations import simple
from simstudy.moments import response
from simstudy.moments.units import Units

LOADINGS = 0.7 * simple(8, 2)
TRUTH = LOADINGS @ LOADINGS.T + 0.51 * np.eye(8)
UPPER = np.triu_indices(8, 1)


def chosen(law, n_obs, seed=0, **options):
    rows = law(np.random.default_rng(seed), LOADINGS, n_obs)
    return moments.choose(data.sample(rows, missing="keep"), **options)


def largest_error(found):
    """In standard errors. Of 28 normal errors, one exceeds 4 once in 500 samples."""
    return (abs(found.correlation - TRUTH)[UPPER] / np.sqrt(found.variances + found.doubt**2)).max()


@pytest.mark.parametrize(
    ("law", "blind", "words"),
    [
        (laws.items(laws.heavy), {"latent": "normal"}, "how extremely"),
        (laws.gaps(laws.items(), "sum"), {"missing": "pairwise"}, "chance to answer"),
        (laws.gaps(laws.one_binary(), "block"), {"missing": "pairwise"}, "octiles"),
        (laws.gaps(laws.skewed, "block"), {"missing": "pairwise"}, "chance to answer"),
        (laws.sliders, {"correlation": "pearson"}, "polychoric"),
    ],
)
def test_the_defaults_remove_a_bias_and_say_so(law, blind, words):
    found = chosen(law, 20_000)
    assert largest_error(found) < 4 < largest_error(chosen(law, 20_000, **blind))
    assert words in found.description and found.bias is None


def test_after_dropout_a_pair_is_weighted_once_for_each_chance_to_stop():
    found = chosen(laws.gaps(laws.items(cuts=laws.EVEN), "dropout"), 20_000)
    weights = found.row_weights
    together = weights.single[4] * weights.single[7] * weights.overlaps[weights.overlap_of[4, 7]]
    assert_allclose(together / together.sum(), weights.single[7])
    assert weights.dependent[1:].all() and largest_error(found) < 4


def test_light_tails_give_a_negative_gamma_that_leaves_one_factor():
    rows = laws.items(laws.flat)(np.random.default_rng(0), 0.7 * simple(6, 1), 10_000)
    found = moments.of_rows(rows, True, latent="scaled")
    assert found.gamma < -0.05 and goodness_of_fit(found, 1).p_value > 0.01


def test_gamma_is_that_of_the_t_law():
    assert chosen(laws.items(laws.heavy), 20_000).gamma == pytest.approx(0.52 / 5, abs=0.015)


@pytest.mark.parametrize("kind", ["chance", "forms"])
def test_normal_items_with_gaps_by_chance_stay_lavaans(kind):
    law = laws.gaps(laws.items(), kind)
    assert sum(chosen(law, 600, seed).weighted is not None for seed in range(20)) <= 2
    found = chosen(law, 600)
    assert_allclose(found.correlation, found.two_step[0])
    assert found.gamma is None and not found.doubt.any() and not found.lacking(TRUTH).any()


@pytest.mark.parametrize(
    ("law", "gaps", "kind"),
    [
        (laws.normal, "sum", "em"),
        (laws.normal, "skip", "em"),
        (laws.skewed, "chance", "em"),
        (laws.skewed, "sum", "pairwise"),
        (laws.heavy, "block", "pairwise"),
    ],
)
def test_em_is_kept_unless_it_would_mislead(law, gaps, kind):
    assert chosen(laws.gaps(law, gaps), 2000).kind == kind


def test_a_small_heap_leaves_a_column_continuous():
    assert not chosen(laws.sliders, 75).ordinal.any() and chosen(laws.sliders, 200).ordinal.all()


def test_the_chances_to_answer_come_from_the_terms_that_matter():
    rng = np.random.default_rng(1)
    terms = rng.normal(size=(6, 5000))
    chances = expit(1 + terms[0] - terms[4])
    found = response.answer_chances(terms, rng.random(5000) < chances, 10.0)
    assert abs(found - chances).mean() < 0.02


@pytest.mark.parametrize(
    ("law", "ordinal"),
    [(laws.normal, False), (laws.gaps(laws.normal, "chance"), False), (laws.items(), True)],
)
def test_a_whole_weight_counts_as_so_many_rows(law, ordinal):
    rng = np.random.default_rng(2)
    rows, counts = law(rng, LOADINGS, 2000), rng.integers(1, 4, 2000)
    options = {"missing": "pairwise", "latent": "normal"}
    weighted = moments.of_rows(rows, ordinal, weights=1.0 * counts, **options)
    repeated = moments.of_rows(rows.repeat(counts, axis=0), ordinal, **options)
    assert_allclose(weighted.correlation, repeated.correlation, atol=3e-3 if ordinal else 1e-12)
    assert_allclose(weighted.mean, repeated.mean, atol=1e-12)


@pytest.mark.parametrize("missing", [0, 0.2])
@pytest.mark.parametrize("law", [laws.normal, laws.items(laws.heavy)])
def test_a_weighted_clusters_influence_is_the_change_when_it_is_left_out(law, missing):
    rng, clusters = np.random.default_rng(3), np.arange(9000) % 1500
    rows = np.where(rng.random((9000, 4)) < missing, np.nan, law(rng, LOADINGS[::2, :1], 9000))
    design = {"weights": rng.uniform(1, 3, 9000), "clusters": clusters, "missing": "pairwise"}
    found = moments.of_rows(rows, law is not laws.normal, latent="scaled", **design)
    rests = [found.part(found.clusters != cluster) for cluster in range(4)]
    changes = [(found.correlation - rest.correlation)[np.triu_indices(4, 1)] for rest in rests]
    psi = found.influence(np.arange(4)).T
    assert found.units.count == 1500 and np.linalg.norm(psi - changes) < 0.1 * np.linalg.norm(psi)
    if law is laws.normal:
        upper, psi = np.triu_indices(4), found.moment_influence(np.arange(4)).T
        changes = [
            np.r_[found.mean - rest.mean, (found.covariance - rest.covariance)[upper]] for rest in rests
        ]
        assert np.linalg.norm(psi - changes) < 0.02 * np.linalg.norm(psi)


@pytest.mark.parametrize("ordinal", [True, False])
def test_copies_within_a_cluster_add_no_precision(ordinal):
    rows = laws.gaps(laws.items(), "chance")(np.random.default_rng(4), LOADINGS, 300)
    once = moments.of_rows(rows, ordinal, latent="normal", missing="pairwise" if ordinal else "em")
    thrice = once.part(np.arange(once.n_obs).repeat(3))
    thrice = moments.of_rows(
        thrice.values, ordinal, latent="normal", missing=once.missing, clusters=np.arange(thrice.n_obs) // 3
    )
    assert_allclose(thrice.variances, once.variances * once.n_obs / (once.n_obs - 1), 1e-4)


def test_a_large_cluster_does_not_hide_its_own_variance():
    """If rows are independent, the clusters' sums of the centred rows should square to N on average."""
    clusters = np.repeat(np.arange(11), [100] + [10] * 10)
    rows = np.random.default_rng(0).standard_normal((200, 4000))
    squares = (Units(200, clusters).totals(rows - rows.mean(axis=0)) ** 2).sum(axis=0)
    assert abs(squares.mean() - 200) < 4 * squares.std() / np.sqrt(4000)


@pytest.mark.parametrize(
    ("sizes", "words"),
    [([10] * 40, ""), ([10] * 12, "only 12 clusters"), ([400] + [10] * 39, "worth only 4 of equal size")],
)
def test_few_or_very_unequal_clusters_are_noted(sizes, words):
    rows = laws.normal(np.random.default_rng(0), LOADINGS, sum(sizes))
    notes = " ".join(moments.of_rows(rows, False, clusters=np.repeat(range(len(sizes)), sizes)).notes)
    assert words in notes and bool(words) == bool(notes)


def test_tables_that_do_not_fit_are_noted():
    normal, skewed = (chosen(laws.items(law), 3000).notes for law in (laws.normal, laws.skewed))
    assert not normal and "two-way tables" in " ".join(skewed)
