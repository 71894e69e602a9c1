"""Regression beside statsmodels and scikit-learn: a replicate, a large fit, and reading its file."""

import tempfile
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import csv
from threadpoolctl import threadpool_limits

from benchmarks.timing import at_least, best, command, table, under
from simstudy.engine.design.study import Settings
from simstudy.files import read_table
from simstudy.regression import METHODS, fit
from simstudy.studies import collinearity

FOLDS = 5
ARMS = [Settings(method, {"method": method, "criterion": "aic", "folds": FOLDS}) for method in METHODS]


def cell(structure: str, n_obs: int, p: int) -> Settings:
    values = {"correlation": 0.9, "p": p, "sparsity": 0.6, "signs": "same", "snr": 4.0, "n_obs": n_obs}
    return Settings("cell", {"structure": collinearity.axes["structure"].parse(structure), **values})


def peers_replicate(x: np.ndarray, y: np.ndarray) -> None:
    """The seven methods in the peers' quickest form: scaled once, and ridge by its leave-one-out shortcut."""
    from sklearn.decomposition import PCA
    from sklearn.linear_model import LassoCV, LinearRegression, RidgeCV
    from sklearn.model_selection import KFold
    from statsmodels.regression.linear_model import OLS
    from statsmodels.stats.outliers_influence import variance_inflation_factor

    design, p = np.column_stack([np.ones(len(y)), x]), x.shape[1]

    def ols(kept):
        return OLS(y, design[:, [0, *kept]]).fit()

    def stepwise(kept, moves):
        model = ols(kept)
        while candidates := [(ols(each), each) for each in moves(kept)]:
            better, chosen = min(candidates, key=lambda pair: pair[0].aic)
            if better.aic >= model.aic:
                break
            model, kept = better, chosen
        model.conf_int()

    every = list(range(1, p + 1))
    ols(every).conf_int()
    stepwise([], lambda kept: [[*kept, j] for j in every if j not in kept])
    stepwise(every, lambda kept: [[i for i in kept if i != j] for j in kept])
    kept = every.copy()
    while (
        max(vifs := [variance_inflation_factor(design[:, [0, *kept]], i + 1) for i in range(len(kept))]) >= 10
    ):
        del kept[np.argmax(vifs)]
    ols(kept).conf_int()

    z, errors = (x - x.mean(axis=0)) / x.std(axis=0), np.zeros(p)
    RidgeCV(np.geomspace(1e-3, 1e5, 100)).fit(z, y)
    LassoCV(cv=FOLDS).fit(z, y)
    for train, test in KFold(FOLDS).split(z):
        scores = PCA().fit(z[train]).transform(z)
        model = LinearRegression().fit(scores[train], y[train])
        predictions = model.intercept_ + np.cumsum(scores[test] * model.coef_, axis=1)
        errors += np.sum((y[test, None] - predictions) ** 2, axis=0)
    LinearRegression().fit(PCA(errors.argmin() + 1).fit_transform(z), y)


def replicate_row(structure: str, n_obs: int, p: int, count: int = 8) -> list[object]:
    where, rng = cell(structure, n_obs, p), np.random.default_rng(0)
    draws = [collinearity.generate(rng, where) for _ in range(count)]
    ours = best(lambda: [collinearity.analyse(data, where, ARMS, rng) for data in draws]) / count
    theirs = best(lambda: [peers_replicate(*data) for data in draws], 2) / count
    return [structure, n_obs, p, f"{1e3 * ours:.1f}", f"{1e3 * theirs:.0f}", at_least(theirs / ours, 5)]


def large_fit(x: np.ndarray, y: np.ndarray) -> None:
    """statsmodels takes minutes over all the VIFs, each a regression of the same size, so we time one."""
    from statsmodels.regression.linear_model import OLS
    from statsmodels.stats.outliers_influence import variance_inflation_factor

    design = np.column_stack([np.ones(len(y)), x])
    ours = best(lambda: fit(x, y))
    alone = best(lambda: OLS(y, design).fit().conf_int(), 1)
    theirs = alone + x.shape[1] * best(lambda: variance_inflation_factor(design, 1), 1)
    rows = [
        [
            "least squares and VIFs (one timed, times 50)",
            f"{ours:.2f}",
            f"{theirs:.0f}",
            at_least(theirs / ours, 5),
        ],
        ["least squares alone (ours with VIFs)", f"{ours:.2f}", f"{alone:.1f}", f"{alone / ours:.1f}×"],
    ]
    table("10⁶ rows and 50 predictors", ["statsmodels computes", "ours, s", "theirs, s", "ratio"], rows)


def commands(x: np.ndarray, y: np.ndarray, folder: Path) -> None:
    path = folder / "large.csv"
    csv.write_csv(pa.table({"y": y.round(6)} | {f"x{j + 1}": v.round(6) for j, v in enumerate(x.T)}), path)
    pa.set_cpu_count(2)  # as in a command; the thread limit of the benchmarks would leave it one
    ours, theirs = best(lambda: read_table(path), 2), best(lambda: pd.read_csv(path), 2)
    row = [f"{path.stat().st_size / 1e6:.0f} MB", f"{ours:.2f}", f"{theirs:.2f}", f"{theirs / ours:.1f}×"]
    table("Reading them from CSV", ["file", "ours, s", "pandas, s", "ratio"], [row])
    rows = []
    for method in ("ols", "lasso"):
        usage = command("fit", "regression", path, "--response", "y", "--method", method)
        rows.append([f"fit regression --method {method}, that file", f"{usage.seconds:.1f} s"])
    usage = command("run", "collinearity", "workers=2", f"out={folder / 'run'}")
    rows.append(["run collinearity workers=2", under(usage.seconds, 60)])
    table("Whole commands", ["command", "time"], rows)


def main() -> None:
    x, y = collinearity.generate(np.random.default_rng(0), cell("factor", 10**6, 50))
    if find_spec("statsmodels"):
        with threadpool_limits(1):
            designs = [("equicorrelated", 40, 12), ("autoregressive", 160, 12), ("factor", 160, 12)]
            header = ["structure", "N", "p", "ours, ms", "peers, ms", "ratio"]
            table("One replicate of all seven methods", header, [replicate_row(*each) for each in designs])
        large_fit(x, y)
    else:
        print("statsmodels is not installed, so the comparisons with it are skipped.")
    with tempfile.TemporaryDirectory() as folder:
        commands(x, y, Path(folder))


if __name__ == "__main__":
    main()
