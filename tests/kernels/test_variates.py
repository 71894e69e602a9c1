"""Our variates are NumPy's, and take the same words from the stream."""

import numpy as np
import pytest

from simstudy.factor.wishart import draw_covariances
from simstudy.kernels import lanes, variates


@pytest.mark.parametrize("source", [np.random.PCG64, np.random.Philox])
def test_the_normals_are_numpys(source):
    ours, theirs = np.random.Generator(source(1)), np.random.Generator(source(1))
    found = variates.normals(ours, (200, 500))
    np.testing.assert_allclose(found, theirs.standard_normal((200, 500)), rtol=1e-15)
    assert found.min() < -3.66 < 3.66 < found.max()  # both tails were drawn
    assert ours.random() == theirs.random()


@pytest.mark.parametrize("dof", [1, 2, 3, 200])
def test_the_gammas_are_numpys(dof):
    found = lanes.unpack(draw_covariances(np.random.default_rng(1), np.eye(1), dof + 1, 5000), 5000)
    np.testing.assert_allclose(found.ravel() * dof, np.random.default_rng(1).chisquare(dof, 5000), rtol=1e-11)
