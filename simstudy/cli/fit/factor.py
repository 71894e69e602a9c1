"""`simstudy fit factor`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from simstudy.cli import _shared
from simstudy.errors import listing

if TYPE_CHECKING:
    from simstudy.factor.model import FactorFit


@click.command()
@_shared.file_argument
@click.option("-k", "k", type=int, required=True, help="The number of factors.")
@_shared.edges_option
@_shared.n_obs_option
@_shared.columns_option
@click.option("--method", default="ml", show_default=True, help="ml, uls, gls or principal_axis.")
@click.option(
    "--rotation",
    default="varimax",
    show_default=True,
    help="varimax, promax, none, raw_varimax or normalised_promax.",
)
@click.option("--power", type=float, default=4, show_default=True, help="The exponent of promax.")
@click.option("--starts", type=int, help="How many starts to try.  [default: as many as the fit calls for]")
@_shared.seed_option
@_shared.table_option("--save", "the table of loadings")
@_shared.table_option("--scores", "the factor scores")
@click.option(
    "--score-method", type=click.Choice(["regression", "bartlett"]), default="regression", show_default=True
)
@_shared.plot_option
@_shared.json_option
def command(
    file: Path,
    edges: tuple[str, ...],
    save: Path | None,
    scores: Path | None,
    score_method: str,
    plot: Path | None,
    as_json: bool,
    **options: Any,
) -> None:
    """Factor analysis, with or without correlated residuals."""
    from simstudy import factor, files, style

    _shared.check_outputs([save, scores, plot], [file, *edges])
    pairs = _shared.read_edges(edges) or None
    result = factor.fit(files.read_table(file), edges=pairs, compiled=False, **options)
    if save:
        files.write_table(result.table().rename_axis("variable"), save, index=True)
    if scores:
        files.write_table(result.scores(score_method), scores, index=True)
    if plot:
        style.save(result.plot(), plot)
    if as_json:
        _shared.echo_json(result.to_dict())
    else:
        _echo(result)


def _echo(result: "FactorFit") -> None:
    size = f"k = {len(result.factors)}, {len(result.variables):,} variables, N = {result.n_obs:,}"
    click.echo(f"Factor analysis by {result.method}: {size}")
    if result.identified:
        _echo_estimates(result)
    else:
        click.echo(f"\nThe model is not identified, so no estimates are given. {_cause(result)}")
    test = f"p = {result.p_value:.3g}, RMSEA {result.rmsea:.3f}" if result.df else "so there is no test"
    click.echo(f"\nχ² = {result.chi_square:.2f} on {result.df:,} df, {test}")
    click.echo(f"Discrepancy {result.discrepancy:.6g}, AIC {result.aic:.2f}, BIC {result.bic:.2f}")
    ending = "Converged" if result.converged else "DID NOT CONVERGE"
    click.echo(
        f"{ending}, from {f'the best of {result.starts} starts' if result.starts > 1 else 'one start'}."
    )
    if result.heywood:
        click.echo(f"Heywood case: the residuals of {listing(result.heywood)} stopped at the bound 0.005.")
    for note in result.sample.notes:
        click.echo(note)


def _cause(result: "FactorFit") -> str:
    if not result.undetermined:
        return "Fewer factors fit as well: lower k."
    remedy = "lower k, add variables or drop edges" if result.edges else "lower k or add variables"
    return f"Other residuals for {listing(result.undetermined)} would fit as well: {remedy}."


def _echo_estimates(result: "FactorFit") -> None:
    import pandas as pd

    def echo(title: str, values: Any, rows: Any = None, columns: Any = None) -> None:
        _shared.echo_table(pd.DataFrame(values, rows, columns).map("{:z.3f}".format), title)

    factors = result.factors
    rotated = result.rotation != "none" and len(factors) > 1
    echo(f"Standardised loadings, {result.rotation if rotated else 'unrotated'}", result.table())
    shares = [result.contributions, result.proportions, result.cumulative_proportions]
    echo("Variance explained", shares, ["contribution", "proportion", "cumulative"], factors)
    if rotated and result.rotation.endswith("promax"):
        echo("Factor correlations", result.factor_correlations, factors, factors)
        echo("Structure: correlations with the factors", result.structure, result.variables, factors)
    if result.edges:
        pairs = [f"{a} ~~ {b}" for a, b in result.edges]
        echo("Residual edges", result.residual_correlations, pairs, ["correlation"])
