"""How long work takes: by the study's estimate at first, and by the clock as timings come in."""

import time
from collections import defaultdict, deque
from collections.abc import Iterable
from statistics import median

from simstudy.engine.design.study import Settings, Study
from simstudy.engine.execution.simulate import Piece, Timing

_GUESS_SECONDS = 1e-3
_Job = tuple[Settings, int]
"""A cell, and how many of its arms are run together."""


class Costs:
    """Calling it gives the seconds that a piece will take on one core. `left` is all that lies ahead."""

    def __init__(self, study: Study) -> None:
        self.study = study
        self.measured = False
        self._estimates: dict[tuple[Settings, tuple[Settings, ...]], float] = {}
        self._factors: dict[_Job, float] = {}  # seconds taken for each second estimated
        self._timed: set[_Job] = set()
        self._recent: deque[float] = deque(maxlen=15)
        self._usual = 1.0
        self._ahead: dict[_Job, float] = defaultdict(float)
        self.left, self._stale_at = 0.0, 0.0

    def estimate(self, piece: Piece) -> float:
        """The cost by the design alone, on which every process agrees."""
        which = piece.cell, piece.arms
        if which not in self._estimates:
            cost = self.study.cost(*which) if self.study.cost else _GUESS_SECONDS * len(piece.arms)
            self._estimates[which] = max(cost, 1e-9)
        return self._estimates[which] * (piece.stop - piece.start)

    def __call__(self, piece: Piece) -> float:
        return self.estimate(piece) * self._factors.get(_job(piece), self._usual)

    def observe(self, timing: Timing) -> None:
        """A cell's first timing may include compiling, so it does not overrule a study's own estimate."""
        job, estimate = _job(timing.piece), self.estimate(timing.piece)
        factor = max(timing.seconds, 1e-9) / estimate
        if job in self._timed or (self.measured and not self.study.cost):
            self._factors[job] = factor
        self._timed.add(job)
        if self.measured:
            self._recent.append(factor)
            self._usual = median(self._recent)
        self.measured = True
        self._ahead[job] -= estimate

    def expect(self, pieces: Iterable[Piece]) -> None:
        """Say what work lies ahead."""
        self._ahead = defaultdict(float)
        for piece in pieces:
            self._ahead[_job(piece)] += self.estimate(piece)
        self.update(now=True)

    def update(self, *, now: bool = False) -> None:
        """Add up what is left, unless that would take over a fiftieth of the time."""
        if (began := time.monotonic()) >= self._stale_at or now:
            factor, usual = self._factors.get, self._usual
            self.left = sum(ahead * factor(job, usual) for job, ahead in self._ahead.items() if ahead > 0)
            self._stale_at = began + 50 * (time.monotonic() - began)


def _job(piece: Piece) -> _Job:
    return piece.cell, len(piece.arms)
