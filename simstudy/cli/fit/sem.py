"""`simstudy fit sem`."""

from pathlib import Path
from typing import Any

import click

from simstudy.cli import _shared
from simstudy.cli._lavaan import lavaan_options
from simstudy.errors import InputError


@click.command()
@_shared.file_argument
@click.option("--model", required=True, metavar="FILE|TEXT", help="lavaan's syntax, or an R script with it.")
@click.option("--group", metavar="COLUMN", help="Fit the model in each group that this column names.")
@lavaan_options
@_shared.reading_options
@_shared.correlation_option
@_shared.ordinal_option
@_shared.latent_option
@_shared.missing_option
@_shared.weights_option
@_shared.cluster_option
@click.option(
    "--method", default="auto", help="ml, dwls, uls or gls.  [default: dwls for ordinal items, else ml]"
)
@click.option(
    "--test",
    default="auto",
    help="scaled, normal or small_sample.  [default: scaled unless the rows look normal]",
)
@click.option("--se", default="auto", help="robust or normal.  [default: robust unless the rows look normal]")
@click.option("--starts", type=int, help="How many starts to try.  [default: as many as the fit calls for]")
@_shared.seed_option
@_shared.table_option("--save", "the table of parameters")
@_shared.table_option("--scores", "the factor scores")
@click.option(
    "--score-method", type=click.Choice(["regression", "bartlett"]), default="regression", show_default=True
)
@_shared.plot_option
@_shared.json_option
def command(
    file: Path,
    model: str,
    save: Path | None,
    scores: Path | None,
    score_method: Any,
    plot: Path | None,
    as_json: bool,
    **options: Any,
) -> None:
    """A structural equation model: paths, factors, growth curves or groups."""
    from simstudy import files, sem, style

    if options.pop("columns"):
        raise InputError("--columns cannot be used with a model, which names its own variables")
    _shared.check_outputs([save, scores, plot], [file, model])
    table = _shared.read_table(file, options)
    result = sem.fit(table, model, **options)
    if save:
        files.write_table(result.table(), save, index=True)
    if scores:
        files.write_table(result.scores(score_method), scores, index=True)
    if plot:
        style.save(result.plot(), plot)
    if as_json:
        _shared.echo_json(result.to_dict())
    else:
        click.echo(result)
