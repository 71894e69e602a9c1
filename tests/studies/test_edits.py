import json
import shutil
import sys
from pathlib import Path

import pytest

import simstudy
from simstudy import InputError
from simstudy.api import spot_check
from simstudy.engine.store import provenance

QUIET = {"workers": 1, "report": False, "progress": False}
RELEASED = Path(__file__).parent / "released"
STUDY = '''"""A study."""
import os
import numpy as np
from simstudy.measures import mean

SIZES = [5, 9]
DATA = os.path.join(os.path.dirname(__file__), "shift.txt")
axes = {"N": SIZES, "spread": 1.0}
methods = {"method": ["mean", "median"]}
measures = [mean("x")]

def generate(rng, N, spread):
    return rng.normal(np.loadtxt(DATA) if N == 9 else 0, spread, N)

def analyse(data, method):
    return {"x": getattr(np, method)(data)}
'''


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(spot_check, "_REPLICATES", 1)  # which leaves the least number for each cell
    monkeypatch.setattr("simstudy.engine.execute.pool._pickled", lambda design: None)  # no worker is started
    Path("shift.txt").write_text("1")


def run(text=STUDY, replicates=10, **settings):
    Path("mine.py").write_text(text)
    return simstudy.run("mine.py", replicates=replicates, **QUIET, **settings)


COSMETIC = {
    "def generate": '# Draws.\n\n\nif __name__ == "__main__":\n    print(1)\ndef generate',
    "method):\n": 'method):\n    """Estimates."""\n',
    '"x": getattr(np, method)(data)': "\n'x': (getattr(np, method)(data)),\n",
}
LEVELS = {"[5, 9]": "[5, 9, 13]", '"median"]': '"median", "max"]'}
SWEPT_DEFAULT = {'"spread": 1.0': '"spread": [1.0, 2.0]'}


def test_comments_and_levels_are_not_edits():
    run()
    text = STUDY
    for changes, computed in ((COSMETIC, 0), (LEVELS, 50), (SWEPT_DEFAULT, 180)):
        for old, new in changes.items():
            assert old in text
            text = text.replace(old, new)
        assert (edited := run(text)).computed == computed
        if changes is LEVELS:
            assert edited.rows().equals(run(text, out="fresh").rows())


def test_new_and_changed_measures_come_from_the_stored_rows():
    run()
    text = STUDY.replace("import mean", "import bias, mean").replace(
        'measures = [mean("x")]', 'TRUE = 1\nmeasures = [mean("x")]\nmeasures.append(bias("x", TRUE))'
    )
    for true in (1, 3):
        done = run(text.replace("TRUE = 1", f"TRUE = {true}"))
        means, biases = (
            done.summary.query("measure == @name")["estimate"].to_numpy() for name in ("x", "bias")
        )
        assert done.computed == 0 and biases == pytest.approx(means - true)


def test_a_custom_measure_and_its_imports_are_not_edits_even_if_the_functions_use_those_words():
    text = STUDY.replace(
        '    return {"x": getattr(np, method)(data)}', '    rate = data.mean()\n    return {"x": rate}'
    )
    text = text.replace("from simstudy.measures import mean", "").replace('measures = [mean("x")]', "")
    largest = run(text).rows().query("n_obs == 5")["x"].max()
    text += "from simstudy.measures import custom, mean, rate\n"
    text += "def top(rows):\n    return rows['x'].max() + ADDED\n"
    text += "measures = [custom('top', top), mean('x'), rate('x')]\n"
    for added in (0, 1):
        done = run(f"ADDED = {added}\n{text}")
        assert done.computed == 0 and done.summary["estimate"][0] == pytest.approx(largest + added)


def test_rows_that_a_killed_run_left_in_a_checkpoint_are_checked():
    (file,) = run().path.glob("replicates/*")
    file.rename("runs/mine/parts/all-0123456789ab.part")
    Path("shift.txt").write_text("2")
    with pytest.raises(InputError, match="now gives x"):
        run(replicates=20)


def test_levels_that_the_functions_read_are_part_of_the_version():
    text = STUDY.replace("N == 9", "N == max(axes['N'])")
    run(text)
    with pytest.raises(InputError, match="version has changed"):
        run(text.replace("[5, 9]", "[5, 9, 13]"))


def test_a_changed_default_never_relabels_stored_rows():
    run()
    run(STUDY.replace('"spread": 1.0', '"spread": [2.0]'))
    with pytest.raises(InputError, match=r"spread is 1.0 by default, not 2.0"):
        run(STUDY.replace('"spread": 1.0', '"spread": 2.0'), trust_edits=True)


@pytest.mark.parametrize("grid", [{}, {"N": 13}])
def test_a_data_file_opened_inside_generate_is_noticed(grid):
    before = run().rows()
    Path("shift.txt").write_text("1.001")
    with pytest.raises(InputError, match=r"replicate 9 at N=9.* now gives x = "):
        run(replicates=20, grid=grid)
    assert simstudy.load("runs/mine").equals(before)
    Path("shift.txt").write_text("1.00000000001")
    assert run(replicates=20).computed == 40


def test_a_file_in_depends_counts_even_where_no_row_shows_it():
    text = STUDY + "depends = ['tables']"
    with pytest.raises(InputError, match="tables, which does not exist"):
        run(text)
    Path("tables").mkdir()
    Path("tables/rare.csv").write_text("1")
    run(text)
    Path("tables/rare.csv").write_text("2")
    with pytest.raises(InputError, match="version has changed"):
        run(text)


def test_a_global_that_the_study_assigns_is_noticed():
    text = (
        "SHIFT = 1\nclass Mine:\n    def generate(rng):\n        global SHIFT\n        SHIFT = float(SHIFT)\n"
    )
    text += "        return rng.normal(SHIFT)\n    def analyse(x):\n        return {'x': x}"
    exec(text, names := {"__name__": "__main__"})
    simstudy.run(names["Mine"], replicates=5, **QUIET)
    names["SHIFT"] = 2
    with pytest.raises(InputError, match="now gives x"):
        simstudy.run(names["Mine"], replicates=9, **QUIET)


def test_trust_edits_is_needed_once_for_each_edit_and_is_recorded():
    run()
    edited = STUDY.replace("(data)}", "(data) + 1}")
    with pytest.raises(InputError, match="trust_edits=true"):
        run(edited)
    assert run(edited, 15, trust_edits=True).computed == 20
    assert run(edited, 20).computed == 20
    Path("shift.txt").write_text("2")
    with pytest.raises(InputError, match="replicate 19"):
        run(edited, 25)
    code, data = run(edited, 25, trust_edits=True).trusted_edits
    assert "version has changed" in code and "now gives x" in data


@pytest.mark.parametrize("what", ["numpy", "processor"])
def test_other_libraries_or_processors_excuse_a_difference_once(what, caplog):
    manifest = run().path / "manifest.json"
    if what == "numpy":
        content = json.loads(manifest.read_text())
        manifest.write_text(json.dumps(content | {"versions": content["versions"] | {"numpy": "1.0"}}))
    else:
        Path("runs/mine/processors/other").touch()
    Path("shift.txt").write_text("2")
    assert run(replicates=15).computed == 20 and "may be why" in caplog.text and what in caplog.text
    Path("shift.txt").write_text("3")
    with pytest.raises(InputError, match="now gives x"):
        run(replicates=20)


def test_a_volatile_result_is_skipped_by_the_spot_check_and_by_replay():
    text = "import time\nvolatile = ['took']\n" + STUDY.replace(
        "(data)}", "(data), 'took': time.perf_counter()}"
    )
    text = text.replace("return rng.", "return np.random.default_rng(rng.integers(99)).")  # seeded from rng
    run(text)
    assert run(text, 12).computed == 8
    assert simstudy.replay("runs/mine", N=9, replicate=3).matches
    with pytest.raises(InputError, match=r'not repeatable.*volatile = \["took"\]'):
        run(text.replace("volatile = ['took']", ""), 14)
    assert simstudy.replay("runs/mine", where={"N": 9}, replicate=3).matches is False


def test_past_its_time_the_spot_check_tries_each_method_once(monkeypatch):
    text = STUDY.replace("method):\n", "method):\n    print(method, file=open('calls', 'a'), flush=True)\n")
    run(text)
    Path("calls").unlink()
    monkeypatch.setattr(spot_check, "SECONDS", 0)
    run(text)
    assert Path("calls").read_text().split() == ["mean", "median"]


def test_blocks_and_parameters_are_checked_too():
    text = "import numpy as np\nblock_size = 8\n"
    text += "generate = lambda rng, size: rng.normal([0, np.loadtxt('shift.txt')], 1, (size, 2))\n"
    text += "analyse = lambda data: {'est': data}"
    run(text, 20)
    assert run(text, 30).computed == 10
    Path("shift.txt").write_text("2")
    with pytest.raises(InputError, match="now gives est"):
        run(text, 40)


def test_a_moved_project_resumes(monkeypatch):
    run()
    old = Path.cwd()
    monkeypatch.chdir(old.parent)
    old.rename("moved")
    assert simstudy.run("moved/runs/mine", replicates=12, **QUIET).computed == 8
    assert simstudy.replay("moved/runs/mine", N=9).matches


@pytest.mark.parametrize("name", ["own", "identifiability"])
def test_a_released_run_resumes_as_a_fresh_one(name):
    shutil.copytree(RELEASED, ".", dirs_exist_ok=True)
    stored = len(simstudy.load(name))
    resumed = simstudy.run(name, replicates=30, **QUIET)
    fresh = simstudy.run(name, replicates=30, out="fresh", **QUIET)
    assert resumed.computed == fresh.computed - stored > 0
    assert resumed.rows().equals(fresh.rows())
    by_machine = "measure != 'seconds'"
    assert resumed.summary.query(by_machine).to_csv(index=False) == fresh.summary.query(by_machine).to_csv(
        index=False
    )


def test_a_released_run_is_admitted_by_the_spot_check_only_once():
    shutil.copytree(RELEASED, ".", dirs_exist_ok=True)
    text = Path("own.py").read_text()
    Path("own.py").write_text(text.replace("data.mean()", "data.mean() + 1"))
    with pytest.raises(InputError, match="now gives"):
        simstudy.run("own", **QUIET)
    Path("own.py").write_text(text + "\nUNUSED = 1")
    assert simstudy.run("own", **QUIET).computed == 0 and provenance.read(Path("own")).version
    Path("own.py").write_text(text + "\nUNUSED = 2")
    with pytest.raises(InputError, match="version has changed"):
        simstudy.run("own", **QUIET)
