"""Loadings, Θ and edges that a design takes from the user's files."""

import numpy as np
import pandas as pd
import pytest

import simstudy

NAMES = ["wit", "grit", "calm", "zest", "hope", "tact"]
LOADINGS = np.linspace(0.4, 0.8, 6)[:, None]
THETA = np.diag(np.linspace(0.9, 0.4, 6))
THETA[0, 2] = THETA[2, 0] = 0.2


@pytest.fixture
def rows(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pd.DataFrame(LOADINGS, NAMES, ["f"]).to_csv("loadings.csv")
    outs = iter("abc")

    def call(**grid):
        design = {"grid": {"k": 1, "N": 40, "loadings": {"file": "loadings.csv"}} | grid, "replicates": 64}
        run = simstudy.run(design, out=next(outs), report=False, progress=False, workers=1)
        return run.rows().drop(columns=["loadings", "graph", "true_graph", "theta"], errors="ignore")

    return call


@pytest.mark.parametrize("text", ["CALM,wit", "from,to\nwit,calm", "var1,var2\n1,3", "wit ~~ calm", "3-1"])
def test_named_files_are_the_same_cell_as_numbers_typed_in_order(rows, tmp_path, text):
    (tmp_path / "edges.csv").write_text(text)
    pd.DataFrame(THETA, NAMES, NAMES).iloc[::-1, ::-1].to_csv("theta.csv")
    typed = {"loadings": {"matrix": LOADINGS.tolist()}, "theta": {"matrix": THETA.tolist()}}
    pd.testing.assert_frame_equal(
        rows(graph={"file": "edges.csv"}, theta={"file": "theta.csv"}),
        rows(graph={"edges": [[1, 3]]}, **typed),
    )


@pytest.mark.parametrize(
    ("grid", "message"),
    [
        ({"graph": {"edges": [["wit", "clam"]]}}, "calm"),
        ({"graph": {"edges": [[1, 7]]}}, "1 to 6"),
        ({"graph": {"edges": [[2, 2]]}}, "itself"),
        ({"graph": {"edges": [["wit", "calm"]]}, "loadings": "simple", "n": 6}, "label the rows"),
        ({"loadings": "loadings.csv"}, "file: loadings.csv"),
        ({"loadings": {"matrix": LOADINGS.T.tolist()}}, "a row for each variable"),
    ],
)
def test_mistakes_are_named(rows, grid, message):
    with pytest.raises(simstudy.InputError, match=message):
        rows(**grid)
