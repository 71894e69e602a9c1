"""`simstudy check`"""

from pathlib import Path
from typing import Any

import click

from simstudy.cli import _models, _shared


@click.command()
@click.argument("file", type=_shared.INPUT, required=False)
@click.option("-k", "k", type=int, help="The number of factors.")
@_shared.edges_option
@_shared.model_option
@click.option("--groups", type=int, metavar="G", help="Without FILE: decide --model in this many groups.")
@_models.lavaan_options
@click.option("-n", "n", type=int, help="Without FILE: the number of variables.")
@click.option(
    "--loadings", type=_shared.INPUT, metavar="FILE", help="Without FILE: decide at these loadings."
)
@click.option("--theta", type=_shared.INPUT, metavar="FILE", help="The residual covariances for --loadings.")
@click.option(
    "--method",
    help="The test: wald, exact, pooled, robust, focused, blocks or focused_robust.  "
    "[default: focused_robust; focused for a matrix]",
)
@click.option(
    "--expected",
    type=_shared.INPUT,
    metavar="FILE",
    help="The loadings that you expected before seeing the data. They give the strongest test.",
)
@click.option(
    "--criterion", default="fill", show_default=True, help="How the tests combine: cover, closure or fill."
)
@click.option("--alpha", type=float, default=0.05, show_default=True, help="The risk of a false verdict.")
@_models.moments_options
@_shared.reading_options
@_shared.table_option("--save", "a table of the tests or, without FILE, of two solutions that fit alike")
@_shared.plot_option
@_shared.json_option
def command(
    file: Path | None,
    edges: tuple[str, ...],
    save: Path | None,
    plot: Path | None,
    as_json: bool,
    **options: Any,
) -> None:
    """Check whether a model is identified, in your data or without.

    \b
        simstudy check survey.csv -k 3 --edges 'x1~~x2, x4~~x5'
        simstudy check survey.csv --model model.lav
        simstudy check -n 6 -k 3

    Stafeev's (2011) own procedure is --method wald --criterion cover.
    """
    from simstudy import files, identifiability

    matrices = [name for name in ("loadings", "theta", "expected") if options[name]]
    _shared.check_outputs([save, plot], [file, *edges, *map(options.get, ("model", *matrices))])
    written = {name: options[name] for name in ("header", "encoding", "sep", "decimal", "skip", "sheet")}
    for name in matrices:  # with FILE, the options of the format describe only that
        options[name] = files.read_matrix(options[name], **({} if file else written))
    table = _shared.read_table(file, options)
    result = identifiability.check(table, edges=_shared.read_edges(edges), **options)
    if save:
        files.write_table(saved := result.table(), save)
        if saved.empty:
            cause = "The model allows no test" if file else "No second solution was found"
            advice = " To save two solutions that fit alike, leave out the data." if result.witness else ""
            click.echo(f"{cause}, so {save} has no rows.{advice}", err=True)
    _shared.show(result, plot, as_json)
