"""The table of a fit's parameters, with standard errors by the delta method (Sobel, 1982)."""

import numpy as np
import pandas as pd
from scipy.special import ndtr, ndtri

from simstudy.factor.inference.covariance import Covariance
from simstudy.sem.model import Model
from simstudy.sem.standardised import standardised

Z_95 = float(ndtri(0.975))


def with_definitions(model: Model, values: np.ndarray, jacobian: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The entries (e,) and their derivatives (e, q) by the parameters, followed by those of each `:=`."""
    defined, slopes = model.definitions(values)
    used = sorted({*model.labels.values()})
    return np.concatenate([values, defined]), np.vstack([jacobian, slopes[:, used] @ jacobian[used]])


def parameter_table(model: Model, parameters: np.ndarray, covariance: Covariance) -> pd.DataFrame:
    """A row for each entry and each `:=`, under its name. Groups count from 1, and a `:=` has the group 0."""
    rows = [(*entry[:3], entry.group + 1, entry.label) for entry in model.entries]
    rows += [(name, ":=", "".join(formula.text.split()), 0, name) for name, formula in model.defined.items()]
    index = pd.Index([*model.names, *model.defined], name="parameter")
    table = pd.DataFrame(rows, index, ["lhs", "op", "rhs", "group", "label"])
    estimates, jacobian = with_definitions(model, model.values(parameters), model.weights)
    errors = covariance.errors(jacobian @ covariance.root)
    std_estimates, std_jacobian = with_definitions(model, *standardised(model, parameters))
    z = estimates / np.where(errors > 0, errors, np.nan)
    return table.assign(
        free=[*model.free, *(True for _ in model.defined)],
        estimate=estimates,
        se=errors,
        z=z,
        p_value=2 * ndtr(-abs(z)),
        lower=estimates - Z_95 * errors,
        upper=estimates + Z_95 * errors,
        std_estimate=std_estimates,
        std_se=covariance.errors(std_jacobian @ covariance.root),
    )
