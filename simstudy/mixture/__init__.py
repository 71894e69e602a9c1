"""Finite mixtures of skewed, heavy-tailed laws, with labels that are independent or follow a Markov chain.

Names load on first use, so that sampling needs neither the compiler nor pandas.
"""

from importlib import import_module
from typing import Any

_HOMES = {
    "FAMILIES": "families",
    "Classification": "inference",
    "Mixture": "model",
    "MixtureFit": "results",
    "fit": "fitting",
}
__all__ = [*_HOMES]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
