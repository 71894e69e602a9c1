"""`simstudy fit regression`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from simstudy.cli import _shared
from simstudy.errors import listing

if TYPE_CHECKING:
    from simstudy.regression import Regression

MOST_ROWS = 100
MOST_CORRELATIONS = 12
_STATISTICS = {
    "r_squared": "R²",
    "adjusted_r_squared": "adjusted R²",
    "residual_se": "residual SE",
    "aic": "AIC",
    "bic": "BIC",
    "mallows_cp": "Cp",
}


@click.command()
@_shared.file_argument
@click.option("--response", required=True, metavar="COL", help="The column to predict.")
@_shared.observation_options
@click.option(
    "--method", default="ols", show_default=True, help="ols, vif, pcr, ridge, lasso, forward or backward."
)
@click.option("--penalty", type=float, help="For ridge and lasso.  [default: by cross-validation]")
@click.option("--components", type=int, help="For pcr.  [default: by cross-validation]")
@click.option("--on", metavar="MATRIX", help="For pcr: correlation or covariance.  [default: correlation]")
@click.option("--criterion", help="For forward and backward: aic, bic, cp or adjusted_r2.  [default: aic]")
@click.option("--vif-limit", type=float, help="For vif: bring every VIF under this.  [default: 10]")
@click.option("--folds", type=int, default=10, show_default=True, help="Folds in cross-validation.")
@click.option("--level", type=float, default=0.95, show_default=True, help="Confidence of the intervals.")
@click.option("--se", default="classical", show_default=True, help="For ols: classical, or the robust hc3.")
@_shared.seed_option
@_shared.table_option("--save", "the table of coefficients")
@_shared.plot_option
@_shared.json_option
def command(
    file: Path, response: str, save: Path | None, plot: Path | None, as_json: bool, **options: Any
) -> None:
    """Linear regression, with diagnostics and remedies for collinearity."""
    from simstudy import files, regression, style

    _shared.check_outputs([save, plot], [file])
    table = _shared.read_table(file, options)
    result = regression.fit(table, response, **options)
    if save:
        files.write_table(result.table, save, index=True)
    if plot:
        style.save(result.plot(), plot)
    if as_json:
        _shared.echo_json(result.to_dict())
    else:
        _echo(result)


def _echo(result: "Regression") -> None:
    count = f"{len(result.selected):,} of {len(result.predictors):,} predictors"
    click.echo(f"Regression of {result.response} by {result.method}: {count}, {result.n_obs:,} rows")
    if result.method != "ols":
        click.echo(f"Candidates: {listing(result.predictors, MOST_ROWS)}")
    if result.penalty is not None or result.components:
        setting = (
            f"Components: {result.components}" if result.components else f"Penalty: {result.penalty:.6g}"
        )
        click.echo(setting + ("" if result.validation is None else ", chosen by cross-validation"))
    if result.steps is not None and len(result.steps):
        _shared.echo_table(
            result.steps.fillna({"variable": ""}).head(MOST_ROWS), "Steps", index=False, digits=6
        )
    _echo_coefficients(result)
    values = result.statistics
    click.echo(
        "\n" + ", ".join(f"{label} {values[key]:.6g}" for key, label in _STATISTICS.items() if key in values)
    )
    if "f_statistic" in values:
        df = f"{len(result.predictors)}, {values['df_residual']}"
        click.echo(f"F({df}) = {values['f_statistic']:.4g}, p = {values['f_p_value']:.3g}")
    _echo_collinearity(result)
    if result.notes:
        click.echo("\n" + "\n".join(result.notes))


def _echo_coefficients(result: "Regression") -> None:
    table = result.table.rename_axis(None)
    if "vif" not in table:
        table = table.assign(vif=[float("nan"), *result.vif])
    title = "Coefficients" + (f", with {100 * result.level:g}% intervals" if result.method == "ols" else "")
    title += " from HC3 standard errors" * (result.se == "hc3")
    table = table[table.index.isin([table.index[0], *result.selected])]
    if len(table) > MOST_ROWS + 1:
        sizes = table["standardised"].abs().fillna(float("inf"))
        table = table[sizes.rank(ascending=False, method="first") <= MOST_ROWS + 1]
        title += f" (the {MOST_ROWS} largest; --json has all)"
    _shared.echo_table(table, title, digits=5)


def _echo_collinearity(result: "Regression") -> None:
    found, p = result.diagnostics, len(result.predictors)
    if 1 < p <= MOST_CORRELATIONS:
        _shared.echo_table(result.correlation.round(2) + 0.0, "Correlations of the predictors")
    click.echo(
        f"\nAll predictors: rank {found.rank:,} of {p:,}, condition number {found.condition_number:.4g}, "
        f"VIFs of 10 or more: {(found.vif >= 10).sum():,}"
    )
