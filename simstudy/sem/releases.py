"""After a poor fit: the paths and edges whose release would help most, and leave the model identified."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import combinations, permutations, product

import numpy as np
import pandas as pd
from scipy.linalg import block_diag

from simstudy.factor.inference.assessment import Assessment
from simstudy.factor.inference.modification import best_releases, score_tests
from simstudy.sem.model import Entry, Model


def releases(assessment: Assessment, model: Model, is_identified: Callable[[Model], bool]) -> pd.DataFrame:
    """The best few entries to free, one at a time, with the expected fall in χ² and `estimate`."""
    absent = tuple(_absent(model))
    candidates = replace(
        model, entries=absent, offset=np.zeros(len(absent)), weights=np.zeros((len(absent), 0))
    )
    falls, changes = np.empty((2, len(absent)))
    for g, group in enumerate(assessment.fitted.groups):
        own = candidates.group == g
        assert group.paths is not None
        jacobian = group.paths.jacobian_by(candidates.kind[own], candidates.row[own], candidates.column[own])
        falls[own], changes[own] = score_tests(assessment, jacobian, g)
    best = best_releases(falls, lambda at: is_identified(_freeing(model, absent[at])))
    rows = [(*absent[at][:3], absent[at].group + 1, falls[at], changes[at]) for at in best]
    return pd.DataFrame(rows, columns=["lhs", "op", "rhs", "group", "chi_square_fall", "estimate"])


def _absent(model: Model) -> Iterator[Entry]:
    """The covariances, cross-loadings and regressions that the model leaves at zero.

    Indicators may covary, and load on other factors. The other nodes may covary, and affect each other.
    """
    present = {_place(entry) for entry, nonzero in zip(model.entries, model.nonzero, strict=True) if nonzero}
    measured = {entry.rhs for entry in model.entries if entry.op == "=~"}
    indicators = [name for name in model.variables if name in measured]
    structural = [name for name in model.nodes if name not in indicators]
    for group in range(model.n_groups):
        for op, pairs in (
            ("~~", combinations(indicators, 2)),
            ("=~", product(model.factors, indicators)),
            ("~~", combinations(structural, 2)),
            ("~", permutations(structural, 2) if any(entry.op == "~" for entry in model.entries) else ()),
        ):
            entries = (Entry(lhs, op, rhs, group) for lhs, rhs in pairs)
            yield from (entry for entry in entries if _place(entry) not in present)


def _place(entry: Entry) -> tuple[object, ...]:
    """What tells entries apart, however they are written."""
    if entry.op == "~~":
        return entry.group, frozenset((entry.lhs, entry.rhs))
    return (entry.group, entry.rhs, entry.lhs) if entry.op == "=~" else (entry.group, entry.lhs, entry.rhs)


def _freeing(model: Model, entry: Entry) -> Model:
    """The model with one more free entry."""
    model = model.keeping(np.array([_place(each) != _place(entry) for each in model.entries]))
    return replace(
        model,
        entries=(*model.entries, entry),
        offset=np.append(model.offset, 0.0),
        weights=block_diag(model.weights, 1.0),
    )
