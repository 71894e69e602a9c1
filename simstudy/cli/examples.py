"""`simstudy examples`"""

import runpy
import shutil
from pathlib import Path

import click

_PACKAGE = Path(__file__).parents[1]
_INSTALLED = _PACKAGE / "example_files"
_EXAMPLES = _INSTALLED if _INSTALLED.is_dir() else _PACKAGE.parent / "examples"


@click.command("examples")
def command() -> None:
    """Write the files that the docs' examples use.

    They go in the folders examples and data, here. A file that exists already is left as it is.
    """
    Path("examples").mkdir(exist_ok=True)
    for source in [*_EXAMPLES.glob("*.py"), *_EXAMPLES.glob("*.yaml")]:
        if not Path("examples", source.name).exists():
            shutil.copyfile(source, Path("examples", source.name))
    runpy.run_path(str(_EXAMPLES / "make_data.py"), run_name="__main__")
    click.echo("The studies are in examples/, and the data in data/. Try: simstudy run examples/ttest.py")
