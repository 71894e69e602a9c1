"""Is a factor model with correlated residuals identifiable? Stafeev's (2011) test, and stronger ones.

- The method (docs/method.md) is in `minor_graph`, `rank_tests`, `criteria`, `signs` and `recovery`.
- `procedure` runs it on the replicates of a study, with the loops in `batch`.
- `minor_tests` runs it on one sample, with `p_values`, `search` and `certificate`. `confirmatory_tests` has
  the further tests that a confirmatory model needs.
- `algebraic` decides a model without data (docs/decision.md).
- `checking` puts the last two together, as `check` (docs/check.md).
"""

from simstudy.lazy import exports

_HOMES = {
    "Check": "checking.result",
    "Identification": "checking.for_fits",
    "Recovery": "recovery",
    "check": "checking.verdict",
    "closed_form": "minor_tests",
    "identification": "checking.for_fits",
}
__all__ = list(_HOMES)
__getattr__, __dir__ = exports(__name__, _HOMES)
