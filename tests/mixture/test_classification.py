"""The classification study."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from scipy import stats

import simstudy
from simstudy.engine.design.study import Settings
from simstudy.mixture import FAMILIES
from simstudy.studies import classification, find_study


def cell(**changes):
    typed = {name: axis.default for name, axis in classification.axes.items()} | {"N": 100} | changes
    values = {name: classification.axes[name].parse(value) for name, value in typed.items()}
    return Settings(repr(typed), classification.resolve({"n_obs": values.pop("N")} | values))


def run(folder, replicates, **grid):
    design = {"study": "classification", "replicates": replicates, "grid": grid}
    return simstudy.run(design, out=str(folder), workers=1, report=False)


@pytest.mark.parametrize("family", FAMILIES)
def test_classes_have_identity_covariance_and_the_stated_separation(family):
    mixture = classification.population(cell(family=family, p=3, g=3, separation=2, persistence=0.7))
    assert mixture.covariances == pytest.approx(np.array([np.eye(3)] * 3))
    assert np.linalg.norm(np.diff(mixture.means, axis=0), axis=1) == pytest.approx(2)
    assert mixture.weights @ mixture.transition == pytest.approx(mixture.weights)
    assert np.sort(np.linalg.eigvals(mixture.transition).real) == pytest.approx([0.7, 0.7, 1])


def test_the_adjusted_rand_index():
    assert classification.adjusted_rand(np.array([[0, 7], [4, 0]])) == 1
    assert classification.adjusted_rand(np.array([[2, 1, 0], [0, 1, 2]])) == pytest.approx(8 / 33)


def test_errors_are_near_bayes_rate_for_normal_classes(tmp_path):
    grid = {"family": "normal", "N": 500, "imbalance": 1, "separation": 4, "method": ["normal", "kmeans"]}
    summary = run(tmp_path, 20, **grid).summary.query("measure == 'misclassification'")
    assert len(summary) == 2
    assert (abs(summary.estimate - stats.norm.sf(2)) < 4 * summary.mcse).all()


def test_symmetry_and_independence_both_cost(tmp_path):
    methods = ["normal", "skew_t", "skew_t_markov"]
    summary = run(tmp_path, 10, N=500, persistence=0.8, method=methods, starts=4).summary
    errors = summary.query("measure == 'misclassification'").set_index("method").estimate
    assert errors["normal"] > errors["skew_t"] > errors["skew_t_markov"]


def test_the_right_structure_classifies_best(tmp_path):
    structures = ["equal", "proportional", "auto"]
    grid = {"family": "normal", "spread": 3, "p": 6, "N": 120, "method": "normal", "covariance": structures}
    found = run(tmp_path, 10, **grid)
    errors = found.summary.query("measure == 'misclassification'").set_index("covariance").estimate
    assert errors["equal"] > 2 * max(errors["proportional"], errors["auto"])
    assert set(simstudy.load(found).query("covariance == 'auto'").chosen) == {"normal, diagonal"}


def test_a_method_and_a_population_can_be_added(tmp_path):
    study = simstudy.extend(
        "classification",
        methods={"sign": lambda sample: {"labels": sample.rows[:, 0] < 0}},
        population=lambda: {"means": [[-1, 0], [1, 0]], "covariances": [np.eye(2)] * 2},
    )
    design = {"study": study, "replicates": 20, "grid": {"N": 200, "method": ["sign", "kmeans"]}}
    summary = simstudy.run(design, out=str(tmp_path), workers=1, report=False).summary
    sign = summary.query("measure == 'misclassification' and method == 'sign'").iloc[0]
    assert abs(sign.estimate - stats.norm.sf(1)) < 4 * sign.mcse


def test_an_arm_does_not_depend_on_the_others():
    design = cell(family="skew_normal", N=1500, separation=6)
    data = classification.generate(np.random.default_rng(1), design)
    arms = [
        Settings(name, {"method": name, "starts": 2, "covariance": "unpenalised"})
        for name in ("kmeans", "bic", "skew_normal")
    ]
    together = classification.analyse(data, design, arms, np.random.default_rng(2))
    assert together == [
        classification.analyse(data, design, [arm], np.random.default_rng(2))[0] for arm in arms
    ]
    assert [result["true_family"] for result in together] == [None, True, None]


def test_impossible_cells_are_refused(cli):
    assert cli("run", "classification", "--dry-run", "grid.N=7").status == 2
    refused = cli("run", "classification", "--dry-run", "grid.family={kind: t, df: 2}")
    assert "no finite covariance" in refused.err


def test_a_run_of_an_earlier_release_resumes_unless_it_needs_penalised_fits(tmp_path):
    def extended(study, replicates, **arms):
        grid = {"N": 60, "family": "skew_t", "skewness": 5, "separation": 3, "persistence": 0} | arms
        return simstudy.run(study, out=tmp_path, replicates=replicates, grid=grid, workers=1, report=False)

    released = replace(find_study("classification"), revisions=[])
    extended(released, 1, method=["normal", "kmeans"], covariance=["unpenalised", "equal"])
    resume = partial(extended, "classification", 2)
    assert resume(method="normal", covariance="unpenalised").computed == 1
    assert resume(method="kmeans", covariance="equal").computed == 1
    with pytest.raises(simstudy.InputError, match=r"covariance=equal.*converges by other steps"):
        resume(method="normal", covariance="equal")
