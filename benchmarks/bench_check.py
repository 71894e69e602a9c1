"""The whole `simstudy check` command, once compiled, on models that can and cannot be certified."""

import tempfile
from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd

from benchmarks.timing import command, table, under
from simstudy.factor import populations
from simstudy.identifiability import check

SIZES = [(9, 3, 300, 2), (25, 5, 2500, 5), (120, 6, 5000, 10)]  # n, k, N, and the seconds allowed

if __name__ == "__main__":
    rows = []
    for n, k, n_obs, allowed in SIZES:
        for kind, limit in (("simple", allowed), ("two_indicators", 3 * allowed)):
            residuals = populations.residual_correlations(nx.empty_graph(n), 0)
            population = populations.with_unit_variances(0.75 * populations.LOADINGS[kind](n, k), residuals)
            data = pd.DataFrame(
                np.random.default_rng(n).standard_normal((n_obs, n)) @ population.root.T
            ).add_prefix("x")
            verdict = check(data, k).verdict
            with tempfile.TemporaryDirectory() as folder:
                data.to_csv(file := Path(folder, "data.csv"), index=False)
                usage = min(command("check", file, "-k", k) for _ in range(3))
            rows.append(
                [
                    f"{n}, {k}, {n_obs:,}",
                    kind,
                    verdict,
                    under(usage.seconds, limit),
                    under(usage.megabytes, 1000, " MB"),
                ]
            )
    table("`simstudy check`", ["n, k, N", "loadings", "verdict", "time", "memory"], rows)
