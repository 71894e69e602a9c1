from types import SimpleNamespace

import numpy as np
import pytest
from scipy import special

import simstudy
from simstudy import measures as m


def generate(rng, size, N, shift):
    return rng.normal(shift, 1 / np.sqrt(N), size)


def analyse(mean, N, method):
    se = (1.0 if method != "rash" else 0.6) / np.sqrt(N)
    estimate = mean * (0.9 if method == "shrunk" else 1.0)
    return {"estimate": estimate, "se": se, "p_value": special.ndtr(-estimate / se)}


@pytest.fixture(scope="session")
def z_test():
    """Makes a vectorised one-sided z-test, whose measures have closed forms. `rash` understates its SE."""

    def make(**changes):
        names = {
            "name": "z_test",
            "generate": generate,
            "analyse": analyse,
            "axes": {"N": [10, 40], "shift": [0.0, 0.5]},
            "methods": {"method": ["exact", "rash", "shrunk"]},
            "measures": [
                m.rejection_rate("p_value").when(shift=True).named("power"),
                m.rejection_rate("p_value", nominal=0.05).when(shift=False).named("size"),
                *m.estimator("estimate", "shift", "se", reference={"method": "exact"}),
            ],
            "block_size": 100,
        }
        return SimpleNamespace(**names | changes)

    return make


@pytest.fixture
def run(tmp_path):
    def call(study, *overrides, out="run", **settings):
        quiet = {"workers": 1, "report": False, "progress": False}
        return simstudy.run(study, *overrides, out=tmp_path / out, **quiet | settings)

    return call


@pytest.fixture
def unsupervised(monkeypatch):
    """Call studies in this process, which spares starting a worker or two for each run."""
    monkeypatch.setattr("simstudy.engine.execute.pool._pickled", lambda design: None)


@pytest.fixture
def no_figures(monkeypatch):
    """Leaves the figures, which take most of the time, out of the reports of a test of text or tables."""
    monkeypatch.setattr("simstudy.reporting.page.plots", lambda *_, **__: [])
