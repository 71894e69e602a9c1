"""The study of the run in `troubled`, stored in format 2 before the rules for these cases changed."""

import warnings

import numpy as np
import pandas as pd

warnings.simplefilter("error", RuntimeWarning)
axes = {"case": ["plain", "all_nan", "one_nan", "na", "warning"]}


def generate(rng):
    return rng.normal(size=2)


def analyse(x, case):
    if x[0] > 0.5 and case == "warning":
        warnings.warn("no convergence", RuntimeWarning, stacklevel=1)
    odd = {"all_nan": {"est": x * np.nan}, "one_nan": {"est": [x[0], np.nan]}, "na": {"sum": pd.NA}}
    return {"est": x, "sum": x.sum()} | (odd.get(case, {}) if x[0] > 0.5 else {})
