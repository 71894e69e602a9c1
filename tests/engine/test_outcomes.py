"""Turning what a study returns into rows."""

import tracemalloc

import numpy as np
import pytest

from simstudy.engine.simulate.outcomes import Outcome, snapshot, tabulate


def test_one_long_text_does_not_widen_the_others():
    singles = [Outcome({"note": text}) for text in ["x" * 100_000, *["short\0"] * 200]]
    tracemalloc.start()
    notes = tabulate(singles, {"note": "str"})["note"]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 5e6 and notes.to_pylist() == [single.result["note"] for single in singles]


@pytest.mark.parametrize("dtype", ["bool", "int", "float", "str"])
def test_a_row_does_not_depend_on_its_neighbours(dtype):
    values = [True, 2, 2.5, np.nan, None, "text", np.ma.masked, np.float32(0.1), [1, 2], 10**30, np.ones(1)]
    results = [
        {"x": "bad \udc80"},
        *({"x": value} for value in values),
        {"y": 1},
        3,
        ValueError("bad \udc80"),
    ]
    singles = [Outcome(snapshot(result)) for result in results]
    alone = [tabulate([each], {"x": dtype}).to_pylist()[0] for each in singles]
    assert repr(tabulate(singles * 2, {"x": dtype}).to_pylist()) == repr(alone * 2)
