import numpy as np
import pytest

from simstudy.errors import InputError
from simstudy.mixture import FAMILIES
from simstudy.studies._distributions import AXIS, standardised


@pytest.mark.parametrize("kind", [*FAMILIES, {"kind": "skew_t", "df": 12, "skewness": -2}], ids=str)
def test_rows_have_mean_zero_and_identity_covariance(kind):
    rows = standardised(AXIS.parse(kind), np.random.default_rng(1), (1, 100_000, 3))[0]
    products = rows[:, :, None] * rows[:, None, :] - np.eye(3)
    for terms in (rows, products):
        assert (abs(terms.mean(axis=0)) < 4 * terms.std(axis=0) / np.sqrt(len(rows))).all()


def test_every_variable_is_skewed():
    cubes = standardised(AXIS.parse("skew_normal"), np.random.default_rng(2), (1, 100_000, 3))[0] ** 3
    assert (cubes.mean(axis=0) > 8 * cubes.std(axis=0) / np.sqrt(len(cubes))).all()


@pytest.mark.parametrize(
    "typed", [{"kind": "t", "df": 2}, {"kind": "skew_t", "df": 1}, {"kind": "skew_slash", "nu": 1}]
)
def test_an_infinite_covariance_is_refused(typed):
    with pytest.raises(InputError, match="no finite covariance"):
        AXIS.parse(typed)
