"""`simstudy report`"""

from pathlib import Path
from typing import Any

import click

from simstudy.cli import _shared
from simstudy.errors import InputError

_MOST_PRINTED = 2000  # entries of a table


@click.command("report")
@click.argument("run", type=click.Path(path_type=Path))
@_shared.list_option(
    "--formats", help="Also save the figures as pdf, svg or png, and the tables as csv, xlsx, md or tex."
)
@click.option("--where", multiple=True, metavar="AXIS=LEVEL", help="Keep only these levels, as in N=50,100.")
@_shared.list_option("--measures", help="Keep only these measures, and set them in one table.")
@_shared.list_option("--average-over", help="Average over these axes.")
@_shared.list_option("--rows", help="The axes down the table. `measure` counts as an axis.")
@_shared.list_option("--columns", help="The axes across the table.")
@click.option("--x", metavar="AXIS", help="Draw curves along this axis.")
@_shared.list_option("--facet", help="The axes that make the panels. The rest tell the curves apart.")
@click.option("--to", type=click.Path(file_okay=False, path_type=Path), help="Save here, not in RUN/export.")
def command(
    run: Path, formats: list[str] | None, where: tuple[str, ...], to: Path | None, **asked: Any
) -> None:
    """Write a run's report, and its figures and tables for a paper.

    \b
        simstudy report runs/mine --measures bias,coverage --rows N,method --formats tex
    """
    from simstudy.api.report import checked
    from simstudy.reporting import console, tables
    from simstudy.reporting.findings import cautions
    from simstudy.reporting.page import export_folder, table_caption, write_report
    from simstudy.reporting.selection import views

    levels: dict[str, list[str]] = {}
    for name, equals, level in (typed.partition("=") for typed in where):
        if not equals:
            raise InputError(f"--where {name} needs a level, as in --where N=100")
        levels.setdefault(name, []).append(level)
    opened, choices = checked(run, formats or (), where=levels, **asked)
    page = write_report(opened, choices, formats or (), to)
    if choices.lays_out_table and (found := [*views(opened, choices).values()]):
        table = tables.every_value(found, choices.rows, choices.columns)
        if table.size <= _MOST_PRINTED:
            click.echo(f"{console.wrapped(table_caption(found))}\n{console.text(table)}")
    click.echo("\n".join([*cautions(opened), f"Wrote {page}"]))
    if formats:
        folder = export_folder(opened, choices, to)
        click.echo(f"Saved the {', '.join(formats)} files in {folder}, where captions.md lists them")
