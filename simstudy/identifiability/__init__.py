"""Is a factor model with correlated residuals identifiable? Stafeev's (2011) test, and stronger ones.

Read in this order: `minor_graph`, `edge_tests`, `vertex_tests`, `robust`, `score`, `criteria`, `procedure`;
then, for one sample, `evidence`, `certificate`, `recovery`, `signs`, `search` and `checking`.
"""

from importlib import import_module
from typing import Any

_HOMES = {"Check": "result", "check": "checking", "closed_form": "inquiry", "Recovery": "recovery"}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
