"""How long work takes: by the study's estimate at first, and by the clock as timings come in."""

from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass
from statistics import median

from simstudy.engine.design.study import Study, key
from simstudy.engine.spans import Span

_GUESS_SECONDS = 1e-3
_RECENT = 15


@dataclass(slots=True)
class Kind:
    """What is known of one cell with some of its arms.

    Attributes:
        estimate: The seconds for a replicate by the design alone, on which every process agrees.
        pace: The seconds taken for each second estimated, or 0 until that is known.
        ahead: How many replicates are expected and not yet observed.
    """

    estimate: float
    block: int
    pace: float = 0.0
    timed: bool = False
    ahead: int = 0


class Costs:
    """Predicts seconds on one core: the study's estimate of a span, times the pace seen so far.

    Attributes:
        pace: That of recent work, which stands in where a kind's own is not known.
        spent: The seconds of all the work observed.
        share_done: From 0 to 1. It falls only when more work is expected.
    """

    def __init__(self, study: Study) -> None:
        self.study = study
        self.pace, self.spent, self.share_done = 1.0, 0.0, 0.0
        self._kinds: dict[tuple[str, str, int], Kind] = {}
        self._recent: deque[float] = deque(maxlen=_RECENT)
        self._ahead_at_own_pace, self._ahead_by_estimate = 0.0, 0.0

    @property
    def left(self) -> float:
        """The predicted seconds of the work that is expected and not yet observed."""
        return max(self._ahead_at_own_pace + self._ahead_by_estimate * self.pace, 0.0)

    def kind(self, span: Span) -> Kind:
        cell, arms, _, _ = span
        which = key(cell), key(arms[0]), len(arms)
        if which not in self._kinds:
            seconds = self.study.cost(cell, arms) if self.study.cost else _GUESS_SECONDS * len(arms)
            self._kinds[which] = Kind(max(seconds, 1e-9), self.study.block(cell))
        return self._kinds[which]

    def estimate(self, span: Span) -> float:
        """The seconds by the design alone."""
        return self.kind(span).estimate * (span.stop - span.start)

    def expect(self, spans: Iterable[Span]) -> None:
        """Say what work lies ahead."""
        for kind in self._kinds.values():
            kind.ahead = 0
        for span in spans:
            self.kind(span).ahead += span.stop - span.start
        self._ahead_at_own_pace, self._ahead_by_estimate = 0.0, 0.0
        for kind in self._kinds.values():
            self._count_ahead(kind, 1)
        self.share_done = self.spent / (self.spent + self.left) if self.spent else 0.0

    def observe(self, span: Span, count: int, seconds: float) -> None:
        """Note the time that `count` replicates of a span took.

        A cell's first timing may include compiling, so it does not overrule a study's own estimate.
        """
        kind, seconds = self.kind(span), seconds + 1e-9
        predicted = count * kind.estimate * (kind.pace or self.pace)
        self.share_done += (1 - self.share_done) * predicted / max(self.left, predicted)
        self._count_ahead(kind, -1)
        if self.spent:
            self._recent.append(pace := seconds / (count * kind.estimate))
            if kind.timed or not self.study.cost:
                kind.pace = pace
        kind.timed = True
        kind.ahead = max(kind.ahead - count, 0)
        self._count_ahead(kind, 1)
        self.spent += seconds

    def update_pace(self) -> None:
        """Take the pace from the latest timings."""
        self.pace = median(self._recent or [1.0])

    def _count_ahead(self, kind: Kind, sign: int) -> None:
        """Add a kind's expected work to the totals, or with a `sign` of -1 take it away."""
        if kind.pace:
            self._ahead_at_own_pace += sign * kind.ahead * kind.estimate * kind.pace
        else:
            self._ahead_by_estimate += sign * kind.ahead * kind.estimate
