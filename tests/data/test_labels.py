import numpy as np
import pandas as pd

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
