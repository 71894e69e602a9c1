"""The covariance of the estimates, under normal theory or by the sandwich (White 1982; Browne 1984)."""

from dataclasses import dataclass

import numpy as np

from simstudy.factor.inference.fitted import Fitted
from simstudy.factor.inference.influence import Influence
from simstudy.factor.inference.observed_information import observed_information


@dataclass(frozen=True, eq=False)
class Covariance:
    """L M L', where LL' inverts the information. `root` is L (q, rank), and `middle` is M, or a scalar."""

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
    """FIML uses the observed information, and every other estimator the expected one."""
    if fitted.is_fiml:
        informations, scores = zip(*map(observed_information, fitted.groups), strict=True)
        root = fitted.root_of(sum(informations))
        if not robust:
            return Covariance(root, 1.0)
        by_unit = [group.moments.by_unit(own) for group, own in zip(fitted.groups, scores, strict=True)]
        return Covariance(root, root.T @ sum(each.T @ each for each in by_unit) @ root)
    root = fitted.metric.root
    if robust:
        return Covariance(root, Influence(fitted, fitted.metric).spread())
    if fitted.is_efficient:
        return Covariance(root, 1 / fitted.divisor)
    middle = np.zeros((len(root),) * 2)  # ULS, whose weights are the identity
    for group, share in zip(fitted.groups, fitted.shares, strict=True):
        in_frame = group.jacobian.frame.T @ group.implied @ group.jacobian.frame
        middle += share * group.jacobian.information(in_frame, in_frame)
    return Covariance(root, root.T @ middle @ root / fitted.divisor)
