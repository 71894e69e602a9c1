"""What does assuming symmetry, independent labels or a covariance structure cost in classifying rows?

The first of g classes has covariance I, and is `imbalance` times as common as the last, whose standard
deviations are `spread` times its own. Their means lie `separation` apart along the diagonal (1, ..., 1)/√p,
and each is skewed along it, towards the next. A label repeats the one before with probability
`persistence`, and is otherwise drawn afresh.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from simstudy.engine.design.axes import choice, real, whole
from simstudy.engine.design.study import Revision, Settings
from simstudy.errors import InputError
from simstudy.mixture.families import FAMILIES
from simstudy.mixture.model import Mixture
from simstudy.mixture.structures import STRUCTURES
from simstudy.studies._distributions import family_axis, shape
from simstudy.studies._own import checked_array
from simstudy.summary.measures import mean, rate

if TYPE_CHECKING:
    from simstudy.mixture.result import MixtureFit

CHAINED = "_markov"
FITTED = [*FAMILIES, "bic"]  # `bic` fits every family, and keeps the one that BIC prefers
UNPENALISED = "unpenalised"  # free covariances, by plain maximum likelihood

version = 1
revisions = [
    Revision(
        "anderson-steps",
        "a fit with a penalty now converges by other steps, so one that stopped short goes further",
        lambda cell, arm: arm.method != "kmeans" and arm.covariance != UNPENALISED,
    )
]
axes = {
    "family": family_axis("skew_t", without="skewness"),
    "skewness": real(5.0, low=-1000, high=1000),
    "separation": real(3.0, low=0, high=1000),
    "imbalance": real(2.0, low=0.01, high=100),
    "spread": real(1.0, low=0.01, high=100),
    "p": whole(2, low=1, high=100),
    "g": whole(2, low=2, high=20),
    "N": whole(low=6, high=1_000_000),
    "persistence": real(0.0, low=0, high=0.999),
}
methods = {
    "method": choice(
        [*FITTED, *(name + CHAINED for name in FITTED), "kmeans"], ["normal", "skew_t", "kmeans"]
    ),
    "covariance": choice([UNPENALISED, "auto", *STRUCTURES], UNPENALISED),
    "starts": whole(8, low=1, high=10_000),
}
measures = [
    *map(mean, ("misclassification", "adjusted_rand", "mean_error", "share_error")),
    *map(rate, ("true_family", "diverged", "converged")),
]
columns = {
    **dict.fromkeys(("misclassification", "adjusted_rand", "mean_error", "share_error", "loglik"), float),
    "chosen": str,
    **dict.fromkeys(("true_family", "diverged", "converged"), bool),
}
estimates = ("labels", "means", "shares")
population_axes = ("family", "skewness", "separation", "imbalance", "spread", "persistence")


class Draw(NamedTuple):
    """A replicate's rows (N, p), and their true classes."""

    rows: np.ndarray
    labels: np.ndarray


class Sample(NamedTuple):
    """What an added method gets: the rows (N, p)."""

    rows: np.ndarray
    n_obs: int


def resolve(cell: dict[str, Any]) -> dict[str, Any]:
    """A symmetric family has no skewness, so its cells at different skewness are one."""
    least = cell["g"] * (cell["p"] + 2)
    if cell["n_obs"] < least:
        raise InputError(f"g = {cell['g']} classes in p = {cell['p']} dimensions need N of at least {least}")
    return cell if FAMILIES[cell["family"].kind].skewed else cell | {"skewness": 0.0}


def check(cell: Settings, arms: Sequence[Settings]) -> None:
    if cell.p < 3 and any(arm.covariance == "factor" for arm in arms):
        raise InputError(f"covariance=factor needs p of at least 3, not {cell.p}")


def own_population(
    cell: Settings, *, means: Any, covariances: Any, weights: Any = None, transition: Any = None
) -> Mixture:
    """A user's normal classes: means (g, p), covariances (g, p, p), and if wanted weights and a chain."""
    means = checked_array("means", means, (cell.g, cell.p))
    covariances = checked_array("covariances", covariances, (cell.g, cell.p, cell.p))
    return Mixture("normal", means, covariances, weights=weights, transition=transition)


@cache
def population(cell: Settings) -> Mixture:
    """The cell's true mixture."""
    if own := getattr(cell, "own_population", None):
        return own
    family, nu, g = FAMILIES[cell.family.kind], shape(cell.family)[1], cell.g
    shift, variance = family.moments(nu)
    axis = np.full(cell.p, cell.p**-0.5)
    offset = shift * cell.skewness / np.hypot(1, cell.skewness)  # the mean along the axis, if Σ = I
    along = 1 / (variance - offset**2)
    scale = np.eye(cell.p) / variance + (along - 1 / variance) * np.outer(axis, axis)
    sizes = np.geomspace(1, cell.spread, g)
    locations = np.outer(cell.separation * np.arange(g) - offset * np.sqrt(along) * sizes, axis)
    weights = np.geomspace(cell.imbalance, 1, g)
    weights /= weights.sum()
    transition = cell.persistence * np.eye(g) + (1 - cell.persistence) * weights
    scales = np.multiply.outer(sizes**2, scale)
    return Mixture(family.name, locations, scales, [cell.skewness * axis] * g, nu, weights, transition)


def generate(rng: np.random.Generator, cell: Settings) -> Draw:
    return Draw(*population(cell).sample(cell.n_obs, rng))


def analyse(
    data: Draw, cell: Settings, arms: Sequence[Settings], rng: np.random.Generator
) -> list[dict[str, Any]]:
    seed = int(rng.integers(2**63))  # one for all, so that no arm depends on which others are run
    results: dict[int, dict[str, Any]] = {}
    searches = defaultdict(list)
    for place, arm in enumerate(arms):
        if arm.method == "kmeans":
            results[place] = _k_means(data, cell, arm.starts, seed)
        else:  # plain fits are found family by family, so their arms can share a search
            method = None if arm.covariance == UNPENALISED else arm.method
            searches[method, arm.covariance, arm.method.endswith(CHAINED), arm.starts].append(place)
    for places in searches.values():
        fits = _fits(data.rows, cell.g, [arms[place] for place in places], seed)
        for place, best in zip(places, fits, strict=True):
            results[place] = _likelihood(data, cell, arms[place], best)
    return [results[place] for place in range(len(arms))]


def _fits(values: np.ndarray, g: int, arms: list[Settings], seed: int) -> Iterator["MixtureFit"]:
    """Search once for arms that differ only in their families, and yield the best fit of each."""
    from simstudy.mixture.fitting import best_fit, checked_request
    from simstudy.mixture.rows import for_fitting
    from simstudy.mixture.searching import Effort
    from simstudy.mixture.selection import compare_models

    names = [arm.method.removesuffix(CHAINED) for arm in arms]
    penalty, effort = arms[0].covariance != UNPENALISED, Effort(arms[0].starts, 1e-7, None, seed)
    families, covariance = "all" if "bic" in names else names, arms[0].covariance if penalty else "free"
    request = checked_request(g, families, covariance, penalty, effort)
    rows = for_fitting(values, {}, "auto", arms[0].method.endswith(CHAINED), None, None)
    comparison = compare_models(rows, request)
    for name in names:
        candidates = [each for each in comparison.candidates if name in ("bic", each.family.name)]
        failures = [each for each in comparison.failures if name in ("bic", each.family)]
        yield best_fit(rows, request, replace(comparison, candidates=candidates, failures=failures))


def sample(data: Draw, cell: Settings, place: int) -> Sample:
    return Sample(data.rows.copy(), cell.n_obs)


def score(found: dict[str, Any], data: Draw, cell: Settings, place: int) -> dict[str, Any]:
    """Judge an added method's `labels` (N,), from 0 to g − 1, and its `means` (g, p) and `shares` (g,).

    Those two are by default the means and shares of the rows with each label.
    """
    means, shares = found.pop("means", None), found.pop("shares", None)
    if "labels" not in found:
        if means is not None or shares is not None:
            raise ValueError("return `labels` too, by which fitted classes are matched to the true ones")
        return {}
    labels = checked_array("labels", found.pop("labels"), (cell.n_obs,))
    members = labels == np.arange(cell.g)[:, None]
    if not members.any(axis=0).all():
        raise ValueError(f"`labels` must be whole numbers from 0 to {cell.g - 1}")
    sizes = members.sum(axis=1)
    if means is None:
        means = members @ data.rows / np.where(sizes, sizes, np.nan)[:, None]
    else:
        means = checked_array("means", means, (cell.g, cell.p))
    shares = sizes / cell.n_obs if shares is None else checked_array("shares", shares, (cell.g,))
    return _scores(data, cell, labels.astype(np.intp), means, shares)


def _likelihood(data: Draw, cell: Settings, arm: Settings, best: "MixtureFit") -> dict[str, Any]:
    truth = population(cell).family
    if not cell.skewness:
        truth = {"skew_normal": "normal", "skew_t": "t"}.get(truth, truth)
    return _scores(data, cell, best.labels, best.model.means, best.shares) | {
        "loglik": best.loglik,
        "chosen": f"{best.family}, {best.covariance}" if arm.covariance == "auto" else best.family,
        "true_family": best.family == truth if arm.method.startswith("bic") else None,
        "diverged": best.skewness_diverges,
        "converged": best.converged,
    }


def _k_means(data: Draw, cell: Settings, starts: int, seed: int) -> dict[str, Any]:
    from simstudy.mixture.multistart.kmeans import k_means

    rng, spread = np.random.default_rng(seed), data.rows.std(axis=0)
    standardised = np.ascontiguousarray((data.rows / spread).T)
    best = min(
        (k_means(standardised, cell.g, rng) for _ in range(starts)), key=lambda found: found.distances.sum()
    )
    shares = np.bincount(best.labels, minlength=cell.g) / len(best.labels)
    return dict.fromkeys(columns) | _scores(data, cell, best.labels, best.centres * spread, shares)


def _scores(
    data: Draw, cell: Settings, labels: np.ndarray, means: np.ndarray, shares: np.ndarray
) -> dict[str, Any]:
    """Match fitted to true classes so that most rows agree. All methods estimate means and shares."""
    from scipy.optimize import linear_sum_assignment

    counts = np.bincount(data.labels * cell.g + labels, minlength=cell.g**2).reshape(cell.g, cell.g)
    true, matched = linear_sum_assignment(counts, maximize=True)
    distances = np.linalg.norm(means[matched] - population(cell).means, axis=1)
    return {
        "misclassification": 1 - counts[true, matched].sum() / len(labels),
        "adjusted_rand": adjusted_rand(counts),
        "mean_error": distances.mean() if np.isfinite(distances).all() else None,
        "share_error": np.abs(shares[matched] - population(cell).weights).mean(),
    }


def adjusted_rand(counts: np.ndarray) -> float:
    """Hubert and Arabie's (1985) index, from the table of true by fitted classes."""
    margins = counts, counts.sum(axis=1), counts.sum(axis=0), counts.sum()
    both, true, fitted, every = (float(np.sum(count * (count - 1.0))) for count in margins)
    chance = true * fitted / every
    room = (true + fitted) / 2 - chance
    return (both - chance) / room if room else 1.0
