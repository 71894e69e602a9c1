"""Options that behave alike in every command."""

import numpy as np
import pandas as pd
import pytest

from simstudy.factor.populations import simple
from simstudy.files import read_table

COMMANDS = [
    "check data.csv -k 2",
    "fit factor data.csv -k 2",
    "fit pca data.csv",
    "fit mixture data.csv -g 1 --family normal",
    "fit regression data.csv --response a_1",
    "summarize data.csv --estimate A_1 --true 0",
]


@pytest.fixture
def data(cli):
    rng = np.random.default_rng(0)
    values = rng.normal(size=(300, 2)) @ simple(8, 2).T + 0.8 * rng.normal(size=(300, 8))
    frame = pd.DataFrame(values, columns=["a_1", *"bcdefgh"])
    frame.to_csv("data.csv", index=False)
    return frame


@pytest.mark.parametrize("command", COMMANDS)
def test_save_writes_the_same_table_in_each_format_and_never_over_the_input(cli, data, tmp_path, command):
    for ending in ("csv", "xlsx", "md", "tex"):
        assert cli(*command.split(), "--save", f"out/table.{ending}").status == 0
    saved = read_table("out/table.csv")
    assert read_table("out/table.xlsx").shape == saved.shape
    assert len((tmp_path / "out/table.md").read_text().splitlines()) == len(saved) + 2
    assert "_" not in (tmp_path / "out/table.tex").read_text().replace("\\_", "")
    assert "would overwrite" in cli(*command.split(), "--save", "data.csv").err
    assert "must end in" in cli(*command.split(), "--save", "table.doc").err


def test_repeated_options_add_up(cli, data):
    once = cli("check", "data.csv", "-k", 1, "--edges", "b~~d,c~~e", "--columns", "b,c,d,e,f,h", "--json")
    options = ["--edges", "b~~d", "--edges", "c~~e", "--columns", "b, c, d", "--columns", "e,f,h"]
    assert cli("check", "data.csv", "-k", 1, *options, "--json").json == once.json


def test_saved_classes_keep_the_other_columns(cli, data):
    cli("fit", "mixture", "data.csv", "-g", 1, "--family", "normal", "--columns", "b,c", "--save", "out.csv")
    np.testing.assert_allclose(read_table("out.csv")[data.columns], data)


def test_a_certificate_for_a_model_that_does_not_fit_says_so_first(cli, data):
    data.add(np.random.default_rng(1).normal(size=len(data)), axis=0).to_csv("data.csv", index=False)
    assert cli("check", "data.csv", "-k", 1).out.startswith("IDENTIFIED IF TRUE, BUT THE MODEL DOES NOT FIT")


def test_summarize_leaves_out_a_total_and_takes_spaced_groups(cli, data):
    frame = data.assign(u=["x", "y"] * 150, v=["p", "p", "q"] * 100)
    options = ["summarize", "data.csv", "--estimate", "b", "--true", 0, "--json", "--by"]
    frame.to_csv("data.csv", index=False)
    clean = cli(*options, "u,v").json
    pd.concat([frame, pd.DataFrame([{"u": "Total", "b": 9.0}])]).to_csv("data.csv", index=False)
    assert cli(*options, "U, v").json == clean
