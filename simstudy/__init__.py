"""Monte Carlo simulation studies: design, run, measure, report.

Names load on first use, so that the command line starts quickly.
"""

from simstudy.lazy import exports

__version__ = "0.2.0"

_HOMES = {
    "InputError": "errors",
    "Run": "results.run",
    "dry_run": "workflow.forecasting",
    "load": "results.run",
    "plan": "workflow.planning",
    "r_method": "studies._r",
    "replay": "workflow.replaying",
    "report": "workflow.reporting",
    "run": "workflow.running",
    "status": "workflow.status",
    "summarize": "results.estimates",
    "axes": "engine.design.axes",
    **{name: name for name in ("measures", "factor", "identifiability", "mixture", "regression")},
}
__all__ = list(_HOMES)
__getattr__, __dir__ = exports(__name__, _HOMES)
