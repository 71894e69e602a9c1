"""Which moments are chosen, what is said of them, and what happens on bad input."""

import numpy as np
import pandas as pd
import pytest

from simstudy import InputError, moments
from simstudy.data import sample


@pytest.fixture
def frame():
    """Two five-point items, a 20-point item and two continuous variables, from one factor."""
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(0.7 * rng.normal(size=(300, 1)) + 0.7 * rng.normal(size=(300, 5)), columns=[*"abcde"])
    five = rows[["a", "b"]].round().clip(-2, 2)
    return rows.assign(**five, c=(4 * rows["c"]).round().clip(-9, 10))


def choose(frame, **options):
    return moments.choose(sample(frame, missing="keep"), **options)


@pytest.mark.parametrize(
    ("options", "ordinal", "words"),
    [
        ({}, "ab", "polychoric, polyserial and Pearson correlations, with a, b taken as ordinal"),
        ({"correlation": "pearson"}, "", "Pearson correlations"),
        ({"correlation": "polychoric"}, "abc", "with a, b, c taken"),
        ({"ordinal": ["c"]}, "c", "polyserial and Pearson correlations, with c taken"),
    ],
)
def test_the_options_override_the_rule(frame, options, ordinal, words):
    found = choose(frame, **options)
    assert "".join(found.thresholds) == ordinal and words in found.description
    assert bool(found.assumptions) == bool(ordinal)
    assert ("taken as continuous: a, b" in " ".join(found.notes)) == ("ordinal" in options)


def test_gaps_are_used_or_dropped(frame):
    frame.loc[:29, "d"] = np.nan
    used, dropped = (choose(frame[[*"cde"]], missing=missing) for missing in ("auto", "listwise"))
    assert (used.kind, used.n_obs, dropped.kind, dropped.n_obs) == ("em", 300, "pearson", 270)
    assert "3.3% of the values" in used.description and "at random" in used.assumptions[0]
    np.testing.assert_allclose(dropped.covariance, frame[[*"cde"]].dropna().cov())
    assert "completely at random" in choose(frame, missing="pairwise").assumptions[1]


def test_labels_and_unused_categories_change_nothing(frame):
    recoded = frame.assign(a=frame["a"].map({-2: 1, -1: 2, 0: 5, 1: 70, 2: 71}), b=-frame["b"])
    flips = np.array([1, -1, 1, 1, 1])
    np.testing.assert_allclose(
        choose(recoded).correlation * np.outer(flips, flips), choose(frame).correlation, atol=1e-7
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"correlation": "spearman"}, "unknown correlation"),
        ({"missing": "fiml"}, "unknown missing"),
        ({"latent": "t"}, "unknown latent"),
        ({"ordinal": ["z"]}, "unknown column"),
        ({"ordinal": ["d"]}, "at most 101 different values.*'d'"),
        ({"ordinal": ["a"], "correlation": "pearson"}, "cannot be used with"),
    ],
)
def test_bad_options_are_named(frame, options, message):
    with pytest.raises(InputError, match=message):
        choose(frame, **options)


def test_a_matrix_has_no_ordinal_columns(frame):
    matrix = sample(frame.cov(), n_obs=300)
    assert moments.choose(matrix).kind == "pearson"
    with pytest.raises(InputError, match="needs the observations"):
        moments.choose(matrix, correlation="polychoric")


def test_a_pair_never_answered_together_is_named(frame):
    frame.loc[:149, "a"] = frame.loc[150:, "d"] = np.nan
    with pytest.raises(InputError, match="both 'a' and 'd'"):
        choose(frame)


@pytest.mark.parametrize("ordinal", [True, False])
def test_an_item_with_one_category_is_named(frame, ordinal):
    values = frame[["a", "b", "c"]].assign(b=np.where(np.arange(300) < 9, np.nan, 3)).to_numpy()
    with pytest.raises(InputError, match=r"only one value.*'x2'"):
        _ = moments.of_rows(values, ordinal).correlation


def test_an_empty_cell_and_an_indefinite_matrix_are_noted():
    first, second = np.repeat([[0.0, 0], [0, 1], [1, 1]], [40, 5, 15], axis=0).T
    gap, agree = np.full(60, np.nan), np.repeat([[0.0, 0], [0, 1], [1, 0], [1, 1]], [27, 3, 3, 27], axis=0).T
    blocks = [[first, second, gap], [gap, agree[0], agree[1]], [agree[0], gap, 1 - agree[1]]]
    found = moments.of_rows(np.hstack(blocks).T, True)
    assert "2 × 2 table of 'x1' and 'x2'" in found.notes[0] and "not positive definite" in found.notes[-1]
    assert np.isfinite(found.correlation).all() and (found.variances > 0).all()


def test_items_that_agree_exactly_are_noted(frame):
    found = moments.of_rows(frame[["a", "a", "b"]].to_numpy(), True)
    assert "limit of ±0.999 for 'x1' and 'x2'" in found.notes[0]
    assert np.isfinite(found.influence()).all()


def test_em_without_a_maximum_says_so(frame):
    values = frame[[*"cde"]].assign(e=frame["c"] + frame["d"]).to_numpy(copy=True)
    values[:20, 0] = np.nan
    with pytest.raises(moments.NotConverged, match=r"did not converge.*'x1' has the fewest.*listwise"):
        _ = moments.of_rows(values, False).covariance


@pytest.mark.parametrize("seed", range(25))
def test_tiny_sparse_samples_give_numbers_or_a_named_error(seed):
    rng = np.random.default_rng(seed)
    values = rng.normal(size=(rng.integers(6, 30), 1)) + rng.uniform(0.05, 1) * rng.normal(size=(1, 4))
    values = values + rng.uniform(0.05, 1) * rng.normal(size=values.shape)
    ordinal = rng.random(4) < rng.choice([0, 0.5, 1])
    values = np.where(
        rng.random(values.shape) < 0.2, np.nan, np.where(ordinal, values.round().clip(0, 2), values)
    )
    try:
        found = moments.of_rows(values, ordinal)
        assert (abs(found.correlation) <= 1 + 1e-12).all() and np.isfinite(found.influence()).all()
    except InputError as error:
        assert "'x" in str(error) or "EM did not converge" in str(error)
