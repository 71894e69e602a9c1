"""`simstudy run`"""

from textwrap import indent
from typing import TYPE_CHECKING, Any

import click

from simstudy.cli import _shared
from simstudy.errors import listing

if TYPE_CHECKING:
    from simstudy.api.dry_run import Forecast
    from simstudy.engine.design.design import Design, Options

_MOST_LINES = 60


@click.command("run")
@_shared.design_arguments
@click.option(
    "--multirun", "-m", is_flag=True, help="Make one run for each value of a sweep outside the grid."
)
@click.option("--cfg", "-c", type=click.Choice(["job"]), help="Print the composed config, and run nothing.")
@click.option("--dry-run", is_flag=True, help="Check the design and say how long it would take.")
def command(words: tuple[str, ...], multirun: bool, cfg: str | None, dry_run: bool, **where: Any) -> None:
    """Run a study, or whatever is missing of it.

    FILE is a design in YAML, a study in Python, or a SimDesign script in R. The default preset is `paper`.
    Override any key of the design, as in

    \b
        simstudy run quick grid.N=100,200 replicates=5000 out=runs/mine
        simstudy run quick -m seed=1,2
    """
    from simstudy.api.dry_run import forecast
    from simstudy.api.preparing import config_text, prepare, prepare_each

    given = (*_shared.design_and_overrides(words), where)
    if cfg and multirun:
        raise click.UsageError("--cfg shows the config of one run, so it does not go with --multirun.")
    if cfg:
        click.echo(config_text(*given), nl=False)
        return
    runs = prepare_each(*given) if multirun else [prepare(*given)]
    failed = []
    for number, (design, options) in enumerate(runs, 1):
        if len(runs) > 1:
            click.echo(f"Run {number} of {len(runs)}: {options.out}")
        if dry_run:
            click.echo(_forecast_text(forecast(design, options)))
        elif not _run(design, options):
            failed.append(options.out)
    if failed:
        raise click.ClickException(f"every row failed{f' in {listing(failed)}' if len(runs) > 1 else ''}.")


def _run(design: "Design", options: "Options") -> bool:
    """Run one design and print its results. False if every row failed."""
    from simstudy.api.execution import run_design
    from simstudy.reporting.console import render
    from simstudy.reporting.selection import failures_of

    with run_design(design, options) as run:
        if options.shard or not run.finished:
            return True
        results = render(run)
    click.echo(results)
    files = [str(path) for path in (run.path / "summary.csv", run.path / "report.html") if path.exists()]
    idle = "Slurm's tasks are done" if options.executor["name"] == "slurm" else "Nothing was left to compute"
    did = f"Computed {run.computed:,} rows" if run.computed else idle
    click.echo(f"{did}. See {' and '.join(files)}.")
    counts = failures_of(run.summary)
    return counts["estimate"].sum() < counts["replicates"].sum()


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
