import pytest

from simstudy.errors import InputError
from simstudy.sem.syntax import read_model

PLAIN = "A =~ x1 + x2 + x3\nB =~ x4 + x5 + x1\nx2 ~~ x4"


def test_a_model_lists_its_free_entries():
    model = read_model(PLAIN + "\nC =~ b + a\nC ~~ 0*A")
    assert model.variables == ("x1", "x2", "x3", "x4", "x5", "b", "a")
    assert model.pattern.T.astype(int).tolist() == [
        [1, 1, 1, 0, 0, 0, 0],
        [1, 0, 0, 1, 1, 0, 0],
        [0, 0, 0, 0, 0, 1, 1],
    ]
    assert (model.correlations, model.edges) == (((0, 1), (1, 2)), ((1, 3),))
    assert model.correlated.sum() == 4


@pytest.mark.parametrize(
    "text",
    [
        "A=~x1+x2+x3;B=~x4+x5+x1;x4~~x2",
        "A =~ x1 +\n x2\n + x3 # it's a comment\n! another\nB =~ x4 + x5\nB =~ x1\nx2 ~~ x4\nA ~~ B",
        "A =~ NA*x1 + a*x1 + b*x2 + start(.5)*x3\nA ~~ 1*A\nB =~ 1*x4 + 0.5?x5 + x1\nx2 ~~ r*x4\nx1 ~~ x1",
        "A =~ NA*x1 + 1*x2 + x3 + 0*x4\nB =~ x4 + x5 + x1\nx2 ~~ x4 + 0*x5",
        f"library(lavaan)\nmodel <- '\n{PLAIN}\n'\nfit <- cfa(model, data = d)",
    ],
)
def test_spellings_of_one_model_agree(text):
    assert read_model(text) == read_model(PLAIN)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_a_file_is_read_like_text(tmp_path, encoding):
    text, path = PLAIN.replace("A", "Größe"), tmp_path / "model.lav"
    path.write_text(text, encoding, newline="\r\n")
    assert read_model(path) == read_model(str(path)) == read_model(text)


@pytest.mark.parametrize(
    ("line", "named"),
    [
        ("B ~ A", "regressions"),
        ("G =~ A + B", "second-order"),
        ("C =~ x6", "single-indicator"),
        ("C =~ x6 + a*x7 + a*x8", "equality constraints"),
        ("C =~ x6 + 1*x7", "equality constraints"),
        ("a == b", "equality constraints"),
        ("C =~ 1*x6 + 1*x7", "fixed values"),
        ("C =~ 1*x6 + x7; C ~~ 1*C", "fixed values"),
        ("C =~ x6 + 0.5*x7", "fixed values"),
        ("A ~~ 0.3*B", "fixed values"),
        ("A ~~ 1*B", "fixed values"),
        ("x1 ~~ 0*x1", "fixed values"),
        ("C =~ x6 + c(a, b)*x7", "groups"),
        ("group: 2", "groups"),
        ("A ~~ x4", "between a factor and a variable"),
        ("x1 ~~ x9", "x9"),
        ("C =~ x6 + x7 +", "missing"),
    ],
)
def test_what_a_model_cannot_express_is_refused_by_name(line, named):
    with pytest.raises(InputError, match=named):
        read_model(f"{PLAIN}\n{line}")


def test_a_source_without_a_model_is_refused():
    with pytest.raises(InputError, match="defines no factor"):
        read_model("x1 ~~ x2")
    with pytest.raises(InputError, match="cannot read the model"):
        read_model("absent.lav")
