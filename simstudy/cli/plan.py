"""`simstudy plan`"""

from pathlib import Path
from typing import Any

import click

from simstudy.cli import _config, _shared


@click.command("plan")
@_shared.design_arguments
@_config.config_dir_option
@_config.config_name_option
@click.option("--power", type=float, help="The power to reach.  [default: 0.8]")
@click.option("--measure", metavar="NAME", help="The measure to plan for, if it is not the study's power.")
@click.option("--target", type=float, help="The value that --measure must reach, in place of --power.")
@click.option("--parameter", multiple=True, metavar="NAME", help="Plan for this parameter alone. Repeatable.")
@click.option("--axis", default="N", show_default=True, metavar="NAME", help="The axis to solve along.")
@click.option("--limit", default=10_000, type=float, show_default=True, help="The largest level to try.")
@_shared.table_option("--save", "the table")
@_shared.json_option
def command(words: tuple[str, ...], save: Path | None, as_json: bool, **options: Any) -> None:
    """Find the smallest N that gives each cell and method a given power.

    It also solves along any other numeric axis, and for any monotone measure. More replicates give a
    narrower interval:

    \b
        simstudy plan quick grid.n=12 replicates=10000 --power 0.9
        simstudy plan quick grid.N=100 --axis strength
    """
    from simstudy.api.plan import plan
    from simstudy.api.preparing import files_named
    from simstudy.files import write_table

    design, overrides = _shared.design_and_overrides(words)
    if save:
        where = {name: options[name] for name in ("config_dir", "config_name")}
        _shared.check_outputs([save], files_named(design, overrides, where))
    result = plan(design, overrides, **options)
    if save:
        write_table(result, save)
    if as_json:
        _shared.echo_json(result)
    else:
        click.echo(_described(result, **result.attrs))


def _described(table: Any, axis: str, measure: str, target: float) -> str:
    """`plan`'s table as text, with the settings that do not vary named once in the heading."""
    from simstudy.data.cells import shown
    from simstudy.reporting.console import text
    from simstudy.reporting.labels import labelled, varying

    def level(value: Any) -> str:
        return shown(float(f"{value:.4g}") if isinstance(value, float) else value)

    design = table.iloc[:, :-4]
    fixed = labelled(
        design.head(1), [name for name in design if design[name].nunique(dropna=False) == 1]
    ).iloc[0]
    answers = [
        f"{level(found)} [{level(lower) or 'under the limit'}, {level(upper) or 'over the limit'}]"
        if status == "found"
        else status
        for found, lower, upper, status in table.iloc[:, -4:].itertuples(index=False)
    ]
    body = design[varying(design, list(design.columns))].astype(object).map(shown)
    heading = f"The {'smallest N' if axis == 'N' else axis} for {measure} {target:g}"
    if fixed:
        heading += f" at {fixed}"
    return f"{heading}\n{text(body.assign(**{f'{axis} [95% interval]': answers}))}"
