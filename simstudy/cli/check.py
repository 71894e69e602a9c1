"""`simstudy check`"""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from simstudy.cli import _shared

if TYPE_CHECKING:
    from simstudy.factor.goodness import FitTest


@click.command()
@click.argument("file", type=_shared.INPUT, required=False)
@click.option("-k", "k", type=int, required=True, help="The number of factors.")
@_shared.edges_option
@_shared.n_obs_option
@_shared.columns_option
@click.option("-n", "n", type=int, help="Without FILE: ask about the graph alone, on this many variables.")
@click.option("--method", help="wald, exact, pooled or robust.  [default: robust; pooled for a matrix]")
@click.option("--criterion", default="closure", show_default=True, help="cover or closure.")
@click.option("--alpha", type=float, default=0.05, show_default=True, help="The risk of a false certificate.")
@_shared.table_option("--save", "a table with a row for each test")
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
    """Check whether a factor model is identified in your data.

    The paper's own procedure is --method wald --criterion cover.
    """
    from simstudy import factor, files, identifiability, style
    from simstudy.identifiability.explain import explain

    _shared.check_outputs([save, plot], [file, *edges])
    pairs = _shared.read_edges(edges)
    result = identifiability.check(files.read_table(file) if file else None, edges=pairs, **options)
    sample = result.sample
    fit = factor.fit_test(sample.covariance, sample.n_obs, result.k, result.inquiry.graph) if sample else None
    if save:
        files.write_table(result.table(), save)
    if plot:
        style.save(result.plot(), plot)
    if as_json:
        _shared.echo_json(result.to_dict() | {"fit": fit and asdict(fit)})
    else:
        misfit = bool(fit and fit.converged and fit.p_value < result.alpha)
        click.echo(explain(result, _fit_in_words(fit, result.alpha) if sample else "", misfit=misfit))


def _fit_in_words(fit: "FitTest | None", alpha: float) -> str:
    if fit is None:
        return "No test of fit: that needs degrees of freedom to spare, and at most 2,000 entries in Θ."
    test = (
        f"Test of fit, assuming normality: χ² = {fit.chi_square:.1f} on {fit.df:,} df, p = {fit.p_value:.2g}"
    )
    test += f", RMSEA {fit.rmsea:.3f}."
    if not fit.converged:
        return f"{test} The fit did not converge, so χ² may be too high; `fit factor` tries harder."
    return test + " This test REJECTS the model, which any certificate assumes." * (fit.p_value < alpha)
