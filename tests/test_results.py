"""The contract that the result of every check and fit keeps."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

from simstudy import InputError, factor, identifiability, mixture, regression, sem
from simstudy.factor.populations import simple
from simstudy.files import read_table

NAMES = ["a<b>", *"cdefghi"]
MODEL = "F =~ c + e + g + i; G =~ d + f + h; F ~ G"
CALLS = {
    "check": (["check", "-k", 2], identifiability.check, {"k": 2}),
    "factor": (["fit", "factor", "-k", 2], factor.fit, {"k": 2}),
    "range of k": (["fit", "factor", "-k", "1-3"], factor.fit, {"k": "1-3"}),
    "confirmatory": (
        ["fit", "factor", "--model", "F =~ c + e + g + i"],
        factor.fit,
        {"model": "F =~ c + e + g + i"},
    ),
    "pca": (["fit", "pca"], factor.pca, {}),
    "sem": (["fit", "sem", "--model", MODEL], sem.fit, {"model": MODEL}),
    "mixture": (["fit", "mixture", "-g", 2, "--family", "normal"], mixture.fit, {"g": 2, "family": "normal"}),
    "regression": (["fit", "regression", "--response", "i"], regression.fit, {"response": "i"}),
}


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    rng = np.random.default_rng(0)
    values = rng.normal(size=(300, 2)) @ [[1, 0.4], [0, 1]] @ simple(8, 2).T + 0.8 * rng.normal(size=(300, 8))
    path = tmp_path_factory.mktemp("contract") / "data.csv"
    pd.DataFrame(values, columns=NAMES).to_csv(path, index=False)
    return path


@pytest.fixture(scope="module", params=CALLS)
def case(request, path):
    words, function, keywords = CALLS[request.param]
    return [*words, path], function(read_table(path), **keywords)


def test_printing_and_to_dict_give_what_the_command_does(case, cli):
    words, result = case
    assert f"{result}\n" == cli(*words).out
    # A command may fit without compiling, which rounds differently.
    found = json.loads(json.dumps(result.to_dict(), allow_nan=False), parse_float=nearly)
    assert found == cli(*words, "--json").json


def nearly(number):
    return pytest.approx(float(number), rel=1e-6, abs=1e-9)


def test_the_same_things_have_the_same_names(case):
    _, result = case
    assert set(result.variables) <= set(NAMES) and result.n_obs == 300
    assert isinstance(result.table(), pd.DataFrame) and len(result.table())
    assert all(isinstance(label, str) for label in result.table().columns)
    assert isinstance(result.plot(), Figure)
    assert getattr(result, "converged", True) and np.isfinite(getattr(result, "loglik", 0))


def test_a_notebook_shows_tables_in_which_names_stay_text(case):
    page = case[1]._repr_html_()
    assert "<table" in page and NAMES[0] not in page


def test_a_notebook_shows_a_figure_without_pyplot(case):
    assert case[1].plot()._repr_png_().startswith(b"\x89PNG")


def test_a_result_equals_its_copy_and_nothing_else(case):
    _, result = case
    assert pickle.loads(pickle.dumps(result)) == result != "other"


@pytest.mark.parametrize("name", CALLS)
def test_a_misspelt_keyword_gets_a_suggestion(name, path):
    _, function, keywords = CALLS[name]
    with pytest.raises(InputError, match=r"unknown keyword 'exlude'\. Did you mean 'exclude'"):
        function(read_table(path), exlude=NAMES, **keywords)
