"""Latent correlations beside lavaan's `lavCor`, and EM, in CPU time on one core. It needs R with lavaan."""

import subprocess
import tempfile
import time
import tracemalloc
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.timing import at_least, table
from simstudy import moments
from simstudy.factor.populations import simple

LAVAAN = """
suppressMessages(library(lavaan))
files <- commandArgs(TRUE)
X <- read.csv(files[1], header = FALSE, na.strings = "nan")
ordinal <- names(X)[sapply(X, function(x) length(unique(x)) < 12)]
invisible(lavCor(X[1:3], ordered = intersect(ordinal, names(X)[1:3])))
used <- system.time(R <- lavCor(X, ordered = ordinal, missing = if (anyNA(X)) "pairwise" else "listwise"))
write.table(R, files[2], row.names = FALSE, col.names = FALSE)
cat(used[[1]] + used[[2]])
"""


def answers(n: int, n_obs: int, ordinal: int, missing: float) -> np.ndarray:
    """Five factors, with the first `ordinal` variables cut into five categories."""
    rng = np.random.default_rng(n)
    factors = 0.6 * rng.standard_normal((n_obs, 1)) + 0.8 * rng.standard_normal((n_obs, 5))
    values = 0.7 * factors @ simple(n, 5).T + 0.71 * rng.standard_normal((n_obs, n))
    values[:, :ordinal] = np.digitize(
        values[:, :ordinal] + rng.uniform(-0.7, 0.7, ordinal), [-1.3, -0.5, 0.4, 1.2]
    )
    return np.where(rng.random(values.shape) < missing, np.nan, values)


def cpu_seconds(call, repeats: int) -> float:
    times = []
    for _ in range(repeats):
        start = time.process_time()
        call()
        times.append(time.process_time() - start)
    return min(times)


def beside_lavaan(n: int, n_obs: int, ordinal: int, missing: float) -> list[str]:
    values, marked = answers(n, n_obs, ordinal, missing), np.arange(n) < ordinal
    lavaans = partial(moments.of_rows, values, marked, latent="normal", missing="pairwise")
    ours = cpu_seconds(lambda: lavaans().correlation, 5)
    default = cpu_seconds(lambda: moments.of_rows(values, marked).correlation, 5)
    with tempfile.TemporaryDirectory() as folder:
        script, data, result = (Path(folder, name) for name in ("script.R", "data.csv", "result.txt"))
        script.write_text(LAVAAN)
        np.savetxt(data, values, "%.12g", ",")
        theirs = float(
            subprocess.run(["Rscript", script, data, result], capture_output=True, check=True).stdout
        )
        gap = abs(np.loadtxt(result) - lavaans().correlation).max()
    shape = f"{n} × {n_obs:,}, {ordinal} ordinal, {missing:.0%} missing"
    return [
        shape,
        *(f"{each * 1000:.1f} ms" for each in (ours, default)),
        f"{theirs:.2f} s",
        at_least(theirs / ours, 50),
        f"{gap:.0e}",
    ]


def em(n: int, n_obs: int, missing: float) -> list[str]:
    values = answers(n, n_obs, 0, missing)
    moments.of_rows(values[:, :3], False).influence()
    tracemalloc.start()
    found = moments.of_rows(values, False)
    fit = cpu_seconds(lambda: found.em, 1)
    errors = cpu_seconds(lambda: found.pair_estimates.sampling_variances, 1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return [
        f"{n} × {n_obs:,}, {missing:.0%} missing",
        f"{fit:.2f} s",
        f"{errors:.2f} s",
        f"{peak / 1e6:.0f} MB",
    ]


if __name__ == "__main__":
    shapes = [(25, 2800, 25, 0.0), (25, 2800, 25, 0.1), (25, 2800, 15, 0.0), (100, 5000, 100, 0.0)]
    header = [
        "data",
        "simstudy",
        "with the tests of scale and gaps",
        "lavCor",
        "speed-up",
        "largest difference",
    ]
    table("Latent correlations", header, [beside_lavaan(*shape) for shape in shapes])
    rows = [em(*shape) for shape in [(25, 2800, 0.1), (50, 5000, 0.1), (120, 5000, 0.1), (120, 5000, 0.3)]]
    table("EM covariance", ["data", "estimates", "sampling errors", "memory"], rows)
