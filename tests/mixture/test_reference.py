"""Against values from mpmath, R's mixsmsn and hmmlearn."""

import json

import numpy as np
import pandas as pd
import pytest

from simstudy.mixture import FAMILIES, Mixture, fit
from simstudy.mixture.em.chain import viterbi
from simstudy.mixture.em.parameters import SLANT
from simstudy.mixture.em.tiles import ETA, KAPPA, LOG, TAU
from simstudy.mixture.evaluation import as_theta, e_step

PLAIN = {"covariance": "free", "penalty": False}
pytestmark = pytest.mark.reference


@pytest.fixture
def expected(reference):
    return lambda name: json.loads((reference / "mixture" / f"{name}.json").read_text())


def test_densities_and_conditional_expectations(expected):
    for case in expected("densities")["cases"]:
        mixture = Mixture(case["family"], [case["mu"]], [case["Sigma"]], [case["lambda"]], case["nu"])
        rows = np.array(case["points"], float)
        assert mixture.log_density(rows) == pytest.approx(case["logpdf"], rel=1e-10)
        found = e_step(mixture, rows)
        kappa, eta = (found.lane(offset)[:, 0] for offset in (KAPPA, ETA))
        assert kappa == pytest.approx(case["E_u"], rel=1e-8)
        if FAMILIES[mixture.family].skewed:
            a = (rows - case["mu"]) @ as_theta(mixture)[0, SLANT, : mixture.p]
            first = (a * kappa + eta) / np.sqrt(1 + (mixture.skewness**2).sum())
            assert first == pytest.approx(case["E_ut"], rel=1e-7, abs=1e-9)


def test_exact_chains(expected):
    for case in expected("markov")["exact"]:
        mixture = Mixture(
            *(case[key] for key in ("family", "mu", "Sigma", "lambda", "nu", "initial", "transition"))
        )
        opens = np.arange(8) == 0
        found = e_step(mixture, np.array(case["y"]), opens)
        assert found.loglik == pytest.approx(case["loglik"], abs=1e-8)
        assert found.lane(TAU) == pytest.approx(np.array(case["posterior"]), abs=1e-8)
        assert found.work.counts[:3] == pytest.approx(np.array(case["expected_transitions"]), abs=1e-8)
        assert list(viterbi(found.lane(LOG), found.work.chances, opens)) == case["viterbi"]


def test_the_chain_of_old_faithful(expected, reference):
    case = expected("markov")["normal_fit"]
    found = fit(pd.read_csv(reference / "mixture" / case["data"]), 2, "normal", markov=True, **PLAIN)
    assert found.loglik == pytest.approx(case["loglik"], abs=1e-5)
    for name, key in [("transition", "transition"), ("locations", "mu"), ("scales", "Sigma")]:
        assert getattr(found.model, name) == pytest.approx(np.array(case[key]), rel=1e-3)
    assert list(np.bincount(found.path)) == case["viterbi_counts"]


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("name", ["ais", "bmi", "faithful", "sim1000"])
def test_unpenalised_fits_reach_the_best_known_likelihood(name, family, expected, reference):
    case = expected(f"fit_{name}")
    table, known = pd.read_csv(reference / "mixture" / case["data"]), case["families"][family]
    for seed in (0, 1):
        found = fit(table, 2, family, columns=case["columns"], seed=seed, **PLAIN)
        assert found.converged
        assert found.n_params == known["n_params"]
        assert found.loglik > known["best"]["loglik"] - (0.5 if known["best"]["skewness_diverges"] else 0.05)
