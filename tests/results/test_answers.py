"""What a run says first, and the tables and figures that a user can ask for."""

import runpy
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import special

import simstudy
from simstudy import measures as m
from simstudy.errors import InputError
from simstudy.files.markup import latex
from simstudy.reporting import console
from simstudy.reporting.abstract import variance_shares
from simstudy.reporting.figures import plots
from simstudy.reporting.selection import EVERYTHING, Choices, views
from simstudy.reporting.tables import every_value
from simstudy.reporting.thresholds import thresholds

pytestmark = pytest.mark.usefixtures("no_figures", "unsupervised")  # tests of figures call `plots`
QUIET = {"workers": 1, "report": False, "progress": False}
SHIFTS = [0.25, 0.3, 0.4, 0.5]


@pytest.fixture(scope="module")
def curves(z_test, tmp_path_factory):
    axes = {"N": [10, 20, 30, 50, 80, 120, 200], "shift": [0.0, *SHIFTS], "label": ["a", "b"]}
    study = z_test(axes=axes, methods={"method": ["rash", "exact"]}, block_size=4000)
    return simstudy.run(study, out=tmp_path_factory.mktemp("curves"), replicates=4000, **QUIET)


def test_the_sample_sizes_are_those_of_the_closed_form(curves, monkeypatch, capsys):
    view = views(curves)["power"]
    found = (
        view.lines.assign(threshold=thresholds(view)).dropna(subset="threshold").query("method == 'exact'")
    )
    exact = ((special.ndtri(0.95) + special.ndtri(0.8)) / found["shift"]) ** 2
    np.testing.assert_allclose(found["threshold"], exact + 0.5, rtol=0.08)  # four Monte Carlo errors

    monkeypatch.setattr(sys, "argv", ["sample_size.py", str(curves.path)])
    runpy.run_path(str(Path(__file__).parents[2] / "analysis/sample_size.py"), run_name="__main__")
    assert {f"{each:.0f}" for each in found["threshold"]} <= set(capsys.readouterr().out.split())


@pytest.mark.parametrize(("script", "last"), [("sample_size.py", ">20"), ("power.py", "0.0")])
def test_the_scripts_keep_parameters_apart(z_test, run, monkeypatch, capsys, script, last):
    study = z_test(
        generate=lambda rng: rng.random(),
        analyse=lambda data: {"p_value": {"strong": 0.0, "weak": 1.0}},
        axes={"N": [10, 20]},
        methods={},
        measures=[m.rejection_rate("p_value").named("power")],
    )
    monkeypatch.setattr(sys, "argv", [script, str(run(study, replicates=5).path)])
    runpy.run_path(str(Path(__file__).parents[2] / "analysis" / script), run_name="__main__")
    (weak,) = [line for line in capsys.readouterr().out.splitlines() if "weak" in line]
    assert weak.split()[-1] == last


def test_a_method_that_misses_its_level_is_not_recommended(curves):
    lead = " ".join(console.render(curves).split("\n\n")[0].split())
    assert lead.startswith("Highest power among the methods that hold their level")
    assert "“exact”" in lead.partition(". ")[0] and "“rash” has more, but misses its nominal size" in lead
    page = simstudy.report(curves, measures=["power", "size"], where={"label": "a", "shift": [0, 0.3]})
    assert "N ≈ " in lead and "“rash” has more" in page.read_text("utf-8")


def test_the_axes_are_ranked_by_the_variation_that_they_explain(curves):
    shares = variance_shares(views(curves)["power"])
    assert shares.index.tolist() == ["n_obs", "shift", "method", "label"]
    assert shares["label"] < 0.001 and 0.8 < shares.sum() <= 1


def test_arms_are_compared_on_the_cells_that_they_share(z_test, run):
    """`shrunk` alone has the easy cells, which would put it first."""
    easy = {"N": [100, 200, 300], "shift": [0.5, 1, 2, 3, 4, 5, 6], "method": "shrunk"}
    hard = {"N": [10, 20, 30], "shift": 0.3, "method": ["exact", "shrunk"]}
    done = run({"study": z_test(), "grid": [easy, hard]}, replicates=3000)
    assert "3 shared cells: “exact”" in console.render(done).splitlines()[0]


def test_the_x_axis_is_the_numeric_one_with_most_levels(z_test, run):
    done = run(z_test(axes={"N": [10, 40], "shift": [*np.linspace(0.1, 0.9, 9).tolist()]}), replicates=20)
    plot = plots(done, views(done)["power"], EVERYTHING, main=True)[0]
    assert "against shift" in plot.caption and len(plot.draw().axes) == 2


@pytest.mark.parametrize(
    ("choices", "panels", "lines"),
    [
        (Choices(x="shift", where={"label": "a"}), 7, 2),
        (Choices(facet=("method",), average_over=("label",)), 2, 4),
        (Choices(x="method", facet=("label",), where={"n_obs": 10}), 2, 4),
    ],
)
def test_the_user_chooses_the_x_axis_and_the_panels(curves, choices, panels, lines):
    figure = plots(curves, views(curves, choices)["power"], choices, main=False)[0].draw()
    assert [len(each.lines) for each in figure.axes] == [lines] * panels


def test_the_usual_journal_table_comes_out_whole(cli, curves, tmp_path):
    options = (
        "--measures bias,empirical_se,coverage --rows N,method --average-over shift,label --where N=10,20"
    )
    printed = cli("report", curves.path, *options.split(), "--formats", "csv,tex", "--to", tmp_path)
    assert " N method bias empirical SE coverage 10 rash " in " ".join(printed.out.split())
    table = pd.read_csv(tmp_path / "table.csv").set_index(["N", "method"])
    assert table.index.tolist() == [(10, "rash"), (10, "exact"), (20, "rash"), (20, "exact")]
    cells = curves.summary.query("measure == 'coverage' and n_obs == 20 and method == 'rash'")
    assert table.loc[(20, "rash"), "coverage"] == pytest.approx(cells["estimate"].mean())
    assert table.loc[(20, "rash"), "coverage (MCSE)"] == pytest.approx(np.linalg.norm(cells["mcse"]) / 10)
    assert (tmp_path / "table.tex").read_text().count("\\\\") == 5


def test_a_latex_table_groups_its_columns_under_spanning_headings(curves):
    chosen = views(curves, Choices(measures=("bias", "coverage"), average_over=("shift", "label")))
    table = every_value([*chosen.values()], ["n_obs"], ["method", "measure"], grouped=True)
    assert latex(table).splitlines()[4:7] == [
        r"\multicolumn{1}{c}{} & \multicolumn{2}{c}{rash} & \multicolumn{2}{c}{exact} \\",
        r"\cmidrule(lr){2-3} \cmidrule(lr){4-5}",
        r"N & bias & coverage & bias & coverage \\",
    ]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--rows M", "unknown axis 'M'"),
        ("--measures bais", "Did you mean 'bias'"),
        ("--x N --facet N", "N cannot be in both --x and --facet"),
        ("--rows N --average-over N", "--average-over"),
        ("--measures power --where shift=0", "no cell chosen has a value of power"),
    ],
)
def test_bad_choices_are_named(cli, curves, options, message):
    assert message in cli("report", curves.path, *options.split()).err


def test_draws_are_averaged_with_the_error_between_them(z_test, run):
    study = z_test(
        generate=lambda rng, size, draw: rng.normal(draw, 1, size),
        analyse=lambda x: {"x": x},
        axes={"draw": [1, 2, 3, 4, 5]},
        methods={},
        measures=[m.mean("x")],
    )
    done = run(study, replicates=400)
    each = done.summary.query("measure == 'x'")["estimate"]
    (line,) = views(done)["x"].lines.itertuples()
    assert (line.estimate, line.mcse) == pytest.approx((each.mean(), each.std() / np.sqrt(5)))
    assert len(views(done, Choices(x="draw"))["x"].lines) == 5


def test_exported_tables_count_failures_even_where_all_failed(z_test, run, tmp_path):
    def analyse(x, N, method):
        return {"x": x if method == "sound" or (N == 10 and x < 0.7) else np.nan}

    study = z_test(
        generate=lambda rng: rng.random(),
        analyse=analyse,
        axes={"N": [10, 20]},
        methods={"method": ["sound", "frail"]},
        measures=[m.mean("x")],
    )
    done = run(study, replicates=20)
    failed = done.summary.query("measure == 'failures' and method == 'frail'")["estimate"].tolist()
    simstudy.report(done, formats=["csv", "md"], to=tmp_path)
    assert pd.read_csv(tmp_path / "x-table.csv").query("method == 'frail'")["failed"].tolist() == failed
    assert (tmp_path / "x-table.md").read_text().splitlines()[-1].endswith("|  | 0 | 20 |")
    simstudy.report(done, formats="csv", rows="method", average_over="N", to=tmp_path)
    assert pd.read_csv(tmp_path / "table.csv")["failed"].tolist() == [0, sum(failed)]


def test_an_unfinished_run_is_reported_and_marked(cli):
    design = [Path(__file__).parents[2] / "examples/ttest.py", "replicates=3", "report=false", "workers=1"]
    assert cli("run", *design, "shard=1/2").status == 0
    printed = cli("report", "runs/ttest", "--measures", "bias", "--formats", "md")
    assert "UNFINISHED" in printed.out
    folder = Path("runs/ttest/export/unfinished")
    assert "UNFINISHED" in (folder / "report.html").read_text("utf-8")
    assert "Unfinished run" in (folder / "captions.md").read_text("utf-8")
    with pytest.raises(InputError, match="not finished"):
        _ = simstudy.Run("runs/ttest").summary


def test_parameters_are_an_axis_of_tables_and_figures(cli, z_test, run):
    def analyse(x, method):
        estimates = x.mean(axis=0) + (method == "shifted") * np.arange(x.shape[1])
        return {"est": {f"b{j}": each for j, each in enumerate(estimates)}, "se": np.full(x.shape[1], 0.5)}

    study = z_test(
        generate=lambda rng, p: rng.normal(size=(4, p)),
        analyse=analyse,
        axes={"p": [2, 3]},
        methods={"method": ["plain", "shifted"]},
        measures=[m.bias("est", 0), m.coverage("est", 0, "se")],
    )
    done = run(study, replicates=200)
    assert "b2" in console.render(done).split()
    options = "--measures bias,coverage --rows parameter --columns method --average-over p --x parameter"
    head, *lines = cli("report", done.path, *options.split()).out.splitlines()[2:6]
    assert head.split("  ")[1] == "parameter" and "bias, plain" in head and "coverage, shifted" in head
    assert [line.split()[0] for line in lines] == ["b0", "b1", "b2"]
    zipper = plots(done, views(done)["coverage"], EVERYTHING, main=False)[-1]
    assert "parameter=b2" in zipper.caption
    assert len(zipper.draw().axes[0].collections[0].get_segments()) == 200
    assert set(views(done, Choices(where={"parameter": "b1"}))["bias"].lines["parameter"]) == {"b1"}
