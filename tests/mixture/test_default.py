"""What the default chooses, on samples whose classes are known."""

import json

import numpy as np
import pandas as pd
import pytest

from simstudy.errors import ConvergenceWarning
from simstudy.mixture import Mixture, fit
from simstudy.mixture.discreteness import copied_rows, rounding_steps
from simstudy.studies.classification import adjusted_rand


def agreement(labels, truth):
    return adjusted_rand(pd.crosstab(np.asarray(truth), labels).to_numpy())


def likert(values):
    return np.clip(np.rint(values), 1, 5)


CIGAR = [[19, 17.5], [17.5, 19]]
POPULATIONS = {
    "equal_diagonal": Mixture("normal", [[0] * 6, [1.7] * 6], [np.eye(6)] * 2),
    "diagonal": Mixture("normal", 5 * np.eye(3), [np.diag(np.roll([0.2, 1, 3], j)) for j in range(3)]),
    "equal": Mixture("normal", [[0, 0], [5, -5], [10, -10]], [CIGAR] * 3),
    "proportional": Mixture("normal", [[0] * 3, [5, -5, 0]], [np.eye(3) + 1, 4 * np.eye(3) + 4]),
    "free": Mixture("normal", [[0, 0], [20, 0]], [CIGAR, [[2, -1.5], [-1.5, 2]]]),
    "factor": Mixture("normal", [[0] * 6, [4, -4] * 3], [np.eye(6) + 1] * 2),
}


@pytest.mark.parametrize("structure", POPULATIONS)
def test_the_structure_and_the_classes_are_found(structure):
    rows, labels = POPULATIONS[structure].sample(400, 1)
    found = fit(rows)
    assert (found.g, found.family, found.covariance) == (POPULATIONS[structure].g, "normal", structure)
    assert agreement(found.labels, labels) > 0.85
    assert found.bic == found.candidates.bic.min()
    assert found.candidates.g.max() == found.g + 3
    assert not found.notes


@pytest.mark.parametrize("share_missing", [0, 0.15])
@pytest.mark.parametrize(("family", "nu"), [("t", 3), ("skew_normal", ()), ("skew_t", 3)])
def test_tails_and_skewness_are_not_taken_for_classes(family, nu, share_missing):
    skewness = [[0 if family == "t" else 4] * 3] * 2
    rows, labels = Mixture(family, [[0, 0, 0], [6, -5, 4]], [np.eye(3)] * 2, skewness, nu).sample(700, 1)
    rows[np.random.default_rng(1).random(rows.shape) < share_missing] = np.nan
    found = fit(rows)
    assert (found.g, found.family) == (2, family)
    assert agreement(found.labels, labels[found.rows]) > 0.85
    assert found.classify(rows).posterior == pytest.approx(found.posterior)


def test_gaps_that_depend_on_another_column_cause_no_bias():
    rows = Mixture("normal", [[0, 0]], [[[1, 0.8], [0.8, 1]]]).sample(2000, 1)[0]
    rows[rows[:, 0] > 0, 1] = np.nan
    found = fit(rows)
    assert (found.g, found.n_obs) == (1, 2000)
    assert found.model.locations[0] == pytest.approx([0, 0], abs=0.12)
    assert "incomplete rows" in found.notes[0]
    assert fit(rows, 1, "normal", missing="listwise").model.locations[0, 1] < -0.5


@pytest.mark.parametrize("imputed", [False, True])
def test_rounding_makes_no_classes_and_hides_none(imputed):
    rng = np.random.default_rng(1)
    labels = rng.integers(2, size=400)
    for shift, g in [(0, 1), (1.3, 2)]:
        rows = likert(3 + shift * (labels[:, None] - 0.5) + 0.8 * rng.normal(size=(400, 6)))
        if imputed:
            rows = np.where(rng.random(rows.shape) < 0.02, rows.mean(axis=0), rows)
        assert rounding_steps(rows) == pytest.approx(1)
        found = fit(rows)
        assert found.g == g
        assert any("allows for the rounding" in note for note in found.notes)


def test_flat_answers_make_no_classes(clusters):
    answers = np.random.default_rng(1).integers(1, 6, (1000, 3))
    found = fit(answers)
    assert found.g == 1
    assert "BIC alone would take" in found.notes[0]
    assert fit(answers, 3).g == 3
    assert fit(answers, "1-3").candidates.failure.isna().all()
    rows, labels = Mixture("normal", [[0, 0], [6, 6]], [np.eye(2)] * 2).sample(1000, 1)
    beside_classes = fit(np.column_stack([rows, answers[:, 0]]))
    assert agreement(beside_classes.labels, labels) == 1


@pytest.mark.parametrize("typo", [1234.5, 1e9 + 0.5])
def test_a_stray_outlier_adds_no_class(typo):
    for seed in range(3):
        rows, labels = Mixture("normal", [[0] * 3, [3] * 3], [np.eye(3)] * 2).sample(300, seed)
        rows[0] = typo
        found = fit(rows)
        assert found.g == 2
        assert agreement(found.labels, labels) > 0.9


def test_a_valley_in_one_rounded_column_does_make_classes():
    rows, labels = Mixture("normal", [[2, 3], [7, 3]], [np.eye(2) / 2] * 2).sample(300, 1)
    assert agreement(fit(rows.round()).labels, labels) > 0.95


def test_a_binary_column_makes_no_classes(clusters):
    rows, labels = clusters
    found = fit(np.column_stack([rows, np.random.default_rng(1).random(250) < 0.3]))
    assert (found.labels == labels).all()


def test_classes_that_rest_on_little_are_named(clusters):
    rng = np.random.default_rng(1)
    tiny = fit(np.vstack([clusters[0], rng.normal([14, -8], 1, (6, 2))]))
    assert "Class 3 rests on only 6 rows." in tiny.notes
    overlapping = Mixture("normal", [[0], [0]], [[[1]], [[5]]]).sample(2000, 1)[0]
    assert any("overlaps" in note for note in fit(overlapping, 2, "normal").notes)
    floor = np.column_stack([rng.normal(size=300), np.maximum(rng.normal(size=300), 0).round(1)])
    assert any("tied values alone" in note and "'x2'" in note for note in fit(floor, 2).notes)


def test_a_column_computed_from_others_is_named():
    height, weight = np.random.default_rng(1).normal([1.75, 75], [0.1, 12], (400, 2)).T
    found = fit({"height": height, "weight": weight, "bmi": weight / height**2}, 2)
    assert any("all but determine" in note and "'bmi'" in note for note in found.notes)


def test_what_is_given_is_kept(clusters):
    found = fit(clusters[0], "2-3", ["t", "skew_cn"], covariance=["EEE", "free"])
    tried = found.candidates
    assert (set(tried.g), set(tried.family)) == ({2, 3}, {"t", "skew_cn"})
    assert set(tried.covariance) == {"equal", "free"}
    assert set(fit(clusters[0], covariance="diagonal").candidates.family) == {"normal", "t"}
    assert set(fit(clusters[0], 2, "all").candidates.family) > {"skew_slash", "skew_cn", "skew_t"}


@pytest.mark.reference
@pytest.mark.parametrize("name", ["iris", "wine13", "thyroid", "faithful"])
def test_real_classes_are_found_about_as_well_as_by_mclust(name, reference):
    table = pd.read_csv(reference / "clusters" / f"{name}.csv")
    mclust = json.loads((reference / "clusters" / "mclust.json").read_text())[name]
    assert agreement(fit(table, exclude=["truth"]).labels, table.truth) > mclust["ari"] - 0.05


@pytest.mark.parametrize("g", [1, 2])
def test_copies_of_rows_make_no_classes(g):
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(100, 3)) + 6 * (np.arange(100) % g)[:, None]
    found = fit(np.repeat(rows, 3, axis=0))
    assert found.g == g
    assert "copied rows" in " ".join(found.notes)


def test_ties_by_chance_and_heaps_are_not_copies():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(300, 2))
    assert not copied_rows(rows.round(1)).any()
    assert not copied_rows(np.c_[rows[:, 0].round(1), rows[:, 1] > 0]).any()
    assert not copied_rows(rows * (np.arange(300) > 80)[:, None]).any()


def test_classes_that_share_out_a_flat_law_are_said_to_have_no_valley():
    found = fit(np.random.default_rng(0).uniform(size=(500, 1)), 2, "normal")
    assert any(note.startswith("No clear valley divides classes 1, 2") for note in found.notes)


def correlated(rng, n, p):
    return 0.7 * (rng.normal(size=(n, 1)) + rng.normal(size=(n, p)))


def with_some(rng, share, others, rows):
    return np.where(rng.random(rows.shape) < share, others, rows)


ONE_POPULATION = {
    "uniform": lambda rng: rng.random((400, 2)),
    "disc": lambda rng: (rows := rng.uniform(-1, 1, (700, 2)))[(rows**2).sum(axis=1) < 1],
    "log-normal": lambda rng: np.exp(correlated(rng, 400, 3)),
    "counts": lambda rng: rng.negative_binomial(1, 0.15, (300, 2)),
    "answers at their floor": lambda rng: likert(1.8 + 1.3 * correlated(rng, 500, 5)),
    "a ceiling": lambda rng: np.minimum(70 + 25 * correlated(rng, 400, 2), 100).round(),
    "imputed means": lambda rng: with_some(rng, 0.15, 0.0, correlated(rng, 300, 2)),
}


@pytest.mark.parametrize("shape", ONE_POPULATION)
def test_one_population_is_one_class_whatever_its_shape(shape):
    found = fit(ONE_POPULATION[shape](np.random.default_rng(0)))
    assert (found.g, found.converged) == (1, True)
    assert any(note.startswith("BIC alone would take") for note in found.notes)


@pytest.mark.parametrize("seed", range(4))
def test_a_modest_floor_under_sum_scores_makes_no_classes(seed):
    scores = np.clip(np.rint(6 + 6 * correlated(np.random.default_rng(seed), 500, 3)), 0, 27)
    assert fit(scores).g == 1


def test_a_row_of_small_classes_is_not_taken_for_one_flat_population():
    rng, centres = np.random.default_rng(0), np.outer(np.arange(200) % 4, [4, 0])
    found = [fit(centres + rng.normal(size=(200, 2))).g for _ in range(16)]
    assert found.count(4) >= 15


def test_the_search_goes_on_past_the_rows_of_a_grid_of_classes():
    rng = np.random.default_rng(0)
    found = [fit(5 * rng.integers(3, size=(270, 2)) + rng.normal(size=(270, 2))).g for _ in range(16)]
    assert found.count(9) >= 15


TWO_CLASSES = {
    "flat": lambda rng, z: rng.random((400, 2)) + 1.3 * z,
    "log-normal": lambda rng, z: np.exp(rng.normal(size=(400, 1)) + 4.5 * z),
    "overlapping": lambda rng, z: rng.normal(size=(400, 1)) + 3 * z,
    "beside amounts": lambda rng, z: np.c_[rng.normal(size=(400, 2)) + 3.2 * z, rng.lognormal(size=(400, 2))],
    "answers at their floor": lambda rng, z: likert(1.3 + 1.3 * z + 0.8 * rng.normal(size=(400, 5))),
    "zeros apart": lambda rng, z: rng.normal(50, 5, (400, 2)) * z,
}


@pytest.mark.parametrize("shape", TWO_CLASSES)
def test_two_classes_stay_two_whatever_their_shape(shape):
    rng = np.random.default_rng(0)
    labels = rng.integers(2, size=400)
    found = fit(TWO_CLASSES[shape](rng, labels[:, None]))
    assert found.g == 2
    assert agreement(found.labels, labels) > 0.65
    assert found.candidates.bic.min() > found.bic - 2


def test_a_rare_class_in_large_data_is_not_taken_for_outliers():
    rare = np.arange(30_000) < 15
    rows = np.random.default_rng(2).normal(size=(30_000, 3)) + 6 * rare[:, None]
    assert (fit(rows, "1-2", ["normal", "t"]).labels == rare).all()


def test_a_chain_needs_more_than_a_shape_for_its_classes():
    rng = np.random.default_rng(0)
    assert fit(rng.random((400, 1)), markov=True).g == 1
    regimes = np.cumsum(rng.random((400, 1)) < 0.03, axis=0) % 2
    assert fit(rng.normal(size=(400, 1)) * (1 + 2 * regimes), markov=True).g == 2


def test_the_numbers_of_classes_that_are_named_are_kept():
    rows = np.random.default_rng(0).random((400, 2))
    assert [fit(rows, g, "normal").g for g in (3, "2-5", "1-5")] == [3, 2, 1]


def test_errors_of_arithmetic_do_not_hide_the_rounding():
    rng = np.random.default_rng(0)
    before = rng.normal(20, 5, (300, 2)).round(1)
    change = (before + 0.1 * rng.integers(-2, 3, before.shape)).round(1) - before
    assert len(np.unique(change)) > 5
    assert rounding_steps(change) == pytest.approx(0.1)


def test_the_work_on_the_winner_is_limited_unless_max_iter_is_given(monkeypatch):
    monkeypatch.setattr("simstudy.mixture.staged.search.FINAL_WORK", 0)
    monkeypatch.setattr("simstudy.mixture.staged.search.LEAST_FINAL_STEPS", 3)
    rows = np.random.default_rng(0).lognormal(size=(300, 1))
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        assert not fit(rows, 3, "normal", covariance="free").converged
    assert fit(rows, 3, "normal", covariance="free", max_iter=2000).converged
