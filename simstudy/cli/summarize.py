"""`simstudy summarize`"""

import re
from pathlib import Path
from typing import Any

import click

from simstudy.cli import _shared
from simstudy.errors import InputError

_PADDED = re.compile(r"^0\d|\.\d+0$")


@click.command("summarize")
@_shared.file_argument
@click.option("--estimate", required=True, metavar="COL", help="The column of estimates.")
@click.option("--true", required=True, metavar="VALUE|COL", help="The true value, or its column.")
@click.option("--se", metavar="COL", help="The column of standard errors.")
@click.option("--df", metavar="VALUE|COL", help="The degrees of freedom of t intervals, or their column.")
@click.option("--lower", metavar="COL", help="The column of the intervals' lower limits.")
@click.option("--upper", metavar="COL", help="The column of the intervals' upper limits.")
@click.option("--parameter", metavar="COL", help="The column that names the parameters.")
@click.option("--by", multiple=True, metavar="COL", help="Group by this column. Repeat it, or use commas.")
@click.argument("more_by", nargs=-1, metavar="")
@click.option("--method", metavar="COL", help="The column that names the methods.")
@click.option("--reference", metavar="VALUE", help="Compare the other methods with this one.")
@click.option("--replicate", metavar="COL", help="The column by which methods are paired.")
@click.option("--complete-cases", is_flag=True, help="Use only replicates in which every method succeeded.")
@click.option("--level", default=0.95, show_default=True, help="The level of the intervals, for coverage.")
@_shared.format_options
@_shared.table_option("--save", "the table")
@_shared.json_option
def command(
    file: Path,
    true: str,
    df: str | None,
    by: tuple[str, ...],
    more_by: tuple[str, ...],
    save: Path | None,
    as_json: bool,
    **options: Any,
) -> None:
    """Measure bias, MSE and coverage in any table of estimates.

    \b
        simstudy summarize estimates.csv --estimate est --se se --true 0.5 --by method
    """
    from simstudy.api.summarize import summarize
    from simstudy.data.names import matches
    from simstudy.files import write_table
    from simstudy.reporting import console

    if more_by and not by:
        raise InputError(f"unexpected {more_by[0]!r}: give one file, and put --by before grouping columns")
    _shared.check_outputs([save], [file])
    typed = [*by, *more_by]
    labels = [*typed, *(name for each in typed for name in _shared.split(each))]
    labels += [options[name] for name in ("method", "parameter") if options[name]]
    data = _shared.read_table(file, options, text=labels)
    data = data.reset_index() if data.index.name and data.index.name not in data.columns else data
    known = list(data.columns)
    for name in {known[i] for label in labels for i in matches(label, list(map(str, known)))}:
        if known.count(name) == 1:
            data[name] = _numbers_if_unchanged(data[name])
    groups = [name for each in typed for name in ([each] if each in known else _shared.split(each))]
    for name, given in (("true", true), ("df", df)):
        options[name] = given if given is None or given in known else _number_or_name(given)
    result = summarize(data, by=groups, **options)
    if save:
        write_table(_for_print(result) if save.suffix.lower() in (".md", ".tex") else result, save)
    if as_json:
        _shared.echo_json(result)
    else:
        click.echo(console.estimates(result))


def _for_print(result: Any) -> Any:
    """The table with its measures in words."""
    from simstudy.reporting.labels import measure_label

    worded = result.assign(measure=[measure_label(name, kind=name) for name in result["measure"]])
    worded.attrs["labels"] = result.columns.get_loc("measure") + 1
    return worded


def _number_or_name(typed: str) -> float | str:
    try:
        return float(typed)
    except ValueError:
        return typed


def _numbers_if_unchanged(labels: Any) -> Any:
    """A column of labels as numbers, unless that would alter or merge any, as with 1.10 or 007."""
    import pandas as pd

    texts = labels.dropna().unique()
    numbers = pd.to_numeric(pd.Series(texts), errors="coerce")
    if numbers.isna().any() or numbers.duplicated().any() or any(map(_PADDED.search, map(str, texts))):
        return labels
    return labels.map(dict(zip(texts, numbers, strict=True)))
