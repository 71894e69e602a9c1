"""`check` on any model: the answers, their witnesses, and what data add."""

import numpy as np
import pandas as pd
import pytest

from simstudy.identifiability import check, is_identified
from simstudy.identifiability.generic import decide_model
from simstudy.identifiability.generic.rivals import find_witness
from simstudy.sem.local_rank import local_rank
from simstudy.sem.reading import read_model
from tests.sem.models import CASES, MODELS, model_named, options_of

WEAK = "A =~ x1 + x2 + x3 + x4; B =~ x5 + x6 + x7 + x8; C =~ x9 + x10 + x11 + x12"


def moments_of(solution, model):
    """The observed moments, by the textbook's formulas."""
    if "loadings" in solution:
        return solution["loadings"] @ solution["phi"] @ solution["loadings"].T + solution["theta"]
    observed = np.arange(len(solution["paths"])) % len(model.nodes) < len(model.variables)
    effects = np.linalg.inv(np.eye(len(observed)) - solution["paths"])[observed]
    return np.hstack([effects @ solution["covariances"] @ effects.T, effects @ solution["intercepts"]])


@pytest.mark.parametrize("name", MODELS)
def test_textbook_models_get_their_answers(name):
    case = MODELS[name]
    result = check(model=case["syntax"], groups=case.get("groups"), **options_of(name))
    assert (result.generic, result.df) == (case["verdict"], case["df"])
    assert (
        is_identified(0, 0, model=model_named(name)) == (case["verdict"] == "identified")
        or name == "mtmm_ctcm"
    )
    if case["verdict"] == "infinite":
        assert list(result.undetermined) == case["free_to_move"]
    if case["verdict"] != "identified":
        first, second = (moments_of(each, model_named(name)) for each in result.witness)
        np.testing.assert_allclose(first, second, atol=1e-9, rtol=0)
        table = result.table().set_index("parameter")
        differing = table.index[abs(table["first"] - table["second"]) > 1e-5]
        assert len(differing) and set(differing) <= set(result.undetermined)
    assert f"df = {case['df']}" in str(result)


def test_random_path_models_agree_with_a_numerical_rank_and_a_search_for_rivals():
    rng, answers = np.random.default_rng(0), set()
    for _ in range(25):
        pairs = [(i, j) for i in range(4) for j in range(4) if i != j]
        lines = [f"v{i} ~ v{j}" for i, j in pairs if rng.random() < (0.45 if i > j else 0.12)]
        lines += [f"v{i} ~~ v{j}" for i, j in pairs if i < j and rng.random() < 0.15]
        model = read_model("; ".join([*lines, "v0 ~~ v0"]))
        answer = decide_model(model, details=False).answer
        point = np.where(model.is_variance[model.leaders], 1, 0) + rng.uniform(0.1, 0.4, model.n_parameters)
        assert (answer == "infinite") == (local_rank(model, point).rank < model.n_parameters)
        if answer == "identified" and answer not in answers:
            assert find_witness(model, rng, nearby=False) is None
        answers.add(answer)
    assert answers >= {"identified", "infinite"}


@pytest.mark.parametrize(
    ("more", "answer"),
    [
        ("", "identified"),
        ("; G =~ A + B", "infinite"),
        ("; A ~~ 0*A + 0*B", "infinite"),
        ("; x6 ~ B + x1; x6 ~~ x1", "infinite"),
    ],
)
def test_spare_indicators_change_no_answer(more, answer):
    text = "A =~ x1 + x2 + x3 + x4 + x5 + x6; B =~ y1 + y2 + y3 + y4 + y5 + y6; z ~ B"
    assert decide_model(read_model(text + more), details=False).answer == answer


def test_the_command_reads_options_and_draws_any_model(cli):
    found = cli("check", "--model", MODELS["second_order_2"]["syntax"], "--json", "--plot", "w.png").json
    assert (found["generic"], found["df"], found["undetermined"][0]) == ("infinite", 7, "G=~F2")
    growth = cli("check", "--model", MODELS["growth_linear"]["syntax"], "--growth", "--json").json
    assert (growth["generic"], growth["df"], growth["reason"]) == ("identified", 5, "no_test")
    assert "only with --model" in cli("check", "-n", 5, "-k", 1, "--std-lv").err


@pytest.mark.parametrize("model", [WEAK, WEAK.replace("x1 + x2 + x3 + x4", "x4 + x1 + x2 + x3")])
def test_an_item_with_no_loading_does_not_stand_in_the_way(model):
    result = check(pd.read_csv(CASES / "weak_item.csv"), model=model)
    assert result.verdict == "identified" and result.p_value < 1e-6


@pytest.mark.parametrize(
    "model",
    [
        "A =~ x1 + x2 + x4; B =~ x5 + x6 + x7; A ~~ 0*B",  # only two indicators of A work
        "A =~ x1 + x2 + x3 + x4; B =~ x5 + x6 + x7; x1 + x2 + x3 ~~ x5 + x6 + x7",  # only x4 gives A ~~ B
        "A =~ x1 + x2 + x3 + x4 + x9; B =~ x5 + x6 + x7 + x9; x9 ~~ x1 + x2 + x3",  # only x4 gives A =~ x9
    ],
)
def test_a_proof_cannot_rest_on_an_item_with_no_loading(model):
    result = check(pd.read_csv(CASES / "weak_item.csv"), model=model)
    assert (result.generic, result.certified) == ("identified", False)


def test_without_a_test_data_give_the_rank_at_the_estimates():
    model, covariance = (
        MODELS["instrument"]["syntax"],
        np.array([[1, 0.5, 0.4], [0.5, 1, 0.1], [0.4, 0.1, 1]]),
    )
    strong = check(pd.DataFrame(covariance, columns=[*"xyz"]), model=model, n_obs=200)
    assert (strong.verdict, strong.generic, strong.reason) == ("not_shown", "identified", "no_test")
    assert strong.to_dict()["rank"] == 6 and "no test from data" in " ".join(str(strong).split())
    covariance[2, :2] = covariance[:2, 2] = 0
    idle = check(pd.DataFrame(covariance, columns=[*"xyz"]), model=model, n_obs=200)
    assert idle.local_rank == (5, ("y~x", "x~~y", "y~~y")) and "NOT AT THESE ESTIMATES" in idle.headline
