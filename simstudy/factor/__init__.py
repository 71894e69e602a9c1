"""Factor models and principal components. Names load on first use, so that `populations` imports quickly."""

from importlib import import_module
from typing import Any

_HOMES = {
    "fit": "fitting",
    "FactorFit": "model",
    "fit_test": "goodness",
    "FitTest": "goodness",
    "pca": "principal",
    "Components": "principal",
    "parallel_analysis": "parallel",
    "principal_axes": "components",
}
__all__ = [*_HOMES]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
