"""The options that say how to read a model, which `check` and `fit sem` share."""

from typing import Any

import click

from simstudy.cli import _shared

_OPTIONS = (
    _shared.list_option("--group-equal", help="What is equal across groups, such as loadings,intercepts."),
    click.option("--std-lv", is_flag=True, help="Fix each factor's variance at 1, not its first loading."),
    click.option("--orthogonal", is_flag=True, help="Make factors uncorrelated, unless the model says so."),
    click.option("--growth", is_flag=True, help="Free the factors' means, and fix the intercepts at 0."),
)


def lavaan_options(command: Any) -> Any:
    for option in reversed(_OPTIONS):
        command = option(command)
    return command
