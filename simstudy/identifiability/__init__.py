"""Is a factor model with correlated residuals identifiable? Stafeev's (2011) test, and stronger ones.

Read in this order: `minor_graph`, `edge_tests`, `vertex_tests`, `robust`, `score`, `criteria`, `procedure`;
then, for one sample, `evidence`, `certificate`, `recovery`, `signs`, `search` and `checking`.
"""

from simstudy.lazy import exports

_HOMES = {"Check": "result", "check": "check_model", "closed_form": "one_sample", "Recovery": "recovery"}
__all__ = list(_HOMES)
__getattr__, __dir__ = exports(__name__, _HOMES)
