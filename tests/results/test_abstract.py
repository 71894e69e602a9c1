"""The abstract's sentences stay true on awkward designs."""

import numpy as np
import pandas as pd
import pytest

import simstudy
from simstudy import measures as m
from simstudy.reporting import console
from simstudy.reporting.selection import Choices, views
from simstudy.reporting.tables import every_value
from simstudy.reporting.thresholds import median

pytestmark = pytest.mark.usefixtures("unsupervised")
SIZES = [10, 20, 40, 80, 160, 320, 640]
POWER = m.rejection_rate("p_value").when(shift=True).named("power")


def said(run):
    return " ".join(console.render(run).split())


@pytest.mark.parametrize(
    ("values", "middle"), [([24, 156], 90), ([1, 5, np.inf], 5), ([5, np.inf], np.inf), ([-np.inf, 5], 5)]
)
def test_the_median_of_thresholds(values, middle):
    assert median(pd.Series(values)) == middle


def test_no_sample_size_is_given_for_a_power_that_falls(z_test, run):
    def generate(rng, size, N):
        return rng.normal(20 / N, N**-0.5, size)

    text = said(
        run(z_test(generate=generate, axes={"N": SIZES, "shift": [1]}, measures=[POWER]), replicates=99)
    )
    assert "80%" not in text and "no account of the methods' sizes" in text


def test_a_test_does_not_win_by_a_low_size_or_a_high_alpha(z_test, run):
    study = z_test(axes={"N": SIZES, "shift": [0.0]})
    assert "Lowest" not in said(run(study, replicates=100))
    study = z_test(
        analyse=lambda mean, N, alpha: {"rejects": mean * N**0.5 > {0.05: 1.645, 0.1: 1.282}[alpha]},
        axes={"N": SIZES, "shift": [0.3]},
        methods={"alpha": [0.05, 0.1]},
        measures=[m.rate("rejects").named("power")],
    )
    assert said(run(study, out="alpha", replicates=100)).startswith("Power (alpha=0.05) reaches 80% at N ≈ ")


def test_failures_and_infinite_values_are_named_beside_the_answer(z_test, run):
    def analyse(mean, N, method):
        return {"x": np.where(mean > 0, {"sound": 0, "frail": np.nan, "wild": np.inf}[method], mean)}

    methods = {"method": ["sound", "frail", "wild"]}
    text = said(run(z_test(analyse=analyse, methods=methods, measures=[m.mean("x")]), replicates=100))
    assert "Left out as infinite: 4 values under “wild”" in text and "failed under “frail”." in text


def test_axes_may_have_the_names_that_the_report_uses(z_test, run, tmp_path, no_figures):
    axes = {"N": SIZES, "shift": [0.3], "failed": [3, 4], "threshold": [1, 2], "text": ["a"], "arm": ["b"]}
    done = run(z_test(axes=axes, measures=[POWER]), replicates=50)
    assert "threshold=2" in said(done) and "failed=4" in said(done)
    simstudy.report(done, formats="csv", rows="failed", average_over=["N", "threshold"], to=tmp_path)
    assert pd.read_csv(tmp_path / "table.csv")["failed"].tolist() == [3, 4]


@pytest.mark.parametrize("names", [("shift",), ("draw", "shift")])
def test_the_error_over_draws_is_that_of_each_draws_average(z_test, run, names):
    study = z_test(
        generate=lambda rng, size, draw, shift: rng.normal(draw + shift, 1, size),
        analyse=lambda x: {"x": x},
        axes={"draw": [1, 2, 3], "shift": [0, 5]},
        methods={},
        measures=[m.bias("x", 2.5)],
    )
    done = run(study, replicates=400)
    each = done.summary.query("measure == 'bias'").groupby("draw")["estimate"].mean()
    view = views(done, Choices(average_over=names))["bias"]
    assert view.lines["mcse"].item() == pytest.approx(each.std() / np.sqrt(3))
    assert view.lines["lower"].item() < 0 and not view.off.any()  # t is 3.5, on 2 degrees of freedom


def test_an_average_says_when_it_leaves_out_levels(z_test, run):
    grids = [{"N": [10, 20], "method": "exact"}, {"N": 10, "method": "shrunk"}]
    done = run({"study": z_test(), "grid": grids}, replicates=20)
    view = views(done, Choices(average_over=("n_obs",)))["bias"]
    assert view.heading.endswith("averaged over N where every method has a value)")


def test_arms_without_a_shared_cell_are_named_and_the_rest_compared(z_test, run):
    grids = [{"shift": 0.3, "method": ["exact", "rash"]}, {"shift": [0.4, 0.5], "method": "shrunk"}]
    text = said(run({"study": z_test(), "grid": grids}, replicates=100))
    assert "2 shared cells: “rash”" in text and "shared with the others: “shrunk”" in text


def test_arms_that_differ_by_rounding_or_by_noise_alone_are_tied(z_test, run):
    def analyse(mean, method):
        return {"x": mean * {"precise": 1, "twin": 1 + 1e-15, "noisy": 9}[method] + 0.1}

    axes, methods = {"N": [*range(10, 40)], "shift": [0.0]}, {"method": ["precise", "twin", "noisy"]}
    for measure, tied in ((m.bias("x", 0.1), 2), (m.mse("x", 0.1), 1)):
        study = z_test(analyse=analyse, axes=axes, methods=methods, measures=[measure])
        rivals = said(run(study, replicates=50)).partition("Within Monte Carlo error of it:")[2]
        assert rivals.partition(".")[0].count("“") == tied


def test_means_along_the_main_axis_come_from_the_same_settings_at_every_level(z_test, run):
    study = z_test(
        analyse=lambda mean, shift: {"x": shift + 0 * mean},
        axes={"N": SIZES, "shift": [1, 5]},
        methods={},
        measures=[m.mean("x")],
    )
    text = said(run(study, "exclude=shift == 5 and N < 80", replicates=10))
    assert "only the settings that have every N" in text and text.count(" 1.00") == len(SIZES)


def test_a_design_can_keep_to_complete_cases(z_test, run):
    def analyse(mean, method):
        return {"x": np.where((mean > 0) & (method == "frail"), np.nan, mean)}

    methods, axes = {"method": ["sound", "frail"]}, {"N": 10, "shift": 0.0}
    study = z_test(analyse=analyse, axes=axes, methods=methods, measures=[m.mean("x")])
    sound, frail = run(study, replicates=100).summary.query("measure == 'x'")["estimate"]
    done = run(study, replicates=100, complete_cases=True)
    assert done.computed == 0 and "only the replicates in which all methods succeeded" in said(done)
    assert done.summary.query("measure == 'x'")["estimate"].tolist() == pytest.approx([frail, frail])
    assert run(study, replicates=100).summary["estimate"][0] == sound != frail


def test_parameters_get_a_sample_size_each_and_are_never_pooled(z_test, run):
    effects = np.array([0.25, *[1.0] * 19])
    study = z_test(
        generate=lambda rng, size, N: rng.normal(effects, N**-0.5, (size, 20)),
        analyse=lambda x, N: {"est": x, "se": N**-0.5},
        axes={"N": SIZES},
        methods={},
        measures=[m.wald_rejection_rate("est", "se").named("power")],
    )
    title, head, first, *_ = console.render(run(study, replicates=2000)).splitlines()
    assert "12 worst of 20 parameters" in title and "median" not in head
    assert first.split()[0] == "0" and int(first.split()[1]) == pytest.approx((2.8016 / 0.25) ** 2, rel=0.1)


def test_a_pooled_value_counts_the_failures_of_all_that_it_pools(z_test, run):
    def analyse(mean, method):
        return {"x": np.where((mean > 0) & (method == "frail"), np.nan, mean)}

    spread = m.custom("spread", lambda rows: rows["x"].std(), over="method")
    methods, axes = {"method": ["sound", "frail"]}, {"N": [10, 20], "shift": 0.0}
    done = run(z_test(analyse=analyse, axes=axes, methods=methods, measures=[spread]), replicates=20)
    failed = done.summary.query("measure == 'failures' and method == 'frail'")["estimate"]
    assert every_value([views(done)["spread"]], numbers=True)["failed"].tolist() == failed.tolist()


def test_a_wide_table_is_printed_in_parts_that_repeat_its_levels():
    table = pd.DataFrame({"N": ["10"], **{f"measure {i}": ["0.123 (0.004)"] for i in range(20)}})
    table.attrs["labels"] = 1
    parts = console.text(table).split("\n\n")
    assert all(part.startswith("  N ") for part in parts) and "".join(parts).count("0.123") == 20
    assert max(map(len, "\n".join(parts).splitlines())) <= 110


@pytest.mark.parametrize(
    ("size", "verdict"), [(0.05, "Size held"), (0.07, "on average over the cells, though")]
)
def test_a_size_that_is_a_little_too_large_everywhere_has_not_held(z_test, run, size, verdict):
    study = z_test(
        generate=lambda rng, size: (np.arange(size) + rng.random()) / size,
        analyse=lambda u: {"rejects": u < size},
        axes={"N": [*range(10, 50)]},
        methods={},
        measures=[m.rate("rejects", nominal=0.05).named("size")],
        block_size=100,
    )
    assert verdict in said(run(study, replicates=100))


def test_an_average_size_is_no_more_precise_than_its_smallest_cells_allow(z_test, run):
    """8 of 100 and 500 of 10,000 both agree with 0.05, and so does their mean."""
    study = z_test(
        generate=lambda rng, size: (np.arange(size) + rng.random()) / size,
        analyse=lambda u, N: {"rejects": u < (0.08 if N == 10 else 0.05)},
        axes={"N": 10},
        methods={},
        measures=[m.rate("rejects", nominal=0.05).named("size")],
    )
    grid = [{"N": 10, "replicates": 100}, {"N": 20, "replicates": 10_000}]
    assert "Size held" in said(run(study, grid=grid))


def test_the_levels_of_a_penalty_named_alpha_are_all_compared(z_test, run):
    study = z_test(
        analyse=lambda mean, alpha: {"loss": abs(mean) + abs(alpha - 1)},
        methods={"alpha": [0.1, 1.0, 10.0]},
        measures=[m.mean("loss")],
    )
    assert "shared cells: “alpha=1”" in said(run(study, replicates=100))


def test_a_test_whose_size_is_too_large_only_on_average_does_not_win(z_test, run):
    study = z_test(
        generate=lambda rng, size: (np.arange(size) + rng.random()) / size,
        analyse=lambda u, shift, method: {"p_value": u / (1 + 10 * shift) / (1.4 if method == "rash" else 1)},
        axes={"N": [*range(10, 50)], "shift": [0.0, 1.0]},
        methods={"method": ["exact", "rash"]},
        measures=z_test().measures[:2],
    )
    assert "“exact”. “rash” has more, but misses its nominal size" in said(run(study, replicates=100))
