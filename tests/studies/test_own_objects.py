import importlib
import linecache
import os
import pickle
import subprocess
import sys
from types import SimpleNamespace

import pytest

import simstudy
from simstudy import InputError
from simstudy.studies import find_study
from simstudy.userstudy.sources import is_library

QUIET = {"workers": 1, "report": False, "progress": False, "replicates": 20}
NOTEBOOK = """
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
import numpy as np

SCALE, WEIGHTS, OPTIONS, UNUSED = 2.0, np.array([1.0, 3.0]), {"trim": 0.1, "tags": {"a", "b", "c"}}, 5
log, memo, calls = [], {}, 0

@lru_cache
def offset(n, base=7):
    return 0 if n == 0 else base + offset(n - 1)

def times(factor):
    return lambda x: factor * x

tripled, clipped = times(3), partial(min, 1000)

@dataclass(frozen=True)
class Mine:
    spread: float
    axes = {"N": [5, 10], "shift": 0.25}

    @cached_property
    def width(self):
        return self.spread * 11

    def generate(self, rng, N, shift):
        global calls
        calls += 1
        log.append(N)
        memo[N] = N in {"x", "y", "z"}
        return rng.normal(shift, self.width, N) * SCALE

    def analyse(self, data):
        return {"x": clipped(sum(tripled(w) for w in WEIGHTS) + offset(2) + OPTIONS["trim"] + data[0])}

study = Mine(1.5)
"""


def in_a_notebook(text, cell="<cell 1>"):
    """IPython keeps each cell's source in `linecache`, under a name of its own. `None` keeps no source."""
    names, file = {"__name__": "__main__"}, f"{cell} {hash(text)}"
    if cell:
        linecache.cache[file] = len(text), None, text.splitlines(keepends=True), file
    exec(compile(text, file, "exec"), names)
    return names["study"]


def version(text, cell="<cell 1>"):
    return find_study(in_a_notebook(text, cell)).version


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("= 2.0,", "= 2.5,"),
        ("3.0])", "3.001])"),
        ('"trim": 0.1', '"trim": 0.2'),
        ("base=7", "base=8"),
        ("base + offset", "base - offset"),
        ("times(3)", "times(4)"),
        ("min, 1000", "min, 10"),
        ("factor * x", "factor + x"),
        ("* 11", "* 12"),
        ("Mine(1.5)", "Mine(1.6)"),
        ("rng.normal", "rng.laplace"),
    ],
)
def test_whatever_changes_the_rows_changes_the_version(old, new):
    assert version(NOTEBOOK.replace(old, new)) != version(NOTEBOOK)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("}, 5", "}, 6"),
        ("[5, 10]", "[5, 20]"),
        ("\ndef", "\n# note\ndef"),
        ("data):\n", "data):\n        'Sums.'\n"),
        ("study =", "normal = 3\nstudy ="),
    ],
)
def test_other_edits_leave_it_alone(old, new):
    assert version(NOTEBOOK.replace(old, new), "<cell 9>") == version(NOTEBOOK)


def test_without_source_the_code_alone_counts():
    assert version(NOTEBOOK, None) == version("\n" + NOTEBOOK.replace("= 2.0,", "= 2.5,"), None)
    assert version(NOTEBOOK, None) != version(NOTEBOOK.replace("base + offset", "base - offset"), None)


def test_running_a_study_does_not_change_its_version(tmp_path):
    study = in_a_notebook(NOTEBOOK)
    assert simstudy.run(study, out=tmp_path, **QUIET).computed == 40
    assert simstudy.run(study, out=tmp_path, **QUIET).computed == 0


def test_a_new_kernel_finds_the_same_version_and_can_run_the_pickle():
    study = find_study(in_a_notebook(NOTEBOOK, None))
    code = f"exec({NOTEBOOK!r})\n" + "import sys, pickle\nfrom simstudy.studies import find_study\n"
    code += "print(find_study(study).version, pickle.load(sys.stdin.buffer).analyse([1.0])['x'])"
    options = {
        "input": pickle.dumps(study),
        "capture_output": True,
        "env": os.environ | {"PYTHONHASHSEED": "7"},
    }
    printed = subprocess.run([sys.executable, "-c", code], check=True, **options).stdout.decode()
    assert printed.split() == [study.version, str(study.analyse([1.0])["x"])]


def test_what_the_version_cannot_see_is_left_to_the_spot_check(tmp_path):
    text = """
memo = {"sd": 1}
class study:
    def generate(rng):
        memo["used"] = True
        return rng.normal() * memo["sd"]
    analyse = lambda x: {"x": x}
"""
    simstudy.run(in_a_notebook(text), out=tmp_path, **QUIET)
    with pytest.raises(InputError, match="now gives x"):
        simstudy.run(in_a_notebook(text + "memo['sd'] = 2"), out=tmp_path, **QUIET)


def test_a_module_and_its_helpers_count_and_travel_by_content(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "own_helper.py").write_text("LEVEL = 1")
    text = "import own_helper\ngenerate = lambda rng: own_helper.LEVEL\nanalyse = lambda x: {'x': x}"
    (tmp_path / "own_module.py").write_text(text)
    module = importlib.import_module("own_module")
    before = find_study(module)
    module.own_helper.LEVEL = 2
    after = find_study(module)
    sent = pickle.dumps(after)
    del sys.modules["own_module"], sys.modules["own_helper"]
    assert after.name == "own_module" and after.version != before.version
    assert pickle.loads(sent).generate(None) == 2


def test_a_class_needs_no_instance_unless_it_takes_arguments(tmp_path):
    class Coin:
        def generate(self, rng):
            return rng.random()

        def analyze(self, draw):
            return {"heads": draw < 0.5}

    assert simstudy.run(Coin, out=tmp_path, **QUIET).summary["measure"][0] == "heads_rate"
    with pytest.raises(InputError, match="pass an instance"):
        find_study(type(in_a_notebook(NOTEBOOK)))
    with pytest.raises(InputError, match="no function `generate`"):
        find_study(SimpleNamespace(analyse=len))


def test_a_library_is_known_by_its_installation_wherever_it_lies(tmp_path, monkeypatch):
    for name in ("installed_here", "written_here"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "__init__.py").touch()
    (tmp_path / "other_name-1.0.dist-info").mkdir()
    (tmp_path / "other_name-1.0.dist-info" / "RECORD").write_text("installed_here/__init__.py,,\n")
    monkeypatch.syspath_prepend(tmp_path)
    for name in ("installed_here", "written_here"):
        monkeypatch.setitem(sys.modules, name, importlib.import_module(name))
    assert is_library("installed_here") and is_library("installed_here.compiled_part")
    assert not is_library("written_here")


HOLDING = """
import dataclasses, functools, logging, types, typing
import numpy as np
from scipy import stats
from sklearn.linear_model import Ridge
import simstudy

class Slotted:
    __slots__ = ("cut",)
    def __init__(self, cut):
        self.cut = cut

class Pair(typing.NamedTuple):
    law: object
    weight: float

class Trimmed:
    def estimate(self, x):
        return stats.trim_mean(x, 0.1)

LAW, JOINT, QUANTILE = stats.t(9), stats.multivariate_normal([0, 0], 2.0), stats.chi2(3).ppf
NAMED, WHOLE = types.SimpleNamespace(shift=1, unused=5), types.SimpleNamespace(alpha=0.25)
SLOTTED, PAIR, LAWS, CENTRE = Slotted(0.5), Pair(stats.norm(7), 1.5), {"a": stats.gamma(4)}, np.mean
MODEL, LOG, WORK, TEMPORARY = Ridge(0.75), logging.getLogger("mine"), np.ones(3), "/scratch/tmpa1b2c3d4"

class study:
    methods = {"how": simstudy.axes.named({"trim": Trimmed(), "ridge": Ridge(11.0)})}
    def generate(rng):
        np.square(rng.random(3), out=WORK)
        return LAW, JOINT, QUANTILE, NAMED.shift, vars(WHOLE), SLOTTED.cut, PAIR.weight, LAWS, CENTRE
    def analyse(data):
        return MODEL, LOG, TEMPORARY + "/in.txt"
"""


def is_edit(before, after):
    first, second = (find_study(in_a_notebook(text)) for text in (before, after))
    return first.version != second.version or bool(first.objects.items() - second.objects.items())


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("t(9)", "t(8)"),
        ("t(9)", "chi2(9)"),
        ("0], 2.0", "0], 3.0"),
        ("chi2(3)", "chi2(4)"),
        ("shift=1", "shift=2"),
        ("alpha=0.25", "alpha=0.5"),
        ("Slotted(0.5)", "Slotted(0.6)"),
        ("1.5)", "1.6)"),
        ("gamma(4)", "gamma(5)"),
        ("np.mean", "np.median"),
        ("Ridge(0.75)", "Ridge(0.8)"),
        ("Ridge(11.0)", "Ridge(12.0)"),
        ("x, 0.1", "x, 0.2"),
    ],
)
def test_a_changed_object_is_an_edit(old, new):
    assert is_edit(HOLDING, HOLDING.replace(old, new))


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("unused=5", "unused=6"),
        ("np.ones(3)", "np.zeros(3)"),
        ("a1b2c3d4", "zzzzzzzz"),
        ("generate(rng):", "generate(rng: np.random.Generator) -> tuple:"),
        ("Ridge(11.0)", "Ridge(11.0), 'new': Ridge(2.0)"),
        ("class study", "MODEL.fit([[1], [2]], [1, 2]), LAW.rvs(), JOINT.logpdf([0, 0])\nclass study"),
    ],
)
def test_scratch_space_annotations_new_levels_and_use_are_not_edits(old, new):
    assert old in HOLDING and not is_edit(HOLDING, HOLDING.replace(old, new))
