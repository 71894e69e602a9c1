"""`simstudy fit mixture`."""

import numpy as np
import pandas as pd
import pytest

from simstudy.mixture import Mixture


@pytest.fixture
def command(cli, clusters, tmp_path):
    table = pd.DataFrame(clusters[0], columns=["class", "$y$"])
    table.insert(0, "name", [f"=row{i}" for i in range(250)])
    table.to_csv(tmp_path / "rows.csv", index=False)
    return lambda options: cli("fit", "mixture", "rows.csv", "--starts", 4, *options.split())


def test_json_holds_parameters_that_give_its_likelihood(command, clusters):
    printed = command("-g 1-3 --family t,skew_t --json").json
    assert (printed["family"], printed["g"], printed["converged"]) == ("t", 2, True)
    assert printed["labels"] == list(clusters[1] + 1)
    assert printed["aic"] < printed["bic"] == min(row["bic"] for row in printed["candidates"] if row["bic"])
    model = Mixture(*(printed[key] for key in ("family", "locations", "scales", "skewness", "nu", "weights")))
    assert model.log_density(clusters[0]).sum() == pytest.approx(printed["loglik"])


def test_without_options_it_chooses_the_model_and_shows_the_runners_up(command):
    lines = command("").out.splitlines()
    assert lines[0] == "normal mixture: g = 2, N = 250"
    assert lines[1].startswith("Covariance: equal_diagonal")
    header = next(number for number, line in enumerate(lines) if "behind" in line)
    behind = [float(line.split()[6]) for line in lines[header + 1 : header + 6]]
    assert behind[0] == 0 < behind[1] and behind == sorted(behind)


def test_a_chain_is_printed_saved_and_drawn(command, tmp_path, clusters):
    printed = command("-g 2,3 --family skew_t --markov --save classes.csv --plot fit.svg")
    assert all(title in printed.out for title in ("Transitions", "Skewness", "best first", "df = "))
    saved = pd.read_csv(tmp_path / "classes.csv")
    assert list(saved)[:5] == ["name", "class", "$y$", "class_", "viterbi"]
    assert saved.name[0] == "'=row0"
    assert (saved.viterbi == clusters[1] + 1).all()
    assert "Viterbi path" in (tmp_path / "fit.svg").read_text()


def test_one_variable_is_drawn_as_a_histogram(command, tmp_path):
    assert command("-g 2 --columns class --plot fit.svg").status == 0
    assert "density" in (tmp_path / "fit.svg").read_text()


def test_new_rows_are_classified(command, tmp_path):
    (tmp_path / "new.csv").write_text("$y$,class\n6,6\n,0\n")
    predicted = command("-g 2 --family normal --predict new.csv --save out.csv --json").json["predicted"]
    assert (predicted["rows"], predicted["labels"]) == ([1, 2], [2, 1])
    assert np.array_equal(pd.read_csv(tmp_path / "out.csv").class_, [2, 1])
    assert "New rows: 2" in command("-g 2 --family normal --predict new.csv").out


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("-g 5-2", "as in 1-3,5"),
        ("-g 0", "from 1 to 50"),
        ("-g 2 --family gauss", "unknown family"),
        ("--covariance equl", "Did you mean 'equal'"),
        ("--covariance factor", "at least 3 variables"),
        ("--missing pairwise", "auto, listwise"),
        ("-g 2 --save rows.csv", "overwrite the input"),
        ("-g 2 --sequence firm", "unknown column 'firm'"),
    ],
)
def test_bad_input_exits_with_its_cause(options, message, command):
    printed = command(options)
    assert printed.status == 2
    assert message in printed.err
