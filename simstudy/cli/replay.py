"""`simstudy replay`"""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from simstudy.cli import _shared
from simstudy.errors import InputError

if TYPE_CHECKING:
    from simstudy.api.replay import Replay

_VERDICTS = {
    True: "The results equal the stored rows.",
    False: "The results DIFFER from the stored rows.",
    None: "This replicate is not stored, so there is nothing to compare.",
}


@click.command("replay")
@click.argument("run", type=click.Path(path_type=Path))
@click.argument("words", nargs=-1, metavar="[CELL_ID] [AXIS=LEVEL]...")
@click.option("--cell", "cell_id", metavar="CELL_ID", help="The cell's id, or the start of it.")
@click.option(
    "--replicate", "-r", type=int, help="Its number, from 0.  [default: the first that failed, or 0]"
)
@click.option("--study", type=_shared.INPUT, help="The study's file, if it has moved.")
@_shared.json_option
def command(
    run: Path,
    words: tuple[str, ...],
    cell_id: str | None,
    replicate: int | None,
    study: Path | None,
    as_json: bool,
) -> None:
    """Compute one replicate again, with its data and any traceback.

    \b
        simstudy replay runs/mine N=100 method=welch --replicate 17
    """
    from simstudy.api.replay import replay

    named = [word.split("=", 1) if "=" in word else ["cell_id", word] for word in words]
    where = {name.removeprefix("grid."): level for name, level in named}
    if sum(name == "cell_id" for name, _ in named) > 1:
        raise InputError("give one cell id, settings as AXIS=LEVEL, and the replicate as --replicate N")
    if "replicate" in where:
        replicate = click.INT(where.pop("replicate"))
    if where.get("study", "").endswith(".py"):
        study = Path(where.pop("study"))
    found = replay(run, where.pop("cell_id", cell_id), replicate, where=where, study=study)
    if as_json:
        _echo_json(found)
    else:
        _echo(found)


def _echo(found: "Replay") -> None:
    from simstudy.data.cells import shown
    from simstudy.data.display import aligned
    from simstudy.engine.design.axes import config_name

    settings = ", ".join(
        f"{config_name(name)}={shown(level)}" for name, level in found.settings.items() if level is not None
    )
    click.echo(f"cell {found.cell_id}, replicate {found.replicate}\n{settings}")
    click.echo(f"\ndata\n{found.data!r}")
    rows = found.rows.dropna(axis="columns", how="all")
    if found.matches:
        rows = rows.drop(columns="matches", errors="ignore")
    click.echo(f"\nresults\n{aligned(rows, '.8g', index=False)}")
    for text in dict.fromkeys(filter(None, found.tracebacks)):
        click.echo(f"\n{text.rstrip()}")
    click.echo(f"\n{_VERDICTS[found.matches]}")


def _echo_json(found: "Replay") -> None:
    rows = found.rows.assign(traceback=found.tracebacks)
    plain = {name: getattr(found, name) for name in ("cell_id", "replicate", "settings", "matches")}
    data = found.data._asdict() if hasattr(found.data, "_asdict") else found.data
    _shared.echo_json({**plain, "data": data, "rows": rows})
