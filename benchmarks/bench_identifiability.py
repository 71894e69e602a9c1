"""The main job through `simstudy run`, with Parquet and the summary written, beside careful NumPy.

Name tables to print only those: `python -m benchmarks.bench_identifiability main_job`.
"""

import io
import sys
import tempfile
import time
from contextlib import redirect_stderr, redirect_stdout, suppress
from functools import partial

import numpy as np

from benchmarks import baseline
from benchmarks.timing import at_least, best, command, table, under
from simstudy.api.preparing import prepare
from simstudy.cli import main
from simstudy.factor.wishart import draw_covariances
from simstudy.identifiability._kernels.bits import from_bits
from simstudy.identifiability.rank_tests import METHODS
from simstudy.identifiability.rank_tests.samples import Samples
from simstudy.studies import identifiability as study
from tests.identifiability.models import least_favourable_null

# n, k, N, the baseline's replicates, and ours.
CELLS = [
    (6, 1, 60, 4000, 2_000_000),
    (12, 2, 150, 1000, 400_000),
    (30, 2, 200, 30, 12_000),
    (15, 3, 300, 80, 40_000),
]
UNTUNED = [
    "n=20 k=2 N=200 graph={kind:random,density:0.5} residual_correlation=0.1",
    "n=24 k=3 N=300 graph=random residual_correlation=0.1",
    "n=14 k=4 N=500 graph=pairs",
    "n=15 k=5 N=800 graph=empty",
    "n=60 k=2 N=400 graph=band",
    "n=30 k=2 N=200 graph=path loadings=two_indicators",
]


def seconds(*overrides: str, repeats: int = 3) -> float:
    """The time of the whole command in this process, so without imports and compiling."""

    def once(*more: str) -> None:
        silent = io.StringIO()
        with tempfile.TemporaryDirectory() as out, redirect_stdout(silent), redirect_stderr(silent):
            with suppress(SystemExit):
                main(["run", "quick", f"out={out}", "report=false", *overrides, *more])
            if "Computed" not in silent.getvalue():
                raise RuntimeError(silent.getvalue())

    once("replicates=1")
    return best(once, repeats)


def overrides_of(grid: str) -> list[str]:
    plain = "graph=path loadings=simple method=wald criterion=cover"
    return [f"grid.{setting}" for setting in f"{plain} {grid}".split()]


def start_up(grid: str, workers: int = 1) -> float:
    """The seconds of a run of one replicate, in which a worker starts, loads its kernels and ends."""
    return seconds(*overrides_of(grid), "replicates=1", f"workers={workers}", repeats=2)


def microseconds(grid: str, replicates: int, workers: int = 1, repeats: int = 2) -> float:
    """The time of a replicate, without `start_up`."""
    whole = seconds(*overrides_of(grid), f"replicates={replicates}", f"workers={workers}", repeats=repeats)
    return (whole - start_up(grid, workers)) / replicates * 1e6


def main_job() -> None:
    rows = []
    for n, k, n_obs, few, many in CELLS:
        theirs = min(baseline.simulate(n, k, n_obs, few)[1] for _ in range(3)) * 1e6
        wald, exact, pooled = (
            microseconds(f"n={n} k={k} N={n_obs} method={m}", many) for m in ("wald", "exact", "pooled")
        )
        gain = at_least(wald / pooled, 5) if n == 30 else f"{wald / pooled:.2f}×"
        rows.append(
            [
                f"{n}, {k}, {n_obs}",
                f"{theirs:,.0f}",
                f"{wald:.3g}",
                at_least(theirs / wald, 300),
                f"{exact:.3g}",
                f"{pooled:.3g}",
                gain,
                f"{start_up(f'n={n} k={k} N={n_obs}'):.2f} s",
            ]
        )
    header = [
        "n, k, N",
        "NumPy, µs",
        "`wald`, µs",
        "NumPy / `wald`",
        "`exact`, µs",
        "`pooled`, µs",
        "`wald` / `pooled`",
        "start-up",
    ]
    table("One replicate on one core", header, rows)


def cell_of(grid: str) -> tuple:
    """The cell and the arms that a run of this grid hands to the study."""
    design, _ = prepare("quick", overrides_of(grid), {})
    return next(iter(design.cells.items()))


def block_microseconds(grid: str) -> float:
    """The CPU time to draw and analyse one replicate of a block, so without the cell's set-up and storage."""
    cell, arms = cell_of(grid)
    size, times = study.block_size(cell), []
    for _ in range(3):
        start = time.process_time()
        study.analyse(study.generate(np.random.default_rng(0), cell, size), cell, arms)
        times.append(time.process_time() - start)
    return min(times) / size * 1e6


def every_method() -> None:
    rows = []
    for grid in [f"n={n} k={k} N={n_obs}" for n, k, n_obs, *_ in CELLS] + UNTUNED:
        cell, _ = cell_of(grid)
        methods = "wald", "pooled", "focused", "robust", "focused_robust"
        wald, pooled, focused, *on_rows = (block_microseconds(f"{grid} method={m}") for m in methods)
        arms = "method=wald,exact,pooled criterion=cover,closure alpha=0.001,0.01,0.05,0.1"
        many = block_microseconds(f"{grid} {arms}")
        normals = best(partial(np.random.default_rng(0).standard_normal, 100 * cell.n * cell.n_obs)) * 1e4
        times = [f"{each:,.1f}" for each in (wald, pooled, focused, many, *on_rows, normals)]
        rows.append([f"`{grid}`", *times, under(focused / pooled, 20 if cell.n == 60 else 8, "×")])
    header = ["cell", "`wald`", "`pooled`", "`focused`", "24 arms", "`robust`", "`focused_robust`"]
    table(
        "Every method, CPU µs a replicate, without set-up or storage",
        [*header, "NumPy's N × n normals", "`focused` / `pooled`"],
        rows,
    )


def cost_of_fill() -> None:
    rows = []
    for grid in [f"n={n} k={k} N={n_obs}" for n, k, n_obs, *_ in CELLS] + UNTUNED:
        ratios = [
            block_microseconds(f"{grid} method={method} criterion=fill")
            / block_microseconds(f"{grid} method={method} criterion=closure")
            for method in ("wald", "pooled", "focused")
        ]
        rows.append([f"`{grid}`", *(under(ratio, 1.3, "×") for ratio in ratios)])
    table("`fill` over `closure`, in CPU time", ["cell", "`wald`", "`pooled`", "`focused`"], rows)


def level_of_focused(size: int = 200_000) -> None:
    """One test's rejection rate over its level, at the least favourable null."""
    levels, rows = np.array([0.05, 0.005, 0.0005]), []
    for n, k in [(5, 1), (12, 1), (9, 2), (10, 3), (13, 5)]:
        graph, root = least_favourable_null(n, k)
        for n_obs in (n + 2, 3 * n, 1000):
            rng, kept = np.random.default_rng([n, n_obs]), np.zeros(3)
            for _ in range(size // 10_000):
                samples = Samples(draw_covariances(rng, root, n_obs, 10_000), n_obs, 10_000)
                kept += from_bits(METHODS["focused"].keep(graph, samples, list(levels)), 10_000).sum(
                    axis=(1, 2)
                )
            limits = np.round(1 + 3 / np.sqrt(levels * size), 2)  # three Monte Carlo errors
            rows.append([f"{n}, {k}, {n_obs}", *map(under, kept / size / levels, limits, "×××")])
    table("`focused`: rejections over the level", ["n, k, N", *map(str, levels)], rows)


def scaling() -> None:
    jobs = {
        "one cell (12, 2, 150)": ("n=12 k=2 N=150", 700_000),
        "one cell (30, 2, 200)": ("n=30 k=2 N=200", 20_000),
        "200 cells (15, 3) of 1,000": ("n=15 k=3 N=range(200,400)", 1000),
        "500 cells (12, 2) of 2,000": ("n=12 k=2 N=range(100,600)", 2000),
    }
    rows = [
        [name, at_least(microseconds(*job, 1, 2) / microseconds(*job, 2, 2), 1.8)]
        for name, job in jobs.items()
    ]
    table("Two workers against one", ["design", "speed-up"], rows)


def commands() -> None:
    with tempfile.TemporaryDirectory() as folder:
        cache = {"NUMBA_CACHE_DIR": f"{folder}/cache"}

        def run(preset: str, out: str, *more: str) -> float:
            return command("run", preset, f"out={folder}/{out}", *more, env=cache).seconds

        rows = [
            ["`simstudy --help`", under(min(command("--help").seconds for _ in range(3)), 0.4)],
            [
                "first run, compiling for k = 1, 2, 3",
                under(run("paper", "cold", "replicates=1", "report=false"), 30),
            ],
            [
                "`quick`, without the report",
                under(min(run("quick", f"q{i}", "report=false") for i in range(3)), 3),
            ],
            ["`paper`, with the report", under(run("paper", "paper"), 60)],
            ["`misspecified`, with the report", f"{run('misspecified', 'misspecified'):.3g} s"],
            ["`robustness`, with the report", under(run("robustness", "robustness"), 120)],
        ]
    table("Whole commands on two cores", ["command", "time"], rows)


if __name__ == "__main__":
    tables = main_job, every_method, cost_of_fill, level_of_focused, scaling, commands
    by_name = {each.__name__: each for each in tables}
    for name in sys.argv[1:] or by_name:
        by_name[name]()
