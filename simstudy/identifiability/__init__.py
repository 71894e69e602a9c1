"""Is a factor model with correlated residuals identifiable? Stafeev's (2011) test, and stronger ones.

- The method (docs/method.md) is in `minor_graph`, `rank_tests`, `criteria`, `signs` and `recovery`.
  `three_blocks` has the two tests that need no minor graph.
- `procedure` runs it on the replicates of a study, with the loops in `_kernels`. `truth` says what holds in
  the population, and `own_parts` calls a user's rank test or criterion.
- `minor_tests` runs it on one sample, with `p_values` and `search`, and `proving` draws a `certificate`.
  `confirmatory_tests` has the further tests that a confirmatory model needs.
- `generic` decides a model without data (docs/decision.md).
- `checking` is `check` (docs/check.md): it tests the sample, and failing a certificate asks `generic`.
"""

import lazy_loader

# The public names are listed in `__init__.pyi`, where editors can see them too.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
