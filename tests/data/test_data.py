import networkx as nx
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from simstudy.data import observations, residual_graph, response_and_predictors, sample
from simstudy.errors import InputError


@pytest.fixture
def frame():
    return pd.DataFrame(np.random.default_rng(1).normal(size=(30, 4)), columns=list("abcd"))


def test_arrays_get_names_and_row_numbers(frame):
    found = sample(frame.to_numpy())
    assert (found.names, found.n_obs, found.labels[0], found.notes) == (("x1", "x2", "x3", "x4"), 30, 1, ())
    assert_allclose(found.covariance, frame.cov())


def test_the_callers_table_is_left_alone(frame):
    frame.columns = [" a", 2, "c", "d"]
    assert observations(frame).names == ("a", "2", "c", "d")
    assert list(frame) == [" a", 2, "c", "d"]


def test_only_the_chosen_columns_make_a_row_incomplete(frame):
    frame.loc[2, "a"] = frame.loc[5, "b"] = np.nan
    seen = observations(frame.assign(text="u"), columns=["C", "a"])
    assert (seen.names, seen.dropped, seen.notes) == (("c", "a"), 1, ("Dropped 1 incomplete row of 30: 3.",))
    assert_array_equal(seen.values, frame[["c", "a"]].iloc[seen.rows])


def test_nullable_and_categorical_numbers(frame):
    frame["a"] = pd.array([None, *range(0, 58, 2)], "Int64")
    frame["b"] = pd.Categorical([1, 5] * 15)
    assert_array_equal(observations(frame).values[:2, :2], [[0, 5], [2, 1]])


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("Unnamed: 0", range(0, 60, 2)),
        ("subject_id", [4, 9] * 15),
        ("caseNo", range(90, 0, -3)),
    ],
)
def test_ids_are_left_out_unless_named(frame, name, values):
    frame[name] = values
    seen = observations(frame)
    assert seen.names == tuple("abcd")
    assert name in seen.notes[0]
    assert observations(frame, columns=["a", name]).names == ("a", name)


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("Year", range(1950, 1980)),
        ("PID", [0, 6, 3] * 10),
        ("age", range(18, 48)),
        ("paid", [0, 1] * 15),
        ("index", np.arange(30) / 7),
    ],
)
def test_variables_that_resemble_ids_stay(frame, name, values):
    frame[name] = values
    assert name in observations(frame).names


@pytest.mark.parametrize(
    "values",
    [
        range(30),
        range(1001, 1031),
        [1, *range(3, 32)],
        range(1001, 1301, 10),
        [*range(16, 31), *range(1, 16)],
    ],
)
def test_a_column_that_merely_counts_is_asked_about_unless_in_an_array(frame, values):
    frame.insert(0, "X", values)
    with pytest.raises(InputError, match=r"'X' counts the rows.*exclude='X'.*X:d"):
        observations(frame)
    assert observations(frame, exclude="x").names == tuple("abcd")
    assert observations(frame, columns=["X:d"]).names == tuple("Xabcd")
    assert_array_equal(observations(frame.to_numpy()).values, frame)
    assert_array_equal(observations(pd.DataFrame(frame.to_numpy())).values, frame)


def test_text_in_an_array_is_not_dropped_as_labels():
    with pytest.raises(InputError, match="'x1' has 'u'"):
        observations(np.array([["u", 1.5], ["v", 2.5], ["w", 0.5]], object))


def test_ranges_and_exclusions(frame):
    frame.insert(0, "town", [f"t{i}" for i in range(30)])
    frame["a:b"] = frame.a * frame.b
    assert observations(frame, columns=["B:d", "a:b"], exclude=["c"]).names == ("b", "d", "a:b")
    seen = observations(frame, exclude=["town:b"])
    assert (seen.names, seen.notes) == (("c", "d", "a:b"), ())
    assert sample(frame.iloc[:, 1:].cov(), n_obs=30, columns=["a:d"], exclude="b").names == tuple("acd")
    for wrong, message in [("d:a", "backwards"), ("a:z", "unknown column 'z'"), ("town:a:b", "no column")]:
        with pytest.raises(InputError, match=message):
            observations(frame, exclude=[wrong])


def test_incomplete_rows_can_be_kept_though_none_is_complete(frame):
    frame = frame.mask(np.arange(30)[:, None] % 4 == np.arange(4))
    frame.loc[7] = np.nan
    found = sample(frame, missing="keep")
    assert (found.n_obs, found.dropped, found.notes) == (29, 1, ("Dropped 1 empty row of 30: 8.",))
    assert_array_equal(found.values, frame.drop(7))
    with pytest.raises(InputError, match="only 0 of 30 rows are complete"):
        sample(frame)


def test_unique_text_labels_the_rows_only_in_the_first_column(frame):
    frame.insert(0, "town", [f"t{i}" for i in range(30)])
    seen = observations(frame)
    assert (seen.labels[3], "'town'" in seen.notes[0]) == ("t3", True)
    with pytest.raises(InputError, match="'town' has 't0' in row 1"):
        observations(frame[["a", "town"]])
    with pytest.raises(InputError, match="'town' has 't0'"):
        observations(frame, columns=["a", "town"])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda f: f.assign(e=0.1), "'e' is constant"),
        (lambda f: f.assign(e=np.nan), "no values in 'e'"),
        (lambda f: f.assign(e=np.inf), "'e' has an infinite value in row 1"),
        (lambda f: f.assign(e=f.a * 1e200), "rescale 'e'"),
        (lambda f: f.assign(e=["u", "v"] * 15), "'e' has 'u' in row 1, and no number.*exclude='e'"),
        (lambda f: f.assign(e=3 - 2 * f.b), "'e' duplicates 'b'"),
        (lambda f: f.assign(e=(f.a + f.c).round(6)), r"'e' is a linear combination of 'a', 'c' \("),
        (lambda f: f.head(3), "at least 5 rows"),
        (lambda f: f.cov(), "`n_obs`"),
        (lambda f: f.corr().to_numpy(), "`n_obs`"),
        (lambda f: [[1, 2], [3]], "differ in length"),
        (lambda f: "data.csv", "read_table"),
    ],
)
def test_bad_observations(frame, change, message):
    with pytest.raises(InputError, match=message):
        sample(change(frame))


@pytest.mark.parametrize("seed", range(10))
def test_units_do_not_matter(frame, seed):
    units = 10.0 ** np.random.default_rng(seed).uniform(-9, 9, 5)
    assert_allclose(sample(frame * units[:4]).covariance, frame.cov() * np.outer(units[:4], units[:4]))
    assert sample((frame * units[:4]).cov(), n_obs=30).n_obs == 30
    with pytest.raises(InputError, match=r"'e' is a linear combination of 'b', 'd' \("):
        sample(frame.assign(e=frame.b - frame.d) * units)


def test_observations_may_be_wide_and_collinear(frame):
    assert observations(frame.assign(e=frame.a).head(3)).values.shape == (3, 5)


def test_part_of_a_matrix(frame):
    found = sample(frame.cov(), n_obs=30, columns=["d", "B"])
    assert (found.names, found.values, found.labels) == (("d", "b"), None, None)
    assert_allclose(found.covariance, frame[["d", "b"]].cov())


@pytest.mark.parametrize(
    ("matrix", "n_obs", "message"),
    [
        ([[1, 0.5], [0.4, 1]], 9, "not symmetric: row 'x1', column 'x2' has 0.5"),
        ([[1, 0.9, -0.9], [0.9, 1, 0.9], [-0.9, 0.9, 1]], 9, "not positive definite.*'x3'"),
        ([[1, 0], [0, 0]], 9, "variance of 'x2'"),
        ([[0.6, np.nan], [0.4, 0.6]], 9, "without their diagonal"),
        ([[1, 0], [0, 1]], 2, "`n_obs` must be"),
        ([[1, 0], [0, 1], [2, 5]], 9, "3 rows and 2 columns"),
    ],
)
def test_bad_matrices(matrix, n_obs, message):
    with pytest.raises(InputError, match=message):
        sample(matrix, n_obs=n_obs)


def test_the_response_comes_last_by_name_or_by_value(frame):
    named = response_and_predictors(frame, "B", columns=["a", "b", "d"])
    given = response_and_predictors(frame[["a", "d"]], frame.b[::-1])
    assert named.names == given.names == ("a", "d", "b")
    assert_array_equal(named.values, given.values)
    with pytest.raises(InputError, match="30 rows"):
        response_and_predictors(frame, [1, 2])


@pytest.mark.parametrize(
    "edges",
    [
        "a~~C",
        ["a ~~ c"],
        [("a", "c")],
        [(3, 1)],
        np.array([[1.0, 3.0]]),
        nx.Graph([("a", "c")]),
        nx.Graph([(0, 2)]),
    ],
)
def test_graphs(edges):
    graph = residual_graph(edges, "abcd")
    assert (list(graph), list(graph.edges)) == ([0, 1, 2, 3], [(0, 2)])


@pytest.mark.parametrize(
    ("edges", "message"),
    [
        ("a~~z", "'z'"),
        ([(0, 1)], "count from 1"),
        ([(2, "b")], "itself"),
        ([(1, 2, 3)], "pair"),
        (nx.path_graph(5), "0 to 3"),
    ],
)
def test_bad_graphs(edges, message):
    with pytest.raises(InputError, match=message):
        residual_graph(edges, "abcd")


@pytest.mark.parametrize("kind", [object, str, "category"])
def test_numbers_held_as_text_or_categories_are_read_as_numbers(frame, kind):
    frame = frame.round(1).mask(frame > 1.5)
    read = observations(frame.astype(kind), missing="keep")
    assert_array_equal(read.values, frame.to_numpy())


@pytest.mark.parametrize("cell", ["tall", [1, 2]])
def test_the_first_word_in_a_column_is_named_before_a_doubtful_number(frame, cell):
    frame["b"] = pd.Series([1.5, "12%", 1.5, cell, *range(25), cell], dtype=object)
    with pytest.raises(InputError, match=r"column 'b' has .* in row 4, which is not a number"):
        observations(frame)


def test_weights_that_are_all_zero_are_named_as_the_cause(frame):
    with pytest.raises(InputError, match="'w' cannot be the weights"):
        observations(frame.assign(w=0), weights="w")
