"""What a worker takes over from the process that starts it: variables, folder, import path and arguments."""

import os
import sys
from typing import Any

_ONE_THREAD = {
    **{f"{name}_NUM_THREADS": "1" for name in ("OMP", "OPENBLAS", "MKL", "BLIS", "NUMBA", "NUMEXPR")},
    **{f"{name}_NUM_THREADS": "1" for name in ("RAYON", "R_DATATABLE", "RCPP_PARALLEL")},
    "VECLIB_MAXIMUM_THREADS": "1",
    "POLARS_MAX_THREADS": "1",
    "JE_ARROW_MALLOC_CONF": "background_thread:false",
}
_UNLESS_SET = {
    "PYTHONHASHSEED": "0",  # so that a set has the same order in every worker of every run
    "ARROW_DEFAULT_MEMORY_POOL": "system",  # Arrow's own keeps about twice as much memory
}


def variables() -> dict[str, str]:
    """This process's environment, with the settings that libraries must find as they are imported."""
    return _UNLESS_SET | dict(os.environ) | _ONE_THREAD


def current() -> dict[str, Any]:
    """This process's surroundings, for a worker to `enter`."""
    one_core = variables() | {"LOKY_MAX_CPU_COUNT": "1"}  # which joblib reads whenever it counts the cores
    return {"variables": one_core, "folder": os.getcwd(), "path": sys.path, "argv": sys.argv}  # noqa: PTH109


def enter(given: dict[str, Any]) -> None:
    os.environ.clear()
    os.environ.update(given["variables"])
    os.chdir(given["folder"])
    sys.path[:], sys.argv[:] = given["path"], given["argv"]
