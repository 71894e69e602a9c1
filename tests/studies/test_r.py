import pickle
import shutil
import time
from copy import deepcopy
from types import SimpleNamespace

import numpy as np
import pandas as pd
import psutil
import pytest

import simstudy
from simstudy import InputError

pytestmark = pytest.mark.skipif(not shutil.which("Rscript"), reason="R is not installed")
QUIET = {"workers": 1, "report": False, "progress": False}
SCRIPT = """
same <- function(x) x
text <- function(x) paste(deparse(x), collapse = "")
equals <- function(x, code) identical(x, evaluate(code))
evaluate <- function(code) eval(parse(text = code))
draw <- function(x) { print("noise"); cat("more"); runif(1) }
analyse <- function(x, method, N) list(mean = mean(x) + (method == "shifted"), size = N, noise = rnorm(1))
trouble <- function(x, pids) {
  cat(Sys.getpid(), "", file = pids, append = TRUE)
  if (x == 1) stop("no convergence")
  if (x == 2) warning("a Heywood case")
  if (x == 3) tools::pskill(Sys.getpid(), 6)
  if (x == 4) quit("no", 0)
  if (x == 5) repeat {}
  list(x = x)
}
"""


@pytest.fixture(scope="module")
def script(tmp_path_factory):
    path = tmp_path_factory.mktemp("r") / "methods.R"
    path.write_text(SCRIPT)
    return path


@pytest.mark.parametrize(
    ("value", "in_r"),
    [
        (None, "NULL"),
        (3, "3"),
        ([True, False], "c(TRUE, FALSE)"),
        (np.arange(6).reshape(2, 3), "structure(c(0, 3, 1, 4, 2, 5), dim = 2:3)"),
        (np.ma.array([1.5, 2], mask=[0, 1]), "c(1.5, NA)"),
        (pd.Series({"a": 1.5, "b": 2}), "c(a = 1.5, b = 2)"),
        (pd.Series([True, None], dtype="boolean"), "c(TRUE, NA)"),
        (pd.DataFrame({"y": [np.nan, 2]}, ["a", "b"]), 'data.frame(y = c(NA, 2), row.names = c("a", "b"))'),
        ({"a": (1, "x"), "b": None}, 'list(a = list(1, "x"), b = NULL)'),
        (
            pd.DataFrame({"g": pd.Categorical(["b", None, "a"]), "t": ["u", None, "w"], "y": [1, 2, 3]}),
            'data.frame(g = factor(c("b", NA, "a")), t = c("u", NA, "w"), y = c(1, 2, 3))',
        ),
    ],
)
def test_what_r_receives(script, value, in_r):
    expected = simstudy.r_method(script, "evaluate")(f"text({in_r})")
    assert simstudy.r_method(script, "text")(value).replace(" ", "") == expected.replace(" ", "")


@pytest.mark.parametrize(
    ("code", "value"),
    [
        ("1:3", np.array([1, 2, 3])),
        ("c(a = 1)", {"a": 1.0}),
        (
            "list(t = c(t = 2), est = c(a = 1, b = NA), none = NULL)",
            {"t": 2.0, "est": {"a": 1.0, "b": np.nan}, "none": None},
        ),
        (
            "list(est = as.list(c(a = 1)), ok = TRUE, f = factor('u'))",
            {"est": {"a": 1.0}, "ok": True, "f": "u"},
        ),
        ("matrix(1:6, 2)", np.array([[1, 3, 5], [2, 4, 6]])),
        ("c(a = 0.5, a = 0.5, b = 1, b = 1, a = 0.25, 7)", {"a": 0.5, "b": 1, "b.1": 1, "a.1": 0.25, "6": 7}),
        ("list(NA, NA_character_, list())", [np.nan, None, []]),
        ("table(c('a', 'b', 'b'))", {"a": 1, "b": 2}),
    ],
)
def test_what_python_receives(script, code, value):
    found = simstudy.r_method(script, "evaluate")(code)
    np.testing.assert_equal(found, value)
    assert isinstance(found, type(value))


def test_values_come_back_unchanged(script):
    same, rng = simstudy.r_method(script, "same"), np.random.default_rng(0)
    array = rng.normal(size=(40, 30, 20)) * 10.0 ** rng.integers(-300, 300, 20)
    assert (same(array) == array).all()
    table = pd.DataFrame({"σ": [0.5, 1.5], "word": ["é\n", "наш"]})
    assert same(table).to_dict("list") == table.to_dict("list")


@pytest.mark.parametrize(
    "code",
    [
        "matrix(1:4 + 0.5, 2, dimnames = list(NULL, c('x1', 'x2')))",
        "c(a = 1, b = NA)",
        "c(a = 'u', b = 'v')",
        "factor(c('lo', 'hi', NA), c('lo', 'hi'))",
        "data.frame(g = ordered(1:3), x = c(1L, NA, 3L), t = c(TRUE, NA, FALSE))",
        "data.frame(d = as.Date('2020-01-01') + 0:2)",
        "structure(data.frame(x = 1:2 + 0.5), truth = 3)",
        "data.frame(x = 1:2, m = I(diag(2)))",
        "ts(1:8 + 0.5, frequency = 4)",
        "list(n = 5L, when = as.Date('2020-01-01'), g = factor('u'), inner = list(1:3, c(a = 0.5, b = 1)))",
        "list(quote(x + 1), 1i, sum)",
        "list(y = c(1, NaN), keep = c(TRUE, NA), none = NULL)",
        "list(y = c(0.5, 1), g = C(gl(2, 1), contr.sum))",
        "list(b = c(x = 1), inner = list(a = NA), bare = list(1.5, 'a'), empty = list())",
        "c(a = 0.5, a = 0.5, 2)",
        "matrix(list(1, 'a'), 1)",
        "array(c(1, 2), 2)",
    ],
)
def test_an_r_object_survives_a_copy_in_python(script, code):
    value = simstudy.r_method(script, "evaluate")(code)
    for copy in (deepcopy(value), pickle.loads(pickle.dumps(value))):
        assert simstudy.r_method(script, "equals")(copy, code) is True


def test_what_python_changes_arrives_changed(script):
    evaluate, equals = (simstudy.r_method(script, name) for name in ("evaluate", "equals"))
    table = evaluate("data.frame(g = factor(c('placebo', 'drug'), c('placebo', 'drug')), y = c(1, 2))")
    assert list(table["g"].cat.categories) == ["placebo", "drug"]
    table["y"] += 1
    assert equals(table, "data.frame(g = factor(c('placebo', 'drug'), c('placebo', 'drug')), y = c(2, 3))")
    series = evaluate("list(x = ts(c(1, 2)), n = 2L)")
    assert equals(series["x"], "ts(c(1, 2))") and type(series["x"].mean()) is np.float64
    series["x"][0] = 5
    assert equals(series, "list(x = c(5, 2), n = 2)")
    matrix = evaluate("matrix(c(1, 2), 1, dimnames = list('r', c('a', 'b')))")
    matrix.loc["r", "b"] = 4
    assert equals(matrix, "matrix(c(1, 4), 1, dimnames = list('r', c('a', 'b')))")


def test_a_large_integer_is_converted_or_refused(script):
    evaluate = simstudy.r_method(script, "evaluate")
    if not evaluate("requireNamespace('bit64', quietly = TRUE)"):
        pytest.skip("needs the R package bit64")
    assert evaluate("list(n = bit64::as.integer64(30))") == {"n": 30}
    with pytest.raises(RuntimeError, match="integer64"):
        evaluate("bit64::as.integer64('9007199254740993')")


ALONE = """
options(contrasts = c("contr.sum", "contr.poly"))
RNGkind("L'Ecuyer-CMRG")
TRIM <- 0.25
source("helper.R")
c <- function(...) stop("the script's own c")
closeAllConnections()
coef.mine <- function(object, ...) 7
report <- function(x) {
  kind <- RNGkind()[1]
  RNGkind("Mersenne-Twister")
  closeAllConnections()
  list(trimmed = helper(x), method = stats::coef(structure(1, class = "mine")), kind = kind)
}
"""


def test_each_script_runs_alone_and_as_under_rscript(script, tmp_path):
    (tmp_path / "alone.R").write_text(ALONE)
    (tmp_path / "helper.R").write_text("helper <- function(x) mean(x, trim = TRIM)")
    report = simstudy.r_method(tmp_path / "alone.R", "report")
    assert "trim = TRIM" in report.code
    for _ in range(2):
        assert report([1, 2, 3, 40]) == {"trimmed": 2.5, "method": 7, "kind": "L'Ecuyer-CMRG"}
    assert simstudy.r_method(script, "evaluate")("getOption('contrasts')[[1]]") == "contr.treatment"


def test_the_whole_state_of_the_generator_is_seeded(script):
    """With `set.seed` alone, each word of the state follows from the one before."""
    state = simstudy.r_method(script, "evaluate")(".Random.seed[3:626]", rng=np.random.default_rng(0))
    assert not ((69069 * state[:-1] + 1 - state[1:]) % 2**32 == 0).any()


def test_r_is_seeded_from_rng_or_else_from_the_arguments(script, capsys):
    draw = simstudy.r_method(script, "draw")
    first, again, other = (draw(0, rng=np.random.default_rng(seed)) for seed in (1, 1, 2))
    assert first == again != other and draw(1) == draw(1) != draw(2)
    assert capsys.readouterr().out.startswith('[1] "noise"\nmore')


def test_an_r_function_can_be_the_whole_analysis(script, tmp_path):
    class Study:
        axes, methods = {"N": 5, "unused": 1}, {"method": ["plain", "shifted"]}
        analyse = simstudy.r_method(script, "analyse")

        def generate(rng, N):
            return rng.normal(size=N)

    plain, shifted = (
        rows for _, rows in simstudy.run(Study, out=tmp_path, replicates=9, **QUIET).rows().groupby("method")
    )
    assert shifted["mean"].to_numpy() == pytest.approx(plain["mean"].to_numpy() + 1)
    assert plain["noise"].nunique() == 9 and (plain["size"] == 5).all()
    assert simstudy.run(Study, out=tmp_path, replicates=10, **QUIET).computed == 2


def test_errors_warnings_crashes_and_hangs_become_rows(script, tmp_path):
    trouble, pids = simstudy.r_method(script, "trouble"), tmp_path / "pids"

    class Study:
        axes, methods = {"x": list(range(7))}, {"method": ["python", "r"]}

        def generate(rng, x):
            return x

        def analyse(x, method):
            return {"y": trouble(x, str(pids))["x"] if method == "r" else x}

    rows = simstudy.run(Study, out=tmp_path / "run", replicates=1, timeout=2, **QUIET).rows()
    python, r = (each.set_index("x") for _, each in rows.groupby("method"))
    assert python["y"].tolist() == list(range(7)) and r["y"].dropna().tolist() == [0, 2, 6]
    assert r["warning"].dropna().to_dict() == {2: "RWarning: a Heywood case"}
    for x, words in {1: "no convergence", 3: "SIGABRT", 4: "status 0", 5: "ran longer than"}.items():
        assert words in r["error"][x]
    deadline = time.monotonic() + 30
    while any(map(is_running, pids.read_text().split())):
        assert time.monotonic() < deadline
        time.sleep(0.02)


def is_running(pid):
    try:
        return psutil.Process(int(pid)).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("library(absentpackage)\nfit <- function(x) 1", "absentpackage"),
        ("fit <- function(x) absentpackage::f(x)", "absentpackage"),
        ("fit <- function(x) {", "unexpected end"),
        ("fitted_ <- function(x) 1", "defines no function fit"),
    ],
)
def test_a_script_that_cannot_work_stops_the_run(tmp_path, text, message):
    (tmp_path / "bad.R").write_text(text)
    (tmp_path / "study.py").write_text(
        "import simstudy\ngenerate = lambda rng: 1\nanalyse = simstudy.r_method('bad.R', 'fit')"
    )
    with pytest.raises(InputError, match=message):
        simstudy.run(tmp_path / "study.py", out=tmp_path / "run", **QUIET)


def test_an_edit_to_the_script_is_refused_but_a_comment_is_not(tmp_path):
    def run(text):
        (tmp_path / "fit.R").write_text(text)
        return simstudy.run(tmp_path / "study.py", out=tmp_path / "run", replicates=3, **QUIET)

    (tmp_path / "study.py").write_text(
        "import simstudy\nFITS = {'a': simstudy.r_method('fit.R', 'fit')}\n"
        "generate = lambda rng: rng.random()\nanalyse = lambda x: FITS['a'](x)"
    )
    assert run("fit <- function(x) list(y = x, tag = '#1')").computed == 3
    assert run("# It's the fit.\n\nfit <- function(x)  list(y = x, tag = '#1')  # tagged\n").computed == 0
    with pytest.raises(InputError, match="version has changed"):
        run("fit <- function(x) list(y = x, tag = '#2')")


@pytest.mark.parametrize(
    ("code", "generate"),
    [
        ("rnorm(N)", lambda draw: lambda rng, N: draw(N)),
        ("{ set.seed(123); rnorm(N) }", lambda draw: draw),
    ],
    ids=["without rng", "with its own seed"],
)
def test_a_study_whose_draws_in_r_are_all_the_same_is_refused(code, generate, tmp_path):
    (tmp_path / "draw.R").write_text(f"draw <- function(N) {code}")
    draw = simstudy.r_method(tmp_path / "draw.R", "draw")
    study = SimpleNamespace(axes={"N": [20]}, generate=generate(draw), analyse=lambda x: {"m": x.mean()})
    with pytest.raises(InputError, match=r"draws are all the same.*rng=rng"):
        simstudy.run(study, replicates=100, out=tmp_path / "out", **QUIET)
    assert not (tmp_path / "out").exists()


def test_a_missing_package_is_named_with_its_remedy(tmp_path):
    (tmp_path / "needs.R").write_text("library(absent.package)\nf <- function() 1")
    with pytest.raises(ImportError, match=r'install\.packages\("absent.package"\)'):
        simstudy.r_method(tmp_path / "needs.R", "f")()


def test_r_ends_as_a_program_does_when_its_worker_ends(tmp_path):
    ending = f'function(e) {{ Sys.sleep(0.3); file.create("{tmp_path.as_posix()}/ended") }}'
    (tmp_path / "slow.R").write_text(f"reg.finalizer(globalenv(), {ending}, TRUE)\nf <- function(x) x")
    same = simstudy.r_method(tmp_path / "slow.R", "f")
    study = SimpleNamespace(generate=lambda rng: rng.normal(), analyse=lambda x: {"x": same(x)})
    simstudy.run(study, replicates=2, out=tmp_path / "out", workers=1, report=False, progress=False)
    assert (tmp_path / "ended").exists()
