"""`simstudy fit sem`."""

from pathlib import Path
from typing import Any

import click

from simstudy.cli import _models, _shared
from simstudy.errors import InputError


@click.command()
@_shared.file_argument
@click.option("--model", required=True, metavar="FILE|TEXT", help="lavaan's syntax, or an R script with it.")
@click.option("--group", metavar="COLUMN", help="Fit the model in each group that this column names.")
@_models.lavaan_options
@_shared.reading_options
@_models.moments_options
@click.option(
    "--method", default="auto", help="ml, dwls, uls or gls.  [default: dwls for ordinal items, else ml]"
)
@_models.inference_options
@_shared.table_option("--save", "the table of parameters")
@_models.scores_options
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
    """A structural equation model, in lavaan's syntax."""
    from simstudy import files, sem

    if options.pop("columns"):
        raise InputError("--columns cannot be used with a model, which names its own variables")
    _shared.check_outputs([save, scores, plot], [file, model])
    table = _shared.read_table(file, options)
    result = sem.fit(table, model, **options)
    if save:
        files.write_table(result.table(), save, index=True)
    if scores:
        files.write_table(result.scores(score_method), scores, index=True)
    _shared.show(result, plot, as_json)
