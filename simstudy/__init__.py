"""Monte Carlo simulation studies: design, run, measure, report.

Names load on first use, so that the command line starts quickly.
"""

from simstudy.lazy import exports

__version__ = "0.2.0"

_HOMES = {
    "InputError": "errors",
    "Run": "summary.run",
    "dry_run": "api.dry_run",
    "load": "summary.run",
    "plan": "api.plan",
    "r_method": "userstudy.r.method",
    "replay": "api.replay",
    "report": "api.report",
    "run": "api.run",
    "status": "api.status",
    "summarize": "api.summarize",
    "axes": "engine.design.axes",
    **{name: name for name in ("measures", "factor", "identifiability", "mixture", "regression")},
}
__all__ = list(_HOMES)
__getattr__, __dir__ = exports(__name__, _HOMES)
