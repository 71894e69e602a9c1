"""How often the default check gives a false verdict on awkward data, and how often the right one.

Usage: python -m benchmarks.false_verdicts [SAMPLES] [WORD ...]

Each kind of data follows its model exactly, as it is or in its latent variables. False certificates are
counted on four models that are not identified, and the table pools them and gives the worst. Power, and the
rejections of a true model, are counted on three identified ones with a third as many samples. The words
choose kinds of data by name. Each of the SAMPLES takes about 12 CPU seconds for all kinds; the default is 3.
"""

import sys
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from benchmarks import laws
from benchmarks.laws import binary, careless, gaps, heavy, items, normal, skewed
from benchmarks.timing import table
from simstudy import InputError
from simstudy.factor.populations import simple, two_indicators
from simstudy.identifiability import check

SIZES = [150, 500, 2500, 10_000]
EDGES = ((0, 1), (3, 4), (5, 8))


class Model(NamedTuple):
    """`pattern` (n, k) marks loadings of 0.7. Each edge is a residual covariance of 0.16."""

    pattern: np.ndarray
    edges: tuple[tuple[int, int], ...] = ()

    @property
    def loadings(self):
        of_edges = [0.4 * np.isin(range(len(self.pattern)), edge) for edge in self.edges]
        return np.column_stack([0.7 * self.pattern, *of_edges])


# The last factor has two indicators, or three of which two have correlated residuals.
NOT_IDENTIFIED = [
    *(Model(two_indicators(2 * k + 4, k)) for k in (1, 2, 3)),
    Model(np.eye(2)[[1] * 3 + [0] * 7], EDGES),
]
IDENTIFIED = [Model(simple(6, 1)), Model(simple(10, 2), EDGES), Model(simple(10, 3))]


class Kind(NamedTuple):
    """A law, and how `check` is told of it: `weights`, `cluster`, `expected` or nothing."""

    law: object
    option: str | None = None


KINDS = {
    "Normal": Kind(normal),
    "t(5)": Kind(heavy),
    "Skewed": Kind(skewed),
    "2% of the rows times 10": Kind(laws.outliers),
    "Items": Kind(items()),
    "Items, t(5)": Kind(items(heavy)),
    "Items, two styles": Kind(items(laws.two_styles)),
    "Items, skewed": Kind(items(skewed)),
    "Items, separate t(4)": Kind(items(laws.spiky)),
    "Items, uniform": Kind(items(laws.flat)),
    "Items, 5% straight-liners": Kind(careless(items(), 0.05, straight=True)),
    "Items, linear": Kind(laws.linear_items),
    "Binary": Kind(binary()),
    "Binary, t(5)": Kind(binary(heavy)),
    "Sliders": Kind(laws.sliders),
    "Items, gaps by chance": Kind(gaps(items(), "chance")),
    "Items, gaps by sum": Kind(gaps(items(), "sum")),
    "Items, t(5), dropout": Kind(gaps(items(heavy), "dropout")),
    "One binary, block": Kind(gaps(laws.one_binary(), "block")),
    "Items, 30% skipped": Kind(gaps(items(), "skip")),
    "Items, 4% skipped": Kind(gaps(items(), "skip", 0.04)),
    "t(5), gaps by chance": Kind(gaps(heavy, "chance")),
    "Normal, gaps by sum": Kind(gaps(normal, "sum")),
    "Skewed, block": Kind(gaps(skewed, "block")),
    "Skewed, 30% skipped": Kind(gaps(skewed, "skip")),
    "Normal, clustered": Kind(laws.clustered, "cluster"),
    "Items, clustered": Kind(items(laws.clustered), "cluster"),
    "Normal, weighted": Kind(laws.oversampled(normal), "weights"),
    "Items, weighted": Kind(laws.oversampled(items()), "weights"),
    "t(5), expected loadings": Kind(heavy, "expected"),
    "Items, t(5), expected loadings": Kind(items(heavy), "expected"),
    "Items, 10% random responders (a true further factor)": Kind(careless(items(), 0.1, straight=False)),
}


def checked(kind, model, rng, n_obs):
    """The check of one sample, or None if it is refused, as for a constant item."""
    (n, k), rows = model.pattern.shape, pd.DataFrame(kind.law(rng, model.loadings, n_obs))
    rows.columns = [*(f"x{i + 1}" for i in range(n)), "weights"][: rows.shape[1]]
    if kind.option == "cluster":
        rows["cluster"] = np.arange(n_obs) // laws.CLUSTER_SIZE
    options = {kind.option: simple(n, k) if kind.option == "expected" else kind.option} if kind.option else {}
    try:
        return check(rows, k, edges=np.add(model.edges, 1).tolist(), na="none", **options)
    except InputError:
        return None


def shares(kind, models, samples, events):
    """How often each of the `events`, which are fields of a check, occurs: (sizes, models, events)."""
    found = np.zeros((len(SIZES), len(models), len(events)))
    for size, place in np.ndindex(found.shape[:2]):
        rng = np.random.default_rng([SIZES[size], place, len(models)])
        for result in filter(None, (checked(kind, models[place], rng, SIZES[size]) for _ in range(samples))):
            found[size, place] += [getattr(result, event) for event in events]
    return found / samples


def summary(kind, samples):
    false = shares(kind, NOT_IDENTIFIED, samples, ["certified"])[..., 0]
    true = shares(kind, IDENTIFIED, -(-samples // 3), ["certified", "misfit", "sign_violation"])
    power, misfit, signs = true.mean(axis=1).T
    by_size = partial(map, "{:.2f}".format)
    return [
        " ".join(by_size(false.mean(axis=1))),
        f"{false.max():.2f}",
        " ".join(by_size(power)),
        " ".join(by_size(misfit)),
        f"{signs.mean():.2f}",
    ]


if __name__ == "__main__":
    samples, words = int(sys.argv[1]) if sys.argv[1:] else 3, sys.argv[2:] or [""]
    chosen = {name: kind for name, kind in KINDS.items() if any(word in name for word in words)}
    table(
        f"At α = 0.05 and N = {', '.join(map(str, SIZES))}, with {samples} samples for each model and N",
        ["data", "false certificates", "worst", "power", "test of fit rejects", "sign check rejects"],
        [[name, *summary(kind, samples)] for name, kind in chosen.items()],
    )
