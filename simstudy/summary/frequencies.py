"""The frequencies of a result of text: a rate for each label that the rows turn out to hold."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from simstudy.data.cells import shown
from simstudy.summary.evaluate import Task, counted
from simstudy.summary.measure import Measure

MOST_LABELS, OTHERS = 20, "(others)"
_TRACKED = 10_000


def rates_of(measure: Measure, tasks: Sequence[Task]) -> list[Measure]:
    """A measure `NAME=LABEL` for each label. Of too many, the commonest that have 1% of the rows are kept."""
    counts: Counter[object] = Counter()
    rows = 0
    for chunk in (chunk for task in tasks for chunk in task()):
        labels = chunk.columns[()][str(measure.inputs[0])][0][counted(measure, chunk)]
        counts.update(pd.Series(labels).value_counts(sort=False).to_dict())
        counts, rows = Counter(dict(counts.most_common(_TRACKED))), rows + len(labels)
    kept: list = sorted(counts, key=lambda label: (-counts[label], label))
    if len(kept) > MOST_LABELS:
        kept = [label for label in kept[: MOST_LABELS - 1] if counts[label] >= rows / 100]
    events = {shown(label): partial(_is, label) for label in sorted(kept)}
    if 0 < len(kept) < len(counts):
        events[OTHERS] = partial(_is_none_of, kept)
    return [replace(measure, name=f"{measure.name}={label}", terms=terms) for label, terms in events.items()]


def _is(label: object, values: np.ndarray) -> list[np.ndarray]:
    return [values == label]


def _is_none_of(labels: list[object], values: np.ndarray) -> list[np.ndarray]:
    return [~pd.Index(values).isin(labels)]
