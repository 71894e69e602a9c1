"""`simstudy fit factor`."""

from pathlib import Path
from typing import Any

import click

from simstudy.cli import _models, _shared
from simstudy.errors import InputError


@click.command()
@_shared.file_argument
@click.option("-k", "k", metavar="K", help="The number of factors, or a range to compare, such as 1-6.")
@_shared.edges_option
@_shared.model_option
@_shared.reading_options
@_models.moments_options
@click.option(
    "--method",
    default="auto",
    help="ml, dwls, uls, gls or principal_axis.  [default: dwls for ordinal items, else ml]",
)
@_models.inference_options
@click.option(
    "--rotation",
    help="varimax, promax, oblimin, geomin, none, raw_varimax or normalised_promax.  [default: varimax]",
)
@click.option("--power", type=float, default=4, show_default=True, help="The exponent of promax.")
@_shared.table_option("--save", "the table of loadings, or the comparison of a range")
@_models.scores_options
@_shared.plot_option
@_shared.json_option
def command(
    file: Path,
    edges: tuple[str, ...],
    model: str | None,
    save: Path | None,
    scores: Path | None,
    score_method: str,
    plot: Path | None,
    as_json: bool,
    **options: Any,
) -> None:
    """Exploratory (-k) or confirmatory (--model) factor analysis."""
    from simstudy import factor, files

    _shared.check_outputs([save, scores, plot], [file, model, *edges])
    pairs, table = _shared.read_edges(edges) or None, _shared.read_table(file, options)
    result = factor.fit(table, edges=pairs, model=model, compiled=False, **options)
    single = isinstance(result, factor.FactorFit)
    if scores and not single:
        raise InputError("--scores needs one number of factors, not a range")
    if save:
        files.write_table(result.table().rename_axis("variable" if single else "k"), save, index=True)
    if scores:
        files.write_table(result.scores(score_method), scores, index=True)
    _shared.show(result, plot, as_json)
