import numpy as np
import pandas as pd
import pytest

from simstudy.data import observations


def table(ids):
    return pd.DataFrame(np.random.default_rng(0).normal(size=(len(ids), 2)), columns=["a", "b"]).assign(
        id=ids
    )


def test_a_distinct_id_labels_the_rows_and_a_repeated_one_does_not():
    assert observations(table([17, 4, 9, 30])).labels.tolist() == [17, 4, 9, 30]
    assert observations(table([17, 4, 9, 30]), columns=["a"]).labels.tolist() == [17, 4, 9, 30]
    assert observations(table([17, 17, 9, 9])).labels.tolist() == [1, 2, 3, 4]


def test_a_total_under_the_ids_is_not_an_observation():
    seen = observations(table(["1", "2", "3", "4", "Total"]))
    assert (seen.names, len(seen.values)) == (("a", "b"), 4)


@pytest.mark.parametrize("last", [["Total"], ["Mean", "SD"], ["n", "MEAN:", "Std. dev."]])
def test_summary_rows_are_left_out_whichever_columns_are_chosen(last):
    frame = table([*"uvuvuv", *last])
    seen = observations(frame, columns=["a", "b"])
    np.testing.assert_array_equal(seen.values, frame[["a", "b"]][:6])
    assert len(seen.notes) == len(last)


@pytest.mark.parametrize("labels", [["mean", "median"] * 3, [*"ijklm", "n"], ["ann", "bo", "cy", "Max"]])
def test_a_label_that_only_looks_like_a_summary_stays(labels):
    assert len(observations(table(labels), columns=["a", "b"]).values) == len(labels)


def test_values_far_from_zero_are_not_taken_for_a_row_of_means():
    values = 1e9 + np.random.default_rng(0).normal(size=(50, 3))
    assert len(observations(values).values) == 50
    with pytest.raises(ValueError, match="the last row is the mean"):
        observations(np.vstack([values, values.mean(axis=0)]))
