"""How often the test of fit rejects true and false models, and parallel analysis finds the major factors.

`python -m benchmarks.factor_rates [SAMPLES] [TABLE ...]` takes about two seconds for each sample. The default
is 24. The tables are `levels`, `power`, `hard_data` and `number_of_factors`.
"""

import sys
from itertools import product

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from benchmarks import laws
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


HARD_DATA = {  # the law, and N
    "Normal items": (laws.items(), 1000),
    "Six t(5) items": (laws.items(laws.heavy), 300),
    "Uniform behind the items": (laws.items(laws.flat), 10_000),
    "Skewed behind the items": (laws.items(laws.skewed), 10_000),
    "t(5) behind binary items": (laws.binary(laws.heavy), 10_000),
    "5% straight-liners": (laws.careless(laws.items(), 0.05, straight=True), 2500),
    "4% skipped": (laws.gaps(laws.items(), "skip", 0.04), 10_000),
    "A 2% item among continuous ones": (laws.one_binary(ones=0.02), 1000),
    "2% of the rows times 10": (laws.outliers, 150),
    "Half the rows in one cluster": (laws.in_giant_cluster, 780),
}


def hard_data(samples: int) -> None:
    """The default test beside the plain scaled one, on all the rows with `latent="normal"`, as in lavaan.

    The false models omit a residual covariance of 0.16, or fit two factors that correlate at 0.8 as one.
    """

    def rejected(law, loadings: np.ndarray, n_obs: int, k: int, seed: int) -> list[bool]:
        frame, options = pd.DataFrame(law(np.random.default_rng(seed), loadings, n_obs)).add_prefix("x"), {}
        if law is laws.in_giant_cluster:
            frame["school"], options = laws.giant_cluster(n_obs), {"cluster": "school"}
        asked = {"test": "scaled", "latent": "normal"}, {}
        return [factor.fit(frame, k, na="none", **options, **each).p_value < 0.05 for each in asked]

    rows = []
    for name, (law, n_obs) in HARD_DATA.items():
        n, k = (10, 3) if law is laws.outliers or "Skewed" in name else (6, 1)
        true = 0.7 * simple(n, k)
        edge = np.column_stack([true, 0.4 * np.isin(range(n), (0, 3) if k == 1 else (0, 4))])
        merged = 0.7 * simple(8, 2) @ np.linalg.cholesky([[1, 0.8], [0.8, 1]])
        rates = [
            np.mean([rejected(law, loadings, n_obs, factors, seed) for seed in range(count)], axis=0)
            for loadings, factors, count in (
                (true, k, samples),
                (edge, k, samples // 4),
                (merged, 1, samples // 4),
            )
        ]
        rows.append([name, f"{n_obs:,}", *(f"{plain:.2f}, {default:.2f}" for plain, default in rates)])
    title = (
        f"Rejections by the plain and the default test, in {samples} true and {samples // 4} false samples"
    )
    table(title, ["data", "N", "true model", "omitted edge", "omitted factor"], rows)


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
        for measure in (levels, power, hard_data, number_of_factors):
            if measure.__name__ in sys.argv[2:] or not sys.argv[2:]:
                measure(int(sys.argv[1]) if sys.argv[1:] else 24)
