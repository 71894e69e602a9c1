"""Files as survey tools, spreadsheets and R write them, in the ways that could shift or lose values."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from simstudy.data import observations, residual_graph
from simstudy.errors import InputError
from simstudy.files import read_edges, read_table

ANSWERS = np.random.default_rng(1).integers(1, 6, (30, 3))


def rows(form="{1},{2},{3}", **changed):
    """A line for each respondent, in which {0} is an id. `changed` gives another form to some, as row5=."""
    return "".join(changed.get(f"row{i}", form).format(900 - 7 * i, *x) + "\n" for i, x in enumerate(ANSWERS))


@pytest.fixture
def saved(tmp_path):
    def save(text):
        (tmp_path / "t.csv").write_text(text, encoding="utf-8")
        return tmp_path / "t.csv"

    return save


@pytest.mark.parametrize(
    ("text", "names"),
    [
        (
            "Respondent ID,Collector ID,Age,Rate,\n,,Response,Look,Feel\n" + rows("{},5,{},{},{}"),
            ("Age", "Rate", "Feel"),
        ),
        ("a,b,c\n" + rows("{},{},{},{}"), ("a", "b", "c")),
        ("ID_1,ID_2,ID_3\n" + rows(), ("ID_1", "ID_2", "ID_3")),
        ("id,a,b,c\n" + rows("{},{},{},{}") + "M,3,3,3\nSD,1,1,1\n", ("a", "b", "c")),
        ("a,b,c,id\n" + rows("{1},{2},{3},x", row5='{1},{2},{3},"I chose\n1, 2, 3"'), ("a", "b", "c")),
        ("id,a,b,c\n" + rows("x,{1},{2},{3}", row5='"one\ntwo",{1},{2},{3}'), ("a", "b", "c")),
        ('"a" "b" "c" "id"\n' + rows('"{0}" {1} {2} {3} "a \\"b c\\" d"'), ("a", "b", "c")),
    ],
    ids=range(7),
)
def test_every_value_stays_under_its_name(saved, text, names):
    seen = observations(read_table(saved(text)))
    assert seen.names == names
    assert_array_equal(seen.values, ANSWERS)


def test_a_last_column_without_a_name_does_not_shift_the_names(saved):
    with pytest.raises(InputError, match="line 2 has 4 values, but there are 3 columns"):
        read_table(saved("id,a,b,\n" + rows("{},{},{},{}")))


@pytest.mark.parametrize("summary", [np.nansum, np.nanmean])
def test_an_unlabelled_total_is_not_taken_for_a_respondent(summary):
    answers = np.vstack([[np.nan, 2, 3], ANSWERS])
    with pytest.raises(InputError, match=f"last row is the {summary.__name__[3:]}"):
        observations(np.vstack([answers, summary(answers, axis=0)]))


def test_two_stray_quotes_do_not_swallow_rows_that_are_mostly_text(saved):
    text = "s,t,u,a\n" + rows("x,y,z,{1}", row5='x,y,"z,{1}', row9='x,y,z",{1}')
    with pytest.raises(InputError, match="line 7 opens a quote"):
        read_table(saved(text))


@pytest.mark.parametrize("top", ["101,102,105", "1.1,1.2,2.1"])
def test_a_first_row_that_is_unlike_the_rest_is_asked_about(saved, top):
    with pytest.raises(InputError, match="could be names or data"):
        read_table(saved(f"{top}\n{rows()}"))


@pytest.mark.parametrize(
    ("text", "message"), [("from,to\n", "only a header"), ("from,to,weight\na,b,0\nb,c,1\n", "'weight'")]
)
def test_an_edge_file_that_says_less_or_more_than_edges_is_refused(saved, text, message):
    with pytest.raises(InputError, match=message):
        residual_graph(read_edges(saved(text)), "abc")
