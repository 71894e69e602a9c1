"""The main job through `simstudy run`, with Parquet and the summary written, beside careful NumPy."""

import io
import tempfile
from contextlib import redirect_stderr, redirect_stdout, suppress

from benchmarks import baseline
from benchmarks.timing import at_least, best, command, table, under
from simstudy.cli import main

# n, k, N, the baseline's replicates, ours, and the least ratio that we accept.
CELLS = [
    (6, 1, 60, 4000, 3_000_000, 100),
    (12, 2, 150, 2000, 1_000_000, 100),
    (30, 2, 200, 40, 30_000, 250),
    (15, 3, 300, 100, 60_000, 100),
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


def microseconds(grid: str, replicates: int, workers: int = 1, repeats: int = 3) -> float:
    plain = "graph=path loadings=simple method=wald criterion=cover"
    overrides = [f"grid.{setting}" for setting in f"{plain} {grid}".split()]
    return (
        seconds(*overrides, f"replicates={replicates}", f"workers={workers}", repeats=repeats)
        / replicates
        * 1e6
    )


def main_job() -> None:
    rows = []
    for n, k, n_obs, few, many, target in CELLS:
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
                at_least(theirs / wald, target),
                f"{exact:.3g}",
                f"{pooled:.3g}",
                gain,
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
    ]
    table("One replicate on one core", header, rows)


def other_shapes() -> None:
    every = "method=wald,exact,pooled criterion=cover,closure alpha=0.001,0.01,0.05,0.1"
    jobs = [("method=wald", 512), ("method=pooled", 4096), (every, 256), ("method=robust", 32)]
    rows = [
        [f"`{grid}`", *(f"{microseconds(f'{grid} {arms}', count, repeats=1):,.0f}" for arms, count in jobs)]
        for grid in UNTUNED
    ]
    table(
        "Other cells, µs a replicate, set-up included",
        ["cell", "`wald`", "`pooled`", "24 arms", "`robust`"],
        rows,
    )


def scaling() -> None:
    jobs = {
        "one cell (12, 2, 150)": ("n=12 k=2 N=150", 2_000_000),
        "one cell (30, 2, 200)": ("n=30 k=2 N=200", 60_000),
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
    main_job()
    other_shapes()
    scaling()
    commands()
