"""The study `sem` beside lavaan's `lavaanList`: the time of a replicate, and convergence in small samples."""

import json
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.timing import at_least, command, table
from simstudy.studies import sem as study

N_OBS = 300
FEW = 16  # the replicates of a run that measures the start-up


def measured(factor: str, names: list[str]) -> str:
    return f"{factor} =~ " + " + ".join(f"{0.8 if at else 1}*{name}" for at, name in enumerate(names))


def factors(count: int) -> str:
    return "\n".join(measured(f"F{f}", [f"x{f}{i}" for i in range(5)]) for f in range(count))


GROWTH = (
    "i =~ " + " + ".join(f"1*y{t}" for t in range(6)) + "\ns =~ " + " + ".join(f"{t}*y{t}" for t in range(6))
)
POPULATIONS = {
    "Growth, 6": GROWTH + "\ni ~~ 0.1*s; s ~~ 0.2*s; i ~ 1*1; s ~ 0.3*1",
    "CFA, 10": factors(2) + "\nF0 ~~ 0.3*F1",
    # Bollen's (1989) estimates for political democracy, rounded
    "Democracy, 11": """
        ind =~ 1*x1 + 2.2*x2 + 1.8*x3; early =~ 1*y1 + 1.3*y2 + 1.1*y3 + 1.3*y4
        late =~ 1*y5 + 1.2*y6 + 1.3*y7 + 1.3*y8; early ~ 1.5*ind; late ~ 0.6*ind + 0.8*early
        y1 ~~ 1.9*y1 + 0.6*y5; y2 ~~ 7.4*y2 + 1.3*y4 + 2.2*y6; y3 ~~ 5.1*y3 + 0.8*y7; y4 ~~ 3.1*y4 + 0.3*y8
        y5 ~~ 2.4*y5; y6 ~~ 5*y6 + 1.4*y8; y7 ~~ 3.4*y7; y8 ~~ 3.3*y8; x1 ~~ 0.08*x1; x2 ~~ 0.12*x2
        x3 ~~ 0.47*x3; ind ~~ 0.45*ind; early ~~ 4*early; late ~~ 0.17*late""",
    "Weak factors, 6": "A =~ 1*a + 0.8*b + 0.7*c; B =~ 1*d + 0.8*e + 0.7*f; A ~~ 0.5*A + 0.2*B; B ~~ 0.5*B",
    "Structural, 30": factors(6) + "\nF0 ~~ 0.3*F1; F2 + F3 ~ 0.3*F0 + 0.3*F1; F4 + F5 ~ 0.3*F2 + 0.3*F3",
}
# The model, the grid's further settings, lavaan's further arguments, our replicates, and the target.
CASES = [
    ("Growth, 6", {}, "", 30_000, 150),
    ("CFA, 10", {}, "", 25_000, 150),
    ("Democracy, 11", {}, "", 20_000, 150),
    ("Structural, 30", {}, "", 12_000, 150),
    ("CFA, 10", {"items": "ordinal"}, ", ordered = TRUE", 1200, 30),
    ("CFA, 10", {"missing": 0.1}, ", missing = 'ml', estimator = 'MLR'", 600, 30),
]
LAVAAN = """
suppressMessages(library(lavaan))
given <- read.csv(file("stdin"))
samples <- split(given[-1], given$sample)
fit <- function(some) suppressWarnings(lavaanList(
  "{model}", dataList = some, cmd = "{command}", store.slots = c("partable", "test"){more}))
invisible(fit(samples[1:2]))
seconds <- system.time(found <- fit(samples))
cat(sum(seconds[1:2]) / length(samples), sum(found@meta$ok))
"""


def grid_of(name: str, **more: Any) -> dict[str, Any]:
    """The population, and the model that frees its values."""
    population = POPULATIONS[name]
    model = (
        {"text": GROWTH, "growth": True}
        if "Growth" in name
        else {"text": re.sub(r"[\d.]+\*", "", population)}
    )
    return {"population": population, "model": model, "N": N_OBS, **more}


def drawn(grid: dict[str, Any], size: int) -> tuple[Any, Any]:
    """The grid's one cell and arm, and some samples from it."""
    typed, both = grid | {"n_obs": grid["N"]}, SimpleNamespace()
    for name, axis in (study.axes | study.methods).items():
        value = typed.get(name, axis.default)
        setattr(both, name, None if value is None else axis.parse(value))
    return both, study.generate(np.random.default_rng(0), both, size)


def lavaan(grid: dict[str, Any], size: int, more: str = "") -> tuple[float, int]:
    """The CPU seconds of one fit with errors and χ², and how many of the `drawn` samples converge."""
    draws = drawn(grid, size)[1]
    rows = pd.DataFrame(
        np.vstack([draws.rows_at(r)[0] for r in range(size)]), columns=draws.population.model.variables
    )
    rows.insert(0, "sample", np.arange(size).repeat(grid["N"]))
    model = grid["model"]
    program = LAVAAN.format(model=model["text"], command="growth" if "growth" in model else "sem", more=more)
    with tempfile.NamedTemporaryFile("w", suffix=".R") as script:
        script.write(program)
        script.flush()
        done = subprocess.run(
            ["Rscript", script.name],
            input=rows.to_csv(index=False),
            capture_output=True,
            text=True,
            check=True,
        )
    seconds, converged = done.stdout.split()[-2:]
    return float(seconds), int(converged)


def ours(grid: dict[str, Any], replicates: int) -> float:
    """The seconds of `simstudy run` on one core, with start-up, storage and summary."""
    with tempfile.TemporaryDirectory() as folder:
        design = Path(folder, "design.yaml")
        design.write_text(json.dumps({"study": "sem", "grid": grid, "workers": 1, "report": False}))
        return command("run", design, f"replicates={replicates}", f"out={folder}/run").seconds


def speed() -> None:
    """lavaan's time leaves out the start of R, so the gain leaves out our start-up, which is shown apart."""
    rows = []
    for name, settings, more, replicates, target in CASES:
        grid, data = grid_of(name, **settings), ", ".join(f"{key} {value}" for key, value in settings.items())
        ours(grid, FEW)  # compiles what is not yet in the cache
        start_up = ours(grid, FEW)
        mine = (ours(grid, replicates) - start_up) / (replicates - FEW)
        theirs = lavaan(grid, 8, more)[0]
        times = f"{start_up:.1f} s", f"{1000 * mine:.3f} ms", f"{1000 * theirs:.0f} ms"
        rows.append([name, data or "normal", *times, at_least(theirs / mine, target)])
    header = ["model, variables", "data", "start-up", "simstudy run", "lavaanList", "gain"]
    table(f"One replicate at N = {N_OBS}, with errors and χ²", header, rows)


def convergence(size: int) -> None:
    rows = []
    for name in ("Democracy, 11", "Weak factors, 6"):
        grid = grid_of(name, N=25)
        both, draws = drawn(grid, size)
        failed = study.analyse(draws, both, [both])[0]["nonconvergence"].sum()
        rows.append([name, size - failed, lavaan(grid, size)[1]])
    table(f"Fits that converge, of {size} at N = 25", ["model, variables", "simstudy", "lavaan"], rows)


if __name__ == "__main__":
    if not shutil.which("Rscript"):
        sys.exit("This benchmark needs R with lavaan.")
    speed()
    convergence(40)
