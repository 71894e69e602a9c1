"""Finding out what a design still needs, without computing or writing anything."""

from collections.abc import Mapping, Sequence

from simstudy.engine.design.cells import Design
from simstudy.engine.design.study import Settings
from simstudy.engine.execution import schedule
from simstudy.engine.execution.executors.local import LocalPool
from simstudy.engine.execution.runner import Runner
from simstudy.engine.execution.schedule import lacking
from simstudy.engine.execution.simulate import Piece, Simulator
from simstudy.engine.store.replicates import Store
from simstudy.engine.store.schema import Labeller, design_table
from simstudy.engine.store.writer import Writer
from simstudy.workflow.rounds import replicate


class _Lacking(Exception):
    """Carries the cells whose next round is not stored."""


class _Survey(Runner):
    """Follows the rounds of a run through the stored rows, and stops where it would have to compute."""

    def complete(self, pieces: Sequence[Piece]) -> None:
        if left := lacking(self.design, pieces, self.writer.ledger):
            raise _Lacking({piece.cell for piece in left})


def outstanding(design: Design, columns: Mapping[str, str], store: Store) -> list[Piece]:
    """The work that is left. With `precision`, that is all up to the cap in each cell not yet settled."""
    whole = schedule.whole(design)
    if design.precision is None:
        return lacking(design, whole, store.ledger)
    writer = Writer(store, Labeller(design_table(design)), "survey")
    survey = _Survey(
        design, Simulator(design.study, design.seed, columns), writer, LocalPool(1, threads=True), False
    )
    unsettled: set[Settings] = set()
    while True:
        try:
            replicate(survey, [piece for piece in whole if piece.cell not in unsettled])
            return lacking(design, [piece for piece in whole if piece.cell in unsettled], store.ledger)
        except _Lacking as stop:
            unsettled |= stop.args[0]
