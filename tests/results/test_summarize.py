import json

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from simstudy import InputError, summarize

RSIMSUM = {
    "bias": "bias",
    "rbias": "relative_bias",
    "empse": "empirical_se",
    "mse": "mse",
    "relprec": "relative_precision",
    "modelse": "model_se",
    "relerror": "model_se_error",
    "cover": "coverage",
    "becover": "bias_eliminated_coverage",
    "power": "rejection_rate",
}
PAIRED = {"estimate": "b", "se": "se", "true": 0.5, "method": "method", "reference": "a", "replicate": "rep"}
Z = 1.959963984540054


def table(seed=0, n=200):
    rng = np.random.default_rng(seed)
    shared = np.tile(rng.normal(0.6, 0.3, n), 2)
    columns = {"rep": np.tile(np.arange(n), 2), "method": np.repeat(["a", "b"], n)}
    return pd.DataFrame(
        columns | {"b": shared + rng.normal(0, 0.1, 2 * n), "se": rng.uniform(0.2, 0.4, 2 * n)}
    )


def relative_squares(x):
    return (x - x.mean()) ** 2 / x.var(ddof=0)


def oracle(own, other, true):
    """Morris, White and Crowther's table 6, written out, with fourth moments in the errors of variances."""
    x, s, n = own["b"], own["se"], len(own)
    both = own.merge(other, on="rep")
    ratio = both["b_y"].var() / both["b_x"].var()
    model, squares, gap = np.sqrt((s**2).mean()), (x - true) ** 2, both["b_x"] - both["b_y"]
    small_sample = 2 / (n * (n - 1))
    spread = np.sqrt((s**2 / model**2 - relative_squares(x)).var() / n + small_sample) / 2

    def share(events):
        return events.mean(), np.sqrt(events.mean() * (1 - events.mean()) / n)

    return {
        "bias": (x.mean() - true, x.sem()),
        "relative_bias": (x.mean() / true - 1, x.sem() / true),
        "empirical_se": (
            x.std(),
            np.sqrt(((x - x.mean()) ** 2).var() / n + small_sample * x.var() ** 2) / (2 * x.std()),
        ),
        "mse": (squares.mean(), squares.sem()),
        "rmse": (np.sqrt(squares.mean()), squares.sem() / (2 * np.sqrt(squares.mean()))),
        "model_se": (model, (s**2).sem() / (2 * model)),
        "model_se_error": (100 * (model / x.std() - 1), 100 * model / x.std() * spread),
        "coverage": share(abs(x - true) <= Z * s),
        "bias_eliminated_coverage": share(abs(x - x.mean()) <= Z * s),
        "rejection_rate": share(abs(x) >= Z * s),
        "relative_precision": (
            100 * (ratio - 1),
            100 * ratio * (relative_squares(both["b_x"]) - relative_squares(both["b_y"])).sem(),
        ),
        "bias_difference": (gap.mean(), gap.sem()),
    }


@pytest.mark.reference
@pytest.mark.parametrize("shuffled", [False, True])
def test_matches_rsimsum(cli, reference, shuffled):
    data = pd.read_csv(reference / "measures/MIsim.csv", dtype=str)
    (data.sample(frac=1, random_state=1) if shuffled else data).to_csv("data.csv", index=False)
    options = "--estimate b --se se --true 0.5 --method method --reference CC --replicate dataset --json"
    ours = {
        (row["method"], row["measure"]): row for row in cli("summarize", "data.csv", *options.split()).json
    }
    theirs = json.loads((reference / "measures/MIsim.simsum.json").read_text())["results"]
    compared = [row for row in theirs if row["stat"] in RSIMSUM]
    assert len(compared) == 30
    for row in compared:
        found = ours[row["method"], RSIMSUM[row["stat"]]]
        assert found["estimate"] == pytest.approx(row["est"], abs=1e-10)
        assumes_normal = row["stat"] in ("empse", "relprec", "relerror")
        assert found["mcse"] == pytest.approx(row["mcse"], abs=1e-7, rel=0.15 if assumes_normal else 0)


@pytest.mark.parametrize("seed", range(4))
def test_pairs_by_replicate_despite_gaps_shuffles_and_chunks(seed, monkeypatch):
    monkeypatch.setattr("simstudy.summary.evaluate.CHUNK_ROWS", 37 + seed)
    data = table(seed).sample(frac=0.9, random_state=seed)
    data.loc[data.sample(9, random_state=1).index, "b"] = np.nan
    data.loc[data.sample(5, random_state=2).index, "se"] = np.inf
    found = summarize(data, **PAIRED).query("method == 'b'").set_index("measure")
    good = data[np.isfinite(data["b"] + data["se"])]
    own = good[good["method"] == "b"]
    for name, expected in oracle(own, good[good["method"] == "a"], 0.5).items():
        assert tuple(found.loc[name, ["estimate", "mcse"]]) == pytest.approx(expected, rel=1e-10), name
    assert found.loc["failures", "estimate"] == (data["method"] == "b").sum() - len(own) > 0


def test_a_large_offset_costs_no_digits():
    data = table()
    near, far = (summarize(data.assign(b=data["b"] + x), estimate="b", true=x) for x in (1.0, 1e8))
    spreads = [each.set_index("measure")["estimate"]["empirical_se"] for each in (near, far)]
    assert spreads[1] == pytest.approx(spreads[0], rel=1e-7)


def test_groups_and_a_true_column(cli):
    parts = [table(seed).assign(n=n, theta=theta) for seed, (n, theta) in enumerate([(10, 0.5), (20, 0.0)])]
    pd.concat(parts).to_csv("data.csv", index=False)
    common = ["summarize", "data.csv", "--estimate", "b", "--true", "theta", "--json"]
    rows = cli(*common, "--by", "n", "--by", "method").json
    assert rows == cli(*common, "--by", "n,method").json == cli(*common, "--by", "n", "method").json
    found = {(row["n"], row["method"], row["measure"]): row["estimate"] for row in rows}
    assert found[20, "a", "bias"] == pytest.approx(parts[1]["b"][:200].mean())
    assert (10, "a", "relative_bias") in found and (20, "a", "relative_bias") not in found


def test_prints_saves_and_spares_its_input(cli, tmp_path):
    table().to_csv("data.csv", index=False)
    command = ["summarize", "data.csv", "--estimate", "b", "--se", "se", "--true", "0.5", "--by", "method"]
    assert "bias eliminated coverage" in cli(*command, "--save", "table.tex").out
    assert "bias eliminated coverage" in (tmp_path / "table.tex").read_text()
    assert "overwrite" in cli(*command, "--save", "data.csv").err


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (None, {"estimate": "bb"}, "Did you mean 'b'"),
        (None, {"reference": "c"}, "unknown reference method"),
        (None, {"replicate": None}, "name both"),
        (None, {"level": 95}, "between 0 and 1"),
        (None, {"true": np.nan}, "finite"),
        (lambda d: d.assign(b=["oops", *d["b"][1:]]), {}, "'oops' in row 1"),
        (lambda d: d.assign(se=-d["se"]), {}, "negative"),
        (lambda d: d.assign(rep=d["rep"] // 2), {}, "rep=0, method=a occurs twice"),
        (lambda d: d.assign(t=[np.nan, *d["b"][1:]]), {"true": "t"}, "lacks the true value"),
        (lambda d: d.head(0), {}, "no rows"),
    ],
)
def test_refuses(change, options, message):
    with pytest.raises(InputError, match=message):
        summarize(change(table()) if change else table(), **PAIRED | options)


def test_labels_that_differ_only_in_case_are_pointed_out(caplog):
    data = pd.DataFrame({"method": ["mean", "Mean", "mean", "median"], "b": [1.0, 2.0, 3.0, 4.0]})
    assert summarize(data, estimate="b", true=0, by="method")["method"].nunique() == 3
    assert caplog.messages == ["Column 'method' has both 'Mean' and 'mean', which count as two groups."]


def value(found, measure, **labels):
    chosen = found[(found["measure"] == measure) & (found[list(labels)] == pd.Series(labels)).all(axis=1)]
    return chosen["estimate"].item() if len(chosen) else None


def test_a_true_value_that_varies_adds_nothing_to_the_spread():
    data = table().assign(theta=np.tile(np.random.default_rng(1).normal(size=200), 2))
    fixed = summarize(data, **PAIRED | {"true": 0.0})
    varying = summarize(data.assign(b=data["b"] + data["theta"]), **PAIRED | {"true": "theta"})
    for name in ("empirical_se", "model_se_error", "relative_precision", "bias_eliminated_coverage"):
        assert value(varying, name, method="b") == pytest.approx(value(fixed, name, method="b"))


def test_a_method_without_standard_errors_keeps_its_other_measures():
    data = table()
    found = summarize(data.assign(se=data["se"].where(data["method"] == "b")), **PAIRED)
    assert value(found, "bias", method="a") == pytest.approx(data["b"][:200].mean() - 0.5)
    assert (value(found, "failures", method="a"), value(found, "coverage", method="a")) == (0, None)
    assert value(found, "bias_difference", method="b") is not None


def test_t_intervals_equal_their_limits():
    data = table().assign(df=np.resize([3, 8.5, np.inf], 400))
    half = data["se"] * stats.t.ppf(0.95, data["df"])
    data = data.assign(low=data["b"] - half, high=data["b"] + half)
    by_df = summarize(data, **PAIRED, df="df", level=0.9)
    by_limits = summarize(data, **PAIRED | {"se": None}, lower="low", upper="high", level=0.9)
    for name in ("coverage", "interval_width", "rejection_rate"):
        assert value(by_df, name, method="a") == pytest.approx(value(by_limits, name, method="a"))
    assert value(by_df, "interval_width", method="a") == pytest.approx(2 * half[:200].mean())
    with pytest.raises(InputError, match="'high' is above column 'low'"):
        summarize(data, **PAIRED, lower="high", upper="low")


def test_parameters_and_complete_cases(cli):
    first, second = table(0).assign(term="x"), table(1).assign(term="y")
    second.loc[second.index[200:250], "b"] = np.nan
    pd.concat([first, second.drop(399)]).to_csv("data.csv", index=False)
    options = "--estimate b --true 0 --parameter term --method method --replicate rep --complete-cases --json"
    found = pd.DataFrame(cli("summarize", "data.csv", *options.split()).json)
    assert value(found, "bias", method="a", parameter="x") == pytest.approx(first["b"][:200].mean())
    assert value(found, "median_bias", method="a", parameter="y") == pytest.approx(
        second["b"][50:199].median()
    )
    assert value(found, "failures", method="b", parameter="y") == 50


@pytest.mark.parametrize(
    ("labels", "expected"),
    [("1.1 1.10", None), ("NA none None", None), ("007 8", None), ("10 9", [9, 10]), ("0.5 1.0", [0.5, 1])],
)
def test_labels_are_numbers_only_if_that_changes_none(labels, expected, cli, tmp_path):
    rows = [f"{label},{i}.5" for i, label in enumerate(labels.split() * 2)]
    (tmp_path / "data.csv").write_text("\n".join(["Case,b", *rows]))
    found = cli("summarize", "data.csv", "--estimate", "b", "--true", "0", "--by", "case", "--json").json
    assert list(dict.fromkeys(row["Case"] for row in found)) == (expected or sorted(labels.split()))


@pytest.mark.parametrize(("first", "failures"), [(["-", None], 0), (["(name)", "mm"], 0), (["a", None], 1)])
def test_a_row_of_units_is_no_method_but_a_failed_replicate_counts(first, failures):
    data = pd.DataFrame([first, ["a", 1.0], ["a", 2.0]], columns=["method", "b"])
    found = summarize(data, estimate="b", true=0, by="method")
    assert set(found["method"]) == {"a"} and value(found, "failures", method="a") == failures
