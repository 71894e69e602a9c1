"""A study gives what a plain loop would, or is refused on its first run."""

import random
import time
import warnings
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import simstudy
from simstudy import InputError
from simstudy.api.preparing import prepare
from simstudy.engine.design.study import EachReplicate
from simstudy.engine.simulate.replicates import simulate
from simstudy.engine.simulate.search import ColumnSearch, continue_search, declared_columns
from simstudy.engine.spans import Span

OWN, POPULATION, FIRST = np.random.default_rng(1), np.arange(100.0), {}
SEEDED_LAW, LAW = stats.multivariate_normal([0, 0], seed=5), stats.norm()


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def no_workers(monkeypatch):
    monkeypatch.setattr("simstudy.engine.execute.pool._pickled", lambda design: None)


def study(generate=lambda rng: rng.normal(size=5), analyse=lambda x: {"m": np.mean(x)}, **more):
    return SimpleNamespace(generate=generate, analyse=analyse, **more)


def run(toy, replicates=30, **settings):
    usual = {"workers": 1, "report": False, "progress": False, "out": "out"}
    return simstudy.run(toy, replicates=replicates, **usual | settings)


def computed(toy, *bounds):
    """The rows of some ranges of replicates, computed in this process as one batch."""
    design, _ = prepare(toy, (), {})
    spans = [Span(cell, arms, *each) for cell, arms in design.cells.items() for each in bounds]
    search = ColumnSearch.of(design)
    search.columns = declared_columns(design.study)
    while search.columns is None:
        search = continue_search(design, search)
    return simulate(design, search.columns, spans)[0].table.to_pandas()


def calls():
    return len(Path("calls").read_text())


def count_a_call():
    with Path("calls").open("a") as file:
        file.write("x")


def shuffled(rng):
    rng.shuffle(POPULATION)
    return POPULATION[:5].copy()


def slow_mean(x):
    time.sleep(0.02)
    return {"m": x.mean()}


def reseeded(rng):
    np.random.seed(1)  # noqa: NPY002
    return LAW.rvs(5)


UNSOUND = {
    "a seeded law": (
        study(lambda rng: SEEDED_LAW.rvs(5)),
        "not repeatable.* gave m = .*Draw only from `rng`",
    ),
    "an unseeded generator": (study(lambda rng: np.random.default_rng().random(5)), "gave m = "),
    "a bootstrap": (study(analyse=lambda x: {"x": x[0], "boot": OWN.random()}), r'volatile = \["boot"\]'),
    "a shuffled global": (study(shuffled), "gave m = .*Copy whatever replicates share"),
    "a memo of the first draw": (
        study(lambda rng: FIRST.setdefault(0, rng.random()) + rng.random()),
        "`prepare`",
    ),
    "a result that hides it": (study(lambda rng: OWN.random(5), lambda x: {"big": x[0] > 2}), "other data"),
    "one level of many": (
        study(lambda rng, d: (OWN if d == 7 else rng).random(5), slow_mean, axes={"d": [*range(9)]}),
        "not repeatable.*d=7",
    ),
    "blocks": (study(lambda rng, size: OWN.random(size), lambda x: {"m": x}, block_size=8), "gave m = "),
    "a new generator each time": (study(lambda rng: np.random.default_rng(1).random(5)), "same m in every"),
    "a seed in generate": (study(reseeded, lambda x: {"m": x[0] + 0 * random.random()}), "all the same"),
    "the same blocks": (
        study(lambda rng, size: np.random.default_rng(1).random(size), lambda x: {"m": x}, block_size=8),
        "all the same",
    ),
}


@pytest.mark.parametrize(("toy", "message"), UNSOUND.values(), ids=UNSOUND)
def test_an_unsound_study_is_refused_before_a_folder_is_made(toy, message):
    with pytest.raises(InputError, match=message):
        run(toy)
    assert not Path("out").exists()


@pytest.mark.usefixtures("no_workers")
def test_a_new_method_is_put_to_the_proof_too():
    toy = study(
        analyse=lambda x, method: {"m": OWN.random() if method == "b" else x[0]}, methods={"method": "a"}
    )
    run(toy)
    with pytest.raises(InputError, match=r"not repeatable.*method=b"):
        run(toy, grid={"method": ["a", "b"]})


SOUND = {
    "fixed data, resampled": study(lambda rng: POPULATION, lambda x, rng: {"m": rng.choice(x)}),
    "fixed data, resampled globally": study(lambda rng: POPULATION, lambda x: {"m": random.choice(x)}),
    "a rare event": study(lambda rng: rng.random() < 1e-9, lambda hit: {"hit": hit}),
    "a rare event in analyse": study(lambda rng: None, lambda _, rng: {"hit": rng.random() < 1e-9}),
}


@pytest.mark.parametrize("toy", SOUND.values(), ids=SOUND)
@pytest.mark.usefixtures("no_workers")
def test_a_sound_study_may_have_data_or_results_that_never_vary(toy):
    assert run(toy).computed == 30


@pytest.mark.usefixtures("no_workers")
def test_a_study_that_draws_nothing_runs_with_one_replicate():
    assert run(study(lambda rng: [1.0]), 1).rows()["m"].tolist() == [1]


def test_the_proof_of_a_slow_study_costs_one_replicate_for_each_method():
    def analyse(x):
        count_a_call()
        time.sleep(0.11)
        return {"m": x[0]}

    assert run(study(analyse=analyse, methods={"method": ["a", "b"]}), 2).computed == 4
    assert calls() == 4 + 2 + 2  # the rows, the search for the columns, and the proof


def test_global_generators_are_seeded_for_each_replicate_alike_for_all_methods():
    def analyse(data, method):
        return {"x": data[1], "numpy": data[0].rvs(), "python": random.random()}

    toy = study(lambda rng: (LAW, LAW.rvs()), analyse, methods={"method": ["a", "b"]})
    columns, state = ["x", "numpy", "python"], random.getstate()
    rows = run(toy).rows()
    first, second = (each[columns].to_numpy() for _, each in rows.groupby("method", observed=True))
    assert (first == second).all() and len(np.unique(first)) == first.size
    assert (computed(toy, (20, 30))[columns][:10].to_numpy() == first[20:]).all()
    assert random.getstate() == state


def test_a_rare_draw_from_a_global_generator_is_seeded_too():
    toy = study(analyse=lambda x: {"m": random.random() if x[0] > 1.5 else None}, columns={"m": float})
    together = computed(toy, (0, 60))["m"].dropna()
    assert len(together) > 1 and 0 not in together
    assert [computed(toy, (i, i + 1))["m"][0] for i in together.index] == together.tolist()


def test_a_study_that_leaves_the_global_generators_alone_is_not_seeded_each_time(monkeypatch):
    seeds, seed = [], random.seed
    monkeypatch.setattr(random, "seed", lambda value: (seeds.append(value), seed(value)))
    computed(study(columns={"m": float}), (0, 100), (100, 200))
    assert len(seeds) == 2


def test_scikit_learn_runs_with_its_defaults():
    from sklearn.linear_model import Lasso

    def analyse(x):
        return {"m": Lasso(0.01, selection="random").fit(x[:, 1:], x[:, 0]).coef_[0]}

    toy = study(lambda rng: rng.normal(size=(20, 4)), analyse)
    assert computed(toy, (0, 4))["m"][3] == computed(toy, (3, 4))["m"][0]


FILTERED = """
import warnings, numpy as np
class Shaky(RuntimeWarning): pass
warnings.simplefilter("error", RuntimeWarning)
warnings.filterwarnings("ignore", "dull")
np.seterr(divide="raise")
def generate(rng): return rng.normal()
def analyse(x):
    warnings.warn("dull"), warnings.warn("of note")
    try:
        warnings.warn("no convergence", Shaky) if x > 0 else np.log(np.float64(0))
    except (Shaky, FloatingPointError) as error:
        return {"x": x, "caught": type(error).__name__}
"""


@pytest.mark.parametrize("is_file", [True, False])
def test_a_studys_own_filters_and_seterr_hold(is_file):
    before, names = (list(warnings.filters), np.geterr()), {"__name__": "__main__"}
    if is_file:
        Path("mine.py").write_text(FILTERED)
        rows = run("mine.py").rows()
    else:
        with warnings.catch_warnings(), np.errstate():
            exec(FILTERED, names)
            rows = run(study(names["generate"], names["analyse"])).rows()
    assert (rows["caught"] == np.where(rows["x"] > 0, "Shaky", "FloatingPointError")).all()
    assert (rows["warning"] == "UserWarning: of note").all()
    assert (warnings.filters, np.geterr()) == before


@pytest.mark.parametrize("declared", [{}, {"columns": {"m": float}}])
@pytest.mark.usefixtures("no_workers")
def test_a_typo_is_shown_at_once_and_stops_the_run_after_fifty_calls(declared, caplog):
    def analyse(x):
        count_a_call()
        return {"m": x.meen()}

    with pytest.raises(InputError, match=r"first 50 calls.*line \d+: AttributeError"):
        run(study(analyse=analyse, axes={"N": [1, 2, 3]}, methods={"method": ["a", "b"]}, **declared), 2)
    assert calls() == 51 and "Replicate 0 at N=" in caplog.text and "meen" in caplog.text


@pytest.mark.usefixtures("no_workers")
def test_a_method_that_seldom_converges_is_no_typo():
    def analyse(u):
        if u > 0.01:
            raise ArithmeticError("no convergence")
        return {"m": u}

    assert run(study(lambda rng: rng.random(), analyse), 400).rows()["m"].notna().any()


@pytest.mark.parametrize("wrap", [lambda v: v, lambda v: {"a": v, "b": 1.0}, lambda v: [v, v]])
def test_numbers_never_become_text_unless_the_column_is_declared_so(wrap):
    toy = study(analyse=lambda x: {"v": wrap("NA" if x[0] < 1.5 else x[0])})
    with pytest.raises(InputError, match=r'result v has the number .* "NA". Return None'):
        computed(toy, (0, 99))
    toy.columns = {"v": str if wrap("") == "" else list[str]}
    assert computed(toy, (0, 99))["error"].isna().all()


@pytest.mark.parametrize(
    "wrap",
    [lambda v: v, lambda v: {"a": v, "b": 1.0}, lambda v: [v, 1.0], lambda v: pd.array([v, 1.0], "Float64")],
)
def test_pandas_na_means_none(wrap):
    with_na, with_none = (
        computed(study(analyse=lambda x, absent=absent: {"v": wrap(absent if x[0] < 0 else x[0])}), (0, 9))
        for absent in (pd.NA, None)
    )
    assert with_na["error"].isna().all() and with_na.to_json() == with_none.to_json()


@pytest.mark.parametrize(
    ("est", "se", "fails"),
    [
        ([1, 2], [1, np.nan], False),
        ([1, np.nan], [1, np.nan], False),
        ([np.nan, 2], [1, np.nan], True),
        ([1, 2], [np.nan, np.nan], True),
        ([1, 2], np.nan, True),
    ],
)
def test_a_nan_fails_the_replicate_only_if_no_parameter_is_left(est, se, fails):
    columns = {"est": list[float], "se": list[float], "covers": list[bool]}
    toy = study(analyse=lambda x: {"est": est, "se": se, "covers": [True, np.nan]}, columns=columns)
    (row,) = computed(toy, (0, 1)).itertuples()
    assert pd.notna(row.error) == fails and row.covers[0] == 1 and np.isnan(row.covers[1])


@pytest.mark.usefixtures("no_workers")
@pytest.mark.parametrize("columns", [None, {"rejects": list[bool]}])
def test_a_nan_among_truth_values_is_a_failure_of_its_parameter(columns):
    def analyse(x):
        return {"rejects": {"a": x[0] > 0, "b": np.nan if x[0] > 1 else x[1] > 0}}

    draws = computed(study(analyse=lambda x: {"a": x[0], "b": x[1]}), (0, 60))
    is_lost = draws["a"] > 1
    rate = simstudy.measures.rate("rejects").named("rejects")
    summary = run(study(analyse=analyse, columns=columns, measures=[rate]), 60).summary
    found = summary.set_index(["measure", "parameter"])["estimate"]
    assert is_lost.any() and not is_lost[0]
    assert found["failures", "b"] == is_lost.sum()
    assert found["rejects", "a"] == pytest.approx((draws["a"] > 0).mean())
    assert found["rejects", "b"] == pytest.approx((draws["b"][~is_lost] > 0).mean())


@pytest.mark.parametrize(
    ("table", "parameters"),
    [
        (pd.DataFrame({"est": [1.0, 2.0]}, index=["a", "b"]), ["a", "b"]),
        (pd.DataFrame({"term": ["a", "b"], "est": [1.0, 2.0], "note": ["", "x"]}), ["a", "b"]),
        (pd.DataFrame({"lhs": ["F", "y"], "op": "~", "rhs": "x", "est": [1.0, 2.0]}), ["F~x", "y~x"]),
    ],
)
def test_a_table_is_a_result_with_a_row_for_each_parameter(table, parameters):
    (row,) = computed(study(analyse=lambda x: table), (0, 1)).itertuples()
    assert list(row.parameter) == parameters and list(row.est) == [1, 2]
    assert computed(study(analyse=lambda x: table[:1].reset_index(drop=True)), (0, 1))["est"][0] == 1


@pytest.mark.usefixtures("no_workers")
def test_a_ragged_study_may_leave_results_out():
    toy = study(analyse=lambda x, g: {"m": x[0], f"only_{g}": g}, axes={"g": [1, 2]}, ragged=True)
    rows = run(toy, 3).rows()
    assert rows["only_1"].notna().equals(rows["g"] == 1) and rows["only_2"].notna().equals(rows["g"] == 2)


def test_an_arm_may_analyse_a_block_one_replicate_at_a_time():
    def analyse(x, arms):
        def one(index, rng):
            return {"m": x[index], "u": rng.random() + random.random() + 1 / int(x[index] < 1)}

        return [EachReplicate(one) if arm.method == "one" else {"m": x, "u": None} for arm in arms]

    methods = {"method": ["all", "one"]}
    toy = study(lambda rng, size: rng.normal(size=size), analyse, methods=methods, block_size=16)
    rows = run(toy, 40).rows()
    whole, singly = (each.reset_index() for _, each in rows.groupby("method", observed=True))
    assert singly["m"].equals(whole["m"].where(whole["m"] < 1)) and singly["error"].notna().any()
    assert singly["u"].dropna().is_unique
    assert "ZeroDivisionError" in simstudy.replay("out", study=toy, method="one").tracebacks[0]


def test_prepare_makes_what_a_cells_replicates_share_once_in_each_process():
    def make(rng, N):
        count_a_call()
        return rng.normal(size=N) + random.random()

    def analyse(y, prepared):
        return {"x": prepared[0], "noise": y[0] - prepared[0]}

    toy = study(lambda rng, prepared: rng.normal(prepared), analyse, prepare=make, axes={"N": [3, 4]})
    rows = run(toy, 300).rows()
    assert calls() <= 2 * 2 and rows.groupby("n_obs")["x"].nunique().tolist() == [1, 1]
    assert rows["x"].nunique() == 2 and rows["noise"].is_unique
    assert simstudy.replay("out", study=toy, N=4, replicate=7).matches


def test_an_error_in_prepare_fails_its_cell_and_a_helper_of_that_name_is_left_alone():
    toy = study(lambda rng, prepared: prepared, prepare=lambda rng, d: 1 / d, axes={"d": [0, 1]})
    assert computed(toy, (0, 2))["error"].notna().tolist() == [True, True, False, False]
    assert computed(study(prepare=lambda data, options: data), (0, 2))["error"].isna().all()


def test_named_levels_and_a_table_of_scenarios_reach_the_functions_as_objects():
    toy = study(
        lambda rng, beta, N: rng.normal(beta, 1e-9, (N, 2)),
        lambda x, f: {"m": f(x)},
        methods={"f": simstudy.axes.named({"low": np.min, "high": np.max})},
        grid=pd.DataFrame({"N": [2, 3], "beta": [(1, 2), (3, 4)]}),
        seed=7,
    )
    assert computed(toy, (0, 1))["m"].round().tolist() == [1, 2, 3, 4] and prepare(toy, (), {})[0].seed == 7
