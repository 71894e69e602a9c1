"""The whole `simstudy check` command, once compiled, with its test of fit."""

import tempfile
from pathlib import Path
from typing import NamedTuple

import networkx as nx
import numpy as np
import pandas as pd

from benchmarks.timing import command, table, under
from simstudy.factor import populations
from simstudy.identifiability import check


class Case(NamedTuple):
    """`missing` is the share of values that are missing completely at random."""

    n: int
    k: int
    n_obs: int
    seconds: float
    loadings: str = "simple"
    ordinal: bool = False
    missing: float = 0

    def data(self) -> pd.DataFrame:
        residuals = populations.residual_correlations(nx.empty_graph(self.n), 0)
        loadings = 0.75 * populations.LOADINGS[self.loadings](self.n, self.k)
        root, rng = populations.with_unit_variances(loadings, residuals).root, np.random.default_rng(self.n)
        values = (rng.standard_normal((self.n_obs, self.n)) @ root.T).round(4)
        if self.ordinal:  # five points, skewed in opposite directions
            values = 1.0 + np.digitize(values + np.resize([0.6, -0.6], self.n), [-1.2, -0.4, 0.4, 1.2])
        return pd.DataFrame(values).add_prefix("x").mask(rng.random(values.shape) < self.missing)


CASES = [
    Case(9, 3, 300, 2),
    Case(9, 3, 300, 6, "two_indicators"),
    Case(25, 5, 2500, 5),
    Case(25, 5, 2500, 15, "two_indicators"),
    Case(120, 6, 5000, 10),
    Case(120, 6, 5000, 30, "two_indicators"),
    Case(300, 8, 2000, 5),
    Case(500, 8, 2000, 5),
    Case(25, 5, 2800, 3, ordinal=True, missing=0.05),
    Case(120, 6, 5000, 15, ordinal=True),
    Case(120, 6, 5000, 15, ordinal=True, missing=0.05),
    Case(120, 6, 5000, 15, missing=0.05),
]

if __name__ == "__main__":
    rows = []
    for case in CASES:
        data = case.data()
        result = check(data, case.k)
        fit = "none" if result.fit is None else f"p = {result.fit.p_value:.2f}"
        with tempfile.TemporaryDirectory() as folder:
            data.to_csv(file := Path(folder, "data.csv"), index=False, float_format="%g")
            usage = min(command("check", file, "-k", case.k) for _ in range(3 if case.n < 100 else 1))
        kind = [case.loadings]
        if case.ordinal:
            kind.append("ordinal")
        if case.missing:
            kind.append(f"{case.missing:.0%} missing")
        spent = under(usage.seconds, case.seconds), under(usage.megabytes, 1000, " MB")
        rows.append([f"{case.n}, {case.k}, {case.n_obs:,}", ", ".join(kind), result.verdict, fit, *spent])
    table("`simstudy check`", ["n, k, N", "data", "verdict", "test of fit", "time", "memory"], rows)
