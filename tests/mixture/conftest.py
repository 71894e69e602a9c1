import numpy as np
import pytest

from simstudy.mixture import FAMILIES, Mixture

NU = {"t": 4, "skew_t": 4, "skew_slash": 1.6, "skew_cn": (0.2, 0.15)}


@pytest.fixture
def population():
    """Two overlapping components in the plane, of the family named."""

    def build(family, transition=None):
        return Mixture(
            family,
            locations=[[0, 0], [4, 3]],
            scales=[[[2, 0.6], [0.6, 1]], [[1, -0.3], [-0.3, 2]]],
            skewness=np.array([[3, -1], [-1, 2]]) * FAMILIES[family].skewed,
            nu=NU.get(family, ()),
            weights=[0.6, 0.4],
            transition=transition,
        )

    return build


@pytest.fixture
def clusters():
    """150 rows round the origin, then 100 round (6, 6), and their labels."""
    labels = np.repeat([0, 1], [150, 100])
    return np.random.default_rng(0).normal(size=(250, 2)) + 6 * labels[:, None], labels
