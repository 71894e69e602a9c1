"""Fitting any model by any method: the choice of estimator, and what the tests and standard errors need."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.linalg import qr

from simstudy.factor.confirmatory import descend, estimate_confirmatory, model_structure
from simstudy.factor.estimation import fiml
from simstudy.factor.estimation.direct import GENERALISED, LIKELIHOOD, WEIGHTED, Task
from simstudy.factor.estimation.exploratory import Estimate, at_bound, estimate
from simstudy.factor.inference.freedom import Freedom, confirmatory_freedom, freedom
from simstudy.factor.inference.weights import inverse_root
from simstudy.factor.structure import (
    Structure,
    common_part,
    frame_of,
    framed,
    information,
    structure_of,
    vector_of,
    weighted_information,
)
from simstudy.moments import Moments
from simstudy.sem.syntax import Model

METHODS = ("ml", "dwls", "uls", "gls", "principal_axis")
ROUGH_STARTS = 6  # of exploratory DWLS, where its first minimum is at the bound or was not reached


@dataclass(frozen=True)
class Specification:
    """What to fit, and how. With a `model`, `k` and `edges` (e, 2) are the model's own.

    `starts`, `seed`, `steps` and `compiled` are as in `estimation.estimate`.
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


@dataclass(frozen=True)
class Solution:
    """An unrotated estimate, in units of the variables' standard deviations.

    Attributes:
        target: The matrix (n, n) that was fitted: the correlations, or FIML's last expected covariances.
        weights: The w_ij (n, n) of DWLS. None for the other methods.
        full: What only full-information ML has. None for the other methods.
    """

    moments: Moments
    specification: Specification
    estimate: Estimate
    target: np.ndarray
    weights: np.ndarray | None = None
    full: fiml.FullInformation | None = None

    @property
    def method(self) -> str:
        return "fiml" if self.full else self.specification.method

    @property
    def has_normal_theory(self) -> bool:
        return has_normal_theory(self.moments, self.specification.method)

    @property
    def is_efficient(self) -> bool:
        """Whether no estimator is more precise on large normal samples, so that (N − 1)F tends to χ²."""
        return self.has_normal_theory and self.method in ("ml", "fiml", "gls")

    @property
    def inverse_weights(self) -> np.ndarray:
        """V⁻¹, where near its minimum the discrepancy is ½ tr[(V(R − Σ))²]. DWLS has `weights` instead."""
        if self.method in ("ml", "fiml"):
            return self.estimate.fitted
        return self.target if self.method == "gls" else np.eye(len(self.target))

    @cached_property
    def scale(self) -> np.ndarray:
        """What standardises the estimates (n,): for a confirmatory model or FIML, the fitted deviations."""
        if self.specification.model or self.full:
            return np.sqrt(self.estimate.fitted.diagonal())
        return np.ones(len(self.target))

    @cached_property
    def frame(self) -> np.ndarray:
        """`structure.frame_of` at the `parameters`."""
        if self.specification.model:
            return frame_of(self.estimate.loadings, self.estimate.phi)
        return frame_of(*common_part(*self.parameters))

    @cached_property
    def freedom(self) -> Freedom:
        n, found = len(self.target), self.estimate
        if found.information is None:
            return freedom(found.loadings, self.specification.edges)
        if self.root.shape[1] < len(self.root):
            return confirmatory_freedom(self.parameters[0], self.frame)
        return Freedom(math.comb(n + 1, 2) - len(self.root), True, np.zeros(n, bool))

    @cached_property
    def root(self) -> np.ndarray:
        """L (q, rank), where LL' inverts the information of the `parameters` under the method's weights."""
        matrix = self.estimate.information
        if matrix is None and self.weights is not None:
            matrix = weighted_information(self.parameters[0], self.frame, self.weights)
        elif matrix is None:
            weights = framed(self.frame, np.linalg.inv(self.inverse_weights))
            matrix = information(self.parameters[0], weights, weights)
        return inverse_root(matrix)

    @cached_property
    def parameters(self) -> tuple[Structure, np.ndarray]:
        """The free parameters and their values (q,). Zeros in Λ fix the rotation of an exploratory model."""
        found, model = self.estimate, self.specification.model
        if not model:
            return _echelon(found, self.specification.edges)
        structure = model_structure(model)
        return structure, vector_of(structure, found.loadings, found.phi, found.theta)


def default_method(moments: Moments) -> str:
    return "dwls" if moments.kind == "latent" else "ml"


def has_normal_theory(moments: Moments, method: str) -> bool:
    """Whether the test and the standard errors have a form that assumes normal data."""
    return method == "ml" if moments.kind == "em" else moments.kind == "pearson" and method != "dwls"


def solve(moments: Moments, specification: Specification, first: np.ndarray | None = None) -> Solution:
    """Fit the model. The arguments are not checked.

    `first` is a guess at Θ (n, n), for an exploratory model to start from.
    """
    method, target = specification.method, moments.correlation
    weights = dwls_weights(moments) if method == "dwls" else None
    if specification.model:
        found = _confirmatory(target, specification, weights)
    elif weights is None:
        found = _exploratory(target, specification, first)
    else:
        found = _exploratory_dwls(target, specification, weights, first)
    if method != "ml" or moments.kind != "em":
        return Solution(moments, specification, found, target, weights)

    once = replace(specification, starts=1)

    def refit(covariance: np.ndarray, last: Estimate) -> Estimate:
        if once.model:
            return _confirmatory(covariance, once, None, last)
        return _exploratory(covariance, once, last.theta)

    last, full = fiml.maximise(moments, found, refit, specification.steps)
    return Solution(moments, specification, replace(last, starts=found.starts), full.covariance, None, full)


def dwls_weights(moments: Moments) -> np.ndarray:
    """w_ij = 1 / (N var r_ij). A diagonal weight matters only at the bound, and is its row's largest."""
    pairs, variances = np.triu_indices(len(moments.correlation), 1), moments.variances
    weights = np.zeros(moments.correlation.shape)
    weights[pairs] = 1 / (moments.n_obs * np.where(variances > 0, variances, 1.0))
    weights += weights.T
    return weights + np.diag(weights.max(axis=1))


def _echelon(found: Estimate, edges: np.ndarray) -> tuple[Structure, np.ndarray]:
    """An exploratory estimate's parameters, rotated so that k(k − 1)/2 loadings can be fixed at zero."""
    turn, _, anchors = qr(found.loadings.T, pivoting=True)
    pattern = np.ones(found.loadings.shape, bool)
    pattern[anchors[: len(turn)]] = np.tri(len(turn), dtype=bool)
    structure = structure_of(pattern, edges)
    return structure, vector_of(structure, found.loadings @ turn, found.phi, found.theta)


def _exploratory(target: np.ndarray, specification: Specification, first: np.ndarray | None) -> Estimate:
    k, method, edges = specification.k, specification.method, specification.edges
    return estimate(target, k, method, edges, first=first, **specification.search)


def _exploratory_dwls(
    target: np.ndarray, specification: Specification, weights: np.ndarray, first: np.ndarray | None
) -> Estimate:
    """Start from the best minimum of ULS and then, if rivals are likely, from other minima of ULS."""

    def weighted(start: Estimate) -> Estimate:
        structure, vector = _echelon(start, specification.edges)
        task = Task(structure, WEIGHTED, target, weights)
        return descend(task, vector, specification.steps, specification.compiled)

    unweighted = replace(specification, method="uls")
    start = _exploratory(target, unweighted, first)
    found = [weighted(start)]
    rough = not found[0].converged or at_bound(found[0].theta).any()
    rng = np.random.default_rng(specification.seed)
    for _ in range(min(specification.starts or ROUGH_STARTS * rough, specification.steps // 100) - 1):
        guess = np.diag(rng.uniform(0.02, 1, len(target)))
        found.append(weighted(_exploratory(target, replace(unweighted, starts=1), guess)))
    best = min(found, key=lambda each: round(each.discrepancy, 9))
    axes = np.linalg.eigh(best.loadings.T @ best.loadings)[1][:, ::-1]
    return replace(
        best, loadings=best.loadings @ axes, starts=max(start.starts, len(found)), information=None
    )


def _confirmatory(
    target: np.ndarray,
    specification: Specification,
    weights: np.ndarray | None,
    first: Estimate | None = None,
) -> Estimate:
    kind = {"ml": LIKELIHOOD, "gls": GENERALISED}.get(specification.method, WEIGHTED)
    weights = np.ones(target.shape) if weights is None else weights
    task = Task(model_structure(specification.model), kind, np.array(target, order="C"), weights)
    return estimate_confirmatory(task, first, **specification.search)
