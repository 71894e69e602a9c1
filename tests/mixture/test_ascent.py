"""The steps of a climb: EM, the gradient, and acceleration."""

import numpy as np
import pytest

from simstudy.mixture import FAMILIES, Mixture
from simstudy.mixture.em.layout import ANGLES, LOCATION, angles, lay_out, workspace
from simstudy.mixture.evaluation import as_theta
from simstudy.mixture.multistart.quasi_newton import CONVERGED, Point, climb

pytestmark = [pytest.mark.parametrize("family", FAMILIES), pytest.mark.parametrize("markov", [False, True])]


@pytest.fixture
def course(family, markov, population):
    """A problem, its workspace, and a poor start."""
    truth = population(family, [[0.9, 0.1], [0.2, 0.8]] if markov else None)
    opens = np.arange(1024) % 100 == 0 if markov else None
    problem = lay_out(FAMILIES[family], truth.sample(1024, 5)[0], opens, None)
    theta = as_theta(Mixture(family, [[1, 1], [2, 3]], [3 * np.eye(2)] * 2, truth.skewness / 3, truth.nu))
    theta[-1, ANGLES] = angles(problem, FAMILIES[family].law.guesses[0])
    return problem, workspace(problem, 2), Point(theta)


@pytest.mark.parametrize("kind", ["em", "accelerated"])
def test_the_likelihood_never_falls(kind, course):
    logliks = [climb(*course, **{kind: steps}).loglik for steps in range(25)]
    assert np.diff(logliks).min() > -1e-9
    assert logliks[-1] > logliks[0] + 50


def test_the_finish_is_a_maximum_and_a_fixed_point_of_em(course):
    problem, work, start = course
    top = climb(problem, work, start, em=3, accelerated=500, tolerance=1e-11)
    assert top.status == CONVERGED
    assert top.steps < 150
    after = climb(problem, work, top, em=20)
    assert after.loglik == pytest.approx(top.loglik, abs=1e-6)
    assert after.theta[:2, LOCATION] == pytest.approx(top.theta[:2, LOCATION], abs=1e-3)
    for place in np.argwhere(top.theta):
        for step in (-1e-3, 1e-3):
            theta = top.theta.copy()
            theta[tuple(place)] += step
            assert climb(problem, work, Point(theta)).loglik < top.loglik + 1e-7
