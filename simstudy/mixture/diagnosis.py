"""Sentences on what in the data, or in a fit, calls for care."""

from typing import TYPE_CHECKING

import numpy as np

from simstudy.errors import counted, listing, option
from simstudy.mixture.families import FAMILIES
from simstudy.mixture.model import Mixture
from simstudy.mixture.rows import Rows
from simstudy.mixture.searching import STRONG_EVIDENCE
from simstudy.mixture.valleys import undivided_groups
from simstudy.scaling import standardised

if TYPE_CHECKING:
    from simstudy.mixture.result import MixtureFit

ENDLESS = 200.0  # beyond this |λ|, a component cannot be told from one that is cut off at a hyperplane
SMALL_CLASS = 15
UNCERTAIN = 0.8
VISIBLE_VALLEY = 2.0  # standard errors
DETERMINED = 0.99  # an R² within the classes


def outlying(rows: Rows) -> tuple[np.ndarray, np.ndarray]:
    """Whether each row (N,) lies several times further out than nearly all the rest, and how far out."""
    n, p = rows.values.shape
    sphered = rows.sphering.apply(rows.values)
    sphered[np.isnan(sphered)] = 0.0
    distances = np.sqrt(np.einsum("ia,ia->i", sphered, sphered))
    rank = n - 1 - min(max(p + 1, n // 20), n // 2)
    return distances > max(10, 4 * np.partition(distances, rank)[rank]), distances


def outliers(rows: Rows) -> list[str]:
    """Name the outlying rows."""
    far, distances = outlying(rows)
    if not far.any():
        return []
    named = listing(rows.labels[far][np.argsort(-distances[far])], 8)
    subject = f"Row {named} is an outlier," if far.sum() == 1 else f"Rows {named} are outliers, up to"
    return [f"{subject} {distances.max():.3g} times the data's typical spread from their centre."]


def ties(rows: Rows, share: float) -> list[str]:
    """Name columns in which one value fills more than `share` of the rows."""
    found = []
    allowed = int(max(share * len(rows.values), len(rows.names) + 1))
    for name, column in zip(rows.names, rows.values.T, strict=True):
        column = np.sort(column)
        if (column[allowed:] == column[:-allowed]).any():
            values, counts = np.unique(column[~np.isnan(column)], return_counts=True)
            tied = f"{counts.max():,} of {len(column):,} rows are {values[counts.argmax()] + 0.0:g}"
            found.append(f"Column {name!r} has tied values: {tied}.")
    return found


def why_none_survived(rows: Rows, family: str, g: int) -> str:
    far, tied = outliers(rows), ties(rows, 0.02)[:3]
    advice = ["fewer components"] if g > 1 else []
    if far:
        advice.append("correcting or removing outliers")
    if far and not family.endswith("t"):
        advice.append("the t or skew_t family")
    if tied:
        advice.append("leaving out columns with few distinct values")
    cause = f"in every start of the {family} fit with g = {g}, a component emptied or collapsed"
    ending = f"Try {', or '.join(advice or ['more rows'])}."
    return " ".join([f"{cause} onto too few rows or tied values.", *far, *tied, ending])


def diverging(mixture: Mixture) -> np.ndarray:
    """Whether each component's skewness runs to infinity."""
    return np.linalg.norm(mixture.skewness, axis=1) > ENDLESS


def unconverged() -> str:
    return f"The fit had not converged when it stopped; allow more iterations with {option('max_iter')}."


def cautions(fit: "MixtureFit") -> list[str]:
    """All that a reader of the fit should know before relying on it."""
    found = ties(fit.data, 0.15) if fit.rounding is None else _rounding(fit, fit.rounding)
    if not fit.converged:
        found.append(unconverged())
    found += _weak_classes(fit) + _undivided_classes(fit) + _computed_columns(fit)
    if (endless := diverging(fit.model)).any():
        found.append(
            f"The skewness of class {listing(np.flatnonzero(endless) + 1)} runs to infinity: it ends at "
            "a sharp edge. The direction of its λ is estimated, but the length means nothing."
        )
    for name, value in fit.tail.items():
        for side, limit in zip(("lower", "upper"), FAMILIES[fit.family].law.limits, strict=True):
            if abs(value / limit - 1) < 2e-3:
                found.append(f"The tail parameter {name} is at its {side} limit, {limit:g}.")
    return found


def _rounding(fit: "MixtureFit", rounding: np.ndarray) -> list[str]:
    """Say where the allowance for rounding matters, and where it is most of a class's spread."""
    variances = np.diagonal(fit.model.scales, axis1=1, axis2=2)
    shares = rounding / variances
    names, found = np.array([repr(name) for name in fit.variables]), []
    if (rounded := shares.max(axis=0) > 0.02).any():
        found.append(f"The fit allows for the rounding of {listing(names[rounded], 8)}.")
    if fit.g == 1 or not rounded.any():
        return found
    heaped = (shares > 0.5) & (np.nanvar(fit.data.values, axis=0) > 4 * variances)
    for j in np.flatnonzero(heaped.any(axis=1)):
        constant = listing(names[heaped[j]], 8)
        found.append(f"Class {j + 1} may rest on tied values alone: it has almost no spread in {constant}.")
    return found


def _computed_columns(fit: "MixtureFit") -> list[str]:
    """Name columns that the others all but determine. A curved relation is fitted piece by piece."""
    if fit.g == 1:
        return []
    inverses = np.linalg.inv([standardised(scale)[0] for scale in fit.model.scales])
    determined = 1 - fit.shares @ (1 / np.diagonal(inverses, axis1=1, axis2=2)) > DETERMINED
    if not determined.any():
        return []
    names = listing((repr(fit.variables[j]) for j in np.flatnonzero(determined)), 8)
    return [
        f"Within a class, the other columns all but determine each of {names}. Leave out any column that was "
        "computed from others, or some classes may only follow the curve of its formula."
    ]


def _undivided_classes(fit: "MixtureFit") -> list[str]:
    """Name the classes with no valley between them. A chain tells its classes apart by their order too."""
    if fit.markov or fit.g == 1:
        return []
    groups = undivided_groups(fit.data.values, fit.labels, VISIBLE_VALLEY)
    return [
        f"No clear valley divides classes {listing(group + 1)}, so they rest on the shape of the family."
        for group in groups
        if (fit.sizes[group] >= SMALL_CLASS).sum() > 1
    ]


def _weak_classes(fit: "MixtureFit") -> list[str]:
    """Say where the number of classes, or a class, rests on little."""
    found = []
    if rivals := sorted({each.g for each in fit.tried if each.bic < fit.bic + STRONG_EVIDENCE} - {fit.g}):
        found.append(
            f"The number of classes is in doubt: g = {listing(rivals)} comes within {STRONG_EVIDENCE:g} "
            "of the best BIC."
        )
    if any(each.bic < fit.bic for each in fit.tried):
        found.append("A skewed model has a slightly lower BIC, but too slightly to be preferred.")
    if fit.g == 1:
        return found
    for j, (size, certainty) in enumerate(zip(fit.sizes.tolist(), fit.certainty, strict=True)):
        if size < SMALL_CLASS:
            found.append(f"Class {j + 1} rests on only {counted(size, 'row')}.")
        elif certainty < UNCERTAIN:
            found.append(
                f"Class {j + 1} overlaps the others: "
                f"its rows belong to it with a mean probability of {certainty:.2f}."
            )
    return found
