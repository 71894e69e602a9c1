"""`simstudy run`"""

from textwrap import indent
from typing import TYPE_CHECKING

import click

from simstudy.cli import _shared

if TYPE_CHECKING:
    from simstudy.api.dry_run import Forecast

_MOST_LINES = 60


@click.command("run")
@_shared.design_arguments
@click.option("--dry-run", is_flag=True, help="Check the design and say how long it would take.")
def command(words: tuple[str, ...], dry_run: bool) -> None:
    """Run a study, or whatever is missing of it.

    The default preset is `paper`. Override any key of the design, as in

    \b
        simstudy run quick grid.N=100,200 replicates=5000 out=runs/mine
    """
    from simstudy.api.dry_run import forecast
    from simstudy.api.preparing import prepare
    from simstudy.api.run import executed
    from simstudy.reporting.console import render

    design, options = prepare(*_shared.design_and_overrides(words), {})
    if dry_run:
        click.echo(_forecast_text(forecast(design, options)))
        return
    with executed(design, options) as (run, all_failed):
        if options.shard or not run.finished:
            return
        results = render(run)
    click.echo(results)
    files = [str(path) for path in (run.path / "summary.csv", run.path / "report.html") if path.exists()]
    idle = "Slurm's tasks are done" if options.executor["name"] == "slurm" else "Nothing was left to compute"
    did = f"Computed {run.computed:,} rows" if run.computed else idle
    click.echo(f"{did}. See {' and '.join(files)}.")
    if all_failed:
        raise click.ClickException("every row failed.")


def _forecast_text(found: "Forecast") -> str:
    lines = found.design.splitlines()
    if len(lines) > _MOST_LINES:
        lines[_MOST_LINES:] = [f"... and {len(lines) - _MOST_LINES:,} more lines"]
    most = "at most " if found.precision else ""
    workers = f"{found.workers:,} cores" if (found.workers or 1) > 1 else "one core"
    facts = {
        "out": found.out,
        "cells": f"{found.cells:,}",
        "rows": f"{most}{found.rows:,}",
        "already stored": f"{found.stored:,}",
        "to compute": f"{most}{found.missing:,}",
        "estimated time": f"{most}{_duration(found.seconds)} on {workers}, without start-up and compiling",
    }
    table = "\n".join(f"{name:<16}{value}" for name, value in facts.items())
    return "design\n" + indent("\n".join(lines), "  ") + f"\n\n{table}"


def _duration(seconds: float) -> str:
    for unit, length in (("days", 86_400), ("h", 3_600), ("min", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:,.1f} {unit}"
    return f"{seconds:.1f} s"
