"""Factor analysis beside R's factanal and lavaan, and principal components beside scikit-learn.

`python -m benchmarks.bench_factor --large` adds WLSMV at 100 variables, for which lavaan needs many minutes.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from functools import partial
from io import StringIO
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.decomposition import PCA
from threadpoolctl import threadpool_limits

from benchmarks.timing import at_least, best, command, table, under
from simstudy import factor
from simstudy.factor.estimation.exploratory import edge_array, estimate
from simstudy.factor.populations import GRAPHS, simple

TIMER = """
least <- function(call, repeats) {
  call()
  min(replicate(repeats, { began <- Sys.time(); call(); as.numeric(Sys.time() - began, units = "secs") }))
}
given <- as.matrix(read.csv(file("stdin")))
"""
KINDS = ("normal", "t(5)", "skewed", "floor", "opposed", "missing")
EDGES = "y1~~y5, y2~~y4, y2~~y6, y3~~y7, y4~~y8, y6~~y8"


def r(program: str, matrix: pd.DataFrame | None = None) -> str:
    text = "" if matrix is None else matrix.to_csv(index=False)
    env = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    return subprocess.run(
        ["Rscript", "-e", program], input=text, env=env, capture_output=True, text=True, check=True
    ).stdout


def from_r(expression: str) -> pd.DataFrame:
    return pd.read_csv(StringIO(r(f"write.csv({expression}, row.names = FALSE)")))


def simulated(n: int, k: int, n_obs: int) -> pd.DataFrame:
    rng = np.random.default_rng(0)
    rows = rng.standard_normal((n_obs, k)) @ simple(n, k).T + rng.standard_normal((n_obs, n))
    return pd.DataFrame(rows).add_prefix("x")


def true_loadings(n: int, k: int) -> np.ndarray:
    return simple(n, k) * np.linspace(0.8, 0.55, n)[:, None]


def simple_model(n: int, k: int) -> str:
    return "; ".join(f"f{f} =~ " + " + ".join(f"x{i}" for i in range(f, n, k)) for f in range(k))


def questionnaire(n: int, k: int, n_obs: int, kind: str = "normal", seed: int = 0) -> pd.DataFrame:
    """Rows of one of the `KINDS`, from factors correlated at 0.3."""
    rng, loadings = np.random.default_rng(seed), true_loadings(n, k)
    sources = rng.standard_normal((n_obs, k + n))
    if kind == "t(5)":
        sources /= np.sqrt(rng.chisquare(5, (n_obs, 1)) / 5)
    elif kind == "skewed":
        sources = rng.exponential(size=sources.shape)
    factors = sources[:, :k] @ np.linalg.cholesky(0.3 + 0.7 * np.eye(k)).T
    rows = factors @ loadings.T + sources[:, k:] * np.sqrt(1 - (loadings**2).sum(axis=1))
    if kind in ("floor", "opposed"):  # five points, with 60% of the answers at one end
        signs = np.where((np.arange(n) // k % 2 == 1) & (kind == "opposed"), -1.0, 1.0)
        rows = 3 + signs * (np.searchsorted([0.25, 0.8, 1.3, 1.8], signs * rows) - 2)
    elif kind == "missing":  # at random: half of the other answers, where the first is high
        rows[:, 1:][(rows[:, :1] > 0) & (rng.random((n_obs, n - 1)) < 0.5)] = np.nan
    return pd.DataFrame(rows).add_prefix("x")


def errors_of(frame: pd.DataFrame, **options: Any) -> np.ndarray:
    return factor.fit(frame, **options).loading_se


def milliseconds(seconds: float) -> str:
    return f"{1000 * seconds:.3g} ms"


def beside_factanal(has_lavaan: bool) -> None:
    nine = from_r("lavaan::HolzingerSwineford1939[7:15]") if has_lavaan else simulated(9, 3, 301)
    cases = [
        (nine.corr(), 3, 301),
        (from_r("Harman74.cor$cov"), 4, 145),
        (simulated(50, 5, 500).corr(), 5, 500),
        (simulated(200, 10, 1000).corr(), 10, 1000),
    ]
    rows = []
    for frame, k, n_obs in cases:
        matrix, repeats = frame.to_numpy(), 50 if len(frame) < 100 else 3
        call = f"function() factanal(covmat = given, factors = {k}, n.obs = {n_obs}"
        timings = f"cat(least({call}, rotation = 'none'), {repeats}), least({call}), {repeats}))"
        bare, whole = map(float, r(TIMER + timings, frame).split())
        fit = partial(factor.fit, matrix, k, n_obs=n_obs)
        starts = fit().starts
        start, single, default = (
            best(each, repeats)
            for each in (partial(estimate, matrix, k, starts=1), partial(fit, starts=1), fit)
        )
        ratios = at_least(bare / start, 3), f"{whole / single:.1f}×", at_least(whole / default, 2)
        rows.append([len(frame), k, milliseconds(whole), milliseconds(default), starts, *ratios])
    header = ["n", "k", "factanal", "fit", "starts", "one start, unrotated", "fit(starts=1)", "fit, default"]
    table("Maximum likelihood, beside one start of R's factanal", header, rows)


def beside_lavaan() -> None:
    covariance = from_r("lavaan::PoliticalDemocracy").cov()
    names = list(covariance)
    model = f"f1 =~ {'+'.join(names)}; f2 =~ {'+'.join(names[1:])}; {EDGES.replace(',', ';')}"
    call = f"lavaan::cfa('{model}', sample.cov = given, sample.nobs = 75, std.lv = TRUE, orthogonal = TRUE"
    program = f"rownames(given) <- colnames(given); cat(least(function() {call}, se = 'none'), 20))"
    peer = float(r(TIMER + program, covariance))
    fit = partial(factor.fit, covariance, 2, n_obs=75, edges=EDGES)
    graph = GRAPHS["empty"](len(names))
    graph.add_edges_from((names.index(a), names.index(b)) for a, b in fit().edges)
    bare = partial(estimate, from_r("cor(lavaan::PoliticalDemocracy)").to_numpy(), 2, "ml", edge_array(graph))
    rows = [
        [label, milliseconds(peer), milliseconds(seconds), at_least(peer / seconds, 20)]
        for label, seconds in (
            ("the estimator", best(bare, 50)),
            ("the whole fit", best(fit, 50)),
        )
    ]
    table("Correlated residuals in the democracy data", ["", "lavaan", "simstudy", "ratio"], rows)


def beside_lavaan_cfa() -> None:
    """Both sides read a data frame, fit, and give the standardised loadings' standard errors."""
    rows = []
    for n, k, n_obs in [(9, 3, 301), (30, 5, 1000)]:
        frame, model = questionnaire(n, k, n_obs), simple_model(n, k)
        call = f"lavaan::cfa('{model}', as.data.frame(given), std.lv = TRUE)"
        timings = (
            f"cat(least(function() {call}, 10), least(function() lavaan::standardizedSolution({call}), 10))"
        )
        bare, peer = map(float, r(TIMER + timings, frame).split())
        ours = best(partial(errors_of, frame, model=model), 200)
        ratios = at_least(peer / ours, 50), f"{bare / ours:.0f}×"
        rows.append([n, f"{n_obs:,}", milliseconds(peer), milliseconds(ours), *ratios])
    header = ["n", "N", "lavaan", "simstudy", "ratio", "beside cfa() alone"]
    table("Confirmatory ML with standard errors", header, rows)


def beside_wlsmv(sizes: list[tuple[int, int, int]]) -> None:
    """Both sides give the polychoric correlations, the fit, its standard errors, the adjusted χ² and CFI."""
    rows = []
    for n, k, n_obs in sizes:
        frame, model = questionnaire(n, k, n_obs, "opposed"), simple_model(n, k)
        call = f"fit <- lavaan::cfa('{model}', as.data.frame(given), ordered = TRUE, std.lv = TRUE)"
        program = f"library(lavaan); cat(system.time({call})[[3]], fitMeasures(fit, 'chisq.scaled'))"
        peer, theirs = map(float, r(TIMER + program, frame).split())

        def whole(frame: pd.DataFrame = frame, model: str = model) -> tuple[Any, ...]:
            fit = factor.fit(frame, model=model, latent="normal")
            return fit.chi_square, fit.loading_se, fit.cfi

        chi_square, ours = whole()[0], best(whole)
        times = milliseconds(peer), milliseconds(ours), at_least(peer / ours, 20)
        rows.append([n, f"{n_obs:,}", *times, f"{theirs:.1f}", f"{chi_square:.1f}"])
    table("WLSMV with standard errors", ["n", "N", "lavaan", "simstudy", "ratio", "their χ²", "ours"], rows)


def beside_scikit_learn() -> None:
    rows = []
    for n_obs, n in [(100_000, 50), (5000, 500), (200, 10_000)]:
        data = simulated(n, 5, n_obs).to_numpy()
        peer, ours = best(partial(PCA().fit, data)), best(partial(factor.pca, data, on="covariance"))
        rows.append(
            [f"{n_obs:,}", f"{n:,}", milliseconds(peer), milliseconds(ours), at_least(peer / ours, 2)]
        )
    table("Principal components", ["N", "n", "scikit-learn", "simstudy", "ratio"], rows)


def preset() -> None:
    with tempfile.TemporaryDirectory() as folder:
        command("run", "recovery", "replicates=16", "report=false", f"out={Path(folder, 'warm')}")
        seconds = command("run", "recovery", "workers=2", f"out={Path(folder, 'run')}").seconds
    table("The recovery preset", ["workers", "time"], [[2, under(seconds, 60)]])


def main(large: bool = False) -> None:
    with threadpool_limits(1):
        has_r = shutil.which("Rscript") is not None
        has_lavaan = has_r and r("cat(requireNamespace('lavaan', quietly = TRUE))") == "TRUE"
        if has_r:
            beside_factanal(has_lavaan)
        if has_lavaan:
            beside_lavaan()
            beside_lavaan_cfa()
            beside_wlsmv([(25, 5, 2800), *[(100, 5, 5000)] * large])
        else:
            print(f"Skipped {'lavaan' if has_r else 'factanal and lavaan'}: not installed.")
        beside_scikit_learn()
    preset()


if __name__ == "__main__":
    main("--large" in sys.argv)
