"""`simstudy.run`. The steps of a run are in `execution.py`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal, Unpack, overload

from simstudy.engine.execute import launch

if TYPE_CHECKING:
    from simstudy.api.preparing import DesignKeys
    from simstudy.summary.run import Run

Overrides = str | Sequence[str]


@overload
def run(
    design: Any = None,
    *overrides: Overrides,
    progress: bool = True,
    multirun: Literal[False] = False,
    **settings: Unpack[DesignKeys],
) -> Run: ...
@overload
def run(
    design: Any = None,
    *overrides: Overrides,
    progress: bool = True,
    multirun: Literal[True],
    **settings: Unpack[DesignKeys],
) -> list[Run]: ...
def run(
    design: Any = None,
    *overrides: Overrides,
    progress: bool = True,
    multirun: bool = False,
    **settings: Unpack[DesignKeys],
) -> Run | list[Run]:
    """Run a design, or whatever is missing of it, and summarise it.

    Args:
        design: A preset's name, a YAML or Python file, a config as a dict, or a study object.
        overrides: As on the command line, such as `"grid.N=100,200"`.
        progress: Whether to show a progress bar on standard error.
        multirun: Make a run for each value that is swept outside the grid, as by `"seed=1,2"`, and list them.
        settings: Top-level keys of the config, such as `out="runs/mine"` or `grid={"N": [100, 200]}`.
            Also Hydra's `config_dir` and `config_name`.

    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as out:
    ...     run("quick", replicates=10, out=out, report=False, progress=False).computed
    360
    """
    launch.start_server()  # first, so that it imports its libraries while this process does
    from simstudy.api.execution import run_design
    from simstudy.api.preparing import prepare, prepare_each

    prepared = (
        prepare_each(design, overrides, settings) if multirun else [prepare(design, overrides, settings)]
    )
    runs = []
    for checked, options in prepared:
        with run_design(checked, options, progress=progress) as done:
            runs.append(done)
    return runs if multirun else runs[0]
