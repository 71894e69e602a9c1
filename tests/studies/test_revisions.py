"""A study may change the rows of some cells and methods, and runs of the others still resume."""

import pytest

import simstudy
from simstudy import InputError
from simstudy.engine.design.study import Revision
from simstudy.studies import collinearity

CHANGE = Revision("ridge", "ridge is tuned otherwise", lambda cell, arm: arm.method == "ridge" and cell.p > 4)


@pytest.fixture
def run(tmp_path):
    def call(replicates=2, **grid):
        design = {
            "study": "collinearity",
            "grid": {"structure": "equicorrelated", "correlation": 0.5, "N": 30} | grid,
        }
        return simstudy.run(
            design, out=tmp_path, replicates=replicates, workers=1, report=False, progress=False
        )

    return call


def test_only_a_design_that_needs_changed_rows_is_refused(run, monkeypatch):
    old = run(p=[4, 5], method=["ols", "ridge"])
    monkeypatch.setattr(collinearity, "revisions", [CHANGE], raising=False)
    with pytest.raises(InputError, match=r"p=5.*method=ridge.*Since then, ridge is tuned otherwise"):
        run(p=[4, 5], method=["ols", "ridge"])
    assert len(simstudy.load(old.path)["replicate"].unique()) == 2
    assert run(3, p=[4, 5], method="ols").computed == 2
    assert run(3, p=[4, 6], method="ridge").computed == 1 + 3
    assert run(4, p=6, method="ridge").computed == 1  # stored since the change
    with pytest.raises(InputError, match="tuned otherwise"):
        run(p=5, method="ridge")


def test_a_run_begun_after_the_change_resumes(run, monkeypatch):
    monkeypatch.setattr(collinearity, "revisions", [CHANGE], raising=False)
    run(p=5, method="ridge")
    assert run(3, p=5, method="ridge").computed == 1
