"""Which replicates are still to do, and which arms are given up. These functions only read.

An arm is given up in a cell if it fails in every replicate of the cell's first round, `Study.probe`. Where a
function takes or gives an array, that has an entry for each arm of each span in turn.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import compress, islice

import numpy as np

from simstudy.engine.design.design import Design
from simstudy.engine.design.study import Settings
from simstudy.engine.spans import Span
from simstudy.engine.store.index import STRIDE, Index, Keys, keys


def whole(design: Design) -> list[Span]:
    """All the work that a design can ask for."""
    return [Span(cell, arms, 0, replicates) for cell, arms, replicates in design.parts()]


def cap(design: Design, span: Span) -> int:
    """The design's number of replicates for a span's arms, which is the same for all of them."""
    return design.replicates_of(span.cell, span.arms[0])


def first_round(design: Design, span: Span) -> Span:
    return Span(span.cell, span.arms, 0, min(design.study.probe(span.cell), cap(design, span)))


def only_arms(spans: Sequence[Span], wanted: np.ndarray) -> list[Span]:
    """The spans with only the arms wanted. A span that has none is left out."""
    if not wanted.any():
        return []
    if wanted.all():
        return list(spans)
    flags = iter(wanted.tolist())
    narrowed = (s._replace(arms=tuple(compress(s.arms, list(islice(flags, len(s.arms)))))) for s in spans)
    return [span for span in narrowed if span.arms]


def start_well(wanted: Keys, index: Index) -> np.ndarray:
    """Whether each range's group has a success in its first stored span, which is quick to find and usual."""
    return index.any_succeeded(keys(wanted[0] // STRIDE, 0, 1))


def given_up(design: Design, spans: Sequence[Span], index: Index) -> np.ndarray:
    """Whether each arm is given up in its cell."""
    if not index.any_failed():
        return np.zeros(sum(len(span.arms) for span in spans), bool)
    return index.all_failed(
        index.keys_of([Span(s.cell, s.arms, 0, design.study.probe(s.cell)) for s in spans])
    )


def lacking(design: Design, spans: Sequence[Span], index: Index) -> list[Span]:
    """What the index lacks of the spans, leaving out arms that are given up."""
    return index.missing(only_arms(spans, ~given_up(design, spans, index)))


def split_first_rounds(design: Design, spans: Iterable[Span]) -> tuple[list[Span], list[Span]]:
    """The parts of the spans that lie in their cells' first rounds, and the parts after those."""
    firsts, later = [], []
    for cell, arms, start, stop in spans:
        middle = min(max(start, design.study.probe(cell)), stop)
        if start < middle:
            firsts.append(Span(cell, arms, start, middle))
        if middle < stop:
            later.append(Span(cell, arms, middle, stop))
    return firsts, later


def undecided(design: Design, spans: Sequence[Span], index: Index) -> list[Span]:
    """The first rounds of the arms that have shown no success in theirs, each once."""
    if start_well(index.keys_of(spans), index).all():
        return []
    firsts = [first_round(design, span) for span in spans]
    arms_of: dict[tuple[Settings, int], dict[Settings, None]] = defaultdict(dict)
    for cell, arms, _, stop in only_arms(firsts, ~index.any_succeeded(index.keys_of(firsts))):
        arms_of[cell, stop] |= dict.fromkeys(arms)
    return [Span(cell, tuple(arms), 0, stop) for (cell, stop), arms in arms_of.items()]
