"""The default `fit mixture`: how often it finds the classes and how quickly, beside R's Mclust."""

import io
import shutil
import subprocess
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import adjusted_rand_score

from benchmarks import timing
from benchmarks.mixture_laws import LAWS, draw
from simstudy.mixture import Mixture, fit

MCLUST = """
suppressMessages(library(mclust))
for (path in commandArgs(TRUE)) {
  table <- as.matrix(read.csv(path, header = FALSE))
  seconds <- system.time(found <- Mclust(table[, -1], verbose = FALSE))
  cat(found$G, adjustedRandIndex(found$classification, table[, 1]), sum(seconds[1:2]), "\\n")
}
"""


def ours(rows, labels):
    """The chosen g, the adjusted Rand index, and the CPU seconds for all that the command would print."""
    start = time.process_time()
    str(found := fit(rows))  # the notes are computed only when they are read
    seconds = time.process_time() - start
    return found.g, adjusted_rand_score(labels, found.labels), seconds


def mclust(samples, folder):
    """The same for each sample, or None without R and mclust."""
    paths = [Path(folder, f"{number}.csv") for number in range(len(samples))]
    for path, (rows, labels) in zip(paths, samples, strict=True):
        np.savetxt(path, np.column_stack([labels, rows]), delimiter=",")
    script = Path(folder, "mclust.R")
    script.write_text(MCLUST)
    if not shutil.which("Rscript"):
        return None
    done = subprocess.run(["Rscript", script, *paths], capture_output=True, text=True)
    return None if done.returncode else np.loadtxt(io.StringIO(done.stdout))


def laws(folder):
    samples = [draw(name, 0) for name in LAWS]
    found, peer = np.array([ours(*sample) for sample in samples]), mclust(samples, folder)
    if peer is None:
        print("mclust is not installed, so it is skipped.")
        peer = np.full_like(found, np.nan)
    lines = [
        [name, labels.max() + 1, *(f"{g:.0f}; {rand:.2f}; {seconds:.2f} s" for g, rand, seconds in both)]
        for name, (_, labels), *both in zip(LAWS, samples, found, peer, strict=True)
    ]
    seconds, slower = found[:, 2].sum(), peer[:, 2].sum()
    lines.append(["All", "", f"{seconds:.2f} s", f"{slower:.1f} s: {timing.at_least(slower / seconds, 10)}"])
    timing.table("One sample of each law: g; Rand index; CPU time", ["Law", "g", "simstudy", "Mclust"], lines)


def large():
    rng = np.random.default_rng(0)
    means, scales = 5 * np.eye(3, 5), [np.eye(5) + 0.5, np.diag([1, 2, 0.5, 1, 1.5]), np.eye(5)]
    samples = {
        "Three normal classes": Mixture("normal", means, scales).sample(100_000, rng),
        "Three skew-t classes": Mixture("skew_t", means, scales, rng.normal(0, 2, (3, 5)), 5).sample(
            100_000, rng
        ),
        "One log-normal population": (rng.lognormal(size=(100_000, 5)), np.zeros(100_000)),
        "One uniform population": (rng.random((100_000, 5)), np.zeros(100_000)),
    }
    lines = []
    for name, sample in samples.items():
        g, rand, seconds = ours(*sample)
        lines.append([name, g, f"{rand:.2f}", timing.under(seconds, 5)])
    timing.table("100,000 rows of 5", ["Data", "g", "Rand index", "CPU time"], lines)


def commands(folder):
    path = Path(folder, "rows.csv")
    pd.DataFrame(draw("skewed_heavy", 0)[0]).add_prefix("y").to_csv(path, index=False)
    run = partial(timing.command, "fit", "mixture", path, env={"NUMBA_CACHE_DIR": str(Path(folder, "cache"))})
    lines = [
        ["The first, which compiles", timing.under(run().seconds, 5)],
        ["Later", f"{run().seconds:.2f} s"],
    ]
    timing.table("`simstudy fit mixture` on 1,000 rows of 3, start-up included", ["Command", "Time"], lines)


def main():
    fit(draw("close", 1)[0], 1)  # compile
    with tempfile.TemporaryDirectory() as folder:
        laws(folder)
        large()
        commands(folder)


if __name__ == "__main__":
    main()
