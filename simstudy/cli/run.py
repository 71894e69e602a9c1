"""`simstudy run`"""

import click

from simstudy.cli import _shared


@click.command("run")
@_shared.design_arguments
@click.option("--dry-run", is_flag=True, help="Check the design and say how long it would take.")
def command(words: tuple[str, ...], dry_run: bool) -> None:
    """Run a study, or whatever is missing of it.

    The default preset is `paper`. Override any key of the design, as in

    \b
        simstudy run quick grid.N=100,200 replicates=5000 out=runs/mine
    """
    from simstudy.workflow.preparing import prepare
    from simstudy.workflow.running import execute

    design, options = prepare(*_shared.design_and_overrides(words), {})
    run = execute(design, options)
    if run.finished:
        _shared.echo_table(run.summary.head(40), index=False)
