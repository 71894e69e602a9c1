"""`simstudy fit pca`."""

from pathlib import Path
from typing import Any

import click

from simstudy.cli import _shared


@click.command()
@_shared.file_argument
@_shared.reading_options
@click.option("--on", default="correlation", show_default=True, help="The matrix: correlation or covariance.")
@click.option(
    "--missing", default="auto", metavar="HOW", help="auto uses incomplete rows too; listwise drops them."
)
@_shared.weights_option
@click.option("--components", type=int, metavar="M", help="How many components to show and save.")
@_shared.table_option("--save", "the table of loadings: by default, of all components")
@_shared.table_option("--scores", "the scores: by default, all")
@_shared.table_option("--reconstruction", "the data as rebuilt: by default, from the components suggested")
@_shared.plot_option
@_shared.json_option
def command(
    file: Path,
    components: int | None,
    save: Path | None,
    scores: Path | None,
    reconstruction: Path | None,
    plot: Path | None,
    as_json: bool,
    **options: Any,
) -> None:
    """Principal components, and how many of them to keep."""
    from simstudy import factor, files, style

    _shared.check_outputs([save, scores, reconstruction, plot], [file])
    table = _shared.read_table(file, options)
    result = factor.pca(table, components=components, **options)
    keep = components or max(result.parallel.keep, 1)
    if save:
        files.write_table(result.table().iloc[:, :components].rename_axis("variable"), save, index=True)
    if scores:
        files.write_table(result.scores(components), scores, index=True)
    if reconstruction:
        files.write_table(result.reconstruction(keep), reconstruction, index=True)
    if plot:
        style.save(result.plot(keep), plot)
    if as_json:
        _shared.echo_json(result.to_dict())
        return
    click.echo(result)
    if reconstruction:
        click.echo(f"Rebuilt the data from {keep} of {len(result.names):,} components.")
