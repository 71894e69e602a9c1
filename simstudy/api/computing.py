"""Computing what is missing of a share of a design: all of it, a shard's, or a Slurm task's."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from simstudy import atomic
from simstudy.api.rounds import first_rounds, follow
from simstudy.engine.execute import interrupts
from simstudy.engine.execute.runner import Runner
from simstudy.engine.spans import Span

log = logging.getLogger("simstudy")


def compute_share(share: Sequence[Span], runner: Runner) -> list[Span]:
    """Compute the share's missing rows, round by round. Return its spans at their final length."""
    finished, waiting = list[Span](), first_rounds(runner.design, share)
    while True:
        settled, waiting = follow(runner.design, waiting, runner.store, runner.pool)
        finished += settled
        if not waiting:
            return finished
        runner.complete(waiting)


@contextmanager
def resumable(run: Path) -> Iterator[None]:
    """Say how to go on after a signal, a full disk or a read-only folder."""
    try:
        with interrupts.watching(), atomic.explained(run):
            yield
    except (KeyboardInterrupt, interrupts.Terminated):
        log.warning(f"Stopped. Finished work is saved in {run}; run the same command again to go on.")
        raise
