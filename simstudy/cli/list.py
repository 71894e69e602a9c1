"""`simstudy list`"""

import click


@click.command("list")
def command() -> None:
    """List the preset designs."""
    from simstudy.engine.design.presets import presets

    for name, description in presets().items():
        click.echo(f"{name:<16}{description}")
