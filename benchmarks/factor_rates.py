"""How often the test of fit rejects true and false models, and parallel analysis finds the major factors.

`python -m benchmarks.factor_rates [SAMPLES]` takes about a second for each sample. The default is 50.
"""

import sys
from itertools import product

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from benchmarks.bench_factor import KINDS, questionnaire, simple_model, true_loadings
from benchmarks.timing import table
from simstudy import factor
from simstudy.factor.populations import simple


def levels(samples: int) -> None:
    """How often each test rejects a true model at α = 0.05, and the 95% intervals hold the true loadings."""
    rows = []
    for kind, (n, k) in product(KINDS, [(10, 1), (24, 4)]):
        truth, found = true_loadings(n, k), []
        for seed in range(samples):
            frame = questionnaire(n, k, 500, kind, seed)
            default, confirmatory = factor.fit(frame, k), factor.fit(frame, model=simple_model(n, k))
            classic = factor.fit(frame, k, correlation="pearson", test="normal")
            order = [list(frame).index(name) for name in confirmatory.variables]
            inside = abs(confirmatory.loadings - truth[order]) <= 1.96 * confirmatory.loading_se
            rejected = [fit.p_value < 0.05 for fit in (default, confirmatory, classic)]
            found.append([*rejected, inside[truth[order] > 0].mean()])
        exploratory, by_model, normal, covered = 100 * np.mean(found, axis=0)
        sizes = (f"{rate:.1f}%" for rate in (exploratory, by_model, normal))
        rows.append([kind, n, k, *sizes, f"{covered:.1f}%"])
    header = ["data", "n", "k", "default test", "with --model", "normal test of Pearson ML", "coverage"]
    table(f"True models rejected at N = 500, in {samples} samples", header, rows)


def power(samples: int) -> None:
    """Two of three factors of 24 variables are fitted as one. That is true if they correlate at 1."""
    rng, rows = np.random.default_rng(0), []
    model = "; ".join(
        f"{name} =~ " + " + ".join(f"x{i}" for i in range(24) if (i % 3 == 2) == last)
        for name, last in (("A", False), ("B", True))
    )

    def normal(n_obs: int, correlation: float) -> np.ndarray:
        phi = np.array([[1, correlation, 0.3], [correlation, 1, 0.3], [0.3, 0.3, 1]])
        sigma = 0.49 * simple(24, 3) @ phi @ simple(24, 3).T + 0.51 * np.eye(24)
        return rng.multivariate_normal(np.zeros(24), sigma, n_obs, method="cholesky")

    def p_value(kind: str, correlation: float) -> float:
        if kind == "30 clusters of 15":
            school = np.repeat(np.arange(30), 15)
            values = 0.85**0.5 * normal(450, correlation) + 0.15**0.5 * normal(30, correlation)[school]
            frame = pd.DataFrame(values).add_prefix("x").assign(school=school)
            return factor.fit(frame, model=model, cluster="school").p_value
        frame = pd.DataFrame(normal(100, correlation)).add_prefix("x")
        gaps = rng.random(frame.shape) < (0.1 if kind == "N = 100, 10% gaps" else 0)
        return factor.fit(frame.mask(gaps), model=model).p_value

    for kind, false in (("N = 100", 0.8), ("N = 100, 10% gaps", 0.8), ("30 clusters of 15", 0.92)):
        rates = (np.mean([p_value(kind, each) < 0.05 for _ in range(samples)]) for each in (1, false))
        rows.append([kind, *(f"{rate:.0%}" for rate in rates)])
    table(
        f"Rejections by the default test, in {samples} samples", ["data", "true model", "false model"], rows
    )


def number_of_factors(samples: int) -> None:
    """Random designs, to which 50 minor factors of falling size are added (Tucker, Koopman and Linn 1969)."""
    rng, rows = np.random.default_rng(0), []
    for minor in (0, 0.1, 0.2):
        right = []
        for sample in range(samples):
            k, each, n_obs = (rng.choice(of) for of in ([1, 2, 3, 5, 8], [3, 5, 8], [150, 400, 1000, 3000]))
            n, least = max(k * each, 6), rng.choice([0.4, 0.55])
            loadings = simple(n, k) * rng.uniform(least, least + 0.25, (n, 1))
            sigma = loadings @ np.where(np.eye(k), 1, rng.choice([0, 0.3, 0.6])) @ loadings.T
            small = rng.standard_normal((n, 50)) * 0.85 ** np.arange(50)
            small *= np.sqrt(minor * (1 - sigma.diagonal()) / (small**2).sum(axis=1))[:, None]
            sigma += small @ small.T
            np.fill_diagonal(sigma, 1)
            values = rng.multivariate_normal(np.zeros(n), sigma, n_obs, method="cholesky")
            if sample % 3 == 0:
                values = np.digitize(values, [-1.2, -0.4, 0.4, 1.2])
            right.append(factor.fit(values, 1, starts=1, latent="normal").parallel.keep == k)
        rows.append([f"{minor:.0%}", f"{np.mean(right):.0%}"])
    table(f"Parallel analysis, in {samples} samples", ["minor share of uniqueness", "right count"], rows)


if __name__ == "__main__":
    with threadpool_limits(1):
        for measure in (levels, power, number_of_factors):
            measure(int(sys.argv[1]) if sys.argv[1:] else 50)
