"""Is a factor model with correlated residuals identifiable? Stafeev's (2011) test, and stronger ones.

- The test on data (docs/method.md) is in `minor_graph`, `rank_tests`, `criteria` and `signs`. `procedure`
  runs it on many replicates, and `one_sample` on one, with `search`, `certificate` and `recovery`.
- The decision without data (docs/decision.md) is in `algebraic`.
- `check` (docs/check.md) is in `check_model`. It turns its options into a `question`, and `verdicts` answers
  that from the `certification` and the decision. `findings` lists the fields, and `explain` words them.
"""

from simstudy.lazy import exports

_HOMES = {
    "Check": "result",
    "Identification": "for_fits",
    "Recovery": "recovery",
    "check": "check_model",
    "closed_form": "one_sample",
    "identification": "for_fits",
}
__all__ = list(_HOMES)
__getattr__, __dir__ = exports(__name__, _HOMES)
