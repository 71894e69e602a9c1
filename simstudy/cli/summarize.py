"""`simstudy summarize`"""

from pathlib import Path
from typing import Any

import click

from simstudy.cli import _shared
from simstudy.errors import InputError


@click.command("summarize")
@_shared.file_argument
@click.option("--estimate", required=True, metavar="COL", help="The column of estimates.")
@click.option("--true", required=True, metavar="VALUE|COL", help="The true value, or its column.")
@click.option("--se", metavar="COL", help="The column of standard errors.")
@click.option("--by", multiple=True, metavar="COL", help="Group by this column. Repeat it, or use commas.")
@click.argument("more_by", nargs=-1, metavar="")
@click.option("--method", metavar="COL", help="The column that names the methods.")
@click.option("--reference", metavar="VALUE", help="Compare the other methods with this one.")
@click.option("--replicate", metavar="COL", help="The column by which methods are paired.")
@click.option("--level", default=0.95, show_default=True, help="The level of the intervals, for coverage.")
@_shared.table_option("--save", "the table")
@_shared.json_option
def command(
    file: Path,
    true: str,
    by: tuple[str, ...],
    more_by: tuple[str, ...],
    save: Path | None,
    as_json: bool,
    **options: Any,
) -> None:
    """Measure bias, MSE, coverage and more in any table of estimates, with Monte Carlo errors."""
    from simstudy.files import read_table, write_table
    from simstudy.results import console
    from simstudy.results.estimates import summarize

    if more_by and not by:
        raise InputError(f"unexpected {more_by[0]!r}: give one file, and put --by before grouping columns")
    _shared.check_outputs([save], [file])
    data = read_table(file)
    known = [*data.columns, data.index.name]
    groups = [
        name for typed in by + more_by for name in ([typed] if typed in known else _shared.split(typed))
    ]
    result = summarize(data, true=true if true in known else _number_or_name(true), by=groups, **options)
    if save:
        write_table(result, save)
    if as_json:
        _shared.echo_json(result)
    else:
        click.echo(console.estimates(result))


def _number_or_name(typed: str) -> float | str:
    try:
        return float(typed)
    except ValueError:
        return typed
