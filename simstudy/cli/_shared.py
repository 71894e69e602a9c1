"""The options and the output that commands have in common, so that they all look alike."""

import json
import math
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import click

from simstudy.errors import InputError
from simstudy.style import check_figure_path

INPUT = click.Path(exists=True, dir_okay=False, path_type=Path)
OUTPUT = click.Path(dir_okay=False, path_type=Path)


def names(context: click.Context, parameter: click.Parameter, value: str | None) -> list[str] | None:
    """Split an option's value at its commas."""
    return None if value is None else [name.strip() for name in value.split(",") if name.strip()]


def _figure_path(context: click.Context, parameter: click.Parameter, value: Path | None) -> Path | None:
    if value:
        check_figure_path(value)
    return value


file_argument = click.argument("file", type=INPUT)
design_arguments = click.argument("words", nargs=-1, metavar="[PRESET | FILE] [KEY=VALUE]...")
columns_option = click.option("--columns", metavar="A,B,...", callback=names, help="Use only these columns.")
n_obs_option = click.option(
    "--n-obs", type=int, metavar="N", help="FILE is a covariance or correlation matrix of N observations."
)
edges_option = click.option(
    "--edges", metavar="FILE|PAIRS", help="Correlated residuals: a file, or pairs such as 'x1~~x2, x3~~x5'."
)
seed_option = click.option(
    "--seed", type=click.IntRange(0), default=0, show_default=True, help="Random seed."
)
plot_option = click.option(
    "--plot", type=OUTPUT, metavar="FILE", callback=_figure_path, help="Save a figure as PDF, SVG or PNG."
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")


def design_and_overrides(words: tuple[str, ...]) -> tuple[str | None, tuple[str, ...]]:
    """Tell the preset or file, which may be left out, from the overrides after it."""
    if words and (Path(words[0]).exists() or not ("=" in words[0] or words[0].startswith("~"))):
        return words[0], words[1:]
    return None, words


def check_outputs(outputs: Iterable[Path | None], inputs: Iterable[Path | str | None]) -> None:
    """Keep outputs off the inputs, and off each other. `inputs` may hold text that names no file."""
    chosen, read = [*filter(None, outputs)], [*filter(os.path.isfile, filter(None, inputs))]
    for place, path in enumerate(chosen):
        if path.exists() and any(map(path.samefile, read)):
            raise InputError(f"saving to {path} would overwrite the input; choose another name")
        if path.resolve() in [other.resolve() for other in chosen[:place]]:
            raise InputError(f"two outputs would both be saved to {path}; give each its own name")


def echo_json(result: Any) -> None:
    """Print strict JSON: arrays become lists, tables lists of rows, and NaN or infinity null."""
    click.echo(json.dumps(_jsonable(result), ensure_ascii=False))


def _jsonable(value: Any) -> Any:
    if hasattr(value, "columns"):
        return _jsonable(value.to_dict("records"))
    if hasattr(value, "tolist"):
        return _jsonable(value.tolist())
    if isinstance(value, dict):
        return {str(key): _jsonable(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_jsonable(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def echo_table(table: Any, title: str = "", *, index: bool = True, digits: int = 4) -> None:
    """Print a DataFrame under a title, to `digits` significant digits."""
    text = table.to_string(index=index, na_rep="", float_format=lambda value: f"{value:.{digits}g}")
    click.echo(f"\n{title}\n{text}" if title else text)
