import importlib
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import simstudy
from simstudy import InputError
from simstudy.studies import find_study

QUIET = {"workers": 1, "report": False, "progress": False, "replicates": 20}
PLAIN = """
axes = {"N": [5]}
methods = {"method": ["a", "b"]}

def generate(rng, N):
    return rng.normal(size=N)

def analyse(data):
    return {"x": data.mean(), "big": data.mean() > 0, "word": "w"}
"""
WITH_SIBLINGS = """
from __future__ import annotations
from dataclasses import dataclass
from tools import shifted

@dataclass
class Draw:
    value: float

def generate(rng):
    return Draw(shifted(rng.random()))

def analyse(draw):
    import scaling
    return {"x": scaling.FACTOR * draw.value}
"""


@pytest.fixture
def write(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))

    def call(text, name="mine.py"):
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(text)
        return name

    return call


@pytest.fixture
def family(write):
    write("from .inner import shifted", "tools/__init__.py")
    write("def shifted(x):\n    return x + 1", "tools/inner.py")
    write("FACTOR = 2", "scaling.py")
    return write(WITH_SIBLINGS)


def test_the_example_shows_students_test_losing_its_size(tmp_path):
    example, grid = Path(__file__).parents[2] / "examples/ttest.py", {"N": 10, "shift": 0, "sd_ratio": 3}
    done = simstudy.run(example, out=tmp_path, grid=grid, **QUIET | {"replicates": 400})
    student, welch = done.summary.query("measure == 'size'").itertuples()
    assert student.lower > 0.1 and abs(welch.estimate - 0.05) < 4 * 0.011


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [("mine.py", "* draw", "+ draw"), ("scaling.py", "2", "3"), ("tools/inner.py", "1", "2")],
)
def test_an_edit_to_the_file_or_a_sibling_is_noticed(family, name, old, new):
    first = simstudy.run(family, **QUIET).rows()
    assert first["x"].between(2, 4).all() and simstudy.run(family, **QUIET).computed == 0
    Path(name).write_text(Path(name).read_text().replace(old, new))
    with pytest.raises(InputError, match="version"):
        simstudy.run(family, **QUIET)
    assert (simstudy.run(family, out="other", **QUIET).rows()["x"] > first["x"]).any()


def test_a_worker_needs_neither_the_files_nor_their_folder(family, tmp_path):
    study = find_study(family)
    expected, sent = study.analyse(study.generate(np.random.default_rng(1))), pickle.dumps(study)
    for path in tmp_path.rglob("*.py"):
        path.unlink()
    code = "import sys, pickle, numpy; s = pickle.load(sys.stdin.buffer)\n"
    code += "print(s.version, s.analyse(s.generate(numpy.random.default_rng(1))))"
    worker = subprocess.run([sys.executable, "-c", code], input=sent, capture_output=True, check=True)
    assert worker.stdout.decode().strip() == f"{study.version} {expected}"


def test_two_studies_may_have_siblings_of_one_name(write):
    found = []
    for value in (1, 2):
        write(f"VALUE = {value}", f"{value}/shared.py")
        text = "import shared\ngenerate = lambda rng: shared.VALUE\nanalyse = lambda x: {'x': x}"
        found.append(find_study(write(text, f"{value}/mine.py")))
    assert [study.generate(None) for study in found] == [1, 2]


def test_data_loaded_by_the_file_is_part_of_its_version(write):
    name = write("import numpy as np\nPOPULATION = np.loadtxt('values.txt')" + PLAIN)
    write("1 2 3", "values.txt")
    before = find_study(name)
    assert find_study(name).objects == before.objects
    write("1 2 4", "values.txt")
    assert find_study(name).objects != before.objects
    with pytest.raises(InputError, match="other values when a worker loaded it, for `POPULATION`"):
        pickle.loads(pickle.dumps(before))


@pytest.mark.parametrize(
    ("declaration", "names"),
    [
        ("", ["big_rate", "x_mean", "x_sd", "word"]),
        ("from simstudy import measures", ["big_rate", "x_mean", "x_sd", "word"]),
        ("from simstudy import measures\nmeasures = [measures.mean('x'), [measures.mean('N')]]", ["x", "N"]),
        ("from simstudy.measures import *\nmeasures = {'share': rate('big')}", ["share"]),
        ("from simstudy.measures import rate\nmeasures = rate('big')", ["big_rate"]),
    ],
)
def test_ways_to_declare_measures(write, declaration, names):
    done = simstudy.run(write(PLAIN + declaration), **QUIET)
    assert [measure["name"] for measure in done.measures] == names
    assert list(done.summary["measure"].str.removesuffix("=w").unique()) == [*names, "failures", "seconds"]


def test_conventional_names_bring_the_usual_measures(write):
    text = PLAIN + "def analyse(data):\n    return {'estimate': data[0], 'se': 1, 'true': 0, 'p_value': 0.5}"
    names = [measure["name"] for measure in simstudy.run(write(text), **QUIET).measures]
    assert names[0] == "rejection_rate" and {"bias", "mse", "coverage"} <= set(names)


@pytest.mark.parametrize(
    ("ending", "message"),
    [
        ("def broken(:", r"mine.py, line 11: SyntaxError"),
        ("1 / 0", r"mine.py, line 11: ZeroDivisionError"),
        ("import sys; sys.exit(3)", r"line 11: SystemExit"),
        ("import absent_module", r"line 11: ModuleNotFoundError"),
        ("import faulty", r"faulty.py, line 2: NameError"),
        ("import simstudy; simstudy.run(__file__)", "must not run itself"),
        ("del analyse", "no function `analyse`"),
        ("columns = ['x']", "`columns` must be a dict"),
        ("cost = 3", "`cost` must be a function"),
        ("measures = ['bias']", "holds 'bias'"),
        ("measures = [m.mean('y')]", "the measure y: unknown column 'y'"),
        ("measures = [m.mean('word')]", "holds text"),
        ("measures = [m.mean('x').when(bgi=True)]", "Did you mean 'big'"),
        ("measures = [m.bias('x', 0), m.bias('big', 0)]", "the measure bias: its name is taken"),
        ("measures = [m.rate('big', nominal='alpha')]", "nominal value 'alpha'"),
        ("measures = [m.relative_precision('x', {'method': 'c'})]", "reference method: unknown value 'c'"),
        ("measures = [m.relative_precision('x', {'N': 5})]", "unknown method axis"),
        ("measures = [m.relative_precision('x', 'a')]", "line 11: a reference must be a dict"),
        ("measures = [m.coverage('x', 0, 'x', level=95)]", "line 11: level must be"),
        ("measures = [m.difference(m.rmse('x', 0), {'method': 'a'})]", "no paired difference"),
        ("measures = []\nmeasures += [measures.mean('x')]", "import measures as m"),
    ],
)
def test_a_broken_study_is_refused_before_any_work(write, ending, message):
    write("x = 1\ny = z", "faulty.py")
    with pytest.raises(InputError, match=message):
        simstudy.run(write("from simstudy import measures as m\n" + PLAIN + ending), **QUIET)
    assert not list(Path().glob("runs/*/replicates/*"))


def test_a_missing_file_is_named(cli):
    printed = cli("run", "study=absent.py")
    assert printed.status == 2 and "there is no study file" in printed.err and "absent.py" in printed.err


@pytest.mark.parametrize(
    ("trouble", "column", "message"),
    [
        ("raise KeyError('k')", "error", "KeyError"),
        ("return {'x': float('nan')}", "error", "NaN"),
        ("return {'y': 1.0}", "error", "changed its columns"),
        ("import warnings; warnings.warn('careful')", "warning", "careful"),
    ],
)
def test_trouble_in_some_replicates_is_recorded(write, trouble, column, message):
    text = PLAIN + f"def analyse(data):\n    if data[0] > 1:\n        {trouble}\n    return {{'x': data[0]}}"
    done = simstudy.run(write(text + "\ncolumns = {'x': float}"), **QUIET | {"replicates": 100})
    noted = done.rows()[column].dropna()
    assert 0 < len(noted) < 80 and noted.str.contains(message).all()
    assert done.summary.query("measure == 'failures'")["estimate"].sum() == len(noted) * (column == "error")


def test_the_tutorial_shows_the_example_as_it_is():
    root = Path(__file__).parents[2]
    assert (root / "examples/ttest.py").read_text("utf-8") in (root / "docs/tutorial.md").read_text("utf-8")


def test_settings_loaded_from_a_file_are_part_of_the_version(write):
    text = "import json\nSHIFT = json.load(open('shift.json'))\n" + PLAIN.replace(
        "N)\n", "N) + SHIFT['by']\n"
    )
    write(text, "loaded.py")
    versions = []
    for by in (1, 2, 1):
        Path("shift.json").write_text(f'{{"by": {by}}}')
        versions.append(find_study("loaded.py").objects)
    assert versions[0] == versions[2] != versions[1]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("def analyse(data", "def analyse(data, prepared", "no function `prepare`"),
        ("axes =", "volatile = ['X']\naxes =", "Did you mean 'x'"),
        ("axes =", "measure = []\naxes =", "Call it `measures`"),
        ('"w"', "data.maen()", r"slip\.py, line 10: AttributeError"),
    ],
)
def test_a_slip_is_named(write, old, new, message):
    write("import numpy as np\nMINE = np.random.default_rng(1)" + PLAIN.replace(old, new, 1), "slip.py")
    with pytest.raises(InputError, match=message):
        simstudy.run("slip.py", **QUIET)


def test_a_worker_with_another_version_of_a_built_in_study_refuses(monkeypatch):
    from simstudy.studies import collinearity

    monkeypatch.setattr(collinearity, "version", 99)
    sent = pickle.dumps(find_study("collinearity"))
    monkeypatch.undo()
    with pytest.raises(InputError, match="this run has version 99"):
        pickle.loads(sent)


@pytest.mark.parametrize(
    ("imports", "is_hook"),
    [
        ("from simstudy.identifiability import check", False),
        ("from base import check, columns", False),
        ("import base\ncheck = base.check", True),
        ("from base import check, generate", True),
        ("from base import *\ngenerate = lambda rng: [2]", True),
    ],
)
def test_a_name_that_is_only_imported_is_no_hook(write, imports, is_hook):
    write(
        "check = lambda cell, arms: None\ngenerate = lambda rng: [1]\ncolumns = ['a', 'b']\naxes = {'N': 3}",
        "base.py",
    )
    assert (find_study(write(PLAIN + imports)).check is not None) == is_hook


SCRATCH = """
import os, tempfile, time
import numpy as np
WORK = {n: np.empty(n) for n in (3, 4)}
FOLDER, BEGAN, TAG = tempfile.mkdtemp(prefix="sim", dir="."), time.time(), os.urandom(4)
def generate(rng):
    return fill(WORK[3], rng)
def fill(array, rng):
    array[:] = rng.random(3)
    return array
def analyse(data):
    np.savetxt(FOLDER + "/in.txt", data, header=f"{BEGAN} {TAG}")
    return {"x": np.loadtxt(FOLDER + "/in.txt").mean()}
"""


def test_scratch_space_and_annotations_are_not_edits(write):
    simstudy.run(write(SCRATCH), **QUIET)
    annotated = SCRATCH.replace(
        "def analyse(data):", "Row = dict[str, Any]\ndef analyse(data: Array) -> Row:"
    )
    annotated = annotated.replace("WORK =", "from typing import Any\nArray = np.ndarray\nWORK: dict =")
    assert simstudy.run(write(annotated), **QUIET | {"replicates": 25}).computed == 5


def test_an_object_made_from_a_file_is_named_when_it_changes(write):
    text = "import json, types\nSET = types.SimpleNamespace(**json.load(open('set.json')))\n"
    write(text + PLAIN.replace("> 0", "> SET.cut"))
    write('{"cut": 9}', "set.json")
    simstudy.run("mine.py", **QUIET)
    write('{"cut": 8}', "set.json")
    with pytest.raises(InputError, match="`cut` is not what it was"):
        simstudy.run("mine.py", **QUIET)


def test_loading_a_study_leaves_the_callers_own_modules_alone(write, monkeypatch):
    write("SHIFT = 1", "my_helpers.py")
    monkeypatch.syspath_prepend(Path.cwd())
    monkeypatch.setitem(sys.modules, "my_helpers", mine := importlib.import_module("my_helpers"))
    find_study(write("import my_helpers" + PLAIN))
    write("SHIFT = 222", "my_helpers.py")
    assert importlib.reload(mine).SHIFT == 222


def test_a_file_may_hold_its_study_as_an_object(write):
    text = "class Mine:\n    generate = lambda rng: 2\n    analyse = lambda x: {'x': x}\nstudy = Mine\n"
    before, after = (find_study(write(each)) for each in (text, text.replace("2", "3")))
    assert (before.name, before.generate(None)) == ("mine", 2) and before.version != after.version
