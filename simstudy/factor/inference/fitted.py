"""A fitted covariance structure: all that the tests, indices and standard errors need to know of a model.

Everything is in standard units, so that the sample's covariance matrix is its correlation matrix R. A model
with means is a covariance structure for the mean products of the variables and the constant 1 (McArdle and
McDonald 1984), so its matrices have one more row and column.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from simstudy.factor.estimation.algebra import invert
from simstudy.factor.estimation.fiml import FullInformation
from simstudy.factor.inference.inner_products import (
    InnerProduct,
    MatrixProduct,
    PairProduct,
    inverse_root,
    whitener_of,
)
from simstudy.factor.inference.jacobian import Jacobian, Paths
from simstudy.moments import Moments
from simstudy.moments.pair_estimates import symmetric


@dataclass(frozen=True, eq=False)
class Group:
    """One sample, and the model's matrix for it.

    Attributes:
        target: The matrix that was fitted: the correlations, or FIML's last expected covariances.
        implied: The model's Σ.
        differentiate: Gives the `jacobian`, which many fits never need.
        weights: The w_ij (n, n) of least squares. None stands for 1.
        full: What only full-information ML has.
        covariates: The variables whose covariances are free even in the baseline model of CFI and TLI.
        paths: The path model, for score tests of its other entries.
    """

    moments: Moments
    target: np.ndarray
    implied: np.ndarray
    differentiate: Callable[[], Jacobian]
    weights: np.ndarray | None = None
    full: FullInformation | None = None
    covariates: Sequence[int] = ()
    paths: Paths | None = None

    @cached_property
    def jacobian(self) -> Jacobian:
        return self.differentiate()

    @property
    def has_means(self) -> bool:
        return len(self.target) > len(self.moments.names)


def with_constant(covariance: np.ndarray, means: np.ndarray) -> np.ndarray:
    """The mean products (n + 1, n + 1) of n variables and the constant 1."""
    extended = np.append(means, 1.0)
    products = np.outer(extended, extended)
    products[:-1, :-1] += covariance
    return products


@dataclass(frozen=True, eq=False)
class Metric:
    """How misfit is measured: each group's inner product, weighted by its share of the rows.

    `root` is L (q, rank), where LL' inverts the information that these inner products give the parameters.
    """

    products: Sequence[InnerProduct]
    root: np.ndarray

    def residual_square(self, changes: Sequence[np.ndarray]) -> float:
        """⟨e, e⟩, for the part e of a change in each group's matrix that the model cannot follow."""
        square, slopes = 0.0, np.zeros(len(self.root))
        for product, change in zip(self.products, changes, strict=True):
            (coordinates,), (own,) = product.of_matrices(change[None])
            square, slopes = square + coordinates @ coordinates, slopes + own
        followed = slopes @ self.root
        return max(float(square - followed @ followed), 0.0)


@dataclass(frozen=True, eq=False)
class Fitted:
    """A model at the minimum of its discrepancy F, with lavaan's conventions.

    A factor analysis is the subclass `Solution`.

    Attributes:
        estimator: `ml`, `gls`, `uls` or `dwls`.
        standardised: Whether the parameters are those of standardised variables, and so of like size.
        refit: Fits the same model, in the same way, to other moments for each group.
    """

    groups: Sequence[Group]
    estimator: str
    converged: bool
    standardised: bool = False
    refit: Callable[[Sequence[Moments]], "Fitted"] | None = None

    @property
    def moments(self) -> Moments:
        """Those of the first group."""
        return self.groups[0].moments

    @property
    def is_fiml(self) -> bool:
        return any(group.full for group in self.groups)

    @property
    def method(self) -> str:
        """The estimator, but `fiml` for ML on incomplete rows."""
        return "fiml" if self.is_fiml else self.estimator

    @property
    def has_rows(self) -> bool:
        return self.moments.values is not None

    @property
    def has_normal_theory(self) -> bool:
        return all(has_normal_theory(group.moments, self.estimator) for group in self.groups)

    @property
    def is_efficient(self) -> bool:
        """Whether no estimator is more precise on large normal samples, so that T tends to χ²."""
        return self.has_normal_theory and self.estimator in ("ml", "gls")

    @property
    def is_likelihood_scale(self) -> bool:
        """Whether F estimates the likelihood discrepancy of the observed variables."""
        kinds = {group.moments.kind for group in self.groups}
        return self.is_fiml or (self.estimator in ("ml", "gls") and kinds == {"pearson"})

    @property
    def n_obs(self) -> int:
        return sum(group.moments.n_obs for group in self.groups)

    @property
    def divisors(self) -> list[int]:
        """What each group's sums of squares count as divided by: N for ML, and otherwise N − 1."""
        return [group.moments.n_obs - (self.estimator != "ml") for group in self.groups]

    @property
    def divisor(self) -> int:
        return sum(self.divisors)

    @property
    def shares(self) -> list[float]:
        """Each group's weight in F."""
        return [each / self.divisor for each in self.divisors]

    @property
    def multiplier(self) -> float:
        """What turns F into the statistic T."""
        return self.divisor

    @cached_property
    def discrepancy(self) -> float:
        """F. For FIML it is the likelihood ratio statistic over N."""
        each = [discrepancy(group, self.estimator) for group in self.groups]
        return max(float(np.dot(self.shares, each)), 0.0)

    @property
    def rank(self) -> int:
        """That of the Jacobian: the number of parameters, if they are locally identified."""
        return self.metric.root.shape[1]

    @property
    def deficit(self) -> int:
        """How many more parameters there are than the `rank`."""
        return len(self.metric.root) - self.rank

    @property
    def moment_count(self) -> int:
        return sum(math.comb(len(group.target) + 1, 2) - group.has_means for group in self.groups)

    @property
    def df(self) -> int:
        return self.moment_count - self.rank

    @property
    def factor_count(self) -> int:
        """The k of an exploratory model with about as many degrees of freedom, for small samples."""
        independent = (1 + math.isqrt(1 + 8 * max(self.df, 0) // len(self.groups))) // 2
        return max(len(self.moments.names) - independent, 0)

    @cached_property
    def metric(self) -> Metric:
        """How the estimator itself measures misfit."""
        return self.metric_of(self.inner_products())

    def residual_metric(self, covariances: Sequence[np.ndarray] | None = None) -> Metric:
        """A metric that measures residuals as the estimator does, or as GLS with these weights would.

        Its parameters need not be the model's own.
        """
        return self.metric if covariances is None else self.metric_of(self.inner_products(covariances))

    def metric_of(self, products: Sequence[InnerProduct]) -> Metric:
        return Metric(products, self.root_of(sum(each.information() for each in products)))

    def root_of(self, information: Any) -> np.ndarray:
        """L (q, rank), where LL' inverts an information matrix of the parameters."""
        return inverse_root(information, comparable=self.standardised)

    def inner_products(self, covariances: Sequence[np.ndarray] | None = None) -> list[InnerProduct]:
        """The estimator's, or those weighted by the inverses of `covariances`."""
        found: list[InnerProduct] = []
        for g, (group, share) in enumerate(zip(self.groups, self.shares, strict=True)):
            if covariances is None and is_by_pairs(group.moments, self.estimator):
                weights = np.ones(group.target.shape) if group.weights is None else group.weights
                found.append(PairProduct(share * weights, group.jacobian))
            else:
                covariance = inverse_weights(group, self.estimator) if covariances is None else covariances[g]
                found.append(MatrixProduct(share**0.25 * whitener_of(covariance), group.jacobian))
        return found


def has_normal_theory(moments: Moments, estimator: str) -> bool:
    """Whether the test and the standard errors have a form that assumes normal data."""
    if not moments.is_simple:
        return False
    return estimator == "ml" if moments.kind == "em" else moments.kind == "pearson" and estimator != "dwls"


def inverse_weights(group: Group, estimator: str) -> np.ndarray:
    """V⁻¹, where near its minimum the discrepancy is ½ tr[(V(R − Σ))²]. DWLS has `weights` instead."""
    if estimator == "ml":
        return group.implied
    return group.target if estimator == "gls" else np.eye(len(group.target))


def is_by_pairs(moments: Moments, estimator: str) -> bool:
    """Whether this is a least-squares fit whose errors come from those of the correlations, pair by pair."""
    return estimator not in ("ml", "gls") and not has_normal_theory(moments, estimator)


def dwls_weights(moments: Moments) -> np.ndarray:
    """w_ij = 1 / (N var r_ij). A diagonal weight matters only at the bound, and is its row's largest.

    Clusters are ignored here. Variances from a few clusters are noisy, and make the test reject too often.
    """
    if moments.clusters is not None:
        moments = replace(moments, clusters=None)
    variances = np.where(moments.variances > 0, moments.variances, 1.0)
    weights = symmetric(1 / (moments.n_obs * variances), len(moments.names), 0)
    return weights + np.diag(weights.max(axis=1))


def observed_moments(moments: Moments) -> tuple[np.ndarray, np.ndarray]:
    """Each column's mean and standard deviation (n,), over the values that it has, taken as numbers."""
    shares, values = observed_shares(moments), np.nan_to_num(moments.rows)
    means = (shares * values).sum(axis=0)
    return means, np.sqrt((shares * (values - means) ** 2).sum(axis=0))


def observed_shares(moments: Moments) -> np.ndarray:
    """Each row's weight (N, n) in each column. They sum to 1, and are 0 at the gaps."""
    shares = ~np.isnan(moments.rows) * (1.0 if moments.weights is None else moments.weights[:, None])
    return shares / shares.sum(axis=0)


def discrepancy(group: Group, estimator: str) -> float:
    """One group's F."""
    if group.full:
        return 2 * (group.moments.em.log_likelihood - group.full.log_likelihood) / group.moments.n_obs
    if estimator == "ml":
        return likelihood_discrepancy(group.target, group.implied)
    residuals = group.target - group.implied
    if estimator == "gls":
        relative = np.linalg.solve(group.target, residuals)
        return float(np.vdot(relative, relative.T) / 2)
    weights = 1.0 if group.weights is None else group.weights
    return float((weights * residuals**2).sum() / 2)


def likelihood_discrepancy(target: np.ndarray, implied: np.ndarray) -> float:
    """ln|Σ| − ln|R| + tr(RΣ⁻¹) − n. It is not finite unless both are positive definite."""
    inverse, log_det = invert(implied)
    return float(log_det - invert(target)[1] + np.vdot(inverse, target) - len(target))
