"""`simstudy report`"""

from pathlib import Path

import click

from simstudy.cli import _shared
from simstudy.errors import InputError


@click.command("report")
@click.argument("run", type=click.Path(path_type=Path))
@_shared.list_option(
    "--formats", help="Also save the figures as pdf, svg or png, and the tables as csv, xlsx, md or tex."
)
@click.option("--where", multiple=True, metavar="AXIS=LEVEL", help="Keep only these levels, as in N=50,100.")
@click.option("--to", type=click.Path(file_okay=False, path_type=Path), help="Save here, not in RUN/export.")
def command(run: Path, formats: list[str] | None, where: tuple[str, ...], to: Path | None) -> None:
    """Write a finished run's report, and save its figures and tables for a paper."""
    from simstudy.results.report import report

    levels: dict[str, list[str]] = {}
    for name, equals, level in (typed.partition("=") for typed in where):
        if not equals:
            raise InputError(f"--where {name} needs a level, as in --where N=100")
        levels.setdefault(name, []).append(level)
    page = report(run, formats=formats or (), where=levels, to=to)
    click.echo(f"Wrote {page}")
    if formats:
        folder = page.parent if to or levels else run / "export"
        click.echo(f"Saved the {', '.join(formats)} files in {folder}, where captions.md lists them")
