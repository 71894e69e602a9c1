"""Reading lavaan's syntax: its defaults, its spellings, R scripts, and what is refused."""

import numpy as np
import pytest

from simstudy.errors import InputError
from simstudy.sem.confirmatory import Confirmatory
from simstudy.sem.reading import read_model
from tests.sem.models import CASES, LAVAAN, MODELS, model_named

PLAIN = "A =~ x1 + x2 + x3\nB =~ x4 + x5 + x1\nx2 ~~ x4"


def fixed_values(model):
    return {
        name: value
        for name, value, free in zip(model.names, model.offset, model.free, strict=True)
        if not free
    }


def random_values(model):
    values = model.values(np.random.default_rng(0).normal(size=model.n_parameters))
    return dict(zip(model.names, values, strict=True))


@pytest.mark.parametrize("name", MODELS)
def test_the_parameter_table_is_lavaans(name):
    model, table = model_named(name), LAVAAN["tables"][name]
    rows = [row for row in table if row["op"] not in ("==", ":=")]
    assert [(row["lhs"], row["op"], row["rhs"], row["group"] - 1) for row in rows] == [
        entry[:4] for entry in model.entries
    ]
    assert list(fixed_values(model).values()) == [row["ustart"] for row in rows if not row["free"]]
    values = dict(zip((row["plabel"] for row in rows), random_values(model).values(), strict=True))
    assert all(values[row["lhs"]] == values[row["rhs"]] for row in table if row["op"] == "==")
    assert model.df == MODELS[name]["df"]


@pytest.mark.parametrize(
    "text",
    [
        "A=~x1+x2+x3;B=~x4+x5+x1;x4~~x2",
        "A =~ x1 +\n x2\n + x3 # it's a comment\n! another\nB = ~ x4 + + x5\nB =~ x1\nx2 ~~ x4\nA ~~ B",
        "A =~ NA*x1 + a*x1 + b*x2 + start(.5)*x3\nA ~~ 1*A\nB =~ 1*x4 + 0.5?x5 + x1\nx2 ~~ r*x4\nx1 ~~ x1",
        "A =~ NA*x1 + 1e+1*x2 + x3\nB =~ (-1/2)*x4 + x5 + `x1`\nx2 ~~ label('r')*x4 + 0*x5\nx1 ~ 1",
        f"library(lavaan) # it's here\nmodel <- '\n{PLAIN} # a remark\n'\nfit <- cfa(model, data = d)",
        f"old <- 'G =~ x1 + x2'\nnew = \"{PLAIN}\"\nsummary(lavaan::sem(data = d, model = new, std.lv = T))",
        f"'{PLAIN}'",
    ],
)
def test_spellings_of_one_model_agree(text):
    assert Confirmatory.of(read_model(text)) == Confirmatory.of(read_model(PLAIN)) is not None


def test_a_file_is_read_like_text_and_never_garbled(tmp_path):
    text, path = PLAIN.replace("A", "Тревога"), tmp_path / "model.lav"
    path.write_text(text, "utf-8-sig", newline="\r\n")
    assert read_model(path).names == read_model(str(path)).names == read_model(text).names
    path.write_text(text, "cp1251")
    with pytest.raises(InputError, match="UTF-8"):
        read_model(path)


@pytest.mark.parametrize(
    ("file", "df"),
    [
        ("several.R", 8),
        ("orthogonal.R", 9),
        ("scale_twice.lav", 10),
        ("quoted.R", 8),
        ("harmless.lav", 8),
        ("plus.lav", 8),
    ],
)
def test_files_mean_what_they_mean_to_lavaan(file, df):
    assert read_model(CASES / file).df == df


def test_a_script_gives_its_groups_and_says_what_it_does_not_read():
    call = "cfa(m, d, group = 'sex', group.equal = c('loadings'), group.partial = 'A =~ x2', se = 'boot')"
    model = read_model(f"m <- 'A =~ x1 + x2 + x3'\nfit <- {call}")
    values = random_values(model)
    assert (model.n_groups, model.group_column) == (2, "sex")
    assert values["A=~x3"] == values["A=~x3.g2"] and values["A=~x2"] != values["A=~x2.g2"]
    assert "se=" in model.notes[0]


def test_labels_constraints_and_definitions():
    model = read_model(
        "F =~ m*y1 + m*y2 + a*y3 + b*y4 + equal('F=~y4')*y5 + c*y6\n"
        "twice := 2*sum; sum := a + b; twice == 3 - c/2; root := sqrt(abs(a)) * m^2"
    )
    values = random_values(model)
    a, b, c = (values[f"F=~y{i}"] for i in (3, 4, 6))
    assert (values["F=~y2"], values["F=~y5"]) == (1, b)
    assert 2 * (a + b) == pytest.approx(3 - c / 2)
    found, slopes = model.definitions(np.array([*values.values()]))
    assert dict(zip(model.defined, found, strict=True)) == pytest.approx(
        {"sum": a + b, "twice": 2 * (a + b), "root": abs(a) ** 0.5}
    )
    assert slopes[[*model.defined].index("root"), 2] == pytest.approx(np.sign(a) / 2 / abs(a) ** 0.5)


def test_modifiers_by_group_give_the_number_of_groups():
    model = read_model("y ~ c(a, a, NA)*x + c(0, NA, 2)*z")
    values = random_values(model)
    assert (model.n_groups, fixed_values(model)) == (3, {"y~z": 0, "y~z.g3": 2})
    assert values["y~x"] == values["y~x.g2"] != values["y~x.g3"]


def test_leaving_out_a_marker_passes_its_role_on():
    model = read_model("A =~ x1 + x2 + x3 + x4; y ~ A").only(["x2", "x3", "x4", "y"])
    assert (fixed_values(model), model.df) == ({"A=~x2": 1}, 2)


@pytest.mark.parametrize(
    ("line", "named"),
    [
        ("level: 1", "levels"),
        ("group: 2", "group:"),
        ("x1 | t1", "thresholds"),
        ("x1 ~*~ x1", "scaling factors"),
        ("C <~ x1 + x2", "formative"),
        ("y ~ a*A; a > 0", "inequality"),
        ("y ~ a*A + b*B; a == b^2", "nonlinear constraints"),
        ("y ~ a*A; a == abs(a)", "nonlinear constraints"),
        ("y ~ a*A; a == 1; a == 2", "contradicts"),
        ("efa('e')*C =~ x1 + x2", "EFA"),
        ("y ~ x1:x2", "interactions"),
        ("y ~ lower(0)*A", r"lower\(\)"),
        ("y ~ 1*A + 2*A", "different values"),
        ("y ~ c(a, b)*A + c(1, 2, 3)*B", "2 groups, but there are 3"),
        ("y ~ 1*z; z ~ 1*y", "loop"),
        ("d := a*b", "labels no parameter"),
        ("d := e; e := d", "depend on themselves"),
        ("d := __import__('os').getcwd()", "cannot read the formula"),
        ("d := " + "(" * 900 + "1" + ")" * 900, "cannot read the formula"),
        ("y ~ (9^9^9)*A", "not a number"),
        ("C =~ x6 + x7 +", "lacks a variable"),
        ("y ~ (A", "brackets"),
    ],
)
def test_what_a_model_cannot_express_is_refused_by_name(line, named):
    with pytest.raises(InputError, match=named):
        read_model(f"{PLAIN}\n{line}")


@pytest.mark.parametrize(
    ("source", "named"),
    [
        ("a <- 'y ~ x'\nb <- 'y ~ z'", r"several models \(a, b\)"),
        ("m <- 'y ~ x'\nsem(m, d)\nsem(m, d, group = 'g')", "several models"),
        ("m <- 'y ~ x'\nsem(m, d, cluster = 'school')", "cluster="),
        ("m <- 'y ~ x'\nsem(m, d, std.lv = wanted)", "std.lv="),
        ("m <- 'y ~ x'\nlavaan(m, d)", r"lavaan\(\)"),
        ("m <- 'y ~ x'\nsem(paste(m, 'y ~ z'), d)", "plain text"),
        ("m <- 'y ~ x'\nm <- paste(m, 'y ~ z')\nsem(m, d)", "plain text"),
        ("absent.lav", "cannot read the model"),
        ("", "empty"),
    ],
)
def test_sources_that_give_no_one_model_are_refused(source, named):
    with pytest.raises(InputError, match=named):
        read_model(source)
