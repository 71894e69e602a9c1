"""Judging kept tests: the one table of criteria, which `check`, the simulation and `plan` all use."""

from collections.abc import Callable, Collection

import numpy as np

from simstudy.identifiability._kernels import bits
from simstudy.identifiability._kernels.filling import filled
from simstudy.identifiability._kernels.graph_search import KeptGraph, search
from simstudy.identifiability.minor_graph import MinorGraph


def _fill(kept: KeptGraph) -> np.ndarray:
    """`fill` contains `closure`, which is quicker, so it is tried only where that fails."""
    return kept.closure | filled(kept.graph, kept.vertices, kept.ends, ~kept.closure)


CRITERIA: dict[str, Callable[[KeptGraph], np.ndarray]] = {
    "cover": lambda kept: kept.cover,
    "closure": lambda kept: kept.closure,
    "fill": _fill,
}
"""For each criterion, the masks (words,) of the replicates that meet it."""


def judge(
    graph: MinorGraph, kept: np.ndarray, negative: np.ndarray | None = None, criteria: Collection[str] = ()
) -> dict[str, np.ndarray]:
    """Booleans (64 · words,) for each of the named criteria, and for `sign_violation`.

    `kept` and `negative` are bits (words, edges): the edge is kept, and its minor is negative. Without
    `negative`, `kept` is bits (words, vertices), and an edge is kept when both its ends are.
    """
    found = search(graph, kept, negative, closure=any(name != "cover" for name in criteria))
    masks = {name: CRITERIA[name](found) for name in criteria} | {"sign_violation": found.sign_violation}
    return {name: bits.by_replicate(mask) for name, mask in masks.items()}
