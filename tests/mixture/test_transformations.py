"""A transformed column's likelihood must be a true one, or it could not be set against a mixture's."""

import numpy as np
import pytest
from scipy import stats

from simstudy.mixture.transformations import joined, most_normal


def loglik(transformed):
    rows = transformed.values.reshape(len(transformed.values), -1)
    law = stats.multivariate_normal(rows.mean(axis=0), np.cov(rows.T))
    return law.logpdf(rows).sum() + transformed.log_jacobian


@pytest.mark.parametrize(
    "law", [stats.uniform(), stats.lognorm(1), stats.expon(), stats.beta(5, 1), stats.t(4)]
)
def test_a_column_gets_about_the_likelihood_of_its_true_law(law):
    rng = np.random.default_rng(0)
    column = law.rvs(2000, rng)
    found = most_normal(column, 1e-12, rng.random(2000))
    assert -0.015 * 2000 < loglik(found) - law.logpdf(column).sum() < 8


def test_correlated_answers_get_about_the_likelihood_of_their_table():
    rng = np.random.default_rng(0)
    answers = np.digitize(rng.normal(size=(3000, 1)) + rng.normal(size=(3000, 2)), [0.5, 1.5]).astype(float)
    columns = [most_normal(column, 1.0, rng.random(3000)) for column in answers.T]
    found = joined(columns, np.ones(answers.shape, bool), np.zeros(3000, int), rng)
    counts = np.unique(answers, axis=0, return_counts=True)[1]
    assert np.corrcoef(found.values.T)[0, 1] == pytest.approx(0.5, abs=0.06)
    assert -0.04 * 3000 < loglik(found) - counts @ np.log(counts / 3000) < 0
