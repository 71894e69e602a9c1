"""Factor analysis beside R's factanal and lavaan, principal components beside scikit-learn."""

import os
import shutil
import subprocess
import tempfile
from functools import partial
from io import StringIO
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.decomposition import PCA
from threadpoolctl import threadpool_limits

from benchmarks.timing import at_least, best, command, table, under
from simstudy import factor
from simstudy.factor.estimation import edge_array, estimate
from simstudy.factor.populations import GRAPHS, simple

TIMER = """
least <- function(call, repeats) {
  call()
  min(replicate(repeats, { began <- Sys.time(); call(); as.numeric(Sys.time() - began, units = "secs") }))
}
given <- as.matrix(read.csv(file("stdin")))
"""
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
        ratios = at_least(bare / start, 3), f"{whole / single:.1f}×", at_least(whole / default, 1)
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
            ("fit, with its certificate", best(fit, 50)),
        )
    ]
    table("Correlated residuals in the democracy data", ["", "lavaan", "simstudy", "ratio"], rows)


def beside_scikit_learn() -> None:
    rows = []
    for n_obs, n in [(100_000, 50), (5000, 500), (200, 10_000)]:
        data = simulated(n, 5, n_obs).to_numpy()
        peer, ours = best(partial(PCA().fit, data)), best(partial(factor.pca, data, on="covariance"))
        rows.append([f"{n_obs:,}", f"{n:,}", milliseconds(peer), milliseconds(ours), f"{peer / ours:.1f}×"])
    table("Principal components", ["N", "n", "scikit-learn", "simstudy", "ratio"], rows)


def preset() -> None:
    with tempfile.TemporaryDirectory() as folder:
        command("run", "recovery", "replicates=16", "report=false", f"out={Path(folder, 'warm')}")
        seconds = command("run", "recovery", "workers=2", f"out={Path(folder, 'run')}").seconds
    table("The recovery preset", ["workers", "time"], [[2, under(seconds, 60)]])


def main() -> None:
    with threadpool_limits(1):
        has_r = shutil.which("Rscript") is not None
        has_lavaan = has_r and r("cat(requireNamespace('lavaan', quietly = TRUE))") == "TRUE"
        if has_r:
            beside_factanal(has_lavaan)
        if has_lavaan:
            beside_lavaan()
        else:
            print(f"Skipped {'lavaan' if has_r else 'factanal and lavaan'}: not installed.")
        beside_scikit_learn()
    preset()


if __name__ == "__main__":
    main()
