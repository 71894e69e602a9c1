"""Mixtures by plain maximum likelihood, beside fmvmm, scikit-learn and hmmlearn, and their growth with N."""

import contextlib
import io
import warnings
from dataclasses import replace
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.mixture import GaussianMixture
from threadpoolctl import threadpool_limits

from benchmarks import timing
from simstudy import mixture
from simstudy.mixture import Mixture

REFERENCE = Path(__file__).parents[2] / "shared" / "reference" / "mixture" / "sim1000.csv"
POPULATION = Mixture(
    "skew_t",
    locations=[[0, 0, 0], [4, 3, -2]],
    scales=[
        [[2, 0.6, 0.3], [0.6, 1, -0.2], [0.3, -0.2, 1.5]],
        [[1, -0.3, 0.2], [-0.3, 2, 0.5], [0.2, 0.5, 1]],
    ],
    skewness=[[3, -1, 2], [-2, 2, 1]],
    nu=5,
    weights=[0.6, 0.4],
)
FMVMM = {
    "skew_normal": ("skewnormmix_smsn", "SkewNormalMix"),
    "skew_t": ("skewtmix_smsn", "SkewTMix"),
    "skew_cn": ("skewcontmix_smsn", "SkewContMix"),
}
TOLERANCE = 1e-8  # the change of the log-likelihood for each row
fit = partial(mixture.fit, covariance="free", penalty=False)


def timed(call, repeats=1):
    """The best time of a call, and its result."""
    results = []
    return timing.best(lambda: results.append(call()), repeats), results[-1]


def fmvmm_fit(rows, family):
    module, name = FMVMM[family]
    model = getattr(import_module(f"fmvmm.mixtures.{module}"), name)(2)

    def call():
        with contextlib.redirect_stdout(io.StringIO()):
            model.fit(rows)
        return model.log_likelihoods[-1]

    return timed(call)


def many_starts(rows, source):
    lines = []
    if not (peer := find_spec("fmvmm")):
        print("fmvmm is not installed, so it is skipped.")
    for family in (*FMVMM, "skew_slash"):
        seconds, ours = timed(partial(fit, rows, 2, family), 3)
        shown = timing.under(seconds, 3) if family == "skew_slash" else f"{seconds:.3f} s"
        theirs = ["", "", ""]
        if peer and family in FMVMM:
            slower, loglik = fmvmm_fit(rows, family)
            theirs = [f"{slower:.2f} s", f"{loglik:.2f}", timing.at_least(slower / seconds, 3)]
        lines.append([family, shown, f"{ours.loglik:.2f}", *theirs])
    header = ["Family", "simstudy", "Log-likelihood", "fmvmm", "Log-likelihood", "Ratio"]
    timing.table(f"Fits from many starts, g = 2, on {source}", header, lines)


def scikit_learn(rows, g, seed):
    model = GaussianMixture(g, tol=TOLERANCE, max_iter=2000, reg_covar=0, random_state=seed).fit(rows)
    return model.lower_bound_ * len(rows)


def hmmlearn(rows, g, seed):
    from hmmlearn.hmm import GaussianHMM

    limits = {"n_iter": 2000, "tol": TOLERANCE * len(rows), "covars_prior": 0, "covars_weight": 0}
    model = GaussianHMM(g, "full", random_state=seed, implementation="scaling", **limits).fit(rows)
    return model.monitor_.history[-1]


def one_start(rows, g, seed, markov):
    """Check the rows, start, fit and classify, as the peers do. They write no notes, so ours go unread."""
    return fit(rows, g, "normal", markov=markov, starts=1, seed=seed, tolerance=TOLERANCE).loglik


def over_seeds(call, count):
    """The mean time and the median log-likelihood."""
    seconds, logliks = zip(*(timed(partial(call, seed)) for seed in range(count)), strict=True)
    return np.mean(seconds), np.median(logliks)


def per_start(rows):
    sticky = replace(POPULATION, transition=[[0.9, 0.1], [0.15, 0.85]])
    wide = Mixture("normal", np.eye(4, 20) * 3, [np.eye(20)] * 4).sample(20_000, 1)[0]
    cases = [(scikit_learn, rows, 2, 20), (scikit_learn, POPULATION.sample(100_000, 1)[0], 2, 3)]
    cases += [(scikit_learn, wide, 4, 3)]
    if find_spec("hmmlearn"):
        cases += [(hmmlearn, rows, 2, 10), (hmmlearn, sticky.sample(100_000, 1)[0], 2, 2)]
    else:
        print("hmmlearn is not installed, so it is skipped.")
    lines = []
    for peer, data, g, seeds in cases:
        peer(rows, 2, 0)  # imports, and first calls
        seconds, loglik = over_seeds(partial(one_start, data, g, markov=peer is hmmlearn), seeds)
        slower, theirs = over_seeds(partial(peer, data, g), seeds)
        size = f"{len(data):,} × {data.shape[1]}, g = {g}"
        figures = [f"{1e3 * seconds:.1f} ms", f"{loglik:.2f}", f"{1e3 * slower:.1f} ms", f"{theirs:.2f}"]
        lines.append([peer.__name__.replace("_", "-"), size, *figures, timing.at_least(slower / seconds, 2)])
    header = ["Peer", "Data", "simstudy", "Log-likelihood", "Peer", "Log-likelihood", "Ratio"]
    timing.table("One start of the normal family, at equal tolerance, without the notes", header, lines)


def growth():
    sizes, lines = (10**4, 10**5, 10**6), []
    samples = [POPULATION.sample(n, 2)[0] for n in sizes]
    for family, markov in (("normal", False), ("normal", True), ("skew_t", False)):
        seconds = [timing.best(partial(fit, rows, 2, family, markov=markov), 1) for rows in samples]
        growing = timing.under(seconds[2] / seconds[1], 15, "×")
        lines.append(
            [f"{family}, Markov" if markov else family, *(f"{each:.2f} s" for each in seconds), growing]
        )
    timing.table(
        "Fits from many starts as N grows", ["Family", *(f"N = {n:,}" for n in sizes), "Last step"], lines
    )


def main():
    rows, source = POPULATION.sample(1000, 20)[0], "1,000 simulated rows"
    if REFERENCE.exists():
        rows, source = pd.read_csv(REFERENCE).iloc[:, :3].to_numpy(), REFERENCE.name
    for markov in (False, True):  # compile
        fit(rows, 2, "skew_t", markov=markov)
    with threadpool_limits(1), warnings.catch_warnings(action="ignore"):
        many_starts(rows, source)
        per_start(rows)
        growth()


if __name__ == "__main__":
    main()
