"""`simstudy plan`"""

from pathlib import Path
from typing import Any

import click

from simstudy.cli import _shared


@click.command("plan")
@_shared.design_arguments
@click.option("--power", default=0.8, show_default=True, help="The power to reach.")
@click.option("--limit", default=10_000, show_default=True, metavar="N", help="The largest N to try.")
@click.option("--measure", metavar="NAME", help="The rate to reach, if it is not the study's power.")
@click.option(
    "--axis", default="N", show_default=True, metavar="NAME", help="The axis that is the sample size."
)
@_shared.table_option("--save", "the table")
@_shared.json_option
def command(words: tuple[str, ...], save: Path | None, as_json: bool, **options: Any) -> None:
    """Find the smallest N that gives each cell and method a given power.

    The design's own levels of N are ignored. More replicates give a narrower interval:

    \b
        simstudy plan quick grid.n=12 replicates=10000 --power 0.9
    """
    from simstudy.files import write_table
    from simstudy.results import console
    from simstudy.workflow.planning import plan
    from simstudy.workflow.preparing import files_named

    design, overrides = _shared.design_and_overrides(words)
    if save:
        _shared.check_outputs([save], files_named(design, overrides))
    result = plan(design, overrides, **options)
    if save:
        write_table(result, save)
    if as_json:
        _shared.echo_json(result)
    else:
        click.echo(console.sample_sizes(result, options["power"]))
