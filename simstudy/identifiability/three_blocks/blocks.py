"""`blocks`: certify if `thirds` does, or `focused` with `fill`, each at α/2.

`thirds` is the stronger with many variables. `focused` is needed where the graph has no three free blocks, or
where few splits have full rank.
"""

from functools import partial

import numpy as np

from simstudy.identifiability.judge import judge
from simstudy.identifiability.minor_graph import MinorGraph
from simstudy.identifiability.rank_tests import focused
from simstudy.identifiability.rank_tests.samples import Samples
from simstudy.identifiability.three_blocks import thirds


def certify(graph: MinorGraph, samples: Samples, alpha: float) -> np.ndarray:
    """Whether each sample is certified. A half that cannot be run leaves all of α to the other."""
    halves = []
    if samples.n_obs > graph.n:
        halves.append(partial(_by_focused, graph))
    if thirds.splits_of(graph.unjoined, graph.k):
        halves.append(partial(thirds.certify, graph.unjoined, graph.k))
    if thirds.cost(graph.n) < focused.cost(graph, samples.n_obs):
        halves.reverse()  # the quicker goes first, and the other takes only the samples that it leaves
    certified = np.zeros(samples.size, bool)
    for half in halves:
        left = np.flatnonzero(~certified)
        if len(left):
            certified[left] = half(Samples.of(samples.covariances[left], samples.n_obs), alpha / len(halves))
    return certified


def _by_focused(graph: MinorGraph, samples: Samples, alpha: float) -> np.ndarray:
    kept = focused.keep(graph, samples, [alpha / max(graph.vertex_count, 1)])[0]
    return judge(graph, kept, criteria=["fill"])["fill"][: samples.size]


def cost(graph: MinorGraph, n_obs: int) -> float:
    return 4 * thirds.cost(graph.n) + focused.cost(graph, n_obs) / 2
