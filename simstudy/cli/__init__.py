"""Monte Carlo simulation studies, and checks and fits of your own data."""

import atexit
import gc
import io
import logging
import sys
from typing import NoReturn

import click

from simstudy import __version__
from simstudy.cli._group import group
from simstudy.engine.execute import interrupts, launch
from simstudy.errors import InputError, on_command_line

command = click.version_option(__version__, prog_name="simstudy")(group(__name__, __doc__))


def main(arguments: list[str] | None = None) -> None:
    """Exit with 0 on success, 1 if every row failed, 2 for bad input, 130 on Ctrl-C and 143 on SIGTERM."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # Windows would write files and pipes in its code page
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    if arguments is None:  # so this process is the command, and not a caller's program
        _prepare_process()
    logging.basicConfig(format="%(message)s")
    logging.getLogger("simstudy").setLevel(logging.INFO)
    before = on_command_line.set(True)
    try:
        with interrupts.watching():
            status = command(arguments, prog_name="simstudy", standalone_mode=False)
    except click.ClickException as error:
        error.show()
        sys.exit(error.exit_code)
    except InputError as error:
        _fail(str(error))
    except OSError as error:
        _fail(f"{error.filename}: {error.strerror}" if error.filename else str(error))
    except MemoryError:
        _fail("memory ran out. Use fewer workers, a smaller problem or a larger machine.")
    except (KeyboardInterrupt, click.Abort):
        status = 130
    finally:
        on_command_line.reset(before)
    sys.exit(status or 0)


def _prepare_process() -> None:
    """Get ready for workers, or else spare the searches for garbage, a quarter of a short command's time."""
    runs_a_study = sys.argv[1:2] in (["run"], ["plan"], ["replay"]) and "--help" not in sys.argv
    is_our_program = sys.argv[0].removesuffix("/__main__.py").endswith("simstudy")
    if not runs_a_study:  # a study may hold large arrays in cycles
        gc.set_threshold(200_000)
    elif is_our_program:
        launch.make_forkable()
    else:
        launch.start_server()
    atexit.register(gc.freeze)


def _fail(message: str) -> NoReturn:
    click.echo(f"Error: {message}", err=True)
    sys.exit(2)
