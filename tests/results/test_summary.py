import csv

import numpy as np
import pandas as pd
import pytest
from scipy import special

import simstudy
from simstudy import InputError, axes
from simstudy import measures as m
from simstudy.results import summary, windows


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
    assert len(both) == (~done.summary["measure"].isin(["power", "size"])).sum()
    assert both.query("measure == 'failures'")["estimate_x"].min() > 0
    for name in ("estimate", "mcse", "replicates"):
        np.testing.assert_allclose(both[f"{name}_x"], both[f"{name}_y"], atol=1e-6)


@pytest.mark.parametrize("window", [130, 1 << 17])
def test_summary_is_bit_identical_however_the_rows_lie(z_test, run, monkeypatch, window):
    monkeypatch.setattr(windows, "LONGEST_WINDOW", window)
    fresh = run(z_test(), replicates=730, out="fresh")
    run(z_test(), "grid.method=shrunk", "grid.N=40,7", replicates=333)
    run(z_test(), "grid.shift=0.5", replicates=900)
    run(z_test(), replicates=730, shard="2/3")
    pieced = run(z_test(), replicates=730)
    assert (pieced.path / "summary.csv").read_bytes() == (fresh.path / "summary.csv").read_bytes()


def test_a_reference_arm_left_out_of_the_grid_drops_only_the_comparisons(z_test, run):
    names = set(run(z_test(), "grid.method=rash", replicates=50).summary["measure"])
    assert "bias" in names and not names & {"bias_difference", "relative_precision"}


def test_labels_stay_text_in_spreadsheets_and_read_back_unchanged(tmp_path):
    labels = ["=1+1", "+a", "-b", "@c", " =d", "'e", "'=f", "007", "NA", "", None, 'g,"h"\ni', "1e3", "α"]
    values = dict.fromkeys(
        ("estimate", "mcse", "lower", "upper"), np.resize([0.1 + 0.2, np.nan, -np.inf, 1], 14)
    )
    frame = pd.DataFrame({"cell_id": "695e0514", "x": labels, "measure": "=m", **values, "replicates": 3})
    summary.write_summary(frame, tmp_path / "summary.csv")
    pd.testing.assert_frame_equal(
        summary.read_summary(tmp_path / "summary.csv", {"x": "str"}), frame, check_exact=True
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
    lines, positive = done.summary.set_index("measure"), done.rows()["positive"].dropna()
    assert list(lines.index) == ["positive", "failures"]
    assert lines["replicates"].tolist() == [len(positive), 300]
    assert lines["estimate"].tolist() == pytest.approx([positive.mean(), 0])


def test_wilson_interval_inverts_the_score_test():
    share, count = np.array([0, 0.013, 0.5, 1]), np.array([10, 1000, 8, 50])
    for end in m.wilson(share, count):
        np.testing.assert_allclose((share - end) ** 2, m.Z95**2 * end * (1 - end) / count, atol=1e-15)
