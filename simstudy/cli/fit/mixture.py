"""`simstudy fit mixture`."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from simstudy.cli import _shared
from simstudy.errors import InputError, listing

if TYPE_CHECKING:
    import pandas as pd

    from simstudy.mixture.result import MixtureFit

MOST_ROWS = 30


def _counts(context: click.Context, parameter: click.Parameter, value: str) -> list[int]:
    """Read `3`, `1-5` or `2,4`."""
    counts: list[int] = []
    for part in value.split(","):
        found = re.fullmatch(r"\s*(\d{1,4})\s*(?:[-:]\s*(\d{1,4})\s*)?", part)
        if not found or int(found[1]) > int(found[2] or found[1]):
            raise click.BadParameter(f"{value!r} is not a number of components such as 3, 1-5 or 2,4")
        counts += range(int(found[1]), int(found[2] or found[1]) + 1)
    return counts


@click.command()
@_shared.file_argument
@click.option("-g", "g", required=True, metavar="G", callback=_counts, help="Components: 3, 1-5 or 2,4.")
@_shared.list_option(
    "--family",
    default=["skew_t"],
    show_default=True,
    metavar="F,...",
    help="normal, t, skew_normal, skew_t, skew_slash, skew_cn, or all.",
)
@_shared.observation_options
@click.option("--markov", is_flag=True, help="The labels follow a Markov chain down the rows.")
@click.option("--sequence", metavar="COL", help="Each value of this column has a chain of its own.")
@click.option("--time", metavar="COL", help="Order the rows of a chain by this column.")
@click.option("--starts", type=int, help="How many fresh starts to make. By default it suits the problem.")
@click.option("--max-iter", default=2000, show_default=True, help="The most steps in one climb.")
@_shared.seed_option
@click.option("--predict", type=_shared.INPUT, metavar="FILE", help="Classify the rows of this file too.")
@_shared.table_option("--save", "the rows with their classes and probabilities: with --predict, the new rows")
@_shared.plot_option
@_shared.json_option
def command(
    file: Path,
    predict: Path | None,
    save: Path | None,
    plot: Path | None,
    as_json: bool,
    **options: Any,
) -> None:
    """A mixture of skewed or heavy-tailed components. Of several G or families, BIC chooses one."""
    from simstudy import files, mixture, style

    _shared.check_outputs([save, plot], [file, predict])
    new_rows = _shared.read_table(predict, options | {"sheet": None})
    table = _shared.read_table(file, options)
    result = mixture.fit(table, **options)
    new = None
    if predict:
        try:
            new = result.classify(new_rows, sequence=options["sequence"], time=options["time"])
        except InputError as error:
            raise InputError(f"{predict}: {error}") from None
    if save:
        files.write_table((new or result).to_frame(), save)
    if plot:
        style.save(result.plot(), plot)
    if as_json:
        _shared.echo_json(
            result.to_dict() | ({"predicted": new.classes() | {"notes": new.notes}} if new else {})
        )
        return
    _echo(result)
    if new:
        title = f"New rows: {len(new.labels):,}" + ("; --save has all" if len(new.labels) > MOST_ROWS else "")
        _shared.echo_table(new.to_frame().head(MOST_ROWS), title, index=False)
    if notes := (*result.notes, *(new.notes if new else ())):
        click.echo("\n" + "\n".join(notes))


def _echo(result: "MixtureFit") -> None:
    chain = ", Markov labels" * result.markov
    click.echo(f"{result.family} mixture{chain}: g = {result.g}, N = {result.n_obs:,}")
    click.echo(f"Variables: {listing(result.data.names, MOST_ROWS)}")
    scores = f"log-likelihood {result.loglik:.3f}, AIC {result.aic:.2f}, BIC {result.bic:.2f}"
    click.echo(f"{scores}, {result.n_params:,} parameters")
    dropped = f", of which {result.dropped_starts:,} collapsed" * bool(result.dropped_starts)
    ending = "Converged" if result.converged else "DID NOT CONVERGE"
    click.echo(f"{ending}, from the best of {result.starts:,} starts and variations{dropped}.")
    if result.tail:
        click.echo("Tails: " + ", ".join(f"{name} = {value:.4g}" for name, value in result.tail.items()))
    if len(result.tried) > 1:
        _echo_candidates(result.candidates)
    for title, table in result.tables().items():
        _shared.echo_table(table, title)


def _echo_candidates(candidates: "pd.DataFrame") -> None:
    fitted = candidates[candidates.failure.isna()].drop(columns="failure")
    shown = fitted.assign(**{name: fitted[name].map("{:.2f}".format) for name in ("loglik", "aic", "bic")})
    _shared.echo_table(shown, "Models, best BIC first", index=False)
    for failed in candidates.dropna(subset="failure").itertuples():
        click.echo(f"No fit for {failed.family}, g = {failed.g}: {failed.failure}")
