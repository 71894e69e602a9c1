"""What the scripts in `analysis/` do: print one measure of a run, and save one figure of it."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from simstudy import style
from simstudy.errors import InputError, listing
from simstudy.results import console
from simstudy.results.figures import plots
from simstudy.results.run import Run
from simstudy.results.view import views

_ROWS = 60


def show(measure: str, *, figures: Sequence[str]) -> None:
    """Take the run from the command line. Of the kinds of `figures`, draw the first that suits its design."""
    parser = argparse.ArgumentParser(description=f"Print a run's {measure}, and save its figure.")
    parser.add_argument("run", type=Path)
    parser.add_argument("figure", type=Path, nargs="?", help=f"PDF, SVG or PNG; by default RUN/{measure}.png")
    given = parser.parse_args()
    run, path = Run(given.run), given.figure or given.run / f"{measure}.png"
    try:
        style.check_figure_path(path)
        found = views(run)
        if measure not in found:
            raise InputError(f"{run.path} has no cell with a {measure}. It measures: {listing(found)}.")
        print(console.block(found[measure], _ROWS))
        suitable = {plot.kind: plot for plot in plots(run, found[measure], main=True)}
        plot = next(suitable[kind] for kind in figures if kind in suitable)
        style.save(plot.draw(), path)
    except (InputError, OSError) as error:
        parser.exit(2, f"Error: {error}\n")
    print(f"\n{path}: {plot.caption}")
