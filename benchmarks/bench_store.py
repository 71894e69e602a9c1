"""The store: reading from many files, the memory of wide results and of `load`, and many parameters."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd

import simstudy
from benchmarks.bench_scale import workers_seconds
from benchmarks.timing import _LAUNCHER, command, table, under
from simstudy.api.preparing import prepare
from simstudy.engine.simulate.outcomes import Outcome, tabulate
from simstudy.engine.spans import Batch, Span
from simstudy.engine.store.folder import Folder
from simstudy.engine.store.journal import Journal
from simstudy.engine.store.schema import design_table, with_counts
from simstudy.measures import estimator

CELLS, REPLICATES = 125, 40_000
NAMES, TRUE, SE = [f"b{j}" for j in range(20)], np.arange(1.0, 21), np.ones(20)
INDEX = pd.Index(NAMES)
FORMS = {
    "array": lambda values: values,
    "dict": lambda values: dict(zip(NAMES, values, strict=True)),
    "Series": lambda values: pd.Series(values, INDEX),
}
WIDE = """
from simstudy.measures import mean
measures = [mean("b0")]
def generate(rng, size): return rng.normal(size=(300, size))
def analyse(x): return {f"b{j}": v for j, v in enumerate(x)}
"""
TEXT = """
def generate(rng): return rng.random()
def analyse(u): return {"u": u, "log": f"{u:.17f} " * 500}
"""
SUMMARISE = """
from simstudy.summary.summarise import summarise
folder = simstudy.Run(out).folder
store = folder.store()
summarise(store, folder.groups(), [])
"""


def cpu():
    return time.process_time() + workers_seconds()


def measured(code, out):
    """The CPU time of some code that reads the run `out`, imports aside, and its process's peak MB."""
    timed = f"import simstudy.summary.run, sys, time\nout, t = {str(out)!r}, time.process_time()\n{code}"
    script = f"{timed}\nprint(time.process_time() - t, file=sys.stderr)"
    launch = [sys.executable, "-c", _LAUNCHER, sys.executable, "-c", script]
    done = subprocess.run(launch, capture_output=True, text=True, check=True)
    return float(done.stderr), float(done.stdout.split()[1]) / (2**20 if sys.platform == "darwin" else 2**10)


def scattered(out, files):
    """A run in which every file holds an equal share of every cell, as after that many extensions."""
    toy = SimpleNamespace(generate=lambda rng: 0.0, analyse=lambda x: {"x": x}, axes={"N": [*range(CELLS)]})
    design, _ = prepare(toy, (), {})
    folder, groups = Folder.create(out, design, {"x": "float"}), design_table(design)
    folder.record(design, with_counts(groups, [REPLICATES] * CELLS), {})
    store, share = folder.store(repair=True), REPLICATES // files
    journal, size = Journal(out, folder.manifest, None, "all"), CELLS * share
    values = {"x": np.random.default_rng(0).normal(size=size)}
    rows = tabulate([Outcome(values, None, size, range(size), True)], folder.results)
    for start in range(0, REPLICATES, share):
        spans = [Span(cell, arms, start, start + share) for cell, arms in design.cells.items()]
        store.commit(journal.append(Batch(spans, rows)))
        store.adopt()


def by_files(files):
    with tempfile.TemporaryDirectory() as out:
        began = time.process_time()
        scattered(Path(out), files)
        written = time.process_time() - began
        used = [measured(code, out) for code in ("simstudy.load(out)", SUMMARISE)]
    return [f"{files:,}", f"{written:.2f} s", *(f"{seconds:.2f} s, {peak:.0f} MB" for seconds, peak in used)]


def added(form, replicates):
    """CPU microseconds that one more replicate costs, stored and summarised, beyond the study's own."""
    wrap, rng = FORMS[form], np.random.default_rng(0)
    study = SimpleNamespace(
        generate=lambda rng: rng.standard_normal(20),
        analyse=lambda x: {"est": wrap(x), "se": wrap(SE), "true": wrap(TRUE)},
        measures=estimator("est", "true", "se"),
    )

    def whole(count):
        with tempfile.TemporaryDirectory() as out:
            began = cpu()
            simstudy.run(study, out=out, replicates=count, workers=1, report=False, progress=False)
            return cpu() - began

    def bare():
        began = cpu()
        for _ in range(replicates):
            study.analyse(study.generate(rng))
        return cpu() - began

    fixed = min(whole(1000), whole(1000))
    return 1e6 * (whole(1000 + replicates) - fixed - bare()) / replicates


def peak_of(text, replicates):
    with tempfile.TemporaryDirectory() as folder:
        (study := Path(folder, "study.py")).write_text(text)
        settings = [f"replicates={replicates}", f"out={folder}/run", "workers=1", "report=false"]
        return command("run", study, *settings).megabytes


def main():
    table(
        f"{CELLS * REPLICATES:,} rows of {CELLS} cells, each cell spread over all the files",
        ["files", "writing", "`load`", "summary"],
        [by_files(files) for files in (1, 32, 40, 200, 2000)],
    )
    with tempfile.TemporaryDirectory() as out:
        simstudy.run("paper", out=out, report=False, progress=False)
        loaded = measured("simstudy.load(out)", out)[1]
    table(
        "Peak memory",
        ["job", "takes"],
        [
            ["a run of 300 numbers a row, 1,000,000 replicates", under(peak_of(WIDE, 10**6), 600, " MB")],
            ["a run of 10 kB of text a row, 150,000 replicates", under(peak_of(TEXT, 150_000), 600, " MB")],
            ["`load` of `paper`", under(loaded / 1000, 1.4, " GB")],
        ],
    )
    table(
        "Time added to a plain replicate with three results of 20 parameters, with storage and summary",
        ["results are", "added"],
        [[form, under(added(form, 30_000 if form == "Series" else 150_000), 25, " µs")] for form in FORMS],
    )


if __name__ == "__main__":
    main()
