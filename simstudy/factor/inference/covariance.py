"""The covariance of the estimates, under normal theory or by the sandwich (White 1982; Browne 1984)."""

from dataclasses import dataclass, replace

import numpy as np

from simstudy.factor.inference.fitted import Fitted, Group
from simstudy.factor.inference.influence import Influence
from simstudy.factor.inference.observed_information import observed_information


@dataclass(frozen=True, eq=False)
class Covariance:
    """The covariance matrix of the estimates, as L M L'.

    `root` is L (q, rank), where LL' inverts the information. `middle` is M, or a scalar.
    """

    root: np.ndarray
    middle: np.ndarray | float

    @property
    def exists(self) -> bool:
        """Whether the information has full rank."""
        return self.root.shape[1] == len(self.root)

    @property
    def matrix(self) -> np.ndarray:
        if not self.exists:
            return np.full((len(self.root),) * 2, np.nan)
        return np.dot(self.root, self.middle) @ self.root.T

    def errors(self, slopes: np.ndarray) -> np.ndarray:
        """The standard errors of values whose changes along the columns of L are `slopes` (values, rank)."""
        if not self.exists:
            return np.full(len(slopes), np.nan)
        return np.sqrt(abs(np.vecdot(np.dot(slopes, self.middle), slopes)))


def estimate_covariance(fitted: Fitted, *, robust: bool) -> Covariance:
    """As in lavaan, ML uses the observed information for gaps, weights or clusters, and else the expected.

    The two agree if the model is true. Only the observed one gives the right errors if it is false.
    """
    if fitted.is_fiml:
        informations, scores = zip(*map(observed_information, fitted.groups), strict=True)
        root = fitted.root_of(sum(informations))
        if not robust:
            return Covariance(root, 1.0)
        by_unit = [group.moments.units.totals(own) for group, own in zip(fitted.groups, scores, strict=True)]
        return Covariance(root, root.T @ sum(each.T @ each for each in by_unit) @ root)
    root = fitted.metric.root
    if robust:
        if fitted.estimator == "ml" and not fitted.moments.is_simple:
            observed = fitted.root_of(np.tensordot(fitted.shares, list(map(_hessian, fitted.groups)), 1))
            root = observed if observed.shape == root.shape else root  # at a bound it may be indefinite
        return Covariance(root, Influence(fitted, replace(fitted.metric, root=root)).spread())
    if fitted.is_efficient:
        return Covariance(root, 1 / fitted.divisor)
    middle = np.zeros((len(root),) * 2)  # ULS, whose weights are the identity
    for group, share in zip(fitted.groups, fitted.shares, strict=True):
        in_frame = group.jacobian.frame.T @ group.implied @ group.jacobian.frame
        middle += share * group.jacobian.information(in_frame, in_frame)
    return Covariance(root, root.T @ middle @ root / fitted.divisor)


def _hessian(group: Group) -> np.ndarray:
    """The observed information (q, q) of ML, for one complete row."""
    jacobian = group.jacobian
    weighted = np.linalg.solve(group.implied, jacobian.frame)
    precision, observed = jacobian.frame.T @ weighted, weighted.T @ group.target @ weighted
    curvature = jacobian.second_derivatives(precision - observed)
    return jacobian.information(precision, 2 * observed - precision) + curvature
