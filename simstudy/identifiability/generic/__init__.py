"""Deciding identifiability without data, as docs/decision.md describes.

`unrestricted` and `confirmatory` run the steps, which are in `proof`, `jacobian`, `witness`, `repair` and
`products`. `decision` holds what they return.
"""

from simstudy.identifiability.generic.confirmatory import decide_model
from simstudy.identifiability.generic.decision import Decision
from simstudy.identifiability.generic.unrestricted import decide_at_loadings, decide_graph

__all__ = ["Decision", "decide_at_loadings", "decide_graph", "decide_model"]
