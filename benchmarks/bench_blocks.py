"""The methods `blocks` and `expected`: the observations that they need, their level, and their cost."""

import numpy as np

import simstudy
from benchmarks.bench_identifiability import block_microseconds
from benchmarks.timing import table, under
from simstudy.api.preparing import prepare
from simstudy.studies import identifiability as study

# n, k, the graph and the strength of simple loadings.
POPULATIONS = [(12, 2, "pairs", 0.5), (20, 2, "pairs", 0.5), (30, 1, "path", 0.4), (40, 2, "empty", 0.4)]


def observations_needed() -> None:
    rows, methods = [], ["focused", "blocks", "expected"]
    for n, k, graph, strength in POPULATIONS:
        grid = {"n": n, "k": k, "graph": graph, "strength": strength, "method": methods, "criterion": "fill"}
        found = simstudy.plan({"grid": grid}, replicates=1000, workers=1, progress=False)
        rows.append([f"{n}, {k}, {graph}, {strength}", *map(str, found.set_index("method").n_obs[methods])])
    table("N for 80% power", ["n, k, graph, strength", *methods], rows)


def level(size: int = 400) -> None:
    """The greatest rate of false certificates, over populations that are not identified."""
    grid = {"n": 12, "k": [1, 2, 3], "graph": ["empty", "pairs"], "residual_correlation": [-0.5, 0.95]}
    grid |= {"strength": 0.9, "loadings": ["two_indicators", "missing_factor"], "N": [20, 2000]}
    rates = {"blocks": [], "expected": []}
    design, _ = prepare({"study": "identifiability", "grid": grid | {"method": list(rates)}}, [], {})
    for cell, arms in design.cells.items():
        results = study.analyse(study.generate(np.random.default_rng(0), cell, size), cell, arms)
        for arm, found in zip(arms, results, strict=True):
            assert found["condition_holds"] is False
            rates[arm.method].append(found["certified"].mean())
    limit = round(0.05 + 3.5 * (0.05 * 0.95 / size) ** 0.5, 3)
    rows = [[method, str(len(each)), under(max(each), limit, "")] for method, each in rates.items()]
    table("False certificates at α = 0.05", ["method", "cells", "worst"], rows)


def cost() -> None:
    rows = []
    for ours, other, most, n, k, n_obs in [
        ("expected", "pooled", 5, 12, 2, 150),
        ("blocks", "focused", 1, 40, 3, 300),
    ]:
        grid = f"n={n} k={k} N={n_obs} graph=empty criterion=fill"
        new, old = (block_microseconds(f"{grid} method={name}") for name in (ours, other))
        rows.append(
            [f"{n}, {k}, {n_obs}", f"{ours} {new:,.1f}", f"{other} {old:,.1f}", under(new / old, most, "×")]
        )
    table("CPU µs a replicate", ["n, k, N", "method", "beside", "ratio"], rows)


if __name__ == "__main__":
    cost()
    level()
    observations_needed()
