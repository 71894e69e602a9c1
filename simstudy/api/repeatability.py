"""Judging the experiment of `trial.py`: replicates must come out alike again, yet differ from each other."""

from collections import defaultdict
from collections.abc import Sequence

from simstudy.api.comparison import REMEDIES, Row, advice_on, are_close, differences
from simstudy.engine.design.study import Settings, Study, place
from simstudy.engine.simulate.observation import Draws, Observed
from simstudy.errors import InputError, listing

_TOLERANCE = 1e-9
_ROWS_COMPARED = 100
_AGAIN = "when it was computed again, in another process and order"


class Unrepeatable(InputError):
    """The study's replicates depend on each other, or cannot be computed again."""


def require_agreement(study: Study, first: Sequence[Observed], second: Sequence[Observed]) -> None:
    """Refuse a study whose results or data differ between two computations of the same blocks."""
    opening, rows_again = f"the study {study.name} is not repeatable", _rows(second)
    examples: dict[str, str] = {}
    for (cell, arm, start), rows in _rows(first).items():
        again = rows_again[cell, arm, start]
        for row, name in differences(rows, again, _TOLERANCE, study.volatile):
            both = f"{name} = {rows[row].get(name)!r:.100}, but {again[row].get(name)!r:.100}"
            examples.setdefault(name, f"replicate {start + row}{place(cell, arm)} gave {both} {_AGAIN}.")
    if examples:
        name, *others = examples
        also = f" The same goes for {listing(others)}." if others else ""
        raise Unrepeatable(f"{opening}: {examples[name]}{also} {advice_on([*examples], study.volatile)}")

    # A result that is true or false often agrees by chance, but the data would not.
    draws_again = _draws(second)
    for (cell, block), draw in _draws(first).items():
        numbers = draws_again[cell, block].numbers if (cell, block) in draws_again else []
        if draw.numbers and numbers and not are_close(draw.numbers, numbers, _TOLERANCE):
            where = f"replicate {block * study.block(cell)}{place(cell)}"
            raise Unrepeatable(f"{opening}: `generate` gave other data for {where} {_AGAIN}. {REMEDIES}")


def require_variety(study: Study, observed: Sequence[Observed]) -> None:
    """Refuse a study that leaves `rng` alone, and whose data and results are the same in every replicate."""
    succeeded = [rows[0] for rows in _rows(observed).values() if rows[0]["error"] is None]
    if succeeded and not shows_variety(study, observed):
        names = [name for name in succeeded[0] if name not in ("error", "warning", *study.volatile)]
        raise Unrepeatable(
            f"the study {study.name} gives the same data and the same {listing(names)} in every replicate, "
            "so its draws are all the same. Draw from `rng`, pass `rng=rng` to a function in R, and set no "
            "seed inside the study's functions. For a study that draws nothing, set replicates=1."
        )


def shows_variety(study: Study, observed: Sequence[Observed]) -> bool:
    """Whether some cell has drawn from `rng`, or has had two blocks with different data or results."""
    marks = defaultdict(set)
    for each in observed:
        for (cell, _), draw in each.draws.items():
            marks[cell].add(draw.mark)
    if not marks or any(None in each or len(each) > 1 for each in marks.values()):
        return True
    first_rows: dict[tuple[Settings, Settings], list[Row]] = {}
    for (cell, arm, _), rows in _rows(observed).items():
        earlier = first_rows.setdefault((cell, arm), rows)
        if any(differences(earlier[: len(rows)], rows[: len(earlier)], _TOLERANCE, study.volatile)):
            return True
    return False


def _rows(observed: Sequence[Observed]) -> dict[tuple[Settings, Settings, int], list[Row]]:
    """The first rows of each block, by its cell, arm and first replicate."""
    found = {}
    for each in observed:
        row = 0
        for cell, (arm,), start, stop in each.batch.spans:
            found[cell, arm, start] = each.batch.table.slice(
                row, min(stop - start, _ROWS_COMPARED)
            ).to_pylist()
            row += stop - start
    return found


def _draws(observed: Sequence[Observed]) -> Draws:
    return {block: draw for each in observed for block, draw in each.draws.items()}
