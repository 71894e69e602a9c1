"""`simstudy status`"""

import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import click

from simstudy.cli import _shared

if TYPE_CHECKING:
    from simstudy.api.status import Status

_MOST_SHOWN = 5


@click.command("status")
@click.argument("run", type=click.Path(path_type=Path))
@_shared.json_option
def command(run: Path, as_json: bool) -> None:
    """Show the done, missing and failed work of a run."""
    from simstudy.api.status import status

    state = status(run)
    if not as_json:
        click.echo("\n".join(_lines(state)))
        return
    names = ("finished", "rows", "done", "missing", "failed", "queued_tasks", "queued_rows")
    totals = {name: getattr(state, name) for name in names}
    unusable = {str(path): reason for path, reason in state.unusable.items()}
    _shared.echo_json({**totals, "unusable": unusable, "groups": state.groups})


def _lines(state: "Status") -> Iterator[str]:
    from simstudy.api.status import by_error, never_succeeded

    groups, most = state.groups, "at most " if state.precision and not state.finished else ""
    lacking = groups[groups["missing"] > 0]
    cells = groups["cell_id"].nunique()
    yield f"{state.path} is {'finished' if state.finished else 'not finished'}."
    yield f"  cells    {cells - lacking['cell_id'].nunique():,} of {cells:,} complete"
    yield f"  done     {state.done:,} of {most}{state.rows:,} rows ({100 * state.done // state.rows}%)"
    yield f"  missing  {most}{state.missing:,}"
    yield f"  failed   {state.failed:,}"
    if state.queued_tasks:
        rest = state.missing - state.queued_rows
        others = f"; the other {rest:,} are not submitted" if rest else ""
        yield f"  queued   {state.queued_rows:,} rows in {state.queued_tasks:,} Slurm task(s){others}"
    if len(lacking):
        yield "\nMissing:"
        shown = lacking.head(_MOST_SHOWN)
        for name, count in zip(state.describe(shown), shown["missing"], strict=True):
            yield f"  {name}: {most}{count:,}"
        if len(lacking) > len(shown):
            yield f"  and {len(lacking) - len(shown):,} more"
    if message := never_succeeded(state):
        yield f"\n{message}"
    if len(failing := groups[(groups["failed"] > 0) & (groups["failed"] < groups["replicates"])]):
        yield "\n" + by_error(state, failing, "Some replicates failed, the first of them with:")
    for path, reason in state.unusable.items():
        yield f"\n{path} {reason}. The next run sets it aside."
    if not state.finished:
        what = "finish" if state.missing else "summarise"
        here = f", or: simstudy run {shlex.quote(str(state.path))}"
        on_slurm = ". That submits to Slurm only what is not still queued."
        submitted = state.missing and (state.path / "slurm").is_dir()
        yield f"\nTo {what} it, run its command again{on_slurm if submitted else here}"
