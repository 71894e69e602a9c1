"""Monte Carlo simulation studies: design, run, measure, report.

Names load on first use, so that the command line starts quickly.
"""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

_HOMES = {
    "InputError": "simstudy.errors",
    "Run": "simstudy.results.run",
    "dry_run": "simstudy.workflow.forecasting",
    "load": "simstudy.results.run",
    "plan": "simstudy.workflow.planning",
    "replay": "simstudy.workflow.replaying",
    "report": "simstudy.results.report",
    "run": "simstudy.workflow.running",
    "status": "simstudy.workflow.status",
    "summarize": "simstudy.results.estimates",
}
_MODULES = {
    "axes": "simstudy.engine.axes",
    "measures": "simstudy.results.measures",
    **{name: f"simstudy.{name}" for name in ("factor", "identifiability", "mixture", "regression")},
}
__all__ = [*_HOMES, *_MODULES]


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return import_module(_MODULES[name])
    if name in _HOMES:
        return getattr(import_module(_HOMES[name]), name)
    raise AttributeError(f"module 'simstudy' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
