"""Fitting a model to samples of any kind: the matrix to fit, the weights, and FIML's iterations."""

import math
from collections.abc import Sequence
from functools import lru_cache, partial
from typing import Any, Literal

import numpy as np

from simstudy.errors import InputError, option
from simstudy.factor.estimation import fiml
from simstudy.factor.inference.fitted import Fitted, Group, dwls_weights, observed_moments, with_constant
from simstudy.factor.inference.jacobian import Paths
from simstudy.moments import Moments
from simstudy.sem.derivatives import entries_at, state_at
from simstudy.sem.estimation import Minimum, estimate
from simstudy.sem.layout import layout_of
from simstudy.sem.model import PATH, Model
from simstudy.sem.newton import GENERALISED, LIKELIHOOD, WEIGHTED

Units = Literal["lavaan", "unbiased", "standard"]
HELD = 1e4  # how much heavier a weight holds an ordinal variable's variance at 1


def solve_model(
    model: Model,
    samples: Sequence[Moments],
    method: str,
    *,
    units: Units = "lavaan",
    start: np.ndarray | None = None,
    starts: int | None = None,
    seed: int = 0,
    steps: int = 10**9,
    floor: float = -math.inf,
    compiled: bool = False,
) -> tuple[Minimum, Fitted]:
    """Fit the model to each group's moments by `ml`, `gls`, `uls` or `dwls`. ML on incomplete rows is FIML.

    `units` says which matrix is fitted: the covariances with lavaan's divisor (N for ML, and otherwise
    N − 1), those with the divisor N − 1, or the correlations. Ordinal variables always have variance 1. The
    other keywords are those of `estimation.estimate`.
    """
    kinds = {moments.kind for moments in samples}
    if model.has_means:
        _require_means(samples, method)
    scales = np.array([_scale(moments, method, units) for moments in samples])
    products = scales[:, :, None] * scales[:, None]
    centres = np.array([moments.mean for moments in samples]) if model.has_means else np.zeros(scales.shape)
    weights = [_pair_weights(model, moments, method) for moments in samples]
    divisors = np.array([moments.n_obs - (method != "ml") for moments in samples])
    discrepancy = {"ml": LIKELIHOOD, "gls": GENERALISED}.get(method, WEIGHTED)
    minimise = partial(
        estimate,
        model,
        shares=divisors / divisors.sum(),
        discrepancy=discrepancy,
        weights=np.array(weights) / products**2 if discrepancy == WEIGHTED else None,
        seed=seed,
        steps=steps,
        floor=floor,
        compiled=compiled,
    )
    correlations = np.array([moments.correlation for moments in samples])
    found = minimise(
        correlations * products, centres if model.has_means else None, start=start, starts=starts
    )
    tried, n = found.starts, len(model.variables)

    def refit(covariances: np.ndarray, means: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        nonlocal found
        own_means = centres + means * scales if model.has_means else None
        found = minimise(covariances * products, own_means, start=found.parameters, starts=1)
        implied = model.implied(found.parameters)
        fitted_means = (implied.means[:, :n] - centres) / scales if model.has_means else means
        return implied.covariance[:, :n, :n] / products, fitted_means

    full: Sequence[fiml.FullInformation | None] = [None] * len(samples)
    if method == "ml" and "em" in kinds and kinds <= {"em", "pearson"}:
        full, converged = fiml.maximise(samples, refit, steps)
        found = found._replace(converged=found.converged and converged, starts=tried)

    groups, layout = [], layout_of(model)
    entries = entries_at(layout, found.parameters)
    for g, (moments, own) in enumerate(zip(samples, full, strict=True)):
        centre, scale = centres[g], scales[g]
        if model.has_means:
            centre, scale = np.append(centre, 0.0), np.append(scale, 1.0)
        paths = Paths(model, found.parameters, g, state_at(layout, entries[g], centre), centre, scale)
        target = own.covariance if own else moments.correlation
        if model.has_means:
            target = with_constant(target, own.expectation.mean if own else np.zeros(n))
        groups.append(
            Group(moments, target, paths.implied, paths.jacobian, weights[g], own, model.covariates, paths)
        )
    again = partial(
        _refit, model, method, units=units, seed=seed, steps=steps, floor=floor, compiled=compiled
    )
    return found, Fitted(groups, method, bool(found.converged), refit=again)


def _refit(model: Model, method: str, samples: Sequence[Moments], **options: Any) -> Fitted:
    return solve_model(model, samples, method, **options)[1]


def _require_means(samples: Sequence[Moments], method: str) -> None:
    if samples[0].values is None:
        raise InputError("a model of the means needs the observations, not a matrix")
    if any(moments.kind == "latent" for moments in samples):
        raise InputError(
            f"ordinal variables have no means to model; {option('correlation', 'pearson')} takes their "
            "answers as numbers"
        )
    if method != "ml":
        raise InputError(f"a model of the means needs {option('method', 'ml')}")


def _scale(moments: Moments, method: str, units: Units) -> np.ndarray:
    """The variables' standard deviations (n,) in the units of the model."""
    if units == "standard":
        return np.ones(len(moments.names))
    if moments.kind == "latent":
        return np.where(moments.ordinal, 1.0, observed_moments(moments)[1])
    shrink = moments.kind == "pearson" and method == "ml" and units == "lavaan"
    return np.sqrt(moments.covariance.diagonal() * (1 - 1 / moments.n_obs if shrink else 1))


def _pair_weights(model: Model, moments: Moments, method: str) -> np.ndarray | None:
    """The weights (n, n) of least squares, in standard units.

    A variable's residual variance makes its diagonal entry fit exactly, unless the model restricts it, or the
    variable affects others. If it is ordinal, a heavy weight then holds its whole variance at 1.
    """
    if method in ("ml", "gls"):
        return None
    weights = dwls_weights(moments) if method == "dwls" else np.ones(moments.correlation.shape)
    held = [i for i in _not_left_to_residuals(model) if moments.ordinal[i]]
    weights[held, held] *= HELD
    return weights


@lru_cache(maxsize=32)
def _not_left_to_residuals(model: Model) -> list[int]:
    """The variables whose variance cannot be fitted by their residual variance alone."""
    causes = model.column[(model.kind == PATH) & model.nonzero]
    found = np.union1d(causes, model.row[model.is_variance & ~model.unconstrained])
    return found[found < len(model.variables)].tolist()
