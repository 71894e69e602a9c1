"""Every estimator, rotation and test, against R on simulated data. `from_r/make.R` wrote the files."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from simstudy import factor

FOLDER = Path(__file__).parent / "from_r"
VALUES = json.loads((FOLDER / "values.json").read_text(encoding="utf-8"))


def data(name):
    return pd.read_csv(FOLDER / f"{name}.csv")


def arrangement(theirs, ours):
    """The signed permutation that puts their columns in our order and signs."""
    return np.linalg.lstsq(np.array(theirs), ours)[0].round()


@pytest.mark.parametrize("compiled", [True, False])
@pytest.mark.parametrize("name", VALUES["cases"])
def test_a_fit_agrees(name, compiled):
    case = VALUES["cases"][name]
    result = factor.fit(data(case["data"]), **case["options"], compiled=compiled)
    expected = {key: np.array(value) for key, value in case["expected"].items()}
    if "k" in case["options"] and "loadings" in expected:
        turn = arrangement(expected["loadings"], result.loadings)
        expected["loadings"] = expected["loadings"] @ turn
        if "loading_se" in expected:
            expected["loading_se"] = expected["loading_se"] @ abs(turn)
        if "factor_correlations" in expected:
            expected["factor_correlations"] = turn.T @ expected["factor_correlations"] @ turn
    assert result.converged
    for key, value in expected.items():
        # lavaan's own standard errors of rotated loadings move by 2% with its random starts.
        rotated = key == "loading_se" and "k" in case["options"]
        assert_allclose(getattr(result, key), value, 0.025 if rotated else 1e-6, 2e-5, err_msg=key)


@pytest.mark.parametrize("method", ["regression", "bartlett"])
def test_scores_agree(method):
    scores = factor.fit(data("heavy"), 3, rotation="none").scores(method)
    assert_allclose(scores[:5], VALUES["scores"][method], atol=1e-4)


@pytest.mark.parametrize("on", ["correlation", "covariance"])
def test_principal_components_agree(on):
    result, expected = factor.pca(data("heavy"), on=on), VALUES["pca"][on]
    signs = arrangement(expected["eigenvectors"], result.eigenvectors)
    assert_allclose(result.eigenvalues, expected["eigenvalues"], rtol=1e-6)
    assert_allclose(result.eigenvectors, expected["eigenvectors"] @ signs, atol=1e-6)
    assert_allclose(result.scores()[:5], expected["scores"] @ signs, atol=1e-6)
