"""Deciding identifiability without data, as docs/decision.md describes.

- `unrestricted` decides a model with no fixed loadings. Its steps are in `proof`, `jacobian`, `witness` and
  `repair`.
- `general` decides a model in lavaan's syntax. Its steps are in `confirmatory` with `products`, and in
  `rank`, `elimination` and `rivals`.
- `decision` holds what they return. `arithmetic`, `modular` and `limits` serve both.
"""

from simstudy.identifiability.generic.decision import Decision
from simstudy.identifiability.generic.general import decide_model
from simstudy.identifiability.generic.unrestricted import decide_at_loadings, decide_graph

__all__ = ["Decision", "decide_at_loadings", "decide_graph", "decide_model"]
