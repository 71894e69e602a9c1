"""`status`, `replay` and `--dry-run`."""

from pathlib import Path

import numpy as np
import pytest

import simstudy
from simstudy import InputError
from simstudy.api import dry_run as forecasting
from simstudy.engine.simulate import replicates as simulate
from tests.engine.toys import BLOCKS, PLAIN, run, snapshot, stored, study

pytestmark = pytest.mark.usefixtures("in_this_process")  # test_promises.py has workers


def test_status_counts_what_is_on_disk(cli):
    run(PLAIN, "out", "grid.method=mean,flaky,broken", replicates=300, shard="1/2")
    rows, before = stored("out"), snapshot("out")
    found = cli("status", "out", "--json").json
    assert (found["done"], found["failed"]) == (len(rows), rows["error"].count())
    assert (found["rows"], found["missing"], found["finished"]) == (1600, 1600 - len(rows), False)
    printed = cli("status", "out").out
    for phrase in ("not finished", "Gave up on 2 of 6", "flaky gave way", "simstudy run out"):
        assert phrase in printed
    assert snapshot("out") == before


def test_status_follows_the_current_design():
    run(PLAIN, "out", replicates=200)
    rows, state = run(PLAIN, "out", replicates=30).rows(), simstudy.status("out")
    assert (state.finished, state.done, state.failed) == (True, 120, rows["error"].count())
    firsts = rows.dropna(subset="error").groupby("n_obs")["replicate"].min()
    assert state.groups["first_failed"].dropna().tolist() == firsts.tolist()


@pytest.mark.parametrize("command", ["status", "replay"])
def test_a_folder_that_is_no_run(cli, command):
    printed = cli(command, "nowhere")
    assert printed.status == 2
    assert "is not a run" in printed.err


@pytest.mark.parametrize("toy", [PLAIN, BLOCKS], ids=["plain", "blocks"])
@pytest.mark.parametrize("replicate", [0, 33, 99])
def test_replay_gives_the_data_behind_a_stored_row(toy, replicate):
    row = run(toy, "out").rows().query("n_obs == 9 and replicate == @replicate").iloc[0]
    for found in (
        simstudy.replay("out", row["cell_id"], replicate),
        simstudy.replay("out", None, replicate, N=9),
    ):
        assert found.matches is True
        assert found.data.shape == (9,)
        assert found.data.mean() == pytest.approx(row["estimate"], abs=1e-14)
        assert found.rows["estimate"][0] == row["estimate"]


def test_replay_finds_the_first_failure_and_shows_its_traceback(cli):
    first = run(PLAIN, "out").rows().dropna(subset="error").iloc[0]
    printed = cli("replay", "out").out
    assert f"cell {first['cell_id']}, replicate {first['replicate']}" in printed
    for phrase in ('plain.py", line', "ArithmeticError: flaky gave way", "equal the stored rows"):
        assert phrase in printed
    assert "simulate.py" not in printed
    found = cli("replay", "out", first["cell_id"][:8], "method=flaky", "--json").json
    assert found["data"][0] > 1
    assert [row["error"] for row in found["rows"]] == [first["error"]]


def test_replay_says_when_an_edited_study_differs(cli):
    Path("mine.py").write_text(Path(PLAIN).read_text())
    run("mine.py", "out", replicates=3)
    Path("mine.py").write_text(Path(PLAIN).read_text().replace("data.mean()", "data.mean() + 1e-15"))
    printed = cli("replay", "out", "N=5", "-r", "1")
    assert "has changed" in printed.err
    assert "DIFFER" in printed.out


def test_replay_of_a_study_object_and_of_a_row_not_yet_stored():
    toy = study()
    run(toy, "out", replicates=400, shard="1/2")
    with pytest.raises(InputError, match="study="):
        simstudy.replay("out")
    absent = min({*range(400)} - {*stored("out")["replicate"]})
    found = simstudy.replay("out", replicate=absent, study=toy)
    assert found.matches is None
    assert found.data == run(toy, "out", replicates=400).rows()["x"][absent]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("-r 1", "2 cells fit"),
        ("zzz", "no cell zzz"),
        ("N=6", "Choose from: 5, 9"),
        ("shft=0", "Did you mean 'shift'"),
        ("N=5 -r 3", "from 0 to 2"),
        ("N=5 replicate=x", "not a valid integer"),
    ],
)
def test_replay_refuses_what_names_no_replicate(cli, words, message):
    run(BLOCKS, "out", replicates=3)
    printed = cli("replay", "out", *words.split())
    assert printed.status == 2
    assert message in printed.err


def test_a_dry_run_describes_the_design_and_writes_nothing(cli):
    printed = cli("run", BLOCKS, "grid.N=range(4,7)", "replicates=500", "--dry-run")
    for phrase in ("N: [4, 5, 6]", "cells           3", "rows            3,000", "estimated time"):
        assert phrase in printed.out
    assert not list(Path().iterdir())


def test_a_dry_run_knows_what_is_stored():
    run(PLAIN, "out", "grid.method=mean,broken", replicates=50)
    before = snapshot("out")
    found = simstudy.dry_run(PLAIN, "grid.method=mean,broken", out="out", replicates=80)
    assert (found.rows, found.stored, found.missing) == (320, 200, 120)
    assert snapshot("out") == before
    with pytest.raises(InputError, match="seed"):
        simstudy.dry_run(PLAIN, out="out", seed=1)


def test_a_dry_run_knows_which_cells_are_precise_enough():
    settings = {"precision": 0.03, "replicates": 5000}
    run(BLOCKS, "out", **settings)
    assert simstudy.dry_run(BLOCKS, out="out", **settings).missing == 0
    assert simstudy.dry_run(BLOCKS, "grid.N=5,9,11", out="out", **settings).missing == 10_000


def test_the_estimate_leaves_out_compiling(monkeypatch):
    """On a made-up clock, a cell takes a minute to compile and then N milliseconds a replicate."""

    class Clock:
        now = 0.0
        perf_counter = monotonic = classmethod(lambda cls: cls.now)

    def generate(rng, N):
        Clock.now += N / 1000 + 60 * (N not in compiled)
        compiled.add(N)
        return rng.random()

    compiled = set()
    monkeypatch.setattr(simulate, "time", Clock)
    monkeypatch.setattr(forecasting, "time", Clock)
    sizes = np.array([1, 10, 100])
    found = simstudy.dry_run(study(generate, axes={"N": sizes.tolist()}), replicates=1000, workers=3)
    assert found.seconds == pytest.approx(sizes.sum() / 3, rel=0.01)
