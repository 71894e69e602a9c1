"""A study may change the rows of some cells and methods, and runs of the others still resume."""

import shutil
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path

import pytest

import simstudy
from simstudy import InputError
from simstudy.engine.design.study import Revision
from simstudy.studies import find_study

QUIET = {"workers": 1, "report": False, "progress": False}
CHANGE = Revision("ridge", "ridge is tuned otherwise", lambda cell, arm: arm.method == "ridge" and cell.p > 4)


def run(out, revisions, replicates=2, **grid):
    study = replace(find_study("collinearity"), revisions=revisions)
    grid = {"structure": "equicorrelated", "correlation": 0.5, "N": 30} | grid
    return simstudy.run(study, out=out, replicates=replicates, grid=grid, **QUIET)


def test_only_a_design_that_needs_changed_rows_is_refused(tmp_path):
    run(tmp_path, [], p=[4, 5], method=["ols", "ridge"])
    revised = partial(run, tmp_path, [CHANGE])
    with pytest.raises(InputError, match=r"p=5.*method=ridge.*Since then, ridge is tuned otherwise"):
        revised(p=[4, 5], method=["ols", "ridge"])
    assert len(simstudy.load(tmp_path)) == 8
    assert revised(3, p=[4, 5], method="ols").computed == 2
    assert revised(3, p=[4, 6], method="ridge").computed == 1 + 3
    assert revised(4, p=6, method="ridge").computed == 1  # stored since the change
    with pytest.raises(InputError, match="tuned otherwise"):
        revised(p=5, method="ridge")


def test_a_run_begun_after_the_change_resumes(tmp_path):
    run(tmp_path, [CHANGE], p=5, method="ridge")
    assert run(tmp_path, [CHANGE], 3, p=5, method="ridge").computed == 1


@pytest.mark.parametrize(
    ("case", "reason"),
    [
        ("one_nan", "fails only that parameter"),
        ("na", "pd.NA"),
        ("warning", "own filters"),
        ("plain,all_nan", None),
    ],
)
def test_a_released_run_resumes_unless_a_new_rule_changes_its_rows(case, reason, tmp_path, monkeypatch):
    shutil.copytree(Path(__file__).parent / "released", tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    resume = partial(simstudy.run, "troubled", f"grid.case={case}", replicates=12, **QUIET)
    if reason:
        with pytest.raises(InputError, match=f"case={case} from an earlier release.*{reason}"):
            resume()
        assert len(simstudy.load("troubled").drop_duplicates(["case", "replicate"])) == 50
    else:
        resumed = resume()
        assert resumed.computed == 4 and resumed.rows().equals(resume(out="fresh").rows())
