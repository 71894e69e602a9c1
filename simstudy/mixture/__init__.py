"""Finite mixtures of skewed, heavy-tailed laws, with labels that are independent or follow a Markov chain.

Names load on first use, so that sampling needs neither the compiler nor pandas.
"""

from simstudy.lazy import exports

_HOMES = {
    "FAMILIES": "families",
    "Classification": "inference",
    "Mixture": "model",
    "MixtureFit": "result",
    "fit": "fitting",
}
__all__ = list(_HOMES)
__getattr__, __dir__ = exports(__name__, _HOMES)
