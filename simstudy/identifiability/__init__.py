"""Is a factor model with correlated residuals identifiable? Stafeev's (2011) test, and stronger ones.

- The method (docs/method.md) is in `minor_graph`, `rank_tests`, `criteria`, `signs` and `recovery`.
- `procedure` runs it on the replicates of a study, with the loops in `batch`.
- `minor_tests` runs it on one sample, with `p_values`, `search` and `certificate`. `confirmatory_tests` has
  the further tests that a confirmatory model needs.
- `algebraic` decides a model without data (docs/decision.md).
- `checking` puts the last two together, as `check` (docs/check.md).
"""

import lazy_loader

# The public names are listed in `__init__.pyi`, where editors can see them too.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
