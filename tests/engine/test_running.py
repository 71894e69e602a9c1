"""Results depend on the design alone, and running again does only what is missing."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import simstudy
from simstudy import InputError
from simstudy.api.execution import run_design
from simstudy.api.preparing import prepare
from simstudy.engine.design import axes
from tests.engine.toys import BLOCKS, PLAIN, assert_same, run, snapshot, stored, study, summary

pytestmark = pytest.mark.usefixtures("in_this_process")  # test_promises.py has workers
BOTH = pytest.mark.parametrize("toy", [PLAIN, BLOCKS], ids=["plain", "blocks"])


def test_the_sizes_of_batches_and_files_change_nothing(request):
    run(BLOCKS, "one", replicates=500)
    request.getfixturevalue("small_files")
    run(BLOCKS, "many", replicates=500)
    assert len(list(Path("many/replicates").iterdir())) > 5
    assert_same("one", "many")


def test_the_order_of_the_grid_changes_no_row():
    run(PLAIN, "a", grid={"N": [5, 9], "shift": [0, 1], "method": ["mean", "flaky"]})
    run(PLAIN, "b", grid={"method": ["flaky", "mean"], "shift": [1, 0], "N": [9, 5]})
    pd.testing.assert_frame_equal(stored("a"), stored("b"), check_exact=True)
    assert sorted(summary("a")) == sorted(summary("b"))


def test_a_cell_has_its_sample_size_under_both_names():
    toy = study(lambda rng, cell: cell.N + cell.n_obs + rng.random(), axes={"N": [5]})
    assert run(toy, "out").rows()["x"].between(10, 11).all()


def test_arms_share_their_draws_and_cells_do_not():
    rows = run(study(axes={"a": [1, 2]}, methods={"m": [1, 2]}), "out").rows()
    draws = rows.pivot(index=["a", "replicate"], columns="m", values="x")
    assert draws[1].equals(draws[2])
    assert draws[1].is_unique


@BOTH
@pytest.mark.parametrize("count", [3, 7])
def test_shards_make_the_same_run(toy, count):
    methods = ["grid.method=mean,broken"] if toy == PLAIN else []
    whole = run(toy, "whole", *methods, replicates=300)
    for index in range(count, 0, -1):
        assert not run(toy, "shards", *methods, replicates=300, shard=f"{index}/{count}").finished
    assert run(toy, "shards", *methods, replicates=300).computed == 0
    assert_same(whole, "shards")


def test_a_shard_repeats_at_most_one_replicate_of_a_cell():
    computed = [run(study(), f"alone{i}", replicates=400, shard=f"{i}/4").computed for i in range(1, 5)]
    assert sum(computed) <= 400 + 3


def test_a_run_finishes_what_its_shards_left():
    whole, shard = run(BLOCKS, "whole", replicates=320), run(BLOCKS, "out", replicates=320, shard="2/3")
    assert run(BLOCKS, "out", replicates=320).computed == whole.computed - shard.computed
    assert_same(whole, "out")


def test_with_precision_shards_own_whole_cells():
    settings = {"precision": 0.03, "replicates": 5000, "grid": {"shift": [0, 1]}}
    whole = run(BLOCKS, "whole", **settings)
    assert sum(run(BLOCKS, "out", shard=f"{i}/3", **settings).computed for i in (1, 2, 3)) == whole.computed
    assert run(BLOCKS, "out", **settings).computed == 0
    assert_same(whole, "out")


@BOTH
def test_any_series_of_designs_ends_like_a_fresh_run(toy, small_files):
    rng, have = np.random.default_rng(4), set()
    method, levels = ("method", ["mean", "median", "flaky"]) if toy == PLAIN else ("trim", [0, 1, 2])
    for step in range(6):
        sizes, arms = (rng.permutation(each)[: rng.integers(1, 4)].tolist() for each in ([4, 5, 6], levels))
        settings = {"replicates": int(rng.integers(1, 90)), "grid": {"N": sizes, method: arms}}
        wanted = {(n, arm, r) for n in sizes for arm in arms for r in range(settings["replicates"])}
        again, fresh = run(toy, "again", **settings), run(toy, f"fresh{step}", **settings)
        assert again.computed == len(wanted - have)
        assert summary(again) == summary(fresh)
        pd.testing.assert_frame_equal(simstudy.load(again), simstudy.load(fresh))
        have |= wanted
    assert len(stored("again")) == len(have)


def test_a_loadings_file_that_changes_makes_new_cells():
    def ran(out, loading):
        Path("lambda.csv").write_text(f"{loading}\n0.6\n0.5\n0.7\n")
        grid = {"k": 1, "N": 30, "n": 4, "loadings": ["simple", {"file": "lambda.csv"}]}
        return run({"study": "identifiability", "grid": grid}, out, replicates=40)

    assert [ran("out", loading).computed for loading in (0.7, 0.3, 0.7, 0.3)] == [80, 40, 0, 0]
    assert summary("out") == summary(ran("fresh", 0.3))


def test_a_new_name_for_a_level_is_shown_without_recomputing():
    toy = study(axes={"shape": axes.kinds({"band": {}})})
    run(toy, "out", grid={"shape": {"kind": "band", "name": "old"}})
    renamed = run(toy, "out", grid={"shape": {"kind": "band", "name": "new"}})
    assert renamed.computed == 0
    assert {*renamed.summary["shape"]} == {*renamed.rows()["shape"]} == {"new"}


def test_a_finished_run_is_left_untouched():
    run(BLOCKS, "out")
    before = snapshot("out")
    assert run(BLOCKS, "out").computed == 0
    assert snapshot("out") == before


@pytest.mark.parametrize("name", ["summary.csv", "design.parquet", "config.yaml"])
@pytest.mark.parametrize("harm", [Path.unlink, lambda path: path.write_bytes(path.read_bytes()[:-30])])
def test_derived_files_are_rebuilt(name, harm):
    run(BLOCKS, "out")
    good = (Path("out") / name).read_bytes()
    harm(Path("out") / name)
    assert run(BLOCKS, "out").computed == 0
    assert (Path("out") / name).read_bytes() == good


def test_an_unfinished_design_does_not_show_the_summary_of_another():
    first = summary(run(BLOCKS, "out"))
    assert not run(BLOCKS, "out", "grid.N=7", shard="1/2").finished
    assert summary(run(BLOCKS, "out")) == first


def test_the_report_is_written_when_something_has_changed(monkeypatch):
    written = []

    def write_report(finished):
        written.append(len(finished.rows()))
        (finished.path / "report.html").touch()

    monkeypatch.setattr("simstudy.reporting.page.write_report", write_report)
    for replicates, report in [(1, False), (1, True), (1, True), (2, True), (3, False)]:
        run(BLOCKS, "out", replicates=replicates, report=report)
    assert written == [4, 8]
    assert not Path("out/report.html").exists()


@pytest.mark.parametrize(
    ("toy", "seed", "message"), [(PLAIN, 1, "seed 2011, not 1"), (BLOCKS, 2011, "study plain, not blocks")]
)
def test_another_seed_or_study_is_refused(toy, seed, message):
    run(PLAIN, "out", replicates=2)
    before = snapshot("out")
    with pytest.raises(InputError, match=f"{message}.*out=FOLDER"):
        run(toy, "out", seed=seed)
    assert snapshot("out") == before


@pytest.mark.parametrize(
    ("name", "text", "out", "message"),
    [
        ("thesis.tex", "mine", "mine", "is not a run, and holds thesis.tex"),
        ("manifest.json", '{"format_version": 1}', "mine", "not simstudy's"),
        ("manifest.json", "[", "mine", "damaged"),
        ("manifest.json", '{"format_version": 99}', "mine", "upgrade simstudy"),
        ("file", "mine", "mine/file", "is a file"),
        ("file", "mine", "mine/file/below", "is a file"),
    ],
)
def test_an_out_that_is_not_a_run_is_refused(name, text, out, message):
    Path("mine").mkdir()
    Path("mine", name).write_text(text)
    before = snapshot("mine")
    with pytest.raises(InputError, match=message):
        run(BLOCKS, out)
    assert snapshot("mine") == before


def test_the_command_prints_the_table_and_where_to_look(cli):
    printed = cli("run", BLOCKS, "replicates=50", "report=false")
    assert printed.status == 0
    assert "positive" in printed.out
    assert "Computed 200 rows. See runs/blocks/summary.csv" in printed.out
    assert "Nothing was left to compute" in cli("run", "runs/blocks", "report=false").out


def test_overwrite_starts_afresh_and_keeps_the_old_run_whole():
    old = simstudy.load(run(PLAIN, "out", replicates=5))
    Path("out/notes.txt").write_text("mine")
    assert simstudy.dry_run(BLOCKS, out="out", seed=1, overwrite=True).stored == 0
    assert_same(run(BLOCKS, "out", seed=1, overwrite=True), run(BLOCKS, "fresh", seed=1, overwrite=True))
    (kept,) = Path("out/set_aside").iterdir()
    pd.testing.assert_frame_equal(simstudy.load(kept), old)
    assert Path("out/notes.txt").read_text() == "mine"
    assert run("out", "out", overwrite=True).computed == 400
    assert run("out", "out").computed == 0


def test_overwrite_touches_no_folder_of_the_user_s_and_no_run_that_is_under_way():
    Path("mine").mkdir()
    Path("mine/config.yaml").write_text("mine")
    with run_design(*prepare(BLOCKS, (), {"out": "out", "replicates": 5, "report": False}), progress=False):
        before = snapshot(".")
        for out, more, message in [
            ("mine", [], "not a run"),
            ("out", [], "is running"),
            ("out", ["shard=1/2"], "shard"),
        ]:
            with pytest.raises(InputError, match=message):
                run(BLOCKS, out, *more, overwrite=True)
        assert snapshot(".") == before


def test_a_multirun_makes_a_run_for_each_value():
    runs = run(BLOCKS, "out", "seed=1,2", multirun=True)
    assert [each.folder.manifest["seed"] for each in runs] == [1, 2]


def test_the_first_failure_is_shown_once(caplog):
    rows = run(PLAIN, "out", "grid.N=5").rows().dropna(subset="error")
    (line,) = [message for message in caplog.messages if "First failure" in message]
    assert f"replicate {rows['replicate'].min()} " in line and "flaky gave way" in line
