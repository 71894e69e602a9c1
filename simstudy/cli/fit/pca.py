"""`simstudy fit pca`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from simstudy.cli import _shared
from simstudy.errors import listing

if TYPE_CHECKING:
    from simstudy.factor.principal_components import Components

MOST_ROWS, MOST_COLUMNS = 100, 12


@click.command()
@_shared.file_argument
@_shared.reading_options
@click.option("--on", default="correlation", show_default=True, help="The matrix: correlation or covariance.")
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
    """Principal components, with parallel analysis of how many to keep."""
    from simstudy import factor, files, style

    _shared.check_outputs([save, scores, reconstruction, plot], [file])
    table = _shared.read_table(file, options)
    result = factor.pca(table, **options)
    keep = max(result.parallel.keep, 1) if components is None else result.count(components)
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
    _echo(result, components or min(max(keep, 4), MOST_COLUMNS))
    if reconstruction:
        click.echo(f"Rebuilt the data from {keep} of {len(result.names):,} components.")


def _echo(result: "Components", shown: int) -> None:
    import pandas as pd

    size = f"{len(result.variables):,} variables, N = {result.n_obs:,}"
    click.echo(f"Principal components of the {result.on} matrix: {size}")
    click.echo(f"Variables: {listing(result.variables, 200)}")
    shares = {
        "eigenvalue": result.eigenvalues,
        "proportion": result.proportions,
        "cumulative": result.cumulative_proportions,
    }
    if result.on == "correlation":
        shares["chance"] = result.parallel.thresholds
    _shared.echo_table(pd.DataFrame(shares, result.names).head(MOST_ROWS), "Variance")
    for title, values in (("Eigenvectors", result.eigenvectors), ("Loadings", result.loadings)):
        table = pd.DataFrame(values, list(result.variables), result.names)
        _shared.echo_table(table.iloc[:MOST_ROWS, :shown], title)
    click.echo(f"\nParallel analysis of the correlations suggests keeping {result.parallel.keep}.")
    click.echo("That counts components. For common factors, use `fit factor` with a range such as -k 1-6.")
    if len(result.variables) > MOST_ROWS:
        click.echo(f"The tables stop at {MOST_ROWS} rows; --json has all.")
    for note in result.notes:
        click.echo(note)
