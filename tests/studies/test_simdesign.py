"""Scripts in SimDesign's form give what SimDesign gives. `simdesign/make.R` saved its values."""

import shutil
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import simstudy
from simstudy import InputError
from simstudy.studies import find_study

pytestmark = pytest.mark.skipif(not shutil.which("Rscript"), reason="R is not installed")
SCRIPTS = Path(__file__).with_name("simdesign")
QUIET = {"workers": 1, "report": False, "progress": False}
SMALL = """
Design <- data.frame(n = c(5, 9))
WIDTH <- 1
Generate <- function(condition, fixed_objects) runif(condition$n, 0, WIDTH)
Analyse <- function(condition, dat, fixed_objects) c(error = max(dat), n = length(dat))
Summarise <- function(condition, results, fixed_objects) c(top = mean(results$error), count = mean(results$n))
runSimulation(Design, 4, Generate, Analyse, Summarise, parallel = TRUE, cl = stop("never made"))
stop("never reached")
"""


@pytest.mark.parametrize("name", ["medians", "regression", "ttest"])
def test_the_measures_agree_with_simdesign(name, tmp_path):
    if (
        name == "ttest"
        and subprocess.run(["Rscript", "-e", "library(SimDesign)"], capture_output=True).returncode
    ):
        pytest.skip("needs the R package SimDesign")
    script = SCRIPTS / f"{name}.R"
    grid = find_study(script).design["grid"].rename(columns={"N": "n_obs"})
    expected = grid.infer_objects().join(pd.read_csv(script.with_suffix(".csv")))
    expected = expected.melt(list(grid), var_name="measure").dropna()
    summary = simstudy.run(script, out=tmp_path, replicates=150, **QUIET).summary
    both = expected.merge(summary[~summary["measure"].isin(["failures", "seconds"])], how="outer")
    assert len(both) == len(expected) and both["estimate"].notna().all()
    # SimDesign's values are from twice as many replicates or more.
    assert (abs(both["estimate"] - both["value"]) < 4 * np.sqrt(1.5) * both["mcse"]).all()


def test_the_design_and_summary_may_be_edited_but_not_what_decides_the_rows(tmp_path, caplog):
    def run(text, *overrides):
        (tmp_path / "study.R").write_text(text)
        return simstudy.run(tmp_path / "study.R", *overrides, out=tmp_path / "run", **QUIET)

    first = run(SMALL)
    assert first.computed == 8 and "not used: parallel, cl" in caplog.text
    assert first.summary.query("measure == 'count'")["estimate"].tolist() == [5, 9]
    assert (
        run(SMALL.replace("c(5, 9)", "c(7, 9, 5)").replace(", 4,", ", 5,").replace("top", "most")).computed
        == 7
    )
    assert run(SMALL, "grid.n=30").summary.query("measure == 'count'")["estimate"].tolist() == [30]
    with pytest.raises(InputError, match="changed"):
        run(SMALL.replace("WIDTH <- 1", "WIDTH <- 2"))


INDIRECT = """
Design <- data.frame(share = c(1 / 3, 0.1 + 0.2), df = c(3, Inf))
draw_t <- function(df) rt(5, df)
scaled <- function(by) function(condition, fixed_objects) by * get("draw_t")(condition$df)
Analyse <- function(condition, dat, fixed_objects) {
  c(x = dat[1], own = condition$share == Design$share[condition$ID], finite = is.finite(condition$df))
}
middle <- function(x) colMeans(x)
Summarise <- function(condition, results, fixed_objects) {
  rbind(mean = middle(results), top = sapply(results, max))
}
runSimulation(Design, 3, scaled(2), Analyse, Summarise)
"""


def test_a_condition_is_the_design_s_own_row_and_a_matrix_of_summaries_keeps_its_names(tmp_path):
    (tmp_path / "study.R").write_text(INDIRECT)
    summary = simstudy.run(tmp_path / "study.R", out=tmp_path / "run", **QUIET).summary
    found = summary.pivot(index="df", columns="measure", values="estimate")
    assert found[["mean.own", "top.finite"]].T.to_dict("list") == {"3": [1, 1], "Inf": [1, 0]}


def test_code_that_is_reached_through_a_string_or_a_closure_decides_the_rows(tmp_path):
    def version(old, new):
        (tmp_path / "study.R").write_text(INDIRECT.replace(old, new))
        return find_study(tmp_path / "study.R").version

    first = version("colMeans(x)", "sapply(x, median)")
    assert first == version("", "")
    assert first != version("rt(5", "rt(6") and first != version("scaled(2)", "scaled(3)")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("fit <- function(x) 1  # runSimulation()", "does not call runSimulation"),
        (SMALL.replace("condition$n,", "condition$REPLICATION,"), "REPLICATION"),
        (SMALL.replace("mean(results$n)", "meen(results$n)"), "meen"),
        (SMALL.replace("mean(results$n)", "table(rank(results$error))"), "for some results only"),
    ],
)
def test_a_script_that_cannot_be_run_is_refused(tmp_path, text, message):
    (tmp_path / "study.R").write_text(text)
    with pytest.raises(InputError, match=message):
        simstudy.run(tmp_path / "study.R", out=tmp_path / "run", **QUIET)
