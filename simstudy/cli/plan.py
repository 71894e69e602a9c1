"""`simstudy plan`"""

from pathlib import Path
from typing import Any

import click

from simstudy.cli import _shared


@click.command("plan")
@_shared.design_arguments
@click.option("--power", type=float, help="The power to reach.  [default: 0.8]")
@click.option("--measure", metavar="NAME", help="The measure to plan for, if it is not the study's power.")
@click.option("--target", type=float, help="The value that --measure must reach, in place of --power.")
@click.option("--parameter", multiple=True, metavar="NAME", help="Only this one, such as 'Y~M'. Repeatable.")
@click.option("--axis", metavar="NAME", help="The axis to solve along.  [default: the sample size]")
@click.option("--limit", default=10_000, type=float, show_default=True, help="The largest level to try.")
@_shared.table_option("--save", "the table")
@_shared.json_option
def command(words: tuple[str, ...], save: Path | None, as_json: bool, **options: Any) -> None:
    """Find the smallest N that gives a chosen power.

    It also solves along any other numeric axis, and for any measure that rises or falls along it. More
    replicates give a narrower interval:

    \b
        simstudy plan quick grid.n=12 replicates=10000 --power 0.9
        simstudy plan quick grid.N=100 --axis strength
    """
    from simstudy.api.plan import plan
    from simstudy.api.preparing import files_named
    from simstudy.files import write_table
    from simstudy.reporting import console

    design, overrides = _shared.design_and_overrides(words)
    if save:
        where = {name: options[name] for name in ("config_dir", "config_name")}
        _shared.check_outputs([save], files_named(design, overrides, where))
    result = plan(design, overrides, **options)
    if save:
        write_table(result, save)
    if as_json:
        _shared.echo_json(result)
    else:
        click.echo(console.planned(result, **result.attrs))
