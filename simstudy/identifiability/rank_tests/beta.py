"""The upper tail of a Beta law, to which most of the tests refer their statistic."""

from typing import Any, NamedTuple

import numpy as np
from scipy import special


class Beta(NamedTuple):
    """Beta(a, b). The shapes are numbers, or arrays with an entry for each test.

    >>> round(float(Beta(1, 2).upper_tail(Beta(1, 2).upper_point(0.05))), 9)
    0.05
    """

    a: Any
    b: Any

    def upper_tail(self, x: Any) -> np.ndarray:
        """P(X > x). It is 1 where x is NaN, so a test that breaks down keeps nothing."""
        return np.nan_to_num(special.betainc(self.b, self.a, np.clip(1 - x, 0, 1)), nan=1)

    def upper_point(self, level: Any) -> np.ndarray:
        """The x at which P(X > x) is `level`."""
        return special.betainccinv(self.a, self.b, level)
