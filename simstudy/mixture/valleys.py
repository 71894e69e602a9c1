"""Whether the data thin out between two components (Hennig, 2010).

The rows are counted along a tube through both centres. If one population with a log-concave density fills
it, those counts have a single peak, whatever the components made of it (Prékopa, 1973).
"""

from itertools import combinations

import numpy as np
import pandas as pd

from simstudy.mixture.coordinates import pulled_in

ENOUGH_ROWS = 4000  # large data are thinned until the smaller component of a pair has about this many


def undivided_groups(rows: np.ndarray, labels: np.ndarray, depth: float) -> list[np.ndarray]:
    """The sets of components that are linked, pair by pair, with no valley of `depth` standard errors.

    `labels` (N,) gives the component of each of the rows (N, p). One without rows is left out.
    """
    if np.isnan(rows).any():  # a gap takes the value of another row of its component
        rows = pd.DataFrame(rows).groupby(labels).ffill().groupby(labels).bfill().ffill().bfill().to_numpy()
    components = np.flatnonzero(np.bincount(labels))
    members, groups = [rows[labels == j] for j in components], np.arange(len(components))
    rows = np.vstack(members)
    for j, k in combinations(range(len(components)), 2):
        stride = min(len(members[j]), len(members[k])) // ENOUGH_ROWS + 1
        pair = (members[each][:: len(members[each]) // ENOUGH_ROWS + 1] for each in (j, k))
        if groups[j] != groups[k] and _valley_depth(rows[::stride], *pair) < depth:
            groups[groups == groups[k]] = groups[j]
    return [components[groups == group] for group in np.unique(groups)]


def _valley_depth(rows: np.ndarray, first: np.ndarray, second: np.ndarray) -> float:
    """By how many standard errors the rows are fewer somewhere between two components than on both sides.

    The tube is measured in the pair's pooled scatter, and is wide enough for nine tenths of their rows.
    Each count covers a third of the distance between the centres.
    """
    start, end = np.median(first, axis=0), np.median(second, axis=0)
    deviations = np.vstack([pulled_in(first - start), pulled_in(second - end)])
    scatter = deviations.T @ deviations
    whitener = np.linalg.inv(np.linalg.cholesky(scatter + np.diag(1e-9 * scatter.diagonal() + 1e-100))).T
    axis = (end - start) @ whitener
    if not axis.any():
        return 0.0

    def along_and_across(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        whitened = (values - start) @ whitener
        along = whitened @ axis / (axis @ axis)
        return along, np.einsum("ia,ia->i", whitened, whitened) - along**2 * (axis @ axis)

    along, across = along_and_across(rows)
    if len(axis) > 1:
        along = along[across <= np.quantile(along_and_across(np.vstack([first, second]))[1], 0.9)]
    counts = np.convolve(np.histogram(along, 16, (-1 / 6, 7 / 6))[0], np.ones(4), "valid")
    rims = np.minimum(np.maximum.accumulate(counts), np.maximum.accumulate(counts[::-1])[::-1])
    return float((np.sqrt(2 * rims) - np.sqrt(2 * counts)).max())  # the root of a count has variance 1/4
