"""Monte Carlo simulation studies, and checks and fits of your own data."""

import logging
import sys
from typing import NoReturn

import click

from simstudy import __version__
from simstudy.cli._group import group
from simstudy.errors import InputError

command = click.version_option(__version__, prog_name="simstudy")(group(__name__, __doc__))


def main(arguments: list[str] | None = None) -> None:
    """Exit with status 0 when the command did its job, and 2 for bad input or an unusable file."""
    logging.basicConfig(format="%(message)s")
    logging.getLogger("simstudy").setLevel(logging.INFO)
    try:
        command(arguments, prog_name="simstudy")
    except InputError as error:
        _fail(str(error))
    except OSError as error:
        _fail(f"{error.filename}: {error.strerror}" if error.filename else str(error))


def _fail(message: str) -> NoReturn:
    click.echo(f"Error: {message}", err=True)
    sys.exit(2)
