"""Results with a value for each parameter, and results that are None at first."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import simstudy
from simstudy import InputError
from simstudy import measures as m
from simstudy.engine.simulate import outcomes
from simstudy.engine.simulate.outcomes import Outcome, tabulate
from simstudy.summary import memory, tasks
from tests.engine.toys import study, summary

pytestmark = pytest.mark.usefixtures("unsupervised")
QUIET = {"workers": 1, "report": False, "progress": False}
NUMBERS = ["estimate", "mcse", "lower", "upper", "replicates"]
MEASURES = [
    *m.estimator("est", "true", "se", reference={"method": "mean"}),
    m.median_bias("est", "true"),
    m.rate("wide").when(positive=True),
    *m.complete_cases(m.bias("est", "true")),
]


def draw(rng, p):
    return rng.normal(size=(5, 4))[:, :p] + np.arange(p)


def fit(x, method):
    if method == "median" and x[0, 0] > 1:
        raise ArithmeticError("no convergence")
    se = x.std(axis=0) / 2
    found = {"est": getattr(np, method)(x, axis=0), "se": se, "wide": se > 0.4, "true": np.arange(x.shape[1])}
    return found, {"positive": bool(x[0, 0] > 0)}


def model(analyse, **more):
    usual = {"axes": {"p": [1, 2, 4]}, "methods": {"method": ["mean", "median"]}, "measures": MEASURES}
    return study(draw, analyse, **usual | more)


def named(values):
    return {f"b{j}": value for j, value in enumerate(values)}


FORMS = {
    "array": lambda name, values: values,
    "dict": lambda name, values: dict(reversed(named(values).items())) if name == "se" else named(values),
    "series and arrays": lambda name, values: pd.Series(named(values)) if name == "est" else values,
}


@pytest.fixture(scope="module")
def one_at_a_time(tmp_path_factory):
    """By parameter, the summary of a study that returns that parameter alone."""
    summaries = {}
    for j in (0, 3):

        def alone(x, method, j=j):
            vectors, scalars = fit(x, method)
            return {name: values[j] for name, values in vectors.items()} | scalars

        done = simstudy.run(
            model(alone), "grid.p=4", replicates=60, out=tmp_path_factory.mktemp("one"), **QUIET
        )
        summaries[j] = done.summary.query("measure != 'seconds'")
    return summaries


@pytest.mark.parametrize("form", FORMS)
def test_measures_by_parameter_equal_those_of_one_parameter_at_a_time(form, one_at_a_time, run, monkeypatch):
    def together(x, method):
        vectors, scalars = fit(x, method)
        return {name: FORMS[form](name, values) for name, values in vectors.items()} | scalars

    monkeypatch.setattr(tasks, "LONGEST_WINDOW", 25)
    monkeypatch.setattr("simstudy.summary.evaluate.CHUNK_ROWS", 150)
    done = run(model(together), replicates=60)
    for j, expected in one_at_a_time.items():
        lines = done.summary.query("p == 4")
        lines = lines[lines["parameter"].isin([str(j), f"b{j}"]) | (lines["measure"] == "failures")]
        assert lines["measure"].tolist() == expected["measure"].tolist()
        np.testing.assert_allclose(lines[NUMBERS], expected[NUMBERS], rtol=1e-12)

    rows, failures = done.rows(), done.summary.query("measure == 'failures'")
    failed = rows[rows["error"].notna()]
    assert failures["estimate"].sum() == len(failed) > 0 and failed["parameter"].isna().all()
    assert (failures["replicates"] == 60).all() and failures["parameter"].isna().all()
    sizes = rows.dropna(subset="parameter").groupby(["p", "method", "replicate"]).size()
    assert (sizes == sizes.index.get_level_values("p")).all()
    assert len(pd.read_parquet(done.path / "replicates")) == len(done.rows(["positive"])) == 60 * 6


@pytest.mark.parametrize("wrap", [np.asarray, lambda x: dict(enumerate(x.T)), pd.DataFrame])
def test_a_block_gives_a_row_of_parameters_for_each_replicate(wrap, run):
    blocks = study(
        lambda rng, size, p: rng.normal(size=(size, p)) + np.arange(p),
        lambda x, p: {"est": wrap(x), "true": np.arange(p), "first": x[:, 0]},
        axes={"p": [3, 8]},
        measures=[m.bias("est", "true"), m.mean("first")],
        block_size=7,
    )
    done = run(blocks, replicates=30)
    rows, lines = done.rows(), done.summary.query("measure == 'bias'")
    assert rows["error"].isna().all() and (rows["true"] == rows["parameter"].astype(int)).all()
    assert rows.query("parameter == '0'").eval("est == first").all()
    errors = (rows["est"] - rows["true"]).groupby([rows["p"], rows["parameter"]]).mean()
    np.testing.assert_allclose(lines["estimate"], errors)


def test_parameters_that_come_and_go_are_matched_by_name(run):
    def analyse(x, method):
        est = {name: value for name, value in zip("abc", x, strict=True) if value > -(method == "loose")}
        return {"est": est, "true": {"c": 0.3, "a": 0.1, "b": None}}

    measures = [m.mean("est"), m.difference(m.bias("est", "true"), {"method": "loose"})]
    toy = study(
        lambda rng: rng.normal(size=3), analyse, methods={"method": ["loose", "strict"]}, measures=measures
    )
    done = run(toy, replicates=50)
    rows, lines = done.rows(), done.summary.set_index(["measure", "method", "parameter"]).sort_index()
    expected = rows.groupby(["method", "parameter"])["est"].agg(["mean", "count"])
    np.testing.assert_allclose(lines.loc["est", ["estimate", "replicates"]], expected)
    paired = lines.loc["bias_difference", "strict"]
    assert paired["estimate"].to_dict() == {"a": 0, "c": 0}
    assert paired["replicates"].tolist() == expected["count"]["strict"][["a", "c"]].tolist()


def test_pandas_results_are_matched_by_their_labels():
    first = pd.Series([1.0, 2.0, 3.0])
    matrix = pd.DataFrame([[1.0, 2.0]], ["x1"], ["F", "G"])
    result = outcomes.snapshot({"a": first[::-1], "b": first, "c": matrix})
    (row,) = tabulate([Outcome(result)], dict.fromkeys("abc", "float[]")).to_pylist()
    assert row["parameter"] == ["2", "1", "0", "x1,F", "x1,G"]
    assert row["a"] == row["b"] == [3, 2, 1, None, None] and row["c"][3:] == [1, 2]


def test_precision_follows_the_worst_parameter(run):
    toy = study(lambda rng: rng.normal(size=2) * [0.1, 1], lambda x: {"x": x}, measures=[m.bias("x", 0)])
    lines = run(toy, precision=0.05, replicates=5000).summary.query("measure == 'bias'")
    assert 0.04 < lines["mcse"].max() <= 0.05


def test_a_study_may_reuse_its_arrays_and_keep_its_own_parameter(run):
    kept = np.zeros(2)

    def analyse(x):
        kept[:] = x
        return {"est": kept, "x": x, "parameter": "mine"}

    rows = run(study(analyse=analyse), replicates=9).rows()
    assert rows["est"].equals(rows["x"]) and set(rows["parameter"]) == {"mine"}
    assert rows["parameter_name"].tolist() == ["0", "1"] * 9


@pytest.mark.parametrize("dtype", ["float[]", "bool[]", "str[]", "float"])
def test_a_row_of_parameters_does_not_depend_on_its_neighbours(dtype):
    values = [
        None,
        np.nan,
        1.0,
        {},
        {"a": 1.0},
        {"a": None},
        {"a": True},
        {"a": "x"},
        {"a": np.nan},
        {"a": [1]},
    ]
    values += [
        [1.0],
        [None],
        [1.0, 2.0],
        np.eye(2),
        np.ma.masked_less([1.0, 2], 2),
        pd.Series([1, 2], ["a", "a"]),
    ]
    singles = [Outcome(outcomes.snapshot({"x": value})) for value in values]
    alone = [tabulate([each], {"x": dtype}).to_pylist()[0] for each in singles]
    assert repr(tabulate(singles * 2, {"x": dtype}).to_pylist()) == repr(alone * 2)
    if dtype == "float[]":
        assert [i for i, row in enumerate(alone) if row["error"]] == [1, 2, 7, 8, 9, 15]
        assert alone[13]["parameter"] == ["0,0", "0,1", "1,0", "1,1"] and alone[14]["x"] == [None, 2]


LATE = ["x1+x2", True, 2.5, {"a": 1.0, "b": 2.0}]


@pytest.mark.parametrize("late", LATE)
def test_a_method_added_later_may_fill_a_result_that_was_none(late, run):
    toy = study(
        analyse=lambda x, m: {"x": x, "late": late if m == "new" else None}, methods={"m": ["old", "new"]}
    )
    fresh = run(toy, replicates=30, out="fresh")
    run(toy, "grid.m=old", replicates=30)
    extended = run(toy, replicates=30)
    assert summary(extended) == summary(fresh) and extended.measures == fresh.measures
    assert fresh.rows()["error"].isna().all()
    pd.testing.assert_frame_equal(extended.rows(), fresh.rows())
    assert pd.read_parquet(extended.path / "replicates")["late"].notna().sum() == 30


@pytest.mark.parametrize("late", LATE)
def test_a_result_may_be_none_in_all_but_a_few_replicates(late, run):
    toy = study(analyse=lambda x: {"x": x, "note": late if x > 1.5 else None})
    run(toy, replicates=2)
    extended, fresh = run(toy, replicates=200), run(toy, replicates=200, out="fresh")
    assert summary(extended) == summary(fresh)
    for rows in (extended.rows(), pd.read_parquet(extended.path / "replicates")):
        assert rows["error"].isna().all() and rows["note"].notna().equals(rows["x"] > 1.5)


def test_a_late_result_that_is_both_text_and_numbers_is_refused(run):
    toy = study(analyse=lambda x: {"note": "high" if x > 1.5 else x if x < -1.5 else None})
    with pytest.raises(InputError, match=r"note is (text|a number) in some replicates"):
        run(toy, replicates=200)


def test_load_filters_by_settings_and_refuses_what_cannot_fit(z_test, run, monkeypatch):
    done = run(z_test(), replicates=20)
    rows = simstudy.load(done)
    some = simstudy.load(done, N=40, shift=0, method=["rash", "exact"])
    expected = rows.query("n_obs == 40 and shift == 0 and method != 'shrunk'").reset_index(drop=True)
    pd.testing.assert_frame_equal(some, expected)
    with pytest.raises(InputError, match="unknown level of N"):
        simstudy.load(done, N=41)
    monkeypatch.setattr("simstudy.summary.loading.CATEGORICAL_ROWS", 10)
    assert list(simstudy.load(done, ["N", "se"])) == ["n_obs", "se"]
    coded = simstudy.load(done)
    assert coded["method"].dtype == "category" and coded["error"].dtype == "category"
    pd.testing.assert_frame_equal(coded.astype(rows.dtypes), rows)
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(available=10_000))
    with pytest.raises(InputError, match="GB of memory"):
        simstudy.load(done)
    assert len(simstudy.load(done, ["se"], N=10)) == 120


@pytest.mark.parametrize(
    ("line", "limit"),
    [("0::/job/step", "job/memory.max"), ("4:memory:/job/step", "memory/job/memory.limit_in_bytes")],
)
def test_free_memory_is_within_the_limit_of_the_job(tmp_path, monkeypatch, line, limit):
    (tmp_path / "own").write_text(f"1:cpu:/\n{line}\n")
    (tmp_path / limit).with_name("step").mkdir(parents=True)
    (tmp_path / limit).with_name("step").joinpath("memory.max").write_text("max\n")
    (tmp_path / limit).write_text("5000\n")
    monkeypatch.setattr(memory, "_OWN_GROUPS", tmp_path / "own")
    monkeypatch.setattr(memory, "_GROUPS", tmp_path)
    monkeypatch.setattr("psutil.Process.memory_info", lambda self: SimpleNamespace(rss=2000))
    assert memory.free_memory() == 3000


@pytest.mark.parametrize(
    ("est", "true", "said"),
    [
        (np.ones(3), np.ones(2), "one shape"),
        (np.ones((2, 3)), np.ones((3, 2)), "one shape"),
        ({"f=~x1": 1.0, "f=~x2": 1.0}, {"x1": 1.0, "x2": 1.0}, "the same names"),
        (pd.Series(1.0, [*"abc"]), np.ones(2), "the same names"),
    ],
)
@pytest.mark.parametrize("measures", [[], [m.bias("estimate", "true")]])
def test_results_that_a_measure_cannot_match_are_refused(tmp_path, est, true, said, measures):
    toy = SimpleNamespace(generate=lambda rng: 0, analyse=lambda x: {"estimate": est, "true": true})
    toy.measures = measures
    with pytest.raises(InputError, match=said):
        simstudy.run(toy, out=tmp_path, replicates=2, **QUIET)


@pytest.mark.parametrize(("wrap", "length"), [(np.asarray, 1), (np.asarray, 4), (named, 2)])
def test_arrays_that_differ_only_after_the_trial_are_refused_unless_the_row_failed(run, wrap, length):
    def toy(odd):
        def analyse(x):
            return {"est": wrap(np.full(length, odd) if x > 1.5 else np.ones(3)), "true": np.ones(3)}

        return study(analyse=analyse, measures=[m.bias("est", "true")], axes={"N": 5})

    failed = run(toy(np.nan), replicates=60, out="failed").rows().dropna(subset="error")["replicate"]
    assert failed.min() > 0
    with pytest.raises(InputError, match=f"in replicate {failed.min()}, .*=5, the measure bias cannot match"):
        run(toy(1.0), replicates=60)


def test_a_vector_as_long_as_both_the_block_and_the_parameters_is_refused(tmp_path):
    def toy(true):
        return SimpleNamespace(
            generate=lambda rng, size: rng.normal(np.arange(4.0), 0, (size, 4)),
            analyse=lambda x: {"est": x, "true": true},
            measures=[m.bias("est", "true")],
            block_size=4,
        )

    with pytest.raises(InputError, match=r"shape \(1, 4\)"):
        simstudy.run(toy(np.arange(4)), out=tmp_path / "a", replicates=8, **QUIET)
    found = simstudy.run(toy(np.arange(4)[None]), out=tmp_path / "b", replicates=8, **QUIET).summary
    assert found.query("measure == 'bias'")["estimate"].tolist() == [0] * 4


def test_a_pilot_with_one_named_parameter_can_be_extended(tmp_path):
    def analyse(x, p):
        return {"est": named(x[0]), "true": np.arange(p)}

    toy = SimpleNamespace(
        generate=draw, analyse=analyse, axes={"p": [1, 2]}, measures=[m.bias("est", "true")]
    )
    simstudy.run(toy, "grid.p=1", out=tmp_path / "a", replicates=3, **QUIET)
    extended, fresh = (simstudy.run(toy, out=tmp_path / out, replicates=3, **QUIET) for out in "ab")
    pd.testing.assert_frame_equal(extended.rows(), fresh.rows())
