"""The options and the output that commands have in common, so that they all look alike."""

import json
import os
from collections.abc import Iterable, Sequence
from functools import reduce
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from simstudy import style
from simstudy.errors import InputError

if TYPE_CHECKING:
    from simstudy.result import Result

INPUT = click.Path(exists=True, dir_okay=False, path_type=Path)
OUTPUT = click.Path(dir_okay=False, path_type=Path)


def split(typed: str) -> list[str]:
    """The values in text that separates them with commas."""
    return [each.strip() for each in typed.split(",") if each.strip()]


def list_option(name: str, **settings: Any) -> Any:
    """An option whose values are separated by commas, or given by repeating it. None if it is left out."""

    def values(
        context: click.Context, parameter: click.Parameter, typed: tuple[str, ...]
    ) -> list[str] | None:
        return split(",".join(typed)) if typed else None

    return click.option(name, multiple=True, callback=values, **{"metavar": "A,B,...", **settings})


def table_option(name: str, what: str) -> Any:
    """An option that names a file to save a table in."""

    def checked(context: click.Context, parameter: click.Parameter, path: Path | None) -> Path | None:
        if path:
            from simstudy.files import check_table_path

            check_table_path(path)
        return path

    return click.option(name, type=OUTPUT, metavar="FILE", callback=checked, help=f"Save {what}.")


def _figure_path(context: click.Context, parameter: click.Parameter, value: Path | None) -> Path | None:
    if value:
        style.check_figure_path(value)
    return value


file_argument = click.argument("file", type=INPUT)
columns_option = list_option("--columns", help="Use only these columns. A:B is every column from A to B.")
n_obs_option = click.option(
    "--n-obs", type=int, metavar="N", help="FILE is a covariance or correlation matrix of N observations."
)
edges_option = click.option(
    "--edges",
    multiple=True,
    metavar="FILE|PAIRS",
    help="Correlated residuals: a file, or pairs such as 'x1~~x2, x3~~x5'.",
)
seed_option = click.option(
    "--seed", type=click.IntRange(0), default=0, show_default=True, help="Random seed."
)
plot_option = click.option(
    "--plot", type=OUTPUT, metavar="FILE", callback=_figure_path, help="Save a figure as PDF, SVG or PNG."
)
missing_option = click.option(
    "--missing",
    default="auto",
    show_default=True,
    metavar="HOW",
    help="auto uses incomplete rows too; pairwise assumes gaps by chance; listwise drops the rows.",
)
weights_option = click.option(
    "--weights", metavar="COL", help="The column of sampling weights, or none.  [default: an SPSS file's own]"
)
cluster_option = click.option("--cluster", metavar="COL", help="The column that names each row's cluster.")
model_option = click.option("--model", metavar="FILE|TEXT", help="A model in lavaan's syntax.")
json_option = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")


def together(*options: Any) -> Any:
    """One decorator that adds several options, in this order."""
    return lambda command: reduce(lambda made, option: option(made), reversed(options), command)


# A design, its overrides, and Hydra's options for finding it.
design_arguments = together(
    click.argument("words", nargs=-1, metavar="[PRESET | FILE] [KEY=VALUE]..."),
    click.option("--config-dir", "-cd", metavar="FOLDER", help="A folder of your designs and config groups."),
    click.option("--config-name", "-cn", metavar="NAME", help="The design NAME.yaml, there or here."),
)
# How the file is written. `read_table` takes these.
format_options = together(
    list_option("--na", metavar="CODES", help="Codes for a missing value, as in --na=-99,999; or none."),
    click.option("--header/--no-header", default=None, help="Whether the first row names the columns."),
    click.option("--encoding", metavar="NAME", help="The text's encoding, such as cp1251 or shift_jis."),
    click.option("--sep", metavar="MARK", help="What separates the cells: a character, tab or space."),
    click.option("--decimal", metavar="MARK", help="The decimal mark: . or ,"),
    click.option("--skip", type=int, metavar="N", help="Skip the first N lines of the file."),
    click.option("--sheet", metavar="NAME", help="The sheet of a workbook, by name or by number from 1."),
)
# For a command that analyses rows of observations.
observation_options = together(
    columns_option, list_option("--exclude", help="Leave out these columns or ranges."), format_options
)
# For a command that takes either observations or a matrix.
reading_options = together(
    n_obs_option,
    click.option("--matrix", metavar="KIND", help="With --n-obs: FILE holds a correlation or covariance."),
    observation_options,
)


def read_table(file: Path | None, options: dict[str, Any], **more: Any) -> Any:
    """Read `file` into a DataFrame (None without a file), removing the format's keys from `options`.

    What stays in `options` are keywords of the command's Python function. That includes `na`.
    """
    from simstudy import files

    written = {name: options.pop(name) for name in ("header", "encoding", "sep", "decimal", "skip", "sheet")}
    return files.read_table(file, na=options["na"], **written, **more) if file else None


def design_and_overrides(words: tuple[str, ...]) -> tuple[str | None, tuple[str, ...]]:
    """Tell the preset or file, which may be left out, from the overrides after it."""
    if words and (Path(words[0]).exists() or not ("=" in words[0] or words[0].startswith("~"))):
        return words[0], words[1:]
    return None, words


def read_edges(typed: Sequence[str]) -> list[Any]:
    """The edges of every `--edges` together."""
    from simstudy import files

    # Pairs in lavaan's syntax are read as one text, so that a label that two of them share is noticed.
    inline = [each for each in typed if "~~" in each and not os.path.exists(each)]  # noqa: PTH110
    sources = [*(each for each in typed if each not in inline), "\n".join(inline)]
    return [pair for each in sources for pair in files.read_edges(each)]


def check_outputs(outputs: Iterable[Path | None], inputs: Iterable[Path | str | None]) -> None:
    """Refuse an output that would overwrite an input or another output.

    `inputs` may hold text that names no file.
    """
    chosen, read = [*filter(None, outputs)], [*filter(os.path.isfile, filter(None, inputs))]
    for place, path in enumerate(chosen):
        if path.exists() and any(map(path.samefile, read)):
            raise InputError(f"saving to {path} would overwrite the input; choose another name")
        if path.resolve() in [other.resolve() for other in chosen[:place]]:
            raise InputError(f"two outputs would both be saved to {path}; give each its own name")


def show(result: "Result", plot: Path | None, as_json: bool) -> None:
    """Save a result's figure if `plot` names a file, and print the result."""
    if plot:
        style.save(result.plot(), plot)
    if as_json:
        echo_json(result.to_dict())
    else:
        click.echo(result)


def echo_json(result: Any) -> None:
    """Print strict JSON: arrays become lists, tables lists of rows, NaN null, and other objects text."""
    from simstudy.result import jsonable

    click.echo(json.dumps(jsonable(result), ensure_ascii=False, default=repr))
