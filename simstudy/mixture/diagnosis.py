"""Sentences on what in the data, or in a fit, calls for care."""

import numpy as np

from simstudy.errors import listing, option
from simstudy.mixture.families import FAMILIES
from simstudy.mixture.model import Mixture
from simstudy.mixture.rows import Rows

ENDLESS = 200.0  # beyond this |λ|, a component cannot be told from one that is cut off at a hyperplane


def outliers(table: Rows, sphered: np.ndarray) -> list[str]:
    """Name rows that lie several times further out than nearly all the rest."""
    n, p = sphered.shape
    distances = np.sqrt(np.einsum("ia,ia->i", sphered, sphered))
    rank = n - 1 - min(max(p + 1, n // 20), n // 2)
    far = distances > max(10, 4 * np.partition(distances, rank)[rank])
    if not far.any():
        return []
    rows = listing(table.labels[far][np.argsort(-distances[far])], 8)
    subject = f"Row {rows} is an outlier," if far.sum() == 1 else f"Rows {rows} are outliers, up to"
    return [f"{subject} {distances.max():.3g} times the data's typical spread from their centre."]


def ties(table: Rows, share: float) -> list[str]:
    """Name columns in which one value fills more than `share` of the rows."""
    found = []
    allowed = int(max(share * len(table.values), len(table.names) + 1))
    for name, column in zip(table.names, table.values.T, strict=True):
        column = np.sort(column)
        if (column[allowed:] == column[:-allowed]).any():
            values, counts = np.unique(column, return_counts=True)
            tied = f"{counts.max():,} of {len(column):,} rows are {values[counts.argmax()] + 0.0:g}"
            found.append(f"Column {name!r} has tied values: {tied}.")
    return found


def why_none_survived(table: Rows, sphered: np.ndarray, family: str, g: int) -> str:
    far, tied = outliers(table, sphered), ties(table, 0.02)[:3]
    advice = ["fewer components"] * (g > 1)
    if far:
        advice += ["correcting or removing outliers"] + ["the t or skew_t family"] * (family[-1] != "t")
    if tied:
        advice += ["leaving out columns with few distinct values"]
    cause = f"in every start of the {family} fit with g = {g}, a component emptied or collapsed"
    ending = f"Try {', or '.join(advice or ['more rows'])}."
    return " ".join([f"{cause} onto too few rows or tied values.", *far, *tied, ending])


def diverging(mixture: Mixture) -> np.ndarray:
    """Whether each component's skewness runs to infinity."""
    return np.linalg.norm(mixture.skewness, axis=1) > ENDLESS


def cautions(mixture: Mixture, *, converged: bool, spurious: bool) -> list[str]:
    found = []
    if not converged:
        found.append(
            f"The fit had not converged when it stopped; allow more iterations with {option('max_iter')}."
        )
    if (endless := diverging(mixture)).any():
        found.append(
            f"The skewness of class {listing(np.flatnonzero(endless) + 1)} runs to infinity: it ends at "
            "a sharp edge. The direction of its λ is estimated, but the length means nothing."
        )
    if spurious:
        found.append(
            "A class is small and far narrower than the largest: perhaps a mere accident of sampling."
        )
    law = FAMILIES[mixture.family].law
    for name, value in zip(law.names, mixture.nu, strict=True):
        for side, limit in zip(("lower", "upper"), law.limits, strict=True):
            if abs(value / limit - 1) < 2e-3:
                found.append(f"The tail parameter {name} is at its {side} limit, {limit:g}.")
    return found
