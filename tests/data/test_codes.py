"""Codes for missing values stop the analysis until they are declared, and real values do not."""

import re

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from simstudy.data import observations
from simstudy.data.implausible import implausible_codes
from simstudy.errors import InputError

ANSWERS = [1, 2, 3, 4, 5] * 4


@pytest.mark.parametrize(
    ("values", "codes"),
    [
        *[(ANSWERS, [code]) for code in (-9, -99, -999, 9, 99, 999, 9999)],
        *[(ANSWERS, [code]) for code in (77, 88, 98, 998, -1, -7, -8)],
        (ANSWERS, [-2, -1]),
        (ANSWERS, [-1, 9]),
        ([-3, -2, -1, 0, 1, 2, 3] * 3, [9]),
        ([-3, -2, -1, 1, 2, 3] * 4, [9]),
        ([0, *ANSWERS], [88]),
        (ANSWERS, [-99, 999]),
        (ANSWERS, [8, 9]),
        (ANSWERS, [98, 99]),
        (ANSWERS, [-9, -8]),
        (ANSWERS, [99, 666]),
        (ANSWERS, [9, 98]),
        ([*ANSWERS, 2.5], [9]),
        (ANSWERS, [-(2**31)]),
        (list(range(0, 90_000, 5000)), [-(2**31)]),
        ([0.5, 1.25, 2.5] * 5, [10**15]),
        (list(range(18, 66, 2)), [99]),
        (list(range(0, 90_000, 5000)), [-9]),
        ([-2.5, 0.1, 1.7] * 5, [-99]),
    ],
)
def test_a_code_stops_until_it_is_declared(values, codes):
    frame = pd.DataFrame({"a": [*values, *codes]})
    with pytest.raises(InputError, match=f"{codes[-1]} in 'a'.*na='{re.escape(','.join(map(str, codes)))}'"):
        observations(frame)
    assert_array_equal(observations(frame, na=codes).values[:, 0], values)
    assert observations(frame, na="none").dropped == 0


@pytest.mark.parametrize(
    "values",
    [
        [*range(1, 10)] * 2,
        [*range(0, 100, 3)] * 2,
        [-9, -7, 0, 4, 8],
        [0.5, 2.5, 9],
        [9, 12, 15, 12],
        [96, 97, 98, 99] * 5,
        [-3, -2, -1, 1, 2, 3] * 5,
        [-1, 0, 1, 2, 3] * 5,
        [-1, 1] * 15,
        [4, 9] * 15,
        [0.5, 1.25, 2.5, 123456.7],
        [0] * 20 + list(range(200, 900, 35)),
        [*range(18, 50), 88] * 2,
    ],
)
def test_a_real_value_is_not_taken_for_a_code(values):
    assert observations({"a": values}).dropped == 0


def test_declaring_one_code_does_not_excuse_another():
    frame = pd.DataFrame({"a": [*ANSWERS, -99, 999]})
    with pytest.raises(InputError, match="999 in 'a'"):
        observations(frame, na=-99)
    assert observations(frame, na="-99,none").values.max() == 999


@pytest.mark.parametrize("na", [["a=9"], {"A": 9}])
def test_a_code_can_be_confined_to_some_columns(na):
    frame = pd.DataFrame({"a": [9, *ANSWERS], "schooling": np.resize([12, 9, 16], 21)})
    assert_array_equal(observations(frame, na=na).values, frame[1:])
    assert frame.a[0] == 9


def test_repeated_nines_after_a_seven_point_scale_are_noticed():
    rng = np.random.default_rng(1)
    for _ in range(50):
        assert implausible_codes(np.append(rng.integers(1, 8, 100), [9.0, 9.0])) == [9]


def test_one_nine_after_a_five_point_scale_is_noticed_however_rare_the_top_answer():
    assert implausible_codes(np.repeat([1, 2, 3, 4, 5, 9.0], [10, 30, 40, 16, 3, 1])) == [9]


@pytest.mark.parametrize("draw", [lambda rng: rng.poisson(3, 100), lambda rng: rng.standard_cauchy(100)])
def test_valid_columns_are_hardly_ever_asked_about(draw):
    """At 1 sample of three columns in 1,000, 3,000 columns have 1 refusal, and over 5 once in 1,700 seeds."""
    rng = np.random.default_rng(2)
    assert sum(bool(implausible_codes(draw(rng).astype(float))) for _ in range(3000)) <= 5
