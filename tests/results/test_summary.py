import csv
import time

import cloudpickle
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy import special

import simstudy
from simstudy import InputError, axes
from simstudy import measures as m
from simstudy.summary import resampling, summary_file, tasks
from simstudy.summary import summarise as summary
from tests.engine import toys
from tests.engine.toys import study

pytestmark = pytest.mark.usefixtures("unsupervised")


def test_measures_agree_with_theory(z_test, run):
    lines = run(z_test(), replicates=4000, grid={"N": 10, "shift": 0.5}).summary.set_index(
        ["method", "measure"]
    )
    se, z = 10**-0.5, m.Z95
    expected = {
        ("exact", "power"): special.ndtr(0.5 / se - special.ndtri(0.95)),
        ("exact", "coverage"): 0.95,
        ("exact", "rmse"): se,
        ("rash", "coverage"): 2 * special.ndtr(0.6 * z) - 1,
        ("rash", "model_se_error"): -40,
        ("shrunk", "bias"): -0.05,
        ("shrunk", "bias_difference"): -0.05,
        ("shrunk", "mse"): 0.05**2 + 0.81 * se**2,
        ("shrunk", "bias_eliminated_coverage"): 2 * special.ndtr(z / 0.9) - 1,
    }
    for which, value in expected.items():
        assert abs(lines["estimate"][which] - value) < 4 * lines["mcse"][which], which
    assert lines["estimate"]["shrunk", "relative_precision"] == pytest.approx(100 / 0.81 - 100)
    assert "size" not in lines.index.get_level_values("measure")


def test_a_run_and_its_rows_summarise_alike(z_test, run):
    def analyse(mean, method, rng):
        estimate = np.where(rng.random(len(mean)) < (0.2 if method == "exact" else 0.1), np.nan, mean)
        return {"estimate": estimate + 0.1 * (method == "rash") * mean**2, "se": 0.3, "p_value": 0.5}

    done = run(z_test(analyse=analyse), replicates=250)
    pairing = {"method": "method", "reference": "exact", "replicate": "replicate"}
    direct = simstudy.summarize(
        done.rows(), estimate="estimate", se="se", true="shift", by="cell_id", **pairing
    )
    both = done.summary.merge(direct, on=["cell_id", "method", "measure"])
    assert len(both) == (~done.summary["measure"].isin(["power", "size", "seconds"])).sum()
    assert both.query("measure == 'failures'")["estimate_x"].min() > 0
    for name in ("estimate", "mcse", "replicates"):
        np.testing.assert_allclose(both[f"{name}_x"], both[f"{name}_y"], atol=1e-6)


def test_summary_is_bit_identical_however_the_rows_lie(z_test, run, monkeypatch):
    monkeypatch.setattr(tasks, "LONGEST_WINDOW", 130)
    fresh = run(z_test(), replicates=730, out="fresh")
    run(z_test(), "grid.method=shrunk", "grid.N=40,7", replicates=333)
    run(z_test(), "grid.shift=0.5", replicates=900)
    run(z_test(), replicates=730, shard="2/3")
    pieced = run(z_test(), replicates=730)
    assert toys.summary(pieced) == toys.summary(fresh)


def test_a_reference_arm_left_out_of_the_grid_drops_only_the_comparisons(z_test, run):
    names = set(run(z_test(), "grid.method=rash", replicates=50).summary["measure"])
    assert "bias" in names and not names & {"bias_difference", "relative_precision"}


def test_labels_stay_text_in_spreadsheets_and_read_back_unchanged(tmp_path):
    labels = ["=1+1", "+a", "-b", "@c", " =d", "'e", "'=f", "007", "NA", "", None, 'g,"h"\ni', "1e3", "α"]
    values = dict.fromkeys(
        ("estimate", "mcse", "lower", "upper"), np.resize([0.1 + 0.2, np.nan, -np.inf, 1], 14)
    )
    frame = pd.DataFrame({"cell_id": "695e0514", "x": labels, "measure": "=m", **values, "replicates": 3})
    (tmp_path / "summary.csv").write_bytes(summary_file.as_csv(pa.Table.from_pandas(frame)))
    pd.testing.assert_frame_equal(
        summary_file.read_summary(tmp_path / "summary.csv", {"x": "str"}), frame, check_exact=True
    )
    with (tmp_path / "summary.csv").open(newline="", encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    assert not any(row[name].strip().startswith(tuple("=+-@")) for row in rows for name in ("x", "measure"))


def test_a_damaged_summary_is_named(z_test, run):
    path = run(z_test(), replicates=20).path
    (path / "summary.csv").write_text("a,b\n1,2\n")
    with pytest.raises(InputError, match="not as simstudy wrote it"):
        _ = simstudy.Run(path).summary


def test_values_that_do_not_apply_are_left_out_without_failing(z_test, run):
    study = z_test(
        axes={"N": 10, "shift": 0.0, "cut": axes.real(None)},
        analyse=lambda mean: {"positive": np.ma.masked_less(mean, 0)},
        measures=[m.mean("positive"), m.rejection_rate("positive", "cut")],
    )
    done = run(study, "grid.method=exact", replicates=300)
    lines, positive = done.summary.set_index("measure").drop("seconds"), done.rows()["positive"].dropna()
    assert list(lines.index) == ["positive", "failures"]
    assert len(simstudy.load(done, cut=[None])) == 300
    assert lines["replicates"].tolist() == [len(positive), 300]
    assert lines["estimate"].tolist() == pytest.approx([positive.mean(), 0])


@pytest.mark.parametrize("count", [2, 3, 4, 17, 1000])
def test_the_median_and_its_error_come_from_numpy_s_quantiles(count):
    values, half = np.random.default_rng(count).normal(size=count), min(m.Z95 / (2 * count**0.5), 0.5)
    lower, upper = np.quantile(values, [0.5 - half, 0.5 + half])
    expected = np.median(values), (upper - lower) / (4 * half * count**0.5)
    assert np.ravel(resampling.medians(values, np.array([count]))) == pytest.approx(expected, rel=1e-12)


def test_a_row_without_degrees_of_freedom_has_no_interval(z_test, run):
    study = z_test(
        analyse=lambda mean: {"df": mean > 0, "one": 1}, measures=[m.coverage("one", 0, "one", df="df")]
    )
    done = run(study, "grid.N=10", "grid.shift=0", "grid.method=exact", replicates=100)
    assert done.summary.loc[0, ["estimate", "replicates"]].tolist() == [1, done.rows()["df"].sum()]


def test_wilson_interval_inverts_the_score_test():
    share, count = np.array([0, 0.013, 0.5, 1]), np.array([10, 1000, 8, 50])
    for end in m.wilson(share, count):
        np.testing.assert_allclose((share - end) ** 2, m.Z95**2 * end * (1 - end) / count, atol=1e-15)


def test_the_summary_is_the_same_in_any_number_of_tasks(z_test, run, monkeypatch, tmp_path):
    study = z_test()
    done, measures = run(study, replicates=700), [*study.measures, m.median_bias("estimate", "shift")]
    store, groups, counts = done.folder.store(), done.folder.groups(), []
    store.scan()

    def spread(function, items):
        counts.append(len(items))
        return [
            copy(item) for copy, item in cloudpickle.loads(cloudpickle.dumps([(function, i) for i in items]))
        ]

    monkeypatch.setattr(tasks, "LONGEST_WINDOW", 130)
    alone = summary.summarise(store, groups, measures)
    monkeypatch.setattr(tasks, "_LEAST_BYTES", 1)
    monkeypatch.setattr(tasks, "_BYTES_IF_SCATTERED", 1)
    monkeypatch.setattr(summary, "LINES_IN_A_TASK", 20)
    summary.save_summary(store, groups, measures, tmp_path / "saved.csv", workers=64, spread=spread)
    saved = summary_file.read_summary(tmp_path / "saved.csv", store.axes | store.methods)
    pd.testing.assert_frame_equal(saved, alone, check_exact=True)
    assert counts[0] > 20 and counts[-1] == -(-len(alone) // 20)


def test_measures_of_whole_groups_and_of_complete_cases(z_test, run):
    def analyse(mean, method):
        failing = (method == "rash") & (mean > 0.2)
        return {"estimate": np.where(failing, np.nan, mean), "lower": mean - 1, "upper": mean + mean**2}

    measures = [
        m.median_bias("estimate", 0.1),
        m.custom("average", lambda rows: (rows["estimate"] - rows["shift"]).mean()),
        m.interval_width("lower", "upper"),
        m.bias("estimate", "shift"),
        *m.complete_cases(m.bias("estimate", "shift")),
    ]
    done = run(z_test(analyse=analyse, measures=measures), "grid.N=10", "grid.shift=0", replicates=2000)
    lines = done.summary.query("method == 'exact'").set_index("measure")
    x = done.rows(where={"method": "exact"})["estimate"]
    expected = [x.median() - 0.1, x.mean(), 1 + (x**2).mean(), x.mean(), x[x <= 0.2].mean(), 0]
    assert lines["estimate"].drop("seconds").tolist() == pytest.approx(expected)
    assert lines["replicates"]["bias_complete"] == (x <= 0.2).sum()
    assert lines["mcse"]["average"] == pytest.approx(x.sem(), rel=4 / np.sqrt(2 * resampling.RESAMPLES))
    assert lines["mcse"]["median_bias"] == pytest.approx(np.sqrt(np.pi / 2) * x.sem(), rel=0.4)


def test_a_changed_measure_is_recomputed_from_the_stored_rows(z_test, run):
    def value(measure):
        done = run(
            z_test(measures=[measure]), "grid.N=10", "grid.shift=0", "grid.method=exact", replicates=100
        )
        return done.summary["estimate"][0], done.computed

    wide, narrow = (value(m.wald_interval_width("se", level=level)) for level in (0.99, 0.5))
    assert narrow[0] < wide[0] and (wide[1], narrow[1]) == (100, 0)
    assert [value(m.custom("c", lambda rows, c=c: c, columns="se")) for c in (1, 2)] == [(1, 0), (2, 0)]
    with pytest.raises(InputError, match=r"the measure c must give one number.*KeyError"):
        value(m.custom("c", lambda rows: rows["absent"]))


def test_seconds_are_timed_apart_from_the_rows_and_yield_to_a_study_s_own(run):
    def analyse(x, pause):
        time.sleep(pause)
        return {"x": x}

    done = run(study(analyse=analyse, methods={"pause": [0.0, 0.01]}), replicates=5)
    assert done.summary.query("measure == 'seconds'")["estimate"].iloc[1] >= 0.01
    assert "seconds" not in pd.read_parquet(done.path / "replicates")
    own = run(study(analyse=lambda x: {"seconds": 7}, measures=[m.mean("seconds")]), replicates=5, out="own")
    assert own.summary["measure"].tolist() == ["seconds", "failures", "analyse_seconds"]
    assert own.summary["estimate"][0] == 7
