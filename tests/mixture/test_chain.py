"""Markov labels: against a sum over every path, and on panels as users hold them."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy.special import logsumexp

from simstudy.errors import InputError
from simstudy.mixture import FAMILIES, Mixture, fit
from simstudy.mixture.em.chain import viterbi
from simstudy.mixture.em.tiles import LOG, TAU
from simstudy.mixture.evaluation import e_step
from simstudy.mixture.plots import marginal

STICKY = [[0.9, 0.1], [0.2, 0.8]]


@pytest.mark.parametrize("family", FAMILIES)
def test_the_recursions_equal_a_sum_over_all_paths(family, population):
    mixture, opens = population(family, STICKY), np.isin(np.arange(9), [0, 5, 6])
    rows = np.random.default_rng(3).normal(2, 1, (9, 2))
    logs = np.column_stack([marginal(mixture, j, [0, 1]).log_density(rows) for j in range(2)])
    rows[2], logs[2] = np.nan, 0.0
    rows[3, 0], logs[3] = np.nan, [marginal(mixture, j, [1]).log_density(rows[3, 1])[0] for j in range(2)]
    paths = np.array(list(product(range(2), repeat=9)))
    steps = np.where(opens, mixture.weights[paths], mixture.transition[np.roll(paths, 1, axis=1), paths])
    scores = (np.log(steps) + logs[np.arange(9), paths]).sum(axis=1)
    found = e_step(mixture, rows, opens)
    assert found.loglik == pytest.approx(logsumexp(scores))
    assert found.lane(TAU)[:, 1] == pytest.approx(np.exp(scores - found.loglik) @ paths)
    assert list(viterbi(found.lane(LOG), found.work.chances, opens)) == list(paths[scores.argmax()])


def test_a_chain_with_equal_rows_is_the_plain_mixture(population):
    rows = population("skew_t").sample(5000, 1)[0] * np.r_[1e6, np.ones(4999)][:, None]
    chained = e_step(population("skew_t", [[0.6, 0.4]] * 2), rows, np.arange(5000) == 0)[0]
    assert chained == pytest.approx(population("skew_t").log_density(rows).sum(), rel=1e-12)


@pytest.mark.parametrize("n", [2000, 12_000])
def test_the_fit_recovers_the_chain_and_classifies_better_for_it(n, population):
    rows, labels = population("t", STICKY).sample(n, 4)
    chained, plain = (fit(rows, 2, "t", covariance="free", markov=markov) for markov in (True, False))
    assert chained.model.transition == pytest.approx(np.array(STICKY), abs=4 * np.sqrt(0.16 / (n / 3)))
    assert chained.n_params == plain.n_params + 2
    assert (
        max((chained.labels != labels).mean(), (chained.path != labels).mean())
        < (plain.labels != labels).mean()
    )


@pytest.fixture
def panel(population):
    values = np.vstack([population("normal", STICKY).sample(16, firm)[0] for firm in range(12)])
    keys = {"firm": np.repeat(list("abcdefghijkl"), 16), "quarter": np.tile(np.arange(16) + 3, 12)}
    return pd.DataFrame(keys | {"x": values[:, 0], "y": values[:, 1]})


def test_a_panel_may_come_in_any_order(panel):
    first = fit(panel, 2, "normal", sequence="firm")
    assert first.data.names == ("x", "y")
    assert "counts time" in first.notes[0]
    shuffled = panel.sample(frac=1, random_state=1)
    named = shuffled.assign(quarter=[f"{2000 + q // 4}Q{q % 4 + 1}" for q in shuffled.quarter])
    for table in (shuffled, named, shuffled.set_index(["firm", "quarter"])):
        second = fit(table, 2, "normal", sequence="firm", time="quarter")
        assert second.loglik == pytest.approx(first.loglik, abs=1e-5)
        assert (second.path == first.path[shuffled.index]).all()
    by_quarter = panel.sort_values(["quarter", "firm"])
    interleaved = fit(by_quarter[["x", "y"]].to_numpy(), 2, "normal", sequence=by_quarter.firm.to_numpy())
    assert interleaved.loglik == pytest.approx(first.loglik, abs=1e-5)


@pytest.mark.parametrize(("missing", "n_obs"), [("auto", 191), ("listwise", 189)])
def test_an_incomplete_row_keeps_its_step(missing, n_obs, panel):
    panel.loc[[5, 16, 40], "x"] = panel.loc[40, "y"] = np.nan
    found = fit(panel, 2, "normal", sequence="firm", missing=missing)
    rows = panel[["x", "y"]].to_numpy(copy=True)
    if missing == "listwise":
        rows[[5, 16]] = np.nan
    assert found.n_obs == n_obs
    assert found.loglik == pytest.approx(e_step(found.model, rows, np.arange(192) % 16 == 0).loglik)


def test_a_new_sequence_may_begin_in_any_class():
    rows, _ = Mixture("normal", [[0], [6]], [[[1]]] * 2, transition=STICKY).sample(300, 1)
    found = fit(rows, 2, "normal", markov=True)
    assert [found.predict([[value]])[0] for value in (0.0, 6.0)] == [0, 1]


def test_panels_that_cannot_be_ordered_are_refused(panel):
    for table, options, message in [
        (panel, {"time": "quarter", "columns": ["x"]}, "twice within one sequence.*`sequence`"),
        (
            panel.assign(quarter=[f"Q{q}" for q in panel.quarter]),
            {"sequence": "firm", "time": "quarter"},
            "order",
        ),
        (panel.assign(firm=panel.firm.mask(panel.index == 3)), {"sequence": "firm"}, "no value in row 4"),
        (panel, {"sequence": "frim"}, "Did you mean 'firm'"),
        (panel, {"sequence": [1, 2]}, "one value for each"),
        (panel, {"sequence": range(192), "columns": ["x"]}, "no transitions"),
    ]:
        with pytest.raises(InputError, match=message):
            fit(table, 2, "normal", **options)
