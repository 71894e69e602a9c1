"""What SPSS and Stata files say of their columns is used, or asked about."""

import struct
from pathlib import Path

import numpy as np
import pandas as pd
import pyreadstat
import pytest

from simstudy import InputError, regression
from simstudy.data import observations
from simstudy.files import read_table

CASES = Path(__file__).with_name("cases")
SITES = {1: "North", 2: "East", 3: "South"}


@pytest.fixture
def saved(tmp_path):
    def save(columns, labels, measures=None, ending="sav"):
        path, frame = tmp_path / f"data.{ending}", pd.DataFrame(columns)
        more = {"variable_measure": measures} if measures else {}
        getattr(pyreadstat, f"write_{ending}")(frame, str(path), variable_value_labels=labels, **more)
        return read_table(path)

    return save


@pytest.fixture
def sites():
    rng = np.random.default_rng(0)
    site = rng.integers(1, 4, 60)
    return {"site": site, "y": np.array([0, 5, -3])[site - 1] + rng.normal(size=60)}


@pytest.mark.parametrize("ending", ["sav", "dta"])
@pytest.mark.parametrize(
    ("code", "label"), [(6, "Don't know"), (0, "NAP"), (8, "8. Refused"), (-1, "No answer")]
)
def test_a_label_that_says_there_was_no_answer_makes_its_code_missing(saved, ending, code, label):
    table = saved({"q": [2, 1, 3, 4, 5, code]}, {"q": {1: "Never", 5: "Always", code: label}}, ending=ending)
    seen = observations(table)
    assert seen.values[:, 0].tolist() == [2, 1, 3, 4, 5] and label in seen.notes[0]
    assert observations(table, na="none").dropped == 0


@pytest.mark.parametrize(
    ("code", "label"), [(7, "Weiß nicht"), (3, "Don't know"), (6, "Declined"), (0, "Does not apply")]
)
def test_a_labelled_code_that_leaves_doubt_is_asked_about(saved, code, label):
    table = saved({"q": [1, 2, 4, 5, 3, code]}, {"q": {1: "Never", 5: "Always", code: label}})
    with pytest.raises(InputError, match=f"{code} .*{label}.* in 'q'"):
        observations(table)
    assert code not in observations(table, na=code).values


def test_the_labelled_ends_of_a_scale_are_answers(saved):
    labels = {"q": {1: "Never", 5: "Always"}, "age": {95: "95 or older"}}
    assert observations(saved({"q": [2, 1, 3, 4, 5], "age": [20, 22, 21, 24, 95]}, labels)).dropped == 0


def test_a_nominal_predictor_gets_a_dummy_for_each_label(saved, sites):
    table = saved(sites, {"site": SITES}, {"site": "nominal"})
    result = regression.fit(table, "y")
    means = table.groupby("site")["y"].mean()
    assert result.coefficients.to_dict() == pytest.approx(
        {"siteEast": means[2] - means[1], "siteSouth": means[3] - means[1]}
    )
    for new in ({"site": [3, 1]}, {"site": ["South", "North"]}):
        assert result.predict(new) == pytest.approx([means[3], means[1]])
    with pytest.raises(InputError, match="declares 'site' as nominal"):
        observations(table)
    assert "used as numbers" in observations(table, columns=["site", "y"]).notes[0]


def test_a_code_that_is_declared_real_is_one_of_a_nominal_predictor_s_groups(saved, sites):
    table = saved(sites, {"site": {1: "NO", 2: "DK", 3: "SE"}}, {"site": "nominal"})
    assert regression.fit(table, "y", na="none").predictors == ("siteDK", "siteSE")


def test_labels_without_a_level_of_measurement_are_asked_about(saved, sites):
    table = saved(sites, {"site": SITES}, ending="dta")
    with pytest.raises(InputError, match=r"categorical='site'.*continuous='site'"):
        regression.fit(table, "y")
    assert regression.fit(table, "y", categorical=["site"]).predictors == ("siteEast", "siteSouth")
    assert regression.fit(table, "y", continuous=["site"]).predictors == ("site",)


def test_items_that_share_their_labels_are_a_scale_though_spss_calls_them_nominal(saved):
    scale = {1: "Never", 2: "Often", 3: "Always"}
    items = {"a": [1, 2, 3, 1], "b": [3, 1, 2, 2]}
    table = saved(items, dict.fromkeys(items, scale), dict.fromkeys(items, "nominal"))
    assert observations(table).notes == ()


def test_the_weight_that_spss_declares_is_used(cli):
    command = ["fit", "regression", CASES / "weighted.sav", "--response", "score", "--json"]
    found = cli(*command).json
    assert found["predictors"] == ["age"] and found["intercept"] == pytest.approx(3.144, abs=1e-3)
    table = read_table(CASES / "weighted.sav")
    unweighted = np.polyfit(table["age"], table["score"], 1)[1]
    for ignoring in (["--weights", "none"], ["--exclude", "wt"]):
        assert cli(*command, *ignoring).json["intercept"] == pytest.approx(unweighted)


def test_the_weight_is_found_behind_long_text_labels_and_missing_codes(tmp_path):
    frame = pd.DataFrame({"text": ["x" * 20, "y", "z"], "a": [1.0, 2, 4], "w": [1.0, 3, 2], "b": [2.0, 1, 0]})
    path = tmp_path / "data.sav"
    pyreadstat.write_sav(frame, str(path), column_labels={"a": "Seven c"}, missing_ranges={"a": [99]})
    content = bytearray(path.read_bytes())
    struct.pack_into("i", content, 76, 5)  # the text takes three records
    path.write_bytes(content)
    seen = observations(read_table(path))
    assert seen.names == ("a", "b") and seen.weights.tolist() == [0.5, 1.5, 1]


def test_a_date_out_of_range_matters_only_if_it_is_analysed():
    table = read_table(CASES / "far_date.sav")
    assert len(observations(table, columns=["x1:x6"]).values) == 60
    with pytest.raises(InputError, match="'seen' has 'date"):
        observations(table)


def test_an_odd_character_in_a_label_needs_its_encoding_by_python_s_name():
    with pytest.raises(InputError, match="name its encoding"):
        read_table(CASES / "label_micro.xpt")
    assert len(read_table(CASES / "label_micro.xpt", encoding="latin_1")) == 60


def test_fortran_s_exponents_are_numbers(cli):
    assert read_table(CASES / "fortran.dat").iloc[0].tolist() == [1, 0.5, 1, 0.4, 0.3]
    assert "free format" in cli("fit", "pca", CASES / "fortran.dat", "--n-obs", 200).err
