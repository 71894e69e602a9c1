"""A failed replicate is a row, and an arm that only fails is given up."""

import warnings
from collections import namedtuple
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from simstudy import InputError
from simstudy.api.preparing import prepare
from tests.engine.toys import PLAIN, run, study, summary

pytestmark = pytest.mark.usefixtures("in_this_process")  # test_promises.py has workers


def test_failures_are_rows_that_are_counted_and_not_redrawn():
    finished = run(PLAIN, "out", "grid.N=5", replicates=200)
    rows = finished.rows().set_index(["method", "replicate"])
    failed = rows.loc["flaky", "error"].notna()
    assert 15 < failed.sum() < 50
    assert {*rows["error"].dropna()} == {"ArithmeticError: flaky gave way"}
    assert rows.loc["flaky", "estimate"].equals(rows.loc["mean", "estimate"].mask(failed))
    assert finished.summary.query("measure == 'failures'")["estimate"].tolist() == [0, failed.sum()]
    assert run(PLAIN, "out", "grid.N=5", replicates=200).computed == 0


def test_an_arm_that_only_fails_stops_early_and_says_why(caplog):
    finished = run(PLAIN, "out", "grid.method=mean,broken", replicates=300)
    assert finished.rows().groupby("method").size().to_dict() == {"broken": 400, "mean": 600}
    for phrase in ("Gave up on 2 of 4", "ArithmeticError: broken gave way", "N=9 method=broken", "replay"):
        assert phrase in caplog.text


def test_an_arm_that_succeeds_once_in_twenty_is_not_given_up():
    toy = study(
        lambda rng: rng.random(), lambda u: {"x": u if u < 0.05 else np.nan}, axes={"copy": [*range(20)]}
    )
    assert {*run(toy, "out", replicates=210).design["replicates"]} == {210}
    design, _ = prepare(toy, (), {})
    assert 0.95 ** design.study.probe(next(iter(design.cells))) < 1e-4


def test_an_arm_that_raises_in_half_its_blocks_is_not_given_up():
    def analyse(draws):
        if draws[0] < 0.5:
            raise ArithmeticError("singular")
        return {"x": draws}

    toy = study(lambda rng, size: rng.random(size), analyse, axes={"copy": [*range(20)]}, block_size=200)
    assert {*run(toy, "out", replicates=4000).design["replicates"]} == {4000}


def test_giving_up_does_not_depend_on_earlier_runs():
    def analyse(x):
        return {"x": x if x > 2.7 else np.nan}

    toy = study(analyse=analyse, axes={"cell_number": list(range(8))})
    fresh = run(toy, "fresh", replicates=260)
    assert {*fresh.design["replicates"]} == {200, 260}
    for replicates in (1, 70, 225, 290, 260):
        run(toy, "steps", replicates=replicates)
    assert summary("steps") == summary(fresh)


@pytest.mark.parametrize(("methods", "status"), [("broken", 1), ("broken,mean", 0)])
def test_the_command_fails_if_every_row_did(cli, methods, status):
    Path("toy.py").write_text(Path(PLAIN).read_text() + "\ncolumns = {'estimate': float, 'positive': bool}")
    for _ in range(2):
        printed = cli("run", "toy.py", f"grid.method={methods}", "replicates=30", "report=false")
        assert printed.status == status
        assert "Every replicate failed in 2 of" in printed.err
        assert "broken gave way" in printed.err


def test_one_arm_of_several_analysed_together_fails_alone():
    def analyse(x, arms):
        if any(arm.m == 3 for arm in arms):
            warnings.warn("shaky", stacklevel=1)
        return [{"x": 1 / (arm.m - 2)} for arm in arms]

    rows = run(study(analyse=analyse, methods={"m": [1, 2, 3]}), "out", replicates=1).rows()
    assert rows["error"].notna().tolist() == [False, True, False]
    assert rows["warning"].notna().tolist() == [False, False, True]


@pytest.mark.parametrize(
    ("toy", "message"),
    [
        (study(analyse=lambda x: 1 / 0), "ZeroDivisionError"),
        (study(analyse=lambda x: {"replicate": x}), "rename it"),
    ],
)
def test_a_study_that_cannot_work_is_refused_before_a_folder_is_made(toy, message):
    with pytest.raises(InputError, match=message):
        run(toy, "out")
    assert not Path("out").exists()


Pair = namedtuple("Pair", "first second")


@pytest.mark.parametrize(
    ("wrap", "unwrap"),
    [
        (lambda x: Pair(x, 0), lambda data: data.first),
        (lambda x: SimpleNamespace(x=[x]), lambda data: data.x[0]),
        (lambda x: (each for each in [x]), next),
    ],
)
def test_an_arm_that_alters_its_data_does_not_reach_the_next(wrap, unwrap):
    def analyse(data):
        x = unwrap(data)
        x += 1
        return {"x": x[0]}

    rows = run(study(lambda rng: wrap(rng.random(2)), analyse, methods={"m": [1, 2, 3]}), "out").rows()
    assert rows["x"].between(1, 2).all()
    assert (rows.groupby("replicate")["x"].nunique() == 1).all()


def test_a_missing_file_stops_the_run_and_is_not_stored_as_failures():
    toy = study(analyse=lambda x: {"x": x + float(Path("shift.txt").read_text())})
    Path("shift.txt").write_text("1")
    run(toy, "out", replicates=30)
    Path("shift.txt").rename("away.txt")
    with pytest.raises(InputError, match=r"cannot work on this machine.*shift\.txt"):
        run(toy, "out")
    Path("away.txt").rename("shift.txt")
    assert run(toy, "out").rows()["error"].isna().all()


@pytest.mark.parametrize("later", ["a,b", "b"])
def test_methods_that_return_other_names_are_refused_in_any_order(later):
    toy = study(analyse=lambda x, m: {"x": x, m: x}, methods={"m": ["a", "b"]})
    with pytest.raises(InputError, match="same names"):
        run(toy, "fresh")
    run(toy, "steps", "grid.m=a")
    with pytest.raises(InputError, match="same names"):
        run(toy, "steps", f"grid.m={later}")
