"""`simstudy fit regression`."""

from pathlib import Path
from typing import Any

import click

from simstudy.cli import _shared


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
@click.option("--se", help="For ols: classical, hc3, robust or jackknife. By default it suits the design.")
@click.option("--intercept/--no-intercept", default=True, help="Whether to fit an intercept.")
@_shared.weights_option
@_shared.cluster_option
@_shared.list_option("--categorical", help="Columns of numbers that stand for groups, and get dummies.")
@_shared.list_option("--continuous", help="Columns that get one slope, whatever the file says of them.")
@_shared.seed_option
@_shared.table_option("--save", "the table of coefficients")
@_shared.plot_option
@_shared.json_option
def command(
    file: Path, response: str, save: Path | None, plot: Path | None, as_json: bool, **options: Any
) -> None:
    """Linear regression, with remedies for collinearity."""
    from simstudy import files, regression

    _shared.check_outputs([save, plot], [file])
    table = _shared.read_table(file, options)
    result = regression.fit(table, response, **options)
    if save:
        files.write_table(result.table(), save, index=True)
    _shared.show(result, plot, as_json)
