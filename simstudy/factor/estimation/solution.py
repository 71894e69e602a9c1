"""Fitting a factor model by any method, and what its tests and standard errors need to know of the fit."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial
from typing import Any, Literal, get_args

import numpy as np
from scipy.linalg.lapack import dpotrf, dtrtrs

from simstudy.factor.estimation import fiml
from simstudy.factor.estimation.echelon import Echelon
from simstudy.factor.estimation.exploratory import Estimate, at_bound, edge_array, estimate
from simstudy.factor.estimation.profile import BOUND
from simstudy.factor.inference.fitted import (
    Fitted,
    Group,
    Metric,
    discrepancy,
    dwls_weights,
    inverse_weights,
    is_by_pairs,
)
from simstudy.factor.inference.freedom import Freedom, confirmatory_freedom, freedom
from simstudy.factor.inference.inner_products import MatrixProduct
from simstudy.factor.inference.jacobian import Jacobian, of_entries
from simstudy.moments import Moments
from simstudy.scaling import standardised
from simstudy.sem import estimation
from simstudy.sem.confirmatory import Confirmatory, covarying, factor_matrices, parameters_of
from simstudy.sem.model import Model
from simstudy.sem.newton import WEIGHTED
from simstudy.sem.solution import solve_model

Method = Literal["auto", "ml", "dwls", "uls", "gls", "principal_axis"]
METHODS = get_args(Method)
ROUGH_STARTS = 6  # of exploratory DWLS, where its first minimum is at the bound or was not reached


@dataclass(frozen=True)
class Specification:
    """What to fit, and how. With a `model`, from `factor_model`, `k` and `edges` (e, 2) are the model's own.

    `starts`, `seed`, `steps` and `compiled` are as in `exploratory.estimate`.
    """

    k: int
    method: str
    edges: np.ndarray
    model: Model | None = None
    starts: int | None = None
    seed: int = 0
    steps: int = 10**9
    compiled: bool = True

    @property
    def search(self) -> dict[str, Any]:
        return {"starts": self.starts, "seed": self.seed, "steps": self.steps, "compiled": self.compiled}


@dataclass(frozen=True, eq=False, kw_only=True)
class Solution(Fitted, ABC):
    """A factor model's unrotated `estimate`, with the conventions of factor analysis in place of lavaan's."""

    specification: Specification
    estimate: Estimate

    @property
    @abstractmethod
    def freedom(self) -> Freedom:
        """What the Jacobian says at the estimate."""

    @property
    def divisors(self) -> list[int]:
        return [self.n_obs - 1]

    @property
    def multiplier(self) -> float:
        """N − 1, less Bartlett's (1950) correction for ML, or N for FIML."""
        n, k = self.estimate.loadings.shape
        if self.method == "ml":
            return max(self.n_obs - 1 - (2 * n + 5) / 6 - 2 * k / 3, 1.0)
        return self.n_obs if self.is_fiml else self.n_obs - 1

    @property
    def discrepancy(self) -> float:
        return self.estimate.discrepancy

    @property
    def df(self) -> int:
        return self.freedom.df

    @property
    def rank(self) -> int:
        return self.moment_count - self.freedom.df

    @property
    def factor_count(self) -> int:
        return self.specification.k

    @property
    def at_bound(self) -> np.ndarray:
        """The Heywood cases (n,)."""
        return at_bound(self.estimate.theta)

    @cached_property
    def scale(self) -> np.ndarray:
        """What standardises the estimates (n,): for a confirmatory model or FIML, the fitted deviations."""
        if self.specification.model or self.is_fiml:
            return np.sqrt(self.estimate.implied.diagonal())
        return np.ones(len(self.estimate.theta))


@dataclass(frozen=True, eq=False, kw_only=True)
class ExploratorySolution(Solution):
    """Its parameters are those of its `echelon` form."""

    @cached_property
    def freedom(self) -> Freedom:
        return freedom(self.estimate.loadings, self.specification.edges)

    @cached_property
    def echelon(self) -> Echelon:
        return Echelon.of(self.estimate, self.specification.edges)

    def residual_metric(self, covariances: Sequence[np.ndarray] | None = None) -> Metric:
        """Weights that ignore Λ's columns leave the residuals as they are, and only Θ's entries to fit."""
        if covariances is None and is_by_pairs(self.moments, self.estimator):
            return self.metric
        basis, edges = self.freedom.beyond, self.specification.edges
        assert basis is not None
        covariance = (
            inverse_weights(self.groups[0], self.estimator) if covariances is None else covariances[0]
        )
        whitener = dtrtrs(dpotrf(basis.T @ covariance @ basis, lower=True)[0], basis.T, lower=True)[0]
        diagonal = np.arange(len(basis))
        entries = of_entries(len(basis), np.append(diagonal, edges[:, 0]), np.append(diagonal, edges[:, 1]))
        return self.metric_of([MatrixProduct(whitener, entries)])


@dataclass(frozen=True, eq=False, kw_only=True)
class ConfirmatorySolution(Solution):
    """Its `parameters` are those of its `model`."""

    model: Model
    parameters: np.ndarray

    @cached_property
    def freedom(self) -> Freedom:
        return confirmatory_freedom(self.model, self.parameters, self.metric.root.shape[1])

    @property
    def at_bound(self) -> np.ndarray:
        """A variance that the model fixes, as it does a sole indicator's at zero, is no Heywood case."""
        model, theta = self.model, self.estimate.theta.copy()
        fixed = np.setdiff1d(np.arange(len(theta)), model.row[model.is_variance & model.free])
        theta[fixed, fixed] = 1.0
        return at_bound(theta)


@lru_cache(maxsize=8)
def model_edges(model: Model) -> np.ndarray:
    """The pairs (e, 2) of variables whose residuals may covary."""
    return edge_array([(i, j) for i, j in covarying(model) if j < len(model.variables)])


def solve(moments: Moments, specification: Specification, first: np.ndarray | None = None) -> Solution:
    """Fit the model. The arguments are not checked.

    `first` is a guess at Θ (n, n), for an exploratory model to start from.
    """
    if specification.model:
        return _confirmatory(moments, specification, specification.model)
    method, target, weights, full = specification.method, moments.correlation, None, None
    if method == "dwls":
        weights = dwls_weights(moments)
        found = _exploratory_dwls(target, specification, weights, first)
    else:
        found = _exploratory(target, specification, first)
    if method == "ml" and moments.kind == "em":
        found, full = _exploratory_fiml(moments, specification, found)
        target = full.covariance
    group = Group(
        moments, target, found.implied, partial(_jacobian, found, specification.edges), weights, full
    )
    if full:
        found = replace(found, discrepancy=max(discrepancy(group, method), 0.0))
    return ExploratorySolution(
        [group],
        method,
        found.converged,
        standardised=True,
        refit=partial(_refit, specification),
        specification=specification,
        estimate=found,
    )


def _refit(specification: Specification, samples: Sequence[Moments]) -> Solution:
    return solve(samples[0], specification)


def _jacobian(found: Estimate, edges: np.ndarray) -> Jacobian:
    return Echelon.of(found, edges).jacobian()


def _exploratory(target: np.ndarray, specification: Specification, first: np.ndarray | None) -> Estimate:
    k, method, edges = specification.k, specification.method, specification.edges
    return estimate(target, k, method, edges, first=first, **specification.search)


def _exploratory_fiml(
    moments: Moments, specification: Specification, start: Estimate
) -> tuple[Estimate, fiml.FullInformation]:
    once, latest = replace(specification, starts=1), start

    def refit(covariances: np.ndarray, means: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        nonlocal latest
        latest = _exploratory(covariances[0], once, latest.theta)
        return latest.implied[None], means

    (full,), converged = fiml.maximise([moments], refit, specification.steps)
    return replace(latest, converged=latest.converged and converged, starts=start.starts), full


def _exploratory_dwls(
    target: np.ndarray, specification: Specification, weights: np.ndarray, first: np.ndarray | None
) -> Estimate:
    """Start from the best minimum of ULS and then, if rivals are likely, from other minima of ULS."""

    def weighted(start: Estimate) -> Estimate:
        echelon = Echelon.of(start, specification.edges)
        model = echelon.model
        found = estimation.estimate(
            model,
            target[None],
            None,
            discrepancy=WEIGHTED,
            weights=weights[None],
            start=parameters_of(model, echelon.loadings, start.phi, start.theta),
            floor=BOUND,
            **replace(specification, starts=1).search,
        )
        matrices = factor_matrices(model, model.values(found.parameters))
        return Estimate(*matrices, found.discrepancy, found.converged, 1)

    unweighted = replace(specification, method="uls")
    start = _exploratory(target, unweighted, first)
    found = [weighted(start)]
    starts = specification.starts or (
        1 if found[0].converged and not at_bound(found[0].theta).any() else ROUGH_STARTS
    )
    rng = np.random.default_rng(specification.seed)
    for _ in range(min(starts, specification.steps // 100) - 1):
        guess = np.diag(rng.uniform(0.02, 1, len(target)))
        found.append(weighted(_exploratory(target, replace(unweighted, starts=1), guess)))
    best = min(found, key=lambda each: round(each.discrepancy, 9))
    axes = np.linalg.eigh(best.loadings.T @ best.loadings)[1][:, ::-1]
    return replace(best, loadings=best.loadings @ axes, starts=max(start.starts, len(found)))


@lru_cache(maxsize=8)
def _zero_pattern(model: Model) -> tuple[np.ndarray, list[int]] | None:
    """The free loadings (n, k) and each factor's first indicator, if the model has only zeros."""
    zeros = Confirmatory.of(model)
    return (zeros.pattern, list(zeros.markers)) if zeros else None


def _quick_start(
    model: Model, moments: Moments, pattern: np.ndarray, markers: list[int]
) -> np.ndarray | None:
    """Equal loadings, and Φ as for the sum scores. The general start costs more than the fit that follows it.

    None unless each variable has one factor, and clearly correlates with that factor's first indicator.
    """
    with_markers = moments.correlation[:, markers]
    if pattern.sum() > len(pattern) or abs(with_markers[pattern]).min() < 3 / math.sqrt(moments.n_obs):
        return None
    loadings = pattern * np.copysign(0.7, with_markers)
    phi = standardised(loadings.T @ moments.correlation @ loadings)[0]
    return parameters_of(model, loadings, phi, 0.5 * np.eye(len(pattern)))


def _confirmatory(moments: Moments, specification: Specification, model: Model) -> ConfirmatorySolution:
    """Fit the correlations, but the covariances if the model has fixed values or equalities."""
    method, zeros = specification.method, _zero_pattern(model)
    found, fitted = solve_model(
        model,
        [moments],
        "uls" if method == "principal_axis" else method,
        units="standard" if zeros else "unbiased",
        start=_quick_start(model, moments, *zeros) if zeros else None,
        floor=BOUND,
        **specification.search,
    )
    paths = fitted.groups[0].paths
    loadings, phi, theta = factor_matrices(model, model.values(found.parameters))
    assert paths is not None
    deviations, factor_deviations = paths.units[:, None], np.sqrt(abs(phi.diagonal()).clip(1e-300))
    in_standard_units = Estimate(
        loadings * factor_deviations / deviations,
        phi / factor_deviations / factor_deviations[:, None],
        theta / deviations / deviations.T,
        fitted.discrepancy if fitted.is_fiml else max(found.discrepancy, 0.0),
        fitted.converged,
        found.starts,
    )
    return ConfirmatorySolution(
        fitted.groups,
        method,
        fitted.converged,
        standardised=bool(zeros),
        refit=partial(_refit, specification),
        specification=specification,
        estimate=in_standard_units,
        model=model,
        parameters=found.parameters,
    )
