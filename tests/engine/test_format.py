"""Stored runs must outlive releases. If a test here fails, raise the format version: leave the runs be."""

import shutil
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest

import simstudy
from simstudy.api.preparing import prepare
from simstudy.engine.design.axes import kinds, whole
from simstudy.engine.design.study import Study, key
from simstudy.engine.simulate.streams import stream
from simstudy.engine.store import provenance
from simstudy.summary.measures import mean
from tests.engine.toys import assert_same, run, stored, study, summary

FORMAT_1, FORMAT_2 = (Path(__file__).parent / name for name in ("format1", "format2"))
PINNED = Study.of(
    study(
        generate=lambda rng, size, N: rng.random(size) * N,
        analyse=lambda x, rng, cut: {
            "x": x,
            "low": x < cut,
            "noise": rng.integers(9, size=len(x)),
            "tag": None,
        },
        axes={"N": [2, 3], "rate": 0.5, "shape": kinds({"band": {"width": whole(2)}}, "band")},
        methods={"cut": [1.0, 1.5]},
        columns={"x": float, "low": bool, "noise": int, "tag": str},
        measures=[mean("x")],
        block_size=4,
    ),
    name="pinned",
    version="1",
)


def test_a_run_of_format_1_can_be_read_and_extended():
    """It has 6 replicates in `replicates/`, and 3 more in the checkpoint of a killed run."""
    shutil.copytree(FORMAT_1, "old")
    assert len(simstudy.load("old")) == 6 * 4
    assert simstudy.status("old").done == 9 * 4
    assert run(PINNED, "old", replicates=11).computed == 2 * 4
    assert not Path("old/set_aside").exists()
    assert simstudy.Run(Path("old")).folder.manifest["format_version"] == 2
    assert_same("old", run(PINNED, "new", replicates=11))


@pytest.mark.parametrize(
    ("name", "loaded", "done", "failed", "settings", "computed"),
    [
        ("finished", 48, 48, 8, {"replicates": 15}, 12),
        ("timed_out", 48, 48, 13, {"timeout": 60}, 5),
        ("killed", 24, 64, 8, {}, 56),
    ],
)
def test_runs_of_format_2_open_whole_and_resume(name, loaded, done, failed, settings, computed):
    """Release 0.2.0 made them, of a user's study with parameters. `killed` has 40 rows in a checkpoint."""
    old, quiet = shutil.copytree(FORMAT_2, Path("runs")) / name, {"report": False, "progress": False}
    state = simstudy.status(old)
    assert (len(simstudy.load(old, ["replicate", "error"])), state.done, state.failed) == (
        loaded,
        done,
        failed,
    )
    assert simstudy.Run(old).finished == state.finished == (name != "killed")
    assert simstudy.run(old, **quiet | settings).computed == computed
    assert not (old / "set_aside").exists()
    assert_same(old, simstudy.run(old, out="new", **quiet))


def test_a_study_keeps_the_version_that_it_was_stored_with_and_its_journal_is_read():
    """Release 0.3.0 stored 8 rows, and was killed with 12 more in a journal."""
    old, quiet = shutil.copytree(FORMAT_2, Path("runs")) / "journal", {"report": False, "progress": False}
    stored_with = provenance.read(old)
    assert (len(simstudy.load(old, ["replicate"])), simstudy.status(old).done) == (8, 20)
    assert simstudy.run(old, replicates=11, **quiet).computed == 2
    assert replace(provenance.read(old), libraries={}) == replace(stored_with, libraries={})
    assert_same(old, simstudy.run(old, out="new", **quiet))


def test_a_run_of_format_2_gives_its_estimates_again():
    old = shutil.copytree(FORMAT_2, Path("runs")) / "timed_out"
    before = simstudy.Run(old).summary
    (old / "summary.csv").unlink()
    again = simstudy.run(old, report=False, progress=False)
    both = before.merge(again.summary, on=["cell_id", "method", "parameter", "measure"])
    assert again.computed == 0 and len(both) == len(before)
    assert both["estimate_y"].tolist() == pytest.approx(both["estimate_x"].tolist())


def test_cell_and_arm_ids():
    grid = {"N": 3, "rate": [0.5, 1e-7], "shape": {"kind": "band", "width": 3}, "cut": 1.5}
    cells = prepare(PINNED, (), {"grid": grid})[0].cells
    assert [(key(cell), key(arm)) for cell, (arm,) in cells.items()] == [
        ("5d419453cf67f5ef", "cut=1.5"),
        ("cc85cce3528eeddb", "cut=1.5"),
    ]


@pytest.mark.parametrize(
    ("name", "first"),
    [
        ((2011, "cell", 0), 15119728874541818512),
        ((2011, "cell", 1), 10017242130682128234),
        ((0, "cell", 0), 9823043877333579248),
        ((2011, "cell", 0, "analyse"), 4280757649235800567),
    ],
)
def test_streams(name, first):
    assert stream(*name).bit_generator.random_raw() == first


def test_spawned_streams():
    children = stream(2011, "cell", 0).spawn(2)
    assert [child.bit_generator.random_raw() for child in children] == [
        159538601076493867,
        1423909206554083102,
    ]


@pytest.mark.parametrize("late", ["text", True])
def test_a_run_of_format_1_gains_axes_and_results(late):
    def analyse(x, rng, cut):
        return PINNED.analyse(x, rng, cut) | {
            "new": {"a": x} if cut == 2 else None,
            "more": late if cut == 2 else None,
        }

    grown = replace(
        PINNED,
        analyse=analyse,
        axes={**PINNED.axes, "added": whole(1)},
        columns={**PINNED.columns, "new": list[float], "more": type(late)},
    )
    shutil.copytree(FORMAT_1, "old")
    old, new = (run(grown, out, "grid.cut=1,1.5,2", replicates=11) for out in ("old", "new"))
    assert old.computed == 2 * 4 + 11 * 2 and old.folder.manifest["format_version"] == 2
    pd.testing.assert_frame_equal(old.rows(), new.rows())
    assert summary(old) == summary(new)
    assert pd.read_parquet("old/replicates")[["new", "more"]].notna().sum().tolist() == [22, 22]


def test_a_result_that_format_1_took_for_a_float_may_turn_out_to_be_text():
    toy = study(analyse=lambda x: {"x": x, "note": "high" if x > 1.5 else None})
    typed = study(analyse=toy.analyse, columns={"x": float, "note": float})
    first, later = (Study.of(each, name="toy", version="1") for each in (typed, toy))
    path = run(first, "old", replicates=2).path / "manifest.json"
    path.write_text(path.read_text().replace('"format_version": 2', '"format_version": 1'))
    assert_same(run(later, "old"), run(later, "new"))
    assert stored("old")["note"].notna().any()
