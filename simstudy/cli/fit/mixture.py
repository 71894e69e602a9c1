"""`simstudy fit mixture`."""

from pathlib import Path
from typing import Any

import click

from simstudy.cli import _shared
from simstudy.errors import InputError

MOST_ROWS = 30


@click.command()
@_shared.file_argument
@click.option("-g", "g", default="auto", metavar="G", help="Classes: 3, 1-5 or 2,4.  [default: 1 to 9]")
@_shared.list_option(
    "--family",
    default=["auto"],
    metavar="F,...",
    help="normal, t, skew_normal, skew_t, skew_slash, skew_cn, or all.  [default: auto, the first four]",
)
@_shared.list_option(
    "--covariance",
    default=["auto"],
    metavar="S,...",
    help="equal_diagonal, diagonal, factor, equal, proportional or free.  [default: auto, all that suit]",
)
@click.option(
    "--penalty/--no-penalty", default=True, help="Whether to penalise skewness and allow for rounding."
)
@_shared.missing_option
@_shared.observation_options
@click.option("--markov", is_flag=True, help="The labels follow a Markov chain down the rows.")
@click.option("--sequence", metavar="COL", help="Each value of this column has a chain of its own.")
@click.option("--time", metavar="COL", help="Order the rows of a chain by this column.")
@click.option("--starts", type=int, help="How many random starts to make. By default it suits the problem.")
@click.option("--max-iter", type=int, help="The most steps from one start: 2,000, or fewer on large data.")
@_shared.seed_option
@click.option("--predict", type=_shared.INPUT, metavar="FILE", help="Classify the rows of this file too.")
@_shared.table_option("--save", "the rows with their classes and probabilities: with --predict, the new rows")
@_shared.plot_option
@_shared.json_option
def command(
    file: Path,
    predict: Path | None,
    save: Path | None,
    plot: Path | None,
    as_json: bool,
    **options: Any,
) -> None:
    """Find classes in the rows. BIC chooses their number, family and covariance structure."""
    from simstudy import files, mixture, style
    from simstudy.result import Table

    _shared.check_outputs([save, plot], [file, predict])
    new_rows = _shared.read_table(predict, options | {"sheet": None})
    table = _shared.read_table(file, options)
    result = mixture.fit(table, **options)
    new = None
    if predict:
        try:
            new = result.classify(new_rows, sequence=options["sequence"], time=options["time"])
        except InputError as error:
            raise InputError(f"{predict}: {error}") from None
    if save:
        files.write_table((new or result).to_frame(), save)
    if plot:
        style.save(result.plot(), plot)
    if as_json:
        predicted = {"predicted": new.classes() | {"notes": new.notes}} if new else {}
        _shared.echo_json(result.contents() | predicted)
        return
    click.echo(result)
    if new:
        title = f"New rows: {new.n_obs:,}" + ("; --save has all" if new.n_obs > MOST_ROWS else "")
        click.echo(
            "\n".join(["", str(Table(title, new.to_frame().head(MOST_ROWS), index=False)), *new.notes])
        )
