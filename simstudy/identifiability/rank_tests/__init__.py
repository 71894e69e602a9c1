"""The tests of whether a block of Σ has rank k. Each module opens with its method's formula.

`METHODS` serves `check`, the simulation and `plan`. To add a method, write a module that defines an
`EdgeMethod` or a `VertexMethod` (see `method`), and list it here.

>>> import networkx as nx, numpy as np
>>> from simstudy.identifiability.minor_graph import minor_graph
>>> from simstudy.identifiability.rank_tests.samples import Samples
>>> sample = Samples.of(np.full((4, 4), 0.5) + np.eye(4) / 2, n_obs=30)
>>> METHODS["focused"].test(minor_graph(nx.empty_graph(4), 1), sample).p_values.round(5)
array([0.00036, 0.00036, 0.00036, 0.00036])
"""

from simstudy.identifiability.rank_tests import exact, focused, focused_robust, pooled, robust, wald
from simstudy.identifiability.rank_tests.method import Method

METHODS: dict[str, Method] = {
    "wald": wald.METHOD,
    "exact": exact.METHOD,
    "pooled": pooled.METHOD,
    "robust": robust.METHOD,
    "focused": focused.METHOD,
    "focused_robust": focused_robust.METHOD,
}
