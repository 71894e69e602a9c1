import base64
import html
import json
import re
import runpy
import shutil
import subprocess
import sys
import warnings
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import simstudy
from simstudy import axes
from simstudy import measures as m
from simstudy.files import markup
from simstudy.reporting import console, tables
from simstudy.reporting.figures import plots
from simstudy.reporting.selection import EVERYTHING, Choices, views

pytestmark = pytest.mark.usefixtures("unsupervised")
QUIET = {"workers": 1, "report": False, "progress": False}
AWKWARD = ["<script>console.error(1)</script>", "_a_b 5% $x^$ & \\", "=1+1"]
CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")


@pytest.fixture(scope="module")
def plain(z_test, tmp_path_factory):
    return simstudy.run(z_test(), out=tmp_path_factory.mktemp("plain"), replicates=2000, **QUIET)


@pytest.fixture(scope="module")
def awkward(z_test, tmp_path_factory):
    """A reported run with hostile labels, errors and warnings."""

    def analyse(mean, method):
        if mean > 0.6:
            raise ValueError(f"<b>too large: {mean}")
        if mean < -0.4:
            warnings.warn("rather small", stacklevel=1)
        return {"estimate": mean, "se": 0.3, "positive": mean > 0}

    study = z_test(
        generate=lambda rng, N: rng.normal(0, N**-0.5),
        analyse=analyse,
        axes={"N": [10, 20], "kind": axes.text(AWKWARD[1:])},
        methods={"method": AWKWARD},
        measures=[m.rate("positive").named("../<i>$_$"), m.coverage("estimate", 0, "se")],
    )
    done = simstudy.run(study, out=tmp_path_factory.mktemp("awkward"), replicates=80, **QUIET)
    simstudy.report(done, formats=["csv", "md", "tex"])
    return done


@pytest.fixture(scope="module")
def large(z_test, tmp_path_factory):
    """500 cells and 18 arms, all sound but one arm in one cell."""

    def analyse(uniform, a, b, N, method, alpha):
        sour = (a, b, N, method, alpha) == (3, 7, 30, "e", 0.05)
        return {"found": uniform < N / 60, "wrong": uniform < (0.5 if sour else alpha)}

    study = z_test(
        generate=lambda rng, size: rng.random(size),
        analyse=analyse,
        axes={"a": range(10), "b": range(10), "N": range(10, 60, 10)},
        methods={"method": list("abcdef"), "alpha": [0.01, 0.05, 0.1]},
        measures=[
            m.rate("found").named("power"),
            *(m.rate("wrong", nominal="alpha").named(x) for x in "xyz"),
        ],
    )
    return simstudy.run(study, out=tmp_path_factory.mktemp("large"), replicates=100, **QUIET)


def test_a_small_run_prints_every_value_of_its_main_measure(plain):
    printed = console.render(plain)
    assert printed.splitlines()[1].split() == ["method", "N=10", "N=40"]
    for method, lines in plain.summary.query("measure == 'power'").groupby("method"):
        values = [f"{line.estimate:.3f} ({line.mcse:.3f})" for line in lines.itertuples()]
        assert "  ".join([method.ljust(6), *values]) in printed
    words = printed.lower().replace("_", " ")
    assert all(measure["name"].replace("_", " ") in words for measure in plain.measures)


def test_a_large_run_prints_briefly_and_names_its_worst_cell(large):
    lines = console.render(large).splitlines()
    assert len(lines) < 35 and max(map(len, lines)) <= 120
    assert " ".join(" ".join(lines).split()).count("for e, alpha=0.05 at a=3, b=7, N=30") == 3


def test_only_real_misses_are_called_misses(large, plain):
    assert views(large)["x"].off.sum() == 1
    found = views(plain)
    assert set(found["size"].arm[found["size"].off]) == {"rash"}
    assert set(found["bias"].arm[found["bias"].off]) == {"shrunk"}
    text = " ".join(console.render(plain).split())
    assert "in 2 of 6 values under “rash”" in text and "“rash” has more, but misses its nominal size" in text


def test_each_measure_gets_the_figures_that_it_calls_for(plain, large):
    def kinds(run, name):
        return [plot.kind for plot in plots(run, views(run)[name], EVERYTHING, main=name == "power")]

    assert kinds(plain, "power") == ["curves", "lollipop"]
    assert {"nominal", "zipper"} <= set(kinds(plain, "coverage"))
    assert kinds(large, "power") == ["curves", "heat_map", "nested_loop"]


def test_figures_draw_the_summarys_numbers(plain, large):
    view = views(plain)["power"]
    drawn = [line.get_ydata() for line in plots(plain, view, EVERYTHING, main=True)[0].draw().axes[0].lines]
    np.testing.assert_array_equal(np.ravel(drawn, "F"), view.lines["estimate"])

    view = replace(views(large, Choices(where={"alpha": "0.050"}))["power"], x="n_obs")
    _, _, second_map, loops = (plot.draw() for plot in plots(large, view, EVERYTHING, main=True))
    expected = view.lines.query("a == 5 and b == 0 and method == 'b'")["estimate"]
    np.testing.assert_array_equal(second_map.axes[0].images[0].get_array()[0, 6:11], expected)
    steps = loops.axes[1].lines[0].get_ydata()
    steps = steps[~np.isnan(steps)][::2]
    np.testing.assert_array_equal(steps, view.lines.query("method == 'b'")["estimate"])


def test_the_page_has_its_sections_in_order_and_keeps_labels_as_text(awkward):
    page = (awkward.path / "report.html").read_text("utf-8")
    assert re.findall('<h2 id="(.*?)"', page) == [
        "findings",
        "design",
        "figures",
        "tables",
        "failures",
        "reproducing",
    ]
    assert "<script" not in page and "<i>" not in page and html.escape(AWKWARD[0]) in page
    drawings = [ElementTree.fromstring(base64.b64decode(svg)) for svg in re.findall('base64,(.*?)"', page)]
    assert len(drawings) >= 4 and AWKWARD[1] in "".join(drawings[0].itertext())
    assert "ValueError: &lt;b&gt;too large" in page and "rather small" in page


def test_troubles_are_counted_with_a_replicate_that_shows_them(awkward):
    rows = awkward.rows()
    for trouble in awkward.troubles().itertuples():
        assert trouble.rows == rows[trouble.kind].notna().sum() > 0
        assert rows[trouble.kind][80 * trouble.group + trouble.replicate] == trouble.message
    assert awkward.troubles()["kind"].tolist() == ["error", "warning"]


def test_exported_tables_keep_labels_as_text(awkward):
    folder = awkward.path / "export"
    assert {path.stem for path in folder.iterdir()} == {"captions", "coverage-table", "i-table"}
    assert "'=1+1" in set(pd.read_csv(folder / "coverage-table.csv")["method"])
    latex = (folder / "coverage-table.tex").read_text()
    assert r"\_a\_b 5\% \$x\textasciicircum{}\$ \& \textbackslash{}" in latex and "<" not in latex
    assert r"\<script\>" in (folder / "coverage-table.md").read_text()
    assert "\n{}[x] & $-$1.5 \\\\" in markup.latex(pd.DataFrame({"a": ["[x]"], "b": [-1.5]}))


@pytest.mark.skipif(not CHROMIUM, reason="needs Chromium")
def test_the_page_opens_cleanly_in_a_browser(awkward, tmp_path):
    """The browser resolves no name, and logs each request that the page makes."""
    page, log = awkward.path / "report.html", tmp_path / "net.json"
    flags = "--headless --no-sandbox --disable-gpu --disable-background-networking --disable-component-update"
    flags += " --no-first-run --no-proxy-server --enable-logging=stderr --dump-dom"
    private = [f"--user-data-dir={tmp_path}", f"--log-net-log={log}", "--host-resolver-rules=MAP * ~NOTFOUND"]
    shown = subprocess.run(
        [CHROMIUM, *flags.split(), *private, page.as_uri()], capture_output=True, text=True, timeout=90
    )
    assert "Findings" in shown.stdout and "CONSOLE" not in shown.stderr
    requests = [event.get("params", {}) for event in json.loads(log.read_text())["events"]]
    assert not [each for each in requests if each.get("initiator", "not an origin") in ("null", "file://")]
    assert not re.findall(r'(?:src|href)="(?!#|data:)', shown.stdout)


def test_the_command_exports_part_of_a_design(cli, z_test, run):
    path = run(z_test(measures=[m.mean("estimate")]), "grid.method=exact", replicates=1).path
    assert cli("report", path, "--where", "N=10", "--formats", "pdf,svg,png,csv").status == 0
    saved = {each.name: each.read_bytes() for each in (path / "export/N=10").iterdir()}
    assert saved["estimate-lollipop.pdf"][:4] == b"%PDF" and saved["estimate-lollipop.png"][1:4] == b"PNG"
    assert b"<svg" in saved["estimate-lollipop.svg"] and b"Restricted to N = 10" in saved["report.html"]
    assert set(pd.read_csv(path / "export/N=10/estimate-table.csv")["n_obs"]) == {10}
    assert "| estimate-table | Estimate (N=10" in saved["captions.md"].decode()
    assert cli("report", path, "--where", "N=10,10.0").status == 0
    assert not (path / "report.html").exists()
    for options, message in [
        ("--where N=11", "unknown level"),
        ("--where M=1", "unknown axis"),
        ("--formats doc", "unknown format"),
    ]:
        assert message in cli("report", path, *options.split()).err
    assert "is not a run" in cli("report", "nowhere").err


def test_a_study_without_methods_reports(z_test, run):
    study = z_test(analyse=lambda mean: {"x": mean}, methods={}, measures=[m.mean("x")])
    page = simstudy.report(run(study, "grid.shift=0.5", replicates=50)).read_text("utf-8")
    assert "X, with Monte Carlo errors" in page and "Figure 2" in page


@pytest.mark.parametrize("results", [{"label": "a"}, {"x": np.inf}, {"x": 0.0}])
def test_a_run_with_little_to_measure_still_reports(z_test, run, results):
    study = z_test(
        generate=lambda rng: rng.random(), analyse=lambda _: results, axes={}, methods={}, measures=[]
    )
    done = run(study, replicates=3)
    assert "No failures in 3 rows" in console.render(done)
    assert "No failures in 3 rows" in simstudy.report(done).read_text("utf-8")


@pytest.mark.parametrize(
    ("estimate", "error", "expected"),
    [
        (1.23456, 0.0123, "1.235 (0.012)"),
        (-1e-5, 0.2, "0.00 (0.20)"),
        (2e-9, 3e-11, "2.000e-09 (3.0e-11)"),
        (5.0, np.nan, "5"),
    ],
)
def test_digits_follow_the_monte_carlo_error(estimate, error, expected):
    assert tables.with_error(estimate, error) == expected


@pytest.mark.parametrize("name", ["power", "size"])
def test_the_analysis_scripts_print_a_table_and_save_a_figure(plain, name, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", [name, str(plain.path), str(tmp_path / "figure.svg")])
    runpy.run_path(str(Path(__file__).parents[2] / f"analysis/{name}.py"), run_name="__main__")
    assert f"{views(plain)[name].lines['estimate'].round(3).max():.3f}" in capsys.readouterr().out
    assert "<svg" in (tmp_path / "figure.svg").read_text("utf-8")


def test_a_design_that_is_not_crossed_gets_scatter_plots(z_test, run):
    scenarios = pd.DataFrame({"N": range(10, 70), "shift": np.random.default_rng(0).uniform(0.1, 0.5, 60)})
    done = run(z_test(), "grid.method=exact", grid=scenarios, replicates=20)
    view = views(done)["power"].only(views(done)["power"].arm == "exact")
    (plot,) = plots(done, view, EVERYTHING, main=True)
    for panel, name in zip(plot.draw().axes, scenarios, strict=True):
        np.testing.assert_allclose(panel.lines[0].get_xydata().T, [scenarios[name], view.lines["estimate"]])


def test_many_parameters_share_one_panel(z_test, run):
    study = z_test(
        analyse=lambda mean, N: {"x": np.arange(6) + N + 0 * mean[:, None]},
        axes={"N": [40, 10], "shift": [0.0]},
        methods={},
        measures=[m.mean("x")],
    )
    done = run(study, replicates=100)
    (plot,) = plots(done, views(done)["x"], EVERYTHING, main=False)
    (axes,) = plot.draw().axes
    drawn = axes.lines[0].get_ydata()
    assert drawn[~np.isnan(drawn)].tolist() == [size + i for i in range(6) for size in (10, 40)]


def test_a_distribution_is_drawn_from_the_rows_that_count(z_test, run):
    measures = [
        m.distribution("rank", against=stats.randint(0, 100)),
        m.distribution("p", kind="ecdf", against="uniform").when("rank < 50"),
    ]

    def analyse(p):
        return {"p": p, "rank": np.arange(len(p))}

    study = z_test(
        generate=lambda rng, size: rng.random(size), analyse=analyse, axes={}, methods={}, measures=measures
    )
    done = run(study, replicates=100)
    ranks, ecdf = (
        plots(done, view, EVERYTHING, main=False)[0].draw().axes[0] for view in views(done).values()
    )
    for steps in ranks.patches:  # the reference, and then the ranks
        np.testing.assert_allclose(steps.get_data().values, 0.01)
    np.testing.assert_array_equal(ecdf.lines[1].get_xdata()[1:], np.sort(done.rows()["p"][:50]))


def test_a_notebook_shows_the_findings_and_figures(awkward):
    shown = awkward._repr_html_()
    assert "failed and are left out" in shown and "<img" in shown
    assert "<script" not in shown and html.escape(AWKWARD[0]) in shown


def test_the_page_gives_no_command_for_a_study_that_is_an_object(awkward):
    assert "simstudy run" not in (awkward.path / "report.html").read_text("utf-8")


def test_exported_tables_use_labels_and_a_wide_one_comes_in_parts(plain, tmp_path, no_figures):
    names = ["bias", "empirical_se", "bias_eliminated_coverage"]
    simstudy.report(plain, measures=names, rows=["N", "shift"], formats=["tex", "csv"], to=tmp_path)
    latex = (tmp_path / "table.tex").read_text()
    assert r"\multicolumn{3}{c}{bias eliminated coverage}" in latex and r"\_" not in latex
    assert latex.count("N & shift & exact & rash & shrunk") == 3
    assert "empirical_se, exact" in pd.read_csv(tmp_path / "table.csv")


def test_a_misspelt_keyword_is_named(plain):
    with pytest.raises(simstudy.InputError, match="Did you mean 'formats'"):
        simstudy.report(plain, format="pdf")
