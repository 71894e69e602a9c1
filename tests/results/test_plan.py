import math
import re

import numpy as np
import pytest
from scipy import special

import simstudy
from simstudy import InputError, axes
from simstudy import measures as m
from simstudy.summary.crossing import CLOSE, crossing, next_point, rate_trial

pytestmark = pytest.mark.usefixtures("unsupervised")
QUIET = {"workers": 1, "progress": False}


def needed(shift, power=0.8):
    return math.ceil(((special.ndtri(0.95) + special.ndtri(power)) / shift) ** 2)


def searched(curve, rng, most=1350, limit=10_000):
    trials = {}
    while size := next_point(trials, limit) if trials else 64:
        successes = done = 0
        for stop in (50, 150, 450, most):
            successes, done = successes + rng.binomial(stop - done, curve(size)), stop
            if (found := rate_trial(successes, done, 0.8, last=stop == most)).side != CLOSE:
                break
        trials[size] = found
    return crossing(trials)


@pytest.mark.parametrize("shift", [0.05, 0.2, 0.9])
def test_the_interval_covers_and_the_estimate_is_close(shift):
    rng, true = np.random.default_rng(1), needed(shift)
    found = [searched(lambda n: special.ndtr(shift * n**0.5 - special.ndtri(0.95)), rng) for _ in range(300)]
    assert np.mean([each.lower <= true <= each.upper for each in found]) >= 0.95
    assert np.mean([each.point for each in found]) == pytest.approx(true, rel=0.02)
    assert all(each.lower <= each.point <= each.upper for each in found)
    widths = np.array([each.upper - each.lower + 1 for each in found])
    assert widths.min() >= np.median(widths) / 4


def test_a_line_through_neighbouring_trials_alone_does_not_give_the_estimate():
    found = {64: (189, 250), 128: (50, 50), 32: (18, 50), 60: (194, 250), 56: (186, 250)}
    trials = {n: rate_trial(*counts, 0.8, last=counts[1] == 250) for n, counts in found.items()}
    assert 56 < crossing(trials).point < 75
    assert next_point(trials, 10_000)


@pytest.mark.parametrize("jump", [1, 2, 64, 65, 777, 10_000])
def test_a_jump_is_found_exactly(jump):
    assert searched(lambda n: float(n >= jump), np.random.default_rng(0)) == (jump, jump, jump)


def test_a_power_that_levels_off_too_low_has_no_answer():
    assert searched(lambda n: 0.7, np.random.default_rng(0)) == (None, 10_001, None)


def test_plan_agrees_with_the_formula_and_says_why_not(z_test):
    study = z_test(axes={"N": axes.whole(low=5), "shift": [0.0, 0.01, 0.2, 5.0]}, block_size=500)
    found = simstudy.plan(study, "grid.method=exact,rash", power=0.9, limit=2000, replicates=8000, **QUIET)
    assert list(found.columns) == ["shift", "method", "n_obs", "lower", "upper", "status"]
    null, faint, fair, huge = found[found["method"] == "exact"].itertuples()
    assert (null.status, faint.status) == ("power does not apply", "no N up to the limit of 2,000")
    assert fair.lower <= needed(0.2, 0.9) <= fair.upper < 1.2 * fair.lower
    assert fair.n_obs == pytest.approx(needed(0.2, 0.9), rel=0.03)
    assert (huge.n_obs, huge.lower, huge.upper) == (5, 5, 5)


def test_a_test_that_rejects_too_often_has_its_size_in_the_status(z_test):
    found = simstudy.plan(z_test(), grid={"shift": 0.5}, exclude="shift == 0", replicates=2000, **QUIET)
    exact, rash, shrunk = found["status"]
    assert exact == shrunk == "found"
    size = re.fullmatch(r"found, but its size is (.*), not 0.05", rash)[1]
    assert float(size) == pytest.approx(special.ndtr(0.6 * special.ndtri(0.05)), abs=0.03)


def test_failed_replicates_count_as_misses(z_test):
    def analyse(mean, method, rng):
        failing = {"exact": 0.0, "rash": 0.3, "shrunk": 1.0}[method]
        return {"p_value": np.where(rng.random(len(mean)) < failing, np.nan, 0.0)}

    found = simstudy.plan(z_test(analyse=analyse, measures=[]), grid={"shift": 1}, limit=500, **QUIET)
    assert [status[:22] for status in found["status"]] == [
        "found",
        "no N up to the limit o",
        "every replicate failed",
    ]


def test_the_sample_size_may_have_another_name(z_test):
    study = z_test(
        axes={"n": 10},
        methods={},
        generate=lambda rng, n: n,
        analyse=lambda n: {"enough": n >= 23},
        measures=[m.rate("enough")],
    )
    assert simstudy.plan(study, replicates=1, **QUIET)["n_obs"].tolist() == [23]
    study.axes, study.generate = {"rows": 10}, lambda rng, rows: rows
    with pytest.raises(InputError, match="`axis`"):
        simstudy.plan(study, **QUIET)


@pytest.mark.parametrize(
    ("changes", "options", "message"),
    [
        ({}, {"power": 80}, "`power` must be"),
        ({}, {"limit": 0}, "`limit` must be"),
        ({}, {"measure": "bais"}, "unknown measure 'bais'"),
        ({}, {"measure": "bias"}, "not a rate, so give the value"),
        ({}, {"power": 0.8, "target": 0.8}, "not both"),
        ({}, {"axis": "method"}, "unknown axis of the data"),
        ({"measures": [m.mean("estimate")]}, {}, "no power or other rate"),
    ],
)
def test_refuses(z_test, changes, options, message):
    with pytest.raises(InputError, match=message):
        simstudy.plan(z_test(**changes), **options, **QUIET)


def test_the_command_plans_the_identifiability_study(cli, tmp_path):
    (tmp_path / "design.yaml").write_text(
        "replicates: 2000\nworkers: 1\ngrid:\n"
        "- {n: 6, k: 1, graph: path, strength: 0.6, loadings: [simple, zero_row], method: pooled}\n"
        "- {n: 6, k: 1, graph: empty, true_graph: path, method: pooled}\n"
    )
    sound, weak, wrong = cli("plan", "design.yaml", "--power", 0.8, "--json").json
    assert sound["lower"] <= sound["n_obs"] == pytest.approx(95, rel=0.1)
    assert (sound["method"], sound["criterion"]) == ("pooled", "cover")
    assert (weak["status"], weak["n_obs"]) == ("the condition fails", None)
    assert wrong["status"] == "the model does not hold"
    printed = cli("plan", "design.yaml").out
    assert f"{sound['n_obs']} [{sound['lower']}, {sound['upper']}]" in printed
    assert printed.startswith("The smallest N for power 0.8 (n=6, k=1, true_graph=path, method=pooled):\n")
    assert [path.name for path in tmp_path.iterdir()] == ["design.yaml"]


class Mean:
    """A z-test of the mean of N normal values, which fails from a shift of 0.7."""

    axes, methods = {"N": 25, "shift": [0.3], "sd": 1.0}, {"method": axes.choice(["z", "noisy"], ["z"])}
    measures = (
        m.rejection_rate("p_value").named("power"),
        m.empirical_se("estimate"),
        m.mse("both", 0).named("both_mse"),
        m.difference(m.mse("estimate", "shift"), {"method": "z"}),
        m.difference(m.mse("both", 0).named("both_mse"), {"method": "z"}),
    )

    def generate(rng, size, N, shift, sd):
        return rng.normal(0, sd / N**0.5, size)

    def analyse(error, N, shift, sd, method):
        error = error * (1 if method == "z" else 2)
        estimate = shift + error
        p_value = special.ndtr(-estimate * N**0.5 / sd) if shift < 0.7 else np.nan
        return {"p_value": p_value, "estimate": estimate, "both": np.outer(error, [1, 2])}


EFFECT = (special.ndtri(0.95) + special.ndtri(0.8)) / 5


@pytest.mark.parametrize(
    ("options", "column", "expected"),
    [
        ({"axis": "shift"}, "shift", [EFFECT]),
        ({"axis": "shift", "grid": {"shift": 0.001}}, "shift", [EFFECT]),
        ({"axis": "sd"}, "sd", [0.3 / EFFECT]),
        (
            {"axis": "shift", "power": 0.01, "limit": -5},
            "shift",
            [(special.ndtri(0.01) + special.ndtri(0.95)) / 5],
        ),
        ({"measure": "empirical_se", "target": 0.05}, "n_obs", [400]),
        ({"measure": "empirical_se", "target": 0.05, "axis": "sd"}, "sd", [0.25]),
        ({"measure": "both_mse", "target": 0.01}, "n_obs", [100, 400]),
        ({"measure": "mse_difference", "target": 0.01, "grid": {"method": ["z", "noisy"]}}, "n_obs", [300]),
        (
            {"measure": "both_mse_difference", "target": 0.01, "grid": {"method": ["z", "noisy"]}},
            "n_obs",
            [300, 1200],
        ),
    ],
)
def test_other_axes_and_measures_agree_with_their_formulas(options, column, expected):
    found = simstudy.plan(Mean, replicates=20_000, **options, **QUIET).query("status == 'found'")
    assert found[column].tolist() == pytest.approx(expected, rel=0.05)
    assert ((found["lower"] <= expected) & (found["upper"] >= expected)).all()


def test_a_measure_of_complete_cases_leaves_out_the_replicates_that_another_method_fails(z_test):
    study = z_test(
        axes={"N": 10},
        methods={"method": ["sound", "frail"]},
        generate=lambda rng, size, N: np.resize([1.0, 3.0], size) / N,
        analyse=lambda x, N, method: {"x": np.where((x > 2 / N) & (method == "frail"), np.nan, x)},
        measures=[m.mean("x")],
    )
    found = simstudy.plan(study, measure="x", target=0.0101, replicates=1, complete_cases=True, **QUIET)
    assert found["n_obs"].tolist() == [100, 100]


def test_levels_that_fail_or_are_excluded_end_the_search():
    failing = simstudy.plan(Mean, axis="shift", grid={"N": 4}, **QUIET)
    assert failing["status"][0].startswith("no shift up to the limit of 0.69")
    assert simstudy.plan(Mean, "exclude=N < 200", **QUIET)["n_obs"].tolist() == [200]
    flat = simstudy.plan(Mean, axis="shift", measure="empirical_se", target=1, limit=0.5, **QUIET)
    assert flat["status"].tolist() == ["empirical_se stays below the target"]
    weak = simstudy.plan(Mean, "exclude=sd < 1", axis="sd", **QUIET)
    assert weak["status"].tolist() == ["power stays below the target"]


def test_a_crossing_just_short_of_the_levels_that_fail_is_found(z_test):
    study = z_test(
        axes={"loading": 0.7},
        methods={},
        generate=lambda rng, loading: math.sqrt(1 - loading),
        analyse=lambda data, loading: {"enough": loading >= 0.95},
        measures=[m.rate("enough")],
    )
    assert simstudy.plan(study, axis="loading", replicates=1, **QUIET)["loading"].tolist() == [0.95]


def test_the_answers_are_the_same_on_worker_processes(monkeypatch):
    monkeypatch.undo()  # so that there are workers
    monkeypatch.setattr("simstudy.engine.execute.pool.WORTH_WORKERS", 0)
    alone, spread = (
        simstudy.plan(Mean, "grid.shift=0.2,0.5", replicates=2000, progress=False, workers=workers)
        for workers in (1, 2)
    )
    assert alone.equals(spread)


class Paths:
    """Two z-tests. The second parameter has no estimate in a tenth of the replicates."""

    axes, block_size = {"N": 50, "effect": 0.4}, 500
    measures = [m.wald_rejection_rate("est", "se").named("power")]  # noqa: RUF012

    def generate(rng, size, N, effect):
        return rng.normal(effect, N**-0.5, (size, 2)), rng.random(size) < 0.1

    def analyse(data, N):
        x, is_lost = data
        return {"est": {"Y~M": x[:, 0], "M~X": np.where(is_lost, np.nan, x[:, 1])}, "se": N**-0.5}


@pytest.mark.parametrize(("parameter", "power"), [("Y ~ M", 0.8), ("M~X", 0.8 / 0.9)])
def test_it_plans_for_one_parameter_whose_failures_are_misses(parameter, power):
    z = special.ndtri(0.975) + special.ndtri(power)
    (size,) = simstudy.plan(Paths, parameter=parameter, replicates=4000, **QUIET).itertuples()
    assert size.parameter == parameter.replace(" ", "") and size.lower <= (z / 0.4) ** 2 + 1 <= size.upper + 1
    (effect,) = simstudy.plan(
        Paths, parameter=parameter, axis="effect", replicates=4000, **QUIET
    ).itertuples()
    assert effect.lower <= z / 50**0.5 <= effect.upper


def test_a_parameter_may_be_named_by_its_label():
    class Labelled(Paths):
        def parameter_labels(cell, arm):
            return {"Y~M": "b"}

    assert simstudy.plan(Labelled, parameter="b", **QUIET)["parameter"].tolist() == ["Y~M"]


def test_a_misspelt_parameter_or_keyword_is_named():
    with pytest.raises(InputError, match="Did you mean 'Y~M'"):
        simstudy.plan(Paths, parameter="Y~N", **QUIET)
    with pytest.raises(InputError, match="Did you mean 'power'"):
        simstudy.plan(Paths, powr=0.9)


def test_luck_in_the_first_replicates_of_one_level_does_not_close_the_interval_round_it():
    """The power at N = 64 is 0.73, but its first block has no miss."""
    first = []

    class Lucky:
        axes, measures, block_size = {"N": 10}, [m.rate("hit").named("power")], 50

        def generate(rng, size, N):
            luck = rng.random(size)
            if N == 64 and (not first or first[0] == luck[0]):
                first.append(luck[0])
                luck[:] = 0
            return luck < special.ndtr(0.282 * N**0.5 - special.ndtri(0.95))

        def analyse(hit):
            return {"hit": hit}

    (found,) = simstudy.plan(Lucky, replicates=4000, **QUIET).itertuples()
    assert first and found.lower <= needed(0.282) <= found.upper and found.n_obs > 70


def test_a_replicate_without_a_value_is_a_miss_and_variances_are_passed_over(z_test):
    def analyse(luck, N):
        converged = luck < N / 100
        return {"hit": dict.fromkeys(["y~x", "y~~y"], np.ma.array(converged, mask=~converged))}

    study = z_test(
        axes={"N": 10},
        methods={},
        generate=lambda rng, size: rng.random(size),
        analyse=analyse,
        measures=[m.rate("hit").named("power")],
    )
    (found,) = simstudy.plan(study, replicates=2000, **QUIET).itertuples()
    assert found.parameter == "y~x" and 70 < found.lower <= 80 <= found.upper
