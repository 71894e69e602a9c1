"""How long work takes: by the study's estimate at first, and by the clock as timings come in."""

import time
from collections import defaultdict, deque
from collections.abc import Iterable
from statistics import median

from simstudy.engine.design.study import Study, key
from simstudy.engine.execution.simulate import Piece

_GUESS_SECONDS = 1e-3
_Kind = tuple[str, int]
"""A cell's id, and how many of its arms are run together."""


class Costs:
    """Predicts seconds on one core: the study's `estimate` of a piece, times the `pace` seen so far.

    Attributes:
        spent: The seconds of all the work observed.
        left: The predicted seconds of the work that is expected and not yet observed.
    """

    def __init__(self, study: Study) -> None:
        self.study = study
        self.spent, self.left = 0.0, 0.0
        self._per_replicate: dict[tuple[str, str, int], float] = {}
        self._paces: dict[_Kind, float] = {}
        self._timed: set[_Kind] = set()
        self._recent: deque[float] = deque(maxlen=15)
        self._usual_pace = 1.0
        self._ahead: dict[_Kind, float] = defaultdict(float)
        self._stale_at = 0.0

    def estimate(self, piece: Piece) -> float:
        """The seconds by the design alone, on which every process agrees."""
        which = key(piece.cell), key(piece.arms[0]), len(piece.arms)
        if which not in self._per_replicate:
            cost = self.study.cost
            seconds = cost(piece.cell, piece.arms) if cost else _GUESS_SECONDS * len(piece.arms)
            self._per_replicate[which] = max(seconds, 1e-9)
        return self._per_replicate[which] * (piece.stop - piece.start)

    def pace(self, piece: Piece) -> float:
        """The seconds taken for each second estimated: in this cell if it is known, else in recent cells."""
        return self._paces.get(_kind(piece), self._usual_pace)

    def observe(self, piece: Piece, seconds: float) -> None:
        """A cell's first timing may include compiling, so it does not overrule a study's own estimate."""
        kind, estimate = _kind(piece), self.estimate(piece)
        pace = max(seconds, 1e-9) / estimate
        if kind in self._timed or (self.spent and not self.study.cost):
            self._paces[kind] = pace
        self._timed.add(kind)
        if self.spent:
            self._recent.append(pace)
        self.spent += max(seconds, 1e-9)
        self._ahead[kind] -= estimate

    def expect(self, pieces: Iterable[Piece]) -> None:
        """Say what work lies ahead."""
        self._ahead = defaultdict(float)
        for piece in pieces:
            self._ahead[_kind(piece)] += self.estimate(piece)
        self.update(now=True)

    def update(self, *, now: bool = False) -> None:
        """Take in the timings observed. With many cells `left` is slow to add up, so that is done rarely."""
        usual = median(self._recent or [1.0])
        changed, self._usual_pace = not 0.5 < usual / self._usual_pace < 2, usual
        if (began := time.monotonic()) >= self._stale_at or now or (changed and len(self._recent) < 15):
            pace = self._paces.get
            self.left = sum(ahead * pace(kind, usual) for kind, ahead in self._ahead.items() if ahead > 0)
            self._stale_at = began + 2000 * (time.monotonic() - began)


def _kind(piece: Piece) -> _Kind:
    return key(piece.cell), len(piece.arms)
