"""What the engine adds to a user's study, and the time that summaries, the report and `plan` take."""

import shutil
import tempfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd

import simstudy
from benchmarks.timing import best, command, table, under
from simstudy.measures import estimator
from simstudy.studies import find_study
from simstudy.summary.summarise import summarise

EXAMPLES = Path(__file__).parents[1] / "examples"
SIMDESIGN_MICROSECONDS = 149
MEASURES = estimator("estimate", true=0, se="se")
PLAIN = SimpleNamespace(
    generate=lambda rng: rng.standard_normal(),
    analyse=lambda x: {"estimate": x, "se": 1.0, "positive": x > 0},
    measures=MEASURES,
)
VECTORISED = SimpleNamespace(**vars(PLAIN) | {"generate": lambda rng, size: rng.standard_normal(size)})
MANY_PARAMETERS = SimpleNamespace(
    generate=lambda rng, size, N: rng.normal(1, N**-0.5, (size, 12)),
    analyse=lambda x, N, shrinkage: {"estimate": shrinkage * x, "se": N**-0.5},
    axes={"N": [50, 100, 200, 400]},
    methods={"shrinkage": [1.0, 0.98, 0.9]},
    measures=estimator("estimate", true=1, se="se", reference={"shrinkage": 1.0}),
)


def overhead(study, replicates, block):
    """Microseconds a replicate for a whole run, stored and summarised, less those of a bare loop."""

    def whole():
        with tempfile.TemporaryDirectory() as out:
            simstudy.run(study, out=out, replicates=replicates, workers=1, report=False, progress=False)

    def bare():
        rng, size = np.random.default_rng(0), [block] if block > 1 else []
        for _ in range(replicates // block):
            study.analyse(study.generate(rng, *size))

    return 1e6 * (best(whole) - best(bare)) / replicates


def r_call():
    """Milliseconds that `r_method` adds to a call with a 200 × 12 matrix and a result for each column."""
    with tempfile.TemporaryDirectory() as folder:
        script = Path(folder, "fit.R")
        script.write_text("fit <- function(x) list(est = x[1, ], se = x[2, ], converged = TRUE)")
        fit, rng = simstudy.r_method(script, "fit"), np.random.default_rng(0)
    data = rng.normal(size=(200, 12))
    return best(lambda: [fit(data, rng=rng) for _ in range(1000)])


def estimates(rows):
    rng = np.random.default_rng(0)
    replicate, method = np.divmod(rng.permutation(rows), 4)
    return pd.DataFrame({"replicate": replicate, "method": method, "b": rng.normal(size=rows), "se": 1.0})


def main():
    table(
        f"Time added to a replicate, with storage and summary (SimDesign adds {SIMDESIGN_MICROSECONDS} µs)",
        ["study", "added"],
        [
            ["plain Python", under(overhead(PLAIN, 200_000, 1), 15, " µs")],
            ["vectorised", under(overhead(VECTORISED, 3_000_000, 1000), 1, " µs")],
            ["a call of R", under(r_call(), 1, " ms") if shutil.which("Rscript") else "R is not installed"],
        ],
    )
    with tempfile.TemporaryDirectory() as out:
        run = simstudy.run("paper", out=out, report=False, progress=False)
        store, groups = run.folder.store(), run.folder.groups()
        summary = best(lambda: summarise(store, groups, find_study("identifiability").measures))
        report = command("report", out).seconds
        megabytes = (run.path / "report.html").stat().st_size / 1e6
        rows = run.design["replicates"].sum()
    with tempfile.TemporaryDirectory() as out:
        simstudy.run(MANY_PARAMETERS, out=out, report=False, progress=False)
        report_of_many = command("report", out).seconds
    data, pairing = estimates(10**6), {"method": "method", "reference": 0, "replicate": "replicate"}
    shuffled = best(lambda: simstudy.summarize(data, estimate="b", se="se", true=0, **pairing))
    table(
        "From rows to an answer",
        ["job", "takes"],
        [
            [f"summarising the {rows:,} rows of `paper`, one core", f"{1e9 * summary / rows:.0f} ns a row"],
            ["`summarize`, 13 measures of 1,000,000 shuffled rows, paired", f"{shuffled:.2f} s"],
            ["`simstudy report` of `paper`", under(report, 5)],
            ["its size", under(megabytes, 5, " MB")],
            ["`simstudy report` of 13 measures of 12 parameters", under(report_of_many, 5)],
            [
                "`simstudy plan examples/sample_sizes.yaml`",
                under(command("plan", EXAMPLES / "sample_sizes.yaml").seconds, 30),
            ],
        ],
    )


if __name__ == "__main__":
    main()
