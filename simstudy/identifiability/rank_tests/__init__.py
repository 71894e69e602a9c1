"""The tests of whether a block of Σ has rank k. Each module opens with its method's formula.

`METHODS` serves `check`, the simulation and `plan`. To add a method, write a module that defines an
`EdgeMethod` or a `VertexMethod` (see `method`), and list it here.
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
